"""Loaders that shard themselves. They are not DataLoaders, so Lightning adds no sampler and pads no data."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from lit_s2s.tasks.batch import Batch, Example, runs
from lit_s2s.training.plan import deal, global_batches
from lit_s2s.training.splits import Split

Collate = Callable[[Sequence[Any]], Batch[Any]]


class TrainLoader:
    """This rank's share of each global batch, in as many parts as there are accumulation steps."""

    def __init__(self, split: Split, collate: Collate, batch_size: int, seed: int, trainer: Trainer) -> None:
        self.split = split
        self.collate = collate
        self.batch_size = batch_size
        self.seed = seed
        self.trainer = trainer

    def __len__(self) -> int:
        return math.ceil(len(self.split.examples(0)) / self.batch_size) * self.trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Batch[Any]]:
        # A generator, so this runs at the first batch, by which time Lightning has restored a resumed run's place.
        trainer = self.trainer
        parts, ranks = trainer.accumulate_grad_batches, trainer.world_size
        epoch = trainer.fit_loop.epoch_progress.current.processed  # type: ignore[attr-defined]
        steps_done = trainer.fit_loop.epoch_loop.batch_progress.current.completed // parts
        examples = self.split.examples(epoch)
        batches = global_batches(len(examples), self.batch_size, self.seed, epoch, steps_done)
        for number, indices in enumerate(batches, steps_done):
            lengths = [self.split.tokens(index) for index in indices]
            hands = deal(lengths, parts * ranks)
            places = range(trainer.global_rank, len(hands), ranks)
            own = [[examples[indices[member]] for member in hands[place]] for place in places]
            # Lightning divides by the parts and DDP by the ranks; what is left is the mean over the whole step.
            scale = parts * ranks / self._step_count(sum(example.count for hand in own for example in hand))
            for place, hand in zip(places, own, strict=True):
                shortest = indices[lengths.index(min(lengths))]
                batch = self.collate(hand) if hand else _filler(examples[shortest], self.collate)
                seed = zlib.crc32(repr((self.seed, epoch, number, place)).encode())
                yield replace(batch, scale=scale if hand else 0.0, step_tokens=sum(lengths), seed=seed)

    def _step_count(self, own: int) -> int | Tensor:
        """How many losses all ranks sum in this step. The total stays on the device, so the host does not wait."""
        if self.trainer.world_size == 1:
            return max(own, 1)
        count = torch.full((), own, device=self.trainer.strategy.root_device)
        torch.distributed.all_reduce(count)
        return count.clamp(min=1)

    # The trainer's own counters say where to resume. These two tell Lightning that resuming is safe.

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class EvalLoader:
    """Each record exactly once. Batches are cut in input order whatever the device count, then dealt in turn."""

    def __init__(self, split: Split, collate: Collate, batch_size: int, trainer: Trainer) -> None:
        self.examples = split.examples(0)
        self.collate = collate
        parts = list(runs(map(split.tokens, range(len(self.examples))), batch_size))
        self.parts = parts[trainer.global_rank :: trainer.world_size]
        self.rounds = math.ceil(len(parts) / trainer.world_size)

    def __len__(self) -> int:
        return self.rounds

    def __iter__(self) -> Iterator[Batch[Any]]:
        for part in self.parts:
            yield self.collate(self.examples[part])
        if len(self.parts) < self.rounds:  # a rank with no batch would skip the loop, and the others would wait for it
            yield _filler(self.examples[0], self.collate)


def _filler(example: Example, collate: Collate) -> Batch[Any]:
    return replace(collate([example]), filler=True)
