"""Values separated by commas, semicolons or bars."""

import re
from collections.abc import Iterator
from itertools import islice

from lit_s2s.data.context import ReadContext
from lit_s2s.data.delimited import QUOTED, kind_of_table, quoted_rows
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.tables import HEADER_SEARCH, table_rows

_SEPARATOR_HINT = re.compile(r'"?sep=([^"\r\n])"?\n')  # Excel's


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if hint := _SEPARATOR_HINT.match(file.head):
        return table_rows(file, islice(quoted_rows(file, hint[1], context), 1, None), context)
    unquoted = QUOTED.sub(lambda cell: cell[0][1:-1] if cell[0][1:-1].isidentifier() else "x", file.head)
    sample = [line for line in unquoted.split("\n") if line.strip()][:200]

    def evidence(delimiter: str) -> tuple[bool, int]:
        widths = [line.count(delimiter) for line in sample if delimiter in line]
        named = any(context.match(line.split(delimiter)) for line in sample[:HEADER_SEARCH] if delimiter in line)
        return named, max(map(widths.count, widths), default=0)

    return table_rows(file, quoted_rows(file, max(",;|", key=evidence), context), context)


FORMAT = Format("csv", Rank.TABLE, lambda file, context: kind_of_table(file, context) == "csv", _read)
