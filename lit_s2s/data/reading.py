"""Reads paths or dicts as checked records."""

import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from lit_s2s.data.files import DataFile
from lit_s2s.data.formats.plain import partner
from lit_s2s.data.limits import check_record
from lit_s2s.data.paths import find_files
from lit_s2s.data.record import ReadContext, Record, Row, brief
from lit_s2s.errors import InputError, Notices, Place, suggest
from lit_s2s.schema import Data, DocumentUnit
from lit_s2s.validation import check_names, check_range

R = TypeVar("R", bound=Record)


@dataclass
class Reader(Generic[R]):
    """Reads records of one type. ``format``, ``encoding`` and ``fields`` are for when detection cannot tell."""

    record_type: type[R]
    format: str | None = None
    encoding: str | None = None
    fields: Mapping[str, str | int] | None = None
    document: DocumentUnit = "line"
    pipes: dict[Path, DataFile] = field(default_factory=dict)  # kept, because they cannot be read again
    notices: Notices = field(default_factory=Notices, init=False)
    found: dict[str, str] = field(default_factory=dict, init=False)  # file -> its format and encoding

    def __post_init__(self) -> None:
        formats = self.record_type.formats
        if self.format is not None and self.format not in formats:
            raise InputError(f"{self.record_type.task} has no format {self.format!r}. {suggest(self.format, formats)}")
        check_names(self.fields or {}, self.record_type.roles, "data.fields")
        for role, choice in (self.fields or {}).items():
            if isinstance(choice, int):
                check_range(f"The column number `data.fields.{role}`", choice, 1)

    def read(self, data: Data, *, labelled: bool = True) -> list[R]:
        """Records from a file, folder or glob, a list of those, or a sequence of dicts."""
        return list(self.stream(data, labelled=labelled))

    def stream(self, data: Data, *, labelled: bool = True) -> Iterator[R]:
        records: Iterable[R]
        if names := as_paths(data):
            records = self.records(self._file_rows(find_files(names), labelled), labelled=labelled)
        else:
            records = self.parse(cast(Sequence[Any], data), labelled=labelled)
        is_empty = True
        for record in records:
            is_empty = False
            yield record
        if labelled and is_empty:
            skipped = "".join(f" ({what}: {count:,})" for what, count in self.notices.counts.items())
            where = ", ".join(map(str, names)) or "the data"
            raise InputError(f"there are no records in it{skipped}. Give at least one labelled record.", where)

    def parse(self, items: Sequence[Any], *, labelled: bool) -> list[R]:
        """Records from dicts, or from bare input texts."""

        def rows() -> Iterator[Row]:
            for number, item in enumerate(items, 1):
                place = Place(f"record {number}")
                if not isinstance(item, str | Mapping):
                    raise InputError(f"{brief(item)} is neither text nor a dict. Give one of those.", place)
                yield Row({self.record_type.input_role(): item} if isinstance(item, str) else dict(item), place)

        return list(self.records(rows(), labelled=labelled))

    def records(self, rows: Iterator[Row], *, labelled: bool) -> Iterator[R]:
        return self.record_type.parse_all(rows, self.context(labelled=labelled))

    def has_labels(self, items: Sequence[Any]) -> bool:
        """Whether the first of these is a dict with a field for the answer."""
        answer = list(self.record_type.roles)[-1]
        return isinstance(items[0], Mapping) and answer in self.context(labelled=True).match(list(items[0]))

    def is_unlabelled(self, path: str) -> bool:
        """Whether no record of these files has more than an input and an id, as in a blind test set."""
        probe, role = self.with_fresh_notices(), self.record_type.input_role()
        names = {name for row in probe._file_rows(find_files([path]), True) for name in row.fields}
        is_json = all(found.startswith("json") for found in probe.found.values())
        return is_json and "id" in names and len(names) == 2 and role in self.context(labelled=True).match(list(names))

    def with_fresh_notices(self) -> "Reader[R]":
        """A reader like this one, with notices of its own."""
        return replace(self)

    def context(self, *, labelled: bool) -> ReadContext:
        return ReadContext(self.record_type, self.fields or {}, labelled, self.encoding, self.document, self.notices)

    def format_of(self, file: DataFile, *, labelled: bool) -> str:
        context, formats = self.context(labelled=labelled), self.record_type.formats
        return self.format or next(name for name, kind in formats.items() if kind.recognises(file, context))

    def without_targets(self, paths: list[Path]) -> list[Path]:
        """Drops the target file of a parallel pair, which is read with its source file."""
        targets = {partner(path) for path in paths} if "parallel" in self.record_type.formats else set()
        return [path for path in paths if path not in targets]

    def open(self, path: Path) -> DataFile:
        file = self.pipes.get(path) or DataFile(path, self.encoding)
        return file if path.is_file() else self.pipes.setdefault(path, file)

    def rows(self, file: DataFile, *, labelled: bool) -> Iterator[Row]:
        name = self.format_of(file, labelled=labelled)
        self.found[str(file.path)] = ", ".join(filter(None, (name, file.encoding)))
        for row in self.record_type.formats[name].rows(file, self.context(labelled=labelled)):
            if not row.by_role:
                check_record(row.fields, row.place)
            yield row

    def _file_rows(self, paths: list[Path], labelled: bool) -> Iterator[Row]:
        return (row for path in self.without_targets(paths) for row in self.rows(self.open(path), labelled=labelled))


def as_paths(data: Data) -> list[str | os.PathLike[str]]:
    """The paths that ``data`` names; none if it is a sequence of records."""
    items = [data] if isinstance(data, str | os.PathLike) else data
    return list(items) if all(isinstance(item, str | os.PathLike) for item in items) else []


def hold_out(records: list[R], size: float | None, seed: int) -> tuple[list[R], list[R]]:
    chosen = held_out_indices(len(records), size, seed, "records")
    return [r for i, r in enumerate(records) if i not in chosen], [r for i, r in enumerate(records) if i in chosen]


def held_out_indices(total: int, size: float | None, seed: int, what: str) -> set[int]:
    """A seeded validation set of ``size`` items, or of that share if it is below 1."""
    if size is None:
        size = min(max(total // 20, 1), 2000)
    count = int(size) if size >= 1 else max(round(size * total), 1)
    if count >= total:
        raise InputError(
            f"Holding out {count:,} of {total:,} {what} for validation leaves none to train on. "
            "Give more data, lower `data.val_size`, or name `data.val`."
        )
    return set(random.Random(seed).sample(range(total), count))
