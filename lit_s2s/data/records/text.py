"""The records of pretraining: text and nothing else."""

import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from lit_s2s.data.context import ReadContext
from lit_s2s.data.demo import bulletins
from lit_s2s.data.formats import SHARED, chat, label_studio
from lit_s2s.data.record import Record
from lit_s2s.data.rows import Row, as_lines, take_roles

_TEXTS = "text content document sentence code body paragraphs 文本 内容 正文"


@dataclass
class Text(Record):
    text: str
    labelled: bool  # whether to learn from it, and not just to read it

    when_too_long = "spread over several blocks"
    roles: ClassVar = {"text": tuple(_TEXTS.split())}
    formats = SHARED
    row_formats = (label_studio.FORMAT, chat.FORMAT)

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        values, extra = take_roles(row, context, ["text"])
        text = as_lines(values["text"], "text", row.place, context.notices)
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
