"""Keeps the best model, and does early stopping."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from safetensors.torch import load_file

from lit_s2s.errors import InputError, is_out_of_memory, log, suggest
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.hub import read_settings
from lit_s2s.metrics.names import lower_is_better
from lit_s2s.schema import CheckpointSettings
from lit_s2s.storage.atomic import write_text
from lit_s2s.storage.model_folder import read_metadata, write_model
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.loading import load
from lit_s2s.tasks.saving import saved_config
from lit_s2s.tokenization.loading import OUR_FILE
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
        self._needs_writing = False  # whether the model in memory is newer than model/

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
        elif metadata is None:
            self._needs_writing = True
            if self.folder.exists():
                log.warning("%s: its weights are damaged. The best model from this step on replaces them.", self.folder)
        elif self.monitor in state.get("scores", ()):  # a model that holds no scores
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
        for sample in task.evaluation.samples:
            log.info("  %s", sample)
        self.monitored.append(scores[self.monitor])
        bad_validations = len(self.monitored) - 1 - self.monitored.index(max(self.monitored, key=lambda x: sign * x))
        if self.settings.patience and bad_validations >= self.settings.patience:
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        check_weights(trainer)
        self._needs_writing = True

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        task = cast(TaskModule, module)
        # With validation switched off, the last model is the only candidate.
        if not self.evaluation.scores and (self._needs_writing or not trainer.ckpt_path or not self.folder.exists()):
            task.write(self.folder, {})
        if trainer.is_global_zero:
            self._check_loads(task)
            if warning := task.evaluator.diagnose(self.evaluation.scores):
                log.warning("%s", warning)

    def load(self, task: TaskModule) -> TaskModule:
        return load(self.folder, pre_tokenize=task.builder.tokenizer.pre_tokenize or None, module=task.task_class)

    def _check_loads(self, task: TaskModule) -> None:
        """The config and the tokenizer are the same at every step, so damaged ones can be written again."""
        try:
            (self.folder / OUR_FILE).stat()  # without it the folder would load, with a guessed tokenizer
            self.load(task)
        except Exception as error:  # a damaged file can fail anywhere in the libraries that read it
            if is_out_of_memory(error):
                raise
            if (metadata := read_metadata(self.folder)) is None:
                raise InputError("its weights are damaged. Run again with resume=true.", self.folder) from None
            weights = load_file(self.folder / "model.safetensors")
            weights = {name: tensor.clone() for name, tensor in weights.items()}  # Windows cannot replace a mapped file
            write_model(self.folder, saved_config(task), weights, task.tokenizer, metadata)
            self.load(task)
            log.warning("%s: its config or tokenizer was damaged, and has been written again.", self.folder)
