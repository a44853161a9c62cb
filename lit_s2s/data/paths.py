"""Finds the files that a path names."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from lit_s2s.errors import InputError


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Every file that the given files, folders and globs name, in a fixed order."""
    files: list[Path] = []
    for name in paths:
        path = Path(name).expanduser()
        if any(len(os.fsencode(part)) > 255 for part in path.parts):
            raise InputError(f"{str(name)[:30]}... is no path. Give texts as dicts, such as {{'text': ...}}.")
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise InputError(f"there is no such file or folder. Check the path; it is relative to {Path.cwd()}.", path)
        for match in matches:
            files += _files_under(match) if match.is_dir() else [match]
    return list(dict.fromkeys(files))


def _files_under(folder: Path) -> list[Path]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(
            part.startswith((".", "~$", "__MACOSX", "__pycache__", "README", "LICENSE"))
            for part in path.relative_to(folder).parts
        )
    ]
    if not files:
        raise InputError("this folder holds no data files. Name a file, or a folder of them.", folder)
    return files
