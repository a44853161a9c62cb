"""Heads that give each text a vector."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s.errors import InputError
from lit_s2s.nn import contrastive
from lit_s2s.nn.autocast import no_autocast
from lit_s2s.nn.network import Backbone, Batch, Head
from lit_s2s.nn.packing import Movable, Ragged
from lit_s2s.processing.base import Example
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import EmbedSettings


@dataclass
class PairTargets(Movable):
    sequences: Ragged  # which rows of the hidden states belong to each text
    text_ids: Tensor  # [texts]: equal for texts with the same tokens
    labels: Tensor  # [records] if they have labels, and otherwise empty

    @staticmethod
    def fields_of(examples: Sequence[Example]) -> tuple[Ragged, Tensor, Tensor]:
        inputs = [tokens for example in examples for tokens in example.inputs]
        labels = [example.record.label for example in examples if example.record.label is not None]
        if 0 < len(labels) < len(examples):
            raise InputError("Some of these pairs have a label, and some have none. Give all the same fields.")
        text_ids = torch.tensor([hash(tuple(tokens.ids[: tokens.source_length])) for tokens in inputs])
        return Ragged.of([len(tokens.output_positions) for tokens in inputs]), text_ids, torch.tensor(labels)


class VectorHead(nn.Module, Head):
    """Its loss is not a sum over records, so it comes in two parts. ``Contrastive`` takes one over a whole step."""

    pooling: str

    @abstractmethod
    def vectors(self, scores: Any) -> Tensor:
        """``[texts, hidden]``, each of length 1."""

    @abstractmethod
    def pair_loss(self, vectors: Tensor, text_ids: Tensor, labels: Tensor) -> Tensor:
        """The mean over pairs, each compared with the others."""

    def record_loss(self, scores: Any, batch: Batch) -> Tensor | float:
        """The part that is a sum over the batch's ``count`` terms."""
        return 0.0

    def project(self, pooled: Tensor) -> Tensor:
        return F.normalize(_widened(pooled), dim=1)

    def loss(self, scores: Any, batch: Batch) -> Tensor:
        pair_loss = self.exact_pair_loss(self.vectors(scores), batch.targets.text_ids, batch.targets.labels)
        return self.record_loss(scores, batch) + batch.count * pair_loss

    def exact_pair_loss(self, vectors: Tensor, text_ids: Tensor, labels: Tensor) -> Tensor:
        """Cosines are multiplied by 20 or more, which half precision is too coarse for."""
        with no_autocast(vectors.device):
            return self.pair_loss(vectors.unflatten(0, (-1, 2)), text_ids.view(-1, 2), labels)

    def decode(self, scores: Any, batch: Batch) -> list[Any]:
        """``[texts, hidden]`` for each record."""
        ends = np.cumsum([len(example.inputs) for example in batch.examples])
        return np.split(self.vectors(scores).numpy(force=True), ends[:-1])

    def logits(self, scores: Any, batch: Batch) -> Tensor:
        """The vectors, ``[records, texts, hidden]``."""
        vectors = self.vectors(scores)
        return Ragged.of([len(example.inputs) for example in batch.examples]).to(vectors.device).pad(vectors)


class EmbedHead(VectorHead):
    """It has no weights. Its scores are the vectors."""

    input_dropout = False

    def __init__(self, spec: ModelSpec[EmbedSettings], backbone: Backbone) -> None:
        super().__init__()
        self.pooling = spec.settings.pooling or "mean"

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:
        """With "cls" pooling, each text has one row of ``hidden``."""
        sums = batch.targets.sequences.pad(_widened(hidden)).sum(1)  # once normalised, the same as the means
        return self.project(sums)

    def vectors(self, scores: Tensor) -> Tensor:
        return scores

    def targets(self, examples: Sequence[Example]) -> PairTargets:
        return PairTargets(*PairTargets.fields_of(examples))

    def pair_loss(self, vectors: Tensor, text_ids: Tensor, labels: Tensor) -> Tensor:
        return contrastive.cosent(vectors, labels) if len(labels) else contrastive.in_batch(vectors, text_ids)


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
