"""Loaders that shard themselves. They are not DataLoaders, so Lightning adds no sampler and repeats no record."""

import heapq
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_s2s import compat
from lit_s2s.data.batching import RecordBatches, batch_slices
from lit_s2s.distributed import all_gather_objects
from lit_s2s.errors import Notices
from lit_s2s.nn.network import Batch
from lit_s2s.processing.base import Example
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.data.splits import Split


def global_batches(records: int, batch_size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[list[int]]:
    """The records of each optimizer step of an epoch, after the first ``skip``. They do not depend on the devices."""
    order = np.random.default_rng([seed, epoch]).permutation(records)
    return (order[start : start + batch_size].tolist() for start in range(skip * batch_size, records, batch_size))


def balance(lengths: Sequence[int], count: int) -> list[list[int]]:
    """Split indices into shards with nearly equal token counts: longest first, each to the smallest shard."""
    shards: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, shard) for shard in range(count)]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        load, shard = loads[0]
        shards[shard].append(index)
        heapq.heapreplace(loads, (load + lengths[index], shard))
    return shards


@dataclass
class TrainLoader:
    """This rank's share of each global batch, as one micro-batch for each accumulation step."""

    split: Split
    task: TaskModule
    batch_size: int
    seed: int

    def __len__(self) -> int:
        return math.ceil(len(self.split.examples(0)) / self.batch_size) * self.task.trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so this runs at the first batch, by which time Lightning has restored a resumed run's position.
        trainer = self.task.trainer
        accumulation, ranks = trainer.accumulate_grad_batches, trainer.world_size
        epoch, done = compat.loop_position(trainer)
        examples, first = self.split.examples(epoch), done // accumulation
        for step, indices in enumerate(global_batches(len(examples), self.batch_size, self.seed, epoch, first), first):
            lengths = [self.split.tokens(index) for index in indices]
            shards = balance(lengths, accumulation * ranks)
            own = {n: [examples[indices[i]] for i in shards[n]] for n in range(trainer.global_rank, len(shards), ranks)}
            # Lightning divides by the accumulation and DDP by the ranks, which leaves the mean over the whole step.
            weight = len(shards) / self._step_count(sum(example.count for shard in own.values() for example in shard))
            shortest, micro_batches = indices[lengths.index(min(lengths))], []
            for number, shard in own.items():
                batch = self.task.collate_examples(shard) if shard else _filler(self.task, examples[shortest])
                seed = zlib.crc32(repr((self.seed, epoch, step, number)).encode())
                batch = replace(batch, loss_weight=weight if shard else 0.0, step_tokens=sum(lengths), seed=seed)
                micro_batches.append(batch)
            yield replace(micro_batches[0], micro_batches=tuple(micro_batches))
            yield from micro_batches[1:]

    def _step_count(self, own: int) -> int | Tensor:
        """The loss terms of all ranks in this step. The total stays on the device, so the host does not wait."""
        if self.task.trainer.world_size == 1:
            return max(own, 1)
        count = torch.full((), own, device=self.task.trainer.strategy.root_device)
        torch.distributed.all_reduce(count)
        return count.clamp(min=1)

    # The trainer's own counters say where to resume. These two tell Lightning that resuming is safe.

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class EvalLoader:
    """Each record exactly once. Batches are cut in input order on any device count, and the ranks take them in turn."""

    def __init__(self, split: Split, task: TaskModule, batch_size: int) -> None:
        self.examples, self.task, ranks = split.examples(0), task, task.trainer.world_size
        batches = list(batch_slices(map(split.tokens, range(len(self.examples))), batch_size))
        self.batches, self.rounds = batches[task.global_rank :: ranks], math.ceil(len(batches) / ranks)

    def __len__(self) -> int:
        return self.rounds

    def __iter__(self) -> Iterator[Batch]:
        yield from (self.task.collate_examples(self.examples[batch]) for batch in self.batches)
        if len(self.batches) < self.rounds:
            yield _filler(self.task, self.examples[0])


@dataclass
class StreamLoader:
    """As ``EvalLoader``, for records that are not held in memory. Each rank tokenizes only its own batches."""

    batches: RecordBatches
    task: TaskModule
    notices: Notices = field(default_factory=Notices)
    first_batch: dict[str, int] = field(default_factory=dict)  # in which each kind of notice came up

    def __len__(self) -> int:
        return math.ceil(len(self.batches) / self.task.trainer.world_size)

    def __iter__(self) -> Iterator[Batch]:
        task, ranks = self.task, self.task.trainer.world_size
        for number, records in enumerate(self.batches):
            if number % ranks == task.global_rank:
                examples = task.processor.examples(records, self.notices)
                self.first_batch = dict.fromkeys(self.notices.counts, number) | self.first_batch
                yield task.collate_examples(examples)
        if len(self.batches) <= (len(self) - 1) * ranks + task.global_rank:
            yield _filler(task, task.processor.examples(records[:1], Notices())[0])

    def report(self) -> None:
        """Log the notices of all ranks, as one device would."""
        total, entries = Notices(), []
        for notices, first_batch in all_gather_objects((self.notices, self.first_batch)):
            total.tokens += notices.tokens
            entries += [(first_batch[entry[0]], entry) for entry in notices.entries()]
        for _, entry in sorted(entries, key=lambda item: item[0]):
            total.add(*entry)
        if self.task.trainer.is_global_zero:
            total.report()


def _filler(task: TaskModule, example: Example) -> Batch:
    """For a rank with no records. With no batch it would skip a collective, and the other ranks would wait forever."""
    return replace(task.collate_examples([example]), filler=True)
