"""Cuts a sequence of records into batches, in order."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from lit_s2s.data.reading import R, Reader
from lit_s2s.data.record import Record
from lit_s2s.schema import Data

MAX_BATCH_TOKENS = 16_384  # the most that go through a backbone in one call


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


def chunks(records: Sequence[R]) -> Iterator[Sequence[R]]:
    """Enough records at a time to keep a tokenizer's threads busy, and few enough that its objects take little room."""
    lengths = (sum(map(len, record.texts().values())) for record in records)
    return (records[part] for part in batch_slices(lengths, 1000, 100_000))


class RecordBatches:
    """Streams a file of any length. Making one reads the data once, which finds any fault and the batch sizes."""

    def __init__(self, data: Data, reader: Reader[Any], batch_size: int, *, labelled: bool) -> None:
        self.data, self.reader, self.labelled = data, reader.with_fresh_notices(), labelled
        lengths = (sum(map(len, record.inputs)) for record in reader.stream(data, labelled=labelled))
        self.sizes = [batch.stop - batch.start for batch in batch_slices(lengths, batch_size)]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[list[Record]]:
        records = self.reader.with_fresh_notices().stream(self.data, labelled=self.labelled)
        return (list(islice(records, size)) for size in self.sizes)
