"""The ways that files write a record's classes, or its value."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lit_s2s.data.record import brief, decoded
from lit_s2s.errors import InputError, Place

Label = str | int | float
Answer = Label | list[Label]

SEPARATORS = ",;，；、"


def read_answer(value: Any, place: Place) -> Answer:
    """An empty string if there is none."""
    value = decoded(value)
    if isinstance(value, str) and "|" in value:
        value = value.split("|")
    if isinstance(value, list):
        return [label for item in value if (label := _label(item, place)) != ""]
    return _label(value, place)


def detect_label_lists(sample: Sequence[Answer]) -> tuple[str, Callable[[Answer], Answer]] | None:
    """Detects lists of labels that are written as one string. Returns a description and a parser."""
    lists = [answer for answer in sample if isinstance(answer, list)]
    has_repeats = any(len(set(answer)) < len(answer) for answer in lists)
    if has_repeats and len(set(map(len, lists))) == 1 and {str(x) for answer in lists for x in answer} <= {"0", "1"}:
        return "as the positions of its ones", _positions
    names = {str(answer) for answer in sample if not isinstance(answer, list)}
    for mark in SEPARATORS + " ":  # the parts must also occur alone, unlike those of "Food, drink"
        parts = [part for name in names if mark in name for part in split_at(name, mark)]
        if sum(part in names for part in parts) > 0.75 * len(parts):
            return f"as several, parted by {mark!r}", partial(_parted, mark)
    return None


def split_at(text: str, marks: str) -> list[Label]:
    return [part.strip() for part in re.split(f"[{marks}]", text) if part.strip()]


def _parted(mark: str, answer: Answer) -> Answer:
    return split_at(answer, mark) if isinstance(answer, str) and mark in answer else answer


def _positions(answer: Answer) -> Answer:
    return [position for position, x in enumerate(answer) if str(x) == "1"] if isinstance(answer, list) else answer


def as_number(label: Any) -> float | None:
    try:
        return float(label) if math.isfinite(float(label)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _label(value: Any, place: Place) -> Label:
    """Undoes what data frames and spreadsheets do to a label: 1.0 is 1, and NaN is no label."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        value = value.strip()
        if value.lower() in ("true", "false", "nan"):
            return value.lower().replace("nan", "")
        return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value
    if not isinstance(value, int | float):
        raise InputError(f"the label is {brief(value)}. Give a name, a number, or a list of names.", place)
    return int(value) if isinstance(value, float) and value.is_integer() else value
