"""Writes that either happen whole or leave what was there."""

import csv
import filecmp
import io
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from lit_s2s.data.delimited import guarded
from lit_s2s.errors import InputError, log, no_room

_DRAFTS = ".*.draft"
_RETRY_SECONDS = (0.05, 0.1, 0.25, 0.6)


@contextmanager
def drafting(target: Path, folder: Path) -> Iterator[Path]:
    """Yield a path in ``folder`` that no other writer has. Whatever is left there at the end is removed."""
    draft = folder / f".{target.name[:50]}.{secrets.token_hex(4)}.draft"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield draft
    except Exception as error:
        if cause := no_room(error):
            raise InputError(
                f"there is no room to write it ({cause}). What was saved before is whole. Free some space, and try "
                "again; a run continues with resume=true.",
                target,
            ) from None
        if isinstance(error, OSError) and str(error.filename) == str(draft):
            error.filename = str(target)
        raise
    finally:
        with suppress(OSError):
            _remove(draft)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside ``target``; the file written there takes its place once it is on disk."""
    target = real_path(target)
    with drafting(target, target.parent) as draft:
        yield draft
        commit(draft, target)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files go to ``folder`` once all of them are on disk.

    A folder that exists is never replaced: it may be a mount point or someone's working directory.
    """
    folder = real_path(folder)
    exists, was_empty = folder.is_dir(), not contents(folder)
    with drafting(folder, folder if exists else folder.parent) as draft:
        draft.mkdir()
        yield draft
        for path in filter(Path.is_file, draft.rglob("*")):
            _sync(path)
        if was_empty and contents(folder):
            raise InputError("another program has written here in the meantime. Choose a new folder.", folder)
        (_move_files if exists else _rename)(draft, folder)


def commit(draft: Path, target: Path) -> None:
    _sync(draft)
    _rename(draft, target)


def real_path(path: Path) -> Path:
    """``Path.resolve`` raises a RuntimeError on a loop of links. This leaves that fault to the system."""
    return Path(os.path.realpath(path))


def contents(folder: Path) -> list[Path]:
    """What a folder holds, apart from drafts and from what a new volume comes with."""
    paths = folder.iterdir() if folder.is_dir() else ()
    return [path for path in paths if not path.match(_DRAFTS) and path.name != "lost+found"]


def remove_drafts(folder: Path) -> None:
    """Those that a killed process has left. Only for a folder that no other process writes to."""
    for draft in list(folder.glob(_DRAFTS)):
        with suppress(OSError):
            _remove(draft)


def _move_files(draft: Path, folder: Path) -> None:
    """In training only the weights change, in one rename. Otherwise all old files leave before any new one comes, so
    that the folder never holds parts of two models.
    """
    filecmp.clear_cache()
    _, changed, new = filecmp.cmpfiles(draft, folder, [path.name for path in draft.iterdir()], shallow=False)
    moves = [(draft / name, folder / name) for name in changed + new]
    if len(moves) > 1:
        moves = [(folder / name, draft / f"{name}.old") for name in changed] + moves
    for done, (source, target) in enumerate(moves):
        try:
            _rename(source, target)
        except BaseException:
            for origin, moved in reversed(moves[:done]):
                _rename(moved, origin)
            raise


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _rename(source: Path, target: Path) -> None:
    """Windows refuses while another program has either file open, as a virus scanner does for a moment."""
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def open_text(file: Path | int) -> TextIO:
    return open(file, "w", encoding="utf-8", errors="backslashreplace", newline="")  # noqa: PTH123


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft, open_text(draft) as file:
        file.write(text)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Safe to open in a spreadsheet: no text becomes a formula, and Chinese is not garbled."""
    names, text = list({name: None for row in rows for name in row}), io.StringIO()
    csv.writer(text).writerows([map(guarded, names), *([guarded(row.get(name)) for name in names] for row in rows)])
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


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
