"""Scores of entities, against the gold spans as the file gave them."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_s2s.data.tags import Entity, Tag, find_runs, parse_tag
from lit_s2s.metrics.counts import OTHER, Spans, count_by_label, count_tokens, entity_scores, precision_recall_f1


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
        records = zip(map(self._entities, predictions), map(self._entities, references), strict=True)
        self.counts += self.counts.new_tensor(count_by_label(self.labels, records))

    def compute(self) -> dict[str, Tensor]:
        return entity_scores(self.labels, self.counts)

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
        self.counts += self.counts.new_tensor(count_tokens(predictions, references, texts))

    def compute(self) -> Tensor:
        return precision_recall_f1(self.counts)["f1"]
