"""A whole training run, and the folder that it leaves."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, LightningModule, Trainer, seed_everything

from lit_s2s.errors import InputError, Stopped, log
from lit_s2s.settings import build, check_range, flatten
from lit_s2s.storage.atomic import write_text
from lit_s2s.storage.pretrained import read_checkpoint
from lit_s2s.tasks.evaluation import Evaluation
from lit_s2s.tasks.loading import Task, load
from lit_s2s.tasks.ranks import from_all_ranks
from lit_s2s.training import resuming
from lit_s2s.training.best import BestModel
from lit_s2s.training.checkpoints import LAST, Checkpoints, CheckpointSettings
from lit_s2s.training.datamodule import TextDataModule
from lit_s2s.training.history import History
from lit_s2s.training.loggers import build_logger, check_logger
from lit_s2s.training.processes import supervising
from lit_s2s.training.progress import Progress
from lit_s2s.training.report import write_report
from lit_s2s.training.steps import CountInSteps
from lit_s2s.training.trainer import build_trainer


class Run(Callback):
    """Making one checks everything and writes nothing; ``fit`` then starts the other ranks and trains."""

    def __init__(self, task: Task, data: TextDataModule, config: dict[str, Any], *, is_demo: bool = False) -> None:
        self.task, self.data, self.config, self.is_demo = task, data, config, is_demo
        self.folder = Path(str(config["output_dir"])).expanduser()
        self.last = self.folder / "checkpoints" / LAST
        self.saved = read_checkpoint(self.last) if config["resume"] and self.last.exists() else {}
        if not self.saved and (self.folder / "model").exists():
            raise InputError(
                "it holds a model but no checkpoint to go on from. Start a new run with that model as "
                "model.pretrained, in another output_dir.",
                self.folder,
            )
        if before := self.saved.get("run", {}).get("config"):
            resuming.compare_settings(before, config, self.last)
        if config.get("logger"):
            check_logger(config["logger"])
        settings = build(CheckpointSettings, config["checkpoint"], "checkpoint")
        self.history = History(self.folder)
        self.best = BestModel(self.folder, settings, self.history)
        self.best.watch(task)
        self.trainer = self._build_trainer(config["trainer"], settings)
        self._prepare_data()
        if self.saved:
            resuming.refuse_changed_data(data.changed_splits(self.saved.get(type(data).__name__, {})), self.last)
            task.on_load_checkpoint(self.saved)
            self.history.rewind(self.saved["global_step"])
            self.best.recall(self.saved)
            log.info("Going on from step %d of %s.", self.history.step, self.last)

    def _build_trainer(self, given: Mapping[str, Any], settings: CheckpointSettings) -> Trainer:
        if settings.patience and given.get("limit_val_batches") == 0:
            raise InputError("checkpoint.patience needs validation. Leave out trainer.limit_val_batches=0.")
        if {"callbacks", "plugins"} & set(given) or not isinstance(given.get("logger"), bool | None):
            raise InputError(
                "trainer.callbacks, .plugins and .logger take objects. Set logger=, or use lit-s2s-lightning."
            )
        callbacks: list[Callback] = [self, CountInSteps(self.data), self.history, self.best]
        if given.get("enable_progress_bar", True):
            callbacks.append(Progress())
        if given.get("enable_checkpointing", True):
            callbacks.append(Checkpoints(self.folder, settings, self.history, self.config))
        if not isinstance(interval := given.get("val_check_interval", 1), int | float | None) or interval == 0:
            raise InputError(f"trainer.val_check_interval is {interval}. It must be steps, or a share of an epoch.")
        arguments = {"default_root_dir": self.folder, "enable_model_summary": False, **given, "logger": False}
        if isinstance(parts := arguments.get("accumulate_grad_batches", 1), int):
            check_range("trainer.accumulate_grad_batches", parts, 1)
        arguments |= {"callbacks": callbacks, "enable_autolog_hparams": False}
        return build_trainer(self.task, arguments, training=True, is_demo=self.is_demo)

    def _prepare_data(self) -> None:
        task, data, trainer = self.task, self.data, self.trainer
        seed_everything(self.config["seed"], verbose=False)
        splits = ["train", "val"] if data.sources["test"] is None else ["train", "val", "test"]
        notices = data.prepare(task, splits)
        if self.saved:
            task.adopt_saved_choices(self.saved["hyper_parameters"])
            if task.examples_version:
                notices = data.prepare(task, splits)
        sizes = {name: len(split.examples(0)) for name, split in data.splits.items()}
        sizes |= {name: sum(stream.sizes) for name, stream in data.streams.items()}
        unit = "records" if data.splits["train"].examples(0)[0].record else "blocks"
        log.info("Data: %s %s.", ", ".join(f"{size:,} {name}" for name, size in sizes.items()), unit)
        notices.report()
        self.best.watch(task)  # the data may have decided which metrics there are
        log.info(
            "Model: %s %s, %.1fM parameters. Devices: %d x %s, %s.",
            task.backbone.architecture,
            f"from {task.pretrained}" if task.pretrained else "from scratch",
            sum(parameter.numel() for parameter in task.parameters()) / 1e6,
            trainer.num_nodes * trainer.num_devices,
            trainer.strategy.root_device.type,
            trainer.precision,
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "test":
            return
        own = {f"{name} data": digest for name, digest in self.data.state_dict().items()}
        own |= {"checkpoint": self.history.step, **flatten({"optim": self.config["optim"], "seed": self.data.seed})}
        if name := next(
            (name for theirs in from_all_ranks(own) for name in own if theirs.get(name) != own[name]), None
        ):
            raise Stopped(
                f"Error: The ranks differ in their {name}. Give all nodes the same command, data and output_dir."
            )
        if trainer.is_global_zero:
            write_text(self.folder / "config.yaml", self._settings())

    def fit(self) -> dict[str, Evaluation]:
        """The best model's results, by split."""
        trainer, results = self.trainer, {}
        with supervising(trainer, "data.eval_batch_size"):
            try:
                self._train()
            except Stopped:
                with suppress(InputError):
                    self._report({"val": self.best.evaluation})
                raise
            if self.best.evaluation.scores:
                results["val"] = self.best.evaluation
            if self.data.sources["test"] is not None:
                trainer.strategy.barrier()
                self.data.prepare(best := self.best_model(), ["test"])  # its notices were given at the start
                trainer.test(best, self.data, verbose=False)
                results["test"] = best.evaluation
            self._report(results)
            if trainer.is_global_zero:
                flat = {f"{split}/{name}": x for split, result in results.items() for name, x in result.scores.items()}
                flat = dict(sorted(flat.items(), key=lambda item: item[0] != f"val/{self.best.monitor}"))
                write_text(self.folder / "metrics.json", json.dumps(flat, ensure_ascii=False, indent=2) + "\n")
        return results

    def best_model(self) -> Task:
        return load(self.best.folder, pre_tokenize=self.task.tokenizer_settings.pre_tokenize or None)

    def _train(self) -> None:
        task, trainer, step = self.task, self.trainer, self.history.step
        owed = self.saved.get("run", {}).get("validates") and step not in dict(self.history.series("val/loss"))
        if owed:  # the run ended between this checkpoint and its validation
            task.load_state_dict(self.saved["state_dict"])
            trainer.validate(task, self.data, verbose=False)
        start, self.saved = self.last if self.saved else None, {}
        if settings := self.config.get("logger"):
            trainer.logger = logger = build_logger(settings, self.folder, step)
            if not step:
                logger.log_hyperparams(flatten(self.config))
            if owed:
                logger.log_metrics({f"val/{name}": value for name, value in task.scores.items()}, step - 1)
        if not (self.best.is_out_of_patience and self.best.evaluation.scores):
            trainer.fit(task, self.data, ckpt_path=start, weights_only=True)

    def _report(self, results: dict[str, Evaluation]) -> None:
        if self.trainer.is_global_zero and (self.folder / "config.yaml").exists():
            self.history.write(self.trainer)
            title = f"{self.task.record_type.task}: {self.folder}"
            write_report(self.folder / "report.html", title, results, self.best, self._settings())

    def _settings(self) -> str:
        return yaml.safe_dump(self.config, allow_unicode=True, sort_keys=False).replace("${", "\\${")
