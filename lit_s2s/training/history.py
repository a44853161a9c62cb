"""The run's own log, ``logs/metrics.csv``: one row for each logged step and each validation."""

import csv
import time
from pathlib import Path
from typing import Any, cast

from lightning import LightningModule, Trainer

from lit_s2s.storage.atomic import spare_log, write_log
from lit_s2s.tasks.loading import Task
from lit_s2s.training.steps import Next, StepCallback
from lit_s2s.training.stopping import check_finite

SPEED = "train/tokens_per_second"
_SECONDS_BETWEEN_WRITES = 30


class History(StepCallback):
    def __init__(self, folder: Path) -> None:
        self.path = folder / "logs" / "metrics.csv"
        self.rows: list[dict[str, float]] = []
        self.step = 0
        self._tokens, self._seconds, self._began, self._written = 0.0, 0.0, 0.0, 0.0

    def rewind(self, step: int) -> None:
        """Resume from a checkpoint. What was logged after it will happen again."""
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

    # A GPU runs behind the host, which waits for it only at a logged step. So the speed is timed from one logged step
    # to the next, less any validation between them.

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_train_start(trainer, task)
        self._began = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        self._tokens += batch.step_tokens / trainer.accumulate_grad_batches

    def on_step_end(self, trainer: Trainer, following: Next) -> None:
        self.step, now = trainer.global_step, time.perf_counter()
        self._seconds, self._began = self._seconds + now - self._began, now
        if self.step % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            logged = {name: float(trainer.callback_metrics[name]) for name in ("train/loss", "train/lr")}
            check_finite(logged["train/loss"], self.step)
            self.rows.append({"step": self.step, **logged, SPEED: round(self._tokens / self._seconds)})
            self._tokens = self._seconds = 0.0
            if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
                self.write(trainer)

    def add_validation(self, trainer: Trainer, task: LightningModule) -> None:
        self.rows.append({"step": self.step, **{f"val/{name}": x for name, x in cast(Task, task).scores.items()}})
        self.write(trainer)
        self._began = time.perf_counter()


def _number(cell: Any) -> float:
    try:
        return int(cell) if cell.isdecimal() else float(cell)
    except (ValueError, AttributeError):  # the file has been edited
        return float("nan")
