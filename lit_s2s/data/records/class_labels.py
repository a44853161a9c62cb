"""The ways that files write a record's classes, or its value."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lit_s2s.data.context import ReadContext
from lit_s2s.data.rows import brief, decoded
from lit_s2s.errors import InputError, Place

Label = str | int | float
Answer = Label | list[Label]

SEPARATORS = ",;，；、"
_WITH_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")


def read_answer(value: Any, place: Place, context: ReadContext) -> Answer:
    """An empty string if there is none. The name of a known class is never split or changed."""
    if not (isinstance(value, str) and value.strip() in context.labels):
        value = decoded(value)
        if isinstance(value, str) and "|" in value and context.kind != "single_label":
            value = value.split("|")
    if isinstance(value, list):
        labels = [_label(item, place, context) for item in value]
        return [label for label in labels if label not in ("", "nan") or label in context.labels]
    return _label(value, place, context)


class LabelReader:
    """Reads labels as the user's settings, the training data or else a sample of them show that they are written."""

    def __init__(
        self, sample: Sequence[Answer], place: Place, context: ReadContext, *, are_pairs: bool, are_grades: bool
    ) -> None:
        self.context, kind = context, context.kind or context.trained.get("kind")
        names = {str(answer) for answer in sample if not isinstance(answer, list)} - {""}
        self.missing = _marks_of_no_label(names | context.labels, are_pairs) - context.labels
        self.missing -= set(context.trained.get("classes", ()))
        self.missing -= {"-1"} if kind == "regression" or are_grades else set()
        if classes := sorted(names & {"nan", "-", "-1"} - self.missing):
            context.inferred.setdefault("classes", classes)
        names -= self.missing | context.labels
        has_commas = all(map(_WITH_DECIMAL_COMMA.fullmatch, names)) and any("," in name for name in names)
        separator = context.trained.get("separator") or _separator(names | context.labels, names)
        self.how = ""
        self.convert: Callable[[Answer], Answer] = lambda answer: answer
        if kind == "single_label":
            return
        if has_commas and (kind == "regression" or (kind is None and (are_grades or (are_pairs and not separator)))):
            self.how, self.convert = "as a number with a decimal comma", _with_decimal_point
        elif _are_one_hot(sample):
            self.how, self.convert = "as the positions of its ones", _positions
        elif separator and kind != "regression":
            context.inferred.setdefault("separator", separator)
            self.how, self.convert = f"as several, separated by {separator!r}", lambda answer: _split(answer, separator)
        elif has_commas and kind is None and not context.labels:
            raise InputError(
                f"labels such as {max(names, key=len)} could be numbers with a decimal comma, or several classes. "
                "Set `task.kind` to regression, multi_label or single_label.",
                place,
            )

    def read(self, answer: Answer, place: Place) -> Answer:
        """An empty string if it marks a record with no label."""
        if str(answer) in self.missing:
            return ""
        if str(answer) in self.context.labels:
            return answer
        converted = self.convert(answer)
        self.context.notices.add(f"records whose label was read {self.how}", place, converted != answer)
        return converted


def _marks_of_no_label(names: set[str] | frozenset[str], are_pairs: bool) -> set[str]:
    """Data frames write "nan", and NLI sets write "-" or -1 where annotators disagreed. Each can also be a class."""
    others = names - {"nan"}
    are_languages = (
        bool(others) and all(re.fullmatch("[a-z]{3}", name) for name in others) and not others & {"pos", "neg", "yes"}
    )
    marks = {"nan": not are_languages, "-": "+" not in names, "-1": are_pairs and names == {"-1", "0", "1", "2"}}
    return {mark for mark, means_none in marks.items() if means_none}


def _separator(alone: Iterable[str], names: set[str]) -> str | None:
    """The parts must also occur alone, unlike those of "Food, drink"; or be levels, as PaddleNLP writes "a,a##b"."""
    alone = set(alone)
    for mark in SEPARATORS + "# ":
        parts = [str(part) for name in names if len(split := split_at(name, mark)) > 1 for part in split]
        known = alone | {name for part in parts if "##" in part for name in (part, part.rpartition("##")[0])}
        if sum(part in known for part in parts) > 0.75 * len(parts):
            return mark
    return None


def _are_one_hot(sample: Sequence[Answer]) -> bool:
    lists = [answer for answer in sample if isinstance(answer, list)]
    has_repeats = any(len(set(answer)) < len(answer) for answer in lists)
    return has_repeats and len(set(map(len, lists))) == 1 and {str(x) for answer in lists for x in answer} <= {"0", "1"}


def split_at(text: str, marks: str) -> list[Label]:
    return [part.strip() for part in re.split(f"[{marks}]", text) if part.strip()]


def _split(answer: Answer, mark: str) -> Answer:
    if not isinstance(answer, str) or mark not in answer:
        return answer
    parts = split_at(answer, mark)
    if mark == "#" and answer.endswith("#") and len(parts) == 1:  # a name such as C#
        return answer
    return parts


def _with_decimal_point(answer: Answer) -> Answer:
    return answer.replace(",", ".") if isinstance(answer, str) else answer


def _positions(answer: Answer) -> Answer:
    return [position for position, x in enumerate(answer) if str(x) == "1"] if isinstance(answer, list) else answer


def as_number(label: Any) -> float | None:
    try:
        return float(label) if "_" not in str(label) and math.isfinite(float(label)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _label(value: Any, place: Place, context: ReadContext) -> Label:
    """Undoes what data frames and spreadsheets do to a label: 1.0 is 1, and NaN is no label."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool | str | float) and str(value).strip() in context.labels:
        return str(value).strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        value = value.strip()
        if value.lower() in ("true", "false", "nan"):
            return value.lower()
        return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value
    if not isinstance(value, int | float):
        raise InputError(f"the label is {brief(value)}. Give a name, a number, or a list of names.", place)
    return int(value) if isinstance(value, float) and value.is_integer() else value
