"""Checks plain values from YAML or a command line against the signature that will receive them."""

import inspect
import os
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from lit_s2s.errors import InputError, suggest

T = TypeVar("T")

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "a group of settings",
    list: "a list",
    type(None): "null",
}


def build(factory: Callable[..., T], values: Mapping[str, Any], section: str) -> T:
    """Call ``factory(**values)``; ``section`` is the config group to name in a refusal."""
    check_arguments(factory, values, section)
    return factory(**values)


def check_arguments(factory: Callable[..., Any], values: Mapping[str, Any], section: str) -> None:
    parameters = inspect.signature(factory).parameters
    check_names(values, [name for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD], section)
    for name, value in values.items():
        expected = _mismatch(value, parameters[name].annotation)
        if expected:
            raise InputError(f"{section}.{name} is {value!r}. It must be {expected}.".lstrip("."))


def check_names(values: Mapping[str, Any], known: Collection[str], section: str) -> None:
    prefix = f"{section}." if section else ""
    for name in values:
        if name not in known:
            raise InputError(f"There is no setting {prefix}{name}. {suggest(name, known, prefix)}")


def check_range(name: str, value: float | None, low: float, high: float = float("inf")) -> None:
    if value is not None and not low <= value <= high:
        bounds = f"at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise InputError(f"{name} is {value}. It must be {bounds}.")


def _mismatch(value: Any, annotation: Any) -> str | None:
    """What the annotation asks for if ``value`` is not that. Only plain values and plain types are judged."""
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


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat
