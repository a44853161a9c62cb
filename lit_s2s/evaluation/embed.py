"""Spearman's correlation of scored pairs; retrieval among pairs that match."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_s2s.distributed import all_gather_objects, is_writer
from lit_s2s.evaluation.base import Evaluator
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.evaluation.similarity import score_pairs
from lit_s2s.nn.network import Batch, Network
from lit_s2s.processing.base import Processor
from lit_s2s.processing.spec import ModelSpec

_METRICS = {"spearman": ("spearman", "pearson"), "mrr": ("mrr", "recall_at_1"), "loss": ("loss",)}


class EmbedEvaluator(Evaluator):
    """The loss compares the pairs of one evaluation batch, and the scores those of the whole data set."""

    metric_names = _METRICS["spearman"] + _METRICS["mrr"]  # until the validation data is known

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__(spec)
        self.metric_names = _METRICS[getattr(spec.settings, "metric", "mrr") or "loss"]
        self.pairs: list[tuple[Any, np.ndarray]] = []  # each record with its vectors
        self.scores: dict[str, float] = {}

    def update(self, network: Network, processor: Processor[Any], batch: Batch) -> None:
        scores = network(batch)
        self.pairs += zip(batch.records, network.head.decode(scores, batch), strict=True)
        self.add(batch, network.head.loss(scores, batch), ())

    def finish(self) -> Evaluation:
        pairs = sorted((pair for shard in all_gather_objects(self.pairs) for pair in shard), key=lambda x: x[0].place)
        records, vectors = zip(*pairs, strict=True)
        self.pairs, (self.scores, comparisons) = [], score_pairs(records, np.stack(vectors))
        if is_writer():  # every rank has all of them
            self.analysis.add(comparisons)
        return super().finish()

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in self.scores.items()}

    def diagnose(self, scores: Mapping[str, float]) -> str | None:
        if scores and not scores.keys() - {"count", "loss"}:
            return "Single texts do not show how good the vectors are. To find out, give some pairs as `data.val`."
        return None
