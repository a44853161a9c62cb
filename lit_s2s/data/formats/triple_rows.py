"""A table with one row for each triple: its text, subject, predicate and object."""

from collections.abc import Iterable, Iterator
from typing import Any

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.grouping import by_text
from lit_s2s.data.rows import Row, RowFormat, field_names

_NAMES = (
    ("subject", "head", "主体", "头实体", "实体1"),
    ("predicate", "relation", "关系"),
    ("object", "tail", "客体", "尾实体", "实体2"),
)


def _cells(row: Row) -> list[Any]:
    cells = {fold(name): cell for name, cell in row.fields.items()}
    return [cells[name] for names in _NAMES for name in [name for name in names if name in cells][:1]]


def _recognises(row: Row, context: ReadContext) -> bool:
    return context.labelled and list(field_names(row, context)) == ["text"] and len(_cells(row)) == len(_NAMES)


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    return by_text(rows, context, lambda row: cells if any(cells := _cells(row)) else None)


FORMAT = RowFormat("triple-rows", _recognises, _convert)
