"""A JSON document: an array of objects, or objects one after another."""

import re
from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.json_values import decode, has_an_object_a_line, is_json, rows_in
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError

_GAP = re.compile(r"[\s,]*")


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    """The objects are decoded one by one, so that each knows its line."""
    text = file.text().rstrip()
    position = _skip_gap(text, 0)
    in_array = text.startswith("[", position)
    position += 1 if in_array else 0
    line, counted, is_first = 1, 0, True
    while (position := _skip_gap(text, position)) < len(text):
        if in_array and position == len(text) - 1 and text[position] == "]":
            return
        line, counted = line + text.count("\n", counted, position), position
        value, position = decode(file, text, position, 1)
        yield from rows_in(value, file.at(line), context, is_first=is_first)
        is_first = False
    if in_array:
        raise InputError("the array never closes, so the file may be cut short. End it with ].", file.at(line))


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


FORMAT = Format("json", Rank.MARKED, lambda file, context: is_json(file) and not has_an_object_a_line(file), _read)
