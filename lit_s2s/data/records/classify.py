"""The record of classification and regression, for one text or a pair."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, ClassVar, Self, cast

from lit_s2s.data.context import Layout, ReadContext
from lit_s2s.data.demo import reviews
from lit_s2s.data.formats import SHARED, doccano, fasttext, folders, label_studio, toutiao
from lit_s2s.data.record import Record, conflicts
from lit_s2s.data.records.class_labels import SEPARATORS, Answer, Label, LabelReader, as_number, read_answer, split_at
from lit_s2s.data.records.seq2seq import Pair
from lit_s2s.data.rows import Row, as_lines, field_names, take_roles
from lit_s2s.errors import InputError
from lit_s2s.schema import LabelKind

_TEXTS = (
    "text sentence text_a text1 sentence1 question1 premise content review comment query question title "
    "文本 内容 句子 句子1 评论 正文 标题"
)
_PAIRS = "text_pair text_b text2 sentence2 question2 hypothesis answer 句子2"
_GRADES = ("score", "similarity", "分数", "得分", "相似度")
_SKIPPED = "records skipped for an empty text or label (for no labels, write [])"
_LABELS = "label labels category class target sentiment tags rating 标签 类别 分类"


@dataclass
class ClassifyRecord(Record):
    text: str
    text_pair: str | None
    label: Answer | None
    is_grade: bool = False  # its field is named as a score
    is_class: bool = False  # its format has only classes, even if they are named by numbers

    task = "classify"
    roles: ClassVar = {
        "text": tuple(_TEXTS.split()),
        "text_pair": tuple(_PAIRS.split()),
        "label": (*_LABELS.split(), *_GRADES),
    }
    formats = (*SHARED, fasttext.FORMAT, toutiao.FORMAT, folders.FORMAT)
    row_formats = (label_studio.FORMAT, doccano.FORMAT)

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        place, names = row.place, field_names(row, context)
        has_pair = "text_pair" in names or "text_pair" in context.chosen
        roles = ["text", "text_pair"] if has_pair else ["text"]
        values, extra = take_roles(row, context, [*roles, "label"] if context.labelled else roles)
        text = as_lines(values["text"], "text", place, context.notices)
        pair = as_lines(values["text_pair"], "text_pair", place, context.notices) if has_pair else None
        if not context.labelled:
            return cls(text, pair, None, place=place, extra=extra)
        label = read_answer(values["label"], place, context)
        if not text.strip() or label == "" or pair == "" or (label == [] and context.kind == "single_label"):
            context.notices.add(_SKIPPED, place)
            return None
        is_grade = str(names.get("label")).casefold() in _GRADES
        is_class = context.inferred.get("format") in (folders.FORMAT.name, fasttext.FORMAT.name)
        return cls(text, pair, label, is_grade, is_class, place=place, extra=extra)

    @classmethod
    def parse_all(cls, rows: Iterable[Row], context: ReadContext) -> Iterator[Self]:
        rest = super().parse_all(rows, context)
        sample = list(islice(rest, 5000)) if context.labelled else []
        if not sample:
            yield from rest
            return
        first, answers = sample[0], [record.label for record in sample if record.label is not None]
        labels = LabelReader(
            answers, first.place, context, are_pairs=first.text_pair is not None, are_grades=first.is_grade
        )
        for record in chain(sample, rest):
            if (label := labels.read(cast(Answer, record.label), record.place)) == "":
                context.notices.add(
                    f"records skipped because the label {record.label} means that there is none", record.place
                )
            else:
                yield record if label is record.label else replace(record, label=label)

    @classmethod
    def reviewed(cls, records: Iterable[Self], context: ReadContext) -> Iterator[Self]:
        by_label: dict[str, Self] = {}
        for record in records:
            by_label.setdefault(str(record.label), record)
            yield record
        if by_label:
            context.inferred.setdefault("kind", context.kind or kind_of(list(by_label.values()), context.labels))

    @classmethod
    def is_plausible(cls, records: Sequence[Self], layout: Layout) -> bool:
        """The labels are named as such, or are numbers or lists, or repeat."""
        is_named = "columns" not in layout and layout.get("fields", {}).get("label") not in Pair.roles["target"]
        labels = [record.label for record in records]
        are_values = all(isinstance(label, list) or as_number(label) is not None for label in labels)
        return is_named or are_values or len(set(map(str, labels))) <= len(labels) / 2

    @classmethod
    def arrange(cls, columns: list[list[str]], *, labelled: bool) -> list[str]:
        """The label is first or last: the column of numbers, or else the one with fewer, shorter values."""

        def looks_like_labels(cells: list[str]) -> tuple[bool, float]:
            return all(as_number(cell) is not None for cell in cells), -sum(map(len, set(cells)))

        first, last = columns[0], columns[-1]
        cells = max(last, first, key=looks_like_labels)
        texts = ["text", "text_pair"][: len(columns) - 1]
        if not labelled and len(columns) < 3 and not (looks_like_labels(cells)[0] or len(set(cells)) < len(cells) / 5):
            return ["text", "text_pair"]
        return [*texts, "label"] if cells is last and texts else ["label", *texts] if texts else ["text"]

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return reviews.generate(seed)

    @classmethod
    def summarize(cls, records: Sequence[Self], layout: Layout) -> list[str]:
        counts = Counter(str(label) for record in records for label in record.labels)
        labels = ", ".join(f"{label} {count:,}" for label, count in counts.most_common(100))
        texts = ((" / ".join(r.inputs), "|".join(sorted(map(str, r.labels))), r.place) for r in records)
        return [f"{layout['kind']}, {len(counts):,} values: {labels}", *conflicts(texts, "Texts")] if counts else []

    @property
    def labels(self) -> list[Label]:
        return self.label if isinstance(self.label, list) else [] if self.label is None else [self.label]

    @property
    def split_labels(self) -> list[Label]:
        """The labels, if it is known that one string may hold several."""
        return split_at(self.label, SEPARATORS) if isinstance(self.label, str) else self.labels

    @property
    def value(self) -> float:
        if (value := as_number(self.label)) is None:
            raise InputError(f"the label {self.label} is no number. Give one, or set `task.kind`.", self.place)
        return value

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.texts().values())

    def to_json(self) -> dict[str, Any]:
        return self.texts() | ({} if self.label is None else {"label": self.label})

    def texts(self) -> dict[str, str]:
        return {"text": self.text} if self.text_pair is None else {"text": self.text, "text_pair": self.text_pair}


def kind_of(records: Sequence[ClassifyRecord], classes: Collection[Label] = ()) -> LabelKind:
    """Numbers are grades if some are fractions, if their field says so, or if pairs have five or more of them;
    but never if the ``classes`` are named.
    """
    if any(isinstance(record.label, list) for record in records):
        return "multi_label"
    values = {as_number(record.label) for record in records}
    if None in values or classes or records[0].is_class:
        return "single_label"
    are_graded_pairs = records[0].text_pair is not None and len(values) >= 5
    has_fractions = any(value % 1 for value in values if value)
    return "regression" if has_fractions or are_graded_pairs or records[0].is_grade else "single_label"
