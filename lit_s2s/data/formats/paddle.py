"""PaddleNLP's tables, in which \\x02 separates the tokens of a text, and also their tags."""

from collections.abc import Iterable, Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.rows import Row, RowFormat, field_names

_SEPARATOR = "\x02"


def _recognises(row: Row, context: ReadContext) -> bool:
    names = field_names(row, context)
    cells = [row.fields.get(names.get(role, "")) for role in (context.roles if context.labelled else ["text"])]
    return all(isinstance(cell, str) and _SEPARATOR in cell for cell in cells)


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for row in rows:
        cells = {name: row.fields[name] for name in field_names(row, context).values()}
        lists = {name: cell.split(_SEPARATOR) for name, cell in cells.items() if isinstance(cell, str)}
        yield row._replace(fields=row.fields | lists)


FORMAT = RowFormat("paddle", _recognises, _convert)
