"""What may differ between a run and the command that resumes it."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError, log
from lit_s2s.optim.optimizer import plans_for_run_length
from lit_s2s.schema import GROUPS, TASK_SETTINGS, DecodeSettings, TaskSettings
from lit_s2s.validation import flatten

_FIXED_TRAINER_KEYS = ("gradient_clip", "limit_train", "limit_val", "overfit")  # its others do not change a step
_REMEDY = "or start a new run from its model with `model.pretrained` and another output_dir."


def compare_settings(before: Mapping[str, Any], now: Mapping[str, Any], checkpoint: Path) -> None:
    """Refuse the changes that would make it another run, and name the others."""
    old, new = flatten(before), flatten(now)
    task = TASK_SETTINGS.get(new.get("task.name", ""), TaskSettings)
    defaults = {key: getattr(_field(key), "default", None) for key in new}
    defaults |= flatten({"task": asdict(task()), "decode": asdict(DecodeSettings())})
    old = {key: x for key, x in new.items() if x == defaults[key]} | old  # settings that are newer than the run
    changes = {
        key: f"{key} was {_shown(old.get(key))} and is now {_shown(new.get(key))}"
        for key in old | new
        if old.get(key) != new.get(key) and key not in ("output_dir", "resume")
    }
    scheduler = now["optim"].get("scheduler")
    fixed = ("trainer.max_epochs", "trainer.max_steps") if scheduler and plans_for_run_length(scheduler) else ()
    if refused := [change for key, change in changes.items() if key in fixed or not _is_resumable(key)]:
        raise InputError(f"{'; '.join(refused)}. Give the settings that the run began with, {_REMEDY}", checkpoint)
    if changes:
        log.warning("%s.", "; ".join(changes.values()))


def refuse_changed_data(splits: list[str], checkpoint: Path) -> None:
    if splits:
        keys = " and ".join(f"data.{name}" for name in splits)
        raise InputError(f"the content of {keys} has changed since this was saved. Put it back, {_REMEDY}", checkpoint)


def _field(key: str) -> Any:
    group, _, rest = key.partition(".")
    settings, name = (GROUPS[group], rest.partition(".")[0]) if group in GROUPS else (GROUPS[""], group)
    return next((field for field in fields(settings) if field.name == name), None)


def _is_resumable(key: str) -> bool:
    if key.startswith("trainer."):
        return not key.removeprefix("trainer.").startswith(_FIXED_TRAINER_KEYS)
    return bool((field := _field(key)) and field.metadata.get("resumable"))


def _shown(value: Any) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
