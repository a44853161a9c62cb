"""What may differ between a run and the command that goes on with it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError, log
from lit_s2s.settings import flatten

_UNSAID = re.compile(r"output_dir|resume")
# These change the speed, the length or the records of a run, and not what a step learns. Data is compared by content.
_ALLOWED = re.compile(
    r"trainer\.(?!gradient_clip|limit_(train|val)|overfit).*|checkpoint\.(?!monitor).*|logger\..*|data_dir"
    r"|data\.(train|val|test|eval_batch_size|format|encoding|fields\..*)"
    r"|model\.(pretrained|activation_checkpointing)|tokenizer\.(path|user_dict)"
)
_REMEDY = "or start a new run from its model with model.pretrained and another output_dir."


def compare_settings(before: Mapping[str, Any], now: Mapping[str, Any], checkpoint: Path) -> None:
    """Refuse the changes that would make it another run, and name the others."""
    old, new = flatten(before), flatten(now)
    changes = {
        key: f"{key} was {_shown(old.get(key))} and is now {_shown(new.get(key))}"
        for key in old | new
        if old.get(key) != new.get(key) and not _UNSAID.fullmatch(key)
    }
    if refused := [change for key, change in changes.items() if not _ALLOWED.fullmatch(key)]:
        raise InputError(f"{'; '.join(refused)}. Give the settings that the run began with, {_REMEDY}", checkpoint)
    if changes:
        log.warning("%s.", "; ".join(changes.values()))


def refuse_changed_data(splits: list[str], checkpoint: Path) -> None:
    if splits:
        keys = " and ".join(f"data.{name}" for name in splits)
        raise InputError(f"the content of {keys} has changed since this was saved. Put it back, {_REMEDY}", checkpoint)


def _shown(value: Any) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
