"""What ranks do together outside a training step."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")

_calls = count()


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def is_writer() -> bool:
    return not is_distributed() or dist.get_rank() == 0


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


class Handback:
    """Carries a JSON value from a spawned or forked rank to the process that made this object."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._path = Path(tempfile.gettempdir(), f"lit_s2s-{uuid.uuid4().hex}.json")

    def send(self, value: Any) -> None:
        self._path.write_text(json.dumps(value), encoding="utf-8")

    def receive(self) -> Any:
        """The value that was sent last, once; or None."""
        if os.getpid() != self._owner or not self._path.exists():
            return None
        value = json.loads(self._path.read_text(encoding="utf-8"))
        self._path.unlink()
        return value
