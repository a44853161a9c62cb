"""What TSV and CSV share: telling them apart, and quoted cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lit_s2s.data import limits
from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.tables import HEADER_SEARCH, Cells
from lit_s2s.errors import InputError

QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_FORMULA = re.compile(r"(?!-[\d.]+(e-?\d+)?\Z)'*\s*[-=+@]")


def kind_of_table(file: DataFile, context: ReadContext) -> str | None:
    """ "csv", "tsv" or neither. A header that we know proves more than tabs do, and tabs more than a name."""
    by_name = {".csv": "csv", ".tsv": "tsv"}.get(file.suffix)
    if context.is_pretraining:  # prose and code are full of tabs and commas
        return by_name
    lines = [line for line in file.first_lines[: HEADER_SEARCH if context.labelled else 1] if "\t" not in line]
    if any(len(context.match(re.split("[,;]", line.replace('"', "")))) > 1 for line in lines):
        return "csv"
    lines = file.sample_lines
    if by_name == "csv":  # a tab in a quoted cell is text
        lines = QUOTED.sub("x", "\n".join(lines)).split("\n")
    return "tsv" if sum("\t" in line.strip(" ") for line in lines) > len(lines) / 2 else by_name


def guarded(value: Any) -> Any:
    """A cell to write. An apostrophe before a text keeps a spreadsheet from running it as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unguarded(rows: Iterable[Cells], file: DataFile, context: ReadContext) -> Iterator[Cells]:
    for line, cells in rows:
        plain = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell for cell in cells]
        context.notices.add("rows read without the ' that marks a cell as no formula", file.at(line), plain != cells)
        yield line, plain


def quoted_rows(file: DataFile, delimiter: str, context: ReadContext) -> Iterator[Cells]:
    """Spaces that open a cell are part of a text with offsets, unless the file pads its delimiters."""
    bare = QUOTED.sub('"', file.head)
    is_padded = delimiter in bare and not re.search(f"{re.escape(delimiter)}[^ \n]", bare)
    skip_spaces = is_padded or f'{delimiter} "' in bare or not context.record_type.has_offsets
    return unguarded(split_rows(file, file.lines(verbatim=True), delimiter, skip_spaces=skip_spaces), file, context)


def split_rows(
    file: DataFile, lines: Iterable[str], delimiter: str, *, strict: bool = True, skip_spaces: bool = True
) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_CHARACTERS))
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=skip_spaces)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            'a quote opens in this row and does not close at the end of its cell. Write a quote inside a cell as "".',
            file.at(line),
        ) from None
