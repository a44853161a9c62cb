"""Finds a task's class by its name."""

from importlib import import_module
from typing import Any

from lit_s2s.data import RECORD_TYPES
from lit_s2s.errors import InputError, suggest

_MODULES: dict[str, Any] = {}


def register(module: Any) -> None:
    _MODULES.setdefault(module.record_type.task, module)


def module_for(task: str) -> Any:
    """The class of a task, which is in the module of the task's name."""
    if task not in RECORD_TYPES:
        raise InputError(f"There is no task {task!r}. {suggest(task, RECORD_TYPES)}")
    import_module(f"lit_s2s.tasks.{task}")
    return _MODULES[task]
