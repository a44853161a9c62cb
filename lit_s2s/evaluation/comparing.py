"""Compares one record's prediction with its gold, in each task. No torch."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import Any

from lit_s2s.data.record import Record
from lit_s2s.data.records.relation import Triple
from lit_s2s.data.tags import Entity
from lit_s2s.evaluation.results import MAX_SHOWN, Comparison, TextSegment, plain
from lit_s2s.metrics.counts import OTHER
from lit_s2s.processing.base import Example, Prediction
from lit_s2s.processing.classify import label_text

ENTITY_ERRORS = ("boundary", "type", "missed", "spurious")


def compare_entities(settings: Any, example: Example, prediction: Prediction) -> Comparison:
    text, gold = example.record.text, set(example.record.entities)
    scores = {Entity(e["start"], e["end"], e["label"]): e["score"] for e in prediction["entities"]}
    missing, extra = gold - scores.keys(), scores.keys() - gold
    errors = list(entity_errors(missing, extra))
    remark = ", ".join(f"{count} {kind}" for kind, count in Counter(kind for _, kind in errors).items())
    lines = {"Gold": _highlighted(text, gold, missing), "Predicted": _highlighted(text, scores, extra)}
    golds = [entity._asdict() | {"text": text[entity.start : entity.end]} for entity in sorted(gold)]
    row = error_row(
        example.record, golds, prediction["entities"], score=max(map(scores.__getitem__, extra), default=None)
    )
    row["errors"] = "; ".join(f"{kind}: {text[entity.start : entity.end]}" for entity, kind in errors)
    counted = [(entity.label, kind) for entity, kind in errors]
    return Comparison(len(missing) + len(extra), str(example.record.place), remark, lines, row, counted)


def entity_errors(missing: Collection[Entity], extra: Collection[Entity]) -> Iterator[tuple[Entity, str]]:
    """Each gold entity that was not found, with the reason; then each wrong one that overlaps none of those."""
    spans = {entity[:2] for entity in extra}
    for entity, overlaps in _overlapping(missing, extra):
        yield entity, "type" if entity[:2] in spans else "boundary" if overlaps else "missed"
    yield from ((entity, "spurious") for entity, overlaps in _overlapping(extra, missing) if not overlaps)


def compare_triples(settings: Any, example: Example, prediction: Prediction) -> Comparison:
    record, predicted = example.record, [Triple(**triple) for triple in prediction["triples"]]
    missing, extra = set(record.triples) - set(predicted), set(predicted) - set(record.triples)
    lines = {"Text": plain(record.text), "Gold": _listed(record.triples, missing)}
    lines["Predicted"], remark = _listed(predicted, extra), f"{len(missing)} missed, {len(extra)} spurious"
    row = error_row(
        example.record, [triple._asdict() for triple in record.triples], prediction["triples"], errors=remark
    )
    return Comparison(len(missing) + len(extra), str(record.place), remark, lines, row)


def compare_classes(settings: Any, example: Example, prediction: Prediction) -> Comparison:
    record, label, score = example.record, prediction["label"], prediction["score"]
    lines = dict(zip(("Text", "Pair"), map(plain, record.inputs), strict=False))
    lines |= {"Gold": [TextSegment(label_text(record.label))], "Predicted": [TextSegment(label_text(label), "wrong")]}
    shown = str(record.place), f"score {label_text(score)}", lines
    if settings.kind == "regression":
        error = round(abs(label - example.target), 4)
        return Comparison(error, *shown, error_row(example.record, example.target, label, error=error))
    gold = {str(settings.labels[n]) if n < len(settings.labels) else OTHER for n in example.target}
    scores = dict(zip(map(str, label), score, strict=True)) if settings.kind == "multi_label" else {str(label): score}
    severity = sum(1 + scores.get(name, 0) for name in scores.keys() ^ gold)  # more, the surer the model is
    row = error_row(
        example.record, record.label, label, score=max(map(scores.__getitem__, scores.keys() - gold), default=None)
    )
    return Comparison(severity, *shown, row, [(min(gold), str(label))] if settings.kind == "single_label" else [])


def compare_texts(example: Example, prediction: Prediction, rouge_l: float) -> Comparison:
    record, text = example.record, prediction["prediction"]
    lines = {"Source": plain(record.source), "Reference": plain(record.target), "Predicted": plain(text)}
    row = error_row(example.record, record.target, text, rougeL=round(rouge_l, 4))
    return Comparison(1 - rouge_l, str(record.place), f"ROUGE-L {rouge_l:.2f}", lines, row)


def error_row(record: Record, gold: Any, predicted: Any, **measures: Any) -> dict[str, Any]:
    own = {**record.place._asdict(), **record.input_fields(), "gold": gold, "predicted": predicted, **measures}
    return own | {name: value for name, value in record.extra.items() if name not in own}


def _overlapping(entities: Collection[Entity], others: Collection[Entity]) -> Iterator[tuple[Entity, bool]]:
    """Each entity, and whether it shares a character with any of the others."""
    starts = [other.start for other in sorted(others)]
    furthest_ends = list(accumulate((other.end for other in sorted(others)), max, initial=0))
    return ((entity, furthest_ends[bisect_left(starts, entity.end)] > entity.start) for entity in sorted(entities))


def _highlighted(text: str, entities: Collection[Entity], wrong: Collection[Entity]) -> list[TextSegment]:
    """The text with its entities marked. One that overlaps an earlier one is repeated after it, in brackets."""
    segments, position = [], 0
    for entity in sorted(entities, key=lambda entity: (entity.start, -entity.end, entity.label))[:MAX_SHOWN]:
        start, end, label = entity
        marked = TextSegment(text[start:end], "wrong" if entity in wrong else "right", label)
        segments += [*plain(text[position:start]), marked] if start >= position else [*plain("("), marked, *plain(")")]
        position = max(position, end)
    segments += plain(text[position:])
    return segments if len(segments) <= MAX_SHOWN else [*segments[:MAX_SHOWN], TextSegment(" …")]


def _listed(triples: list[Triple], wrong: Collection[Triple]) -> list[TextSegment]:
    marked = (TextSegment(" / ".join(triple), "wrong" if triple in wrong else "right") for triple in triples[:40])
    return [segment for mark in marked for segment in (TextSegment("\n"), mark)][1:]


COMPARERS = {"ner": compare_entities, "relation": compare_triples, "classify": compare_classes}
