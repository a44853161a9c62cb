"""What a run writes as it goes, and what keeps it repeatable."""

import math
import os
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_s2s.errors import InputError, log
from lit_s2s.settings import check_range
from lit_s2s.storage.atomic import replacing, write_text
from lit_s2s.tasks.loading import Task

LAST = "last.ckpt"


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings:
    every_n_train_steps: int | None = None  # as well as at the end of each epoch
    keep: int = 1
    monitor: str | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        for name in ("every_n_train_steps", "keep", "patience"):
            check_range(f"checkpoint.{name}", getattr(self, name), 1)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, from which a move may be a slow, partial copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft:
            torch.save(checkpoint, draft)


class RecentCheckpoints(Checkpoint):
    """Keeps the newest checkpoints. ``last.ckpt`` is a hard link to the newest, so it takes no room."""

    def __init__(self, folder: Path, settings: CheckpointSettings) -> None:
        self.folder, self.settings = folder, settings
        self._epoch_is_over = False

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        self._epoch_is_over = index + 1 == trainer.num_training_batches
        every, stepped = self.settings.every_n_train_steps, (index + 1) % trainer.accumulate_grad_batches == 0
        is_due = trainer.should_stop or (every and trainer.global_step % every == 0)
        if stepped and is_due and not self._epoch_is_over:
            self._save(trainer)

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.should_stop and not self._epoch_is_over:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self._epoch_is_over:  # Lightning also ends an epoch that was cut short, and would resume after it
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        _check_weights(trainer)
        path = self.folder / f"step-{trainer.global_step:08}.ckpt"
        trainer.save_checkpoint(path, weights_only=False)
        if trainer.is_global_zero:
            with replacing(self.folder / LAST) as draft:
                try:
                    os.link(path, draft)
                except OSError:  # a file system with no hard links
                    shutil.copyfile(path, draft)
            for old in sorted(self.folder.glob("step-*.ckpt"))[: -self.settings.keep]:
                old.unlink()


class BestModel(Callback):
    """Writes the model folder whenever validation is at least as good as it has been."""

    def __init__(self, folder: Path, monitor: str, mode: str) -> None:
        self.folder, self.monitor, self.sign = folder, monitor, 1 if mode == "max" else -1
        self.best: dict[str, Any] = {}

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        ends_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs and index + 1 == trainer.num_training_batches
        if ends_last_epoch or trainer.global_step == trainer.max_steps:
            # Lightning now validates, due or not. Otherwise the last steps could never become the model.
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        task = cast(Task, module)
        scores = task.scores
        _check_finite(scores["loss"], trainer)
        is_best = not self.best or self.sign * (scores[self.monitor] - self.best["scores"][self.monitor]) >= 0
        if is_best:
            self.best = {"scores": scores, "notes": task.score_notes}
            task.save(self.folder)
        shown = ", ".join(f"{name} {scores[name]:.4f}" for name in dict.fromkeys(("loss", self.monitor)))
        log.info("Step %d: validation %s%s", trainer.global_step, shown, " (best so far)" * is_best)

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state if self.monitor in state["scores"] and self.folder.exists() else {}


class RunRecord(Callback):
    """Writes the run's settings once it is sure to start, and stops it if its loss is no longer a number."""

    def __init__(self, path: Path, settings: str) -> None:
        self.path, self.settings = path, settings

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.is_global_zero:
            write_text(self.path, self.settings)

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        _check_finite(trainer.progress_bar_metrics.get("train/loss", 0), trainer)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        _check_weights(trainer)


class SeededDropout(Callback):
    """Seeds each batch from its place in the run, so that a resumed run draws what an unbroken one would."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        part = index % trainer.accumulate_grad_batches
        torch.manual_seed(zlib.crc32(repr((self.seed, trainer.global_step, part, trainer.global_rank)).encode()))


def _check_weights(trainer: Trainer) -> None:
    _check_finite(sum(float(p.detach().float().norm()) for p in trainer.lightning_module.parameters()), trainer)


def _check_finite(value: float, trainer: Trainer) -> None:
    if not math.isfinite(value):
        raise InputError(
            f"Training has diverged by step {trainer.global_step}. Lower optim.lr, or use a wider precision."
        )
