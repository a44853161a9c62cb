"""Reads paths or dicts as checked records."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from lit_s2s.data.context import Layout, ReadContext
from lit_s2s.data.detection import choose_format, is_a_folder_for_each_class
from lit_s2s.data.files import DataFile
from lit_s2s.data.formats import folders
from lit_s2s.data.limits import check_record
from lit_s2s.data.paths import find_files
from lit_s2s.data.record import Record
from lit_s2s.data.rows import Format, Row, RowFormat, brief, field_names
from lit_s2s.errors import InputError, Notices, Place, suggest
from lit_s2s.schema import Data, DocumentUnit, LabelKind, TaskSettings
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
    labels: Sequence[Any] = ()  # the classes, if they are known
    kind: LabelKind | None = None
    layout: Layout = field(default_factory=Layout)  # that of the training data
    pipes: dict[Path, DataFile] = field(default_factory=dict)  # kept, because they cannot be read again
    notices: Notices = field(default_factory=Notices, init=False)
    inferred: Layout = field(default_factory=Layout, init=False)  # the layout of what this reader has read
    found: dict[str, str] = field(default_factory=dict, init=False)  # file -> its format and encoding
    columns: dict[str, bool] = field(default_factory=dict, init=False)  # of unlabelled rows; True if any has a value

    def __post_init__(self) -> None:
        kinds: list[Format | RowFormat] = [*self.record_type.formats, *self.record_type.row_formats]
        if self.format not in (None, *(names := [kind.name for kind in kinds])):
            raise InputError(
                f"{self.record_type.task} has no format {self.format!r}. {suggest(str(self.format), names)}"
            )
        check_names(self.fields or {}, [*self.record_type.roles, *self.record_type.inner_roles], "data.fields")
        for role, choice in (self.fields or {}).items():
            if isinstance(choice, int):
                check_range(f"The column number `data.fields.{role}`", choice, 1)

    def for_model(self, settings: TaskSettings, *, trained: bool = True) -> "Reader[R]":
        """A reader with the classes and the kind of label that a task was given and, once trained, its layout."""
        kind = getattr(settings, "kind", None)
        labels = getattr(settings, "labels", ()) if hasattr(settings, "kind") and kind != "regression" else ()
        # A model that stores no layout was trained with no row format that changes its input.
        layout = cast(Layout, settings.layout or {"rows": []}) if trained else Layout()
        return replace(self, labels=labels or (), kind=kind, layout=layout)

    def for_record_type(self, record_type: type[Record]) -> "Reader[Any]":
        """A reader with the user's settings, and nothing that belongs to this task."""
        return Reader(record_type, self.format, self.encoding, self.fields, self.document, pipes=self.pipes)

    def with_fresh_notices(self) -> "Reader[R]":
        """A reader with these settings that has read nothing yet: it has no notices and no inferred layout."""
        return replace(self)

    def read(self, data: Data, *, labelled: bool = True) -> list[R]:
        """Records from a file, folder or glob, a list of those, or a sequence of dicts."""
        return list(self.stream(data, labelled=labelled))

    def stream(self, data: Data, *, labelled: bool = True) -> Iterator[R]:
        names = as_paths(data)
        rows = self.file_rows(data, labelled=labelled) if names else self.item_rows(cast(Sequence[Any], data), labelled)
        records, is_empty = self.records(rows, labelled=labelled), True
        for record in self.record_type.reviewed(records, self.context(labelled=True)) if labelled else records:
            is_empty = False
            yield record
        if labelled and is_empty:
            skipped = "".join(
                f" ({what}: {count:,})" for what, count in self.notices.counts.items() if "skipped" in what
            )
            where = ", ".join(map(str, names)) or "the data"
            raise InputError(f"there are no records in it{skipped}. Give at least one labelled record.", where)

    def parse(self, items: Sequence[Any], *, labelled: bool) -> list[R]:
        """Records from dicts, or from bare input texts."""
        return list(self.records(self.item_rows(items, labelled), labelled=labelled))

    def records(self, rows: Iterator[Row], *, labelled: bool) -> Iterator[R]:
        rows = rows if labelled else map(self._note_columns, rows)
        return self.record_type.parse_all(rows, self.context(labelled=labelled))

    def _note_columns(self, row: Row) -> Row:
        for name, value in (*row.extra.items(), *row.fields.items()):
            self.columns[name] = self.columns.get(name) or not (value is None or (isinstance(value, str) and not value))
        return row

    def has_labels(self, item: Any) -> bool:
        """Whether this is a dict with an answer."""
        if not isinstance(item, Mapping):
            return False
        if not self.record_type.needs_answer:
            return True
        probe = self.with_fresh_notices()
        context = probe.context(labelled=True)
        with suppress(InputError):  # a row format raises it if the answer is missing
            for row in probe.item_rows([item], labelled=True):
                name = field_names(row, context).get(context.answer_role)
                return name is not None and not (row.by_role and row.fields[name] == "")
        return False

    def context(self, *, labelled: bool) -> ReadContext:
        return ReadContext(
            record_type=self.record_type,
            labelled=labelled,
            notices=self.notices,
            format=self.format,
            encoding=self.encoding,
            chosen=self.fields or {},
            document=self.document,
            labels=frozenset(map(str, self.labels)),
            kind=self.kind,
            trained=self.layout,
            inferred=self.inferred,
        )

    def files(self, data: Data) -> list[Path]:
        """Those that ``data`` names, without the ones that are read with another, such as a file of targets."""
        paths = find_files(as_paths(data), self.notices)
        companions = {kind.companion(path) for kind in self.record_type.formats for path in paths}
        return [path for path in paths if path not in companions]

    def open(self, path: Path) -> DataFile:
        file = self.pipes.get(path) or DataFile(path, self.encoding)
        return file if path.is_file() else self.pipes.setdefault(path, file)

    def format_of(self, file: DataFile, *, labelled: bool, known: Format | None = None) -> Format:
        kind = known or choose_format(file, self.context(labelled=labelled))
        self.found[str(file.path)] = ", ".join(filter(None, (kind.name, file.encoding)))
        is_guessed = file.encoding not in ("", "utf-8") and not self.encoding
        self.notices.add(
            f"files that are not UTF-8, read as {file.encoding} (see `data.encoding`)", file.at(), is_guessed
        )
        return kind

    def file_rows(self, data: Data, *, labelled: bool) -> Iterator[Row]:
        paths, known = self.files(data), None
        if is_a_folder_for_each_class(paths, self.context(labelled=labelled)):
            known = folders.FORMAT
            self.inferred.update({"format": known.name, "detected": []})
        for file in map(self.open, paths):
            yield from self.rows(file, self.format_of(file, labelled=labelled, known=known), labelled=labelled)

    def rows(self, file: DataFile, kind: Format, *, labelled: bool) -> Iterator[Row]:
        context, is_empty = self.context(labelled=labelled), True
        for row in _converted(map(_checked, kind.rows(file, context)), context):
            is_empty = False
            yield row
        self.notices.add("files with no records", file.at(), is_empty)

    def item_rows(self, items: Sequence[Any], labelled: bool) -> Iterator[Row]:
        def row(number: int, item: Any) -> Row:
            place = Place(f"record {number}")
            if isinstance(item, str):
                return Row({self.record_type.input_role(): item}, place, by_role=True)
            if not isinstance(item, Mapping):
                raise InputError(f"{brief(item)} is neither text nor a dict. Give one of those.", place)
            return Row(dict(item), place)

        return _converted((row(number, item) for number, item in enumerate(items, 1)), self.context(labelled=labelled))


def _checked(row: Row) -> Row:
    if not row.by_role:
        check_record(row.fields, row.place)
    return row


def _converted(rows: Iterator[Row], context: ReadContext) -> Iterator[Row]:
    for kind in context.record_type.row_formats:
        rows = _through(kind, rows, context)
    return rows


def _through(kind: RowFormat, rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for fits, run in groupby(rows, lambda row: not row.by_role and kind.recognises(row, context)):
        if fits and kind.name not in (names := context.inferred.setdefault("rows", [])):
            names.append(kind.name)
        rest = iter(run)
        if not fits and kind.name == context.format and kind.name not in context.inferred.get("rows", ()):
            raise InputError(
                f"this is not a record of the format {kind.name}. Leave out `data.format`.", next(rest).place
            )
        yield from kind.convert(rest, context) if fits else rest


def as_paths(data: Data) -> list[str | os.PathLike[str]]:
    """The paths that ``data`` names; none if it is a sequence of records."""
    items = [data] if isinstance(data, str | os.PathLike) else data
    return list(items) if all(isinstance(item, str | os.PathLike) for item in items) else []
