"""Accuracy and F1 of classes; correlation of values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_s2s.distributed import all_gather_objects
from lit_s2s.evaluation.base import Evaluator, predicts_too_little
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.metrics.classes import ClassScores
from lit_s2s.metrics.names import by_type
from lit_s2s.nn.network import Batch
from lit_s2s.processing.spec import ModelSpec

_METRICS = {
    "single_label": ("accuracy", "micro_f1", "macro_f1"),
    "multi_label": ("micro_f1", "macro_f1", "accuracy"),
    "regression": ("spearman", "pearson"),
}


class ClassifyEvaluator(Evaluator):
    metric_names = _METRICS["single_label"] + _METRICS["regression"]  # until the kind of label is known

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__(spec)
        self.kind, labels = spec.settings.kind, spec.settings.labels
        self.metric_names = _METRICS[self.kind]
        self.classes = ClassScores([str(label) for label in labels])
        self.values: list[tuple[float, float]] = []  # predicted and gold; a rank correlation needs all of them

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> None:
        outputs, golds = head.decode(scores, batch), [example.target for example in batch.examples]
        if self.kind == "regression":
            self.values += [(output[0], gold) for output, gold in zip(outputs, golds, strict=True)]
        else:
            self.classes.update(self._one_hot(outputs), self._one_hot(golds))

    def diagnose(self, scores: Mapping[str, float]) -> str | None:
        rows = by_type(scores).values()
        if self.kind != "multi_label" or not (gold := sum(row["support"] for row in rows)):
            return None
        recall, f1 = sum(row["recall"] * row["support"] for row in rows) / gold, scores["micro_f1"]
        return predicts_too_little(recall, f1 and f1 * recall / (2 * recall - f1), "labels")

    def _one_hot(self, rows: Sequence[Collection[int]]) -> Tensor:
        """``[records, labels + 1]``; the last column is for labels that the model does not have."""
        table = torch.zeros(len(rows), len(self.classes.labels), dtype=torch.long)
        for row, labels in zip(table.numpy(), rows, strict=True):
            row[list(labels)] = 1
        return table.to(self.count.device)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        if self.kind == "regression":
            pairs, self.values = sorted(pair for shard in all_gather_objects(self.values) for pair in shard), []
            measures = {"spearman": spearman_corrcoef, "pearson": pearson_corrcoef}
            return {name: measure(*torch.tensor(pairs).T).nan_to_num() for name, measure in measures.items()}
        return self.classes.compute()
