"""Rewrites what people type into what Hydra's grammar wants."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lit_s2s.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent / "conf"

_NOT_A_STRING = r"[-+.\d_e]+|true|false|inf|nan"  # what Hydra may read as a number or a boolean
_PATHS: tuple[str, ...] = (
    "output_dir",
    "data_dir",
    "data.train",
    "data.val",
    "data.test",
    "model.pretrained",
    "tokenizer.path",
)
_PATHS += ("distill.teacher", "distill.data")
_QUIET = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra.sweep.dir='${sweep_folder:${output_dir},${resume}}'",
    "hydra.sweep.subdir=${hydra.job.num}",
)


def rewrite(arguments: list[str]) -> list[str]:
    """Hydra's arguments, with values taken literally and ``+`` never needed."""
    sweeping = "-m" in arguments or "--multirun" in arguments
    flags, overrides, pairs = [], [], list(zip(["", *arguments], arguments, strict=False))
    folders = [Path(value) for flag, value in pairs if flag in ("-cd", "--config-dir", "-cp", "--config-path")]
    folders += [Path(argument).parent for argument in arguments if _is_config_file(argument)]
    has_own_config = any(x in ("-cn", "--config-name", "-cp", "--config-path") or _is_config_file(x) for x in arguments)
    groups = {"decode", *(path.name for path in CONF.iterdir() if path.is_dir())}
    for before, argument in pairs:
        key, equals, value = argument.partition("=")
        if before in ("-cp", "--config-path"):
            flags.append(str(Path(argument).resolve()))  # Hydra would look beside this module
        elif _is_config_file(argument) and before not in ("-cn", "--config-name"):
            flags += ["--config-path", str(Path(argument).resolve().parent), "--config-name", Path(argument).name]
        elif argument.startswith("~"):
            overrides.append(argument)
        elif not equals or argument.startswith("-"):
            flags.append(argument)
        else:
            if sweeping and key == "hydra.sweep.dir":
                key = "output_dir"
            name = key.lstrip("+")
            if name in groups:
                key = name
            elif any(
                (folder / name).is_dir() for folder in folders
            ):  # the user's own group, which their config may list
                key = key if has_own_config else f"+{name}"
            elif not (name.startswith("hydra") or "/" in name):
                key = f"++{name}"
            value = _class_names(value) if name in ("task.labels", "decode.choices") else value
            if name == "task.class_weights" and value.startswith("{"):  # Hydra's keys cannot be Chinese
                value = QuotedString(value, Quote.single).with_quotes()
            overrides.append(f"{key}={_literal(value, sweeping, is_path=name in _PATHS)}")
    return [*_QUIET, *overrides, *flags]


def as_override(value: object) -> str:
    """What a user would type for Hydra to read exactly this value."""
    if isinstance(value, str):
        return QuotedString(value.replace("${", "\\${"), Quote.single).with_quotes()
    return f"[{','.join(map(as_override, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def _is_config_file(argument: str) -> bool:
    return argument.endswith((".yaml", ".yml")) and Path(argument).is_file()


def _class_names(value: str) -> str:
    """Quotes the names that Hydra would change, such as 1.10, 1_1, 007 and True."""
    changed = rf"(?i)(?<=[\[,])\s*(?!(?:0|-?[1-9]\d*)\s*[,\]])({_NOT_A_STRING}|null)\s*(?=[,\]])"
    return value if "'" in value or '"' in value else re.sub(changed, r"'\1'", value)


def _literal(value: str, sweeping: bool, *, is_path: bool = False) -> str:
    if "${" in value and os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111 (a file's name, not an interpolation)
        return as_override(value)
    if is_path and re.fullmatch(_NOT_A_STRING, value, re.IGNORECASE):
        return f"'{value}'"  # a folder called 20250101_1200 is not a number
    is_list = value.startswith("[") and value.endswith("]")
    with suppress(HydraException):
        is_sweep = OverridesParser.create().parse_override(f"key={value}").is_sweep_override()
        may_name_files = is_path and (is_list or is_sweep) and "${" in value and not re.search("['\"(]", value)
        if (sweeping or not is_sweep) and not may_name_files:
            return value
    if is_list:
        return "[" + ",".join(_literal(item.strip(), False) for item in value[1:-1].split(",")) + "]"
    if sweeping and "," in value:
        return ",".join(_literal(item, False) for item in value.split(","))
    return QuotedString(value, Quote.single).with_quotes()


def class_weights(text: str) -> dict[str, float]:
    """From ``{good:1,bad:2.5}``. A name is taken as it is written, with or without quotes."""
    try:
        pairs = (item.rpartition(":") for item in text.removeprefix("{").removesuffix("}").split(","))
        return {name.strip().strip("'\""): float(weight) for name, _, weight in pairs}
    except ValueError:
        raise InputError(
            f"`task.class_weights` is {text}. Write it as '{{good:1,bad:2.5}}', with the quotes."
        ) from None
