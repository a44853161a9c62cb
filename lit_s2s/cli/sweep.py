"""Runs the jobs that Hydra's sweeper asks for, and ranks them."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lit_s2s.cli.job import JOB_VARIABLE
from lit_s2s.cli.run_folder import check_sweep_folder, owning
from lit_s2s.errors import InputError, Stopped, log
from lit_s2s.metrics.names import lower_is_better, shown
from lit_s2s.storage.atomic import write_log


class Job(NamedTuple):
    folder: Path
    settings: dict[str, str]
    status: str
    scores: dict[str, float]  # the monitored one first


class Sweep:
    """Each job gets a new process: Lightning's ranks and process group would carry over from one to the next."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.folder = Path()
        self._signal = 0
        self._claimed: dict[Path, Path] = {}
        self._locks = ExitStack()

    def claim(self, folder: Path, resume: bool, *, is_timestamp: bool) -> Path:
        """Own the sweep's folder until the sweep ends. Each job locks its own folder too."""
        if folder not in self._claimed:
            check = partial(check_sweep_folder, resume=resume)
            try:
                self._claimed[folder] = self._locks.enter_context(owning(folder, check, is_timestamp=is_timestamp))
            except (InputError, OSError) as error:
                raise _Abort(error) from None
        return self._claimed[folder]

    def run(
        self, resolve: Callable[[Path], dict[str, Any]], overrides: list[str], root: Path, name: str
    ) -> float | None:
        """The job's monitored score, or None if it has failed."""
        self.folder = root
        folder = self.folder / str(name)
        settings = {key.lstrip("+"): value.strip("'") for key, _, value in (o.partition("=") for o in overrides)}
        try:
            config = resolve(folder)
        except InputError as error:
            log.error("Error: job %s: %s", name, error)
            self.jobs.append(Job(folder, settings, "failed", {}))
            return None
        log.info("\nJob %s: %s", name, " ".join(f"{key}={value}" for key, value in settings.items()))
        status = self._wait(config)
        scores = {} if status else json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
        scores = scores if "val/loss" in scores else {}  # a test set must not choose among jobs
        self.jobs.append(
            Job(folder, settings, "done" if not status else "stopped" if self._signal else "failed", scores)
        )
        if self._signal:
            raise _Abort(
                Stopped("The sweep has stopped. Continue it with its output_dir and resume=true.", 128 + self._signal)
            )
        return next(iter(scores.values()), None)

    def _wait(self, config: dict[str, Any]) -> int:
        environment = {**os.environ, JOB_VARIABLE: json.dumps(config)}
        with subprocess.Popen([sys.executable, "-m", "lit_s2s", "train"], env=environment, stdout=2) as process:

            def pass_on(number: int, frame: Any) -> None:
                self._signal = number
                if sys.platform != "win32":  # there this is a hard kill, and Ctrl-C reaches the job by itself
                    process.terminate()

            before = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT)}
            status = process.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
        if sys.platform != "win32" and status == -signal.SIGKILL:
            log.error("Error: The job was killed. If memory ran out, raise trainer.accumulate_grad_batches.")
        return status

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with self._locks:
            if self.jobs:
                self._rank()
        if isinstance(error, _Abort):
            raise error.args[0]
        # With no finished job, Optuna raises over its best trial.
        if error is None or (self.jobs and not any(job.scores for job in self.jobs)):
            if failed := [job.folder.name for job in self.jobs if job.status != "done"]:
                raise InputError(f"These jobs of the sweep failed, for the reasons above: {', '.join(failed)}.")
            if error:
                raise InputError("The sweeper needs a score from each job. Leave validation on.")

    def _rank(self) -> None:
        keys = dict.fromkeys(key for job in self.jobs for key in job.settings)
        swept = [key for key in keys if len({job.settings.get(key) for job in self.jobs}) > 1]
        monitored = list(dict.fromkeys(next(iter(job.scores)) for job in self.jobs if job.scores))

        def rank(job: Job) -> tuple[float, ...]:
            """Jobs that monitor different scores cannot be compared, so those rank apart. The loss breaks ties."""
            for name, value in job.scores.items():
                return monitored.index(name), value if lower_is_better(name) else -value, job.scores["val/loss"]
            return len(monitored), 0

        rows: list[dict[str, Any]] = [
            {
                "job": job.folder.name,
                **{key: job.settings.get(key) for key in swept},
                "status": job.status,
                **job.scores,
            }
            for job in sorted(self.jobs, key=rank)
        ]
        saved = write_log(self.folder / "sweep.csv", rows)
        columns = ["job", *swept, "status", *dict.fromkeys([*monitored, "val/loss"])]
        table = [columns, *([_cell(row.get(name)) for name in columns] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
        print(f"\nAll scores are in {saved}")


class _Abort(BaseException):
    """Carries an error past Hydra, which would catch it and continue with the next job."""


def _cell(value: Any) -> str:
    return shown(value) if isinstance(value, float) else value or ""
