"""A data file, unpacked and decoded."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from lit_s2s.data import limits
from lit_s2s.errors import InputError, Place

_HEAD = 1 << 18  # bytes or characters
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_COMPRESSED |= {b"BZh%d1AY" % level: bz2.open for level in range(1, 10)}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BINARY = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}


class DataFile:
    """Opening one reads just enough to tell its encoding and format. It can be read any number of times."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._piped: bytes | None = None
        if not path.is_file():
            with self.unpacked() as pipe:
                self._piped = pipe.read()
        with self.unpacked() as file:
            start = file.read(_HEAD)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError("this is an old or password-protected Excel file. Save it as plain .xlsx or CSV.", path)
        self.binary_format: str | None = next((name for mark, name in _BINARY.items() if start.startswith(mark)), None)
        self.encoding = "" if self.binary_format else encoding or self._detect_encoding(start)
        self.head: str = ""  # the first lines, each ending in "\n" whatever the file has
        if not self.binary_format:
            try:
                self._has_doubled_ends = "\r\r\n" in start.decode(self.encoding, errors="replace")
            except (LookupError, UnicodeError):
                raise InputError(f"There is no encoding {encoding!r}. Set it to utf-8, gbk or big5.") from None
            self.head = self._read(_HEAD)

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        try:
            with self.path.open("rb") if self._piped is None else io.BufferedReader(io.BytesIO(self._piped)) as file:
                yield next((open_(file) for mark, open_ in _COMPRESSED.items() if file.peek(7).startswith(mark)), file)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"cannot be read ({error}). Check that it is whole and readable.", self.path) from None

    def stream(self, longest: int) -> Iterator[str]:
        """The lines with their ends, read as they are needed. A longer line comes in several parts."""
        if self.binary_format:
            raise InputError(f"this is {self.binary_format}, not text. Leave out `data.format`.", self.path)
        newline = "\n" if self._has_doubled_ends else None  # not splitlines(): U+2028 and form feeds are text
        with self.unpacked() as file, io.TextIOWrapper(file, self.encoding, "surrogateescape", newline) as text:
            number = 1
            try:
                for index, line in enumerate(iter(lambda: text.readline(longest), "")):
                    if fault := _NOT_TEXT.search(line):
                        raise self._undecodable(ord(fault[0]) & 0xFF, number)
                    number += line.endswith("\n")
                    line = line if index else line.removeprefix("\ufeff")
                    yield line.rstrip("\r\n") + "\n" if newline and line.endswith("\n") else line
            except UnicodeError as error:  # UTF-16 has faults that cannot be escaped
                raise InputError(
                    f"from here on this is not valid {self.encoding} text ({getattr(error, 'reason', error)}). "
                    "Check that it is whole, or name its encoding with `data.encoding`.",
                    self.at(number),
                ) from None

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(self.stream(limits.RECORD_CHARACTERS + 2), 1):
            if len(line) > limits.RECORD_CHARACTERS + 1:
                raise limits.too_long(self.at(number))
            yield line.removesuffix("\n")

    @cached_property
    def first_lines(self) -> list[str]:
        return self.head.removesuffix("\n").split("\n") if self.head else []

    def text(self) -> str:
        if len(text := self._read(limits.WHOLE_FILE_BYTES)) > limits.WHOLE_FILE_BYTES:
            raise limits.too_large(self.path)
        return text

    @property
    def suffix(self) -> str:
        return Path(re.sub(r"\.(gz|xz|bz2)$", "", self.path.name.lower())).suffix

    def at(self, line: int | None = None) -> Place:
        return Place(str(self.path), line)

    def _read(self, enough: int) -> str:
        parts, size = [], 0
        for part in self.stream(limits.RECORD_CHARACTERS):
            parts.append(part)
            if (size := size + len(part)) > enough:
                break
        return "".join(parts)

    def _undecodable(self, byte: int, line: int) -> InputError:
        if not byte:
            return InputError("this line holds a NUL byte, so it is not plain text. Save it as UTF-8.", self.at(line))
        return InputError(
            f"byte 0x{byte:02x} is not valid {self.encoding} text. Repair the line, or name the file's encoding with "
            "`data.encoding`, such as gbk, big5 or cp1252.",
            self.at(line),
        )

    def _detect_encoding(self, start: bytes) -> str:
        """UTF-8 unless there is evidence against it, so that a damaged file is refused rather than misread."""
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        for encoding in ("utf-16-le", "utf-16-be") if b"\0" in start and not _has_stray_nul(start) else ():
            if re.search("[\r\n]", text := start.decode(encoding, errors="replace")) and "\0" not in text:
                return encoding
        with self.unpacked() as file:  # the first Chinese may come late
            parts = islice(iter(lambda: file.read(_HEAD), b""), 256)
            sample = next((part for part in parts if not part.isascii()), b"")
            sample += file.read(_HEAD)
        try:
            codecs.getincrementaldecoder("utf-8")().decode(sample)
        except UnicodeDecodeError:
            if _looks_like_gbk(sample):
                return "gb18030"
        return "utf-8"


def _has_stray_nul(content: bytes) -> bool:
    """Whether this is UTF-8 with one or two NUL bytes, which could be mistaken for UTF-16."""
    text = content.decode(errors="replace")[:-3]
    return "\ufffd" not in text and (not text.isascii() or text.count("\0") < len(text) // 100)


def _looks_like_gbk(content: bytes) -> bool:
    # Almost any bytes decode as GB18030, but only real Chinese is mostly in its common subset, GB2312.
    wide = re.sub("[\0-\x7f]", "", content.decode("gb18030", errors="replace"))[:100_000]
    return len(wide.encode("gb2312", errors="ignore")) // 2 >= 0.9 * len(wide)
