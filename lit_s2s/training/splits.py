"""From a data module's sources to examples: records held in memory, or blocks of a mapped token stream."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from lit_s2s.data.corpus import Corpus
from lit_s2s.data.reading import Data, Reader, aside_indices, set_aside
from lit_s2s.data.record import Record
from lit_s2s.errors import Notices
from lit_s2s.tasks.batch import Example
from lit_s2s.tasks.loading import Task
from lit_s2s.tasks.pretraining import PretrainingModule
from lit_s2s.tokenization.stream import Stream
from lit_s2s.training.token_cache import token_stream

Sources = Mapping[str, Data | None]  # a validation set of None is set aside from the training set


class Split(NamedTuple):
    examples: Callable[[int], Sequence[Example]]  # those of an epoch; evaluation always asks for epoch 0
    tokens: Callable[[int], int]  # the length of an example, known without building it
    digest: str  # of the content, to tell whether a resumed run has the same data


def record_splits(
    task: Task, sources: Sources, reader: Reader[Any], val_size: float | None, seed: int
) -> dict[str, Split]:
    records = {name: reader.read(data) for name, data in sources.items() if data is not None}
    if "val" in sources and "val" not in records:
        records["train"], records["val"] = set_aside(records["train"], val_size, seed)
    if "train" in records:
        task.adapt(records["train"])
    task.configure_model()
    examples = iter(task.to_examples([record for split in records.values() for record in split], reader.notices))
    return {name: _held(split, [next(examples) for _ in split]) for name, split in records.items()}


def _held(records: Sequence[Record], examples: Sequence[Example]) -> Split:
    digest = hashlib.sha256()
    for record in records:
        digest.update(ascii(record.to_json()).encode())
    return Split(lambda epoch: examples, lambda index: examples[index].tokens, digest.hexdigest())


def block_splits(
    task: PretrainingModule, sources: Sources, reader: Reader[Any], val_size: float | None, seed: int
) -> dict[str, Split]:
    corpora = {name: Corpus(data, reader.quiet()) for name, data in sources.items() if data is not None}
    notices: Notices = reader.notices
    for corpus in corpora.values():
        corpus.check()
    if "train" in corpora:
        task.adapt_tokenizer(lambda: corpora["train"])
    task.configure_model()
    length, overlap = task.blocking()
    streams, digests = {}, {}
    for name, corpus in corpora.items():
        streams[name], digests[name] = token_stream(corpus, task.tokenizer, task.stream_style(), notices)
    starts = {
        name: np.arange(math.ceil((len(stream.codes) - overlap) / (length - overlap))) * (length - overlap)
        for name, stream in streams.items()
    }
    if "val" in sources and "val" not in streams:
        aside = sorted(aside_indices(len(starts["train"]), val_size, seed, "blocks"))
        streams["val"], starts["val"] = streams["train"], starts["train"][aside]
        starts["train"] = np.delete(starts["train"], aside)

    def split(name: str) -> Split:
        # Only training follows the run's seed, so that scores of different runs are over the same masks.
        def blocks(epoch: int) -> _Blocks:
            return _Blocks(task, streams[name], starts[name], length, (seed + 1, epoch) if name == "train" else (0, 0))

        # Masks do not change an example's length, and only the last block can be short.
        last = len(starts[name]) - 1
        full_tokens, last_tokens = blocks(0)[0].tokens, blocks(0)[last].tokens
        return Split(blocks, lambda index: last_tokens if index == last else full_tokens, digests.get(name, ""))

    return {name: split(name) for name in streams}


class _Blocks(Sequence[Example]):
    """Makes each example when it is asked for. Its masks depend on its place and the epoch, and on nothing else."""

    def __init__(
        self, task: PretrainingModule, stream: Stream, starts: np.ndarray, length: int, seed: tuple[int, int]
    ) -> None:
        self.task, self.stream, self.starts, self.length, self.seed = task, stream, starts, length, seed

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        start = int(self.starts[index])
        block = self.stream[start : start + self.length]
        return self.task.block_example(block, np.random.default_rng([*self.seed, start]))
