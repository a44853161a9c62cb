"""Alpaca's instructions. The source is the instruction with its input, after any system prompt and history."""

from collections.abc import Iterable, Iterator
from itertools import cycle

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.formats.chat import Turn
from lit_s2s.data.rows import Row, RowFormat, as_lines, as_text, decoded, field_names, take_roles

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
        fields, turns, request = dict(row.fields), list[Turn](), []
        for part, name in _parts(row).items():
            value = fields.pop(name)
            if part == "history" and isinstance(history := decoded(value), list):
                said = (
                    text for exchange in history for text in (exchange if isinstance(exchange, list) else [exchange])
                )
                turns += map(Turn, cycle(("user", "assistant")), (as_text(text, name, row.place) for text in said))
            elif (text := as_lines(value, name, row.place, context.notices)).strip():
                if part in _BEFORE:
                    turns.append(Turn("system", text))
                else:
                    request.append(text)
        if request:
            turns.append(Turn("user", "\n".join(request)))
        values, extra = take_roles(Row(fields, row.place), context, ["target"] if context.labelled else [])
        source = "\n".join(turn.content for turn in turns)
        yield Row({"source": source, "turns": tuple(turns), **values}, row.place, True, extra)


FORMAT = RowFormat("alpaca", _recognises, _convert)
