"""Between characters and tokens: which tokens are tagged, which an entity covers, and windows over long text."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lit_s2s.chinese import UNSPACED
from lit_s2s.nn.packing import Tokens


class Unit(NamedTuple):
    """The smallest stretch of text that can take a tag, and the token that speaks for it."""

    start: int
    end: int
    token: int


def find_units(text: str, offsets: Sequence[tuple[int, int]]) -> list[Unit]:
    """Usually one for each token. Tokens that share a character, as bytes do, make one; white space makes none."""
    units: list[Unit] = []
    for token, (start, end) in enumerate(offsets):
        piece = text[start:end]
        if piece.strip():
            start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
            while units and start < units[-1].end:
                earlier = units.pop()
                start, end = min(start, earlier.start), max(end, earlier.end)
            units.append(Unit(start, end, token))
    return units


def merge_words(text: str, units: Sequence[Unit]) -> list[Unit]:
    """One unit for each word, with the word's first token. Chinese is not joined."""
    words: list[Unit] = []
    for unit in units:
        edge = text[unit.start - 1 : unit.start + 1]
        if words and words[-1].end == unit.start and edge.isalnum() and not UNSPACED.search(edge):
            words[-1] = words[-1]._replace(end=unit.end)
        else:
            words.append(unit)
    return words


def covering(units: Sequence[Unit], start: int, end: int) -> range:
    """The units that touch the characters ``[start, end)``."""
    return range(bisect_right(units, start, key=lambda u: u.end), bisect_left(units, end, key=lambda u: u.start))


def windows(
    ids: Sequence[int], units: Sequence[Unit], size: int, frame: tuple[list[int], list[int]]
) -> Iterator[Tokens]:
    """Windows of ``size`` tokens, each inside ``frame``, that overlap by a quarter.

    Each unit is wanted from the one window where it lies furthest from an edge. Laid end to end, the wanted vectors
    are the whole document, so a head never knows of windows and no entity is cut or found twice.
    """
    overlap, taken = size // 4, 0
    for start in range(0, max(len(ids) - overlap, 1), size - overlap):
        boundary = len(ids) if start + size >= len(ids) else start + size - overlap // 2
        first, taken = taken, bisect_left(units, boundary, key=lambda unit: unit.token)
        wanted = [unit.token - start + len(frame[0]) for unit in units[first:taken]]
        yield Tokens([*frame[0], *ids[start : start + size], *frame[1]], wanted)
