"""From a head's scores for one record, as arrays, to what it has found. torch and onnxruntime both end here."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lit_s2s.data.tags import Entity, Tag, find_runs
from lit_s2s.processing.base import threshold_of
from lit_s2s.processing.relation import OBJECT, SUBJECT, Link
from lit_s2s.processing.spans import Span
from lit_s2s.schema import ClassifySettings, OutputSettings

_MAX_SPANS = 128  # in a window's length of text; only an untrained model finds more
_PAIRS_AT_ONCE = 8192


def classes(settings: ClassifySettings, output: OutputSettings, scores: np.ndarray) -> dict[int, float]:
    """The predicted class ids and any top labels, with their probabilities; or, in regression, 0 with the value."""
    if settings.kind == "regression":
        return {0: float(scores[0])}
    scores = scores.astype(np.float64)
    if settings.kind == "multi_label":
        probabilities = sigmoid(scores)
        predicted = np.flatnonzero(probabilities > threshold_of(settings, output)).tolist()
    else:
        probabilities = np.exp(scores - np.logaddexp.reduce(scores))
        predicted = [int(scores.argmax())]
    top = np.argsort(-scores, kind="stable")[: output.top_labels].tolist() if output.top_labels else []
    return {label: float(probabilities[label]) for label in predicted + top}


def bio_spans(path: Sequence[int], marginals: np.ndarray, next_tag_probs: np.ndarray) -> Iterator[Span]:
    """The entities along a path on which 0 is O, and label ``n`` has ``2n + 1`` and ``2n + 2``.

    Both arrays are ``[tokens, tags]``: each tag's probability, and the next tag's given the path's tag here.
    """
    for start, tag in enumerate(path):
        if tag > 0 and tag % 2:
            end = start + 1
            while end < len(path) and path[end] == tag + 1:
                end += 1
            # The probability that it starts here, continues for exactly this long, and then stops.
            continues = next_tag_probs[start:end, tag + 1]
            score = marginals[start, tag] * continues[:-1].prod() * (1 - continues[-1])
            yield Span(start, end, tag // 2, float(score))


def imported_spans(
    tags: Sequence[Tag],
    labels: Sequence[str],
    tags_cls_and_sep: bool,
    path: Sequence[int],
    marginals: np.ndarray,
    next_tag_probs: np.ndarray,
) -> Iterator[Span]:
    """As ``bio_spans``, for another tool's ``tags``.

    An I- that follows no B- starts an entity in transformers' pipeline. bert_seq2seq and bert4torch ignore it.
    """
    tagged = [tags[tag] for tag in path if tag >= 0]
    if tags_cls_and_sep:
        kept = (run.entity for run in find_runs(tagged[1:-1]) if run.opened or Tag("B", run.entity.label) not in tags)
        entities = [Entity(start + 1, end + 1, label) for start, end, label in kept]
    else:
        entities = [run.entity for run in find_runs(tagged)]
    for start, end, label in entities:
        continues = next_tag_probs[np.arange(start, end - 1), path[start + 1 : end]]
        yield Span(start, end, labels.index(label), float(marginals[start, path[start]] * continues.prod()))


def pointer_spans(logits: np.ndarray) -> list[Span]:
    """From GlobalPointer's ``[tokens, span length, labels]``."""
    hits = zip(np.argwhere(logits > 0).tolist(), sigmoid(logits[logits > 0]).tolist(), strict=True)
    return [Span(start, start + width + 1, label, score) for (start, width, label), score in hits]


def pair_links(
    mentions: np.ndarray, pair_logits: Callable[[np.ndarray], np.ndarray], threshold: float, max_distance: int
) -> list[Link]:
    """``pair_logits`` takes the first and last tokens of subjects and objects, ``[pairs, 4]``, to their predicates."""
    (subjects, of_subjects), (objects, of_objects) = (
        _likeliest_spans(sigmoid(mentions[..., role]), threshold) for role in (SUBJECT, OBJECT)
    )
    of_both = of_subjects[:, None] * of_objects
    in_reach = (np.abs(subjects[:, None] - objects) <= max_distance).all(2)
    candidates, links = np.argwhere(in_reach & (of_both > threshold)), []
    for start in range(0, len(candidates), _PAIRS_AT_ONCE):
        s, o = candidates[start : start + _PAIRS_AT_ONCE].T
        pairs = np.hstack([subjects[s], objects[o]])
        rows, predicates = np.nonzero(of_both[s, o, None] * sigmoid(pair_logits(pairs)) > threshold)
        links += _links(pairs[rows], predicates)
    return links


def gplinker_links(mentions: np.ndarray, ends_linked: np.ndarray, starts_linked: np.ndarray) -> list[Link]:
    """The last two say which spans have a positive score: ``[tokens, distance, 1 or 2 x predicates]``."""
    subjects, objects = (_likeliest_spans(mentions[..., role], 0)[0] for role in (SUBJECT, OBJECT))
    nearer, apart = (
        np.minimum(subjects[:, None], objects),
        np.abs(subjects[:, None] - objects),
    )  # [subjects, objects, 2]
    in_reach, apart = (apart < ends_linked.shape[1]).all(2), apart.clip(max=ends_linked.shape[1] - 1)
    s, o = np.nonzero(in_reach & ends_linked[nearer[..., 1], apart[..., 1], 0])
    both_ways = starts_linked[nearer[s, o, 0], apart[s, o, 0]]  # each predicate forwards, then backwards
    backwards = (subjects[s, 0] > objects[o, 0])[:, None]
    rows, predicates = np.nonzero(np.where(backwards, both_ways[:, 1::2], both_ways[:, ::2]))
    return _links(np.hstack([subjects[s[rows]], objects[o[rows]]]), predicates)


def sigmoid(logits: Any) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def _likeliest_spans(scores: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Of ``[tokens, width]`` scores: the first and last tokens of the spans above the threshold, and their scores."""
    flat, width = scores.ravel(), scores.shape[1]
    places = np.flatnonzero(flat > threshold)
    places = np.sort(places[np.argsort(-flat[places], kind="stable")[: _MAX_SPANS * (1 + len(scores) // 512)]])
    return np.stack([places // width, places // width + places % width], 1), flat[places]


def _links(pairs: np.ndarray, predicates: np.ndarray) -> list[Link]:
    rows = zip(pairs.tolist(), predicates.tolist(), strict=True)
    return [(range(a, b + 1), predicate, range(c, d + 1)) for (a, b, c, d), predicate in rows]
