"""LightningCLI over the same classes, with the defaults and the run folder of ``lit-s2s train``."""

import sys
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_s2s.cli.console import json_line, score_table
from lit_s2s.data import RECORD_TYPES
from lit_s2s.errors import InputError
from lit_s2s.storage.pretrained import read_checkpoint
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.loading import Task, open_saved
from lit_s2s.tasks.registry import module_for
from lit_s2s.training.best import BestModel
from lit_s2s.training.checkpoints import AtomicCheckpointIO, Checkpoints, CheckpointSettings
from lit_s2s.training.datamodule import TextDataModule
from lit_s2s.training.history import History
from lit_s2s.training.inference import InInputOrder
from lit_s2s.training.processes import supervising
from lit_s2s.training.progress import Progress
from lit_s2s.training.steps import CountInSteps
from lit_s2s.training.trainer import hardware_arguments, leave_signals_alone


class Cli(LightningCLI):
    model: Task
    datamodule: TextDataModule

    def __init__(self) -> None:
        for task in RECORD_TYPES:  # once they are imported, --model takes their bare names
            module_for(task)
        super().__init__(
            TaskModule,
            TextDataModule,
            subclass_mode_model=True,
            trainer_defaults={
                "gradient_clip_val": 1.0,
                "log_every_n_steps": 10,
                "num_sanity_val_steps": 0,
                "enable_model_summary": False,
            },
            seed_everything_default=0,
            parser_kwargs={"prog": "lit-s2s-lightning", "description": "Train and run lit_s2s tasks."},
            auto_configure_optimizers=False,  # --optimizer would discard the rates of the head and the CRF
            load_from_checkpoint_support=False,  # our checkpoints hold their own arguments
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """As Lightning's, except that ``--ckpt_path`` can stand in for ``--model``."""
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in self.trainer_defaults.items()})
        parser.add_lightning_class_args(TaskModule, "model", subclass_mode=True, required=False)
        parser.add_lightning_class_args(TextDataModule, "data")

    def _parse_ckpt_path(self) -> None:
        """Lightning would parse the checkpoint's arguments over the user's, and import any class that they name."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self._settle_model()
        given = self.config_init[self.subcommand].trainer
        own: list[Callback] = (
            given.callbacks if isinstance(given.callbacks, list) else [given.callbacks] * bool(given.callbacks)
        )
        if given.enable_progress_bar is not False and not any(isinstance(c, ProgressBar) for c in own):
            own.append(Progress())
        if self.subcommand == "predict":
            own.append(InInputOrder(lambda rows: sys.stdout.writelines(json_line(row) + "\n" for row in rows)))
        own.append(CountInSteps(self.datamodule))
        if given.max_epochs is None:
            kwargs["max_epochs"] = 3 if given.max_steps == -1 else -1
        asked = {name: given[name] for name in ("accelerator", "devices", "strategy", "precision")}
        if self.subcommand == "fit" and given.precision is None:
            asked["precision"] = "auto"
        kwargs |= hardware_arguments(self.model, asked, "--trainer.", training=self.subcommand == "fit")
        if given.plugins and given.precision is None:  # one of them may be a precision plugin
            del kwargs["precision"]
        saves = given.enable_checkpointing is not False and not any(isinstance(c, Checkpoint) for c in own)
        kwargs |= {"callbacks": own, "plugins": given.plugins or [AtomicCheckpointIO()]}
        trainer = super().instantiate_trainer(**kwargs, **({"enable_checkpointing": False} if saves else {}))
        if self.subcommand == "fit" and saves:
            folder, settings = Path(trainer.log_dir or "."), CheckpointSettings()
            best = BestModel(folder, settings, history := History(folder))
            if (path := self.config.fit.ckpt_path) and Path(path).resolve().parents[1] == folder.resolve():
                checkpoint = read_checkpoint(Path(path))
                history.rewind(checkpoint["global_step"])
                best.recall(checkpoint)
            trainer.callbacks += [history, best, Checkpoints(folder, settings, history)]  # type: ignore[attr-defined]
        leave_signals_alone(trainer)
        return trainer

    def _settle_model(self) -> None:
        path = self.config[self.subcommand].get("ckpt_path")
        if path and not Path(path).is_file():
            raise InputError("there is no such checkpoint. Give the path of a .ckpt file.", path)
        if path and self.model is not None and self.subcommand == "fit":
            read_checkpoint(Path(path))
        elif path:  # labels and vocabulary are the checkpoint's
            given = self.model
            self.model, _ = open_saved(path, (given and given.tokenizer_settings.pre_tokenize) or None)
            if decode := given and self.config[self.subcommand].model.init_args.get("decode"):
                self.model.set_predict_options(decode)
        elif self.model is None:
            raise InputError("Name a task, such as --model NerModule, or give a --config or a --ckpt_path.")

    def _run_subcommand(self, subcommand: str) -> None:
        arguments = self._prepare_subcommand_kwargs(subcommand) | {"weights_only": True}
        quiet = {"fit": {}, "predict": {"return_predictions": False}}.get(subcommand, {"verbose": False})
        with supervising(self.trainer, "--data.eval_batch_size"):
            getattr(self.trainer, subcommand)(**(arguments | quiet))
            folder = self.trainer.log_dir
        evaluation = self.model.evaluation
        if self.trainer.is_global_zero and evaluation.scores:
            print(score_table("test" if subcommand == "test" else "val", evaluation.scores, evaluation.notes))
        if self.trainer.is_global_zero and subcommand == "fit":
            print(f"\nThe run is in {folder}")
