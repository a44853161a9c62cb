"""Finds the task that a file fits, for a user who named none or the wrong one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.formats import SHARED
from lit_s2s.data.reading import Reader, as_paths
from lit_s2s.data.record import Record
from lit_s2s.data.rows import field_names
from lit_s2s.errors import InputError
from lit_s2s.schema import Data

T = TypeVar("T")
NewReader = Callable[[type[Record]], Reader[Any]]

_TASKS = ("relation", "ner", "classify", "seq2seq")  # the file of each may also read as that of a later one
_SAMPLE = 200  # rows


def fitting_task(new_reader: NewReader, data: Data) -> str | None:
    """The task for which the first rows of some files give plausible labelled records."""
    formats = {task: name for task in _TASKS if (name := _plausible_format(new_reader, data, task))}
    of_several_files = [task for task, name in formats.items() if name in ("parallel", "folders")]
    return next(iter([*of_several_files, *formats]), None)


def intended_task(new_reader: NewReader, data: Data) -> str | None:
    """For files that fit no task: the one that they look meant for. One that finds a fault in them comes first."""
    found = []
    for task in ("ner", "classify", "relation", "seq2seq"):
        with suppress(InputError):  # the task may lack the format that the user named
            if _looks_meant_for(reader := new_reader(RECORD_TYPES[task]), data):
                found.append(task)
                try:
                    list(islice(reader.with_fresh_notices().stream(data), _SAMPLE))
                except InputError:
                    return task
    return next(iter(found), None)


def _looks_meant_for(reader: Reader[Any], data: Data) -> bool:
    """Whether the first row has a field named as this task's answer, or a layout that pretraining text lacks."""
    rows = _until_a_fault(islice(reader.file_rows(data, labelled=True), 1))
    context = reader.context(labelled=True)
    if rows and "columns" not in reader.inferred and context.answer_role in field_names(rows[0], context):
        return True
    formats = {reader.format, reader.inferred.get("format"), *reader.inferred.get("rows", ())}
    return bool(formats - {None, "chat", *(kind.name for kind in SHARED)})


def read_for_task(reader: Reader[Any], data: Data) -> list[Any]:
    """``reader.read``, whose error or warning names the task that the files fit if that is another one."""
    task, can_be_checked = reader.record_type.task, bool(as_paths(data)) and reader.record_type.task in _TASKS
    new_reader = reader.for_record_type
    try:
        records = reader.read(data)
    except InputError as error:
        is_misfit = can_be_checked and not _plausible_format(new_reader, data, task)
        if is_misfit and (other := fitting_task(new_reader, data)):
            raise InputError(
                f"{error.template} It reads as data for {other}: if it is, use `task.name={other}`."
            ) from None
        raise
    # A table with no header reads as pairs or as classes whatever it holds, and tags read as classes.
    is_open = task == "classify" or (task == "seq2seq" and "columns" in reader.inferred)
    if can_be_checked and is_open and not (reader.fields or reader.kind or reader.labels or reader.layout):
        other = fitting_task(new_reader, data)
        if other not in (None, task) and (other != "seq2seq" or len(records) >= _SAMPLE):
            message = (
                f"this looks like data for {other}, and is read for {task}. If that is wrong, use `task.name={other}`."
            )
            reader.notices.warn(message, records[0].place.file)
    return records


def is_text(new_reader: NewReader, data: Data) -> bool:
    return bool(_plausible_format(new_reader, data, "clm"))


def _plausible_format(new_reader: NewReader, data: Data, task: str) -> str | None:
    with suppress(InputError):
        probe = new_reader(RECORD_TYPES[task])
        rows = _until_a_fault(islice(probe.file_rows(data, labelled=True), _SAMPLE))
        records = _until_a_fault(probe.records(iter(rows), labelled=True))
        if records and probe.record_type.is_plausible(records, probe.inferred):
            return probe.inferred.get("format")
    return None


def _until_a_fault(items: Iterator[T]) -> list[T]:
    found: list[T] = []
    with suppress(InputError):
        found.extend(items)
    return found
