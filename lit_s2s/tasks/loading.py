"""Opens a saved task."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError
from lit_s2s.storage.pretrained import Pretrained, read_checkpoint
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.registry import module_for
from lit_s2s.tokenization.loading import load_tokenizer
from lit_s2s.tokenization.words import Splitter, WordSplitter

Task = TaskModule[Any, Any, Any]


def load(model: str | os.PathLike[str], *, pre_tokenize: str | Splitter | None = None) -> Any:
    """The task module in a model folder, a run's folder or a checkpoint file, on the CPU and in eval mode.

    A model that splits words with a function of its user's needs that function as ``pre_tokenize``.
    """
    task, load_weights = open_saved(model, WordSplitter.name_of(pre_tokenize) if pre_tokenize else None)
    task.configure_model()
    load_weights()
    return task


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
