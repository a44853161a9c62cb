"""Accuracy and F1 of classes; correlation of values."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics.classification import MulticlassConfusionMatrix
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_s2s.distributed import all_gather_objects
from lit_s2s.evaluation.base import ErrorExample, Evaluation, Evaluator, TextSegment, plain
from lit_s2s.metrics.classes import ClassScores
from lit_s2s.nn.network import Batch
from lit_s2s.processing.classify import label_text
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
        self.confusion = MulticlassConfusionMatrix(len(labels) + 1) if self.kind == "single_label" else None
        self.values: list[tuple[float, float]] = []  # predicted and gold; a rank correlation needs all of them

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> Iterator[ErrorExample]:
        severity = head.record_losses(scores, targets := batch.targets)
        if self.kind == "regression":
            self.values += zip(scores[:, 0].tolist(), targets.tolist(), strict=True)
        else:
            chosen = F.pad(head.chosen(scores), (0, 1))
            self.classes.update(chosen, targets.long())
            severity = torch.where((chosen != targets).any(1), 1 + severity, 0)
        if self.confusion is not None:
            self.confusion.update(scores.argmax(1), targets.argmax(1))
        for record, prediction, value in zip(batch.records, predictions, severity.tolist(), strict=True):
            lines = dict(zip(("Text", "Pair"), map(plain, record.inputs), strict=False))
            lines["Gold"] = [TextSegment(label_text(record.label))]
            lines["Predicted"] = [TextSegment(label_text(prediction["label"]), "wrong")]
            yield ErrorExample(value, str(record.place), f"score {label_text(prediction['score'])}", lines)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        if self.kind == "regression":
            pairs, self.values = sorted(pair for shard in all_gather_objects(self.values) for pair in shard), []
            measures = {"spearman": spearman_corrcoef, "pearson": pearson_corrcoef}
            return {name: measure(*torch.tensor(pairs).T).nan_to_num() for name, measure in measures.items()}
        if self.confusion is not None:
            counts, names = self.confusion.compute().tolist(), self.classes.labels
            rows = [[name, *row[:-1]] for name, row in zip(names, counts, strict=True) if any(row)]
            result.tables["Confusion matrix: gold in rows, predicted in columns"] = [["", *names[:-1]], *rows]
        return self.classes.compute()
