"""Generated corpora that a small model learns from scratch in minutes."""

import random
from collections.abc import Callable
from typing import Any


def draw_splits(
    draw: Callable[[random.Random], dict[str, Any]], key: str, sizes: tuple[int, int], seed: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Training and validation records, no two of which have the same ``key`` field."""
    rng = random.Random(seed)
    records: dict[str, dict[str, Any]] = {}
    while len(records) < sum(sizes):
        record = draw(rng)
        records.setdefault(record[key], record)
    shuffled = rng.sample(list(records.values()), len(records))  # common inputs turn up early; spread them out
    return shuffled[: sizes[0]], shuffled[sizes[0] :]
