"""What the pretraining objectives share: they learn from blocks of one long stream of tokens."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_s2s.data.documents import DocumentUnit
from lit_s2s.data.text import Text
from lit_s2s.errors import Notices
from lit_s2s.tasks.evaluation import Case, plain
from lit_s2s.tasks.language import LanguageModule, TokenBatch, TokenExample
from lit_s2s.tokenization.stream import Stream, StreamStyle, encode_stream


class Blocking(NamedTuple):
    length: int
    overlap: int = 0  # tokens that a block shares with the next


class PretrainingModule(LanguageModule[Text]):
    """``document`` is that of the training data, and so the default for scoring other files."""

    def __init__(
        self, pretrained: str | os.PathLike[str] | None = "", *, document: DocumentUnit = "line", **shared: Any
    ) -> None:
        super().__init__(pretrained, **shared)
        self.document = document

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {"document": self.document}

    @abstractmethod
    def stream_style(self) -> StreamStyle: ...

    @abstractmethod
    def blocking(self) -> Blocking: ...

    @abstractmethod
    def block_example(self, block: Stream, rng: np.random.Generator) -> TokenExample:
        """What to learn from a block. All its randomness comes from ``rng``."""

    @abstractmethod
    def prompt_example(self, record: Text, notices: Notices) -> TokenExample:
        """A text to fill, continue or infill."""

    def to_examples(self, records: Sequence[Text], notices: Notices) -> list[TokenExample]:
        """For direct calls, where each text stands alone. A data module packs texts into blocks instead."""
        return [self._alone(r, notices) if r.labelled else self.prompt_example(r, notices) for r in records]

    def assess(self, hidden: Tensor, batch: TokenBatch) -> tuple[Tensor, list[Case]]:
        layer, features = self.output(hidden)
        losses = layer.token_losses(features, batch.labels)
        means = [rows.mean().nan_to_num() for rows in losses.cpu().split([e.count for e in batch.examples])]
        cases = []
        for mean, example in zip(map(float, means), batch.examples, strict=True):
            ((ids, _, prefix, _),) = example.inputs
            lines = {"Input": plain(self.tokenizer.decode(ids[:prefix]))}
            if list(ids[1:]) != list(example.labels[:-1]):  # not simply the next tokens
                lines["To predict"] = plain(self.tokenizer.decode(example.labels))
            cases.append(Case(mean, "", f"loss {mean:.2f}", lines))
        return losses.sum(), cases

    def _alone(self, record: Text, notices: Notices) -> TokenExample:
        style, length = self.stream_style(), self.blocking().length
        stream = Stream.join([style.lead(), *encode_stream(self.tokenizer, style, [(record.text, True, True)])])
        stream = stream[: len(stream.ids) - style.drops_last]
        notices.add(f"texts cut to {length} tokens", record.place, len(stream.ids) > length)
        example = self.block_example(stream[:length], np.random.default_rng(int(torch.randint(2**62, ()))))
        example.record = record
        return example
