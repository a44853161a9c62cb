"""Alpaca's instructions. The source is the instruction with its input, after any system prompt and history."""

from collections.abc import Iterable, Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.rows import Row, RowFormat, as_lines, decoded, take_roles
from lit_s2s.errors import Notices

_PARTS = ("system", "history", "instruction", "input", "context")


def _recognises(row: Row, context: ReadContext) -> bool:
    if "instruction" not in row.fields or len(row.fields.keys() & _PARTS) < 2:
        return False
    if "source" in context.chosen:
        left_out = [name for name in _PARTS if row.fields.get(name) and name != context.chosen["source"]]
        if left_out and context.chosen["source"] in _PARTS:
            context.notices.add(
                f"records whose {left_out[0]!r} was left out, as `data.fields.source` is set", row.place
            )
        return False
    is_as_trained = not context.trained or "alpaca" in context.trained.get("rows", ())
    source = context.preferred("source")  # a model that was trained on one of the parts alone is given that part
    return is_as_trained or context.format == "alpaca" or source not in (None, *_PARTS, *row.fields)


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for row in rows:
        fields = dict(row.fields)
        if isinstance(history := decoded(fields.get("history")), list):
            fields["history"] = "\n".join(as_lines(turns, "history", row.place, Notices()) for turns in history)
        parts = [as_lines(fields.pop(name, None), name, row.place, context.notices) for name in _PARTS]
        values, extra = take_roles(Row(fields, row.place), context, ["target"] if context.labelled else [])
        yield Row({"source": "\n".join(filter(str.strip, parts)), **values}, row.place, True, extra)


FORMAT = RowFormat("alpaca", _recognises, _convert)
