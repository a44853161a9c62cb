"""Precision, recall and F1 from three counts: right, predicted and gold. They may be arrays or tensors. No torch."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence, Set
from typing import Any

from lit_s2s.chinese import UNSPACED

Spans = Sequence[tuple[Any, Any, str]]  # start, end and label; or subject, object and predicate

OTHER = "(other)"
_TOKEN = re.compile(rf"(?:(?!{UNSPACED.pattern})\w)+|\S")


def count_by_label(labels: Sequence[Any], records: Iterable[tuple[Set[Any], Set[Any]]]) -> list[list[int]]:
    """``[3, labels]``, from each record's predicted and gold tuples, which end in a label. The last takes any other."""
    column = {label: index for index, label in enumerate(labels)}
    counts = [[0] * len(labels) for _ in range(3)]
    for predicted, gold in records:
        for row, items in zip(counts, (predicted & gold, predicted, gold), strict=True):
            for item in items:
                row[column.get(item[-1], -1)] += 1
    return counts


def count_tokens(predictions: Sequence[Spans], references: Sequence[Spans], texts: Sequence[str]) -> list[int]:
    """Of the B- and I- tags that spans give to tokens: Chinese characters, other words, and punctuation."""
    right = predicted = gold = 0
    for prediction, reference, text in zip(predictions, references, texts, strict=True):
        tokens = [match.span() for match in _TOKEN.finditer(text)]
        ours, theirs = set(_tags(prediction, tokens)), set(_tags(reference, tokens))
        right, predicted, gold = right + len(ours & theirs), predicted + len(ours), gold + len(theirs)
    return [right, predicted, gold]


def precision_recall_f1(counts: Any) -> dict[str, Any]:
    right, predicted, gold = counts
    return {
        "precision": right / predicted.clip(min=1),
        "recall": right / gold.clip(min=1),
        "f1": 2 * right / (predicted + gold).clip(min=1),
    }


def of_label(label: str, counts: Any) -> dict[str, Any]:
    return {f"{name}/{label}": x for name, x in {**precision_recall_f1(counts), "support": counts[2]}.items()}


def entity_scores(labels: Sequence[str], counts: Any) -> dict[str, Any]:
    """Micro scores, and those of each label. ``labels`` end in ``OTHER``."""
    scores = precision_recall_f1(counts.sum(1))
    for label, own in zip(labels, counts.T, strict=True):
        if label != OTHER or (own.any() and len(labels) > 1):
            scores |= of_label(label, own)
    return scores


def _tags(spans: Spans, tokens: Sequence[tuple[int, int]]) -> Iterable[tuple[int, bool, str]]:
    for start, end, label in spans:
        first = bisect_right(tokens, start, key=lambda token: token[1])
        for index in range(first, bisect_left(tokens, end, key=lambda token: token[0])):
            yield index, index == first, label
