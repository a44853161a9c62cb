"""AdamW with a rate for each part of the model, warm-up and decay."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lit_s2s.errors import InputError
from lit_s2s.optim.settings import OptimSettings

Rated = tuple[Iterable[nn.Parameter], float]


def freeze(stages: Sequence[Sequence[nn.Parameter]], layers: int | None) -> None:
    """``stages`` are the embeddings and then each layer."""
    if layers is None:
        return
    if layers >= len(stages):
        raise InputError(f"optim.freeze_layers is {layers}, and the encoder has {len(stages) - 1} layers. Lower it.")
    for stage in stages[: layers + 1]:
        for parameter in stage:
            parameter.requires_grad_(False)


def build_optimizer(
    stages: Sequence[Sequence[nn.Parameter]], heads: Iterable[Rated], settings: OptimSettings, *, fused: bool
) -> AdamW:
    rated: list[Rated] = [(stage, settings.lr * settings.layer_decay**n) for n, stage in enumerate(reversed(stages))]
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameters, rate in [*rated, *heads]:
        for parameter in parameters:
            if parameter.requires_grad:  # biases and norms do not decay
                groups.setdefault((rate, settings.weight_decay * (parameter.dim() > 1)), []).append(parameter)
    optimizer = AdamW(
        [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        fused=fused or None,  # False would also rule out torch's foreach kernels
    )
    optimizer.register_load_state_dict_pre_hook(_keep_own_kernels)
    return optimizer


def _keep_own_kernels(optimizer: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint holds the choice of the machine that wrote it."""
    own = {"fused": optimizer.defaults["fused"]}
    return state | {"param_groups": [group | own for group in state["param_groups"]]}


def build_schedule(optimizer: AdamW, settings: OptimSettings, steps: float) -> LambdaLR:
    """One factor for all groups, so their ratios hold. A run with no known end does not decay."""
    if not 0 <= steps < math.inf:
        return LambdaLR(optimizer, partial(_factor, "constant", int(settings.warmup), 0))
    warmup = int(settings.warmup if settings.warmup >= 1 else settings.warmup * steps)
    return LambdaLR(optimizer, partial(_factor, settings.schedule, warmup, int(steps)))


def _factor(schedule: str, warmup: int, steps: int, step: int) -> float:
    if step < warmup:
        return (step + 1) / (warmup + 1)
    if schedule == "constant":
        return 1.0
    left = max(steps - step, 0) / max(steps - warmup, 1)
    return left if schedule == "linear" else (1 - math.cos(math.pi * left)) / 2
