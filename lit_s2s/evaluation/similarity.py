"""The scores of sentence vectors, which need a whole data set at once. No torch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from lit_s2s.data.records.embed import EmbedRecord
from lit_s2s.evaluation.comparing import error_row
from lit_s2s.evaluation.results import Comparison, TextSegment, plain
from lit_s2s.metrics.correlation import correlations, ranks

_QUERIES = 512  # that are ranked at once


def score_pairs(records: Sequence[EmbedRecord], vectors: np.ndarray) -> tuple[dict[str, float], list[Comparison]]:
    """``vectors`` is ``[records, 2, hidden]``. Single texts have no scores."""
    if records[0].text_pair is None:
        return {}, []
    if records[0].label is not None:
        return _correlate(records, (vectors[:, 0] * vectors[:, 1]).sum(1))
    found = list(_retrieve(records, vectors))
    positions = np.array([comparison.row["rank"] for comparison in found])
    return {"mrr": float(np.mean(1 / positions)), "recall_at_1": float(np.mean(positions == 1))}, found


def _correlate(records: Sequence[EmbedRecord], cosines: np.ndarray) -> tuple[dict[str, float], list[Comparison]]:
    """A pair's error is how far its cosine's rank lies outside the ranks that its label has, as a share of all."""
    labels, own_ranks = np.array([record.label for record in records]), ranks(cosines)
    lowest, highest = (np.searchsorted(np.sort(labels), labels, side) for side in ("left", "right"))
    errors = np.maximum(lowest + 1 - own_ranks, own_ranks - highest).clip(0) / len(records)
    comparisons = []
    for record, cosine, error in zip(
        records, cosines.astype(float).round(4).tolist(), errors.round(4).tolist(), strict=True
    ):
        lines = dict(zip(("Text", "Pair"), map(plain, record.inputs), strict=True))
        row = error_row(record, record.label, cosine, error=error)
        comparisons.append(Comparison(error, str(record.place), f"label {record.label:g}, cosine {cosine}", lines, row))
    return correlations(cosines, labels), comparisons


def _retrieve(records: Sequence[EmbedRecord], vectors: np.ndarray) -> Iterator[Comparison]:
    """Each text seeks its pair among all second texts. The text itself and its other pairs do not compete."""
    candidates = {str(record.text_pair): number for number, record in enumerate(records)}
    texts, candidate_vectors = list(candidates), vectors[list(candidates.values()), 1]
    columns, partners = {text: column for column, text in enumerate(texts)}, defaultdict[str, set[str]](set)
    for first, second in (record.inputs for record in records):
        partners[first] |= {first, second}
        partners[second] |= {first, second}
    for start in range(0, len(records), _QUERIES):
        table = vectors[start : start + _QUERIES, 0] @ candidate_vectors.T  # [queries, candidates]
        for record, cosines in zip(records[start : start + _QUERIES], table, strict=True):
            text, pair = record.inputs
            own = cosines[columns[pair]]
            cosines[[columns[other] for other in partners[text] if other in columns]] = -np.inf
            rank = 1 + int((cosines >= own).sum())  # a tie is a miss, so that equal vectors score nothing
            best = texts[cosines.argmax()] if rank > 1 else pair
            lines = {"Text": plain(text), "Pair": plain(pair), "Found": [TextSegment(plain(best)[0].text, "wrong")]}
            row = error_row(record, pair, best, rank=rank)
            yield Comparison(rank - 1, str(record.place), f"rank {rank:,}", lines, row)
