"""The records of sentence vectors: a pair with a score, a pair that means the same, or one text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self
from unicodedata import normalize

from lit_s2s.data.context import Layout, ReadContext
from lit_s2s.data.demo import paraphrases
from lit_s2s.data.formats import SHARED
from lit_s2s.data.record import Record
from lit_s2s.data.records.class_labels import as_number, read_answer
from lit_s2s.data.records.classify import ClassifyRecord
from lit_s2s.data.rows import Row, as_lines, brief, field_names, take_roles
from lit_s2s.errors import InputError, Place

Supervision = Literal["scored pairs", "pairs", "texts"]
LOSSES: dict[Supervision, str] = {"scored pairs": "CoSENT", "pairs": "in-batch negatives", "texts": "SimCSE"}
_PAIRS = "positive pos synonyms passage target 答案 相似问"
_LABELS = "label score similarity is_duplicate gold_label 标签 分数 得分 相似度 是否相似"
_IDENTIFIER = re.compile(r"(?i)^(\d|unnamed|index)|id\d?$|编号|序号")


@dataclass
class EmbedRecord(Record):
    text: str
    text_pair: str | None
    label: float | None  # the higher, the more alike
    labelled: bool  # whether to learn from it or score it, and not just to read it

    task = "embed"
    roles: ClassVar = {
        "text": (*ClassifyRecord.roles["text"], "anchor", "source", "问题"),
        "text_pair": (*ClassifyRecord.roles["text_pair"], *_PAIRS.split()),
        "label": tuple(_LABELS.split()),
    }
    formats = SHARED
    needs_answer = False

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        place, named = row.place, {*field_names(row, context), *context.chosen}
        roles = ["text", "text_pair"] if "text_pair" in named else ["text"]
        is_scored = context.labelled and {"text_pair", "label"} <= named
        values, extra = take_roles(row, context, [*roles, "label"] if is_scored else roles)
        text, pair = (as_lines(values.get(role), role, place, context.notices) for role in ("text", "text_pair"))
        if not context.labelled:
            return cls(text, pair or None, None, False, place=place, extra=extra)
        answer = read_answer(values["label"], place, context) if is_scored else None
        if not text.strip() or ("text_pair" in roles and not pair.strip()) or answer in ("", "nan"):
            context.notices.add("records skipped for an empty text or label", place)
            return None
        if not is_scored and (unused := [name for name in extra if not _IDENTIFIER.search(str(name))]):
            read_as, role = ("pairs that match", "label") if pair else ("single texts", "text_pair")
            has_negatives = any("neg" in str(name).lower() for name in unused)
            hint = "hard negatives are not used" if has_negatives else f"see `data.fields.{role}`"
            context.notices.add(f"records read as {read_as}, without {', '.join(map(repr, unused))} ({hint})", place)
        return cls(text, pair or None, _score(answer, place) if is_scored else None, True, place=place, extra=extra)

    @classmethod
    def parse_all(cls, rows: Iterable[Row], context: ReadContext) -> Iterator[Self]:
        """To learn from, a text with a list of second texts is a pair with each."""

        def pairs(row: Row) -> list[Row]:
            name = field_names(row, context).get("text_pair", "")
            if context.labelled and isinstance(texts := row.fields.get(name), list) and texts:
                return [row._replace(fields=row.fields | {name: text}) for text in texts]
            return [row]

        return super().parse_all((pair for row in rows for pair in pairs(row)), context)

    @classmethod
    def reviewed(cls, records: Iterable[Self], context: ReadContext) -> Iterator[Self]:
        first: Self | None = None
        for record in records:
            if record.supervision != (first := first or record).supervision:
                raise InputError(
                    f"this belongs to data of {record.supervision}, and {first.place} to data of {first.supervision}. "
                    "Give all records the same fields.",
                    record.place,
                )
            yield record

    @classmethod
    def arrange(cls, columns: list[list[str]], *, labelled: bool) -> list[str]:
        """A label is the column of numbers, first or last."""
        is_number = [all(as_number(cell) is not None for cell in column if cell) for column in columns]
        if len(columns) == 2 and any(is_number):
            return ["label", "text"] if is_number[0] else ["text", "label"]
        return ["label", "text", "text_pair"] if len(columns) == 3 and is_number[0] else list(cls.roles)

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return paraphrases.generate(seed)

    @classmethod
    def summarize(cls, records: Sequence[Self], layout: Layout) -> list[str]:
        return [f"These are {records[0].supervision}, which train with {LOSSES[records[0].supervision]}"]

    @property
    def supervision(self) -> Supervision:
        return "texts" if self.text_pair is None else "pairs" if self.label is None else "scored pairs"

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.texts().values())

    def prompt(self) -> str | dict[str, str]:
        return self.texts()

    def to_json(self) -> dict[str, Any]:
        return self.texts() | ({} if self.label is None else {"label": self.label})

    def texts(self) -> dict[str, str]:
        return {"text": self.text} if self.text_pair is None else {"text": self.text, "text_pair": self.text_pair}


class SimbertRecord(EmbedRecord):
    """It learns from pairs that mean the same, so of those labelled 0 or 1 it keeps the ones."""

    task = "simbert"

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        if (record := super().parse(row, context)) is None or not context.labelled:
            return record
        if record.text_pair is None or record.label not in (None, 0, 1):
            raise InputError(
                "simbert learns from pairs that mean the same: a text, a text_pair and perhaps a label of 0 or 1. "
                "Graded pairs and single texts are for the task embed.",
                row.place,
            )
        context.notices.add("pairs skipped because their label is 0", row.place, record.label == 0)
        return None if record.label == 0 else replace(record, label=None)

    @classmethod
    def summarize(cls, records: Sequence[Self], layout: Layout) -> list[str]:
        return []

    def prompt(self) -> str:
        return self.text


def _score(answer: Any, place: Place) -> float:
    written = re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", normalize("NFKC", str(answer)))  # a decimal comma
    if (score := as_number({"true": 1, "false": 0}.get(written, written))) is None:
        raise InputError(
            f"the label {brief(answer)} is no number. Give a score, or 1 for a match and 0 for none. A third text, as "
            "a hard negative, cannot be used.",
            place,
        )
    return score
