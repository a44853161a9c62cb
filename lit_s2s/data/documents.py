"""Cuts plain text into documents, a piece at a time, so that neither a file nor a document must fit in memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lit_s2s.errors import Place
from lit_s2s.schema import DocumentUnit

PIECE_CHARACTERS = 1 << 16


class Piece(NamedTuple):
    text: str
    place: Place
    is_last: bool = True  # of its document


def split_documents(lines: Iterable[str], file: str, unit: DocumentUnit) -> Iterator[Piece]:
    """``lines`` keep their line ends; a very long one may come in several parts. Blank documents are skipped."""
    held: list[str] = []
    size, number, start, has_text, mid_line = 0, 1, 1, False, False
    for line in lines:
        blank = not mid_line and line.isspace() and line.endswith("\n")
        if unit != "file" and not mid_line and (blank or unit == "line"):
            if has_text:
                yield Piece("".join(held).removesuffix("\n"), Place(file, start))
            held, size, start, has_text = [], 0, number + 1 if blank else number, False
        elif size >= PIECE_CHARACTERS and has_text and line != "\n":
            yield Piece("".join(held), Place(file, start), is_last=False)
            held, size, start = [], 0, number
        if unit == "file" or not blank:
            held.append(line)
            size, has_text = size + len(line), has_text or not line.isspace()
        mid_line = not line.endswith("\n")
        number += 0 if mid_line else 1
    if has_text:
        text = "".join(held)
        yield Piece(text if unit == "file" else text.removesuffix("\n"), Place(file, start))
