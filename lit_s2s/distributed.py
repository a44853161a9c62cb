"""What ranks do together outside a training step."""

import json
import os
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lit_s2s import compat

T = TypeVar("T")

_writes = Counter[str]()


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def is_writer() -> bool:
    return not is_distributed() or dist.get_rank() == 0


def all_gather_objects(value: T) -> list[T]:
    if not is_distributed():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def unsharded(value: Any) -> Any:
    """A tensor that FSDP has spread over the ranks, gathered whole on the CPU. Every rank must ask for it."""
    if not hasattr(value, "full_tensor"):
        return value
    if value.device.type != "cpu" or [placement.is_shard(0) for placement in value.placements] != [True]:
        return value.full_tensor().cpu()  # on a GPU, or not split by rows, such as a norm
    # On a CPU, each rank broadcasts its rows. ``full_tensor`` would use a coalesced all-gather, after which gloo's two
    # threads can free the same memory and abort the process.
    whole, group = torch.empty(value.shape, dtype=value.dtype), value.device_mesh.get_group()
    for rank, shard in enumerate(whole.chunk(group.size())):
        if rank == group.rank():
            shard.copy_(value.to_local())
        dist.broadcast(shard, group=group, group_src=rank)
    return whole


def gathered(tensors: Mapping[str, Tensor], *, keep: bool) -> dict[str, Tensor]:
    """``unsharded`` for a state dict. A rank that does not ``keep`` them takes part, and holds one at a time."""
    wholes = ((name, unsharded(tensor)) for name, tensor in tensors.items())
    return {name: whole for name, whole in wholes if keep}


@contextmanager
def first_rank_writes(name: str) -> Iterator[bool]:
    """Yields whether this process is the writer. The other ranks wait for the write that has the same ``name``.

    It is no barrier, so a script may also call it on the first rank alone.
    """
    if not is_distributed():
        yield True
        return
    _writes[name] += 1
    store, key = compat.default_store(), f"lit_s2s/write/{name}/{_writes[name]}"
    if dist.get_rank():
        with suppress(dist.DistNetworkError, dist.DistStoreError):  # the writer has exited, or writes elsewhere
            store.wait([f"{key}/started"], timedelta(minutes=1))
            store.wait([f"{key}/finished"])
        yield False
    else:
        store.set(f"{key}/started", "")
        try:
            yield True
        finally:
            store.set(f"{key}/finished", "")


class ChildResult:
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
