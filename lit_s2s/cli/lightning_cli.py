"""LightningCLI over the same classes, with the defaults and the run folder of ``lit-s2s train``."""

import sys
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_s2s import compat
from lit_s2s.cli.console import score_table
from lit_s2s.data.writing.sheets import json_line
from lit_s2s.errors import InputError
from lit_s2s.schema import MAX_EPOCHS, TRAINER_DEFAULTS, CheckpointSettings, RunSettings
from lit_s2s.storage.pretrained import read_checkpoint
from lit_s2s.storage.saved import open_model
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.loading import unbuilt_task
from lit_s2s.training.callbacks import RunCallbacks
from lit_s2s.training.callbacks.checkpoints import AtomicCheckpointIO
from lit_s2s.training.callbacks.steps import CountInSteps
from lit_s2s.training.data.datamodule import TextDataModule
from lit_s2s.training.inference import WriteOnFirstRank
from lit_s2s.training.trainer import hardware_arguments, supervising, with_progress_bar


class Cli(compat.LightningCliHooks, LightningCLI):
    model: TaskModule

    def __init__(self) -> None:
        super().__init__(
            TaskModule,
            TextDataModule,
            subclass_mode_model=True,
            trainer_defaults=TRAINER_DEFAULTS | {"enable_model_summary": False},
            seed_everything_default=RunSettings.seed,
            parser_kwargs={"prog": "lit-s2s-lightning", "description": "Train and run lit_s2s tasks."},
            auto_configure_optimizers=False,  # --optimizer would discard the learning rates of the head and the CRF
            load_from_checkpoint_support=False,  # our checkpoints hold their own arguments
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """As Lightning's, except that ``--ckpt_path`` can replace ``--model``."""
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in self.trainer_defaults.items()})
        parser.add_lightning_class_args(TaskModule, "model", subclass_mode=True, required=False)
        parser.add_lightning_class_args(TextDataModule, "data")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            raise error.__cause__ if isinstance(error.__cause__, InputError) else error from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self._choose_model()
        given, training = self.config_init[self.subcommand].trainer, self.subcommand == "fit"
        own = given.callbacks if isinstance(given.callbacks, list) else [given.callbacks]
        own = with_progress_bar([*filter(None, own), CountInSteps()], given.enable_progress_bar)
        if self.subcommand == "predict":
            own.append(WriteOnFirstRank(lambda rows: sys.stdout.writelines(json_line(row) + "\n" for row in rows)))
        if given.max_epochs is None:
            kwargs["max_epochs"] = MAX_EPOCHS if given.max_steps == -1 else -1
        asked = {name: given[name] for name in ("accelerator", "devices", "strategy", "precision")}
        if training and given.precision is None:
            asked["precision"] = "auto"
        kwargs |= hardware_arguments(self.model, asked, training=training)
        if given.plugins and given.precision is None:  # one of them may be a precision plugin
            del kwargs["precision"]
        saves = given.enable_checkpointing is not False and not any(isinstance(c, Checkpoint) for c in own)
        kwargs |= {"callbacks": own, "plugins": given.plugins or [AtomicCheckpointIO()]}
        trainer = super().instantiate_trainer(**kwargs, **({"enable_checkpointing": False} if saves else {}))
        if training and saves:
            callbacks = RunCallbacks(folder := Path(trainer.log_dir or "."), CheckpointSettings())
            if (path := self.config.fit.ckpt_path) and Path(path).resolve().parents[1] == folder.resolve():
                callbacks.resume(self.model, read_checkpoint(Path(path)))
            trainer.callbacks += callbacks.all  # type: ignore[attr-defined]
        compat.disable_signal_handling(trainer)
        return trainer

    def _choose_model(self) -> None:
        path, given = self.config[self.subcommand].get("ckpt_path"), self.model
        if path and not Path(path).is_file():
            raise InputError("there is no such checkpoint. Give the path of a .ckpt file.", path)
        if path and given is not None and self.subcommand == "fit":
            read_checkpoint(Path(path))
        elif path and given is not None:  # labels and vocabulary are the checkpoint's
            saved = open_model(path, given.builder.tokenizer.pre_tokenize or None)
            decode = self.config[self.subcommand].model.init_args.get("decode")
            self.model = unbuilt_task(saved.with_decode(decode or {}), type(given))
        elif path:
            self.model = unbuilt_task(open_model(path), None)
        elif given is None:
            raise InputError("Name a task, such as --model NerModule, or give a --config or a --ckpt_path.")

    def run(self, subcommand: str, arguments: dict[str, Any]) -> None:
        quiet = {"fit": {}, "predict": {"return_predictions": False}}.get(subcommand, {"verbose": False})
        with supervising(self.trainer):
            getattr(self.trainer, subcommand)(**(arguments | quiet | {"weights_only": True}))
            folder = self.trainer.log_dir
        evaluation = self.model.evaluation
        if self.trainer.is_global_zero and evaluation.scores:
            print(score_table("test" if subcommand == "test" else "val", evaluation.scores, evaluation.notes))
        if self.trainer.is_global_zero and subcommand == "fit":
            print(f"\nThe run is in {folder}")
