"""What all evaluators share: the loss, the count, and the worst examples."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric, SumMetric

from lit_s2s.decoding.predict import decode_in_sections, predict_batch
from lit_s2s.distributed import all_gather_objects
from lit_s2s.metrics.loss import MeanLoss
from lit_s2s.nn.network import Batch, Network
from lit_s2s.processing.base import Processor
from lit_s2s.processing.sections import needs_sections
from lit_s2s.processing.spec import ModelSpec

MAX_SHOWN = 400  # characters in a segment, and segments in a line
_WORST_KEPT = 20


class TextSegment(NamedTuple):
    """A piece of a user's text or of a prediction, perhaps marked as an entity."""

    text: str
    verdict: Literal["", "right", "wrong"] = ""
    label: str = ""


class ErrorExample(NamedTuple):
    severity: float  # 0 if nothing is wrong
    place: str
    remark: str
    lines: dict[str, list[TextSegment]]  # by caption


@dataclass
class Evaluation:
    scores: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # how the scores were counted
    tables: dict[str, list[list[str | int]]] = field(default_factory=dict)  # the first row and column are headings
    worst: list[ErrorExample] = field(default_factory=list)


class Evaluator(nn.Module, ABC):
    metric_names: tuple[str, ...]  # the first defines "best"

    def __init__(self, spec: ModelSpec[Any]) -> None:
        super().__init__()
        self.loss, self.count = MeanLoss(), SumMetric()
        self._worst: list[ErrorExample] = []

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> Iterable[ErrorExample]:
        """Returns an entry for each record. ``scores`` are the head's, or None if it has read a text in sections."""
        return ()

    @abstractmethod
    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        """The scores over all ranks. Notes and tables go into ``result``."""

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
        self.add(batch, loss, self.update_metrics(network.head, batch, scores, predictions))

    def add(self, batch: Batch, loss: Tensor, errors: Iterable[ErrorExample]) -> None:
        self.loss.update(loss, batch.count)
        self.count.update(len(batch.examples))
        self._worst = _worst([*self._worst, *errors])

    def finish(self) -> Evaluation:
        """The result over all ranks. It resets the metrics."""
        result = Evaluation(worst=_worst(error for errors in all_gather_objects(self._worst) for error in errors))
        with warnings.catch_warnings(), torch.inference_mode(False):  # a later fit could not update inference tensors
            warnings.filterwarnings("ignore", "The ``compute`` method")  # a rank that had no records still takes part
            scores = {"count": self.count.compute().long(), "loss": self.loss.compute(), **self.compute_metrics(result)}
            result.scores, self._worst = {name: value.item() for name, value in scores.items()}, []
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


def plain(text: str) -> list[TextSegment]:
    return [TextSegment(text if len(text) <= MAX_SHOWN else f"{text[: MAX_SHOWN // 2]} … {text[-MAX_SHOWN // 2 :]}")]


def _worst(errors: Iterable[ErrorExample]) -> list[ErrorExample]:
    return sorted((e for e in errors if e.severity > 0), key=lambda e: (-e.severity, e.place))[:_WORST_KEPT]
