"""``--output``: a file or a folder that the user names, treated as other Unix tools treat it."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from lit_s2s.errors import InputError
from lit_s2s.storage.atomic import commit, contents, drafting, open_text, real_path


def check_new_folder(name: str) -> Path:
    folder = Path(name).expanduser()
    if _status(folder) and (not folder.is_dir() or contents(folder)):
        raise InputError("--output is not empty. Choose a new folder.", folder)
    _check_can_create(folder if folder.is_dir() else real_path(folder).parent)
    return folder


def check_output(path: Path, sources: Iterable[Path], what: str, flag: str) -> None:
    """Refuse to overwrite one of the ``sources``, under any of its names."""
    if (status := _status(path)) is None:
        _check_can_create(real_path(path).parent, flag)
    elif stat.S_ISDIR(status.st_mode):
        raise InputError(f"{flag} is a folder. Name a file.", path)
    elif stat.S_ISREG(status.st_mode) and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"{flag} is {what}. Name another file.", path)


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """A device or a pipe is written as the text comes. A file keeps its old content until the new one is whole."""
    descriptor, status = _descriptor(path), _status(path)
    if descriptor is not None or (status and not stat.S_ISREG(status.st_mode)):
        with open_text(path if descriptor is None else os.dup(descriptor)) as file:
            yield file
        return
    target = real_path(path)
    if status:
        target.open("a").close()  # a rename would get round a file that is read-only
    is_beside = not status or os.access(target.parent, os.W_OK)
    with drafting(target, target.parent if is_beside else Path(tempfile.gettempdir())) as draft:
        with open_text(draft) as file:
            if status:
                with suppress(PermissionError):  # some file systems have no modes
                    shutil.copymode(target, draft)
            yield file
        own = draft.stat()
        if not status or (status.st_nlink, status.st_uid, status.st_gid) == (1, own.st_uid, own.st_gid):
            try:
                commit(draft, target)
                return
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.EXDEV, errno.EACCES):  # a mount point, or a read-only folder
                    raise
        _overwrite(draft, target)


def _overwrite(draft: Path, target: Path) -> None:
    """In place, which keeps the owner and any hard links. The file grows first, so a full disk damages nothing."""
    size = target.stat().st_size
    with draft.open("rb") as new:
        try:
            with target.open("ab") as old:
                new.seek(size)
                shutil.copyfileobj(new, old)
        except OSError:
            os.truncate(target, size)
            raise
        with target.open("r+b") as old:
            new.seek(0)
            shutil.copyfileobj(new, old)
            old.truncate()


def _descriptor(path: Path) -> int | None:
    """1 for /dev/stdout, and so on. Opening that name anew would empty a file that the shell has opened with >>."""
    for _ in range(40):  # the most links that the system follows
        if path.name.isdecimal() and real_path(path.parent) == real_path(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _check_can_create(folder: Path, flag: str = "--output") -> None:
    """So that a fault is found now, and not after the work."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(nearest, os.W_OK):
        raise InputError(f"this folder is read-only. Name another place for {flag}.", nearest)
