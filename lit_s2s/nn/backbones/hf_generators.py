"""Causal and encoder-decoder models from transformers, run up to their output layer."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_s2s.errors import InputError
from lit_s2s.nn.backbones.attention import as_bias
from lit_s2s.nn.backbones.hf import TransformersModel, repacked
from lit_s2s.nn.lm_loss import OutputLayer
from lit_s2s.nn.packing import Packed, concatenate
from lit_s2s.processing.base import Tokens

TAKES_EMPTY_CACHE = ("gpt2", "llama", "qwen2", "qwen3")

_captured: ContextVar[list[Tensor] | None] = ContextVar("captured", default=None)  # each thread has its own


def _capture_input(layer: nn.Module, arguments: tuple[Tensor]) -> Tensor | None:
    """Inside ``Generator.features``, takes the output layer's input and leaves it no position to compute."""
    if (captured := _captured.get()) is None:
        return None
    captured.append(arguments[0])
    return arguments[0][:, :0]


class Generator(TransformersModel):
    def __init__(self, architecture: str, settings: Mapping[str, Any], folder: Path | None) -> None:
        super().__init__(architecture, settings, folder)
        if "scale_decoder_outputs" in settings:  # T5's config would derive it from the tying, and we may have untied
            self.model.config.scale_decoder_outputs = settings["scale_decoder_outputs"]
        # transformers ties T5 and mT5 whatever the config says, unless a file holds two different tensors.
        if self._is_tied() and not settings.get("tie_word_embeddings", architecture != "mt5"):
            start = self.word_embeddings.detach() * (1 if folder else self.hidden_size**-0.5)
            self.model.get_output_embeddings().weight = nn.Parameter(start)
        self.model.get_output_embeddings().register_forward_pre_hook(_capture_input)
        self._check_output_layer()
        arguments = inspect.signature(self.model.forward).parameters
        self.takes_positions = "position_ids" in arguments
        self.cache_argument = "cache" if "cache" in arguments else "past_key_values"  # transformers 5 renames it midway

    def features(self, **inputs: Any) -> tuple[Tensor, Any]:
        """What the output layer would read, ``[batch, length, features]``, and the rest of the model's output."""
        token = _captured.set(captured := list[Tensor]())
        try:
            output = self.model(**inputs)
        finally:
            _captured.reset(token)
        return captured[0], output

    def encode(self, packed: Packed) -> Tensor:
        return self._run(packed)[0]

    def encode_with_states(self, packed: Packed, all_layers: bool) -> tuple[Tensor, list[Tensor]]:
        features, outputs = self._run(packed, output_hidden_states=True)
        name = "encoder_hidden_states" if self.model.config.is_encoder_decoder else "hidden_states"
        return features, repacked([output[name] if all_layers else output[name][-1:] for output in outputs], packed)

    def _run(self, packed: Packed, **options: Any) -> tuple[Tensor, Sequence[Any]]:
        """The output layer's input at the output positions, and the model's output for each block."""
        blocks, rows = self._model_inputs(packed)
        features, outputs = zip(*(self.features(**block, **options, use_cache=False) for block in blocks), strict=True)
        return torch.cat([x.flatten(0, 1) for x in features]).index_select(0, rows), outputs

    def _model_inputs(self, packed: Any) -> tuple[Iterable[dict[str, Any]], Tensor]:
        """Each block's arguments, and the rows of the concatenated results that are output positions."""
        raise NotImplementedError

    def output_layer(self) -> OutputLayer:
        layer, config = self.model.get_output_embeddings(), self.model.config
        bias = self.model.final_logits_bias[0] if hasattr(self.model, "final_logits_bias") else layer.bias
        if cap := getattr(config, "final_logit_softcapping", None):
            return OutputLayer(layer.weight, bias, lambda logits: (logits / cap).tanh() * cap)
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return OutputLayer(layer.weight, bias, lambda logits: logits if scale == 1 else logits * scale)

    def saved_config(self) -> dict[str, Any]:
        return super().saved_config() | {"tie_word_embeddings": self._is_tied()}

    def _is_tied(self) -> bool:
        return self.model.get_output_embeddings().weight is self.word_embeddings

    @torch.no_grad()
    def _check_output_layer(self) -> None:
        ids = torch.tensor([[3, 4]])
        inputs = {"input_ids": ids, "use_cache": False}
        inputs |= {"decoder_input_ids": ids} if self.model.config.is_encoder_decoder else {}
        self.eval()
        if not torch.allclose(
            self.output_layer().logits(self.features(**inputs)[0]), self.model(**inputs).logits, atol=1e-3
        ):
            raise InputError(
                f"{self.architecture} changes its logits in a way that we do not know. Choose another model."
            )


class CausalModel(Generator):
    auto_class = "AutoModelForCausalLM"
    pooling_position = -1

    def _model_inputs(self, packed: Packed) -> tuple[Iterable[dict[str, Any]], Tensor]:
        blocks = list(self.block_inputs(packed))
        for inputs in blocks:
            del inputs["attention_mask"]  # the padding is on the right, where no real token attends
        rows = packed.from_blocks[packed.output_positions]
        return map(self._without_host_waits, blocks) if self.architecture in TAKES_EMPTY_CACHE else blocks, rows

    def _without_host_waits(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """With no mask, transformers searches the ids for padding and, unless it has a cache, the positions for packed
        sequences. A mask would rule out FlashAttention, so it gets word vectors, and a cache that stores nothing.
        """
        from transformers import DynamicCache

        cache = DynamicCache()
        cache.update = lambda key, value, *_, **__: (key, value)
        if "input_ids" in inputs:
            inputs = {"inputs_embeds": self.model.get_input_embeddings()(inputs["input_ids"])}
        return inputs | {self.cache_argument: cache}


@dataclass(kw_only=True)
class PackedPairs(Packed):
    """The sources, packed as usual. ``output_positions`` are indices into the concatenated ``targets``."""

    targets: list[Tensor]  # by block: [sequences, length]


class EncoderDecoderModel(Generator):
    """Of each input, the encoder reads the source and the decoder the rest."""

    auto_class = "AutoModelForSeq2SeqLM"

    def base_model(self) -> nn.Module:
        return self.model.get_encoder()

    def pack(self, inputs: Sequence[Tokens], *, single_forward: bool = False) -> Packed:
        sources = super().pack(
            [Tokens(tokens.ids[: tokens.source_length], []) for tokens in inputs], single_forward=single_forward
        )
        if inputs[0].source_length is None:
            return sources
        rests = [concatenate([tokens.ids[tokens.source_length :]]) for tokens in inputs]
        targets = [pad_sequence([rests[member] for member in block.members], True) for block in sources.blocks]
        members = [member for block in sources.blocks for member in block.members]
        starts = dict(
            zip(members, accumulate((len(row) for block in targets for row in block), initial=0), strict=False)
        )
        rows = [
            [starts[n] + p - (tokens.source_length or 0) for p in tokens.output_positions]
            for n, tokens in enumerate(inputs)
        ]
        return PackedPairs(**vars(replace(sources, output_positions=concatenate(rows))), targets=targets)

    def _model_inputs(self, packed: PackedPairs) -> tuple[Iterable[dict[str, Any]], Tensor]:
        blocks = zip(self.block_inputs(packed), packed.targets, strict=True)
        return (inputs | self._decoder_inputs(targets) for inputs, targets in blocks), packed.output_positions

    def _decoder_inputs(self, targets: Tensor) -> dict[str, Tensor]:
        inputs = {"decoder_input_ids": targets}
        if self.architecture == "bart":  # it would make a 2D mask of its own
            positions = torch.arange(targets.shape[1], device=targets.device)
            causal = (positions <= positions[:, None])[None, None]
            inputs["decoder_attention_mask"] = as_bias(causal, self.word_embeddings.dtype)
        return inputs
