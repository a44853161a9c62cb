"""The optimizer, with a learning rate for each part of the model, and its schedule."""

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lit_s2s.errors import InputError
from lit_s2s.nn.network import Network, ParamGroup
from lit_s2s.schema import OptimSettings
from lit_s2s.validation import build, import_target

_STEP_COUNTS = ("total_steps", "T_max", "num_training_steps")  # what schedulers call the length of a run


def freeze(stages: Sequence[Sequence[nn.Parameter]], layers: int | None) -> None:
    """``stages`` are the embeddings and then each layer."""
    if layers is None:
        return
    if layers >= len(stages):
        raise InputError(f"`optim.freeze_layers` is {layers}, and the encoder has {len(stages) - 1} layers. Lower it.")
    for stage in stages[: layers + 1]:
        for parameter in stage:
            parameter.requires_grad_(False)


def build_optimizer(task: nn.Module, network: Network, settings: OptimSettings, *, fused: bool) -> Optimizer:
    """Checkpoints store the optimizer's state by position, so the order of the groups must never change."""
    custom = settings.optimizer or {}
    rates = {name: custom[name] for name in ("lr", "weight_decay") if name in custom}
    settings = build(OptimSettings, vars(settings) | rates, "optim")
    layers, known = network.backbone.parameters_by_depth(), set(network.parts.parameters())
    parts: list[ParamGroup] = [(x, settings.lr * settings.layer_decay**n) for n, x in enumerate(reversed(layers))]
    parts += network.head.param_groups(settings)
    parts.append(([x for x in task.parameters() if x not in known], settings.lr))  # a subclass's own layers
    by_rates: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameters, lr in parts:
        for parameter in parameters:
            if parameter.requires_grad:
                decay = settings.weight_decay if parameter.dim() > 1 else 0.0  # biases and norms do not decay
                by_rates.setdefault((lr, decay), []).append(parameter)
    groups = [{"params": group, "lr": lr, "weight_decay": decay} for (lr, decay), group in by_rates.items()]
    if custom:
        return _instantiate(custom, "optim.optimizer", groups, {"lr": settings.lr})
    optimizer = AdamW(groups, fused=fused or None)  # False would also rule out torch's foreach kernels
    optimizer.register_load_state_dict_pre_hook(_keep_own_kernels)
    return optimizer


def _keep_own_kernels(optimizer: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """Whether the step is fused depends on this machine, not on the one that wrote the checkpoint."""
    own = {"fused": optimizer.defaults["fused"]}
    return state | {"param_groups": [group | own for group in state["param_groups"]]}


def build_scheduler(optimizer: Optimizer, settings: OptimSettings, steps: float) -> Any:
    """Ours has one factor for all groups, so their ratios hold. A run with no known end does not decay."""
    if settings.scheduler:
        return _instantiate(settings.scheduler, "optim.scheduler", optimizer, dict.fromkeys(_STEP_COUNTS, steps))
    if not 0 <= steps < math.inf:
        return LambdaLR(optimizer, partial(_factor, "constant", int(settings.warmup), 0))
    warmup = int(settings.warmup if settings.warmup >= 1 else settings.warmup * steps)
    return LambdaLR(optimizer, partial(_factor, settings.schedule, warmup, int(steps)))


def plans_for_run_length(scheduler: Mapping[str, Any]) -> bool:
    """Whether a user's scheduler is told the length of the run, which it then keeps in its state."""
    parameters = inspect.signature(import_target(scheduler.get("_target_"), "optim.scheduler._target_")).parameters
    return any(name in parameters and name not in scheduler for name in _STEP_COUNTS)


def _instantiate(config: Mapping[str, Any], key: str, first: Any, defaults: Mapping[str, Any]) -> Any:
    """Call the ``_target_`` with its arguments, and with those of the ``defaults`` that it takes."""
    target = import_target(config.get("_target_"), f"{key}._target_")
    arguments = {name: value for name, value in defaults.items() if name in inspect.signature(target).parameters}
    try:
        return target(first, **(arguments | {name: x for name, x in config.items() if not name.startswith("_")}))
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"`{key}` cannot be built ({error}). Check its arguments.") from None


def _factor(schedule: str, warmup: int, steps: int, step: int) -> float:
    if step < warmup:
        return (step + 1) / (warmup + 1)
    if schedule == "constant":
        return 1.0
    left = max(steps - step, 0) / max(steps - warmup, 1)
    return left if schedule == "linear" else (1 - math.cos(math.pi * left)) / 2
