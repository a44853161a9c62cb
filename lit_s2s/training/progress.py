"""Progress on stderr: a bar on a terminal, and a line now and then anywhere else."""

import io
import math
import os
import sys
import time
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_s2s.errors import log

_SECONDS_BETWEEN_LINES = 30


class Progress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        # Some containers give a terminal with no rows, on which tqdm draws nothing.
        self._has_screen = sys.stderr.isatty() and os.get_terminal_size(sys.stderr.fileno()).lines > 1
        self._bars: list[tqdm[Any]] = []  # validation opens its own below that of training
        self._tokens, self._seconds, self._began, self._said = 0.0, 0.0, 0.0, time.monotonic()

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._began = time.monotonic()

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._open("training", trainer.estimated_stepping_batches, trainer.global_step)
        self._began = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        now = time.monotonic()
        self._tokens += batch.step_tokens / trainer.accumulate_grad_batches
        self._seconds, self._began = self._seconds + now - self._began, now
        loss = trainer.progress_bar_metrics.get("train/loss")
        status = f"{self._tokens / self._seconds:,.0f} tokens/s" + ("" if loss is None else f", loss {loss:.3f}")
        self._advance(trainer.global_step, status)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._close()
        if self._seconds:
            log.info("Trained for %.0f s at %s tokens/s.", self._seconds, f"{self._tokens / self._seconds:,.0f}")

    def on_validation_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._open("validating", self.total_val_batches)

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._close()
        self._began = time.monotonic()  # the rate is that of training alone

    def on_test_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._open("scoring", sum(trainer.num_test_batches))

    def on_predict_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._open("predicting", sum(trainer.num_predict_batches))

    def on_validation_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, index: int) -> None:  # type: ignore[override]
        self._advance(index + 1)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end  # type: ignore[assignment]
    on_test_end = on_predict_end = on_validation_end  # type: ignore[assignment]

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        while self._bars:
            self._close()

    def _open(self, name: str, total: float, done: int = 0) -> None:
        shown = self._enabled and self._has_screen
        file, delay = (sys.stderr, 0) if shown else (io.StringIO(), math.inf)  # unseen, it still counts and times
        total = total if 0 <= total < math.inf else 0
        self._bars.append(tqdm(desc=name, total=total, initial=done, leave=False, file=file, delay=delay, smoothing=0))

    def _advance(self, done: int, status: str = "") -> None:
        bar = self._bars[-1]
        bar.set_postfix_str(status, refresh=False)
        bar.update(done - bar.n)
        if self._enabled and not self._has_screen and time.monotonic() - self._said > _SECONDS_BETWEEN_LINES:
            self._said = time.monotonic()
            log.info("%s", tqdm.format_meter(**{**bar.format_dict, "ncols": 0}))

    def _close(self) -> None:
        self._bars.pop().close()
