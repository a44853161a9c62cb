"""The settings that a run takes from its teacher, unless the user types others."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from lit_s2s.cli.console import import_quietly
from lit_s2s.cli.overrides import as_override
from lit_s2s.errors import InputError
from lit_s2s.validation import flatten

_TASKS = ("ner", "classify", "seq2seq")
# A student has lost most of its layers, and must move further than a model that is only fine-tuned.
_RECIPE = {"optim.lr": 1e-4, "trainer.max_epochs": 10}


def student_overrides(typed: Mapping[str, str]) -> list[str]:
    path = Path(teacher := typed["distill.teacher"]).expanduser()
    if path.is_file():
        raise InputError("`distill.teacher` is a file. Name the folder of a model or of a run.", path)
    import_quietly("torch")
    from lit_s2s.storage.saved import open_model

    saved = open_model(teacher)
    if (task := saved.builder.task) not in _TASKS:
        raise InputError(f"this is a {task} model. A teacher must be one of: {', '.join(_TASKS)}.", teacher)
    if typed.get("task", task) != task:
        raise InputError(f"this is a {task} model. Leave out task={typed['task']}.", teacher)
    own, settings = asdict(saved.settings), {} if "experiment" in typed else dict(_RECIPE)
    if "trainer.max_steps" in typed:
        settings.pop("trainer.max_epochs", None)
    settings |= {f"data.{name}": own[name] for name in ("max_length", "max_target_length") if own.get(name)}
    settings |= flatten({"decode": own["decode"]}) if "decode" in own else {}
    texts = {key: as_override(value) for key, value in settings.items()} | {"task": task}
    texts["model.pretrained"] = str(path / "model") if (path / "config.yaml").is_file() else teacher
    if "head" in own:
        texts["task.head"] = own["head"]
    return [f"{key}={text}" for key, text in texts.items() if key not in typed]
