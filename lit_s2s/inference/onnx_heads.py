"""What the heads do after ``model.onnx``, in NumPy, for one record at a time. The tests hold each to its torch twin.

A head reads a whole document, whereas the graph reads one window of it, so these cannot be part of the graph.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lit_s2s.data.tags import read_tag_names
from lit_s2s.processing import findings
from lit_s2s.processing.base import threshold_of
from lit_s2s.processing.relation import MAX_DISTANCE
from lit_s2s.processing.spans import MIN_SPAN_WIDTH, Span

Weights = Mapping[str, np.ndarray]
_MASKED = -1e9


def build_head(processor: Any, weights: Weights) -> Callable[[np.ndarray], Any]:
    """From a record's ``[outputs, features]`` to what the torch head's ``decode`` gives."""
    settings = processor.settings
    if processor.spec.task == "embed":
        return lambda vectors: vectors
    if processor.spec.task == "classify":
        return lambda logits: findings.classes(settings, processor.output, logits[0])
    if "transitions" in weights:
        to_spans: Any = findings.bio_spans
        if settings.imported:
            tags = read_tag_names(settings.imported["tags"])
            to_spans = partial(findings.imported_spans, tags, settings.labels, processor.tags_cls_and_sep)
        return partial(_tagged_spans, weights, to_spans)
    width = settings.max_entity_length or MIN_SPAN_WIDTH
    if settings.head == "global_pointer":
        return lambda hidden: findings.pointer_spans(_global_pointer(weights, "", width, hidden))

    distance = settings.max_distance or MAX_DISTANCE

    def links(hidden: np.ndarray) -> list[Any]:
        mentions = _global_pointer(weights, "mentions.", width, hidden)
        if settings.head == "gplinker":
            ends, starts = (_global_pointer(weights, name, distance + 1, hidden) for name in ("ends.", "starts."))
            return findings.gplinker_links(mentions, ends > 0, starts > 0)
        pair_logits = partial(_pair_logits, weights, _linear(weights, "features", hidden))
        return findings.pair_links(mentions, pair_logits, threshold_of(settings, processor.output), distance)

    return links


def _tagged_spans(weights: Weights, to_spans: Callable[..., Any], emissions: np.ndarray) -> list[Span]:
    """The CRF: Viterbi for the path, and the forward-backward algorithm for the probabilities along it."""
    if not len(emissions):
        return []
    scores, transitions = emissions.astype(np.float64), weights["transitions"].astype(np.float64)
    scores[0] += weights["start"]
    scores[-1] += weights["end"]
    best = scores.copy()
    for position in range(1, len(scores)):
        best[position] += (best[position - 1, :, None] + transitions).max(0)
    path = [int(best[-1].argmax())]
    for row in best[-2::-1]:
        path.append(int((row + transitions[:, path[-1]]).argmax()))
    path.reverse()

    factors, moves = np.exp(scores - scores.max(1, keepdims=True)), np.exp(transitions - transitions.max())
    so_far, after = factors.copy(), np.ones_like(factors)  # each row is scaled, which normalising undoes
    for position in range(1, len(scores)):
        so_far[position] *= _normalized(so_far[position - 1] @ moves)
        after[-position - 1] = _normalized(moves @ (factors[-position] * after[-position]))
    next_tag_probs = np.zeros_like(factors)
    next_tag_probs[:-1] = _normalized(moves[path[:-1]] * (factors * after)[1:])
    return list(to_spans(path, _normalized(so_far * after), next_tag_probs))


def _global_pointer(weights: Weights, prefix: str, width: int, hidden: np.ndarray) -> np.ndarray:
    """``[tokens, width, labels]``."""
    features = _linear(weights, f"{prefix}ends", hidden)
    size, positions = features.shape[1] // 2, np.arange(len(hidden))
    turns = np.exp(1j * positions[:, None] * 10000 ** (np.arange(0, size, 2) / -size)).astype(np.complex64)
    query, key = ((x.copy().view(np.complex64) * turns).view(np.float32) for x in np.hsplit(features, 2))  # rotary
    as_start, as_end = np.hsplit(_linear(weights, f"{prefix}types", features) / 2, 2)
    logits = np.full((len(hidden), width, as_start.shape[1]), _MASKED, dtype=np.float32)
    for distance in range(min(width, len(hidden))):
        starts, ends = slice(len(hidden) - distance), slice(distance, None)
        shared = (query[starts] * key[ends]).sum(1, keepdims=True) / size**0.5
        logits[starts, distance] = shared + as_start[starts] + as_end[ends]
    return logits


def _pair_logits(weights: Weights, features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    distances = weights["distances.weight"]
    ends = features.reshape(len(features), 4, -1)[pairs, np.arange(4)]  # [pairs, 4, size]
    subject, obj, offset, buckets = (
        ends[:, :2].sum(1),
        ends[:, 2:].sum(1),
        pairs[:, 2] - pairs[:, 0],
        len(distances) // 2,
    )
    x = (
        subject
        + obj
        + distances[np.log2(np.abs(offset) + 1.5).astype(int).clip(max=buckets - 1) + buckets * (offset < 0)]
    )
    gelu = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
    return _linear(weights, "predicates", np.hstack([gelu, subject * obj]))


def _linear(weights: Weights, name: str, x: np.ndarray) -> np.ndarray:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _normalized(x: np.ndarray) -> np.ndarray:
    return x / x.sum(-1, keepdims=True)
