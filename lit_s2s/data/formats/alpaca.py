"""Alpaca's instructions. The source is the instruction with its input, after any system prompt and history."""

from collections.abc import Iterable, Iterator

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.rows import Row, RowFormat, as_lines, decoded, field_names, take_roles
from lit_s2s.errors import Notices

_BEFORE = ("system", "system_prompt", "history")
_INSTRUCTION = ("instruction", "指令")
_PARTS = (*_BEFORE, *_INSTRUCTION, "input", "输入", "context")


def _parts(row: Row) -> dict[str, str]:
    """The row's own name for each part that it has, in their order."""
    names = {fold(name): name for name in row.fields}
    return {part: names[part] for part in _PARTS if part in names}


def _recognises(row: Row, context: ReadContext) -> bool:
    if not (parts := _parts(row)):
        return False
    source = context.preferred("source")  # a model that was trained on one of the parts alone is given that part
    is_wanted = context.allows("alpaca") or source not in (None, *_PARTS, *row.fields)
    if parts.keys() & _INSTRUCTION and len(parts) > 1 and "source" not in context.chosen and is_wanted:
        return True
    used = field_names(row, context).values()
    for part, name in parts.items():
        if name not in used and decoded(row.fields[name]) and (part in _BEFORE or parts.keys() & _INSTRUCTION):
            context.notices.add(f"records whose {name!r} is not part of the source", row.place)
    return False


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for row in rows:
        fields, texts = dict(row.fields), []
        for part, name in _parts(row).items():
            value = fields.pop(name)
            if part == "history" and isinstance(history := decoded(value), list):
                value = "\n".join(as_lines(turns, name, row.place, Notices()) for turns in history)
            texts.append(as_lines(value, name, row.place, context.notices))
        values, extra = take_roles(Row(fields, row.place), context, ["target"] if context.labelled else [])
        yield Row({"source": "\n".join(filter(str.strip, texts)), **values}, row.place, True, extra)


FORMAT = RowFormat("alpaca", _recognises, _convert)
