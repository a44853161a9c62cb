"""Precision, recall and F1 of entities and of triples, against the gold that the file gave."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lit_s2s.evaluation.base import Evaluator, predicts_too_little
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.metrics.entities import EntityScores, TokenF1
from lit_s2s.metrics.names import by_type
from lit_s2s.nn.network import Batch
from lit_s2s.processing.spec import ModelSpec


class NerEvaluator(Evaluator):
    metric_names = ("f1", "precision", "recall", "token_f1")

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__(spec)
        self.entities, self.token_f1 = EntityScores(spec.settings.labels), TokenF1()

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> None:
        all_predicted = [[(e["start"], e["end"], e["label"]) for e in row["entities"]] for row in predictions]
        all_gold = [record.entities or [] for record in batch.records]
        self.entities.update(all_predicted, all_gold)
        self.token_f1.update(all_predicted, all_gold, [record.text for record in batch.records])

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        result.notes["mode"] = self.entities.mode
        return {**self.entities.compute(), "token_f1": self.token_f1.compute()}

    def diagnose(self, scores: Mapping[str, float]) -> str | None:
        return _diagnose(scores, "entities")


class RelationEvaluator(Evaluator):
    metric_names = ("f1", "precision", "recall")

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__(spec)
        self.triples, self._has_threshold = EntityScores(spec.settings.labels), bool(spec.settings.threshold)

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> None:
        predicted = [[(t["subject"], t["object"], t["predicate"]) for t in row["triples"]] for row in predictions]
        gold = [[(t.subject, t.object, t.predicate) for t in record.triples] for record in batch.records]
        self.triples.update(predicted, gold)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        return self.triples.compute()

    def diagnose(self, scores: Mapping[str, float]) -> str | None:
        return _diagnose(scores, "triples", "task.threshold" if self._has_threshold else "")


def _diagnose(scores: Mapping[str, float], what: str, setting: str = "") -> str | None:
    has_gold = any(row.get("support") for row in by_type(scores).values())
    return predicts_too_little(scores["recall"], scores["precision"], what, setting) if has_gold else None
