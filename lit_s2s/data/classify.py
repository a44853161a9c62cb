"""The record of classification and regression, for one text or a pair."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, ClassVar, Literal, Self

from lit_s2s.data.binary_tables import BINARY_FORMATS
from lit_s2s.data.delimited import DELIMITED_FORMATS
from lit_s2s.data.demo import reviews
from lit_s2s.data.json_files import JSON_FORMATS
from lit_s2s.data.plain import TEXT
from lit_s2s.data.record import Record, Request, Row, as_text, brief, decoded, take_roles
from lit_s2s.errors import InputError, Place

Kind = Literal["single_label", "multi_label", "regression"]
Label = str | int | float

_TEXTS = (
    "text sentence text_a text1 sentence1 question1 premise content review comment query question title "
    "文本 内容 句子 句子1 评论 正文 标题"
)
_PAIRS = "text_pair text_b text2 sentence2 question2 hypothesis 句子2"
_GRADES = ("score", "similarity", "分数", "得分", "相似度")
_LABELS = "label labels category class target sentiment tags rating 标签 类别 分类"
_SEPARATORS = ",;，；、 "


@dataclass
class Classified(Record):
    text: str
    text_pair: str | None
    label: Label | list[Label] | None
    is_grade: bool = False  # its field is named as a score

    task = "classify"
    roles: ClassVar = {
        "text": tuple(_TEXTS.split()),
        "text_pair": tuple(_PAIRS.split()),
        "label": (*_LABELS.split(), *_GRADES),
    }
    formats: ClassVar = {**BINARY_FORMATS, **JSON_FORMATS, **DELIMITED_FORMATS, "text": TEXT}

    @classmethod
    def parse(cls, row: Row, request: Request) -> Self | None:
        place, names = row.place, request.match(list(row.fields))
        has_pair = "text_pair" in names or "text_pair" in request.chosen
        values, extra = take_roles(row, request, ["text", *["text_pair"] * has_pair, *["label"] * request.labelled])
        text = as_text(values["text"], "text", place)
        pair = as_text(values["text_pair"], "text_pair", place) if has_pair else None
        if not request.labelled:
            return cls(text, pair, None, place=place, extra=extra)
        given = decoded(values["label"])
        if isinstance(given, str) and "|" in given:
            given = given.split("|")
        label = (
            [x for item in given if (x := _label(item, place)) != ""]
            if isinstance(given, list)
            else _label(given, place)
        )
        if not text.strip() or label == "":
            request.notices.add("records skipped for an empty text or label (for no labels, write [])", place)
            return None
        return cls(text, pair, label, str(names.get("label")).casefold() in _GRADES, place=place, extra=extra)

    @classmethod
    def parse_all(cls, rows: Iterable[Row], request: Request) -> Iterator[Self]:
        """A comma or the like parts labels only where the parts also stand alone, unlike those of "Food, drink"."""
        rest = super().parse_all(rows, request)
        sample = list(islice(rest, 5000 * request.labelled))
        names = {str(record.label) for record in sample if not isinstance(record.label, list)}
        mark = next((mark for mark in _SEPARATORS if _parts_labels(mark, names)), None)
        for record in chain(sample, rest):
            if mark and isinstance(record.label, str) and mark in record.label:
                request.notices.add(f"records whose label was read as several, parted by {mark!r}", record.place)
                record = replace(record, label=[part.strip() for part in record.label.split(mark) if part.strip()])
            yield record

    @classmethod
    def arrange(cls, columns: list[list[str]], *, labelled: bool) -> list[str]:
        """The label is first or last: the column of numbers, or else the one with fewer, shorter values."""

        def likeness(cells: list[str]) -> tuple[bool, float]:
            return all(as_number(cell) is not None for cell in cells), -sum(map(len, set(cells)))

        first, last = columns[0], columns[-1]
        cells = max(last, first, key=likeness)
        texts = ["text", "text_pair"][: len(columns) - 1]
        if not labelled and len(columns) < 3 and not (likeness(cells)[0] or len(set(cells)) < len(cells) / 5):
            return ["text", "text_pair"]
        return [*texts, "label"] if cells is last and texts else ["label", *texts] if texts else ["text"]

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return reviews.generate(seed)

    @classmethod
    def summarize(cls, records: Sequence[Self]) -> list[str]:
        counts = Counter(str(label) for record in records for label in record.labels)
        labels = ", ".join(f"{label} {count:,}" for label, count in counts.most_common(100))
        return [f"{kind_of(records)}, {len(counts):,} values: {labels}"] if counts else []

    @property
    def labels(self) -> list[Label]:
        return self.label if isinstance(self.label, list) else [] if self.label is None else [self.label]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.texts().values())

    def to_json(self) -> dict[str, Any]:
        return self.texts() | ({} if self.label is None else {"label": self.label})

    def texts(self) -> dict[str, str]:
        return {"text": self.text} if self.text_pair is None else {"text": self.text, "text_pair": self.text_pair}


def kind_of(records: Sequence[Classified]) -> Kind:
    """Numbers are grades if some are fractions, if their field says so, or if pairs have five or more of them."""
    if any(isinstance(record.label, list) for record in records):
        return "multi_label"
    values = {as_number(record.label) for record in records}
    if None in values:
        return "single_label"
    are_graded_pairs = records[0].text_pair is not None and len(values) >= 5
    has_fractions = any(value % 1 for value in values if value)
    return "regression" if has_fractions or are_graded_pairs or records[0].is_grade else "single_label"


def as_number(label: Any) -> float | None:
    try:
        return float(label) if math.isfinite(float(label)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _label(value: Any, place: Place) -> Label:
    """As the file has it, but for what a data frame or spreadsheet does to it: 1.0 is 1, and NaN is no label."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        value = value.strip()
        return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value
    if not isinstance(value, int | float):
        raise InputError(f"the label is {brief(value)}. Give a name, a number, or a list of names.", place)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _parts_labels(mark: str, names: set[str]) -> bool:
    joined = [name for name in names if mark in name]
    parts = [part.strip() for name in joined for part in name.split(mark)]
    return len(joined) > 0 and sum(part in names for part in parts) > 0.75 * len(parts)
