"""Scores of predicted classes, whether a record has one or several."""

from collections.abc import Sequence

from torch import Tensor
from torchmetrics import MetricCollection
from torchmetrics import classification as metrics

from lit_s2s.metrics.counts import OTHER


class ClassScores(MetricCollection):
    """``update`` takes two ``[records, labels + 1]`` tensors of 0 and 1; the last column is for any other label."""

    def __init__(self, labels: Sequence[str]) -> None:
        count = len(labels) + 1
        super().__init__(
            {
                "accuracy": metrics.MultilabelExactMatch(count),
                "micro_f1": metrics.MultilabelF1Score(count, average="micro"),
                "precision": metrics.MultilabelPrecision(count, average=None),
                "recall": metrics.MultilabelRecall(count, average=None),
                "f1": metrics.MultilabelF1Score(count, average=None),
                "counts": metrics.MultilabelStatScores(count, average=None),
            },
            compute_groups=False,
        )
        self.labels = [*labels, OTHER]

    def compute(self) -> dict[str, Tensor]:
        found = super().compute()
        _, wrongly, _, _, found["support"] = found["counts"].T
        seen = (wrongly + found["support"] > 0).nonzero()[:, 0]  # the macro mean is over these, as in scikit-learn
        scores = {name: found[name] for name in ("accuracy", "micro_f1")}
        scores["macro_f1"] = found["f1"][seen].mean().nan_to_num()
        for index in seen.tolist():
            scores |= {
                f"{name}/{self.labels[index]}": found[name][index] for name in ("precision", "recall", "f1", "support")
            }
        return scores
