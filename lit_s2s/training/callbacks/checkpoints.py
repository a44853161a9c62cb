"""Checkpoints from which a run resumes exactly, on any number of devices."""

import os
import shutil
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_s2s import compat
from lit_s2s.errors import Stopped
from lit_s2s.hardware import steps_between_signal_checks
from lit_s2s.schema import CheckpointSettings
from lit_s2s.storage.atomic import remove_drafts, replacing
from lit_s2s.training.callbacks.history import History
from lit_s2s.training.callbacks.steps import NextEvent, StepCallback
from lit_s2s.training.callbacks.stopping import Signals, check_weights

LAST = "last.ckpt"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, from which a move may be a slow, partial copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)


class Checkpoints(StepCallback, Checkpoint):
    """Keeps the newest checkpoints, each with the run's ``config``.

    It saves before a validation, so that a crash there loses no training. A resumed run begins with that validation.
    """

    def __init__(self, folder: Path, settings: CheckpointSettings, history: History, config: Any = None) -> None:
        self.folder, self.settings, self.history, self.config = folder / "checkpoints", settings, history, config
        self._signals, self._handlers = Signals(), ExitStack()
        self._saved, self._validation_pending = 0, False

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_train_start(trainer, task)
        self._saved = trainer.global_step
        self._handlers.enter_context(self._signals.handling())
        if trainer.is_global_zero:
            for part in ("", "checkpoints", "logs", "model"):
                remove_drafts(self.folder.parent / part)

    def on_step_end(self, trainer: Trainer, next_event: NextEvent) -> None:
        every, self._validation_pending = self.settings.every_n_train_steps, next_event == "validation"
        saves = next_event != "step" or (every and trainer.global_step % every == 0)
        if saves:
            self._save(trainer)
        interval = steps_between_signal_checks(trainer.strategy.root_device.type, trainer.world_size)
        if saves or trainer.global_step % interval == 0:
            self._stop_if_signalled(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_train_epoch_end(trainer, task)
        self._save(trainer)  # if max_time ends the run in mid-step, the last whole step is not saved yet

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._stop_if_signalled(trainer)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._handlers.close()
        self._stop_if_signalled(trainer)

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self._handlers.close()

    def _stop_if_signalled(self, trainer: Trainer) -> None:
        if number := self._signals.received_on_any_rank(trainer):
            self._save(trainer)
            raise Stopped(
                f"Stopped by {signal.Signals(number).name}. Step {trainer.global_step} is saved in "
                f"{self.folder / LAST}; continue with output_dir={self.folder.parent} resume=true.",
                128 + number,
            )

    def _save(self, trainer: Trainer) -> None:
        if self._saved == trainer.global_step:
            return
        check_weights(trainer)
        self.history.write(trainer)
        path = self.folder / f"step-{trainer.global_step:08}.ckpt"
        trainer.save_checkpoint(path, weights_only=False)
        self._saved = trainer.global_step
        if trainer.is_global_zero:
            with replacing(self.folder / LAST) as draft:
                try:
                    os.link(path, draft)  # it takes no disk space
                except OSError:  # a file system with no hard links
                    shutil.copyfile(path, draft)
            for old in sorted(old for old in self.folder.glob("step-*.ckpt") if old <= path)[: -self.settings.keep]:
                with suppress(PermissionError):  # in use, on Windows; the next save tries again
                    old.unlink()
        trainer.strategy.barrier()  # if another rank exited now, its launcher could kill this one in mid-write

    # Lightning's counters depend on the hook that saves and on the accumulation, so we store the position in steps.

    def on_save_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        epoch, done = divmod(trainer.global_step, int(trainer.num_training_batches) // trainer.accumulate_grad_batches)
        checkpoint["run"] = {"epoch": epoch, "done": done, "validates": self._validation_pending, "config": self.config}
        self._set_position(trainer, checkpoint, validate=False)

    def on_load_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        if "run" in checkpoint:
            checkpoint.get("callbacks", {}).pop("Timer", None)  # max_time is counted for each command
            validate = checkpoint["run"]["validates"] and not is_finished(trainer, checkpoint)
            self._set_position(trainer, checkpoint, validate=validate and trainer.enable_validation)

    def _set_position(self, trainer: Trainer, checkpoint: dict[str, Any], *, validate: bool) -> None:
        epoch, done, step = checkpoint["run"]["epoch"], checkpoint["run"]["done"], checkpoint["global_step"]
        if validate and done == 0:  # the epoch before has not ended until its validation has
            epoch, done = epoch - 1, step // epoch
        accumulation = trainer.accumulate_grad_batches
        compat.set_loop_position(checkpoint, epoch, done * accumulation, step * accumulation, validate=validate)

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        compat.set_logger_step(trainer, trainer.global_step)
        super().on_train_batch_start(trainer, task, batch, index)

    def on_validation_start(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            compat.set_logger_step(trainer, trainer.global_step - 1)
        super().on_validation_start(trainer, task)


def is_finished(trainer: Trainer, checkpoint: dict[str, Any]) -> bool:
    """Whether the checkpoint leaves this trainer no step to take."""
    steps, epochs = checkpoint["global_step"], checkpoint["run"]["epoch"]
    return 0 <= trainer.max_steps <= steps or (trainer.max_epochs is not None and 0 <= trainer.max_epochs <= epochs)
