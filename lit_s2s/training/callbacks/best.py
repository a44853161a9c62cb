"""Keeps the best model, and does early stopping."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from lit_s2s.errors import InputError, log, suggest
from lit_s2s.evaluation.base import Evaluation
from lit_s2s.hub import read_settings
from lit_s2s.metrics.names import lower_is_better
from lit_s2s.schema import CheckpointSettings
from lit_s2s.storage.atomic import write_text
from lit_s2s.storage.model_folder import read_metadata
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.callbacks.history import History
from lit_s2s.training.callbacks.stopping import check_finite, check_weights


def monitored_metric(task: TaskModule, settings: CheckpointSettings) -> str:
    names = (*(task.evaluator if task.is_built else task.evaluator_type).metric_names, "loss")
    if (monitor := (settings.monitor or names[0]).removeprefix("val/")) not in names:
        raise InputError(f"`checkpoint.monitor={monitor}` is not a metric of this task. {suggest(monitor, names)}")
    return monitor


class BestModel(Callback):
    """Writes ``model/`` whenever the monitored score is at least as good as its best so far.

    The model's file holds its own scores, because it can be newer than the last checkpoint.
    """

    def __init__(self, folder: Path, settings: CheckpointSettings, history: History) -> None:
        self.folder, self._details = folder / "model", folder / "logs" / "best.json"
        self.settings, self.history = settings, history
        self.monitor, self.step, self.evaluation = "loss", 0, Evaluation()
        self.monitored: list[float] = []  # the score of each validation so far
        self._has_trained = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.monitor = monitored_metric(cast(TaskModule, pl_module), self.settings)

    def resume(self, task: TaskModule, checkpoint: dict[str, Any]) -> None:
        """Continue from a checkpoint in this run's own folder."""
        self.monitor, state = (
            monitored_metric(task, self.settings),
            checkpoint.get("callbacks", {}).get("BestModel", {}),
        )
        if metadata := read_metadata(self.folder):
            details = read_settings(self._details)
            self.step = metadata.pop("step")
            self.evaluation = Evaluation(**(details if details.pop("step", None) == self.step else metadata))
        elif self.folder.exists() and self.monitor in state.get("scores", ()):  # a model that holds no scores
            self.evaluation = Evaluation(state["scores"], state["notes"])
        # The first release's checkpoints do not have the list. Its log is the only record.
        logged = [x for step, x in self.history.series(f"val/{self.monitor}") if step < checkpoint["global_step"]]
        self.monitored = list(state.get("monitored", logged))

    def state_dict(self) -> dict[str, Any]:
        return {"scores": self.evaluation.scores, "notes": self.evaluation.notes, "monitored": list(self.monitored)}

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        task, step, best = cast(TaskModule, module), self.history.step, self.evaluation.scores
        scores, sign = task.scores, -1 if lower_is_better(self.monitor) else 1
        check_finite(scores["loss"], step)
        if is_best := not best or sign * scores[self.monitor] >= sign * best[self.monitor]:
            task.write(self.folder, {"step": step, "scores": scores, "notes": task.evaluation.notes})
            self.step, self.evaluation = step, task.evaluation
            if trainer.is_global_zero:  # apart from the model, which must hold none of the user's text
                write_text(self._details, json.dumps({"step": step, **asdict(self.evaluation)}))
        self.history.add_validation(trainer, scores)
        shown = ", ".join(f"{name} {scores[name]:.4f}" for name in dict.fromkeys(("loss", self.monitor)))
        log.info("Step %d: validation %s%s", step, shown, " (best so far)" if is_best else "")
        self.monitored.append(scores[self.monitor])
        bad_validations = len(self.monitored) - 1 - self.monitored.index(max(self.monitored, key=lambda x: sign * x))
        if self.settings.patience and bad_validations >= self.settings.patience:
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        check_weights(trainer)
        self._has_trained = True

    def on_fit_end(self, trainer: Trainer, task: LightningModule) -> None:
        # With validation switched off, the last model is the only candidate.
        if not self.evaluation.scores and (self._has_trained or not trainer.ckpt_path or not self.folder.exists()):
            cast(TaskModule, task).save(self.folder)
