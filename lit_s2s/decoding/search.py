"""Batched search. Each source stops on its own and leaves the batch, so its result is what it would be alone."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_s2s.decoding.scores import LogitsProcessor, next_scores, sample
from lit_s2s.processing.constraints import Constraint
from lit_s2s.schema import DecodeSettings


class Decoder(Protocol):
    """A model that has read a batch of sources. Logits are float32, ``[sources, beams, vocabulary]``."""

    def start(self, beams: int) -> Tensor:
        """The logits of the first token."""

    def step(self, tokens: Tensor) -> Tensor:
        """Append ``[sources, beams]`` tokens and return the next logits."""

    def reorder_beams(self, parents: Tensor) -> None:
        """Make beam ``b`` of source ``s`` continue from that source's beam ``parents[s, b]``."""

    def select_sources(self, rows: Tensor) -> None:
        """Keep only these sources, in this order. ``rows`` is on the CPU, and none of them moves to a later place."""


class Hypothesis(NamedTuple):
    score: float
    ids: list[int]  # without the end token


def search(
    decoder: Decoder,
    settings: DecodeSettings,
    *,
    end: int,
    max_length: int,
    seeds: Sequence[int],
    processors: Sequence[LogitsProcessor] = (),
    constraints: Sequence[Constraint] = (),
    source_ids: Sequence[Sequence[int]] = (),
) -> list[list[Hypothesis]]:
    """Each source's results, best first.

    Each source has a seed and, if there are any, a constraint. ``copy_bias`` needs its token ids too.
    """
    width = settings.results if settings.samples else settings.beams
    logits = decoder.start(width)
    device = logits.device
    sources = list(range(len(seeds)))  # those still in the batch
    finished: list[list[Hypothesis]] = [[] for _ in sources]
    history = torch.empty(len(sources), width, 0, dtype=torch.long, device=device)
    totals = torch.zeros(len(sources), width, device=device)  # minus infinity marks a beam that is out of use
    if settings.beams > 1:
        totals[:, 1:] = -torch.inf  # all beams start identical, so only the first is expanded
    draws = torch.stack([_uniform(seed, max_length if settings.samples else 0, width) for seed in seeds]).to(device)
    copyable = _padded(source_ids, end).to(device) if settings.copy_bias else None

    for length in range(1, max_length + 1):
        own_constraints = [constraints[source] for source in sources if constraints]
        scores = next_scores(logits, history, end, settings, processors, own_constraints, copyable)
        if settings.beams > 1:
            # At most one candidate of each beam ends, so twice the width always leaves enough open beams.
            totals, best = (totals[..., None] + scores).flatten(1).topk(2 * width)
            parents, tokens = best // scores.shape[-1], best % scores.shape[-1]
            history = _select(history, parents)
        else:
            tokens = sample(scores, draws[:, length - 1], settings) if settings.samples else scores.argmax(-1)
            totals = totals + scores.gather(-1, tokens[..., None])[..., 0]
        history = torch.cat([history, tokens[..., None]], -1)

        ends = (tokens == end) | (length == max_length)
        ended = torch.cat([totals.where(ends, -torch.inf)[:, :width, None], history[:, :width]], 2)  # score, then ids
        totals = totals.masked_fill(ends, -torch.inf)
        if settings.beams > 1:
            totals, best = totals.topk(width)
            history = _select(history, best)
            decoder.reorder_beams(parents.gather(1, best))

        on_host = torch.cat([totals[..., None], ended], 2).numpy(force=True)  # the one wait for the device in each step
        normalizer, stays = length**settings.length_penalty, []
        for source, beams in zip(sources, on_host, strict=True):
            for _, total, *ids in beams[np.isfinite(beams[:, 1])].tolist():
                hypothesis = Hypothesis(total / normalizer, list(map(int, ids[:-1] if ids[-1] == end else ids)))
                finished[source] = sorted([*finished[source], hypothesis], reverse=True)[:width]
            # A source is finished once no open beam, scored as it stands, would displace a finished one.
            worst_finished_score = finished[source][-1].score if len(finished[source]) == width else -torch.inf
            stays.append(float(beams[:, 0].max()) / normalizer > worst_finished_score)
        if not (rows := _close_gaps(stays)):
            break
        if len(rows) < len(sources):
            sources, history, totals, draws = [sources[row] for row in rows], history[rows], totals[rows], draws[rows]
            copyable = None if copyable is None else copyable[rows]
            decoder.select_sources(torch.tensor(rows))
        logits = decoder.step(history[..., -1])
    return [hypotheses[: settings.results] for hypotheses in finished]


def _uniform(seed: int, *shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def _padded(source_ids: Sequence[Sequence[int]], end: int) -> Tensor:
    return pad_sequence([torch.tensor([*ids, end]) for ids in source_ids], batch_first=True, padding_value=end)


def _select(history: Tensor, beams: Tensor) -> Tensor:
    return history.gather(1, beams[..., None].expand(-1, -1, history.shape[-1]))


def _close_gaps(stays: list[bool]) -> list[int]:
    """The rows that stay, with gaps filled from the end so that most keep their place in the cache."""
    count = sum(stays)
    spare = (row for row in range(count, len(stays)) if stays[row])
    return [row if stays[row] else next(spare) for row in range(count)]
