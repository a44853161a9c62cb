"""The right spelling of what newcomers type after ``lit-s2s train``."""

import difflib
import re
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path

import yaml

from lit_s2s import schema
from lit_s2s.cli.console import quoted
from lit_s2s.cli.overrides import CONF
from lit_s2s.errors import InputError, suggest
from lit_s2s.validation import Settings

_HYDRA_FLAGS = re.compile(
    r"--(help|hydra-help|version|cfg|resolve|package|run|multirun|shell-completion|info|config-\w+|experimental-rerun)$"
)
_TRAINER_KEYS = (
    "max_epochs",
    "max_steps",
    "devices",
    "accelerator",
    "precision",
    "accumulate_grad_batches",
    "strategy",
)
# Other tools' names, and those of our other commands.
_ALIASES = {
    "trainer.max_epochs": "epochs epoch num_epochs num_train_epochs",
    "trainer.max_steps": "steps",
    "trainer.devices": "gpus",
    "trainer.accumulate_grad_batches": "gradient_accumulation_steps",
    "optim.lr": "learning_rate",
    "data.batch_size": "bs per_device_train_batch_size",
    "data.train": "input train_file dataset",
    "data.val": "dev valid validation_file",
    "data.max_length": "maxlen max_len max_seq_length",
    "model.pretrained": "model_name model_name_or_path model_path",
    "output_dir": "output out",
}


def check_spelling(arguments: list[str]) -> None:
    """Refuse a flag, or a bare word, that stands for a setting."""
    for before, argument, following in zip(["", *arguments], arguments, [*arguments[1:], ""], strict=False):
        flag, equals, value = argument.partition("=")
        if flag.startswith("--") and len(flag) > 2 and not _HYDRA_FLAGS.match(flag):
            value = value if equals else "true" if not following or re.match(r"--|[\w.]+=", following) else following
            name = flag[2:].replace("-", "_")
            key = name if "." in name else full_key(name)
            remedy = f"Did you mean {_setting(key, value)}?" if key else "--help lists the usual ones."
            raise InputError(f"train has no flag {flag}: its settings are written key=value. {remedy}")
        if not (equals or before.startswith("-") or argument.endswith((".yaml", ".yml"))):
            key = "task" if argument in schema.TASK_SETTINGS else "data.train" if Path(argument).is_file() else None
            if key:
                raise InputError(f"Settings are written key=value. Did you mean {_setting(key, argument)}?")


def check_outer_keys(config: schema.Config) -> None:
    for name in config.keys() - {field.name for field in fields(schema.RunSettings)}:
        if not isinstance(value := config[name], dict) and (key := full_key(str(name))):
            raise InputError(f"There is no setting {name}. Did you mean {_setting(key, value)}?")
        if name in ("lora", "config"):
            raise InputError(f"There is no setting {name}. Did you mean model.{name}?")


def full_key(name: str) -> str | None:
    """The key that a name without its group stands for."""
    keys = {name: f"trainer.{name}" for name in _TRAINER_KEYS}
    groups: list[type[Settings]] = [schema.DecodeSettings, *schema.TASK_SETTINGS.values()]
    for settings in (*groups, *reversed(schema.GROUPS.values())):  # the later ones win
        for field in fields(settings):
            if (group := field.metadata.get("group", settings.group)) is not None:
                keys[field.name] = f"{group}.{field.name}".lstrip(".")
    keys |= {alias: key for key, aliases in _ALIASES.items() for alias in aliases.split()}
    return next((keys[match] for match in difflib.get_close_matches(name, keys, 1, 0.8)), None)


def for_model(name: str, presets: Collection[str]) -> str:
    """The remedy for ``model=NAME``, where that is no preset."""
    if setting := _pretrained(name):
        return f"`model` takes a preset. Did you mean {setting}?"
    return f"{suggest(name, presets, 'model=')} For a hub id or a folder, set model.pretrained."


def _setting(key: str, value: object) -> str:
    if key == "model" and not (CONF / "model" / f"{value}.yaml").is_file() and (setting := _pretrained(str(value))):
        return setting
    return quoted(f"{key}={value}")


def _pretrained(name: str) -> str | None:
    for path in sorted((CONF / "model").glob("*.yaml")):
        hub_id = yaml.safe_load(path.read_text(encoding="utf-8")).get("model", {}).get("pretrained") or ""
        if name in (hub_id, hub_id.rpartition("/")[2]) and not Path(name).exists():
            return ("" if path.stem == "bert" else f"model={path.stem} ") + f"model.pretrained={hub_id}"
    return quoted(f"model.pretrained={name}") if re.search(r"[-/\\]", name) or Path(name).exists() else None
