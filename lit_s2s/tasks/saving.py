"""Saves and restores a task's constructor arguments, also those of a user's subclass."""

import functools
import inspect
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_s2s.errors import InputError, log
from lit_s2s.nn.backbones.lora import without_adapters
from lit_s2s.schema import Config
from lit_s2s.storage.saved import SavedModel
from lit_s2s.validation import constructor_parameters

# They can name something to fetch or import, or they are no part of a saved model.
_NEVER_SAVED = ("pretrained", "tokenizer", "optim", "distill_from", "lora")


def subclass_name(cls: type) -> str | None:
    """None for a built-in task."""
    return None if cls.__module__.startswith("lit_s2s.") else f"{cls.__module__}.{cls.__qualname__}"


def recording_arguments(init: Callable[..., None]) -> Callable[..., None]:
    """Wraps a subclass's constructor to keep its plain arguments. Any other, such as a teacher, is not saved."""

    @functools.wraps(init)
    def record(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        given, self.subclass_arguments = inspect.signature(init).bind(self, *args, **kwargs).arguments | kwargs, {}
        for name in constructor_parameters(type(self)):
            if name in given and name not in _NEVER_SAVED:
                with suppress(TypeError):
                    self.subclass_arguments[name] = json.loads(json.dumps(given[name], default=os.fspath))

    return record


def construct(cls: Any, saved: SavedModel) -> Any:
    """Repeat the constructor call that made a saved model. Whatever it passes on, it gets the saved model's builder."""
    given, arguments = saved.subclass.get("arguments", {}), {}
    for name, parameter in constructor_parameters(cls).items():
        if name in given and name not in _NEVER_SAVED:
            arguments[name] = given[name]
        elif name in _NEVER_SAVED and parameter.default is parameter.empty:
            arguments[name] = None
    task = cls.__new__(cls)
    vars(task)["builder"] = replace(saved.builder, processor_type=cls.processor_type)
    try:
        task.__init__(**arguments)
    except TypeError as error:
        remedy = "Each of its arguments needs a default, or a plain value that can be saved."
        raise InputError(f"{cls.__name__} cannot be built from a saved model ({error}). {remedy}") from None
    return task


def class_info(task: Any) -> Config:
    """The task's name and, for a user's subclass, that class's."""
    if name := subclass_name(task.task_class):
        return {"task": task.builder.task, "module": {"name": name, "arguments": task.subclass_arguments}}
    return {"task": task.builder.task}


def saved_config(task: Any) -> Config:
    return class_info(task) | task.processor.spec.arguments()


def hyper_parameters(task: Any) -> Config:
    """Constructor arguments that build this model from scratch. They name nothing to fetch or import."""
    optim = {name: value for name, value in vars(task.optim).items() if name not in ("optimizer", "scheduler")}
    own = {"pretrained": None, "tokenizer": {"state": task.tokenizer.state()}, "optim": optim}
    if task.lora:
        own["lora"] = vars(task.lora.settings)
    return json.loads(json.dumps(task.subclass_arguments | own | task.processor.spec.arguments()))


def as_saved(task: Any, arguments: Config) -> SavedModel:
    return SavedModel.of("the model", class_info(task), arguments, None, task.builder.tokenizer.pre_tokenize or None)


def check_rebuilds(task: Any) -> None:
    """Build the task again as ``load`` would, and refuse it if the tensors differ."""
    with torch.random.fork_rng([]):
        twin = task.task_class.from_saved(as_saved(task, hyper_parameters(task)))
        twin.configure_model()
    own_shapes, twin_shapes = (shapes(without_adapters(x.state_dict())) for x in (task, twin))
    if difference := min(own_shapes.items() ^ twin_shapes.items(), default=None):
        raise InputError(
            f"{difference[0]} was added, removed or resized after construction, so the saved model would not load. "
            "Make such changes in a subclass, in build_head or __init__, from arguments that are plain values."
        )
    own = dict(task.named_modules())
    for name, layer in twin.named_modules():
        if name in own and not isinstance(getattr(own[name], "base_layer", own[name]), type(layer)):
            log.warning(
                "%s is a %s, and will load as a %s, because only plain constructor arguments are saved.",
                *(name, type(own[name]).__name__, type(layer).__name__),
            )


def check_same_model(task: Any, checkpoint: Mapping[str, Any]) -> None:
    saved, own = checkpoint.get("hyper_parameters", {}), hyper_parameters(task)
    differences = [name for name in ("tokenizer", "labels", "architecture") if saved.get(name) != own.get(name)]
    if differences or shapes(checkpoint["state_dict"]) != shapes(task.state_dict()):
        raise InputError(
            f"This run and its checkpoint differ in their {(differences or ['`model.config`'])[0]}. Give the settings "
            "and data that it was started with, or start a new run from its model with `model.pretrained`."
        )


def shapes(state: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in state.items()}
