"""The callbacks of a run. ``lit-s2s train`` and ``lit-s2s-lightning fit`` use the same ones."""

from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar

from lit_s2s.progress import Bar
from lit_s2s.schema import CheckpointSettings
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.callbacks.best import BestModel
from lit_s2s.training.callbacks.checkpoints import Checkpoints
from lit_s2s.training.callbacks.history import History


class RunCallbacks:
    """Those that write the run folder. ``config`` is stored in each checkpoint."""

    def __init__(self, folder: Path, settings: CheckpointSettings, config: Any = None, *, saves: bool = True) -> None:
        self.history = History(folder)
        self.best = BestModel(folder, settings, self.history)
        self.all: list[Callback] = [self.history, self.best]
        if saves:
            self.all.append(Checkpoints(folder, settings, self.history, config))

    def resume(self, task: TaskModule, checkpoint: dict[str, Any]) -> None:
        self.history.rewind(checkpoint["global_step"])
        self.best.resume(task, checkpoint)


class ProgressBar(TQDMProgressBar):
    """Lightning's, with our bars: on stderr, and as log lines where that is no terminal."""

    def init_train_tqdm(self) -> Any:
        return Bar(disable=self.is_disabled)

    init_sanity_tqdm = init_validation_tqdm = init_test_tqdm = init_predict_tqdm = init_train_tqdm

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        """Lightning starts no epoch when a run resumes in the middle of one."""
        super().on_train_start(trainer)
        self.on_train_epoch_start(trainer)

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        if not (bar := self.train_progress_bar).n:
            bar.initial = index  # so that the rate counts only this command's batches
        super().on_train_batch_end(trainer, task, outputs, batch, index)
