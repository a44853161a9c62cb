"""TSV and CSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from lit_s2s.data import limits
from lit_s2s.data.files import DataFile
from lit_s2s.data.formats.tables import HEADER_SEARCH, Cells, table_rows
from lit_s2s.data.record import Format, ReadContext, Row
from lit_s2s.errors import InputError

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_QUOTED_CELL = re.compile(f"(?<![^\t\n]){_QUOTED.pattern}(?![^\t\n])")
_SEPARATOR_HINT = re.compile(r'"?sep=([^"\r\n])"?\n')  # Excel's


def _is_tsv(file: DataFile, context: ReadContext) -> bool:
    sample = [line for line in file.first_lines[:200] if line.strip()]
    is_tabbed = sum("\t" in line.strip(" ") for line in sample) > len(sample) / 2
    return (is_tabbed or file.suffix == ".tsv") and not _has_csv_header(file, context)


def _is_csv(file: DataFile, context: ReadContext) -> bool:
    return file.suffix == ".csv" or _has_csv_header(file, context)


def _has_csv_header(file: DataFile, context: ReadContext) -> bool:
    lines = [line for line in file.first_lines[: HEADER_SEARCH if context.labelled else 1] if "\t" not in line]
    return any(len(context.match(re.split("[,;]", line.replace('"', "")))) > 1 for line in lines)


def _read_tsv(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if _quotes_are_syntax(file):
        return table_rows(file, split_rows(file, file.lines(), "\t"), context)
    return table_rows(file, ((number, line.split("\t")) for number, line in enumerate(file.lines(), 1)), context)


def _quotes_are_syntax(file: DataFile) -> bool:
    """Hand-made TSV has bare quotes; spreadsheets quote cells. Quotes are syntax only if every one of them is."""
    tabs = max([1, *(line.count("\t") for line in _QUOTED.sub("", file.head).split("\n")[:200])])
    row: list[str] = []
    quotes = size = 0
    for line in file.lines():
        row.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
        if quotes % 2 == 0:
            if len(row) > 1 and all(line.count("\t") == tabs for line in row):  # whole rows between two stray quotes
                return False
            if quotes and '"' in _QUOTED_CELL.sub("", "\n".join(row)):
                return False
            row, quotes, size = [], 0, 0
        elif size > limits.RECORD_CHARACTERS:
            return False
    return not row


def _read_csv(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if hint := _SEPARATOR_HINT.match(file.head):
        return table_rows(file, islice(split_rows(file, file.lines(), hint[1]), 1, None), context)
    unquoted = _QUOTED.sub(lambda cell: cell[0][1:-1] if cell[0][1:-1].isidentifier() else "x", file.head)
    sample = [line for line in unquoted.split("\n") if line.strip()][:200]

    def evidence(delimiter: str) -> tuple[bool, int]:
        widths = [line.count(delimiter) for line in sample if delimiter in line]
        named = any(context.match(line.split(delimiter)) for line in sample[:HEADER_SEARCH] if delimiter in line)
        return named, max(map(widths.count, widths), default=0)

    return table_rows(file, split_rows(file, file.lines(), max(",;|", key=evidence)), context)


def split_rows(file: DataFile, lines: Iterable[str], delimiter: str, *, strict: bool = True) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_CHARACTERS))
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=strict, skipinitialspace=True)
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


DELIMITED_FORMATS = {"tsv": Format(_is_tsv, _read_tsv), "csv": Format(_is_csv, _read_csv)}
