"""What every task's record type provides."""

import ast
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from lit_s2s.data.files import DataFile
from lit_s2s.errors import InputError, Notices, Place
from lit_s2s.schema import DocumentUnit

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_STRING})\s*)+\]")


class Row(NamedTuple):
    """One record as its file has it, under the file's own field names."""

    fields: dict[str, Any]
    place: Place
    by_role: bool = False  # the format has settled the roles already


@dataclass(frozen=True)
class ReadContext:
    """What a reader is asked for, and where it counts what it had to repair."""

    record_type: "type[Record]"
    chosen: Mapping[str, str | int]  # role -> the field name or column number that the user set
    labelled: bool
    encoding: str | None
    document: DocumentUnit
    notices: Notices

    @property
    def roles(self) -> Mapping[str, Sequence[str]]:
        return self.record_type.roles

    @property
    def input_role(self) -> str:
        return self.record_type.input_role()

    def match(self, names: Sequence[str]) -> dict[str, str]:
        """The field that plays each role, for the roles that these names can fill."""
        free = {str(name).strip().casefold(): name for name in names}
        found = {}
        for role in sorted(self.roles, key=lambda role: role not in self.chosen):
            choice = self.chosen.get(role)
            if isinstance(choice, int) and str(choice) not in free and choice <= len(names):
                choice = names[choice - 1]
            for name in self.roles[role] if choice is None else [str(choice).strip().casefold()]:
                if name in free:
                    found[role] = free.pop(name)
                    break
        return found


class Format(NamedTuple):
    recognises: Callable[[DataFile, ReadContext], bool]
    rows: Callable[[DataFile, ReadContext], Iterator[Row]]


@dataclass(kw_only=True)
class Record(ABC):
    place: Place
    extra: dict[str, Any] = field(default_factory=dict)  # the other fields, which predictions pass through

    task: ClassVar[str]
    roles: ClassVar[dict[str, tuple[str, ...]]]  # each with its usual field names; the input first, the answer last
    formats: ClassVar[dict[str, Format]]  # in the order that detection tries them
    demo_data: ClassVar[str] = "generated data"
    when_too_long: ClassVar[str] = "truncated"

    @classmethod
    def input_role(cls) -> str:
        """The role of a bare text."""
        return next(iter(cls.roles))

    @classmethod
    @abstractmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        """The record in a row, or None for one that was skipped and counted."""

    @classmethod
    def parse_all(cls, rows: Iterable[Row], context: ReadContext) -> Iterator[Self]:
        return (record for row in rows if (record := cls.parse(row, context)) is not None)

    @classmethod
    @abstractmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Generated training and validation records that share no input."""

    @classmethod
    def arrange(cls, columns: list[list[str]], *, labelled: bool) -> list[str]:
        """The roles of the columns of a table with no header, from a sample of each. By default, in order."""
        return list(cls.roles)

    @classmethod
    def summarize(cls, records: Sequence[Self]) -> list[str]:
        """What ``inspect`` should say of these records beyond their lengths."""
        return []

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def texts(self) -> dict[str, str]:
        """Every text that a tokenizer will see, by role, the input first."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The texts that a model is given."""
        return (next(iter(self.texts().values())),)

    def prompt(self) -> str:
        """An input to show a demo's model on."""
        return self.inputs[0]


def take_roles(row: Row, context: ReadContext, needed: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a row into its values by role and its other fields."""
    if row.by_role:
        return row.fields, {}
    names = context.match(list(row.fields))
    for role in needed:
        if role not in names:
            wanted = f"field {context.chosen[role]!r} for the {role}" if role in context.chosen else f"{role} field"
            raise InputError(
                f"no {wanted} among {', '.join(map(str, row.fields)) or 'no fields'}. "
                f"Add it, or name it with `data.fields.{role}=NAME`.",
                row.place,
            )
    used = {role: names[role] for role in needed}
    extra = {name: value for name, value in row.fields.items() if name not in used.values()}
    for name, value in extra.items():
        for role in used:
            if (
                role not in context.chosen
                and isinstance(value, str)
                and value
                and str(name).casefold() in context.roles[role]
            ):
                what = f"records whose {role} was read from {used[role]!r} and not {name!r} (see data.fields.{role})"
                context.notices.add(what, row.place)
    return {role: row.fields[name] for role, name in used.items()}, extra


def as_text(value: Any, role: str, place: Place) -> str:
    if value is None or value != value:  # data frames write a missing cell as null or NaN
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"the {role} is {brief(value)}, not text. Give one string.", place)
    return str(value)


def decoded(value: Any) -> Any:
    """A list or dict that a table holds in one cell, as JSON or as Python prints it."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        if _NUMPY_LIST.fullmatch(value):  # with no commas, Python would join its strings into one
            value = f"[{','.join(re.findall(_STRING, value))}]"
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return decode(value)
    return value


def brief(value: Any) -> str:
    """A value as short JSON, for a message."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else text[:57] + "..."
