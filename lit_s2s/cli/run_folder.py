"""A run or a sweep owns its folder, by a lock that ends with its process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from lit_s2s.errors import InputError, log
from lit_s2s.storage.atomic import contents, real_path

LOCK = ".lock"
_OUR_LOGS = ("metrics.csv", "metrics-latest.csv", "best.json")


def check_run_folder(folder: Path, resume: bool) -> None:
    """A new run accepts a logs/ folder, where a launcher may keep its output, if it would overwrite nothing there."""
    paths = [path for path in contents(folder) if path.name not in (LOCK, "logs")]
    is_free = not paths and not any((folder / "logs" / name).exists() for name in _OUR_LOGS)
    _check(folder, resume, is_free=is_free, is_ours=(folder / "config.yaml").is_file())


def check_sweep_folder(folder: Path, resume: bool) -> None:
    is_free = all(path.name in (LOCK, "logs") for path in contents(folder))
    _check(folder, resume, is_free=is_free, is_ours=(folder / "multirun.yaml").is_file() or _has_sweep_table(folder))


def _has_sweep_table(folder: Path) -> bool:
    return (folder / "sweep.csv").is_file() and any(folder.glob("*/config.yaml"))


def _check(folder: Path, resume: bool, *, is_free: bool, is_ours: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError("output_dir is a file. Name a folder.", folder)
    if not is_free and not resume:
        raise InputError("output_dir is not empty. Choose another, or continue the run with resume=true.", folder)
    if not is_free and not is_ours:
        raise InputError("output_dir holds files but no run to resume. Choose another.", folder)


@contextmanager
def owning(folder: Path, check: Callable[[Path], None], *, is_timestamp: bool = False) -> Iterator[Path]:
    """Yield the folder, locked and checked. If a name with the time in it is taken, it gets a number.

    If nothing is written, the folders that this has made are removed.
    """
    missing = list(takewhile(lambda path: not path.exists(), (real_path(folder), *real_path(folder).parents)))
    if is_timestamp:
        folder = _make_numbered(folder)
        missing = [real_path(folder), *missing[1:]]
    elif not (folder / LOCK).exists():
        check(folder)  # before anything is written into a folder that is not ours
    try:
        real_path(folder).mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            check(folder)
            yield folder
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()


def _make_numbered(folder: Path) -> Path:
    folder.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (chosen := folder.with_name(f"{folder.name}_{number}") if number > 1 else folder).mkdir()
            break
    return chosen


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError("another run is using this output_dir. Wait for it, or choose another.", folder) from None
    except (NotImplementedError, OSError) as error:
        if getattr(error, "filename", None):
            raise
        log.warning("%s: its file system has no locks. Make sure that no other run uses this folder.", folder)
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
