"""Precision, recall and F1 of entities and of triples, against the gold that the file gave."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from torch import Tensor

from lit_s2s.data.records.relation import Triple
from lit_s2s.evaluation.base import (
    MAX_SHOWN,
    ErrorExample,
    Evaluation,
    Evaluator,
    TextSegment,
    plain,
    predicts_too_little,
)
from lit_s2s.metrics.entities import EntityScores, TokenF1
from lit_s2s.metrics.names import by_type
from lit_s2s.nn.network import Batch
from lit_s2s.processing.spec import ModelSpec

Entities = Collection[tuple[int, int, str]]


class NerEvaluator(Evaluator):
    metric_names = ("f1", "precision", "recall", "token_f1")

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__(spec)
        self.entities, self.token_f1 = EntityScores(spec.settings.labels), TokenF1()

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> Iterator[ErrorExample]:
        all_predicted = [[(e["start"], e["end"], e["label"]) for e in row["entities"]] for row in predictions]
        all_gold = [record.entities or [] for record in batch.records]
        self.entities.update(all_predicted, all_gold)
        self.token_f1.update(all_predicted, all_gold, [record.text for record in batch.records])
        for record, predicted, gold in zip(batch.records, map(set, all_predicted), map(set, all_gold), strict=True):
            lines = {"Gold": highlighted(record.text, gold, gold - predicted)}
            yield _error(
                record, predicted, gold, lines | {"Predicted": highlighted(record.text, predicted, predicted - gold)}
            )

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

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> Iterator[ErrorExample]:
        for record, prediction in zip(batch.records, predictions, strict=True):
            predicted, gold = [Triple(**triple) for triple in prediction["triples"]], record.triples or []
            self.triples.update(*([[(t.subject, t.object, t.predicate) for t in side]] for side in (predicted, gold)))
            lines = {
                "Text": plain(record.text),
                "Gold": _listed(gold, predicted),
                "Predicted": _listed(predicted, gold),
            }
            yield _error(record, set(predicted), set(gold), lines)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        return self.triples.compute()

    def diagnose(self, scores: Mapping[str, float]) -> str | None:
        return _diagnose(scores, "triples", "task.threshold" if self._has_threshold else "")


def _diagnose(scores: Mapping[str, float], what: str, setting: str = "") -> str | None:
    has_gold = any(row.get("support") for row in by_type(scores).values())
    return predicts_too_little(scores["recall"], scores["precision"], what, setting) if has_gold else None


def highlighted(text: str, entities: Entities, wrong: Entities) -> list[TextSegment]:
    """The text with its entities marked. One that overlaps an earlier one is repeated after it, in brackets."""
    segments, position = [], 0
    for entity in sorted(entities, key=lambda entity: (entity[0], -entity[1], entity[2])):
        start, end, label = entity
        marked = TextSegment(text[start:end], "wrong" if entity in wrong else "right", label)
        segments += [*plain(text[position:start]), marked] if start >= position else [*plain("("), marked, *plain(")")]
        position = max(position, end)
    segments += plain(text[position:])
    return segments if len(segments) <= MAX_SHOWN else [*segments[:MAX_SHOWN], TextSegment(" …")]


def _listed(triples: list[Triple], others: list[Triple]) -> list[TextSegment]:
    marked = (TextSegment(" / ".join(triple), "right" if triple in others else "wrong") for triple in triples[:40])
    return [segment for mark in marked for segment in (TextSegment("\n"), mark)][1:]


def _error(record: Any, predicted: set[Any], gold: set[Any], lines: dict[str, list[TextSegment]]) -> ErrorExample:
    missed, spurious = len(gold - predicted), len(predicted - gold)
    return ErrorExample(missed + spurious, str(record.place), f"{missed} missed, {spurious} spurious", lines)
