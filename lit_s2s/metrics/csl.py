"""ROUGE and BLEU as the published CSL tables count them: as the packages rouge 1.0.1 and nltk do."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_s2s.metrics.text import FIXED_POINT

_NAMES = ("rouge1", "rouge2", "rougeL", "bleu")


class CslScores(Metric):
    """Means over records, by lower-cased character. ROUGE counts distinct n-grams; BLEU is smoothed sentence BLEU."""

    full_state_update = False
    totals: Tensor
    count: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("totals", torch.zeros(len(_NAMES), dtype=torch.long), "sum")
        self.add_state("count", torch.tensor(0), "sum")

    def update(self, predictions: Sequence[str], references: Sequence[str]) -> None:
        for pair in zip(predictions, references, strict=True):
            scores = _scores(*(list("".join(text.lower().split())) for text in pair))
            self.totals += self.totals.new_tensor([round(score * FIXED_POINT) for score in scores])
        self.count += len(references)

    def compute(self) -> dict[str, Tensor]:
        return dict(zip(_NAMES, self.totals // self.count.clamp(min=1) / FIXED_POINT, strict=True))


def _scores(prediction: list[str], reference: list[str]) -> list[float]:
    ours, theirs = _sentences(prediction), _sentences(reference)
    if not ours or not theirs:
        return [0.0] * len(_NAMES)
    unigrams, bigrams = ([set(_ngrams([*chain(*side)], n)) for side in (ours, theirs)] for n in (1, 2))
    common = {token for gold in theirs for sentence in ours for token in _longest_common_subsequence(gold, sentence)}
    counts: list[Any] = [(a & b, a, b) for a, b in (unigrams, bigrams)] + [(common, *unigrams)]
    return [*(2 * len(both) / max(len(a) + len(b), 1) for both, a, b in counts), _bleu(prediction, reference)]


def _sentences(characters: list[str]) -> list[list[str]]:
    """Split at ASCII full stops. Between two of them, the rouge package counts one empty token."""
    return [part.split() or [""] for part in " ".join(characters).split(".") if part]


def _ngrams(tokens: list[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[start : start + n]) for start in range(len(tokens) - n + 1))


def _longest_common_subsequence(first: list[str], second: list[str]) -> tuple[str, ...]:
    row: list[tuple[str, ...]] = [()] * (len(second) + 1)
    for token in first:
        above, row = row, [()]
        for column, other in enumerate(second):
            row.append((*above[column], token) if token == other else max(row[-1], above[column + 1], key=len))
    return row[-1]


def _bleu(prediction: list[str], reference: list[str]) -> float:
    """BLEU-4, where an order with no match counts 0.1 of one."""
    matches = [(_ngrams(prediction, n) & _ngrams(reference, n)).total() for n in (1, 2, 3, 4)]
    precisions = [(count or 0.1) / max(len(prediction) - n, 1) for n, count in enumerate(matches)]
    return math.exp(min(1 - len(reference) / len(prediction), 0)) * math.prod(precisions) ** 0.25 if matches[0] else 0.0
