"""Text too large for memory, read as a stream."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lit_s2s.data.context import Layout
from lit_s2s.data.documents import PIECE_CHARACTERS, Piece, split_documents
from lit_s2s.data.reading import Reader, as_paths
from lit_s2s.data.record import Record
from lit_s2s.disk_cache import fingerprint
from lit_s2s.errors import InputError
from lit_s2s.schema import Data


class Corpus:
    """The documents of some files, dicts or records. Files are streamed if their format allows it."""

    def __init__(self, data: Data, reader: Reader[Any]) -> None:
        self.reader = reader.with_fresh_notices()  # what is found later is reported with the cached tokens
        names = as_paths(data)
        self.name = ", ".join(map(str, names)) if names else "the data"
        self.paths = reader.files(names)
        for path in self.paths:
            if not path.is_file():
                raise InputError("a corpus is read more than once, so it cannot be a pipe. Save it as a file.", path)
        self.records = [] if names else _records(data, self.reader)
        self.size = sum(path.stat().st_size for path in self.paths)
        texts = hashlib.sha256()
        for piece in self._pieces_of(self.records):
            texts.update(piece.text.encode(errors="replace") + b"\0")
            self.size += len(piece.text)
        # Files are identified by size and time, so that a second start need not read them again.
        files = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in self.paths]
        options = (reader.format, reader.encoding, dict(reader.fields or {}), reader.document, reader.layout)
        self.fingerprint = fingerprint(files, texts.hexdigest(), options)

    def __iter__(self) -> Iterator[Piece]:
        yield from self._pieces_of(self.records)
        for path in self.paths:
            yield from self._read(path, self.reader)

    def check(self) -> Layout:
        """Read the start of the first files, which finds their layout, or a wrong one, before any model loads."""
        probe = self.reader.with_fresh_notices()
        for path in self.paths[:20]:
            next(self._read(path, probe), None)
        return probe.inferred or self.reader.inferred

    def _read(self, path: Path, reader: Reader[Any]) -> Iterator[Piece]:
        file = reader.open(path)
        kind = reader.format_of(file, labelled=True)
        if kind.name == "text" and len(reader.record_type.roles) == 1:
            reader.notices.add("files with no records", file.at(), not file.head)
            yield from split_documents(file.stream(PIECE_CHARACTERS), str(path), reader.document)
        else:
            yield from self._pieces_of(reader.records(reader.rows(file, kind, labelled=True), labelled=True))

    @staticmethod
    def _pieces_of(records: Iterable[Record]) -> Iterator[Piece]:
        return (
            Piece(part, record.place, is_last)
            for record in records
            for text in record.texts().values()
            for part, is_last in _parts(text)
        )


def _records(data: Any, reader: Reader[Any]) -> list[Record]:
    return list(data) if len(data) and isinstance(data[0], Record) else reader.read(data)


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    """A long text is cut before a line break where it has one, so that tokenizing it takes bounded memory."""
    start = 0
    while len(text) - start > 2 * PIECE_CHARACTERS:
        found = text.find("\n", start + PIECE_CHARACTERS, start + 2 * PIECE_CHARACTERS)
        end = found if found > 0 else start + PIECE_CHARACTERS
        yield text[start:end], False
        start = end
    yield text[start:], True
