"""The architecture of a BERT-family encoder, under the names that checkpoints use."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from lit_s2s.errors import InputError
from lit_s2s.processing.spec import POSITIONS_OF
from lit_s2s.validation import build, check_range


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    vocab_size: int = 21128
    hidden_size: int = 768
    embedding_size: int | None = None  # if it differs from hidden_size, a projection follows the embeddings
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish"] = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    type_vocab_size: int = 2
    tie_word_embeddings: bool = True
    positions: Literal["absolute", "hierarchical", "relative", "rotary"] = "absolute"
    max_position_embeddings: int = 512
    max_relative_position: int = 64
    rotary_value: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith("_prob"):
                check_range(f"`model.config.{name}`", value, 0, 0.99)
            elif not isinstance(value, str | bool):
                check_range(f"`model.config.{name}`", value, 0 if name.endswith(("_eps", "_range")) else 1)
        unit = self.num_attention_heads * (1 if self.learns_positions else 2)  # sines and cosines come in pairs
        if self.hidden_size % unit:
            raise InputError(
                f"`model.config.hidden_size` is {self.hidden_size}. With {self.num_attention_heads} attention heads "
                f"it must be a multiple of {unit}; change it or `model.config.num_attention_heads`."
            )

    @classmethod
    def read(cls, architecture: str, stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> "EncoderConfig":
        """The checkpoint's settings with the user's overrides. Unknown keys are ignored in the first only."""
        if stored.get("position_embedding_type", "absolute").startswith("relative_key"):
            raise InputError("This checkpoint has learned relative positions, which we lack. Choose another.")
        if stored.get("use_bias") is False or stored.get("norm_type", "layer_norm") != "layer_norm":
            raise InputError(
                "This checkpoint has no biases or another kind of norm, as RoFormer v2 does, and is not supported. "
                "Choose another, such as model=roformer."
            )
        known = {field.name for field in fields(cls)}
        values = {name: value for name, value in stored.items() if name in known and value is not None}
        return build(cls, {"positions": POSITIONS_OF[architecture], **values, **overrides}, "model.config")

    @property
    def architecture(self) -> str:
        return next((name for name, positions in POSITIONS_OF.items() if positions == self.positions), "bert")

    @property
    def learns_positions(self) -> bool:
        return self.positions in ("absolute", "hierarchical")

    @property
    def max_length(self) -> int | None:
        """The most tokens in a sequence; relative and rotary positions have no limit."""
        if not self.learns_positions:
            return None
        return self.max_position_embeddings ** (2 if self.positions == "hierarchical" else 1)

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def word_size(self) -> int:
        return self.embedding_size or self.hidden_size
