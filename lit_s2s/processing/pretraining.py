"""What the pretraining tasks share: they learn from blocks of one long stream of tokens."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lit_s2s.data.records.text import Text
from lit_s2s.errors import Notices
from lit_s2s.processing.base import Example, Processor, S
from lit_s2s.tokenization.stream import Stream, StreamFormat, encode_stream


class BlockSize(NamedTuple):
    length: int
    overlap: int = 0  # tokens that a block shares with the next


class PretrainingProcessor(Processor[S]):
    predicts_tokens = True

    @abstractmethod
    def stream_format(self) -> StreamFormat: ...

    @abstractmethod
    def block_size(self) -> BlockSize: ...

    @abstractmethod
    def block_example(self, block: Stream, rng: np.random.Generator) -> Example:
        """What to learn from a block. All its randomness comes from ``rng``."""

    @abstractmethod
    def prompt_example(self, record: Text, notices: Notices) -> Example:
        """A text to fill, continue or infill."""

    def examples(self, records: Sequence[Text], notices: Notices) -> list[Example]:
        return [self.prompt_example(record, notices) for record in records]

    def direct_examples(self, records: Sequence[Text], notices: Notices, draw_seed: Callable[[], int]) -> list[Example]:
        """Each text to learn from is a block of its own. A data module packs texts into blocks instead."""
        return [
            self._block(r, notices, draw_seed()) if r.labelled else self.prompt_example(r, notices) for r in records
        ]

    def _block(self, record: Text, notices: Notices, seed: int) -> Example:
        style, length = self.stream_format(), self.block_size().length
        stream = Stream.join(
            [style.initial_tokens(), *encode_stream(self.tokenizer, style, [(record.text, True, True)])]
        )
        if style.drops_last:
            stream = stream[:-1]
        notices.add(f"texts truncated to {length} tokens", record.place, len(stream.ids) > length)
        example = self.block_example(stream[:length], np.random.default_rng(seed))
        example.record = record
        return example
