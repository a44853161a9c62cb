"""A checkpoint to start from: a hub id, a folder as its publisher left it, or one of our model folders."""

import os
import pickle
import zipfile
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from lit_s2s import hub
from lit_s2s.errors import InputError, is_out_of_memory, memory_advice
from lit_s2s.nn.weights import Weights, no_weights
from lit_s2s.processing.spec import architecture_and_config
from lit_s2s.storage.finetuned import head_settings, head_tensors, sentence_transformers_settings
from lit_s2s.storage.model_folder import check_version


class Pretrained:
    """Reads the config at once and the weights on first use, so that a refusal costs no large download."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = name
        folder = hub.locate(name)
        self.stored = hub.read_config(folder)
        if not self.stored:
            raise InputError(f"there is no config.json or bert_config.json in it. {_how_to_complete(folder)}", name)
        self.is_ours = "format_version" in self.stored
        if self.is_ours:
            check_version(self.stored["format_version"], name)
        self.architecture, self.config = architecture_and_config(self.stored)
        # Its task, labels and other settings of the head, as our config.json has them.
        self.head = self.stored if self.is_ours else head_settings(self.stored, self.architecture)
        self.head = self.head or sentence_transformers_settings(folder)

    @cached_property
    def weights(self) -> Weights:
        folder = hub.locate(self.name, weights=True)
        for pattern in ("model*.safetensors", "pytorch_model*.bin", "*.safetensors", "*.bin", "*.pt", "*.pth"):
            if files := sorted(folder.glob(pattern)):
                if len(files) > 1 and not all("-of-" in file.name for file in files):
                    files = [file for file in files if file.name == pattern.replace("*", "")]
                if not files:
                    raise InputError(f"several files match {pattern}. Name the right one pytorch_model.bin.", folder)
                tensors = {name: tensor for file in files for name, tensor in read_tensors(file).items()}
                weights = Weights(tensors, str(files[0] if len(files) == 1 else folder))
                weights.tensors |= head_tensors(self.stored, self.architecture, weights.tensors)
                return weights
        raise no_weights(self.name)


def _how_to_complete(folder: Path) -> str:
    if (folder / "model").is_dir():
        return f"Name {folder / 'model'}."
    if (folder / "bert4torch_config.json").is_file():
        return "Add the config.json that the model was published with; bert4torch_config.json does not replace it."
    if any(folder.glob("*vocab.txt")):  # as bert_seq2seq's examples have it
        return (
            "Add the config.json that the model was published with, and name its vocabulary vocab.txt. Or take the "
            "same weights from the hub, with a preset such as model=roberta or model=nezha."
        )
    return "Name the folder of a model."


def loading_weights() -> AbstractContextManager[None]:
    return memory_advice("for the model's weights", "Close other programs, or choose a smaller model.")


def read_torch_file(file: Path) -> dict[str, Any]:
    """A safetensors file, or a pickle of tensors and plain values. Nothing in it can run code."""
    try:
        with loading_weights():
            if file.suffix == ".safetensors":
                return load_file(file)
            content = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except FileNotFoundError:
        raise InputError("there is no such file. Check the path.", file) from None
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        if is_out_of_memory(error):
            raise
        hub.refuse_lfs_pointers(file)
        raise InputError(
            "this is damaged, or holds objects other than tensors, which we never unpickle. "
            "Fetch it again, or save its state dict alone.",
            file,
        ) from error
    if not isinstance(content, dict):
        raise InputError("this is not a state dict. Save model.state_dict() in it.", file)
    return content


def read_checkpoint(file: Path) -> dict[str, Any]:
    return check_checkpoint(read_torch_file(file), file)


def check_checkpoint_file(source: Any) -> None:
    """A path, a URL or an open file."""
    if not isinstance(source, str | os.PathLike):
        start = source.tell()
        check_checkpoint(torch.load(source, "cpu", weights_only=True), "checkpoint")
        source.seek(start)
    elif "://" in str(source):
        with fsspec.open(source) as file:
            check_checkpoint(torch.load(file, "cpu", weights_only=True), source)
    else:
        read_checkpoint(Path(source).expanduser())


def check_checkpoint(checkpoint: dict[str, Any], file: object) -> dict[str, Any]:
    """One of our checkpoints. Its arguments must be those that we write, which name nothing to fetch or import."""
    if not isinstance(checkpoint.get("lit_s2s"), dict):
        raise InputError("this is not a lit_s2s checkpoint. Name a run's model folder or its last.ckpt.", file)
    check_version(checkpoint["lit_s2s"].get("format_version"), file)
    arguments = checkpoint.get("hyper_parameters", {})
    names_something = arguments.get("pretrained") is not None or any(name.startswith("_") for name in arguments)
    names_something |= any((arguments.get("optim") or {}).get(name) for name in ("optimizer", "scheduler"))
    if names_something or list(arguments.get("tokenizer") or ()) != ["state"]:
        raise InputError("its hyper_parameters are not as lit_s2s writes them. Fetch it again from its source.", file)
    return checkpoint


def read_tensors(file: Path) -> dict[str, Tensor]:
    content = read_torch_file(file)
    return {name: value for name, value in content.get("state_dict", content).items() if isinstance(value, Tensor)}
