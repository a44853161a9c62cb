"""Scores of entities, triples, classes and vectors without torch. They are those of the evaluators, less the loss."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lit_s2s.errors import Notices
from lit_s2s.evaluation.analysis import ErrorAnalysis, combine
from lit_s2s.evaluation.comparing import COMPARERS
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.evaluation.similarity import score_pairs
from lit_s2s.inference.predictor import Predictor
from lit_s2s.metrics import counts
from lit_s2s.metrics.correlation import correlations
from lit_s2s.processing.base import Example, Prediction
from lit_s2s.processing.embed import VectorProcessor

_Results = Iterable[tuple[Example, Prediction]]


def score(
    predictor: Predictor, batches: Iterable[Sequence[Any]], notices: Notices, *, keeps_errors: bool = False
) -> Evaluation:
    """``batches`` are of labelled records."""
    count, spec, analysis = 0, predictor.processor.spec, ErrorAnalysis(keeps_errors)
    if isinstance(predictor.processor, VectorProcessor):
        return _score_vectors(predictor, batches, notices, analysis)

    def results() -> _Results:
        nonlocal count
        for records in batches:
            examples = predictor.processor.examples(records, notices)
            count += len(examples)
            pairs = list(zip(examples, predictor.predict_examples(examples), strict=True))
            analysis.add(COMPARERS[spec.task](spec.settings, *pair) for pair in pairs)
            yield from pairs

    scores = _SCORERS[spec.task](spec.settings, results())
    scores = {"count": count} | {name: np.asarray(value).item() for name, value in scores.items()}
    return replace(combine(spec, [analysis]), scores=scores, notes={"mode": "strict"} if spec.task == "ner" else {})


def _score_vectors(
    predictor: Predictor, batches: Iterable[Sequence[Any]], notices: Notices, analysis: ErrorAnalysis
) -> Evaluation:
    examples, vectors = list[Example](), []
    for records in batches:
        examples += (batch := predictor.processor.examples(records, notices))
        vectors += predictor.engine.vectors(batch)
    scores, comparisons = score_pairs([example.record for example in examples], np.stack(vectors))
    analysis.add(comparisons)
    return replace(combine(predictor.processor.spec, [analysis]), scores={"count": len(examples), **scores})


def _entities(settings: Any, results: _Results) -> dict[str, Any]:
    tokens = np.zeros(3, dtype=np.int64)

    def sides(example: Example, prediction: Prediction) -> tuple[set[Any], set[Any]]:
        predicted, gold = [(e["start"], e["end"], e["label"]) for e in prediction["entities"]], example.record.entities
        tokens[:] += counts.count_tokens([predicted], [gold], [example.record.text])
        return set(predicted), set(gold)

    scores = _matches(settings, (sides(*result) for result in results))
    return scores | {"token_f1": counts.precision_recall_f1(tokens)["f1"]}


def _triples(settings: Any, results: _Results) -> dict[str, Any]:
    def sides(example: Example, prediction: Prediction) -> tuple[set[Any], set[Any]]:
        predicted = {(t["subject"], t["object"], t["predicate"]) for t in prediction["triples"]}
        return predicted, {(t.subject, t.object, t.predicate) for t in example.record.triples}

    return _matches(settings, (sides(*result) for result in results))


def _matches(settings: Any, records: Iterable[tuple[set[Any], set[Any]]]) -> dict[str, Any]:
    labels = [*settings.labels, counts.OTHER]
    return counts.entity_scores(labels, np.array(counts.count_by_label(labels, records)))


def _classes(settings: Any, results: _Results) -> dict[str, Any]:
    if settings.kind == "regression":
        values = np.array([(prediction["label"], example.target) for example, prediction in results]).T
        return correlations(*values)
    labels, is_exact = [*map(str, settings.labels), counts.OTHER], []

    def sides(example: Example, prediction: Prediction) -> tuple[set[Any], set[Any]]:
        found = prediction["label"] if settings.kind == "multi_label" else [prediction["label"]]
        predicted, gold = {(str(label),) for label in found}, {(labels[number],) for number in example.target}
        is_exact.append(predicted == gold)
        return predicted, gold

    table = np.array(counts.count_by_label(labels, (sides(*result) for result in results)))
    seen = np.flatnonzero(table.any(0))
    scores = {"accuracy": np.mean(is_exact), "micro_f1": counts.precision_recall_f1(table.sum(1))["f1"]}
    scores["macro_f1"] = counts.precision_recall_f1(table)["f1"].sum() / max(len(seen), 1)
    return scores | {name: x for n in seen for name, x in counts.of_label(labels[n], table[:, n]).items()}


_SCORERS: dict[str, Callable[[Any, _Results], dict[str, Any]]] = {
    "ner": _entities,
    "relation": _triples,
    "classify": _classes,
}
