"""A table with one row for each entity: its text, its type, and its mention or its offsets."""

from collections.abc import Iterable, Iterator
from typing import Any

from lit_s2s.data.context import ReadContext
from lit_s2s.data.grouping import by_text
from lit_s2s.data.rows import Row, RowFormat, field_names
from lit_s2s.data.spans import span_keys


def _keys(row: Row, context: ReadContext) -> dict[str, Any]:
    text = field_names(row, context).get("text")
    cells = {name: "" if cell is None else cell for name, cell in row.fields.items() if name != text}
    return {} if text is None else span_keys(cells, context)


def _recognises(row: Row, context: ReadContext) -> bool:
    if not context.labelled or len(row.fields) < 3:
        return False
    keys, answer = _keys(row, context), field_names(row, context).get("entities")
    if "type" not in keys or not ("mention" in keys or {"start", "end"} <= keys.keys()):
        return False
    cells = [row.fields[key] for key in keys.values()]
    has_list = any(isinstance(cell, list | dict) or str(cell).startswith(("[[", "[{", "[(", "[]")) for cell in cells)
    return not has_list and answer in (None, *keys.values())


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    def span(row: Row) -> dict[str, Any]:
        cells = {key: row.fields[key] for key in _keys(row, context).values()}
        return {key: cell for key, cell in cells.items() if cell not in ("", None) and cell == cell}

    return by_text(rows, context, span)


FORMAT = RowFormat("entity-rows", _recognises, _convert)
