"""Writes that either happen whole or leave what was there."""

import csv
import filecmp
import io
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TextIO

from lit_s2s.errors import InputError, log

_NO_ROOM = re.compile("No space left|File too large|quota exceeded", re.IGNORECASE)
_RETRY_SECONDS = (0.05, 0.1, 0.25, 0.6)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside ``target``; the file or folder written there takes its place once it is on disk."""
    target = target.resolve()
    draft = target.with_name(f".{target.name}.draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove(draft)
        yield draft
        for path in filter(Path.is_file, draft.iterdir()) if draft.is_dir() else [draft]:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        (_replace_folder if draft.is_dir() and target.is_dir() else _rename)(draft, target)
    except Exception as error:  # torch and safetensors wrap the system's error in their own
        if cause := _NO_ROOM.search(f"{error} {error.__context__}"):
            raise InputError(
                f"there is no room to write it ({cause[0]}). What was saved before is whole. Free some space, and try "
                "again; a run continues with resume=true.",
                target,
            ) from None
        raise
    finally:
        with suppress(OSError):
            _remove(draft)


def _replace_folder(draft: Path, target: Path) -> None:
    """A rename cannot replace a folder that has files. In training only the weights change, in one rename."""
    names = [path.name for path in draft.iterdir() if path.is_file()]
    filecmp.clear_cache()
    _, changed, new = filecmp.cmpfiles(draft, target, names, shallow=False)
    if len(changed + new) <= 1:
        for name in changed + new:
            _rename(draft / name, target / name)
        return
    old = target.with_name(f".{target.name}.old")
    _remove(old)
    _rename(target, old)
    try:
        _rename(draft, target)
    except OSError:
        _rename(old, target)
        raise
    with suppress(PermissionError):
        _remove(old)


def _rename(source: Path, target: Path) -> None:
    """Windows refuses while another program has either file open, as a virus scanner does for a moment."""
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    is_special = path.exists() and not path.is_file()  # a pipe or a device is written to, never replaced
    with (
        nullcontext(path) if is_special else replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Safe to open in a spreadsheet: no text becomes a formula, and Chinese is not garbled."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and re.match(r"\s*(?!-[\d.e-]+$)[-=+@]", value)
        return f"'{value}" if is_formula else value

    names, text = list({name: None for row in rows for name in row}), io.StringIO()
    csv.writer(text).writerows([map(cell, names), *([cell(row.get(name)) for name in names] for row in rows)])
    write_text(path, content if (content := text.getvalue()).isascii() else f"\ufeff{content}")


def write_log(path: Path, rows: Sequence[Mapping[str, Any]]) -> Path:
    """``write_csv`` for a file that may be open in Excel, which locks it on Windows. Returns where the rows are."""
    spare = spare_log(path)
    try:
        write_csv(path, rows)
    except PermissionError:
        if not spare.exists():
            log.warning("%s is locked, perhaps by Excel. Until it is closed, its rows go to %s.", path, spare.name)
        with suppress(PermissionError):
            write_csv(spare, rows)
        return spare
    with suppress(PermissionError):
        spare.unlink(missing_ok=True)
    return path


def spare_log(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-latest")


def check_new_folder(name: str) -> Path:
    folder = Path(name).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError("--output is not empty. Choose a new folder.", folder)
    return folder


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
