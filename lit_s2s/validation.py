"""Checks settings against the dataclass or the signature that receives them."""

import inspect
import os
import pkgutil
import types
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from math import inf
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

from lit_s2s.errors import InputError, suggest

T = TypeVar("T")

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}
_KINDS |= {dict: "a group of settings", type(None): "null"}
_GROUPS = {  # the arguments of Python constructors that are config groups, each with an example
    "config": {"num_hidden_layers": 4},
    "decode": {"beams": 3},
    "fields": {"text": "review"},
    "lora": {"rank": 8},
    "optim": {"lr": 0.0001},
    "tokenizer": {"path": "google-bert/bert-base-chinese"},
}


def setting(default: Any, low: float | None = None, high: float = inf, **metadata: Any) -> Any:
    """A field with a range. Its metadata may have ``help``, ``resumable`` and, if it is not the class's, ``group``."""
    return field(default=default, metadata={"range": None if low is None else (low, high), **metadata})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A config group. Making one checks its ranges and choices; ``build`` also checks names and types."""

    group: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for entry in fields(self):
            key, value = _key(entry.metadata.get("group") or self.group, entry.name), getattr(self, entry.name)
            if bounds := entry.metadata.get("range"):
                check_range(key, value, *bounds)
            if any(get_origin(option) is Literal for option in (entry.type, *get_args(entry.type))):
                _check_type(key, value, entry.type)


def build(factory: Callable[..., T], values: Mapping[str, Any], group: str) -> T:
    """``factory(**values)``, for values from YAML, a command line or a dict. Errors name the config ``group``."""
    check_arguments(inspect.signature(factory).parameters, values, group)
    return factory(**values)


def check_arguments(parameters: Mapping[str, inspect.Parameter], values: Mapping[str, Any], group: str) -> None:
    check_names(values, parameters, group)
    for name, value in values.items():
        _check_type(_key(group, name), value, parameters[name].annotation)


def constructor_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The named ones, with those of the base classes that a ``**kwargs`` reaches."""
    found: dict[str, inspect.Parameter] = {}
    for base in (base for base in cls.__mro__ if "__init__" in vars(base)):
        _, *own = inspect.signature(vars(base)["__init__"]).parameters.values()
        found = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
        if not any(p.kind is p.VAR_KEYWORD for p in own):
            break
    return found


def import_target(target: Any, key: str) -> Any:
    """The class or function that the user has named by its import path, or given as it is."""
    try:
        found = target if callable(target) else pkgutil.resolve_name(str(target))
    except (ImportError, AttributeError, ValueError) as error:
        remedy = "Give package.module.name, with that module on PYTHONPATH."
        raise InputError(f"`{key}` is {target}, which cannot be imported ({error}). {remedy}") from None
    if not callable(found):
        raise InputError(f"`{key}` is {target}, which is not a class or function. Name one.")
    return found


def with_groups_as_dicts(**arguments: Any) -> dict[str, Any]:
    """A constructor takes each config group as anything that ``dict`` takes."""
    for name, example in _GROUPS.items():
        if (value := arguments.get(name)) and not isinstance(value, Mapping):
            try:
                arguments[name] = dict(value)
            except (TypeError, ValueError):
                kind = type(value).__name__
                raise InputError(f"{name} must be a dict, not {kind}. For example: {name}={example}.") from None
    return arguments


def check_names(values: Mapping[str, Any], known: Collection[str], group: str) -> None:
    for name in values:
        if name not in known:
            raise InputError(f"There is no setting {_key(group, name)}. {suggest(name, known, group and f'{group}.')}")


def check_range(key: str, value: float | None, low: float, high: float = inf) -> None:
    if value is not None and not low <= value <= high:
        bounds = f"at least {low}" if high == inf else f"from {low} to {high}"
        raise InputError(f"{key} is {value}. It must be {bounds}.")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def _key(group: str, name: str) -> str:
    return f"`{group}.{name}`" if group else name


def _check_type(key: str, value: Any, annotation: Any) -> None:
    if expected := _mismatch(value, annotation):
        raise InputError(f"{key} is {value!r}. It must be {expected}.")


def _mismatch(value: Any, annotation: Any) -> str | None:
    """What the annotation asks for, if ``value`` is not that. Only plain values and plain types are checked."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        expected = [_mismatch(value, option) for option in arguments]
        return None if None in expected else " or ".join(dict.fromkeys(map(str, expected)))
    if origin is Literal:
        return None if value in arguments else " or ".join("false" if x is False else str(x) for x in arguments)
    kind = origin or annotation
    if kind is os.PathLike:
        return None if isinstance(value, str | os.PathLike) else "a path"
    if kind not in _KINDS or type(value) not in _KINDS:
        return None
    return None if type(value) is kind or (kind is float and type(value) is int) else _KINDS[kind]
