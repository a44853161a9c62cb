"""What we tell users: errors that stop the work, and counted notices that do not."""

import difflib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lit_s2s.wording import as_argument, reword

log = logging.getLogger("lit_s2s")

UNKNOWN = "[UNK] tokens"
SPELLED_OUT = "literal special tokens in the text, such as </s>"


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class InputError(ValueError):
    """A fault in the user's files or settings. The message gives the cause, then the remedy."""

    def __init__(self, message: str, place: object = None) -> None:
        message = re.sub(r"[\r\n]", lambda found: repr(found[0])[1:-1], message)  # it may quote the user's text
        self.template = message if place is None else f"{place}: {message}"  # a command rewords its settings
        super().__init__(reword(self.template, as_argument))


class Stopped(Exception):
    """Raised on all ranks at the same point of a run. Only the first rank prints it."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Notices:
    """Counts what was truncated, skipped or repaired, to warn once for each kind, with its first place."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.tokens = 0  # the total, for the share of unknown tokens
        self.warnings: list[str] = []  # about a whole file, so with nothing to count
        self._first: dict[str, Place] = {}

    def add(self, what: str, place: Place, count: int = 1) -> None:
        if count:
            self.counts[what] = self.counts.get(what, 0) + count
            first = self._first.setdefault(what, place)
            if place.file == first.file and (place.line or 0) < (first.line or 0):  # records may come sorted by length
                self._first[what] = place

    def warn(self, message: str, place: object) -> None:
        self.warnings.append(f"{place}: {message}")

    def entries(self) -> list[tuple[str, Place, int]]:
        return [(what, self._first[what], count) for what, count in self.counts.items()]

    def messages(self) -> Iterator[str]:
        for what, place, count in self.entries():
            share = f", {count / self.tokens:.2%} of all" if what == UNKNOWN else ""
            yield f"{what}{share}: {count:,} (first at {place})"
        yield from self.warnings

    def report(self) -> None:
        for message in self.messages():
            log.warning("%s", message)


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """The remedy for a misspelt name: the nearest real one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    if not nearest:
        return f"Choose from: {', '.join(names)}."
    return f"Did you mean `{prefix}{nearest[0]}`?" if "." in prefix else f"Did you mean {prefix}{nearest[0]}?"


def is_out_of_memory(error: BaseException) -> bool:
    pattern = "(?i)out of memory|(can't|cannot) allocate memory|not enough memory|bad_alloc|failed to map segment"
    return isinstance(error, MemoryError) or (
        not isinstance(error, InputError) and bool(re.search(pattern, str(error)))
    )


@contextmanager
def memory_advice(stage: str, remedy: str) -> Iterator[None]:
    """If memory runs out in this block, note where and what can help. A command prints the innermost note."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            error.add_note(f"Out of memory {stage}. {remedy}")
        raise


def no_room(error: BaseException) -> str | None:
    """The system's words, if a disk is full. torch, safetensors and tokenizers wrap them in errors of their own."""
    pattern = "(?i)No space left on device|not enough space on the disk|File too large|quota exceeded"
    found = None if isinstance(error, InputError) else re.search(pattern, f"{error} {error.__context__}")
    return found[0] if found else None
