"""Lets ranks wait for a file that the first one writes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

import torch.distributed as dist

_calls = count()


@contextmanager
def first_rank_writes() -> Iterator[bool]:
    """Yields whether this process is the writer. It is no barrier, so a script may also call it on that rank alone."""
    if not (dist.is_available() and dist.is_initialized()):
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
