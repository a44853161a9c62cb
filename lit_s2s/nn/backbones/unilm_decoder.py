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
from lit_s2s.nn.backbones.positions import RelativePositions
from lit_s2s.nn.packing import Packed

_ALL_QUERIES = [slice(None)]


class UniLMDecoder:
    """Implements ``lit_s2s.decoding.search.Decoder``. ``head`` gives the logits of hidden states."""

    def __init__(
        self, encoder: Encoder, head: Callable[[Tensor], Tensor], sources: Packed, banned: Tensor, max_length: int
    ) -> None:
        self.encoder, self.head, self.sources, self.banned = encoder, head, sources, banned
        self.max_length = max_length
        self.cache: list[Tensor] = []  # by layer: [2, sources, heads, slots, head size]
        self.visible = sources.sequences.mask.flip(1)[:, None]  # [sources, beams, slots in use]; padding comes first
        self.next_position = self.visible.sum(2)  # [sources, 1]
        self.positions = self.visible[:, 0].cumsum(1) - 1  # [sources, slots in use]; -1 for padding

    def start(self, beams: int) -> Tensor:
        sources, width = self.sources, self.visible.shape[2]
        whole = PackedAttention(sources, self.encoder.config, training=False)

        def attend_and_cache(layer: int, qkv: Tensor) -> Tensor:
            cache = qkv.new_empty(2, len(self.banned), qkv.shape[2], width + beams * self.max_length, qkv.shape[3])
            padded = qkv[:, 1:].index_select(0, slots).unflatten(0, (-1, width))  # [sources, width, 2, heads, size]
            cache[..., :width, :] = padded.permute(2, 0, 3, 1, 4)
            self.cache.append(cache)
            return whole(layer, qkv)

        slots = (sources.sequences.index[:, :1] + self.positions.clamp(min=0)).flatten()  # padding repeats a token
        inputs = sources.ids, sources.segments, sources.positions, attend_and_cache, sources.output_positions
        self.visible = self.visible.expand(-1, beams, -1)
        return self._logits(self.encoder.run(*inputs)[-1]).expand(-1, beams, -1)

    def step(self, tokens: Tensor) -> Tensor:
        itself = torch.eye(tokens.shape[1], dtype=torch.bool, device=tokens.device)
        self.visible = torch.cat([self.visible, itself.expand(len(tokens), -1, -1)], 2)
        positions, self.next_position = self.next_position.expand_as(tokens), self.next_position + 1
        return self._append(tokens, positions, self.visible, _ALL_QUERIES)

    def extend(self, tokens: Tensor) -> Tensor:
        """With one source and one beam: append ``[1, count]`` tokens in a row, and return the logits after each."""
        count = tokens.shape[1]
        self.visible, offsets = F.pad(self.visible, (0, count), value=True), torch.arange(count, device=tokens.device)
        causal = self.visible.expand(-1, count, -1).tril(self.visible.shape[2] - count)
        positions, self.next_position = self.next_position + offsets, self.next_position + count
        # In int8, each token attends to what it would see in a step of its own, and to no masked slot after that.
        queries = _ALL_QUERIES if self.encoder.pads else [slice(n, n + 1) for n in range(count)]
        return self._append(tokens, positions, causal, queries)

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

    def _append(self, tokens: Tensor, positions: Tensor, visible: Tensor, queries: list[slice]) -> Tensor:
        """``tokens`` and ``positions`` are ``[sources, queries]``, and ``visible`` has each query's slots."""
        self.positions = torch.cat([self.positions, positions], 1)
        used, config = visible.shape[2], self.encoder.config
        first_new = used - tokens.shape[1]
        parts = []
        for rows, padding in self._groups_of_sources():
            for own in queries:
                slots = slice(padding, first_new + (own.stop or tokens.shape[1]))
                distances = self.positions[rows, None, None, slots] - positions[rows, None, own, None]
                bias = as_bias(visible[rows, None, own, slots], self.cache[0].dtype)
                parts.append((rows, own, slots, bias, relative_positions(distances, config)))

        def attend(layer: int, qkv: Tensor) -> Tensor:
            qkv = qkv.unflatten(0, tokens.shape).permute(2, 0, 3, 1, 4)  # [3, sources, heads, queries, head size]
            (cache := self.cache[layer])[..., first_new:used, :] = qkv[1:]
            contexts = [
                _attention(qkv[0, rows, :, own], cache[:, rows, :, slots], bias, relative).transpose(1, 2)
                for rows, own, slots, bias, relative in parts
            ]
            return (torch.cat(contexts) if len(contexts) > 1 else contexts[0]).reshape(tokens.numel(), -1)

        ids = tokens.flatten()
        return self._logits(self.encoder.run(ids, torch.ones_like(ids), positions.flatten(), attend)[-1])

    def _groups_of_sources(self) -> list[tuple[slice, int]]:
        """The rows that attend in one call, with their first slot. In int8, each source does as it would alone."""
        if self.encoder.pads:
            return [(slice(None), 0)]
        return [(slice(row, row + 1), padding) for row, padding in enumerate((self.positions < 0).sum(1).tolist())]

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(hidden).float().unflatten(0, (len(self.banned), -1))
        return logits.masked_fill_(self.banned[:, None], -torch.inf)  # [sources, queries, vocabulary]


def _attention(query: Tensor, cached: Tensor, bias: Tensor, relative: RelativePositions | None) -> Tensor:
    key, value = cached
    if relative is None:
        return F.scaled_dot_product_attention(query, key, value, bias)
    query = query * query.shape[-1] ** -0.5
    weights = (query @ key.mT + bias + relative.scores(query)).softmax(-1).to(query.dtype)
    return weights @ value + relative.values(weights)
