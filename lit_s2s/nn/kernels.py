"""Dropout and linear layers that are faster on a CPU. On a GPU they are torch's own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s import compat, hardware

_OFFSETS = 1 << 22
_pools: dict[tuple[float, torch.dtype], Tensor] = {}


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    if not (rate and training):
        return x
    return x * _mask(x, rate) if _uses_pool(x) else F.dropout(x, rate)


def add_dropout(residual: Tensor, x: Tensor, rate: float) -> Tensor:
    return torch.addcmul(residual, x, _mask(x, rate)) if rate and _uses_pool(x) else residual + dropout(x, rate)


def _uses_pool(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def _mask(x: Tensor, rate: float) -> Tensor:
    """A random slice of one long mask that is drawn once, because drawing random numbers is slow on a CPU."""
    pool = _pools.get((rate, x.dtype))
    if pool is None or len(pool) < x.numel() + _OFFSETS:  # a longer mask begins with the same values
        with torch.inference_mode(False):  # it outlives this call, and training will need it
            draws = torch.rand(x.numel() * 5 // 4 + _OFFSETS, generator=torch.Generator().manual_seed(0))
            pool = _pools[rate, x.dtype] = draws.ge_(rate).div_(1 - rate).to(x.dtype)
    return pool.narrow(0, int(torch.randint(_OFFSETS, ())), x.numel()).view(x.shape)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_plain = x.dim() == 2 and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    can_use_onednn = is_plain and suits_onednn(weight) and not torch.compiler.is_compiling()
    if can_use_onednn and len(x) and hardware.onednn_beats_mkl(len(x)):
        return _OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def suits_onednn(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= 1 << 18 and hardware.HAS_ONEDNN


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return compat.onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_x, needs_weight, needs_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            grad_output @ weight if needs_x else None,
            grad_output.T @ x if needs_weight else None,
            grad_output.sum(0) if needs_bias else None,
        )
