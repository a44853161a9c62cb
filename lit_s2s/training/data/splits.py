"""From a data module's sources to examples: records held in memory, or blocks of a mapped token stream."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lit_s2s.data.corpus import Corpus
from lit_s2s.data.holding_out import held_out_indices
from lit_s2s.data.record import Record
from lit_s2s.errors import Notices
from lit_s2s.processing.base import Example, Processor
from lit_s2s.processing.pretraining import PretrainingProcessor
from lit_s2s.processing.store import ExampleStore
from lit_s2s.tokenization.stream import Stream
from lit_s2s.training.data.token_cache import token_stream


class Split(NamedTuple):
    examples: Callable[[int], Sequence[Example]]  # those of an epoch; evaluation always asks for epoch 0
    tokens: Callable[[int], int]  # the length of an example, known without building it
    digest: str  # of the content, to tell whether a resumed run has the same data


def record_split(processor: Processor[Any], records: Sequence[Record], notices: Notices) -> Split:
    examples, digest = ExampleStore(processor, records, notices), hashlib.sha256()
    for record in records:
        digest.update(ascii(record.to_json()).encode())
    return Split(lambda epoch: examples, examples.lengths.__getitem__, digest.hexdigest())


def block_splits(
    processor: Any, corpora: Mapping[str, Corpus | None], notices: Notices, val_size: float | None, seed: int
) -> dict[str, Split]:
    """A validation corpus of None is held out from the training corpus."""
    length, overlap = processor.block_size()
    streams, digests, starts = {}, {}, {}
    for name, corpus in corpora.items():
        if corpus is not None:
            streams[name], digests[name] = token_stream(corpus, processor.tokenizer, processor.stream_format(), notices)
            count = math.ceil((len(streams[name].codes) - overlap) / (length - overlap))
            starts[name] = np.arange(count) * (length - overlap)
    if "val" in corpora and "val" not in streams:
        held_out = sorted(held_out_indices(len(starts["train"]), val_size, seed, "blocks"))
        streams["val"], starts["val"] = streams["train"], starts["train"][held_out]
        starts["train"] = np.delete(starts["train"], held_out)

    def split(name: str) -> Split:
        # Only training follows the run's seed, so that different runs are scored on the same masks.
        def blocks(epoch: int) -> _Blocks:
            own_seed = (seed + 1, epoch) if name == "train" else (0, 0)
            return _Blocks(processor, streams[name], starts[name], length, own_seed)

        # Masks do not change an example's length, and only the last block can be short.
        last = len(starts[name]) - 1
        full_tokens, last_tokens = blocks(0)[0].tokens, blocks(0)[last].tokens
        return Split(blocks, lambda index: last_tokens if index == last else full_tokens, digests.get(name, ""))

    return {name: split(name) for name in streams}


@dataclass
class _Blocks(Sequence[Example]):
    """Makes each example when it is asked for. Its masks depend only on its position and the epoch."""

    processor: PretrainingProcessor[Any]
    stream: Stream
    starts: np.ndarray
    length: int
    seed: tuple[int, int]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        start = int(self.starts[index])
        block = self.stream[start : start + self.length]
        return self.processor.block_example(block, np.random.default_rng([*self.seed, start]))
