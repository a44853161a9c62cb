"""Scores of generated text: by character where the reference is Chinese, by word elsewhere.

Letter case and white space do not count; a punctuation mark is one unit.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.text import rouge_score
from torchmetrics.text import BLEUScore

from lit_s2s.chinese import UNSPACED, is_mostly_chinese

_ROUGE_KEYS = ("rouge1", "rouge2", "rougeL")
FIXED_POINT = 10**9  # scores are summed as whole billionths, because the order of a float sum would show in the result


def _in_units(predictions: Sequence[str], references: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each pair with one space between units."""
    for prediction, reference in zip(predictions, references, strict=True):
        unit = r"\S" if is_mostly_chinese(reference) else r"\w+|\S"
        units = [re.findall(unit, UNSPACED.sub(r" \g<0> ", text.lower())) for text in (prediction, reference)]
        yield " ".join(units[0]), " ".join(units[1])


class Rouge(Metric):
    """ROUGE-1, ROUGE-2 and ROUGE-L F scores, averaged over records. Repeated n-grams count each time."""

    full_state_update = False
    higher_is_better = True
    totals: Tensor
    count: Tensor
    by_character: Tensor
    latest: list[list[float]]  # the scores of each record of the last update

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("totals", torch.zeros(len(_ROUGE_KEYS), dtype=torch.long), "sum")
        self.add_state("count", torch.tensor(0), "sum")
        self.add_state("by_character", torch.tensor(0), "sum")

    def update(self, predictions: Sequence[str], references: Sequence[str]) -> None:
        self.latest = []
        for pair in _in_units(predictions, references):
            scores = rouge_score(*pair, normalizer=str, tokenizer=str.split, rouge_keys=_ROUGE_KEYS)
            self.latest.append([float(scores[f"{key}_fmeasure"]) for key in _ROUGE_KEYS])
            self.totals += self.totals.new_tensor([round(score * FIXED_POINT) for score in self.latest[-1]])
        self.count += len(references)
        self.by_character += sum(map(is_mostly_chinese, references))

    def compute(self) -> dict[str, Tensor]:
        return dict(zip(_ROUGE_KEYS, self.totals // self.count.clamp(min=1) / FIXED_POINT, strict=True))

    def unit(self) -> str:
        """What was counted: "character", "word", or "mixed" if the references were of both kinds."""
        with self.sync_context():
            return "character" if self.by_character == self.count else "mixed" if self.by_character else "word"


class Bleu(BLEUScore):
    """Corpus BLEU-4, without smoothing."""

    def update(self, predictions: Sequence[str], references: Sequence[str]) -> None:  # type: ignore[override]
        for prediction, reference in _in_units(predictions, references):
            super().update([prediction], [[reference]])


class ExactMatch(Metric):
    """The share of predictions whose units all equal the reference's."""

    full_state_update = False
    higher_is_better = True
    right: Tensor
    count: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("right", torch.tensor(0), "sum")
        self.add_state("count", torch.tensor(0), "sum")

    def update(self, predictions: Sequence[str], references: Sequence[str]) -> None:
        self.right += sum(prediction == reference for prediction, reference in _in_units(predictions, references))
        self.count += len(references)

    def compute(self) -> Tensor:
        return self.right / self.count.clamp(min=1)
