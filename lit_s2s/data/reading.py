"""The one way in: paths or dicts to checked records."""

import os
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from lit_s2s.data.files import TextFile, find_files
from lit_s2s.data.plain import partner
from lit_s2s.data.record import Record, Request, Row, brief
from lit_s2s.errors import InputError, Notices, Place, suggest
from lit_s2s.settings import check_names, check_range

R = TypeVar("R", bound=Record)
Data = str | os.PathLike[str] | Sequence[Any]


@dataclass
class Reader(Generic[R]):
    """Reads records of one type. ``format``, ``encoding`` and ``fields`` are for when detection cannot tell."""

    record_type: type[R]
    format: str | None = None
    encoding: str | None = None
    fields: Mapping[str, str | int] | None = None
    notices: Notices = field(default_factory=Notices, init=False)
    found: dict[str, str] = field(default_factory=dict, init=False)  # file -> its format and encoding

    def __post_init__(self) -> None:
        formats = self.record_type.formats
        if self.format is not None and self.format not in formats:
            raise InputError(f"{self.record_type.task} has no format {self.format!r}. {suggest(self.format, formats)}")
        check_names(self.fields or {}, self.record_type.roles, "data.fields")
        for role, choice in (self.fields or {}).items():
            if isinstance(choice, int):
                check_range(f"The column number data.fields.{role}", choice, 1)

    def read(self, data: Data, *, labelled: bool = True) -> list[R]:
        """Records from a file, folder or glob, a list of those, or a sequence of dicts."""
        items: Sequence[Any] = [data] if isinstance(data, str | os.PathLike) else data
        if len(items) and all(isinstance(item, str | os.PathLike) for item in items):
            records = self._parse(self._file_rows(find_files(items), labelled), labelled)
            name = ", ".join(map(str, items))
        else:
            records, name = self.parse(items, labelled=labelled), "the data"
        if labelled and not records:
            skipped = "".join(f" ({what}: {count:,})" for what, count in self.notices.counts.items())
            raise InputError(f"there are no records in it{skipped}. Give at least one labelled record.", name)
        return records

    def is_unlabelled(self, path: str) -> bool:
        """Whether no record of these files has more than an input and an id, as in a blind test set."""
        probe, role = replace(self), next(iter(self.record_type.roles))
        names = {name for row in probe._file_rows(find_files([path]), True) for name in row.fields}
        is_json = all(found.startswith("json") for found in probe.found.values())
        return is_json and "id" in names and len(names) == 2 and role in self._request(True).match(list(names))

    def parse(self, items: Sequence[Any], *, labelled: bool) -> list[R]:
        """Records from dicts, or from bare input texts."""

        def rows() -> Iterator[Row]:
            for number, item in enumerate(items, 1):
                place = Place(f"record {number}")
                if not isinstance(item, str | Mapping):
                    raise InputError(f"{brief(item)} is neither text nor a dict. Give one of those.", place)
                yield Row({next(iter(self.record_type.roles)): item} if isinstance(item, str) else dict(item), place)

        return self._parse(rows(), labelled)

    def has_labels(self, items: Sequence[Any]) -> bool:
        """Whether the first of these dicts has a field for more than the input."""
        return isinstance(items[0], Mapping) and len(self._request(True).match(list(items[0]))) > 1

    def _request(self, labelled: bool) -> Request:
        return Request(self.record_type.roles, self.fields or {}, labelled, self.encoding, self.notices)

    def _parse(self, rows: Iterator[Row], labelled: bool) -> list[R]:
        request = self._request(labelled)
        return [record for row in rows if (record := self.record_type.parse(row, request)) is not None]

    def _file_rows(self, paths: list[Path], labelled: bool) -> Iterator[Row]:
        request, formats = self._request(labelled), self.record_type.formats
        targets = {partner(path) for path in paths} if "parallel" in formats else set()
        for path in paths:
            if path not in targets:
                file = TextFile.open(path, self.encoding)
                name = self.format or next(name for name, kind in formats.items() if kind.recognises(file, request))
                self.found[str(path)] = f"{name}, {file.encoding}"
                yield from formats[name].rows(file, request)


def set_aside(records: list[R], size: float | None, seed: int) -> tuple[list[R], list[R]]:
    """Split off a seeded validation set of ``size`` records, or of that share if it is below 1."""
    if size is None:
        size = min(max(len(records) // 20, 1), 2000)
    count = int(size) if size >= 1 else max(round(size * len(records)), 1)
    if count >= len(records):
        raise InputError(
            f"Setting {count:,} of {len(records):,} records aside for validation leaves none to train on. "
            "Give more records, lower data.val_size, or name data.val."
        )
    chosen = set(random.Random(seed).sample(range(len(records)), count))
    return [r for i, r in enumerate(records) if i not in chosen], [r for i, r in enumerate(records) if i in chosen]
