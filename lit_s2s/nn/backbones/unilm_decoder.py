"""UniLM decoding with a cache that is allocated once and never reordered.

The source never attends to the target, so its keys and values are final after one pass. The tokens of all beams are
appended after it, and a mask says which of them each beam descends from. So the beams of a source read its cache in one
call, and reordering them moves only the mask.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_s2s.nn.backbones.attention import PackedAttention, as_bias, relative_positions
from lit_s2s.nn.backbones.encoder import Encoder
from lit_s2s.nn.packing import Packed


class UniLMDecoder:
    """Implements ``lit_s2s.decoding.search.Decoder``. ``head`` gives the logits of hidden states."""

    def __init__(
        self, encoder: Encoder, head: Callable[[Tensor], Tensor], sources: Packed, banned: Tensor, max_length: int
    ) -> None:
        self.encoder, self.head, self.sources, self.banned = encoder, head, sources, banned
        self.max_length = max_length
        self.cache: list[Tensor] = []  # by layer: [2, sources, heads, slots, head size]
        self.visible = sources.sequences.mask[:, None]  # [sources, beams, slots in use]
        self.next_position = self.visible.sum(2)  # [sources, 1]
        self.positions = torch.arange(self.visible.shape[2], device=banned.device).expand(len(banned), -1)  # of slots

    def start(self, beams: int) -> Tensor:
        sources, width = self.sources, self.visible.shape[2]
        whole = PackedAttention(sources, self.encoder.config, training=False)

        def attend_and_cache(layer: int, qkv: Tensor) -> Tensor:
            cache = qkv.new_empty(2, len(self.banned), qkv.shape[2], width + beams * self.max_length, qkv.shape[3])
            padded = qkv[:, 1:].index_select(0, slots).unflatten(0, (-1, width))  # [sources, width, 2, heads, size]
            cache[..., :width, :] = padded.permute(2, 0, 3, 1, 4)
            self.cache.append(cache)
            return whole(layer, qkv)

        slots = (sources.sequences.index * sources.sequences.mask).flatten()  # padding repeats the first token
        inputs = sources.ids, sources.segments, sources.positions, attend_and_cache, sources.output_positions
        self.visible = self.visible.expand(-1, beams, -1)
        return self._logits(self.encoder.run(*inputs)[-1]).expand(-1, beams, -1)

    def step(self, tokens: Tensor) -> Tensor:
        itself = torch.eye(tokens.shape[1], dtype=torch.bool, device=tokens.device)
        self.visible = torch.cat([self.visible, itself.expand(len(tokens), -1, -1)], 2)
        positions, self.next_position = self.next_position.expand_as(tokens), self.next_position + 1
        return self._append(tokens, positions, self.visible)

    def extend(self, tokens: Tensor) -> Tensor:
        """With one source and one beam: append ``[1, count]`` tokens in a row, and return the logits after each."""
        count = tokens.shape[1]
        self.visible, offsets = F.pad(self.visible, (0, count), value=True), torch.arange(count, device=tokens.device)
        causal = self.visible.expand(-1, count, -1).tril(self.visible.shape[2] - count)
        positions, self.next_position = self.next_position + offsets, self.next_position + count
        return self._append(tokens, positions, causal)

    def rewind(self, count: int) -> None:
        """Forget the last tokens that ``extend`` has appended."""
        kept = self.visible.shape[2] - count
        self.visible, self.positions = self.visible[..., :kept], self.positions[:, :kept]
        self.next_position = self.next_position - count

    def reorder_beams(self, parents: Tensor) -> None:
        self.visible = self.visible.gather(1, parents[..., None].expand_as(self.visible))

    def select_sources(self, rows: Tensor) -> None:
        # The cache is most of the memory in use, so only the rows that change place are copied.
        used = self.visible.shape[2]
        for place, row in enumerate(rows.tolist()):
            for cache in self.cache if row != place else ():
                cache[:, place, :, :used] = cache[:, row, :, :used]
        self.cache = [cache[:, : len(rows)] for cache in self.cache]
        self.visible, self.banned = self.visible[rows], self.banned[rows]
        self.positions, self.next_position = self.positions[rows], self.next_position[rows]

    def _append(self, tokens: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        """``tokens`` and ``positions`` are ``[sources, queries]``, and ``visible`` has each query's slots."""
        self.positions = torch.cat([self.positions, positions], 1)
        relative = relative_positions(self.positions[:, None, None] - positions[:, None, :, None], self.encoder.config)
        bias, used = as_bias(visible[:, None], self.cache[0].dtype), visible.shape[2]

        def attend(layer: int, qkv: Tensor) -> Tensor:
            qkv = qkv.unflatten(0, tokens.shape).permute(2, 0, 3, 1, 4)  # [3, sources, heads, queries, head size]
            self.cache[layer][..., used - tokens.shape[1] : used, :] = qkv[1:]
            key, value = self.cache[layer][..., :used, :]
            if relative is None:
                context = F.scaled_dot_product_attention(qkv[0], key, value, bias)
            else:
                query = qkv[0] * qkv.shape[-1] ** -0.5
                weights = (query @ key.mT + bias + relative.scores(query)).softmax(-1).to(query.dtype)
                context = weights @ value + relative.values(weights)
            return context.transpose(1, 2).reshape(tokens.numel(), -1)

        ids = tokens.flatten()
        return self._logits(self.encoder.run(ids, torch.ones_like(ids), positions.flatten(), attend)[-1])

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(hidden).float().unflatten(0, (len(self.banned), -1))
        return logits.masked_fill_(self.banned[:, None], -torch.inf)  # [sources, queries, vocabulary]
