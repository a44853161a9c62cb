"""Which records meet in an optimizer step, and which device gets each. The first never depends on the second."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np


def global_batches(records: int, batch_size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[list[int]]:
    """An epoch's batches, after the first ``skip``."""
    order = np.random.default_rng([seed, epoch]).permutation(records)
    return (order[start : start + batch_size].tolist() for start in range(skip * batch_size, records, batch_size))


def deal(lengths: Sequence[int], hands: int) -> list[list[int]]:
    """Split indices into hands with nearly equal token loads: longest first, each to the lightest hand."""
    dealt: list[list[int]] = [[] for _ in range(hands)]
    loads = [(0, hand) for hand in range(hands)]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        load, hand = loads[0]
        dealt[hand].append(index)
        heapq.heapreplace(loads, (load + lengths[index], hand))
    return dealt
