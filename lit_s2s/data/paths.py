"""Finds the files that a path names."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from lit_s2s.errors import InputError, Notices, Place

STDIN = Path("-")
_NOT_DATA = (".", "~$", "__MACOSX", "__pycache__", "README", "LICENSE")
_BRAT_SETTINGS = ("annotation.conf", "visual.conf", "tools.conf", "kb_shortcuts.conf")


def find_files(paths: Iterable[str | os.PathLike[str]], notices: Notices | None = None) -> list[Path]:
    """Every file that the given files, folders and globs name, in a fixed order."""
    files: list[Path] = []
    for name in paths:
        path = Path(name).expanduser()
        if any(len(os.fsencode(part)) > 255 for part in path.parts):
            raise InputError(f"{str(name)[:30]}... is no path. Give texts as dicts, such as {{'text': ...}}.")
        matches = [path]
        if path != STDIN and not path.exists():
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise InputError(f"there is no such file or folder. Check the path; it is relative to {Path.cwd()}.", path)
        for match in matches:
            files += _files_under(match, notices or Notices()) if match.is_dir() else [match]
    return list(dict.fromkeys(files))


def _files_under(folder: Path, notices: Notices) -> list[Path]:
    files = []
    for path in filter(Path.is_file, sorted(folder.rglob("*"))):
        if path.name in _BRAT_SETTINGS or any(part.startswith(_NOT_DATA) for part in path.relative_to(folder).parts):
            notices.add("files left out as not data, such as READMEs and hidden files", Place(str(path)))
        else:
            files.append(path)
    if not files:
        raise InputError("this folder holds no data files. Name a file, or a folder of them.", folder)
    return files
