"""Lightning thinks in the parts of an optimizer step. These think in whole ones."""

from typing import Any, Literal

from lightning import Callback, LightningModule, Trainer

from lit_s2s.training.datamodule import TextDataModule

Next = Literal["step", "validation", "epoch"]


class CountInSteps(Callback):
    """Otherwise ``val_check_interval`` and ``limit_train_batches`` would move with the accumulation."""

    def __init__(self, data: TextDataModule) -> None:
        self.data = data

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        parts, limit = trainer.accumulate_grad_batches, trainer.limit_train_batches
        steps = len(self.data.train_dataloader()) // parts
        steps = min(steps, limit) if isinstance(limit, int) else max(int(steps * limit), 1)
        trainer.limit_train_batches = steps * parts
        interval = getattr(trainer, "val_check_interval", None)
        if interval is not None and not (isinstance(interval, float) and interval == 1):
            every = interval if isinstance(interval, int) else max(int(steps * interval), 1)
            trainer.val_check_interval = every * parts
            if every > steps:
                trainer.check_val_every_n_epoch = None  # count the steps across epochs


class StepCallback(Callback):
    """Has a hook for the end of a step, with its logging done and its validation not begun."""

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
