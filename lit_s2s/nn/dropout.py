"""Dropout that is quick on CPUs too."""

import torch
import torch.nn.functional as F
from torch import Tensor


def dropout(x: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return x
    if x.device.type != "cpu":
        return F.dropout(x, rate)
    # The CPU kernel draws one random number for each element, on one thread. One 64-bit draw serves four.
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= round(rate * 2**16) - 2**15
    return x * kept.to(x.dtype).mul_(1 / (1 - rate))
