"""A data file, unpacked and decoded."""

import io
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import chardet
from xopen import xopen

from lit_s2s.data import limits
from lit_s2s.data.paths import STDIN
from lit_s2s.errors import InputError, Place, memory_advice, no_room

_HEAD = 1 << 18  # bytes or characters
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_BINARY = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
# The encodings to detect, each with what is added to its confidence. A line or two of GBK is also valid Korean or
# Japanese, and damaged UTF-8 must be refused as such.
_PRIORS = {"utf-8": 0.1, "gb18030": 0.1, "cp949": -0.1} | dict.fromkeys(
    ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "big5", "euc-jp", "cp932"), 0.0
)
# What Windows writes under these names.
_SUPERSETS = {"big5": "cp950", "big5hkscs": "cp950", "gbk": "gb18030", "gb2312": "gb18030"}


class DataFile:
    """Opening one reads just enough to tell its encoding and format. It can be read any number of times."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = self._content = path
        if not path.is_file():
            self._spool()
        with self.unpacked() as file:
            start = file.read(_HEAD)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError("this is an old or password-protected Excel file. Save it as plain .xlsx or CSV.", path)
        self.binary_format: str | None = next((name for mark, name in _BINARY.items() if start.startswith(mark)), None)
        self.encoding = ""
        self.head: str = ""  # the head is the first lines, each ending in "\n" whatever the file has
        if not self.binary_format:
            name = encoding or _detect_encoding(self._sample(start))
            self.encoding = _SUPERSETS.get(name.lower(), name).removesuffix("-sig")
            try:
                self._has_doubled_ends = "\r\r\n" in start.decode(self.encoding, errors="replace")
            except (LookupError, UnicodeError):
                raise InputError(f"There is no encoding {encoding!r}. Set it to utf-8, gbk or big5.") from None
            self.head = self._read(_HEAD)

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        try:
            # Opened by descriptor, a file has no name, so its content decides how it is unpacked.
            descriptor = os.dup(0) if self._content == STDIN else os.open(self._content, _READ)
            with os.fdopen(descriptor, "rb") as raw, xopen(raw, "rb", threads=0) as file:
                yield file
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each decompressor has errors of its own
            if no_room(error):
                raise InputError(
                    "a pipe is copied to a temporary file, and there is no room. Set TMPDIR.", self.path
                ) from None
            raise InputError(f"cannot be read ({error}). Check that it is whole and readable.", self.path) from None

    @contextmanager
    def parsed_as(self, kind: str) -> Iterator[None]:
        """A damaged binary file fails anywhere in the zip, XML or Thrift parsers."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:120] or type(error).__name__
            raise InputError(f"this is not a whole {kind} ({cause}). Save it again.", self.path) from None

    def stream(self, longest: int, *, verbatim: bool = False) -> Iterator[str]:
        """The lines, ending in "\\n" or, if ``verbatim``, as written. One over ``longest`` comes in parts."""
        if self.binary_format:
            raise InputError(f"this is {self.binary_format}, not text. Leave out `data.format`.", self.path)
        doubled = self._has_doubled_ends
        newline = "\n" if doubled else "" if verbatim else None  # not splitlines(): U+2028 and form feeds are text
        with self.unpacked() as file, io.TextIOWrapper(file, self.encoding, "surrogateescape", newline) as text:
            number = 1
            try:
                for index, line in enumerate(iter(partial(text.readline, longest), "")):
                    if fault := _NOT_TEXT.search(line):
                        raise self._undecodable(ord(fault[0]) & 0xFF, number)
                    number += line[-1] in "\n\r"
                    line = line if index else line.removeprefix("\ufeff")
                    yield line.rstrip("\r\n") + "\n" if doubled and line.endswith("\n") else line
            except UnicodeError as error:  # UTF-16 has faults that cannot be escaped
                raise InputError(
                    f"from here on this is not valid {self.encoding} text ({getattr(error, 'reason', error)}). "
                    "Check that it is whole, or name its encoding with `data.encoding`.",
                    self.at(number),
                ) from None

    def lines(self, *, verbatim: bool = False) -> Iterator[str]:
        """Without their ends, unless ``verbatim``."""
        longest = limits.RECORD_CHARACTERS
        for number, line in enumerate(self.stream(longest + 3, verbatim=verbatim), 1):
            if len(line) > longest and len(line) > longest + (2 if line.endswith("\r\n") else 1):
                raise limits.too_long(self.at(number))
            yield line if verbatim else line.removesuffix("\n")

    @cached_property
    def first_lines(self) -> list[str]:
        return self.head.removesuffix("\n").split("\n") if self.head else []

    @cached_property
    def sample_lines(self) -> list[str]:
        """The first lines that are not blank, on which signatures are tried."""
        return list(islice(filter(str.strip, self.first_lines), 200))

    def text(self, *, verbatim: bool = False) -> str:
        self.check_size()
        with memory_advice(f"while reading {self.path}", "Its format is read whole: split it, or use JSON lines."):
            return self._read(limits.WHOLE_FILE_BYTES, verbatim)

    def record_text(self) -> str:
        """The text of a file that is one record."""
        if len(text := self._read(limits.RECORD_CHARACTERS)) > limits.RECORD_CHARACTERS:
            raise limits.too_long(self.at())
        return text

    def check_size(self) -> None:
        """For formats that are read whole. A compressed file is unpacked up to the limit, and none of it is kept."""
        with self.unpacked() as file:
            if self._content.stat().st_size > limits.WHOLE_FILE_BYTES:
                raise limits.too_large(self.path)
            for size in accumulate(map(len, iter(lambda: file.read(1 << 20), b""))):
                if size > limits.WHOLE_FILE_BYTES:
                    raise limits.too_large(self.path)

    @property
    def suffix(self) -> str:
        return Path(re.sub(r"\.(gz|xz|bz2|zst)$", "", self.path.name.lower())).suffix

    def at(self, line: int | None = None) -> Place:
        return Place(str(self.path), line)

    def _spool(self) -> None:
        """A pipe can be read only once, so it is copied to a temporary file."""
        descriptor, name = tempfile.mkstemp(prefix="lit_s2s-")
        weakref.finalize(self, Path(name).unlink, missing_ok=True)
        with self.unpacked() as pipe, os.fdopen(descriptor, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        self._content = Path(name)

    def _read(self, enough: int, verbatim: bool = False) -> str:
        parts, size = [], 0
        for part in self.stream(limits.RECORD_CHARACTERS, verbatim=verbatim):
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

    def _sample(self, start: bytes) -> bytes:
        """The first block that is not ASCII, without its long runs of ASCII, which prove nothing."""
        block = start
        if start.isascii() and len(start) == _HEAD:
            with self.unpacked() as file:
                blocks = islice(iter(lambda: file.read(_HEAD), b""), 256)
                block = next((block for block in blocks if not block.isascii()), start)
        return re.sub(rb"(?<=[ -~\s]{2})[ -~\s]{16}", b"", block)


def _detect_encoding(sample: bytes) -> str:
    guesses = chardet.detect_all(
        sample.replace(b"\x02", b" "),  # PaddleNLP's separator would pass for binary data
        ignore_threshold=True,
        max_bytes=_HEAD,
        compat_names=False,
        include_encodings=_PRIORS,
        no_match_encoding="utf-8",
    )
    scores = {"utf-8": 0.0} | {guess["encoding"]: guess["confidence"] for guess in guesses if guess["encoding"]}
    if "\ufffd" in sample.decode(errors="replace")[:-1]:
        # chardet misses GBK with only a few different characters, and Chinese in UTF-16 with no BOM.
        if "\ufffd" not in sample.decode("gb2312", "replace")[:-1]:
            scores.setdefault("gb18030", 0.11)  # above the 0.1 that chardet gives to "no match"
        for name in ("utf-16-le", "utf-16-be"):
            if re.search("[\r\n]", sample.decode(name, "replace")):
                scores[name] = 0.5
    return max(scores, key=lambda name: scores[name] + _PRIORS.get(name, 0))
