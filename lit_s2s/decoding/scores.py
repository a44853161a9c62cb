"""From logits to the scores that a search chooses by. Tensors are ``[sources, beams, ...]``."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_s2s.processing.constraints import Constraint
from lit_s2s.schema import DecodeSettings

# As in transformers: (generated ids [rows, steps], scores [rows, vocabulary]) -> scores. A row is one beam.
LogitsProcessor = Callable[[Tensor, Tensor], Tensor]


def next_scores(
    logits: Tensor,
    history: Tensor,
    end: int,
    settings: DecodeSettings,
    processors: Sequence[LogitsProcessor] = (),
    constraints: Sequence[Constraint] = (),
    source_ids: Tensor | None = None,
) -> Tensor:
    """Log-probabilities of the next token, with penalties applied; ``history`` is what each beam has generated.

    ``source_ids`` is for ``copy_bias``: ``[sources, tokens]``, each row closed and padded with ``end``.
    """
    scores = logits.log_softmax(-1)
    steps, n = history.shape[-1], settings.no_repeat_ngram
    if settings.repetition_penalty != 1:
        scores.scatter_(-1, history, scores.gather(-1, history) * settings.repetition_penalty)
    if source_ids is not None:
        scores -= settings.copy_bias * _novelty(source_ids, history, end, scores.shape[-1])
    if 0 < n <= steps:
        grams = history.unfold(-1, n, 1)  # [sources, beams, grams, n]
        repeats = (grams[..., :-1] == history[..., None, steps - n + 1 :]).all(-1)
        scores.scatter_add_(-1, grams[..., -1], torch.where(repeats, -torch.inf, 0.0))
    ending = scores[..., end].clone()
    if steps < settings.min_length:
        scores[..., end] = -torch.inf
    for processor in processors:
        scores = processor(history.flatten(0, 1), scores.flatten(0, 1)).unflatten(0, history.shape[:2])
    if constraints:
        return _constrained(scores, logits, history, constraints)
    stuck = scores.amax(-1) == -torch.inf  # when the rules leave nothing else, the text ends
    scores[..., end] = torch.where(stuck, ending, scores[..., end])
    return scores


def _novelty(source_ids: Tensor, history: Tensor, end: int, vocab_size: int) -> Tensor:
    """For each token: 0 if the source has it right after the beam's last one, 1 if elsewhere, and 2 if nowhere.

    An output may begin at any token of the source, but not at its end.
    """
    ids = source_ids[:, None].expand(-1, history.shape[1], -1)
    follows = F.pad(ids[..., :-1] == history[..., -1:], (1, 0)) if history.shape[-1] else ids != end
    nowhere = torch.full((*history.shape[:2], vocab_size), 2.0, device=ids.device)
    return nowhere.scatter_reduce_(-1, ids, (~follows).float(), "amin")


def _constrained(scores: Tensor, logits: Tensor, history: Tensor, constraints: Sequence[Constraint]) -> Tensor:
    """Each source has its own constraint. Where the other rules leave nothing that it allows, they are ignored."""
    on_host = np.zeros(scores.shape, dtype=bool)
    for constraint, outputs, rows in zip(constraints, history.tolist(), on_host, strict=True):
        for output, row in zip(outputs, rows, strict=True):
            row[constraint.allowed(output)] = True
    forbidden = ~torch.from_numpy(on_host).to(scores.device)
    scores = scores.masked_fill(forbidden, -torch.inf)
    stuck = scores.amax(-1, keepdim=True) == -torch.inf
    return torch.where(stuck, logits.log_softmax(-1).masked_fill(forbidden, -torch.inf), scores)


def sample(scores: Tensor, draws: Tensor, settings: DecodeSettings) -> Tensor:
    """Pick tokens with the given uniform ``draws``, so that a row's result does not depend on the other rows."""
    ranked, tokens = scores.topk(min(settings.top_k or scores.shape[-1], scores.shape[-1]))
    weights = (ranked / (settings.temperature or 1)).softmax(-1)
    if settings.top_p is not None:
        weights = weights * (weights.cumsum(-1) - weights < settings.top_p)
    total = weights.cumsum(-1)
    rank = (total < draws[..., None] * total[..., -1:]).sum(-1, keepdim=True)
    return tokens.gather(-1, rank)[..., 0]
