"""R-Drop (Liang et al., 2021): run each batch twice with different dropout, and make the two predictions agree."""

from torch import Tensor

from lit_s2s.nn.network import Batch, Network
from lit_s2s.objectives.base import Objective, RecordingNetwork, WrappingObjective


class RDrop(WrappingObjective):
    """The mean of both passes' losses, plus ``weight / 4`` times the sum of the two KL divergences between them."""

    def __init__(self, inner: Objective, weight: float) -> None:
        super().__init__(inner)
        self.weight = weight

    def forward(self, network: Network, batch: Batch) -> Tensor:
        first, second = (RecordingNetwork(network.backbone, network.head) for _ in range(2))
        mean = (self.inner(first, batch) + self.inner(second, batch)) / 2
        return mean + self.weight / 4 * network.head.divergence(first.scores[0], second.scores[0], batch)
