"""The run's own log, ``logs/metrics.csv``: one row for each logged step and each validation."""

import csv
import time
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer

from lit_s2s.errors import log
from lit_s2s.metrics.names import for_logging
from lit_s2s.storage.atomic import spare_log, write_log
from lit_s2s.training.callbacks.steps import NextEvent, StepCallback
from lit_s2s.training.callbacks.stopping import check_finite

SPEED = "train/tokens_per_second"
_SECONDS_BETWEEN_WRITES = 30


class History(StepCallback):
    """The host waits for a GPU only at a logged step, so speed is timed between those, without any validation."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "logs" / "metrics.csv"
        self.rows: list[dict[str, float]] = []
        self.step = 0
        self._tokens, self._seconds, self._began, self._written = 0.0, 0.0, 0.0, 0.0
        self._at_last_row = 0.0, 0.0  # tokens and seconds

    def rewind(self, step: int) -> None:
        """Resume at this step. What was logged after it will happen again."""
        self.step = step
        if written := [path for path in (self.path, spare_log(self.path)) if path.is_file()]:
            newest = max(written, key=lambda path: path.stat().st_mtime_ns)
            with newest.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = [{name: _number(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]
            self.rows = [row for row in rows if row.get("step", step + 1) <= step]

    def series(self, name: str) -> list[tuple[int, float]]:
        return [(int(row["step"]), row[name]) for row in self.rows if name in row]

    def write(self, trainer: Trainer) -> None:
        self._written = time.monotonic()
        if trainer.is_global_zero and self.rows:
            write_log(self.path, self.rows)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_train_start(trainer, task)
        self.step, self._began = trainer.global_step, time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        self._tokens += batch.step_tokens / trainer.accumulate_grad_batches

    def on_step_end(self, trainer: Trainer, next_event: NextEvent) -> None:
        self.step, now = trainer.global_step, time.perf_counter()
        self._seconds, self._began = self._seconds + now - self._began, now
        if self.step % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            logged = {name: float(trainer.callback_metrics[name]) for name in ("train/loss", "train/lr")}
            check_finite(logged["train/loss"], self.step)
            (tokens, seconds), self._at_last_row = self._at_last_row, (self._tokens, self._seconds)
            speed = round((self._tokens - tokens) / (self._seconds - seconds))
            self.rows.append({"step": self.step, **logged, SPEED: speed})
            trainer.progress_bar_metrics["tokens/s"] = speed
            if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
                self.write(trainer)

    def add_validation(self, trainer: Trainer, scores: dict[str, float]) -> None:
        """It replaces the row of a validation that a resumed run has repeated."""
        self.rows = [row for row in self.rows if not (row["step"] == self.step and "val/loss" in row)]
        self.rows.append({"step": self.step, **{f"val/{name}": value for name, value in for_logging(scores).items()}})
        self.write(trainer)
        self._began = time.perf_counter()

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self._seconds:
            log.info("Trained for %.0f s at %s tokens/s.", self._seconds, f"{self._tokens / self._seconds:,.0f}")


def _number(cell: Any) -> float:
    try:
        return int(cell) if cell.isdecimal() else float(cell)
    except (ValueError, AttributeError):  # the file has been edited
        return float("nan")
