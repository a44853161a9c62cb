"""What an evaluation gives, as plain values. No torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

MAX_SHOWN = 400  # characters in a segment, and segments in a line

Table = list[list[str | int]]  # the first row and column are headings


class TextSegment(NamedTuple):
    """A piece of a user's text or of a prediction, perhaps marked as an entity."""

    text: str
    verdict: Literal["", "right", "wrong"] = ""
    label: str = ""


class Comparison(NamedTuple):
    """One record's prediction beside its gold."""

    severity: float  # 0 if nothing is wrong
    place: str
    remark: str
    lines: dict[str, list[TextSegment]]  # for the report, by caption
    row: Mapping[str, Any] = {}  # for a file of errors
    counted: Sequence[tuple[str, str]] = ()  # the cells that it adds to in its task's table of errors


@dataclass
class Evaluation:
    scores: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # how the scores were counted
    tables: dict[str, Table] = field(default_factory=dict)  # by caption
    worst: list[Comparison] = field(default_factory=list)
    errors: list[Mapping[str, Any]] = field(default_factory=list)  # the row of every wrong record, if they were kept
    samples: list[str] = field(default_factory=list)  # the first few generated texts


def plain(text: str, most: int = MAX_SHOWN) -> list[TextSegment]:
    return [TextSegment(text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}")]
