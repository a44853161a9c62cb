"""Tab-separated values."""

import re
from collections.abc import Iterator

from lit_s2s.data import limits
from lit_s2s.data.context import ReadContext
from lit_s2s.data.delimited import QUOTED, kind_of_table, quoted_rows
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.tables import table_rows

_QUOTED_CELL = re.compile(f"(?<![^\t\n]){QUOTED.pattern}(?![^\t\n])")


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if _quotes_are_syntax(file):
        return table_rows(file, quoted_rows(file, "\t", context), context)
    return table_rows(file, ((number, line.split("\t")) for number, line in enumerate(file.lines(), 1)), context)


def _quotes_are_syntax(file: DataFile) -> bool:
    """Hand-made TSV has bare quotes; spreadsheets quote cells. Quotes are syntax only if every one of them is."""
    tabs = max([1, *(line.count("\t") for line in QUOTED.sub("", file.head).split("\n")[:200])])
    quotes_every_cell = not _QUOTED_CELL.sub("", file.head.partition("\n")[0]).strip() and file.head[:1] == '"'
    row: list[str] = []
    quotes = size = 0
    for line in file.lines():
        row.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
        if quotes % 2 == 0:
            if len(row) > 1 and not quotes_every_cell and all(line.count("\t") == tabs for line in row):
                return False  # these are whole rows between two stray quotes
            if quotes and '"' in _QUOTED_CELL.sub("", "\n".join(row)):
                return False
            row, quotes, size = [], 0, 0
        elif size > limits.RECORD_CHARACTERS:
            return False
    return not row


FORMAT = Format("tsv", Rank.TABLE, lambda file, context: kind_of_table(file, context) == "tsv", _read)
