"""What all evaluators share: the loss, the count, and the analysis of errors."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric, SumMetric

from lit_s2s.decoding.predict import decode_in_sections, predict_batch
from lit_s2s.distributed import all_gather_objects
from lit_s2s.evaluation.analysis import ErrorAnalysis, combine
from lit_s2s.evaluation.comparing import COMPARERS
from lit_s2s.evaluation.results import Comparison, Evaluation
from lit_s2s.metrics.loss import MeanLoss
from lit_s2s.nn.network import Batch, Network
from lit_s2s.processing.base import Processor
from lit_s2s.processing.sections import needs_sections
from lit_s2s.processing.spec import ModelSpec


class Evaluator(nn.Module, ABC):
    metric_names: tuple[str, ...]  # the first defines "best"

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__()
        self.spec, self.loss, self.count, self.analysis = spec, MeanLoss(), SumMetric(), ErrorAnalysis()

    def keep_all_errors(self) -> None:
        """For the next evaluation."""
        self.analysis = ErrorAnalysis(keeps_all=True)

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> None:
        """``scores`` are the head's, or None if it has read a text in sections."""

    def compare(self, batch: Batch, predictions: list[Any]) -> Iterable[Comparison]:
        """Is called after ``update_metrics``."""
        pairs = zip(batch.examples, predictions, strict=True)
        return (COMPARERS[self.spec.task](self.spec.settings, *pair) for pair in pairs)

    @abstractmethod
    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        """The scores over all ranks. Notes go into ``result``."""

    def diagnose(self, scores: Mapping[str, float]) -> str | None:
        """What a run should say if these are its best scores."""
        return None

    def update(self, network: Network, processor: Processor[Any], batch: Batch) -> None:
        if needs_sections(processor, batch.examples):
            outputs, loss = decode_in_sections(network, processor, batch)
            scores, predictions = None, processor.predictions(batch.examples, outputs)
        else:
            scores = network(batch)
            predictions, loss = predict_batch(network, processor, batch, scores), network.head.loss(scores, batch)
        self.update_metrics(network.head, batch, scores, predictions)
        self.add(batch, loss, self.compare(batch, predictions))

    def add(self, batch: Batch, loss: Tensor, comparisons: Iterable[Comparison]) -> None:
        self.loss.update(loss, batch.count)
        self.count.update(len(batch.examples))
        self.analysis.add(comparisons)

    def finish(self) -> Evaluation:
        """The result over all ranks. It resets the metrics."""
        result, self.analysis = combine(self.spec, all_gather_objects(self.analysis)), ErrorAnalysis()
        with warnings.catch_warnings(), torch.inference_mode(False):  # a later fit could not update inference tensors
            warnings.filterwarnings("ignore", "The ``compute`` method")  # a rank that had no records still takes part
            scores = {"count": self.count.compute().long(), "loss": self.loss.compute(), **self.compute_metrics(result)}
            result.scores = {name: value.item() for name, value in scores.items()}
            for metric in self.modules():
                if isinstance(metric, Metric):
                    metric.reset()
        return result


def predicts_too_little(recall: float, precision: float, what: str, setting: str = "") -> str | None:
    """A model that has not learned enough answers "none" to nearly everything, which its loss does not show."""
    if recall >= max(0.05, precision / 4):
        return None
    return (
        f"The model finds almost nothing: {recall:.1%} of the validation {what}. Give it more steps: raise "
        f"`trainer.max_epochs`, or lower `data.batch_size`.{f' Or lower `{setting}`.' if setting else ''}"
    )
