"""What JSON lines and JSON documents share: the signature, decoding with a line number, and wrappers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.files import DataFile
from lit_s2s.data.limits import RECORD_CHARACTERS
from lit_s2s.data.rows import Row, brief
from lit_s2s.errors import InputError, Place

_OPENING = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_DECODER = json.JSONDecoder(strict=False)


def is_json(file: DataFile) -> bool:
    has_suffix = file.suffix in (".json", ".jsonl", ".ndjson") and not file.binary_format
    return has_suffix or bool(_OPENING.match(file.head))


def has_an_object_a_line(file: DataFile) -> bool:
    """Content tells the two apart, because many ``.json`` files hold JSON lines."""
    first = file.head.lstrip().partition("\n")[0].rstrip()
    never_ends = len(first) >= RECORD_CHARACTERS and "}" not in first  # then the line is refused, and not read whole
    return first.startswith("{") and (first.endswith(("}", "},")) or never_ends)


def decode(file: DataFile, text: str, position: int, first_line: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        place = file.at(first_line + error.lineno - 1)
    except (RecursionError, ValueError):
        cause, place = "nested too deeply, or a number too long", file.at(first_line + text.count("\n", 0, position))
    raise InputError(f"not valid JSON ({cause}). Repair it, or set `data.format` if it is not JSON.", place)


def rows_in(value: Any, place: Place, context: ReadContext, *, is_first: bool) -> Iterator[Row]:
    records = [value]
    if (name := _wrapped_list(value, place, context)) is not None:
        records = value[name]
        context.notices.add(f"further objects that were each read as a list of records, {name!r}", place, not is_first)
    for record in records:
        if isinstance(record, str) and (not context.labelled or context.is_pretraining):
            yield Row({context.input_role: record}, place, by_role=True)
        elif isinstance(record, dict):
            yield Row(record, place)
        else:
            raise InputError(f"expected an object with named fields, found {brief(record)}. Name the fields.", place)


def _wrapped_list(value: Any, place: Place, context: ReadContext) -> str | None:
    """The key of the records in a wrapper such as ``{"version": 1, "data": [...]}``."""
    role = context.input_role
    if not isinstance(value, dict) or role in context.match(list(value)):
        return None
    if any(kind.recognises(Row(value, place), context) for kind in context.record_type.row_formats):
        return None
    lists = [name for name, item in value.items() if item and isinstance(item, list) and isinstance(item[0], dict)]
    if len(lists) != 1 or fold(lists[0]) in context.roles[context.answer_role]:
        return None
    first = Row(value[lists[0]][0], place)
    is_record = any(kind.recognises(first, context) for kind in context.record_type.row_formats)
    return lists[0] if is_record or role in context.match(list(first.fields)) else None
