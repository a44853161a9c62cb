"""A task as a model folder, and as a checkpoint."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import fsspec
import torch

from lit_s2s.errors import InputError
from lit_s2s.nn.weights import gathered, unique_state
from lit_s2s.storage.model_folder import FORMAT_VERSION, check_version, write_model
from lit_s2s.storage.pretrained import Pretrained, checked, read_checkpoint
from lit_s2s.tasks.batch import E
from lit_s2s.tasks.model import B, R, TextModel
from lit_s2s.tasks.ranks import first_rank_writes, is_writer
from lit_s2s.tokenization.tokenizer import Tokenizer


class SavedModel(TextModel[R, E, B]):
    def blueprint(self) -> dict[str, Any]:
        """Constructor arguments that rebuild this very network, given its tokenizer, with no checkpoint or data."""
        return {
            "architecture": self.backbone.architecture,
            "config": self.backbone.settings(),
            "max_length": self.max_length,
        }

    def arguments(self) -> dict[str, Any]:
        """The blueprint with the tokenizer, as plain values: all that it takes to hold this module's weights."""
        own = {"pretrained": None, "tokenizer": {"state": self.tokenizer.state()}, "optim": vars(self.optim)}
        return json.loads(json.dumps(own | self.blueprint()))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder that needs nothing else. Of several ranks the first writes, and the others wait."""
        self.write(Path(folder).expanduser())

    def write(self, folder: Path, note: Any = None) -> None:
        self.configure_model()
        tensors = gathered(unique_state(self), keep=is_writer())
        with first_rank_writes() as writes:
            if writes:
                write_model(folder, {"task": self.record_type.task, **self.blueprint()}, tensors, self.tokenizer, note)

    def restore(self, saved: Pretrained) -> None:
        """Take every weight from a folder that ``save`` wrote for this network."""
        self.configure_model()
        for name, part in self.named_children():
            saved.weights.fill(part, name)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's, once the file has been found to name nothing that would be fetched or imported."""
        if not isinstance(checkpoint_path, str | os.PathLike):
            start = checkpoint_path.tell()
            checked(torch.load(checkpoint_path, "cpu", weights_only=True), "checkpoint")
            checkpoint_path.seek(start)
        elif "://" in str(checkpoint_path):
            with fsspec.open(checkpoint_path) as file:
                checked(torch.load(file, "cpu", weights_only=True), checkpoint_path)
        else:
            read_checkpoint(Path(checkpoint_path).expanduser())
        return super().load_from_checkpoint(checkpoint_path, *args, **{"weights_only": True, **kwargs})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = self.arguments()
        checkpoint["lit_s2s"] = {"format_version": FORMAT_VERSION, "task": self.record_type.task}

    def adopt_saved_choices(self, saved: Mapping[str, Any]) -> None:
        """Resume with what the checkpoint's run took from the pretrained model, which may not be what we take today.

        ``saved`` is the checkpoint's ``hyper_parameters``.
        """
        settings, state = self.tokenizer_settings, saved.get("tokenizer", {}).get("state")
        is_inferred = settings.lowercase is None and not settings.user_dict and not settings.state
        if state and is_inferred and (self.pretrained or settings.path) and state != self.tokenizer.state():
            tokenizer = Tokenizer.from_state(state, settings.pre_tokenize or None)
            same_splitter = settings.pre_tokenize in (None, state["pre_tokenize"] or False)
            if same_splitter and tokenizer.vocab == self.tokenizer.vocab:
                self._tokenizer = tokenizer
                self.examples_version += 1

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_version(checkpoint.get("lit_s2s", {}).get("format_version", 0), "checkpoint")
        self.adopt_saved_choices(checkpoint.get("hyper_parameters", {}))
        saved, own = checkpoint.get("hyper_parameters", {}), self.arguments()
        shapes = [
            {name: x.shape for name, x in state.items()} for state in (checkpoint["state_dict"], self.state_dict())
        ]
        differences = [name for name in ("tokenizer", "labels", "architecture") if saved.get(name) != own.get(name)]
        if differences or shapes[0] != shapes[1]:
            raise InputError(
                f"This run and its checkpoint differ in their {(differences or ['model.config'])[0]}. Give the "
                "settings and data that it was started with, or start a new run from its model with model.pretrained."
            )
