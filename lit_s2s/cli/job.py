"""One run, from a resolved config to its printed summary."""

from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from hydra.errors import HydraException
from hydra.utils import instantiate

from lit_s2s.cli.console import import_quietly, quoted, score_table
from lit_s2s.cluster import is_first_rank
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError, log, suggest
from lit_s2s.schema import Config, DistillSettings, ModelSettings, RunSettings
from lit_s2s.validation import build, check_arguments, constructor_parameters

if TYPE_CHECKING:
    from lit_s2s.tasks.base import TaskModule

JOB_VARIABLE = "LIT_S2S_JOB"  # gives the resolved config to another process
_SET_ELSEWHERE = ("max_length", "compile_layers", "lora", "distill_from")  # a task's arguments that are no task.* keys


def check_config(config: Config) -> None:
    """Check the outer keys. Each group's own keys are checked by the class that receives them."""
    required = [x.name for x in fields(RunSettings) if x.default is x.default_factory is MISSING]
    if missing := [name for name in (*required, "seed", "resume") if name not in config]:
        raise InputError(f"The configuration has no {missing[0]}. Start from the config.yaml of a run.")
    build(ModelSettings, build(RunSettings, config, "").model, "model")
    if (name := config["task"].get("name")) not in RECORD_TYPES:
        raise InputError(f"There is no task {name!r}. {suggest(str(name), RECORD_TYPES)}")
    distill = build(DistillSettings, config.get("distill", {}), "distill")
    if distill.data and not distill.teacher:
        raise InputError("`distill.data` is labelled by a teacher. Name one with `distill.teacher`.")


def run_job(config: Config) -> None:
    folder = Path(str(config["output_dir"])).expanduser()
    data = dict(config["data"])
    is_demo = data.get("train") is None
    if is_demo:
        if data.get("val") or data.get("test"):
            raise InputError("data.val or data.test is named without data.train. Name the training data too.")
        model = config["model"]["pretrained"] or "a small model from scratch"
        record_type = RECORD_TYPES[config["task"]["name"]]
        log.info("Demo: no data was named, so this trains %s on %s.", model, record_type.demo_data)
        data["train"], data["val"] = record_type.demo(config["seed"])

    import_quietly("lightning")
    from lit_s2s.training.data.datamodule import TextDataModule
    from lit_s2s.training.run import Run

    task, datamodule = build_task(config), build(TextDataModule, {"seed": config["seed"], **data}, "data")
    text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False).replace("${", "\\${")  # no interpolations
    run = Run(task, datamodule, config, text, build_callbacks(config), is_demo=is_demo)
    results = run.fit()
    if not is_first_rank():
        return

    for split, result in results.items():
        print(score_table(split, result.scores, result.notes))
    if run.comparison:
        print(f"\n{'':<16}{'teacher':>10}{'student':>10}")
        for name, values in run.comparison.items():
            print(f"{name:<16}" + "".join(f"{x:>10.{1 if name == 'records/s' else 4}f}" for x in values))
    report = f", and the report in {run.report}" if run.report else ""
    print(f"\nThe best model is in {folder / 'model'}{report}")
    given = "--input FILE"
    if is_demo:
        task = run.best_model()
        inputs = [record.prompt() for record in Reader(record_type).read(data["val"][:5])]
        print("Its predictions for inputs that it was not trained on:")
        print("\n".join(f"  {task.processor.describe(prediction)}" for prediction in task.predict(inputs)))
        texts = inputs[0] if isinstance(inputs[0], dict) else {"text": inputs[0]}
        given = " ".join(f"--{name.replace('_', '-')} {quoted(text)}" for name, text in texts.items())
    if target := config["task"].get("_target_"):
        given += f" --module {target}"
    print(f"\nUse it:\n  lit-s2s predict {quoted(str(folder / 'model'))} {given}")
    if is_demo:
        print(f"Train on your own file:\n  lit-s2s train task={config['task']['name']} data.train=FILE")


def build_task(config: Config) -> "TaskModule":
    from lit_s2s.tasks.loading import TASKS, task_class

    own = {**config["task"], "decode": config["decode"]} if config.get("decode") else dict(config["task"])
    name = own.pop("name")
    cls = task_class(own.pop("_target_", None) or TASKS[name])
    if (actual := cls.processor_type.record_type.task) != name:
        raise InputError(f"{cls.__name__} is a {actual} task. Set task={actual}.")
    shared = {"pretrained": None, **config["model"], "tokenizer": config["tokenizer"], "optim": config["optim"]}
    parameters = constructor_parameters(cls)
    for key in ("compile_layers", "lora"):
        if not shared.get(key):  # a user's constructor need not take what is not asked for
            shared.pop(key, None)
    if teacher := config.get("distill", {}).get("teacher"):
        shared["distill_from"] = teacher
    if missing := [key for key in shared if key not in parameters]:
        raise InputError(f"{cls.__name__} takes no {missing[0]}. Give its constructor **kwargs, and pass them on.")
    check_arguments({key: x for key, x in parameters.items() if key not in {*shared, *_SET_ELSEWHERE}}, own, "task")
    try:
        return cls(**shared, **own)
    except TypeError as error:
        raise InputError(f"{cls.__name__} cannot be built ({error}). Check its task.* settings.") from None


def build_callbacks(config: Config) -> list[Any]:
    from lightning import Callback

    callbacks = []
    for name, settings in config.get("callbacks", {}).items():
        try:
            callbacks.append(instantiate(settings, _convert_="all"))
        except HydraException as error:
            cause = " ".join(str(error.__cause__ or error).split())
            raise InputError(f"callbacks.{name} cannot be built ({cause}). Check its _target_ and arguments.") from None
        if settings is not None and not isinstance(callbacks[-1], Callback):
            raise InputError(f"callbacks.{name} is not a Lightning callback. Name one with callbacks.{name}._target_.")
    return [callback for callback in callbacks if callback is not None]
