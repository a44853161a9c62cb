"""What we tell users: errors that stop the work, and counted notices that do not."""

import difflib
import logging
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger("lit_s2s")

UNKNOWN = "[UNK] tokens"
SPELLED_OUT = "special tokens that the text spells out, such as </s>, and that act as such"


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class InputError(ValueError):
    """A fault in the user's files or settings. The message gives the cause, then the remedy."""

    def __init__(self, message: str, place: object = None) -> None:
        super().__init__(message if place is None else f"{place}: {message}")


class Stopped(Exception):
    """All ranks leave a run at the same point, and the first one says why."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Notices:
    """Counts what was cut, skipped or repaired, to say each kind once with its first place."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.tokens = 0  # all that were made, of which the unknown ones are a share
        self._first: dict[str, Place] = {}

    def add(self, what: str, place: Place, count: int = 1) -> None:
        if count:
            self.counts[what] = self.counts.get(what, 0) + count
            self._first.setdefault(what, place)

    def merge(self, later: "Notices") -> None:
        self.tokens += later.tokens
        for entry in later.entries():
            self.add(*entry)

    def entries(self) -> list[tuple[str, Place, int]]:
        return [(what, self._first[what], count) for what, count in self.counts.items()]

    def report(self) -> None:
        for what, place, count in self.entries():
            share = f", {count / self.tokens:.2%} of all" if what == UNKNOWN else ""
            log.warning("%s%s: %s (first at %s)", what, share, f"{count:,}", place)


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """The remedy for a misspelt name: the nearest real one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean {prefix}{nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."
