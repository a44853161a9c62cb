"""What an evaluation finds: scores, and the cases that a person should look at."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

_KEPT = 20
_LONGEST = 400  # characters in a stretch, and stretches in a line


class Stretch(NamedTuple):
    """A piece of a user's text or of a prediction, perhaps marked as an entity."""

    text: str
    verdict: Literal["", "right", "wrong"] = ""
    label: str = ""


class Case(NamedTuple):
    badness: float  # 0 if nothing is wrong
    place: str
    remark: str
    lines: dict[str, list[Stretch]]  # by caption


class Scores(NamedTuple):
    values: dict[str, Tensor]
    notes: dict[str, str] = {}  # noqa: RUF012  # how they were counted
    tables: dict[str, list[list[str | int]]] = {}  # noqa: RUF012  # by title; the first row and column are headings


@dataclass
class Evaluation:
    scores: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    tables: dict[str, list[list[str | int]]] = field(default_factory=dict)
    worst: list[Case] = field(default_factory=list)


def plain(text: str) -> list[Stretch]:
    return [Stretch(text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} … {text[-_LONGEST // 2 :]}")]


def highlighted(
    text: str, entities: Collection[tuple[int, int, str]], wrong: Collection[tuple[int, int, str]]
) -> list[Stretch]:
    """The text with its entities marked. One that overlaps an earlier one is repeated after it, in brackets."""
    stretches, position = [], 0
    for entity in sorted(entities, key=lambda entity: (entity[0], -entity[1], entity[2])):
        start, end, label = entity
        marked = Stretch(text[start:end], "wrong" if entity in wrong else "right", label)
        stretches += [*plain(text[position:start]), marked] if start >= position else [*plain("("), marked, *plain(")")]
        position = max(position, end)
    stretches += plain(text[position:])
    return stretches if len(stretches) <= _LONGEST else [*stretches[:_LONGEST], Stretch(" …")]


def worst(cases: Iterable[Case]) -> list[Case]:
    return sorted((case for case in cases if case.badness > 0), key=lambda case: (-case.badness, case.place))[:_KEPT]
