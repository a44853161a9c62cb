"""LoRA (Hu et al., 2021) through peft: adapters on the linear layers of any backbone, whose own weights are frozen."""

import importlib.util
import zlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from lit_s2s.errors import InputError, suggest
from lit_s2s.schema import LoraSettings

_BASE = ".base_layer."  # peft puts it into the names of an adapted layer's own tensors


def check_installed() -> None:
    if not importlib.util.find_spec("peft"):
        raise InputError("LoRA needs peft. Install lit-s2s with its extra [lora].")


def has_adapters(backbone: nn.Module) -> bool:
    return any(_BASE in name for name, _ in backbone.named_parameters())


def add_adapters(backbone: Any, settings: LoraSettings) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    layers = nn.ModuleList(backbone.layers)
    linear = {name: x for name, x in layers.named_modules() if isinstance(x, nn.Linear) or _is_transposed(x)}
    known = sorted({name.rpartition(".")[2] for name in linear})
    targets = [settings.targets] if isinstance(settings.targets, str) else settings.targets or known
    for target in targets:
        if not any(name.endswith(f".{target}") for name in linear):
            raise InputError(f"`model.lora.targets` has {target}, which is no linear layer. {suggest(target, known)}")
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.scale * settings.rank,
        lora_dropout=settings.dropout,
        target_modules=targets,
        fan_in_fan_out=any(map(_is_transposed, linear.values())),
    )
    backbone.requires_grad_(False)
    inject_adapter_in_model(config, layers)


def merged(task: nn.Module, tensors: Mapping[str, Tensor], scale: float) -> dict[str, Tensor]:
    """The ``tensors`` of a task with adapters, as those of an equal model without."""
    result = without_adapters(tensors)
    for layer in (name.removesuffix(f"{_BASE}weight") for name in tensors if name.endswith(f"{_BASE}weight")):
        down, up = (tensors[f"{layer}.lora_{part}.default.weight"].cpu().float() for part in "AB")
        update, weight = scale * up @ down, result[f"{layer}.weight"].cpu()
        result[f"{layer}.weight"] = (weight + (update.T if task.get_submodule(layer).fan_in_fan_out else update)).to(
            weight
        )
    return result


def without_adapters(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.replace(_BASE, "."): tensor for name, tensor in tensors.items() if ".lora_" not in name}


def pretrained_weights(backbone: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    parameters = backbone.named_parameters(prefix, remove_duplicate=False)
    return {name: x.detach() for name, x in parameters if ".lora_" not in name}


def digest(tensors: Mapping[str, Tensor]) -> int:
    value = 0
    for tensor in tensors.values():
        value = zlib.crc32(tensor.float().contiguous().numpy(force=True).data, value)
    return value


def _is_transposed(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Conv1D"  # GPT-2's
