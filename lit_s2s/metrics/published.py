"""ROUGE and BLEU as the published CSL tables count them, with the two packages that their scripts call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_s2s.errors import InputError
from lit_s2s.metrics.text import ONE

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
            self.totals += self.totals.new_tensor([round(score * ONE) for score in scores])
        self.count += len(references)

    def compute(self) -> dict[str, Tensor]:
        return dict(zip(_NAMES, self.totals // self.count.clamp(min=1) / ONE, strict=True))


def _scores(prediction: list[str], reference: list[str]) -> list[float]:
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
    from rouge import Rouge

    try:
        (rouge,) = Rouge().get_scores(" ".join(prediction), " ".join(reference))
    except ValueError:  # one of the two is empty, or nothing but full stops
        return [0.0] * len(_NAMES)
    except RecursionError:
        raise InputError("The rouge package cannot score texts this long. Leave out --scores csl.") from None
    bleu = sentence_bleu([reference], prediction, smoothing_function=SmoothingFunction().method1)
    return [*(rouge[f"rouge-{kind}"]["f"] for kind in "12l"), bleu]
