"""Results that are slow to make, kept on disk under a fingerprint of what they were made from.

Beside an entry ``KEY/`` lie ``KEY.lock``, held while it is checked, made or removed; ``KEY.json``, with the size and
time of each of its files; and a ``KEY.*.lease`` for each process that uses it, held until that process ends.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from lit_s2s.errors import InputError, log, no_room

_GIGABYTES = 20

_leases: dict[Path, BaseFileLock] = {}


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def cached(kind: str, key: str, make: Callable[[Path], None]) -> Path:
    """The folder that ``make`` filled. Of several processes one makes it; it gets its name only once it is whole."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lit_s2s")
    root, limit = Path(os.environ.get("LIT_S2S_CACHE") or default).expanduser(), _size_limit()
    folder = root / kind / key
    if not os.access(folder.parent, os.W_OK) and _is_whole(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            _lease(folder)
            if _is_whole(folder):
                with suppress(PermissionError):
                    os.utime(folder)
            else:
                _make(folder, make)
        _evict(root, limit)
    except Exception as error:
        if cause := no_room(error):
            remedy = "Free some space, or set LIT_S2S_CACHE to a folder on another disk."
            raise InputError(f"there is no room in this cache ({cause}). {remedy}", root) from None
        raise
    return folder


def _size_limit() -> float:
    try:
        return float(value := os.environ.get("LIT_S2S_CACHE_GB") or _GIGABYTES) * 1e9
    except ValueError:
        raise InputError(f"LIT_S2S_CACHE_GB is {value!r}. Set it to a number, such as {_GIGABYTES}.") from None


def _manifest(folder: Path) -> bytes:
    return json.dumps(sorted((x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in folder.iterdir())).encode()


def _is_whole(folder: Path) -> bool:
    try:
        return folder.with_suffix(".json").read_bytes() == _manifest(folder)
    except OSError:
        return False


def _make(folder: Path, make: Callable[[Path], None]) -> None:
    if folder.exists() and folder.with_suffix(".json").exists():
        log.warning("%s has changed since it was cached, so it is made again.", folder)
    _remove(folder)
    (draft := folder.with_suffix(".draft")).mkdir()
    try:
        make(draft)
        for path in draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        folder.with_suffix(".json").write_bytes(_manifest(draft))
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _lease(folder: Path) -> None:
    if folder not in _leases:
        _remove_ended_leases(folder)
        _leases[folder] = FileLock(folder.with_suffix(f".{secrets.token_hex(4)}.lease"), thread_local=False)
        _leases[folder].acquire()


def _remove_ended_leases(folder: Path) -> bool:
    """Whether all of them had ended."""
    live = 0
    for lease in folder.parent.glob(f"{folder.name}.*.lease"):
        try:
            with FileLock(lease, timeout=0):
                pass
            lease.unlink(missing_ok=True)
        except OSError:  # a time-out is one too
            live += 1
    return not live


def _evict(root: Path, limit: float) -> None:
    """Remove the least recently used entries that no process uses, until the rest fit in ``limit`` bytes."""
    entries = []
    for folder in root.glob("*/*"):
        with suppress(OSError):  # another process may be removing it
            if folder.is_dir() and folder.with_suffix(".lock").exists():
                entries.append((folder.stat().st_mtime_ns, sum(x.stat().st_size for x in folder.iterdir()), folder))
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, folder in sorted(entries):
        if excess <= 0:
            break
        with suppress(OSError), FileLock(folder.with_suffix(".lock"), timeout=0):
            if _remove_ended_leases(entry := folder.with_suffix("")):
                _remove(entry)
                excess -= size


def _remove(folder: Path) -> None:
    folder.with_suffix(".json").unlink(missing_ok=True)
    for path in (folder, folder.with_suffix(".draft")):  # a killed process leaves its draft
        shutil.rmtree(path, ignore_errors=True)
