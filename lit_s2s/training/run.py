"""A whole training run, and the folder that it leaves."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback

from lit_s2s.data.context import Layout, describe
from lit_s2s.distributed import all_gather_objects
from lit_s2s.errors import InputError, Stopped, log
from lit_s2s.evaluation.report import render_report
from lit_s2s.evaluation.report.charts import Chart, chart
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.metrics.names import for_logging, overall
from lit_s2s.optim.optimizer import build_optimizer, build_scheduler
from lit_s2s.schema import CheckpointSettings, Config, LoraSettings, OptimSettings
from lit_s2s.storage.atomic import write_text
from lit_s2s.storage.pretrained import read_checkpoint
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training import distilling, resuming
from lit_s2s.training.callbacks import RunCallbacks
from lit_s2s.training.callbacks.best import monitored_metric
from lit_s2s.training.callbacks.checkpoints import LAST, is_finished
from lit_s2s.training.callbacks.history import SPEED
from lit_s2s.training.callbacks.steps import CountInSteps
from lit_s2s.training.data.datamodule import TextDataModule
from lit_s2s.training.data.splits import Split
from lit_s2s.training.loggers import build_logger, check_logger
from lit_s2s.training.trainer import build_trainer, supervising
from lit_s2s.validation import build, check_range, flatten


class Run:
    """Making one checks everything and writes only logs; ``fit`` then starts the other ranks and trains.

    ``config`` has the keys of ``RunSettings``, and ``config_text`` is the same as the front end would read it again.
    """

    def __init__(
        self,
        task: TaskModule,
        data: TextDataModule,
        config: Config,
        config_text: str,
        callbacks: Sequence[Callback] = (),
        *,
        is_demo: bool = False,
    ) -> None:
        self.task, self.data, self.config, self.config_text = task, data, config, config_text
        self.folder = Path(str(config["output_dir"])).expanduser()
        self.report: Path | None = None  # once it is written
        self.comparison: dict[str, tuple[float, ...]] = {}  # a teacher's figures and its student's
        self.last = self.folder / "checkpoints" / LAST
        self.saved = read_checkpoint(self.last) if config["resume"] and self.last.exists() else {}
        if not self.saved and (self.folder / "model").exists():
            raise InputError(
                "it holds a model but no checkpoint to resume from. Start a new run with that model as "
                "`model.pretrained`, in another output_dir.",
                self.folder,
            )
        if before := self.saved.get("run", {}).get("config"):
            resuming.compare_settings(before, config, self.last)
        if config.get("logger"):
            check_logger(config["logger"])
        settings = build(CheckpointSettings, config["checkpoint"], "checkpoint")
        monitored_metric(task, settings)  # a misspelt one should cost no download
        own = RunCallbacks(self.folder, settings, config, saves=config["trainer"].get("enable_checkpointing", True))
        self.history, self.best, self._has_user_callbacks = own.history, own.best, bool(callbacks)
        self.trainer = self._build_trainer([CountInSteps(), *own.all, *callbacks], settings, is_demo)
        self._prepare(settings)
        if self.saved:
            resuming.refuse_changed_data(data.changed_splits(self.saved.get(type(data).__name__, {})), self.last)
            task.on_load_checkpoint(self.saved)
            own.resume(task, self.saved)
            log.info("Resuming from step %d of %s.", self.history.step, self.last)

    def _build_trainer(self, callbacks: list[Callback], settings: CheckpointSettings, is_demo: bool) -> Trainer:
        given = self.config["trainer"]
        if settings.patience and given.get("limit_val_batches") == 0:
            raise InputError("`checkpoint.patience` needs validation. Leave out `trainer.limit_val_batches=0`.")
        if {"callbacks", "plugins"} & set(given) or not isinstance(given.get("logger"), bool | None):
            raise InputError(
                "trainer.callbacks, .plugins and .logger take objects. Set callbacks.NAME._target_ or logger=, or use "
                "lit-s2s-lightning."
            )
        if not isinstance(interval := given.get("val_check_interval", 1), int | float | None) or interval == 0:
            raise InputError(f"`trainer.val_check_interval` is {interval}. It must be steps, or a share of an epoch.")
        if isinstance(accumulation := given.get("accumulate_grad_batches", 1), int):
            check_range("`trainer.accumulate_grad_batches`", accumulation, 1)
        arguments = {"default_root_dir": self.folder, "enable_model_summary": False, **given, "logger": False}
        arguments |= {"callbacks": [LambdaCallback(setup=self._setup), *callbacks], "enable_autolog_hparams": False}
        return build_trainer(self.task, arguments, training=True, is_demo=is_demo)

    def _prepare(self, settings: CheckpointSettings) -> None:
        task, data, trainer = self.task, self.data, self.trainer
        seed_everything(self.config["seed"], verbose=False)
        if texts := self.config.get("distill", {}).get("data"):
            path = self.folder / "logs" / "teacher_labels.jsonl"
            data.extra_train = distilling.teacher_labels(task, texts, trainer, data, path, resuming=bool(self.saved))
        data.adopt_saved_split(task, self.saved)
        splits = ["train", "val"] if data.sources["test"] is None else ["train", "val", "test"]
        notices, processor = data.prepare(task, splits), task.processor
        if self.saved:
            task.adopt_saved_spec(self.saved)
        if task.processor is not processor:
            notices = data.prepare(task, splits)
        monitored_metric(task, settings)  # the data may have decided which metrics there are
        task.check_loadable()
        if task.distill_from:
            task.objective()  # refuses a teacher that does not fit, before other ranks start
        if task.optim.optimizer or task.optim.scheduler:  # a fault in their arguments is reported once, and early
            build_scheduler(build_optimizer(task, task.network, task.optim, fused=False), task.optim, 1000)
        sizes = {name: len(split.examples(0)) for name, split in data.splits.items()}
        sizes |= {name: len(stream.lengths) for name, stream in data.streams.items()}
        unit = "records" if data.splits["train"].examples(0)[0].record else "blocks"
        layout = cast(Layout, task.settings.layout or {})
        read_as = f" Read as {describe(layout)}." if "format" in layout else ""
        log.info("Data: %s %s.%s", ", ".join(f"{size:,} {name}" for name, size in sizes.items()), unit, read_as)
        notices.report()
        if task.lora and not task.builder.pretrained:
            log.warning("LoRA freezes the model's weights, and these are random. Name a `model.pretrained`.")
        if task.lora and task.optim.lr == OptimSettings.lr:
            log.warning(f"`optim.lr` is that of full tuning. LoRA learns better at about {LoraSettings.default_lr}.")
        origin = f"from {task.builder.pretrained}" if task.builder.pretrained else "from scratch"
        millions = sum(parameter.numel() for parameter in task.parameters()) / 1e6
        trained = sum(parameter.numel() for parameter in task.parameters() if parameter.requires_grad) / 1e6
        devices = f"{trainer.num_nodes * trainer.num_devices} x {trainer.strategy.root_device.type}"
        model = f"{task.backbone.architecture} {origin}, {millions:.1f}M parameters"
        model += f", of which {trained:.2f}M train" if trained < millions else ""
        log.info("Model: %s. Devices: %s, %s.", model, devices, trainer.precision)

    def _setup(self, trainer: Trainer, task: TaskModule, stage: str) -> None:
        """Runs once all ranks have started."""
        if stage == "test":
            return
        own = {f"{name} data": digest for name, digest in self.data.state_dict().items()}
        own |= {"checkpoint": self.history.step, **flatten({"optim": self.config["optim"], "seed": self.data.seed})}
        if differing := [name for theirs in all_gather_objects(own) for name in own if theirs.get(name) != own[name]]:
            remedy = "Give all nodes the same command, data and output_dir."
            raise Stopped(f"Error: The ranks differ in their {differing[0]}. {remedy}")
        if trainer.is_global_zero:
            write_text(self.folder / "config.yaml", self.config_text)

    def fit(self) -> dict[str, Evaluation]:
        """The best model's results, by split."""
        trainer, results, val = self.trainer, {}, self.data.splits["val"]
        with supervising(trainer):
            try:
                self._train()
            except Stopped:
                self._report({"val": self.best.evaluation})
                raise
            if self.best.evaluation.scores:
                results["val"] = self.best.evaluation
            if self.data.sources["test"] is not None:
                trainer.strategy.barrier()
                self.data.prepare(best := self.best_model(), ["test"])  # its notices were given at the start
                trainer.test(best, self.data, verbose=False)
                results["test"] = best.evaluation
            if trainer.is_global_zero:
                flat = {f"{split}/{name}": x for split, result in results.items() for name, x in result.scores.items()}
                flat = dict(sorted(flat.items(), key=lambda item: item[0] != f"val/{self.best.monitor}"))
                write_text(self.folder / "metrics.json", json.dumps(flat, ensure_ascii=False, indent=2) + "\n")
            self._report(results)
            if self.task.distill_from:
                self._compare_with_teacher(results, val)
        return results

    def _compare_with_teacher(self, results: dict[str, Evaluation], val: Split) -> None:
        task, metric = self.task, self.best.monitor
        theirs = distilling.teacher_scores(task, self.trainer, self.data, val)
        if self.trainer.is_global_zero:
            self.comparison = {
                f"{split} {metric}": (theirs[split][metric], x.scores[metric]) for split, x in results.items()
            }
            models = task.distill_from, self.folder / "model"
            self.comparison["records/s"] = tuple(
                distilling.records_per_second(x, task, self.trainer, val) for x in models
            )

    def best_model(self) -> TaskModule:
        return self.best.load(self.task)

    def _train(self) -> None:
        task, trainer, step = self.task, self.trainer, self.history.step
        first_new_step = step if step in dict(self.history.series("val/loss")) else 0
        needs_validation = self.saved and (
            self.saved.get("run", {}).get("validates") or not self.best.evaluation.scores
        )
        if needs_validation and "run" in self.saved and is_finished(trainer, self.saved):  # fit would skip it
            task.load_state_dict(self.saved["state_dict"])
            trainer.validate(task, self.data, verbose=False)
        if self.config.get("logger") or self._has_user_callbacks:  # Lightning's monitoring callbacks need a logger
            trainer.logger = logger = build_logger(self.config.get("logger"), self.folder, step, first_new_step)
            if not step:
                logger.log_hyperparams(flatten(self.config))
            if task.scores:
                logger.log_metrics({f"val/{name}": value for name, value in for_logging(task.scores).items()}, step - 1)
        checkpoint, self.saved = self.last if self.saved else None, {}
        trainer.fit(task, self.data, ckpt_path=checkpoint, weights_only=True)

    def _charts(self) -> dict[str, Chart]:
        series, scores = self.history.series, self.best.evaluation.scores
        metrics = [name for name in overall(scores) if name not in ("count", "loss", "perplexity")]
        if getattr(self.task.settings, "kind", None) == "single_label":  # where it equals the accuracy
            metrics = [name for name in metrics if name != "micro_f1"]
        metrics = sorted(metrics, key=lambda name: name != self.best.monitor)[:4]
        curves = {
            "Loss": {"training": series("train/loss"), "validation": series("val/loss")},
            "Validation scores": {name: series(f"val/{name}") for name in metrics or ["perplexity"]},
            "Tokens per second": {"training": series(SPEED)},
            "Learning rate": {"training": series("train/lr")},
        }
        return {name: chart(lines, self.history.step) for name, lines in curves.items() if any(lines.values())}

    def _report(self, results: dict[str, Evaluation]) -> None:
        if not (self.trainer.is_global_zero and (self.folder / "config.yaml").exists()):
            return
        path, title = self.folder / "report.html", f"{self.task.builder.task}: {self.folder}"
        try:
            self.history.write(self.trainer)
            summary = f"{self.history.step:,} steps."
            if self.best.step:
                summary += f" The best model, by {self.best.monitor}, is that of step {self.best.step:,}."
            named = {"Validation" if split == "val" else "Test": result for split, result in results.items()}
            write_text(path, render_report(title, summary, named, self._charts(), self.config_text))
            self.report = path
        except Exception as error:  # the model and its scores are saved, so nothing here may fail the run
            log.warning("The report was not written: %s", str(error) or type(error).__name__)
