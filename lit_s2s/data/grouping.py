"""Joins the rows of a table that has one row for each entity or triple."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lit_s2s.data.context import ReadContext
from lit_s2s.data.rows import Row, as_text, field_names


def by_text(rows: Iterable[Row], context: ReadContext, item_of: Callable[[Row], Any]) -> Iterator[Row]:
    """One row for each text, with the items of all its rows. An empty text cell is merged with the one above it."""
    groups: dict[str, Row] = {}
    text = ""
    for row in rows:
        name = field_names(row, context)["text"]
        context.infer_field("text", name)
        text = as_text(row.fields[name], "text", row.place) or text
        group = groups.setdefault(text, Row({"text": text, context.answer_role: []}, row.place, by_role=True))
        if item := item_of(row):
            group.fields[context.answer_role].append(item)
    return iter(groups.values())
