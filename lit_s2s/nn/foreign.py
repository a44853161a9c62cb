"""Any transformers encoder behind the interface of ours. It sees a batch as its few length-bucketed blocks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lit_s2s.errors import InputError
from lit_s2s.nn.packing import Packed
from lit_s2s.settings import check_names


class TransformersEncoder(nn.Module):
    def __init__(self, config: Any, folder: Path | None, tokens: int) -> None:
        """Take the weights in ``folder``, or random ones, and make room for ``tokens`` ids."""
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_config(config, dtype=torch.float32) if folder is None else _load(config, folder)
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None  # it would get no gradient, which DDP refuses
        if tokens > config.vocab_size:
            self.model.resize_token_embeddings(tokens)
        self.architecture: str = config.model_type
        self.hidden_size: int = config.hidden_size
        # RoBERTa and its kin number their positions from after the padding id.
        table = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        reserved = 0 if getattr(table, "padding_idx", None) is None else config.pad_token_id + 1
        limit = getattr(config, "max_position_embeddings", None)
        self.max_length: int | None = limit and limit - reserved

    @staticmethod
    def configure(architecture: str, stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> Any:
        from transformers import AutoConfig
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as ENCODERS

        default = AutoConfig.for_model(architecture) if architecture in ENCODERS else None
        if default is None or default.is_encoder_decoder:
            raise InputError(f"{architecture} is not an encoder. Choose one such as BERT, XLM-R or ELECTRA.")
        check_names(overrides, [*default.to_dict(), *default.attribute_map], "model.config")
        return type(default).from_dict({**stored, **overrides})

    def encode(self, packed: Packed) -> Tensor:
        return self.states(packed, every=False)[-1].index_select(0, packed.wanted)

    def states(self, packed: Packed, every: bool) -> list[Tensor]:
        words = self.model.get_input_embeddings()(packed.ids)
        words = words if packed.nudge is None else words + packed.nudge
        parts = words.index_select(0, packed.to_blocks).split([block.visible.numel() for block in packed.blocks])
        by_block = []
        for block, part in zip(packed.blocks, parts, strict=True):
            vectors, mask = part.unflatten(0, block.visible.shape), block.visible.long()
            output = self.model(inputs_embeds=vectors, attention_mask=mask, output_hidden_states=every)
            by_block.append([x.flatten(0, 1) for x in (output.hidden_states if every else [output.last_hidden_state])])
        return [torch.cat(stage).index_select(0, packed.from_blocks) for stage in zip(*by_block, strict=True)]

    @property
    def word_vectors(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    def stages(self) -> list[list[nn.Parameter]]:
        """The parameters by depth. Those outside the list of layers go with the stage before them."""
        lists = [module for module in self.model.modules() if isinstance(module, nn.ModuleList)]
        layers = max(lists, key=len, default=nn.ModuleList())
        depth_of = {parameter: depth for depth, layer in enumerate(layers, 1) for parameter in layer.parameters()}
        stages: list[list[nn.Parameter]] = [[] for _ in range(len(layers) + 1)]
        depth = 0
        for parameter in self.parameters():
            depth = depth_of.get(parameter, depth)
            stages[depth].append(parameter)
        return stages

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.model.config.to_dict().items() if not name.startswith("_")}


def _load(config: Any, folder: Path) -> Any:
    from safetensors import SafetensorError
    from transformers import AutoModel

    try:
        model, report = AutoModel.from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"the weights cannot be read ({error}). Fetch them again.", folder) from None
    faulty = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    if faulty := sorted(name for name in faulty if not name.startswith("pooler.")):
        raise InputError(
            f"the tensor {faulty[0]} is missing or has another shape. Check that the weights are whole, and that "
            "config.json and model.config describe them.",
            folder,
        )
    return model
