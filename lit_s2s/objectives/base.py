"""The interface of an objective, and the default one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from lit_s2s.nn.network import Batch, Network


class Objective(nn.Module):
    """``forward`` returns the loss summed over the batch's ``count`` terms; the task turns that into the step's mean.

    An objective moves to the task's device, but is not part of the task. So a module that it holds, such as a teacher,
    is neither trained nor saved.
    """

    def begin_step(self, network: Network, micro_batches: Sequence[Batch]) -> None:
        """Called before each optimizer step with this rank's micro-batches, for a loss over the whole step."""

    def forward(self, network: Network, batch: Batch) -> Tensor:
        """By default, the head's own loss."""
        return network.head.loss(network(batch), batch)


class WrappingObjective(Objective):
    """One that adds to another, whichever that is."""

    def __init__(self, inner: Objective) -> None:
        super().__init__()
        self.inner = inner

    def begin_step(self, network: Network, micro_batches: Sequence[Batch]) -> None:
        self.inner.begin_step(network, micro_batches)


@dataclass(frozen=True)
class RecordingNetwork(Network):
    """Keeps the hidden states and the scores of each pass, for an objective that wraps the one that asks for them."""

    hidden: list[Tensor] = field(default_factory=list)
    scores: list[Any] = field(default_factory=list)

    def score(self, hidden: Tensor, batch: Batch) -> Any:
        self.hidden.append(hidden)
        self.scores.append(super().score(hidden, batch))
        return self.scores[-1]
