"""Cuts a sequence of records into batches."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

from lit_s2s.data.reading import R, Reader
from lit_s2s.data.record import Record
from lit_s2s.schema import Data

MAX_BATCH_TOKENS = 16_384  # the most that go through a backbone in one call
_SORTED_TOGETHER = 16  # batches


def batch_slices(lengths: Iterable[int], size: int, max_tokens: float = MAX_BATCH_TOKENS) -> Iterator[slice]:
    """Batches of at most ``size`` items and, unless one item is longer, at most ``max_tokens`` tokens."""
    start = tokens = 0
    index = -1
    for index, length in enumerate(lengths):
        if index - start == size or (index > start and tokens + length > max_tokens):
            yield slice(start, index)
            start, tokens = index, 0
        tokens += length
    if index >= 0:
        yield slice(start, index + 1)


def sorted_batches(lengths: Sequence[int], size: int) -> Iterator[list[int]]:
    """Batches of indices, longest first within each few batches' worth, so that little is padded and little held."""
    for part in batch_slices(lengths, _SORTED_TOGETHER * size, _SORTED_TOGETHER * MAX_BATCH_TOKENS):
        order = sorted(range(len(lengths))[part], key=lambda index: -lengths[index])
        yield from (order[batch] for batch in batch_slices(map(lengths.__getitem__, order), size))


class InInputOrder:
    """Is called with the results of each of ``batches`` in turn, and hands them to ``write`` in the order of input."""

    def __init__(self, batches: Iterable[Iterable[int]], write: Callable[[list[Any]], object]) -> None:
        self._indices, self._write, self._next = chain.from_iterable(batches), write, 0
        self._held: dict[int, Any] = {}

    def __call__(self, results: Sequence[Any]) -> None:
        self._held.update(zip(islice(self._indices, len(results)), results, strict=True))
        ready = []
        while self._next in self._held:
            ready.append(self._held.pop(self._next))
            self._next += 1
        self._write(ready)


def chunks(records: Sequence[R]) -> Iterator[Sequence[R]]:
    """Enough records at a time to keep a tokenizer's threads busy, and few enough that its objects take little room."""
    lengths = (sum(map(len, record.texts().values())) for record in records)
    return (records[part] for part in batch_slices(lengths, 1000, 100_000))


class RecordBatches:
    """Streams a file of any length. Making one reads the data once, which finds any fault and the records' lengths."""

    def __init__(
        self, data: Data, reader: Reader[Any], batch_size: int, *, labelled: bool, by_length: bool = False
    ) -> None:
        self.data, self.reader, self.batch_size = data, reader, batch_size
        self.labelled, self.by_length = labelled, by_length
        self.lengths = array("i", (sum(map(len, record.inputs)) for record in reader.stream(data, labelled=labelled)))

    def indices(self) -> Iterator[Sequence[int]]:
        """The records of each batch."""
        if self.by_length:
            return sorted_batches(self.lengths, self.batch_size)
        return (range(batch.start, batch.stop) for batch in batch_slices(self.lengths, self.batch_size))

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        return sum(1 for _ in self.indices())

    def records(self) -> Iterator[Record]:
        return self.reader.with_fresh_notices().stream(self.data, labelled=self.labelled)

    def __iter__(self) -> Iterator[list[Record]]:
        records = enumerate(self.records())
        held, read = dict[int, Record](), 0
        for batch in self.indices():
            needed = max(read, max(batch) + 1)
            held.update(islice(records, needed - read))
            read = needed
            yield [held.pop(index) for index in batch if index in held]
