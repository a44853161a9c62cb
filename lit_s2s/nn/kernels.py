"""Dropout and linear layers. On a GPU they are torch's own; all that we do for CPUs alone is here."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s import hardware

_OFFSETS = 1 << 22
_pools: dict[tuple[float, torch.dtype], Tensor] = {}


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    return x * _mask(x, rate) if x.is_cpu else F.dropout(x, rate)


def add_dropout(residual: Tensor, x: Tensor, rate: float) -> Tensor:
    return torch.addcmul(residual, x, _mask(x, rate)) if rate and x.is_cpu else residual + dropout(x, rate)


def _mask(x: Tensor, rate: float) -> Tensor:
    """A random window on one long row of independent draws. Drawing each mask anew takes a tenth of a CPU step."""
    pool = _pools.get((rate, x.dtype))
    if pool is None or len(pool) < x.numel() + _OFFSETS:  # a longer row begins with the same draws
        with torch.inference_mode(False):  # it outlives this call, and training will need it
            draws = torch.rand(x.numel() * 5 // 4 + _OFFSETS, generator=torch.Generator().manual_seed(0))
            pool = _pools[rate, x.dtype] = draws.ge_(rate).div_(1 - rate).to(x.dtype)
    return pool.narrow(0, int(torch.randint(_OFFSETS, ())), x.numel()).view(x.shape)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p * self.training)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch gives float32 products to MKL, which on AMD processors is the slower of its two libraries."""
    is_plain = x.is_cpu and x.dim() == 2 and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_plain and weight.numel() >= 1 << 18 and len(x) and hardware.HAS_ONEDNN and not torch.compiler.is_compiling():
        return _OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (wants_x, wants_weight, wants_bias) = context.saved_tensors, context.needs_input_grad
        return (
            slope @ weight if wants_x else None,
            slope.T @ x if wants_weight else None,
            slope.sum(0) if wants_bias else None,
        )
