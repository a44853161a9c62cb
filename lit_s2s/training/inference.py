"""Prediction and scoring of a saved model, through a Trainer, on any number of devices."""

from collections.abc import Callable
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_s2s.cluster import launched_as
from lit_s2s.distributed import all_gather_objects
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.data.datamodule import TextDataModule
from lit_s2s.training.trainer import build_trainer, supervising

Write = Callable[[list[dict[str, Any]]], object]


class InInputOrder(Callback):
    """Hands predictions to ``write`` on the first rank as they are made. Ranks take batches in turn."""

    def __init__(self, write: Write) -> None:
        self.write = write

    def on_predict_batch_end(
        self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        rows = [row for shard in all_gather_objects(outputs) for row in shard]
        if trainer.is_global_zero:
            self.write(rows)


def predict(task: TaskModule, data: TextDataModule, write: Write, **hardware: Any) -> None:
    trainer = _trainer(task, [InInputOrder(write)], hardware)
    if data.streams["predict"].sizes:
        with supervising(trainer):
            trainer.predict(task, data, return_predictions=False)


def evaluate(task: TaskModule, data: TextDataModule, **hardware: Any) -> dict[str, Any]:
    """The scores, with notes on how they were counted."""
    trainer = _trainer(task, [], hardware)
    with supervising(trainer):
        trainer.test(task, data, verbose=False)
    return task.scores | task.evaluation.notes


def _trainer(task: TaskModule, callbacks: list[Callback], hardware: dict[str, Any]) -> Trainer:
    if launched_as() and hardware["devices"] == 1:  # the default, so the launcher decides
        hardware["devices"] = "auto"
    own = {"logger": False, "enable_checkpointing": False, "callbacks": callbacks}
    return build_trainer(task, hardware | own, training=False)
