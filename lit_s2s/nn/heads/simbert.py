"""SimBERT's head: BERT's pooler, without its tanh, beside the head of UniLM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_s2s.nn import contrastive
from lit_s2s.nn.backbones.encoder import Encoder
from lit_s2s.nn.heads.embed import PairTargets, VectorHead
from lit_s2s.nn.heads.language import BertLmHead
from lit_s2s.nn.network import Batch
from lit_s2s.nn.packing import concatenate
from lit_s2s.processing.base import Example
from lit_s2s.processing.spec import ModelSpec


@dataclass
class SimbertTargets(PairTargets):
    token_rows: Tensor  # [tokens]: the rows of the hidden states that predict a token
    tokens: Tensor  # [tokens]


class SimbertScores(NamedTuple):
    vectors: Tensor  # [texts, hidden]
    features: Tensor  # [tokens, features]: the output layer's input


class SimbertHead(VectorHead, BertLmHead):
    prefix, input_dropout, pooling = "lm_head", False, "cls"
    optional = ("lm_head.pooler.weight", "lm_head.pooler.bias")

    def __init__(self, spec: ModelSpec[Any], backbone: Encoder) -> None:
        super().__init__(spec, backbone)
        self.pooler = nn.Linear(backbone.hidden_size, backbone.hidden_size)

    def forward(self, hidden: Tensor, batch: Batch | None = None) -> Any:
        if batch is None:  # a step of generation
            return super().forward(hidden)
        vectors = self.project(hidden.index_select(0, batch.targets.sequences.index[:, 0]))
        return SimbertScores(vectors, super().forward(hidden.index_select(0, batch.targets.token_rows)))

    def project(self, pooled: Tensor) -> Tensor:
        return super().project(self.pooler(pooled))

    def vectors(self, scores: SimbertScores) -> Tensor:
        return scores.vectors

    def targets(self, examples: Sequence[Example]) -> Any:
        sequences, text_ids, labels = PairTargets.fields_of(examples)
        token_rows = torch.masked_select(sequences.index[:, 1:], sequences.mask[:, 1:])
        return SimbertTargets(sequences, text_ids, labels, token_rows, concatenate([x.target for x in examples]))

    def pair_loss(self, vectors: Tensor, text_ids: Tensor, labels: Tensor) -> Tensor:
        return contrastive.simbert(vectors, text_ids)

    def record_loss(self, scores: SimbertScores, batch: Batch) -> Tensor:
        return self.active_output_layer().loss_sum(scores.features, batch.targets.tokens, 0.0)
