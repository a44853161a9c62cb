"""Keeps the best model, and stops a run that has stopped getting better."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from lit_s2s.errors import InputError, log, suggest
from lit_s2s.hub import read_settings
from lit_s2s.metrics.names import is_better_lower
from lit_s2s.storage.atomic import write_text
from lit_s2s.storage.model_folder import read_note
from lit_s2s.tasks.evaluation import Evaluation
from lit_s2s.tasks.loading import Task
from lit_s2s.training.checkpoints import CheckpointSettings, check_weights
from lit_s2s.training.history import History
from lit_s2s.training.stopping import check_finite


class BestModel(Callback):
    """Writes the model folder whenever validation is at least as good as it has been.

    A checkpoint may be older than the model, so the model holds its own scores; the history tells when they rose.
    """

    def __init__(self, folder: Path, settings: CheckpointSettings, history: History) -> None:
        self.folder, self._details = folder / "model", folder / "logs" / "best.json"
        self.settings, self.history = settings, history
        self.monitor, self.step, self.evaluation = "loss", 0, Evaluation()
        self._has_trained = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.watch(cast(Task, pl_module))

    def watch(self, task: Task) -> None:
        names = (*task.metric_names, "loss")
        self.monitor = (self.settings.monitor or names[0]).removeprefix("val/")
        if self.monitor not in names:
            raise InputError(
                f"checkpoint.monitor={self.monitor} is not a metric of this task. {suggest(self.monitor, names)}"
            )

    def recall(self, checkpoint: dict[str, Any]) -> None:
        """Take up the model that an earlier part of this run left."""
        if note := read_note(self.folder):
            details = read_settings(self._details)
            self.step = note.pop("step")
            self.evaluation = Evaluation(**(details if details.pop("step", None) == self.step else note))
        elif self.folder.exists():  # a model that holds no scores
            kept = checkpoint.get("callbacks", {}).get(self.state_key, {})
            self.evaluation = Evaluation(**(kept if self.monitor in kept.get("scores", ()) else {}))

    def state_dict(self) -> dict[str, Any]:
        return {"scores": self.evaluation.scores, "notes": self.evaluation.notes}

    @property
    def is_out_of_patience(self) -> bool:
        merits = [self._merit(value) for _, value in self.history.series(f"val/{self.monitor}")]
        patience = self.settings.patience
        return bool(patience and merits and len(merits) - 1 - merits.index(max(merits)) >= patience)

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        ends_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs and index + 1 == trainer.num_training_batches
        if ends_last_epoch or trainer.global_step == trainer.max_steps:
            # Lightning now validates, due or not. Otherwise the last steps could never become the model.
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        task, step, kept = cast(Task, module), self.history.step, self.evaluation.scores
        check_finite(task.scores["loss"], step)
        is_best = not kept or self._merit(task.scores[self.monitor]) >= self._merit(kept[self.monitor])
        if is_best:
            task.write(self.folder, {"step": step, "scores": task.scores, "notes": task.evaluation.notes})
            self.step, self.evaluation = step, task.evaluation
            if trainer.is_global_zero:  # apart from the model, which must hold nothing of the user's text
                write_text(self._details, json.dumps({"step": step, **asdict(self.evaluation)}))
        self.history.add_validation(trainer, task)  # last: a resumed run repeats a validation that is not in it
        shown = ", ".join(f"{name} {task.scores[name]:.4f}" for name in dict.fromkeys(("loss", self.monitor)))
        log.info("Step %d: validation %s%s", step, shown, " (best so far)" * is_best)
        trainer.should_stop |= self.is_out_of_patience

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        check_weights(trainer)
        self._has_trained = True

    def on_fit_end(self, trainer: Trainer, task: LightningModule) -> None:
        # With validation switched off, the last model is the only candidate.
        if not self.evaluation.scores and (self._has_trained or not trainer.ckpt_path or not self.folder.exists()):
            cast(Task, task).save(self.folder)

    def _merit(self, value: float) -> float:
        return -value if is_better_lower(self.monitor) else value
