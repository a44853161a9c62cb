"""Decoding one token at a time with a transformers model and its own cache."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_s2s.nn.backbones.hf_generators import Generator
from lit_s2s.nn.packing import concatenate
from lit_s2s.processing.base import Tokens


class GeneratorDecoder:
    """Implements ``lit_s2s.decoding.search.Decoder``. Beams are rows here: ``[sources x beams, ...]``."""

    def __init__(
        self, model: Generator, head: Callable[[Tensor], Tensor], prompts: Sequence[Tokens], banned: Tensor
    ) -> None:
        self.model, self.head, self.banned, self.beams = model, head, banned, 1
        self.cache: Any = None
        self.memory: Tensor | None = None  # the encoder's output

        def padded(rows: Sequence[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
            ids = pad_sequence([concatenate([row]) for row in rows], True, -1, side).to(banned.device)
            return ids.clamp(min=0), (ids >= 0).long()

        if model.model.config.is_encoder_decoder:
            sources, self.mask = padded([prompt.ids[: prompt.source_length] for prompt in prompts], "right")
            self.memory = model.base_model()(input_ids=sources, attention_mask=self.mask).last_hidden_state
            self.ids, _ = padded([prompt.ids[prompt.source_length :] for prompt in prompts], "right")
        else:
            self.ids, self.mask = padded([prompt.ids for prompt in prompts], "left")

    def start(self, beams: int) -> Tensor:
        logits = self._next()
        self._select(torch.arange(len(logits), device=logits.device).repeat_interleave(beams))
        self.beams = beams
        return logits.expand(-1, beams, -1)

    def step(self, tokens: Tensor) -> Tensor:
        self.ids = torch.cat([self.ids, tokens.reshape(-1, 1)], 1)
        if self.memory is None:
            self.mask = F.pad(self.mask, (0, 1), value=1)
        return self._next()

    def reorder_beams(self, parents: Tensor) -> None:
        rows = (torch.arange(len(parents), device=parents.device)[:, None] * self.beams + parents).flatten()
        self.ids = self.ids[rows]
        if self.cache is not None:  # the beams of one source have the same mask, memory and cross-attention keys
            getattr(self.cache, "self_attention_cache", self.cache).reorder_cache(rows)

    def select_sources(self, rows: Tensor) -> None:
        rows = rows.to(self.banned.device)
        self._select((rows[:, None] * self.beams + torch.arange(self.beams, device=rows.device)).flatten())
        self.banned = self.banned[rows]

    def _select(self, rows: Tensor) -> None:
        self.ids, self.mask = self.ids[rows], self.mask[rows]
        self.memory = None if self.memory is None else self.memory[rows]
        if self.cache is not None:
            self.cache.reorder_cache(rows)

    def _next(self) -> Tensor:
        fresh = self.ids if self.cache is None else self.ids[:, -1:]  # a model with no such cache reads it all again
        inputs: dict[str, Any] = {"attention_mask": self.mask, self.model.cache_argument: self.cache, "use_cache": True}
        if self.memory is not None:
            inputs |= {"encoder_outputs": (self.memory,), "decoder_input_ids": fresh}
        else:
            inputs["input_ids"] = fresh
            if self.model.takes_positions:
                inputs["position_ids"] = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -fresh.shape[1] :]
        features, output = self.model.features(**inputs)
        self.cache = output.get(self.model.cache_argument)
        logits = self.head(features[:, -1]).float().unflatten(0, (len(self.banned), -1))
        return logits.masked_fill_(self.banned[:, None], -torch.inf)
