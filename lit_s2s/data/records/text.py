"""The records of pretraining: text and nothing else."""

import re
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from lit_s2s.data.demo import bulletins
from lit_s2s.data.documents import PIECE_CHARACTERS, split_documents
from lit_s2s.data.files import DataFile
from lit_s2s.data.formats import formats
from lit_s2s.data.formats.delimited import DELIMITED_FORMATS
from lit_s2s.data.formats.plain import TEXT
from lit_s2s.data.record import Format, ReadContext, Record, Row, as_text, take_roles


def _read_documents(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if not context.labelled and context.document == "line":  # to predict, an empty line is an input too
        yield from TEXT.rows(file, context)
        return
    pieces = []
    for piece in split_documents(file.stream(PIECE_CHARACTERS), str(file.path), context.document):
        pieces.append(piece)
        if piece.is_last:
            yield Row({"text": "".join(piece.text for piece in pieces)}, pieces[0].place, by_role=True)
            pieces = []


def _by_suffix(suffix: str, kind: Format) -> Format:
    """Prose and code are full of tabs and commas, so only its name makes a file a table."""
    return Format(lambda file, context: file.suffix == suffix, kind.rows)


@dataclass
class Text(Record):
    text: str
    labelled: bool  # whether to learn from it, and not just to read it

    when_too_long = "spread over several blocks"
    roles: ClassVar = {"text": ("text", "content", "document", "sentence", "code", "body", "文本", "内容", "正文")}
    formats: ClassVar = formats(
        **{name: _by_suffix(f".{name}", kind) for name, kind in DELIMITED_FORMATS.items()},
        text=Format(TEXT.recognises, _read_documents),
    )

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        values, extra = take_roles(row, context, ["text"])
        text = as_text(values["text"], "text", row.place)
        if context.labelled and not text.strip():
            context.notices.add("records skipped for an empty text", row.place)
            return None
        return cls(text, context.labelled, place=row.place, extra=extra)

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        train, val = bulletins.generate(seed)
        return [{"text": record["text"]} for record in train], [{"text": record["text"]} for record in val]

    def to_json(self) -> dict[str, Any]:
        return self.texts()

    def texts(self) -> dict[str, str]:
        return {"text": self.text}


class MaskedText(Text):
    task = "mlm"

    def prompt(self) -> str:
        return self.text[:-2] + "[MASK]" + self.text[-1]


class GappedText(Text):
    task = "span_corruption"

    def prompt(self) -> str:
        return self.text[:-3] + "<extra_id_0>" + self.text[-1]


class ContinuedText(Text):
    task = "clm"
    demo_data = "the source of Python's standard library"

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-o]*.py"))
        files = [{"text": path.read_text(encoding="utf-8", errors="replace")} for path in paths]
        return [file for n, file in enumerate(files) if n % 12], files[::12]

    def prompt(self) -> str:
        header = re.search(r"^def \w+\(.*\):$", self.text, re.MULTILINE)
        return header[0] if header else "import"
