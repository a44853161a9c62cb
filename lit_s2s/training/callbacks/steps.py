"""Callbacks that count optimizer steps instead of micro-batches."""

from typing import Any, Literal

from lightning import Callback, LightningModule, Trainer

NextEvent = Literal["step", "validation", "epoch"]


class CountInSteps(Callback):
    """Makes ``val_check_interval`` and ``limit_train_batches`` count steps, and validates after the last step."""

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        accumulation, limit = trainer.accumulate_grad_batches, trainer.limit_train_batches
        steps = len(trainer.datamodule.train_dataloader()) // accumulation
        steps = min(steps, limit) if isinstance(limit, int) else max(int(steps * limit), 1)
        trainer.limit_train_batches = steps * accumulation
        interval = getattr(trainer, "val_check_interval", None)
        if interval is not None and not (isinstance(interval, float) and interval == 1):
            every = interval if isinstance(interval, int) else max(int(steps * interval), 1)
            trainer.val_check_interval = every * accumulation
            if every > steps:
                trainer.check_val_every_n_epoch = None  # count the steps across epochs

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        ends_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs and index + 1 == trainer.num_training_batches
        if ends_last_epoch or trainer.global_step == trainer.max_steps:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # Lightning validates before it stops


class StepCallback(Callback):
    """Adds a hook for the end of an optimizer step, after its logging and before its validation."""

    _last_step = 0

    def on_step_end(self, trainer: Trainer, next_event: NextEvent) -> None:
        """Called once for each step. "epoch" follows a step that ends an epoch, or the run, with no validation."""

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._last_step = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        self._end_step(trainer, "step")

    def on_validation_start(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._end_step(trainer, "validation")

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._end_step(trainer, "epoch")

    def _end_step(self, trainer: Trainer, next_event: NextEvent) -> None:
        if trainer.global_step > self._last_step:
            self._last_step = trainer.global_step
            self.on_step_end(trainer, next_event)
