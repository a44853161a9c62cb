"""Scores of entities, against the gold spans as the file gave them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_s2s.chinese import UNSPACED
from lit_s2s.data.tags import Entity, Tag, find_runs, parse_tag

Spans = Sequence[tuple[Any, Any, str]]  # start, end and label; or subject, object and predicate

OTHER = "(other)"
_TOKEN = re.compile(rf"(?:(?!{UNSPACED.pattern})\w)+|\S")


class EntityScores(Metric):
    """Precision, recall and F1 of exact ``(start, end, label)`` matches: micro, and as ``f1/LABEL`` by type.

    Args:
        labels: The types to report. Entities of any other type count too, under "(other)".
        mode: For sequences that are given as tags. "strict" ignores an entity that does not open with B- or S-;
            "lenient" takes it, as conlleval does.
        scheme: Under "BIOES" (or BMES, or BILOU), strict mode also ignores one that does not close with E-.
    """

    full_state_update = False
    higher_is_better = True
    counts: Tensor

    def __init__(
        self,
        labels: Sequence[str] = (),
        mode: Literal["strict", "lenient"] = "strict",
        scheme: Literal["BIO", "BIOES"] = "BIO",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.labels, self.mode, self.scheme = [*labels, OTHER], mode, scheme
        self.add_state("counts", torch.zeros(3, len(self.labels), dtype=torch.long), "sum")  # right, predicted, gold

    def update(self, predictions: Sequence[Spans | Sequence[str]], references: Sequence[Spans | Sequence[str]]) -> None:
        """Each item is one record's spans, or its tags."""
        column = {label: index for index, label in enumerate(self.labels)}
        counts = [[0] * len(self.labels) for _ in range(3)]
        for prediction, reference in zip(predictions, references, strict=True):
            predicted, gold = self._entities(prediction), self._entities(reference)
            for row, entities in zip(counts, (predicted & gold, predicted, gold), strict=True):
                for entity in entities:
                    row[column.get(entity.label, -1)] += 1
        self.counts += self.counts.new_tensor(counts)

    def compute(self) -> dict[str, Tensor]:
        scores = _scores(self.counts.sum(1))
        for label, counts in zip(self.labels, self.counts.T, strict=True):
            if label != OTHER or (counts.any() and len(self.labels) > 1):
                scores |= {f"{name}/{label}": x for name, x in {**_scores(counts), "support": counts[2]}.items()}
        return scores

    def _entities(self, items: Sequence[Any]) -> set[Entity]:
        if not items or not isinstance(items[0], str):
            return {Entity(*item) for item in items}
        runs = find_runs([parse_tag(tag) or Tag("S", tag) for tag in items])
        return {r.entity for r in runs if self.mode == "lenient" or (r.opened and (r.closed or self.scheme == "BIO"))}


class TokenF1(Metric):
    """Micro F1 of the B- and I- tags that spans give to tokens: Chinese characters, other words, and punctuation."""

    full_state_update = False
    higher_is_better = True
    counts: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", torch.zeros(3, dtype=torch.long), "sum")

    def update(self, predictions: Sequence[Spans], references: Sequence[Spans], texts: Sequence[str]) -> None:
        right = predicted = gold = 0
        for prediction, reference, text in zip(predictions, references, texts, strict=True):
            tokens = [match.span() for match in _TOKEN.finditer(text)]
            ours, theirs = set(_tags(prediction, tokens)), set(_tags(reference, tokens))
            right, predicted, gold = right + len(ours & theirs), predicted + len(ours), gold + len(theirs)
        self.counts += self.counts.new_tensor([right, predicted, gold])

    def compute(self) -> Tensor:
        return _scores(self.counts)["f1"]


def _tags(spans: Spans, tokens: Sequence[tuple[int, int]]) -> Iterable[tuple[int, bool, str]]:
    for start, end, label in spans:
        first = bisect_right(tokens, start, key=lambda token: token[1])
        for index in range(first, bisect_left(tokens, end, key=lambda token: token[0])):
            yield index, index == first, label


def _scores(counts: Tensor) -> dict[str, Tensor]:
    right, predicted, gold = counts
    return {
        "precision": right / predicted.clamp(min=1),
        "recall": right / gold.clamp(min=1),
        "f1": 2 * right / (predicted + gold).clamp(min=1),
    }
