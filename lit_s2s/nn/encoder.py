"""One encoder for BERT, NEZHA and RoFormer. Its layers see ``[tokens, hidden]`` and know nothing of sequences."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lit_s2s.errors import InputError
from lit_s2s.nn.attention import Attention, DenseAttention, PackedAttention
from lit_s2s.nn.config import EncoderConfig
from lit_s2s.nn.kernels import Linear, add_dropout, dropout
from lit_s2s.nn.packing import Block, Packed, Tokens, pack
from lit_s2s.nn.positions import hierarchical, rotate, sinusoids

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

    def forward(self, ids: Tensor, segments: Tensor, positions: Tensor, nudge: Tensor | None) -> Tensor:
        x = self.words(ids) + self.segments(segments)  # [tokens, embedding]
        if nudge is not None:
            x = x + nudge
        if self.positions is not None:
            absolute = self.config.positions == "absolute"
            x = x + (self.positions(positions) if absolute else hierarchical(self.positions.weight, positions))
        return self.project(dropout(self.norm(x), self.config.hidden_dropout_prob * self.training))


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.qkv = Linear(config.hidden_size, 3 * config.hidden_size)
        self.mix = Linear(config.hidden_size, config.hidden_size)
        self.attention_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.up = Linear(config.hidden_size, config.intermediate_size)
        self.down = Linear(config.intermediate_size, config.hidden_size)
        self.output_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x: Tensor, attend: Callable[[Tensor], Tensor], wanted: Tensor | None) -> Tensor:
        context = attend(self.qkv(x).unflatten(1, (3, self.config.num_attention_heads, -1)))  # [tokens, hidden]
        if wanted is not None:  # from here on each token is on its own, so the others need no work
            x, context = x.index_select(0, wanted), context.index_select(0, wanted)
        rate = self.config.hidden_dropout_prob * self.training
        x = self.attention_norm(add_dropout(x, self.mix(context), rate))
        return self.output_norm(add_dropout(x, self.down(ACTIVATIONS[self.config.hidden_act](self.up(x))), rate))


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        initialize(self, config.initializer_range)
        self.architecture = config.architecture
        self.hidden_size = config.hidden_size
        self.max_length = config.max_length
        self.has_segments = config.type_vocab_size > 1
        self.recomputes = False

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool = False,
    ) -> EncoderOutput:
        """Encode a padded batch, as a transformers model would. Every input is ``[batch, length]``."""
        shape = input_ids.shape
        if self.max_length is not None and shape[1] > self.max_length:
            raise InputError(
                f"The input has {shape[1]} tokens and the encoder has {self.max_length} positions. "
                "Load it with positions='hierarchical' or a larger max_position_embeddings."
            )
        visible = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        segments = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        positions = torch.arange(shape[1], device=input_ids.device).repeat(shape[0])
        block = Block(visible.bool(), has_padding=attention_mask is not None)
        attention = DenseAttention(block, self.config, self.training)
        states = self.run(input_ids.flatten(), segments.flatten(), positions, attention, every=output_hidden_states)
        padded = tuple(state.unflatten(0, shape) for state in states)
        return EncoderOutput(padded[-1], padded if output_hidden_states else None)

    def pack(self, inputs: Sequence[Tokens]) -> Packed:
        return pack(inputs)

    def checkpoint_activations(self) -> None:
        self.recomputes = True

    def encode(self, packed: Packed) -> Tensor:
        """The final vectors of the wanted tokens, ``[wanted, hidden]``."""
        attention = PackedAttention(packed, self.config, self.training)
        return self.run(packed.ids, packed.segments, packed.positions, attention, packed.wanted, packed.nudge)[-1]

    def states(self, packed: Packed, every: bool) -> list[Tensor]:
        """All tokens' vectors, ``[tokens, hidden]``, after the last layer or after every stage."""
        attention = PackedAttention(packed, self.config, self.training)
        return self.run(packed.ids, packed.segments, packed.positions, attention, every=every)

    def run(
        self,
        ids: Tensor,
        segments: Tensor,
        positions: Tensor,
        attention: Attention,
        wanted: Tensor | None = None,
        nudge: Tensor | None = None,
        every: bool = False,
    ) -> list[Tensor]:
        """The one forward pass. Padded, packed and cached inputs differ only in their ``attention``."""
        if self.config.positions == "rotary":
            attention = self._rotating(attention, positions)
        states = [self.embeddings(ids, segments, positions, nudge)]
        for number, layer in enumerate(self.layers):
            call = partial(checkpoint, layer, use_reentrant=False) if self.recomputes and self.training else layer
            x = call(states[-1], partial(attention, number), wanted if layer is self.layers[-1] else None)
            states = [*states, x] if every else [x]
        return states

    def _rotating(self, attention: Attention, positions: Tensor) -> Attention:
        sin, cos = sinusoids(positions[:, None, None], self.config.head_size)  # [tokens, 1, 1, head size / 2]
        turned = 3 if self.config.rotary_value else 2
        return lambda layer, qkv: attention(layer, torch.cat([rotate(qkv[:, :turned], sin, cos), qkv[:, turned:]], 1))

    @property
    def word_vectors(self) -> Tensor:
        return self.embeddings.words.weight

    def stages(self) -> list[list[nn.Parameter]]:
        """The parameters by depth: the embeddings, then each layer."""
        return [list(stage.parameters()) for stage in (self.embeddings, *self.layers)]

    def settings(self) -> dict[str, Any]:
        return asdict(self.config)


def initialize(network: nn.Module, deviation: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=deviation)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
