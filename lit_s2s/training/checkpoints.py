"""Checkpoints from which a run goes on exactly, on any number of devices."""

import os
import shutil
import signal
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_s2s.errors import Stopped
from lit_s2s.hardware import steps_between_signal_checks
from lit_s2s.nn.weights import unsharded
from lit_s2s.settings import check_range
from lit_s2s.storage.atomic import replacing
from lit_s2s.tasks.loading import Task
from lit_s2s.training.history import History
from lit_s2s.training.steps import Next, StepCallback
from lit_s2s.training.stopping import Signals, check_finite

LAST = "last.ckpt"


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings:
    every_n_train_steps: int | None = None  # as well as at the end of each epoch, and before each validation
    keep: int = 1
    monitor: str | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        for name in ("every_n_train_steps", "keep", "patience"):
            check_range(f"checkpoint.{name}", getattr(self, name), 1)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, from which a move may be a slow, partial copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)


class Checkpoints(StepCallback, Checkpoint):
    """Keeps the newest ones. It saves before a validation, so that no fault in one can cost the steps before it.

    ``config`` is kept in each, to be compared when the run goes on.
    """

    def __init__(self, folder: Path, settings: CheckpointSettings, history: History, config: Any = None) -> None:
        self.folder, self.settings, self.history, self.config = folder / "checkpoints", settings, history, config
        self._signals, self._handlers = Signals(), ExitStack()
        self._saved, self._validates = 0, False

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_train_start(trainer, task)
        self._saved = trainer.global_step
        self._handlers.enter_context(self._signals.noted())
        if trainer.is_global_zero:
            for draft in self.folder.glob(".*.draft"):  # left by a process that was killed
                draft.unlink()

    def on_step_end(self, trainer: Trainer, following: Next) -> None:
        every, self._validates = self.settings.every_n_train_steps, following == "validation"
        saves = following != "step" or (every and trainer.global_step % every == 0)
        if saves:
            self._save(trainer)
        interval = steps_between_signal_checks(trainer.strategy.root_device.type, trainer.world_size)
        if saves or trainer.global_step % interval == 0:
            self._stop_if_signalled(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_train_epoch_end(trainer, task)
        self._save(trainer)  # max_time can end a run inside a step, after the one before it was passed over

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._stop_if_signalled(trainer)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._handlers.close()
        self._stop_if_signalled(trainer)

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self._handlers.close()

    def _stop_if_signalled(self, trainer: Trainer) -> None:
        if number := self._signals.agreed(trainer):
            self._save(trainer)
            raise Stopped(
                f"Stopped by {signal.Signals(number).name}. Step {trainer.global_step} is saved in "
                f"{self.folder / LAST}; go on with output_dir={self.folder.parent} resume=true.",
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
                    os.link(path, draft)  # it takes no room
                except OSError:  # a file system with no hard links
                    shutil.copyfile(path, draft)
            for old in sorted(old for old in self.folder.glob("step-*.ckpt") if old <= path)[: -self.settings.keep]:
                with suppress(PermissionError):  # in use, on Windows; the next save tries again
                    old.unlink()
        trainer.strategy.barrier()  # or a stopped rank could leave, and have a launcher end the first, too soon

    # Lightning's counters depend on the hook that saves and on the accumulation. We keep the place in steps instead.

    def on_save_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        epoch, done = divmod(trainer.global_step, int(trainer.num_training_batches) // trainer.accumulate_grad_batches)
        checkpoint["run"] = {"epoch": epoch, "done": done, "validates": self._validates, "config": self.config}
        self.on_load_checkpoint(trainer, task, checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        if "run" not in checkpoint:
            return
        checkpoint.get("callbacks", {}).pop("Timer", None)  # max_time is that of each command
        epoch, done, step = checkpoint["run"]["epoch"], checkpoint["run"]["done"], checkpoint["global_step"]
        parts, loop = trainer.accumulate_grad_batches, checkpoint["loops"]["fit_loop"]

        def counts(begun: int, ended: int) -> dict[str, int]:
            return {"ready": begun, "started": begun, "processed": ended, "completed": ended}

        def progress(total: int, current: int) -> dict[str, Any]:
            return {"total": counts(total, total), "current": counts(current, current), "is_last_batch": False}

        loop["epoch_progress"] = {"total": counts(epoch + 1, epoch), "current": counts(epoch + 1, epoch)}
        loop["epoch_loop.batch_progress"] = progress(step * parts, done * parts)
        loop["epoch_loop.val_loop.batch_progress"] = progress(0, 0)

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step  # the loggers' step; resuming skews it
        super().on_train_batch_start(trainer, task, batch, index)


def check_weights(trainer: Trainer) -> None:
    task = cast(Task, trainer.lightning_module)
    norm = torch.nn.utils.get_total_norm([parameter.detach() for parameter in task.parameters()])
    with task.train_loss.sync_context():
        check_finite(float(unsharded(norm)) + float(task.train_loss.total), trainer.global_step)
