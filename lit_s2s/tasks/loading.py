"""Opens a saved task."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lit_s2s import hardware
from lit_s2s.errors import InputError
from lit_s2s.storage.pretrained import Pretrained, read_checkpoint
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.precision import WeightPrecision
from lit_s2s.tasks.registry import module_for
from lit_s2s.tokenization.loading import load_tokenizer
from lit_s2s.tokenization.words import Splitter, WordSplitter

Task = TaskModule[Any, Any, Any]


def load(
    model: str | os.PathLike[str],
    *,
    pre_tokenize: str | Splitter | None = None,
    device: str | torch.device = "cpu",
    precision: str = "32-true",
) -> Any:
    """The task module in a model folder, a run's folder or a checkpoint file, in eval mode.

    Args:
        pre_tokenize: The user's function, if the model splits words with one.
        device: As torch names it, or "auto" for the GPU if there is one.
        precision: As Lightning names it, or "auto" for the fastest one that the device has.
    """
    task, load_weights = open_saved(model, WordSplitter.name_of(pre_tokenize) if pre_tokenize else None)
    needs_machine = str(device) != "cpu" or precision == "auto"
    machine = hardware.this_machine() if needs_machine else hardware.Machine()
    device = hardware.choose_device(machine, device)
    precision = hardware.choose_precision(machine, device.type, precision, allow_fp16=task.takes_fp16)
    hardware.check_precision(precision, device.type, takes_fp16=task.takes_fp16, training=False)
    task.configure_model()
    load_weights()
    if precision.endswith("mixed"):
        task.autocast_dtype = hardware.PRECISIONS[precision]
    else:
        WeightPrecision(precision).convert_module(task)
    return task.to(device)


def open_saved(model: str | os.PathLike[str], pre_tokenize: str | None = None) -> tuple[Task, Callable[[], object]]:
    """A saved task whose network is not built yet, and the function that fills it once it is."""

    def rebuild(name: str, arguments: dict[str, Any], tokenizer: dict[str, Any]) -> Task:
        own = {"pretrained": None, "tokenizer": {"state": tokenizer, "pre_tokenize": pre_tokenize}}
        try:
            return module_for(name)(**(arguments | own)).eval()
        except TypeError as error:
            raise InputError(f"its settings are unknown to this lit_s2s ({error}). Upgrade lit_s2s.", model) from None

    path = Path(model).expanduser()
    if path.is_file():
        checkpoint = read_checkpoint(path)
        arguments = checkpoint["hyper_parameters"]
        task = rebuild(checkpoint["lit_s2s"]["task"], arguments, arguments["tokenizer"]["state"])
        return task, lambda: task.load_state_dict(checkpoint["state_dict"])

    if not path.exists() and (len(path.parts) == 1 or path.parent.is_dir()):
        raise InputError("there is no such model. Name a model folder, a run's folder or a checkpoint.", path)
    saved = Pretrained(path / "model" if (path / "config.yaml").is_file() else model)
    if not saved.is_ours or saved.stored["task"] is None:
        raise InputError(
            f"lit_s2s did not train this model. Do that first: lit-s2s train model.pretrained={model} data.train=FILE",
            model,
        )
    arguments = {name: value for name, value in saved.stored.items() if name not in ("format_version", "task")}
    task = rebuild(saved.stored["task"], arguments, load_tokenizer(saved.name).state())
    return task, lambda: task.restore(saved)
