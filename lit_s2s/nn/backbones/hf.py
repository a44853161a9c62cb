"""Models from transformers as backbones. They read a packed batch one padded block at a time."""

import logging
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lit_s2s import hub
from lit_s2s.errors import InputError
from lit_s2s.nn.backbones.attention import as_bias
from lit_s2s.nn.kernels import Dropout
from lit_s2s.nn.network import Backbone
from lit_s2s.nn.packing import Block, Packed, pack
from lit_s2s.nn.weights import mix_rows, no_weights
from lit_s2s.processing.base import Tokens
from lit_s2s.validation import check_names

_NAMES_CODE = re.compile("^_|_implementation|^auto_map$")  # settings through which a config could fetch and run code
# transformers reads a 2D mask on the host, which waits for the GPU. These take a finished 4D mask as it is.
TAKES_4D_MASK = ("albert", "bart", "distilbert", "electra", "ernie", "mt5", "roberta", "t5", "xlm-roberta")


class TransformersModel(nn.Module, Backbone):
    """An encoder, and the base of the generators. The weights are in ``folder``, or else random."""

    auto_class: ClassVar[str] = "AutoModel"
    pooling_position = 0

    def __init__(self, architecture: str, settings: Mapping[str, Any], folder: Path | None) -> None:
        import transformers

        super().__init__()
        auto_class = getattr(transformers, self.auto_class)
        try:
            plain = {name: value for name, value in settings.items() if not _NAMES_CODE.search(name)}
            config = transformers.CONFIG_MAPPING[architecture].from_dict(plain)
            self.model = (
                _load(auto_class, config, folder) if folder else auto_class.from_config(config, dtype="float32")
            )
        except InputError:
            raise
        except Exception as error:  # transformers has error classes of its own for settings that do not fit together
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"transformers cannot build this {architecture} ({cause}). Check `model.config`."
            ) from error
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None  # it would get no gradient, which DDP refuses
        _use_fused_kernels(self.model)
        self.architecture = architecture
        self.hidden_size: int = config.hidden_size
        self.dropout_rate = getattr(config, "hidden_dropout_prob", 0.0)
        self.has_segments = self.auto_class == "AutoModel" and getattr(config, "type_vocab_size", 0) > 1
        self.layers = list(_layers(self.model))

    def pack(self, inputs: Sequence[Tokens], *, single_forward: bool = False) -> Packed:
        return pack(inputs, "one block" if single_forward else self.blocking)

    def checkpoint_activations(self) -> None:
        if not self.model.supports_gradient_checkpointing:
            raise InputError(
                f"{self.architecture} cannot recompute activations. Leave `model.activation_checkpointing` off."
            )
        renamed = getattr(self.model, "activation_checkpointing_enable", None)  # midway through transformers 5
        (renamed or self.model.gradient_checkpointing_enable)({"use_reentrant": False})

    def use_eager_attention(self) -> None:
        self.model.set_attn_implementation("eager")

    def encode(self, packed: Packed) -> Tensor:
        return self.encode_with_states(packed, all_layers=False)[0]

    def hidden_states(self, packed: Packed, all_layers: bool) -> list[Tensor]:
        outputs = [self.base_model()(**inputs, output_hidden_states=all_layers) for inputs in self.block_inputs(packed)]
        return repacked([x.hidden_states if all_layers else [x.last_hidden_state] for x in outputs], packed)

    def base_model(self) -> nn.Module:
        return self.model.base_model

    def block_inputs(self, packed: Packed) -> Iterator[dict[str, Any]]:
        rows = {"input_ids": packed.ids}
        if packed.embedding_perturbation is not None:
            rows = {"inputs_embeds": self.model.get_input_embeddings()(packed.ids) + packed.embedding_perturbation}
        if self.has_segments:
            rows["token_type_ids"] = packed.segments
        sizes = [block.attention_mask.numel() for block in packed.blocks]
        parts = {name: values.index_select(0, packed.to_blocks).split(sizes) for name, values in rows.items()}
        for number, block in enumerate(packed.blocks):
            inputs = {name: part[number].unflatten(0, block.attention_mask.shape) for name, part in parts.items()}
            yield {**inputs, "attention_mask": self._mask(block)}

    def _mask(self, block: Block) -> Tensor | None:
        if self.architecture not in TAKES_4D_MASK:
            return block.attention_mask.long()
        return as_bias(block.attention_mask[:, None, None], self.word_embeddings.dtype) if block.has_padding else None

    @property
    def word_embeddings(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    def revise_vocabulary(self, origins: Sequence[Sequence[int]]) -> None:
        """Give id ``n`` the mean of the rows ``origins[n]``. In place, because resizing by transformers ties again."""
        output = self.model.get_output_embeddings()
        tables = [self.word_embeddings, *(() if output is None else output.parameters())]
        for table in dict.fromkeys(tables):
            table.data = mix_rows(table.data, origins)
        if hasattr(self.model, "final_logits_bias"):
            self.model.final_logits_bias = mix_rows(self.model.final_logits_bias[0], origins)[None]
        self.model.config.vocab_size = len(origins)

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        """A parameter outside the layers goes with the layer before it."""
        depth_of = {p: depth for depth, layer in enumerate(self.layers, 1) for p in layer.parameters()}
        stages: list[list[nn.Parameter]] = [[] for _ in range(max(depth_of.values(), default=0) + 1)]
        depth = 0
        for parameter in self.parameters():
            depth = depth_of.get(parameter, depth)
            stages[depth].append(parameter)
        return stages

    def saved_config(self) -> dict[str, Any]:
        return {name: value for name, value in self.model.config.to_dict().items() if not name.startswith("_")}


def repacked(by_block: Sequence[Sequence[Tensor]], packed: Packed) -> list[Tensor]:
    """Each block's ``[sequences, length, hidden]`` states of each layer, as ``[tokens, hidden]`` for each layer."""
    layers = (torch.cat([x.flatten(0, 1) for x in layer]) for layer in zip(*by_block, strict=True))
    return [layer.index_select(0, packed.from_blocks) for layer in layers]


def is_saved_config(settings: Mapping[str, Any]) -> bool:
    """Whether these are a whole config, with whatever its publisher added, and not a user's few changes."""
    return "transformers_version" in settings


def merged_settings(architecture: str, stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The checkpoint's settings with the user's overrides, which may use the model's own names or the common ones."""
    from transformers import CONFIG_MAPPING

    default = CONFIG_MAPPING[architecture]()
    if not is_saved_config(overrides):
        check_names(
            overrides, [*default.to_dict(), *default.attribute_map, *stored, "decoder_start_token_id"], "model.config"
        )
    return {default.attribute_map.get(name, name): value for name, value in [*stored.items(), *overrides.items()]}


def _use_fused_kernels(model: nn.Module) -> None:
    """GPT-2 and mT5 compute GELU in eight operations, and store half of the results for the backward pass."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child).__name__ == "NewGELUActivation":
                setattr(module, name, nn.GELU("tanh"))
            elif type(child) is nn.Dropout:
                setattr(module, name, Dropout(child.p))


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _layers(child)


@contextmanager
def _no_loading_report() -> Iterator[None]:
    """transformers warns of heads that we drop and of weights that we untie. ``_load`` checks what matters."""
    logger = logging.getLogger("transformers.modeling_utils")

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger.addFilter(is_error)
    try:
        yield
    finally:
        logger.removeFilter(is_error)


def _load(auto_class: Any, config: Any, folder: Path) -> Any:
    from safetensors import SafetensorError

    try:
        with _no_loading_report():
            model, report = auto_class.from_pretrained(
                folder, config=config, dtype="float32", output_loading_info=True, ignore_mismatched_sizes=True
            )
    except (OSError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        files = sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
        hub.refuse_lfs_pointers(*files)
        if not files:
            raise no_weights(folder) from None
        cause = "they hold objects other than tensors" if isinstance(error, pickle.UnpicklingError) else error
        raise InputError(f"the weights cannot be read ({cause}). Fetch them again.", folder) from None
    faulty = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    if faulty := sorted(name for name in faulty if not name.startswith("pooler.")):
        raise InputError(
            f"the tensor {faulty[0]} is missing or has another shape. Check that the weights are whole, and that "
            "config.json and `model.config` describe them.",
            folder,
        )
    return model
