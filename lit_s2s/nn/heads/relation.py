"""Triples in two stages: find subjects and objects, then classify each pair of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s.nn.backbones.encoder import initialize
from lit_s2s.nn.divergence import sigmoid_divergence
from lit_s2s.nn.heads.gplinker import GPLinkerHead
from lit_s2s.nn.heads.pointer import GlobalPointer, GoldSpans
from lit_s2s.nn.network import Backbone, Batch, Head, RowName
from lit_s2s.nn.packing import Movable
from lit_s2s.nn.relabelling import label_rows
from lit_s2s.processing.base import Example, threshold_of
from lit_s2s.processing.findings import pair_links
from lit_s2s.processing.relation import MAX_DISTANCE, OBJECT, SUBJECT, Link
from lit_s2s.processing.spans import MIN_SPAN_WIDTH, Span
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import RelationSettings

_SIZE = 256  # of a pair's vector
_DISTANCES = 12  # buckets in each direction; each is twice as wide as the one before


def build_head(spec: ModelSpec[RelationSettings], backbone: Backbone) -> Head:
    return (GPLinkerHead if spec.settings.head == "gplinker" else PairHead)(spec, backbone)


class PairScores(NamedTuple):
    mentions: Tensor  # [tokens, span length, 2]: the logits of subjects and objects
    features: Tensor  # [tokens, 4, size]: each token as the first and last of a subject, and of an object


@dataclass
class PairTargets(Movable):
    mentions: GoldSpans
    pairs: Tensor  # [pairs, 4]: the first and last tokens of each gold subject, with those of each gold object
    predicates: Tensor  # [pairs, predicates]: 1 for those that hold


class PairHead(nn.Module, Head):
    """A triple's probability is its subject's, times its object's, times its predicate's given those two.

    The pair classifier learns from pairs of gold mentions, so it has dozens of negatives for each triple and not the
    millions that all pairs of tokens would give. That is why it learns from little data.
    """

    def __init__(self, spec: ModelSpec[RelationSettings], backbone: Backbone) -> None:
        super().__init__()
        settings, size = spec.settings, backbone.hidden_size
        self.settings, self.max_distance = settings, settings.max_distance or MAX_DISTANCE
        self.mentions = GlobalPointer(size, 2, settings.max_entity_length or MIN_SPAN_WIDTH)
        self.features = nn.Linear(size, 4 * _SIZE)
        self.distances = nn.Embedding(2 * _DISTANCES, _SIZE)
        self.predicates = nn.Linear(2 * _SIZE, len(settings.labels))
        initialize(self, 0.02)
        for layer in (self.mentions.types, self.predicates):
            nn.init.constant_(layer.bias, -4)  # nearly all candidates are negatives

    def row_names(self) -> dict[str, list[RowName]]:
        return label_rows(self, self.predicates, [("", label) for label in self.settings.labels])

    def forward(self, hidden: Tensor, batch: Batch) -> PairScores:
        return PairScores(self.mentions(hidden, batch), self.features(hidden).unflatten(1, (4, _SIZE)))

    def pair_logits(self, features: Tensor, pairs: Tensor) -> Tensor:
        """``[pairs, predicates]``."""
        rows = 4 * pairs + torch.arange(4, device=pairs.device)
        subject, obj = features.flatten(0, 1).index_select(0, rows.flatten()).view(-1, 2, 2, _SIZE).sum(2).unbind(1)
        offset = pairs[:, 2] - pairs[:, 0]
        bucket = (offset.abs() + 1.5).log2().long().clamp(max=_DISTANCES - 1) + _DISTANCES * (offset < 0)
        mixed = F.gelu(subject + obj + self.distances(bucket), approximate="tanh")
        logits = self.predicates(torch.cat([mixed, subject * obj], 1))
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def targets(self, examples: Sequence[Example]) -> PairTargets:
        mentions: list[Span] = []
        pairs: dict[tuple[int, ...], list[int]] = {}  # each with the predicates that hold
        offset = 0
        for example in examples:
            links = [(_ends(s, offset), predicate, _ends(o, offset)) for s, predicate, o in example.target or ()]
            subjects, objects = sorted({link[0] for link in links}), sorted({link[2] for link in links})
            for role, spans in ((SUBJECT, subjects), (OBJECT, objects)):
                mentions += [Span(first, last + 1, role) for first, last in spans]
            pairs |= {s + o: [] for s in subjects for o in objects if abs(s[0] - o[0]) <= self.max_distance}
            for subject, predicate, obj in links:
                pairs[subject + obj].append(predicate)
            offset += len(example.units)
        holds = np.zeros((len(pairs), self.predicates.out_features), dtype=np.float32)
        for row, predicates in zip(holds, pairs.values(), strict=True):
            row[predicates] = 1
        tokens = torch.tensor(list(pairs), dtype=torch.long).view(-1, 4)
        return PairTargets(self.mentions.gold(mentions), tokens, torch.from_numpy(holds))

    def loss(self, scores: PairScores, batch: Batch) -> Tensor:
        """Binary cross-entropy of every span, and of every predicate of each gold pair."""
        targets, gold = batch.targets, batch.targets.mentions
        at_gold = scores.mentions[gold.starts, :, gold.labels].masked_fill(~gold.lengths, 0)
        logits = self.pair_logits(scores.features, targets.pairs)
        of_mentions = F.softplus(scores.mentions).sum() - at_gold.sum()
        return of_mentions + (F.softplus(logits) - logits * targets.predicates).sum()

    def divergence(self, first: PairScores, second: PairScores, batch: Batch) -> Tensor:
        of_pairs = sigmoid_divergence(*(self.pair_logits(x.features, batch.targets.pairs) for x in (first, second)))
        return sigmoid_divergence(first.mentions, second.mentions) + of_pairs

    def logits(self, scores: PairScores, batch: Batch) -> Tensor:
        """``[records, tokens, span length, 2]``: those of subjects and objects."""
        return batch.output_index.pad(scores.mentions)

    def decode(self, scores: PairScores, batch: Batch) -> list[list[Link]]:
        features = scores.features.split([len(example.units) for example in batch.examples])
        links = partial(self._links, threshold_of(self.settings, batch.output))
        return list(map(links, batch.split_on_host(scores.mentions), features))

    def _links(self, threshold: float, mentions: np.ndarray, features: Tensor) -> list[Link]:
        def pair_logits(pairs: np.ndarray) -> np.ndarray:
            return self.pair_logits(features, torch.from_numpy(pairs).to(features.device)).numpy(force=True)

        return pair_links(mentions, pair_logits, threshold, self.max_distance)


def _ends(span: range, offset: int) -> tuple[int, int]:
    return span[0] + offset, span[-1] + offset
