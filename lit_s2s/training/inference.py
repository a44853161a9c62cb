"""Prediction and scoring of a saved model, on any number of devices."""

from itertools import zip_longest
from typing import Any

import torch.distributed as dist
from lightning import Trainer

from lit_s2s.tasks.loading import Task
from lit_s2s.training.datamodule import TextDataModule
from lit_s2s.training.hardware import build_trainer, leaving_together
from lit_s2s.training.progress import Progress


def predict(task: Task, data: TextDataModule, *, devices: int, precision: str) -> list[dict[str, Any]] | None:
    """The predictions in input order on the first rank, and None on the others."""
    trainer = _trainer(task, devices, precision)
    if not data.splits["predict"](0):
        return []
    with leaving_together(trainer):
        shares: list[Any] = [trainer.predict(task, data)] * trainer.world_size
        if trainer.world_size > 1:
            dist.gather_object(shares[0], shares if trainer.is_global_zero else None)
    if not trainer.is_global_zero:
        return None
    return [row for turn in zip_longest(*shares, fillvalue=()) for batch in turn for row in batch]


def evaluate(task: Task, data: TextDataModule, *, devices: int, precision: str) -> dict[str, Any] | None:
    """The scores, with notes on how they were counted, on the first rank, and None on the others."""
    trainer = _trainer(task, devices, precision)
    with leaving_together(trainer):
        trainer.test(task, data, verbose=False)
    return task.scores | task.score_notes if trainer.is_global_zero else None


def _trainer(task: Task, devices: int, precision: str) -> Trainer:
    return build_trainer(
        task, devices=devices, precision=precision, logger=False, enable_checkpointing=False, callbacks=[Progress()]
    )
