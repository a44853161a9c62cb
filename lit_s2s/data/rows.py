"""Rows, the two kinds of format that give them, and the values in them."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.files import DataFile
from lit_s2s.errors import InputError, Notices, Place

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_STRING})\s*)+\]")


class Row(NamedTuple):
    """One record as its file has it, under the file's own field names."""

    fields: dict[str, Any]
    place: Place
    by_role: bool = False  # the format has settled the roles already
    extra: Mapping[str, Any] = {}  # the other fields of such a row


class Rank(IntEnum):
    """How much a signature proves. A file of tagged columns is also a table, and a table is also text."""

    MARKED = 0  # by its first bytes, its syntax or its name
    TASK = 1  # by the pattern of its lines, in a layout of one task
    TABLE = 2
    TEXT = 3


class Format(NamedTuple):
    """A way to cut a file into rows. Of those that recognise a file, the one of the lowest rank reads it."""

    name: str
    rank: Rank
    recognises: Callable[[DataFile, ReadContext], bool]
    rows: Callable[[DataFile, ReadContext], Iterator[Row]]
    companion: Callable[[Path], Path | None] = lambda path: None  # a file that is read with this one


class RowFormat(NamedTuple):
    """A tool's own fields, in any kind of file or in dicts. It converts each run of rows that it recognises."""

    name: str
    recognises: Callable[[Row, ReadContext], bool]
    convert: Callable[[Iterable[Row], ReadContext], Iterator[Row]]


def field_names(row: Row, context: ReadContext) -> Mapping[str, str]:
    """The field that plays each role."""
    return {role: role for role in row.fields} if row.by_role else context.match(list(row.fields))


def take_roles(row: Row, context: ReadContext, needed: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a row into its values by role and its other fields."""
    names = field_names(row, context)
    for role in needed:
        if role not in names:
            name = context.preferred(role)
            wanted = f"{role} field" if name in (None, role) else f"field {name!r} for the {role}"
            raise InputError(
                f"no {wanted} among {', '.join(map(str, row.fields)) or 'no fields'}. "
                f"Add it, or name it with `data.fields.{role}=NAME`.",
                row.place,
            )
    if row.by_role:
        return row.fields, dict(row.extra)
    used = {role: names[role] for role in needed}
    extra = {name: value for name, value in row.fields.items() if name not in used.values()}
    for role, name in used.items():
        context.infer_field(role, name)
        if role not in context.chosen:
            _note_rivals(role, name, extra, row.place, context)
    return {role: row.fields[name] for role, name in used.items()}, extra


def _note_rivals(role: str, used: str, others: dict[str, Any], place: Place, context: ReadContext) -> None:
    """Count a record in which another field could have played this role."""
    trained = context.preferred(role)
    if trained is not None and fold(trained) == fold(used):
        return
    usual = context.roles[role]
    rivals = [name for name, value in others.items() if fold(name) in usual and value and isinstance(value, str | list)]
    if used == "label" and "score" in rivals:  # as ``predict`` writes them
        rivals.remove("score")
    if trained is not None and fold(trained) not in usual and used != role:
        rivals.append(str(trained))
    for name in rivals:
        context.notices.add(
            f"records whose {role} was read from {used!r} and not {name!r} (see `data.fields.{role}`)", place
        )


def as_text(value: Any, role: str, place: Place) -> str:
    if value is None or value != value:  # data frames write a missing cell as null or NaN
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"the {role} is {brief(value)}, not text. Give one string.", place)
    return str(value)


def as_lines(value: Any, role: str, place: Place, notices: Notices) -> str:
    """A text, which may be given as a list of its lines."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        notices.add(f"records whose {role} is a list, read as lines of one text", place, len(value) > 1)
        return "\n".join(value)
    return as_text(value, role, place)


def decoded(value: Any) -> Any:
    """A list or dict that a table holds in one cell, as JSON or as Python prints it."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        if _NUMPY_LIST.fullmatch(value):  # with no commas, Python would join its strings into one
            value = f"[{','.join(re.findall(_STRING, value))}]"
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return decode(value)
    return value


def objects(value: Any) -> list[Mapping[str, Any]]:
    """The items of a list of JSON objects; none if the value is anything else."""
    value = decoded(value)
    return value if isinstance(value, list) and all(isinstance(item, Mapping) for item in value) else []


def brief(value: Any) -> str:
    """A value as short JSON, for a message."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:  # Python's notation allows keys that JSON does not
        text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
