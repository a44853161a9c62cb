"""A whole training run, and the folder that it leaves."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger

from lit_s2s.errors import InputError, log, suggest
from lit_s2s.settings import check_range
from lit_s2s.storage.atomic import write_text
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.loading import Task
from lit_s2s.training.callbacks import (
    LAST,
    AtomicCheckpointIO,
    BestModel,
    CheckpointSettings,
    RecentCheckpoints,
    RunRecord,
    SeededDropout,
)
from lit_s2s.training.datamodule import TextDataModule
from lit_s2s.training.hardware import build_trainer, leaving_together
from lit_s2s.training.progress import Progress


class Result(NamedTuple):
    scores: dict[str, dict[str, float]]  # by split
    notes: dict[str, str]


class Run:
    """Making one checks everything and writes nothing; ``fit`` then starts the other ranks and trains."""

    def __init__(
        self,
        task: Task,
        data: TextDataModule,
        *,
        folder: Path,
        trainer: Mapping[str, Any],
        checkpoint: CheckpointSettings,
        seed: int,
        settings: str,
    ) -> None:
        self.task, self.data, self.folder = task, data, folder
        names = (*task.metric_names, "loss")
        monitor = (checkpoint.monitor or names[0]).removeprefix("val/")
        if monitor not in names:
            raise InputError(f"checkpoint.monitor={monitor} is not a metric of this task. {suggest(monitor, names)}")
        mode = "min" if monitor in ("loss", "perplexity") else "max"
        self.best = BestModel(folder / "model", monitor, mode)
        callbacks: list[Callback] = [RunRecord(folder / "config.yaml", settings), SeededDropout(seed), self.best]
        if checkpoint.patience:
            if trainer.get("limit_val_batches") == 0:
                raise InputError("checkpoint.patience needs validation. Leave out trainer.limit_val_batches=0.")
            callbacks.append(EarlyStopping(f"val/{monitor}", patience=checkpoint.patience, mode=mode))
        if trainer.get("enable_progress_bar", True):
            callbacks.append(Progress())
        if trainer.get("enable_checkpointing", True):
            callbacks.append(RecentCheckpoints(folder / "checkpoints", checkpoint))
        arguments = {"default_root_dir": folder, "enable_model_summary": False, **trainer}
        if isinstance(parts := arguments.get("accumulate_grad_batches", 1), int):
            check_range("trainer.accumulate_grad_batches", parts, 1)
            for name in ("val_check_interval", "limit_train_batches"):  # Lightning counts parts of a step; we, steps
                if isinstance(arguments.get(name), int):
                    arguments[name] *= parts
        if arguments.get("logger", True) is True:
            arguments["logger"] = CSVLogger(folder, name="logs", flush_logs_every_n_steps=10)
        if {"callbacks", "plugins"} & set(arguments):
            raise InputError("trainer.callbacks and trainer.plugins take objects. Use lightning.Trainer from Python.")
        self.trainer: Trainer = build_trainer(task, **arguments, callbacks=callbacks, plugins=[AtomicCheckpointIO()])

        seed_everything(seed, verbose=False)
        notices = data.prepare(task, ["train", "val"] + ["test"] * (data.sources["test"] is not None))
        sizes = {name: len(split(0)) for name, split in data.splits.items()}
        unit = "records" if data.splits["train"](0)[0].record else "blocks"
        log.info("Data: %s %s.", ", ".join(f"{size:,} {name}" for name, size in sizes.items()), unit)
        notices.report()
        interval = trainer.get("val_check_interval")
        if isinstance(interval, int) and interval > math.ceil(sizes["train"] / data.batch_size):
            self.trainer.check_val_every_n_epoch = None  # count the steps across epochs
        log.info(
            "Model: %s %s, %.1fM parameters. Devices: %d x %s, %s.",
            task.backbone.architecture,
            f"from {task.pretrained}" if task.pretrained else "from scratch",
            sum(parameter.numel() for parameter in task.parameters()) / 1e6,
            self.trainer.world_size,
            self.trainer.strategy.root_device.type,
            self.trainer.precision,
        )

    def fit(self, *, resume: bool) -> Result:
        task, trainer, best = self.task, self.trainer, self.best
        last = self.folder / "checkpoints" / LAST
        start = last if resume and last.exists() else None
        if start:
            log.info("Going on from %s.", start)
        with leaving_together(trainer):
            trainer.fit(task, self.data, ckpt_path=start, weights_only=True)
            if not best.best:  # validation is switched off, so the last model is the only candidate
                task.save(best.folder)
            trainer.strategy.barrier()
            task.restore(Pretrained(best.folder))
            scores = {"val": best.best["scores"]} if best.best else {}
            if "test" in self.data.splits:
                trainer.test(task, self.data, verbose=False)
                scores["test"] = task.scores
            if trainer.is_global_zero:
                flat = {f"{split}/{name}": value for split, named in scores.items() for name, value in named.items()}
                write_text(self.folder / "metrics.json", json.dumps(flat, ensure_ascii=False, indent=2) + "\n")
        return Result(scores, best.best.get("notes", task.score_notes))
