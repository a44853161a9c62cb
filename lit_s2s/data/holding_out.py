"""Chooses a validation set, if the user has named none."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from lit_s2s.errors import InputError

T = TypeVar("T")


def hold_out(
    records: list[T], size: float | None, seed: int, classes: Sequence[Sequence[object]] | None = None
) -> tuple[list[T], list[T]]:
    """The training and validation records. With each record's ``classes``, the split is stratified."""
    chosen = held_out_indices(len(records), size, seed, "records")
    if classes is not None:
        chosen = _stratified(classes, len(chosen), seed)
    return [r for i, r in enumerate(records) if i not in chosen], [r for i, r in enumerate(records) if i in chosen]


def held_out_indices(total: int, size: float | None, seed: int, what: str) -> set[int]:
    """A seeded validation set of ``size`` items, or of that share if it is below 1."""
    if size is None:
        size = min(max(total // 20, 1), 2000)
    count = int(size) if size >= 1 else max(round(size * total), 1)
    if count >= total:
        raise InputError(
            f"Holding out {count:,} of {total:,} {what} for validation leaves none to train on. "
            "Give more data, lower `data.val_size`, or name `data.val`."
        )
    return set(random.Random(seed).sample(range(total), count))


def _stratified(classes: Sequence[Sequence[object]], count: int, seed: int) -> set[int]:
    """Each class gives its share, at least one record if there is room for that, and its last record last of all.

    A record with several classes counts for its rarest.
    """
    frequencies = Counter(str(name) for names in classes for name in names)
    strata = [min(map(str, names), key=frequencies.__getitem__, default="") for names in classes]
    sizes, taken, priorities = Counter(strata), Counter[str](), {}
    has_room = sum(size > 1 for size in sizes.values()) <= count
    rng = random.Random(f"stratified {seed}")  # with the bare seed, it would pick what a user's script has picked
    for index in rng.sample(range(len(strata)), len(strata)):
        rank, size = taken[strata[index]], sizes[strata[index]]
        priorities[index] = (rank == size - 1, not (has_room and rank == 0), (rank + 0.5) / size)
        taken[strata[index]] += 1
    return set(sorted(priorities, key=priorities.__getitem__)[:count])
