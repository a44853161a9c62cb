"""What ranks do together outside a training step."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")

_calls = count()


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def from_all_ranks(value: T) -> list[T]:
    if not is_distributed():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@contextmanager
def first_rank_writes() -> Iterator[bool]:
    """Yields whether this process is the writer. It is no barrier, so a script may also call it on that rank alone."""
    if not is_distributed():
        yield True
        return
    store, key = dist.distributed_c10d._get_default_store(), f"lit_s2s/write/{next(_calls)}"
    if dist.get_rank():
        with suppress(dist.DistNetworkError):  # the writer has finished, and has left
            store.wait([key])
        yield False
    else:
        try:
            yield True
        finally:
            store.set(key, "written")
