"""A hook that Lightning lacks: the end of an optimizer step, with its logging done and its validation not begun."""

from typing import Any, Literal

from lightning import Callback, LightningModule, Trainer

Next = Literal["step", "validation", "epoch"]


class StepCallback(Callback):
    _seen = 0

    def on_step_end(self, trainer: Trainer, following: Next) -> None:
        """Called once for each step. "epoch" follows a step that ends an epoch, or the run, with no validation."""

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._seen = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        self._reach(trainer, "step")

    def on_validation_start(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._reach(trainer, "validation")

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._reach(trainer, "epoch")

    def _reach(self, trainer: Trainer, following: Next) -> None:
        if trainer.global_step > self._seen:
            self._seen = trainer.global_step
            self.on_step_end(trainer, following)
