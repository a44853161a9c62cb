"""UniLM decoding one token at a time.

The source never attends to the target, so its keys and values are final after one pass. They are cached once for each
source, and all of its beams read them in one matrix product.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_s2s.nn.backbones.attention import PackedAttention, as_bias, relative_positions
from lit_s2s.nn.backbones.encoder import Encoder
from lit_s2s.nn.packing import Packed


class UniLMDecoder:
    """Implements ``lit_s2s.decoding.search.Decoder``. ``head`` gives the logits of hidden states."""

    def __init__(self, encoder: Encoder, head: Callable[[Tensor], Tensor], sources: Packed, banned: Tensor) -> None:
        self.encoder, self.head, self.sources, self.banned = encoder, head, sources, banned
        self.source_mask = sources.sequences.mask  # [sources, length]
        self.source_kv: list[Tensor] = []  # by layer: [2, sources, heads, length, head size]
        self.beam_kv: list[Tensor] = []  # by layer: [2, sources, heads, beams, steps, head size]

    def start(self, beams: int) -> Tensor:
        sources = self.sources
        whole = PackedAttention(sources, self.encoder.config, training=False)

        def attend_and_cache(layer: int, qkv: Tensor) -> Tensor:
            shared = sources.sequences.pad(qkv[:, 1:]).permute(2, 0, 3, 1, 4).contiguous()
            self.source_kv.append(shared)
            self.beam_kv.append(shared.new_empty(*shared.shape[:3], beams, 0, shared.shape[-1]))
            return whole(layer, qkv)

        last = self.encoder.run(
            sources.ids, sources.segments, sources.positions, attend_and_cache, sources.output_positions
        )[-1]
        return self._logits(last).expand(-1, beams, -1)

    def step(self, tokens: Tensor) -> Tensor:
        count, beams = tokens.shape
        steps, lengths = self.beam_kv[0].shape[-2], self.source_mask.sum(1, keepdim=True)
        own = torch.arange(steps + 1, device=tokens.device).expand(count, -1)
        shared = torch.arange(self.source_mask.shape[1], device=tokens.device)
        distances = torch.cat([shared - lengths, own], 1) - steps  # [sources, keys]
        relative = relative_positions(distances[:, None, None], self.encoder.config)
        bias = as_bias(self.source_mask[:, None, None], self.source_kv[0].dtype)

        def attend(layer: int, qkv: Tensor) -> Tensor:
            qkv = qkv.unflatten(0, (count, beams)).permute(2, 0, 3, 1, 4)  # [3, sources, heads, beams, head size]
            self.beam_kv[layer] = torch.cat([self.beam_kv[layer], qkv[1:, ..., None, :]], -2)
            (shared_key, shared_value), (own_key, own_value) = self.source_kv[layer], self.beam_kv[layer]
            query = qkv[0] * qkv.shape[-1] ** -0.5
            scores = torch.cat([query @ shared_key.mT + bias, (query[..., None, :] @ own_key.mT)[..., 0, :]], -1)
            if relative:
                scores = scores + relative.scores(query)
            weights = scores.softmax(-1).to(query.dtype)  # [sources, heads, beams, keys]
            on_shared, on_own = weights.split([len(shared), steps + 1], -1)
            context = on_shared @ shared_value + (on_own[..., None, :] @ own_value)[..., 0, :]
            if relative:
                context = context + relative.values(weights)
            return context.transpose(1, 2).reshape(count * beams, -1)

        ids, positions = tokens.flatten(), (lengths + steps).expand_as(tokens).flatten()
        return self._logits(self.encoder.run(ids, torch.ones_like(ids), positions, attend)[-1])

    def reorder_beams(self, parents: Tensor) -> None:
        count, beams = parents.shape
        heads = self.beam_kv[0].shape[2]
        groups = torch.arange(count * heads, device=parents.device).view(count, heads, 1)
        rows = (groups * beams + parents[:, None]).flatten()
        self.beam_kv = [own.flatten(1, 3).index_select(1, rows).view_as(own) for own in self.beam_kv]

    def select_sources(self, rows: Tensor) -> None:
        # The shared cache is most of the memory in use, so only the rows that change place are copied.
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for shared in self.source_kv:
            shared[:, moved] = shared[:, rows[moved]]
        self.source_kv = [shared[:, : len(rows)] for shared in self.source_kv]
        self.beam_kv = [own[:, rows] for own in self.beam_kv]
        self.source_mask, self.banned = self.source_mask[rows], self.banned[rows]

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(hidden).float().unflatten(0, (len(self.banned), -1))
        return logits.masked_fill_(self.banned[:, None], -torch.inf)  # [sources, beams, vocabulary]
