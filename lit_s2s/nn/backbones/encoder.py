"""One encoder for BERT, NEZHA and RoFormer. Its layers see ``[tokens, hidden]`` and know nothing of sequences."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lit_s2s.errors import InputError
from lit_s2s.nn.backbones.attention import Attention, DenseAttention, PackedAttention
from lit_s2s.nn.backbones.config import EncoderConfig
from lit_s2s.nn.backbones.positions import hierarchical, rotate, sinusoids
from lit_s2s.nn.kernels import Linear, add_dropout, dropout
from lit_s2s.nn.network import Backbone
from lit_s2s.nn.packing import Block, Packed, pack
from lit_s2s.processing.base import Tokens

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
    "tanh": torch.tanh,
}


class Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.forward = ACTIVATIONS[name]


class EncoderOutput(NamedTuple):
    last_hidden_state: Tensor
    hidden_states: tuple[Tensor, ...] | None = None  # the embeddings, then each layer's output


class Embeddings(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        size = config.word_size
        self.words = nn.Embedding(config.vocab_size, size)
        self.segments = nn.Embedding(config.type_vocab_size, size)
        self.positions = nn.Embedding(config.max_position_embeddings, size) if config.learns_positions else None
        self.norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.project = nn.Identity() if size == config.hidden_size else nn.Linear(size, config.hidden_size)

    def forward(self, ids: Tensor, segments: Tensor, positions: Tensor, perturbation: Tensor | None) -> Tensor:
        x = self.words(ids) + self.segments(segments)  # [tokens, embedding]
        if perturbation is not None:
            x = x + perturbation
        if self.positions is not None:
            absolute = self.config.positions == "absolute"
            x = x + (self.positions(positions) if absolute else hierarchical(self.positions.weight, positions))
        return self.project(dropout(self.norm(x), self.config.hidden_dropout_prob, self.training))


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config, self.compiles = config, False
        self.qkv = Linear(config.hidden_size, 3 * config.hidden_size)
        self.mix = Linear(config.hidden_size, config.hidden_size)
        self.attention_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.up = Linear(config.hidden_size, config.intermediate_size)
        self.down = Linear(config.intermediate_size, config.hidden_size)
        self.output_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x: Tensor, attend: Callable[[Tensor], Tensor], output_positions: Tensor | None) -> Tensor:
        context = attend(self.qkv(x).unflatten(1, (3, self.config.num_attention_heads, -1)))  # [tokens, hidden]
        if output_positions is not None:  # tokens do not interact after attention, so the others are dropped
            x, context = x.index_select(0, output_positions), context.index_select(0, output_positions)
        if self.compiles and self.training:
            return _compiled_after_attention()(self, x, context)
        return self.after_attention(x, context)

    def after_attention(self, x: Tensor, context: Tensor) -> Tensor:
        rate = self.config.hidden_dropout_prob if self.training else 0.0
        x = self.attention_norm(add_dropout(x, self.mix(context), rate))
        return self.output_norm(add_dropout(x, self.down(ACTIVATIONS[self.config.hidden_act](self.up(x))), rate))


@cache
def _compiled_after_attention() -> Callable[[Layer, Tensor, Tensor], Tensor]:
    """One graph serves all layers and token counts. Attention is left out, as its blocks change with each batch."""
    return torch.compile(Layer.after_attention, dynamic=True)


class Encoder(nn.Module, Backbone):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        initialize(self, config.initializer_range)
        self.architecture = config.architecture
        self.hidden_size = config.hidden_size
        self.dropout_rate, self.pooling_position = config.hidden_dropout_prob, 0
        self.checkpoints_activations = False

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool = False,
    ) -> EncoderOutput:
        """Encode a padded batch, as a transformers model would. Every input is ``[batch, length]``."""
        shape = input_ids.shape
        if shape[1] > (self.config.max_length or shape[1]):
            raise InputError(
                f"The input has {shape[1]} tokens and the encoder has {self.config.max_length} positions. "
                "Load it with positions='hierarchical' or a larger max_position_embeddings."
            )
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        segments = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        positions = torch.arange(shape[1], device=input_ids.device).repeat(shape[0])
        block = Block(mask.bool(), has_padding=attention_mask is not None)
        attention = DenseAttention(block, self.config, self.training)
        states = self.run(
            input_ids.flatten(), segments.flatten(), positions, attention, all_layers=output_hidden_states
        )
        padded = tuple(state.unflatten(0, shape) for state in states)
        return EncoderOutput(padded[-1], padded if output_hidden_states else None)

    def pack(self, inputs: Sequence[Tokens], *, single_forward: bool = False) -> Packed:
        return pack(inputs, self.blocking)

    def checkpoint_activations(self) -> None:
        self.checkpoints_activations = True

    def compile_layers(self) -> None:
        for layer in self.layers:
            cast(Layer, layer).compiles = True

    def encode(self, packed: Packed) -> Tensor:
        attention = PackedAttention(packed, self.config, self.training)
        inputs = packed.ids, packed.segments, packed.positions, attention
        return self.run(*inputs, packed.output_positions, packed.embedding_perturbation)[-1]

    def hidden_states(self, packed: Packed, all_layers: bool) -> list[Tensor]:
        attention = PackedAttention(packed, self.config, self.training)
        inputs = packed.ids, packed.segments, packed.positions, attention
        return self.run(*inputs, None, packed.embedding_perturbation, all_layers)

    def run(
        self,
        ids: Tensor,
        segments: Tensor,
        positions: Tensor,
        attention: Attention,
        output_positions: Tensor | None = None,
        embedding_perturbation: Tensor | None = None,
        all_layers: bool = False,
    ) -> list[Tensor]:
        """The one forward pass. Padded, packed and cached inputs differ only in their ``attention``."""
        if self.config.positions == "rotary":
            attention = self._with_rotary_positions(attention, positions)
        states = [self.embeddings(ids, segments, positions, embedding_perturbation)]
        recomputes = self.checkpoints_activations and self.training
        for number, layer in enumerate(self.layers):
            call = partial(checkpoint, layer, use_reentrant=False) if recomputes else layer
            x = call(states[-1], partial(attention, number), output_positions if layer is self.layers[-1] else None)
            states = [*states, x] if all_layers else [x]
        return states

    def _with_rotary_positions(self, attention: Attention, positions: Tensor) -> Attention:
        sin, cos = sinusoids(positions[:, None, None], self.config.head_size)  # [tokens, 1, 1, head size / 2]
        rotated = 3 if self.config.rotary_value else 2
        return lambda layer, qkv: attention(layer, torch.cat([rotate(qkv[:, :rotated], sin, cos), qkv[:, rotated:]], 1))

    @property
    def word_embeddings(self) -> Tensor:
        return self.embeddings.words.weight

    def base_model(self) -> nn.Module:
        return self

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        return [list(stage.parameters()) for stage in (self.embeddings, *self.layers)]

    def saved_config(self) -> dict[str, Any]:
        return asdict(self.config)


def initialize(network: nn.Module, deviation: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=deviation)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
