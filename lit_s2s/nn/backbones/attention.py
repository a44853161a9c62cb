"""Attention over whole sequences: the only part of the encoder that knows where one ends."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_s2s import hardware
from lit_s2s.nn.backbones.config import EncoderConfig
from lit_s2s.nn.backbones.positions import RelativePositions
from lit_s2s.nn.kernels import dropout
from lit_s2s.nn.packing import Block, Packed

# layer number, [tokens, 3, heads, head size] -> [tokens, hidden]
Attention = Callable[[int, Tensor], Tensor]


class DenseAttention:
    """Attention within one padded block. Made once for each forward pass and shared by its layers."""

    def __init__(self, block: Block, config: EncoderConfig, training: bool) -> None:
        self.shape = block.attention_mask.shape
        self.rate = config.attention_probs_dropout_prob if training else 0.0
        keys = torch.arange(self.shape[1], device=block.attention_mask.device)
        self.attention_mask: Tensor | None = None  # [sequences, 1, 1 or queries, keys]; FlashAttention takes no mask
        if block.has_padding or block.prefix is not None:
            self.attention_mask = block.attention_mask[:, None, None, :]
            if block.prefix is not None:
                self.attention_mask = self.attention_mask & (
                    (keys < block.prefix[:, None, None, None]) | (keys <= keys[:, None])
                )
        self.relative = relative_positions(keys - keys[:, None], config)
        self.bias: Tensor | None = None
        # NEZHA's value term needs the attention weights, which the fused kernel does not return. In an ONNX export
        # that kernel becomes more operators than the plain products do, and is slower.
        self.can_fuse = self.relative is None and not torch.compiler.is_exporting()

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        query, key, value = (x.transpose(1, 2) for x in qkv.unflatten(0, self.shape).unbind(2))  # [B, heads, L, size]
        if self.bias is None and self.attention_mask is not None:
            self.bias = as_bias(self.attention_mask, qkv.dtype)
        if self.can_fuse and (not self.rate or hardware.has_fused_attention_dropout(qkv.device.type)):
            context = F.scaled_dot_product_attention(query, key, value, self.bias, self.rate)
        else:
            query = query * query.shape[-1] ** -0.5
            scores = query @ key.mT  # [B, heads, L, L]
            if self.bias is not None:
                scores = scores + self.bias
            if self.relative:
                scores = scores + self.relative.scores(query)
            weights = dropout(scores.softmax(-1).to(value.dtype), self.rate)
            context = weights @ value
            if self.relative:
                context = context + self.relative.values(weights)
        return context.transpose(1, 2).flatten(2).flatten(0, 1)


class PackedAttention:
    """Gathers a padding-free batch into its few blocks, attends within each, and packs the result again."""

    def __init__(self, packed: Packed, config: EncoderConfig, training: bool) -> None:
        self.packed = packed
        self.blocks = [DenseAttention(block, config, training) for block in packed.blocks]

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        packed = self.packed
        rows = qkv if packed.is_in_blocks else qkv.index_select(0, packed.to_blocks)
        parts = rows.split([block.shape.numel() for block in self.blocks])
        context = torch.cat([block(layer, part) for block, part in zip(self.blocks, parts, strict=True)])
        return context if packed.is_in_blocks else context.index_select(0, packed.from_blocks)


def relative_positions(distances: Tensor, config: EncoderConfig) -> RelativePositions | None:
    if config.positions != "relative":
        return None
    return RelativePositions(distances, config.max_relative_position, config.head_size)


def as_bias(attention_mask: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask to add to scores. It is finite, so that a row of nothing but padding gives no NaN."""
    return torch.zeros_like(attention_mask, dtype=dtype).masked_fill_(~attention_mask, torch.finfo(dtype).min / 2)
