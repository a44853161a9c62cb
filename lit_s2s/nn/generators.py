"""Causal and encoder-decoder models from transformers, run as far as their output layer and no further."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_s2s.errors import InputError
from lit_s2s.nn.attention import as_bias
from lit_s2s.nn.foreign import TransformersModel
from lit_s2s.nn.lm_loss import OutputLayer
from lit_s2s.nn.packing import Packed, Tokens, concatenate

TAKES_EMPTY_CACHE = ("gpt2", "llama", "qwen2", "qwen3")


class Generator(TransformersModel):
    def __init__(self, architecture: str, settings: Mapping[str, Any], folder: Path | None) -> None:
        super().__init__(architecture, settings, folder)
        if "scale_decoder_outputs" in settings:  # T5's config would derive it from the tying, and we may have untied
            self.model.config.scale_decoder_outputs = settings["scale_decoder_outputs"]
        # transformers ties T5 and mT5 whatever the config says, unless a file holds two different tensors.
        if self._is_tied() and not settings.get("tie_word_embeddings", architecture != "mt5"):
            start = self.word_vectors.detach() * (1 if folder else self.hidden_size**-0.5)
            self.model.get_output_embeddings().weight = nn.Parameter(start)
        self._check_output_layer()
        arguments = inspect.signature(self.model.forward).parameters
        self.takes_positions = "position_ids" in arguments
        self.cache_argument = "cache" if "cache" in arguments else "past_key_values"  # transformers 5 renames it midway

    def features(self, **inputs: Any) -> tuple[Tensor, Any]:
        """What the output layer would read, ``[batch, length, features]``, and the rest of the model's output."""
        seen = []

        def divert(layer: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            seen.append(arguments[0])
            return arguments[0][:, :0]  # no logits at all; the caller computes those that it needs

        with self.model.get_output_embeddings().register_forward_pre_hook(divert):
            output = self.model(**inputs)
        return seen[0], output

    def output_layer(self) -> OutputLayer:
        layer, config = self.model.get_output_embeddings(), self.model.config
        bias = self.model.final_logits_bias[0] if hasattr(self.model, "final_logits_bias") else layer.bias
        if cap := getattr(config, "final_logit_softcapping", None):
            return OutputLayer(layer.weight, bias, lambda logits: (logits / cap).tanh() * cap)
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return OutputLayer(layer.weight, bias, lambda logits: logits if scale == 1 else logits * scale)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"tie_word_embeddings": self._is_tied()}

    def _is_tied(self) -> bool:
        return self.model.get_output_embeddings().weight is self.word_vectors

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

    def encode(self, packed: Packed) -> Tensor:
        by_block = []
        for inputs in self.block_inputs(packed):
            del inputs["attention_mask"]  # the padding is on the right, where no real token looks
            if self.architecture in TAKES_EMPTY_CACHE:
                inputs = self._without_host_waits(inputs)
            by_block.append(self.features(**inputs, use_cache=False)[0].flatten(0, 1))
        return torch.cat(by_block).index_select(0, packed.from_blocks[packed.wanted])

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
    """The sources, packed as usual. ``wanted`` counts the slots of ``targets``, laid end to end."""

    targets: list[Tensor]  # by block: [sequences, length]


class EncoderDecoderModel(Generator):
    """Of each input, the encoder reads the prefix and the decoder the rest."""

    auto_class = "AutoModelForSeq2SeqLM"

    def reader(self) -> nn.Module:
        return self.model.get_encoder()

    def pack(self, inputs: Sequence[Tokens]) -> Packed:
        sources = super().pack([Tokens(tokens.ids[: tokens.prefix], []) for tokens in inputs])
        if inputs[0].prefix is None:
            return sources
        rests = [concatenate([tokens.ids[tokens.prefix :]]) for tokens in inputs]
        targets = [pad_sequence([rests[member] for member in block.members], True) for block in sources.blocks]
        members = [member for block in sources.blocks for member in block.members]
        starts = dict(
            zip(members, accumulate((len(row) for block in targets for row in block), initial=0), strict=False)
        )
        wanted = [[starts[n] + p - (tokens.prefix or 0) for p in tokens.wanted] for n, tokens in enumerate(inputs)]
        return PackedPairs(**vars(replace(sources, wanted=concatenate(wanted))), targets=targets)

    def encode(self, packed: Packed) -> Tensor:
        assert isinstance(packed, PackedPairs)
        by_block = [
            self.features(**inputs, **self._decoder_inputs(targets), use_cache=False)[0].flatten(0, 1)
            for inputs, targets in zip(self.block_inputs(packed), packed.targets, strict=True)
        ]
        return torch.cat(by_block).index_select(0, packed.wanted)

    def _decoder_inputs(self, targets: Tensor) -> dict[str, Tensor]:
        inputs = {"decoder_input_ids": targets}
        if self.architecture == "bart":  # it would make a 2D mask of its own
            positions = torch.arange(targets.shape[1], device=targets.device)
            causal = (positions <= positions[:, None])[None, None]
            inputs["decoder_attention_mask"] = as_bias(causal, self.word_vectors.dtype)
        return inputs
