"""Writes that either happen whole or leave what was there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from lit_s2s.errors import InputError


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside ``target``; the file or folder written there takes its place once it is on disk."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (target.with_name(f".{target.name}.{state}") for state in ("draft", "old"))
    _remove(draft)
    try:
        yield draft
        for path in filter(Path.is_file, draft.iterdir()) if draft.is_dir() else [draft]:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if draft.is_dir() and target.is_dir():  # a rename cannot replace a folder that has files in it
            _remove(old)
            target.rename(old)
        draft.replace(target)
        _remove(old)
    finally:
        _remove(draft)


def write_text(path: Path, text: str) -> None:
    is_special = path.exists() and not path.is_file()  # a pipe or a device is written to, never replaced
    with nullcontext(path) if is_special else replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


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
