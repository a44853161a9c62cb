"""JSON lines and JSON documents. Content tells them apart, because many ``.json`` files hold JSON lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lit_s2s.data.files import DataFile
from lit_s2s.data.record import Format, ReadContext, Row, brief
from lit_s2s.errors import InputError, Place

_OPENING = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_GAP = re.compile(r"[\s,]*")


def _is_json(file: DataFile, context: ReadContext) -> bool:
    return file.suffix in (".json", ".jsonl", ".ndjson") or bool(_OPENING.match(file.head))


def _is_json_lines(file: DataFile, context: ReadContext) -> bool:
    first = file.head.lstrip().partition("\n")[0].rstrip()
    return _is_json(file, context) and first.startswith("{") and first.endswith(("}", "},"))


def _read_lines(file: DataFile, context: ReadContext) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line := line.lstrip("\ufeff").strip():  # files joined with cat keep their byte order marks
            value, end = _decode(file, line, 0, number)
            if line[end:].strip(" ,"):
                raise InputError("more text follows the JSON object. Put one object on each line.", file.at(number))
            yield from _rows(value, file.at(number), context)


def _read_document(file: DataFile, context: ReadContext) -> Iterator[Row]:
    """An array of objects, or objects one after another; decoded one by one so that each knows its line."""
    text = file.text().rstrip()
    position = _skip_gap(text, 0)
    in_array = text.startswith("[", position)
    position += 1 if in_array else 0
    line, counted = 1, 0
    while (position := _skip_gap(text, position)) < len(text):
        if in_array and position == len(text) - 1 and text[position] == "]":
            return
        line, counted = line + text.count("\n", counted, position), position
        value, position = _decode(file, text, position, 1)
        yield from _rows(value, file.at(line), context)
    if in_array:
        raise InputError("the array never closes, so the file may be cut short. End it with ].", file.at(line))


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _decode(file: DataFile, text: str, position: int, first_line: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        place = file.at(first_line + error.lineno - 1)
    except (RecursionError, ValueError):
        cause, place = "nested too deeply, or a number too long", file.at(first_line + text.count("\n", 0, position))
    raise InputError(f"not valid JSON ({cause}). Repair it, or set `data.format` if it is not JSON.", place)


def _rows(value: Any, place: Place, context: ReadContext) -> Iterator[Row]:
    for record in _unwrap(value, context):
        if isinstance(record, str) and (not context.labelled or len(context.roles) == 1):
            record = {context.input_role: record}
        if not isinstance(record, dict):
            raise InputError(f"expected an object with named fields, found {brief(record)}. Name the fields.", place)
        yield Row(record, place)


def _unwrap(value: Any, context: ReadContext) -> list[Any]:
    """The records inside a wrapper such as ``{"version": 1, "data": [...]}``, or else the value itself."""
    if isinstance(value, dict):
        lists = [item for item in value.values() if item and isinstance(item, list) and isinstance(item[0], dict)]
        role = context.input_role
        if len(lists) == 1 and role not in context.match(list(value)) and role in context.match(list(lists[0][0])):
            return lists[0]
    return [value]


JSON_FORMATS = {"jsonl": Format(_is_json_lines, _read_lines), "json": Format(_is_json, _read_document)}
