"""LoRA in a task. A model folder gets merged weights, and a checkpoint only the tensors that train."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from lit_s2s.errors import InputError
from lit_s2s.nn.backbones import lora
from lit_s2s.schema import Config, LoraSettings
from lit_s2s.validation import build

_STATES = ("state_dict", "current_model_state")  # weight averaging adds the second


class Lora:
    def __init__(self, settings: Config) -> None:
        lora.check_installed()
        self.settings = build(LoraSettings, settings, "model.lora")
        self._digest: int | None = None  # of the pretrained weights, before they are cast or sharded

    def adapt(self, backbone: Any) -> None:
        if not lora.has_adapters(backbone):
            lora.add_adapters(backbone, self.settings)
            self._digest = lora.digest(lora.pretrained_weights(backbone))

    def merged(self, task: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return lora.merged(task, tensors, self.settings.scale)

    def drop_pretrained(self, task: Any, checkpoint: dict[str, Any]) -> None:
        pretrained = lora.pretrained_weights(task.backbone, "backbone")
        for key in checkpoint.keys() & _STATES:
            checkpoint[key] = {name: tensor for name, tensor in checkpoint[key].items() if name not in pretrained}
        checkpoint["lit_s2s"]["pretrained_digest"] = self._digest

    def restore_pretrained(self, task: Any, checkpoint: dict[str, Any]) -> None:
        if checkpoint["lit_s2s"].get("pretrained_digest") != self._digest:
            raise InputError(
                "This checkpoint has no adapters for these pretrained weights. A LoRA checkpoint holds only what "
                "trains, so give the `model.pretrained` and `model.lora` that its run began with."
            )
        for key in checkpoint.keys() & _STATES:
            checkpoint[key] = lora.pretrained_weights(task.backbone, "backbone") | checkpoint[key]
