"""Finds a task by its name, and opens a saved one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError, suggest
from lit_s2s.storage.model_folder import check_version
from lit_s2s.storage.pretrained import Pretrained, read_torch_file
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.clm import ClmModule
from lit_s2s.tasks.mlm import MlmModule
from lit_s2s.tasks.ner import NerModule
from lit_s2s.tasks.seq2seq import Seq2SeqModule
from lit_s2s.tasks.span_corruption import SpanCorruptionModule
from lit_s2s.tokenization.loading import load_tokenizer

Task = TaskModule[Any, Any, Any]

_MODULES: dict[str, type[Task]] = {
    module.record_type.task: module for module in (Seq2SeqModule, NerModule, MlmModule, ClmModule, SpanCorruptionModule)
}


def module_for(task: str) -> type[Task]:
    if task not in _MODULES:
        raise InputError(f"There is no task {task!r}. {suggest(task, _MODULES)}")
    return _MODULES[task]


def load(model: str | os.PathLike[str]) -> Any:
    """The task module in a model folder, a run's folder or a checkpoint file, on the CPU and in eval mode."""
    task, load_weights = open_saved(model)
    task.configure_model()
    load_weights()
    return task


def open_saved(model: str | os.PathLike[str]) -> tuple[Task, Callable[[], object]]:
    """A saved task whose network is not built yet, and the function that fills it once it is."""
    path = Path(model).expanduser()
    if path.is_file():
        checkpoint = read_torch_file(path)
        if "lit_s2s" not in checkpoint:
            raise InputError("this is not a lit_s2s checkpoint. Name a run's model folder or its last.ckpt.", path)
        check_version(checkpoint["lit_s2s"]["format_version"], path)
        task = module_for(checkpoint["lit_s2s"]["task"])(**checkpoint["hyper_parameters"])
        return task.eval(), lambda: task.load_state_dict(checkpoint["state_dict"])

    if not path.exists() and (len(path.parts) == 1 or path.parent.is_dir()):
        raise InputError("there is no such model. Name a model folder, a run's folder or a checkpoint.", path)
    saved = Pretrained(path / "model" if (path / "config.yaml").is_file() else model)
    if not saved.is_ours or saved.stored["task"] is None:
        raise InputError(
            f"lit_s2s did not train this model. Do that first: lit-s2s train model.pretrained={model} data.train=FILE",
            model,
        )
    arguments = {name: value for name, value in saved.stored.items() if name not in ("format_version", "task")}
    task = module_for(saved.stored["task"])(None, tokenizer={"state": load_tokenizer(saved.name).state()}, **arguments)
    return task.eval(), lambda: task.restore(saved)
