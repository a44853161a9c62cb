"""Ways from token vectors to entities. Each takes ``[tokens, hidden]`` and a ``Ragged`` of its documents."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lit_s2s.nn.crf import CRF
from lit_s2s.nn.encoder import initialize
from lit_s2s.nn.packing import Movable, Ragged
from lit_s2s.nn.positions import rotate, sinusoids

_NEVER = -1e9


class Span(NamedTuple):
    start: int
    end: int  # in tokens, exclusive
    label: int
    score: float = 1.0


@dataclass
class GoldSpans(Movable):
    """One row for each start and label that has any."""

    starts: Tensor
    labels: Tensor
    lengths: Tensor  # [rows, width]: which lengths are gold


class TagHead(nn.Module):
    """BIO tags: 0 is O, and label ``n`` has ``2n + 1`` and ``2n + 2``.

    Without ``chain`` it learns a softmax for each token, and its CRF stays at zero to keep the paths legal.
    """

    def __init__(self, hidden_size: int, labels: int, *, chain: bool) -> None:
        super().__init__()
        self.chain = chain
        self.emit: nn.Module = nn.Linear(hidden_size, 2 * labels + 1)
        self.crf = CRF(["O", *(f"{role}-{label}" for label in range(labels) for role in "BI")]).requires_grad_(chain)
        initialize(self, 0.02)

    def targets(self, spans: Sequence[Span], tokens: int) -> Tensor:
        tags = np.zeros(tokens, dtype=np.int64)
        for start, end, label, _ in spans:
            tags[start], tags[start + 1 : end] = 2 * label + 1, 2 * label + 2
        return torch.from_numpy(tags)

    def forward(self, hidden: Tensor, documents: Ragged) -> Tensor:
        return self.emit(hidden).to(torch.promote_types(hidden.dtype, torch.float32))  # [tokens, tags]

    def loss(self, scores: Tensor, targets: Tensor, groups: Sequence[Ragged]) -> Tensor:
        if not self.chain:
            return F.cross_entropy(scores, targets, reduction="sum")
        return torch.cat([self.crf(group.pad(scores), group.pad(targets), group.mask) for group in groups]).sum()

    def find(self, scores: Tensor, documents: Ragged) -> list[list[Span]]:
        emissions = documents.pad(scores)
        paths = self.crf.decode(emissions, documents.mask)
        marginals, following = (x.cpu().numpy() for x in self.crf.posterior(emissions, paths, documents.mask))
        return [list(self.spans(*document)) for document in zip(paths.tolist(), marginals, following, strict=True)]

    def spans(self, path: list[int], here: np.ndarray, onward: np.ndarray) -> Iterator[Span]:
        """The entities along one document's path. ``here`` and ``onward`` are its ``Posterior``."""
        for start, tag in enumerate(path):
            if tag > 0 and tag % 2:
                end = start + 1
                while end < len(path) and path[end] == tag + 1:
                    end += 1
                # It opens here, goes on for just this long, and then stops.
                score = here[start, tag] * onward[start : end - 1, tag + 1].prod() * (1 - onward[end - 1, tag + 1])
                yield Span(start, end, tag // 2, float(score))


class PointerHead(nn.Module):
    """Efficient GlobalPointer (Su et al., 2022), which scores spans and so finds nested ones.

    Only spans of up to ``width`` tokens are scored, so memory follows tokens and not length squared.
    """

    def __init__(self, hidden_size: int, labels: int, width: int, size: int = 64) -> None:
        super().__init__()
        self.width, self.size = width, size
        self.ends = nn.Linear(hidden_size, 2 * size)
        self.types = nn.Linear(2 * size, 2 * labels)
        initialize(self, 0.02)

    def targets(self, spans: Sequence[Span], tokens: int) -> GoldSpans:
        rows = {pair: row for row, pair in enumerate(sorted({(span.start, span.label) for span in spans}))}
        lengths = np.zeros((len(rows), self.width), dtype=bool)
        for start, end, label, _ in spans:
            lengths[rows[start, label], end - start - 1] = True
        starts, labels = torch.tensor(list(rows), dtype=torch.long).view(-1, 2).T
        return GoldSpans(starts, labels, torch.from_numpy(lengths))

    def forward(self, hidden: Tensor, documents: Ragged) -> Tensor:
        """``[tokens, width, labels]``: the span that starts at a token and has 1 to ``width`` tokens."""
        features = self.ends(hidden).to(torch.promote_types(hidden.dtype, torch.float32))
        positions, remaining = documents.places(len(hidden))
        query, key = (rotate(x, *sinusoids(positions, self.size)) for x in features.chunk(2, 1))
        as_start, as_end = (self.types(features.to(hidden.dtype)).to(features.dtype) / 2).chunk(2, 1)
        shared = (query[:, None] @ self._ahead(key)).mT.to(features.dtype) / math.sqrt(self.size)  # [tokens, width, 1]
        past_the_end = torch.arange(self.width, device=hidden.device) >= remaining[:, None]
        return (shared.masked_fill(past_the_end[..., None], _NEVER) + as_start[:, None]).add_(self._ahead(as_end).mT)

    def loss(self, scores: Tensor, gold: GoldSpans, groups: Sequence[Ragged]) -> Tensor:
        """For each document and label, push gold spans above zero and all others below it."""

        def soft_maximum(by_start: Tensor, at_gold_starts: Tensor) -> Tensor:
            by_start = by_start.index_put((gold.starts, gold.labels), at_gold_starts.logsumexp(1))  # [tokens, labels]
            padded = (group.pad(by_start).masked_fill(~group.mask[..., None], _NEVER) for group in groups)
            return F.softplus(torch.cat([rows.logsumexp(1) for rows in padded])).sum()

        # Few starts have a gold span, so one pass over all the scores is enough.
        everywhere, rows = _LogSum.apply(scores), scores[gold.starts, :, gold.labels]  # rows: [gold starts, width]
        others = soft_maximum(everywhere, rows.masked_fill(gold.lengths, _NEVER))
        return others + soft_maximum(torch.full_like(everywhere, _NEVER), (-rows).masked_fill(~gold.lengths, _NEVER))

    def find(self, scores: Tensor, documents: Ragged) -> list[list[Span]]:
        padded = documents.pad(scores)
        found: list[list[Span]] = [[] for _ in padded]
        hits = zip((padded > 0).nonzero().tolist(), padded[padded > 0].sigmoid().tolist(), strict=True)
        for (document, start, width, label), score in hits:
            found[document].append(Span(start, start + width + 1, label, score))
        return found

    def _ahead(self, x: Tensor) -> Tensor:
        """Each row with the rows after it: ``[tokens, features, width]``."""
        return F.pad(x, (0, 0, 0, self.width)).unfold(0, self.width, 1)[:-1]


class _LogSum(torch.autograd.Function):
    """``logsumexp(1)`` from one fused softmax, which is also its gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(weights := x.softmax(1))
        return x.amax(1) - weights.amax(1).log()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> Tensor:
        return context.saved_tensors[0] * slope[:, None]
