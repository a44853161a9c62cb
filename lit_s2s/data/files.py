"""Finds the files that a path names and decodes them."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError, Place

_HEAD_BYTES = 1 << 20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh91AY": bz2.open}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BINARY = {b"PK\x03\x04": "a zip archive or an Excel workbook", b"PAR1": "Parquet", b"\xd0\xcf\x11\xe0": "Excel"}


@dataclass
class TextFile:
    path: Path
    text: str  # every line ends in "\n", whatever the file had
    encoding: str

    @classmethod
    def open(cls, path: Path, encoding: str | None = None, *, head_only: bool = False) -> "TextFile":
        """With ``head_only``, just enough to tell encoding and format; ``stream`` then gives the lines."""
        with _binary(path) as file:
            content = file.read(_HEAD_BYTES if head_only else -1)
        if content[:4] in _BINARY:
            raise InputError(f"this is {_BINARY[content[:4]]}. Save it as CSV or JSON lines.", path)
        is_cut = head_only and len(content) == _HEAD_BYTES
        encoding = encoding or _detect_encoding(content)
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(content, final=not is_cut)
        except LookupError:
            raise InputError(f"There is no encoding {encoding!r}. Set data.encoding to utf-8, gbk or big5.") from None
        except UnicodeDecodeError as error:
            line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
            raise _undecodable(content[error.start], encoding, Place(str(path), line)) from None
        if "\0" in text:
            raise InputError(
                "this line holds a NUL byte, so the file is not plain text. Save it as UTF-8.",
                Place(str(path), text.count("\n", 0, text.index("\0")) + 1),
            )
        return cls(path, re.sub("\r+\n|\r", "\n", text.removeprefix("\ufeff")), encoding)

    def stream(self, longest: int = -1) -> Iterator[str]:
        """The file's lines with their ends, read as they are needed. A longer line comes in several parts."""
        with _binary(self.path) as file, io.TextIOWrapper(file, self.encoding, "surrogateescape") as text:
            number = 1
            for index, line in enumerate(iter(lambda: text.readline(longest), "")):
                if fault := _NOT_TEXT.search(line):
                    raise _undecodable(ord(fault[0]) & 0xFF, self.encoding, self.at(number))
                number += line.endswith("\n")
                yield line if index else line.removeprefix("\ufeff")

    @cached_property
    def lines(self) -> list[str]:
        # Not splitlines(): U+2028 and form feeds are text.
        return self.text.removesuffix("\n").split("\n") if self.text else []

    @property
    def suffix(self) -> str:
        return Path(re.sub(r"\.(gz|xz|bz2)$", "", self.path.name.lower())).suffix

    def at(self, line: int | None = None) -> Place:
        return Place(str(self.path), line)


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
            part.startswith((".", "__MACOSX", "__pycache__", "README", "LICENSE"))
            for part in path.relative_to(folder).parts
        )
    ]
    if not files:
        raise InputError("this folder holds no data files. Name a file, or a folder of them.", folder)
    return files


@contextmanager
def _binary(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield next((opener(file) for mark, opener in _COMPRESSED.items() if file.peek(7).startswith(mark)), file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot be read ({error}). Check that it is whole and readable.", path) from None


def _undecodable(byte: int, encoding: str, place: Place) -> InputError:
    return InputError(
        f"byte 0x{byte:02x} is not valid {encoding} text. Repair the line, or name the file's encoding with "
        "data.encoding (--encoding), such as gbk, big5 or cp1252.",
        place,
    )


def _detect_encoding(content: bytes) -> str:
    """UTF-8 unless there is evidence against it, so that a damaged file is refused rather than misread."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:65536]
    for encoding in ("utf-16-le", "utf-16-be") if b"\0" in head else ():
        if re.search("[\r\n]", text := head.decode(encoding, errors="replace")) and "\0" not in text:
            return encoding
    try:
        codecs.getincrementaldecoder("utf-8")().decode(content)
    except UnicodeDecodeError:
        if _looks_like_gbk(content):
            return "gb18030"
    return "utf-8"


def _looks_like_gbk(content: bytes) -> bool:
    # Almost any bytes decode as GB18030, but only real Chinese lands mostly in its everyday core, GB2312.
    wide = re.sub("[\0-\x7f]", "", content.decode("gb18030", errors="replace"))[:100_000]
    return len(wide.encode("gb2312", errors="ignore")) // 2 >= 0.9 * len(wide)
