"""Prediction and scoring of a saved model, through a Trainer, on any number of devices."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback

from lit_s2s import hardware
from lit_s2s.cluster import launched_as
from lit_s2s.data.batching import InInputOrder
from lit_s2s.distributed import all_gather_objects
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.nn.prepacked import prepack
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.data.datamodule import TextDataModule
from lit_s2s.training.trainer import build_trainer, supervising

Write = Callable[[list[dict[str, Any]]], object]


class SortedData(TextDataModule):
    sorted_splits = ("test", "predict")


class WriteOnFirstRank(Callback):
    """Hands predictions to ``write`` on the first rank as they are made. Ranks take batches in turn."""

    def __init__(self, write: Write) -> None:
        self.write = write

    def on_predict_batch_end(
        self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        rows = [row for shard in all_gather_objects(outputs) for row in shard]
        if trainer.is_global_zero:
            self.write(rows)


def predict(task: TaskModule, data: TextDataModule, write: Write, options: Mapping[str, Any], **given: Any) -> None:
    def use_options(trainer: Trainer, _: LightningModule) -> None:
        task.processor = task.processor.with_options(options)

    batches = data.streams["predict"]
    writing = WriteOnFirstRank(InInputOrder(batches.indices(), write))
    trainer = _trainer(task, [LambdaCallback(on_predict_start=use_options), writing], given)
    if batches.lengths:
        with supervising(trainer):
            trainer.predict(task, data, return_predictions=False)


def evaluate(task: TaskModule, data: TextDataModule, **given: Any) -> Evaluation:
    trainer = _trainer(task, [], given)
    with supervising(trainer):
        trainer.test(task, data, verbose=False)
    return task.evaluation


def _trainer(task: TaskModule, callbacks: list[Callback], given: dict[str, Any]) -> Trainer:
    if launched_as() and given["devices"] == 1:  # the default, so the launcher decides
        given["devices"] = "auto"
    if is_int8 := given["precision"] == "int8":
        is_int8 = hardware.runs_int8(hardware.this_machine(), given["accelerator"])
        given |= {"accelerator": "cpu", "precision": "32-true"}

    def prepare_weights(trainer: Trainer, _: LightningModule) -> None:
        prepack(task.network, task.processor, "int8" if is_int8 else trainer.precision)

    preparing = LambdaCallback(on_test_start=prepare_weights, on_predict_start=prepare_weights)
    own = {"logger": False, "enable_checkpointing": False, "callbacks": [preparing, *callbacks]}
    return build_trainer(task, given | own, training=False)
