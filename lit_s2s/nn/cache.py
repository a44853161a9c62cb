"""UniLM decoding one token at a time.

The source never sees the target, so its keys and values are final after one pass. They are held once for each
source, and all of its beams read them in one matrix product.
"""

import torch
from torch import Tensor

from lit_s2s.nn.attention import PackedAttention, as_bias, relative_positions
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.lm_head import LanguageModelHead
from lit_s2s.nn.packing import Packed


class UniLMDecoder:
    """Implements ``lit_s2s.decoding.search.Decoder``. ``banned`` is ``[sources, vocabulary]``."""

    def __init__(self, encoder: Encoder, head: LanguageModelHead, sources: Packed, banned: Tensor) -> None:
        self.encoder, self.head, self.sources, self.banned = encoder, head, sources, banned
        self.visible = sources.sequences.mask  # [sources, length]
        self.shared: list[Tensor] = []  # by layer: [2, sources, heads, length, head size]
        self.own: list[Tensor] = []  # by layer: [2, sources, heads, beams, steps, head size]

    def start(self, beams: int) -> Tensor:
        sources = self.sources
        whole = PackedAttention(sources, self.encoder.config, training=False)

        def attend_and_keep(layer: int, qkv: Tensor) -> Tensor:
            shared = sources.sequences.pad(qkv[:, 1:]).permute(2, 0, 3, 1, 4).contiguous()
            self.shared.append(shared)
            self.own.append(shared.new_empty(*shared.shape[:3], beams, 0, shared.shape[-1]))
            return whole(layer, qkv)

        last = self.encoder.run(sources.ids, sources.segments, sources.positions, attend_and_keep, sources.wanted)[-1]
        return self._logits(last).expand(-1, beams, -1)

    def step(self, tokens: Tensor) -> Tensor:
        count, beams = tokens.shape
        steps, lengths = self.own[0].shape[-2], self.visible.sum(1, keepdim=True)
        own = torch.arange(steps + 1, device=tokens.device).expand(count, -1)
        shared = torch.arange(self.visible.shape[1], device=tokens.device)
        distances = torch.cat([shared - lengths, own], 1) - steps  # [sources, keys]
        relative = relative_positions(distances[:, None, None], self.encoder.config)
        bias = as_bias(self.visible[:, None, None], self.shared[0].dtype)

        def attend(layer: int, qkv: Tensor) -> Tensor:
            qkv = qkv.unflatten(0, (count, beams)).permute(2, 0, 3, 1, 4)  # [3, sources, heads, beams, head size]
            self.own[layer] = torch.cat([self.own[layer], qkv[1:, ..., None, :]], -2)
            (shared_key, shared_value), (own_key, own_value) = self.shared[layer], self.own[layer]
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

    def follow(self, parents: Tensor) -> None:
        count, beams = parents.shape
        heads = self.own[0].shape[2]
        groups = torch.arange(count * heads, device=parents.device).view(count, heads, 1)
        rows = (groups * beams + parents[:, None]).flatten()
        self.own = [own.flatten(1, 3).index_select(1, rows).view_as(own) for own in self.own]

    def keep(self, rows: Tensor) -> None:
        # The shared cache is most of the memory in use, so only the rows that change place are copied.
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for shared in self.shared:
            shared[:, moved] = shared[:, rows[moved]]
        self.shared = [shared[:, : len(rows)] for shared in self.shared]
        self.own = [own[:, rows] for own in self.own]
        self.visible, self.banned = self.visible[rows], self.banned[rows]

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.head.logits(hidden, self.encoder.word_vectors).float().unflatten(0, (len(self.banned), -1))
        return logits.masked_fill_(self.banned[:, None], -torch.inf)  # [sources, beams, vocabulary]
