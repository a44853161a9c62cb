"""Rewrites what people type into what Hydra's grammar wants."""

import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_GROUPS = ("task", "model", "tokenizer", "experiment", "trainer", "logger", "sweep")
_PATHS = ("output_dir", "data_dir", "data.train", "data.val", "data.test", "model.pretrained", "tokenizer.path")
_QUIET = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra.sweep.dir=${output_dir}",
    "hydra.sweep.subdir=${hydra.job.num}",
)


def rewrite(arguments: list[str]) -> list[str]:
    """Hydra's arguments, with values taken literally and ``+`` never needed."""
    sweeping = "-m" in arguments or "--multirun" in arguments
    flags, overrides = [], []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        key, equals, value = argument.partition("=")
        if before in ("-cp", "--config-path"):
            flags.append(str(Path(argument).resolve()))  # Hydra would look beside this module
        elif (
            argument.endswith((".yaml", ".yml")) and Path(argument).is_file() and before not in ("-cn", "--config-name")
        ):
            flags += ["--config-path", str(Path(argument).resolve().parent), "--config-name", Path(argument).name]
        elif argument.startswith("~"):
            overrides.append(argument)
        elif not equals or argument.startswith("-"):
            flags.append(argument)
        else:
            name = key.lstrip("+")
            key = name if name in _GROUPS else key if name.startswith("hydra") or "/" in name else f"++{name}"
            overrides.append(f"{key}={_literal(value, sweeping, is_path=name in _PATHS)}")
    return [*_QUIET, *overrides, *flags]


def _literal(value: str, sweeping: bool, *, is_path: bool = False) -> str:
    if is_path and re.fullmatch(r"[-+.\d_e]+|true|false|inf|nan", value, re.IGNORECASE):
        return f"'{value}'"  # a folder called 20250101_1200 is not a number
    try:
        if not OverridesParser.create().parse_override(f"key={value}").is_sweep_override() or sweeping:
            return value
    except HydraException:
        pass
    if value.startswith("[") and value.endswith("]"):
        return "[" + ",".join(_literal(item.strip(), False) for item in value[1:-1].split(",")) + "]"
    if sweeping and "," in value:
        return ",".join(_literal(item, False) for item in value.split(","))
    return QuotedString(value, Quote.single).with_quotes()
