"""How each front end spells a setting. A message names one by its config key, in backticks: `data.max_length=64`."""

import re
from collections.abc import Callable

Spelling = Callable[[str, str | None], str]  # a key and perhaps a value -> what the user would type

_SETTING = re.compile(
    r"`((?:task|model|tokenizer|data|optim|distill|trainer|checkpoint|decode|output)\.[\w.]+)(?:=([^`]*))?`"
)
_OPTIONS = ("decode.", "output.")  # of one call
_PYTHON_VALUES = {"null": "None", "true": "True", "false": "False"}
_FLAGS = {"data.eval_batch_size": "batch-size", "tokenizer.pre_tokenize": "pre-tokenize", "task._target_": "module"}
_FLAGS |= {"task.name": "task"}
_FLAGS |= {f"data.{name}": name for name in ("format", "encoding", "document")}
_FLAGS |= {f"trainer.{name}": name for name in ("accelerator", "devices", "precision")}


def reword(message: str, spelling: Spelling) -> str:
    return _SETTING.sub(lambda match: spelling(match[1], match[2]), message)


def as_override(key: str, value: str | None) -> str:
    """For ``lit-s2s train``."""
    key = key.removesuffix(".name")
    return key if value is None else f"{key}={value}"


def as_argument(key: str, value: str | None) -> str:
    """For Python, where the keys of these groups are a constructor's own arguments and any other group is a dict."""
    if key == "task.name":
        return f"{str(value).title().replace('_', '')}Module"
    name, _, item = re.sub(r"^(task|model|data|trainer|output)\.", "", key).partition(".")
    name = "module" if name == "_target_" else name
    name = f"{name}[{item!r}]" if item else name
    if value is None:
        return name
    return f"{name}={_PYTHON_VALUES.get(value, value if re.fullmatch('[-0-9.A-Z]+', value) else repr(value))}"


def as_lightning_flag(key: str, value: str | None) -> str:
    """For ``lit-s2s-lightning``."""
    if key == "task._target_":
        return "--model"
    if key == "task.name":
        return f"--model {as_argument(key, value)}"
    if not key.startswith(("data.", "trainer.", "model.")):
        key = f"model.{key.removeprefix('task.')}"
    return f"--{key}" if value is None else f"--{key} {value}"


def as_flag(key: str, value: str | None) -> str:
    """For the other commands. A setting with no flag there belongs to training."""
    if key.startswith("data.fields"):
        return f"--field {as_override(key.removeprefix('data.fields').lstrip('.'), value)}".rstrip()
    flag = key.partition(".")[2].replace("_", "-") if key.startswith(_OPTIONS) else _FLAGS.get(key)
    if flag is None:
        return as_override(key, value)
    return f"--{flag}" if value is None else f"--{flag} {value}"


def as_request_option(key: str, value: str | None) -> str:
    """For the server."""
    return as_override(f"options.{key.partition('.')[2]}" if key.startswith(_OPTIONS) else key, value)
