"""GlobalPointer, which the heads for nested entities and for relations are made of."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lit_s2s.nn.backbones.encoder import initialize
from lit_s2s.nn.backbones.positions import rotate, sinusoids
from lit_s2s.nn.network import Batch, RowName
from lit_s2s.nn.packing import Movable, Ragged
from lit_s2s.processing.base import Example
from lit_s2s.processing.spans import Span

_MASKED = -1e9


@dataclass
class SpanTargets(Movable):
    gold: Any  # tags, or ``GoldSpans``
    groups: list[Ragged]  # the documents, grouped by length

    @classmethod
    def of(cls, examples: Sequence[Example], gold: Any) -> "SpanTargets":
        return cls(gold, Ragged.groups([len(example.units) for example in examples]))


@dataclass
class GoldSpans(Movable):
    """One row for each start and label that has any."""

    starts: Tensor
    labels: Tensor
    lengths: Tensor  # [rows, width]: which lengths are gold


def concatenated(examples: Sequence[Example], spans: Sequence[Sequence[Span] | None]) -> list[Span]:
    """Each example's spans, as positions in the whole batch."""
    offsets = accumulate((len(example.units) for example in examples), initial=0)
    return [Span(s.start + n, s.end + n, s.label) for own, n in zip(spans, offsets, strict=False) for s in own or ()]


class GlobalPointer(nn.Module):
    """Efficient GlobalPointer (Su et al., 2022), which scores spans and so finds nested ones.

    Only spans of up to ``width`` tokens are scored, so memory is linear in the length.
    """

    def __init__(self, hidden_size: int, labels: int, width: int, size: int = 64) -> None:
        super().__init__()
        self.width, self.size = width, size
        self.ends = nn.Linear(hidden_size, 2 * size)
        self.types = nn.Linear(2 * size, 2 * labels)
        initialize(self, 0.02)

    def type_rows(self, labels: Sequence[Hashable]) -> list[RowName]:
        return [(group, label) for group in ("start", "end") for label in labels]

    def gold(self, spans: Sequence[Span]) -> GoldSpans:
        rows = {pair: row for row, pair in enumerate(sorted({(span.start, span.label) for span in spans}))}
        lengths = np.zeros((len(rows), self.width), dtype=bool)
        for start, end, label, _ in spans:
            lengths[rows[start, label], end - start - 1] = True
        starts, labels = torch.tensor(list(rows), dtype=torch.long).view(-1, 2).T
        return GoldSpans(starts, labels, torch.from_numpy(lengths))

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:
        """``[tokens, width, labels]``: the span that starts at a token and has 1 to ``width`` tokens."""
        features = self.ends(hidden).to(torch.promote_types(hidden.dtype, torch.float32))
        positions, remaining = batch.output_index.places(len(hidden))
        query, key = (rotate(x, *sinusoids(positions, self.size)) for x in features.chunk(2, 1))
        as_start, as_end = (self.types(features.to(hidden.dtype)).to(features.dtype) / 2).chunk(2, 1)
        products = (query[:, None] @ self._sliding_windows(key)).mT  # [tokens, width, 1]
        shared = products.to(features.dtype) / math.sqrt(self.size)
        past_the_end = torch.arange(self.width, device=hidden.device) >= remaining[:, None]
        return (shared.masked_fill(past_the_end[..., None], _MASKED) + as_start[:, None]).add_(
            self._sliding_windows(as_end).mT
        )

    def span_loss(self, scores: Tensor, gold: GoldSpans, groups: Sequence[Ragged]) -> Tensor:
        """For each document and label, push gold spans above zero and all others below it."""

        def log1p_sum_exp(by_start: Tensor, at_gold_starts: Tensor) -> Tensor:
            by_start = by_start.index_put((gold.starts, gold.labels), at_gold_starts.logsumexp(1))  # [tokens, labels]
            padded = (group.pad(by_start).masked_fill(~group.mask[..., None], _MASKED) for group in groups)
            return F.softplus(torch.cat([rows.logsumexp(1) for rows in padded])).sum()

        # Few starts have a gold span, so one pass over all the scores is enough.
        everywhere, rows = _LogSumExp.apply(scores), scores[gold.starts, :, gold.labels]  # rows: [gold starts, width]
        others = log1p_sum_exp(everywhere, rows.masked_fill(gold.lengths, _MASKED))
        return others + log1p_sum_exp(torch.full_like(everywhere, _MASKED), (-rows).masked_fill(~gold.lengths, _MASKED))

    def _sliding_windows(self, x: Tensor) -> Tensor:
        """Each row with the rows after it: ``[tokens, features, width]``."""
        return F.pad(x, (0, 0, 0, self.width)).unfold(0, self.width, 1)[:-1]


class _LogSumExp(torch.autograd.Function):
    """``logsumexp(1)`` from one fused softmax, which is also its gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(weights := x.softmax(1))
        return x.amax(1) - weights.amax(1).log()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * grad_output[:, None]
