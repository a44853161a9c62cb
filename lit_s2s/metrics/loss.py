"""Loss for each scored token."""

import torch
from torch import Tensor
from torchmetrics import Metric


class MeanLoss(Metric):
    """Total loss over total count, never a mean of means. Updating does not wait for the device."""

    full_state_update = False
    total: Tensor
    tokens: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.tensor(0.0), "sum")
        self.add_state("tokens", torch.tensor(0), "sum")

    def update(self, total: Tensor | float, tokens: int) -> None:
        self.total += total
        self.tokens += tokens

    def compute(self) -> Tensor:
        return self.total / self.tokens.clamp(min=1)
