"""Composes a configuration with Hydra and starts its run.

Only one process composes. Every other one, whether a further rank or a job of a sweep, is handed the resolved
configuration in its environment, because composing again would give it another timestamp or the whole sweep.
"""

import json
import os
import re
import sys
import sysconfig
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import MISSING, fields
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException
from yaml import YAMLError

from lit_s2s import schema
from lit_s2s.cli.console import import_quietly
from lit_s2s.cli.job import JOB_VARIABLE, check_config, run_job
from lit_s2s.cli.overrides import CONF, class_weights, rewrite
from lit_s2s.cli.run_folder import check_run_folder, owning
from lit_s2s.cli.student import student_overrides
from lit_s2s.cli.suggestions import check_outer_keys, check_spelling, for_model
from lit_s2s.cli.sweep import Sweep
from lit_s2s.cluster import is_first_rank, launched_as
from lit_s2s.errors import InputError, log, suggest
from lit_s2s.metrics.names import lower_is_better
from lit_s2s.validation import Settings, flatten


def _register_defaults() -> None:
    """Give Hydra the schema's defaults, which the files in ``conf`` build on."""
    store, shared = ConfigStore.instance().store, _defaults(*schema.GROUPS.values())
    shared["data"]["max_length"] = schema.MAX_LENGTH
    shared["trainer"] = dict.fromkeys(("accelerator", "devices", "precision"), "auto") | schema.TRAINER_DEFAULTS
    shared["trainer"] |= {"max_epochs": schema.MAX_EPOCHS, "accumulate_grad_batches": 1}
    store("shared_defaults", shared, package="_global_")
    store("greedy", _defaults(schema.DecodeSettings)["decode"], group="decode")
    for task, settings in schema.TASK_SETTINGS.items():
        own = _defaults(settings)
        del own["data"]["max_length"]  # a model preset may have set it
        store(f"{task}_defaults", own, package="_global_")


def _defaults(*classes: type[Settings]) -> schema.Config:
    config: schema.Config = {}
    for settings, field in ((cls, field) for cls in classes for field in fields(cls)):
        group = field.metadata.get("group", settings.group)
        value = field.default if field.default_factory is MISSING else field.default_factory()
        if group is not None and value is not MISSING:
            (config.setdefault(group, {}) if group else config)[field.name] = value
    return config


_register_defaults()
OmegaConf.register_new_resolver("python_stdlib", lambda: sysconfig.get_path("stdlib"), replace=True)
OmegaConf.register_new_resolver(
    "direction", lambda monitor: "minimize" if lower_is_better(monitor or "") else "maximize", replace=True
)


def launch(arguments: list[str]) -> None:
    if JOB_VARIABLE in os.environ:
        _run(json.loads(os.environ[JOB_VARIABLE]))
        return
    check_spelling(arguments)
    sweep, single, launcher = Sweep(), [], launched_as()

    def start(composed: DictConfig) -> float | None:
        state = HydraConfig.get()
        overrides = list(state.overrides.task)
        if state.mode == RunMode.MULTIRUN:
            return sweep.run(
                partial(resolve, composed, overrides), overrides, Path(state.sweep.dir), state.sweep.subdir
            )
        single.append((composed, overrides))
        return None

    def sweep_folder(name: object, resume: bool, *, _root_: DictConfig) -> str:
        """Hydra asks for this before it writes anything."""
        return str(sweep.claim(Path(str(name)).expanduser(), resume, is_timestamp=_is_timestamp(_root_)))

    if {"-m", "--multirun"} & set(arguments) and launcher:
        raise InputError(f"A sweep starts its own processes, so it cannot run under {launcher.by}. Leave out -m.")
    OmegaConf.register_new_resolver("sweep_folder", sweep_folder, replace=True)
    with sweep:
        _call_hydra(start, arguments)
    for composed, overrides in single:  # outside Hydra, or Lightning would pass its arguments to other ranks
        if launcher and "${now:" in _folder_pattern(composed):
            raise InputError(f"Under {launcher.by} each process would name a folder of its own. Set output_dir.")
        config = resolve(composed, overrides)
        if config["resume"] and "${now:" in _folder_pattern(composed):
            log.warning("This starts a new run. To resume an earlier one, name its folder as output_dir.")
        _run(config, is_timestamp=_is_timestamp(composed))


def _folder_pattern(composed: DictConfig) -> str:
    unresolved: Any = OmegaConf.to_container(composed)
    return str(unresolved.get("output_dir"))


def _is_timestamp(composed: DictConfig) -> bool:
    """Whether ``output_dir`` is meant to be new for each command: it has the time to the second, as by default."""
    return bool(re.search(r"\$\{now:[^}]*%[ST]", _folder_pattern(composed)))


def _run(config: dict[str, Any], *, is_timestamp: bool = False) -> None:
    """The first rank is the only one that writes, so it holds the lock."""
    named, check = Path(str(config["output_dir"])).expanduser(), partial(check_run_folder, resume=config["resume"])
    if not is_first_rank():
        check(named)
    with owning(named, check, is_timestamp=is_timestamp) if is_first_rank() else nullcontext(named) as folder:
        if folder != named:
            config = config | {"output_dir": str(folder)}
        os.environ[JOB_VARIABLE] = json.dumps(config)
        try:
            run_job(config)
        finally:
            del os.environ[JOB_VARIABLE]


def _with_implied(arguments: list[str]) -> list[str]:
    """LoRA and a teacher bring their settings, and ``task._target_`` alone selects the task that it derives from."""
    typed = {key.lstrip("+"): value for key, _, value in (argument.partition("=") for argument in arguments)}
    if any(map(os.path.isfile, arguments)):
        return arguments
    has_lora = any(key.startswith("model.lora") and value != "{}" for key, value in typed.items())
    if has_lora and "optim.lr" not in typed:
        arguments = [f"optim.lr={schema.LoraSettings.default_lr}", *arguments]
    if (teacher := typed.get("distill.teacher", "null")) != "null" and not re.search(r",|\$\{", teacher):
        return [*student_overrides(typed), *arguments]
    if "task._target_" not in typed or "task" in typed or typed.get("experiment", "thorough") != "thorough":
        return arguments
    import_quietly("lightning")
    from lit_s2s.tasks.loading import task_class

    return [f"task={task_class(typed['task._target_'].split(',')[0]).processor_type.record_type.task}", *arguments]


def _call_hydra(function: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    typed = sys.argv
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and we word the message
    sys.argv = [typed[0], *rewrite(_with_implied(arguments))]
    try:
        with warnings.catch_warnings(action="ignore"):  # its plug-ins warn of each other
            hydra.main(str(CONF), "config", version_base="1.3")(function)()
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/sweeper" and name == "optuna":
            raise InputError("Optuna is not installed. Install lit-s2s with its extra [optuna].") from None
        if (typed_model := str(error.missing_cfg_file)).startswith("model/") or f"model={typed_model}" in arguments:
            name = typed_model.removeprefix("model/")
            raise InputError(f"There is no model {name!r}. {for_model(name, error.options or ())}") from None
        remedy = suggest(name, error.options, f"{group}=") if error.options else "Check the path."
        raise InputError(f"There is no {group or 'configuration'} {name!r}. {remedy}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise _as_input_error(error) from None
    finally:
        sys.argv = typed
        HydraConfig.instance().cfg = None


def _as_input_error(error: Exception) -> InputError:
    cause = " ".join(str(error).split("\nSee https")[0].split())
    if isinstance(error, InterpolationResolutionError | GrammarParseError):
        return InputError(f"{cause}. In a value, ${{key}} stands for another setting; write \\${{ for the characters.")
    return InputError(f"{cause}. Settings are written key=value; --help lists them.")


def resolve(composed: DictConfig, overrides: list[str], folder: Path | None = None) -> dict[str, Any]:
    """Plain values. With no data named, the task's demo settings apply wherever the user has set nothing.

    ``folder`` is that of a sweep's job.
    """
    typed = {override.lstrip("+").partition("=")[0] for override in overrides}
    try:
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise _as_input_error(error) from None
    demo, formerly = config.pop("demo", {}), config.pop("formerly", {})
    if folder:
        config["output_dir"] = str(folder)
    check_outer_keys(config)
    check_config(config)
    if isinstance(weights := config["task"].get("class_weights"), str) and weights.startswith("{"):
        config["task"]["class_weights"] = class_weights(weights)
    if config["data"].get("train") is None:
        if "model.pretrained" in typed and config["model"].get("pretrained"):
            demo = {name: section for name, section in demo.items() if name not in ("model", "optim")}
        _apply_defaults(config, demo, typed)
    if formerly and config["resume"] and _began_with(formerly, Path(str(config["output_dir"])).expanduser(), typed):
        _apply_defaults(config, formerly, typed)
    if "task._target_" in typed:  # the class may have defaults of its own
        for name, default in _defaults(schema.TASK_SETTINGS[config["task"]["name"]]).get("task", {}).items():
            if f"task.{name}" not in typed and config["task"].get(name, MISSING) == default:
                del config["task"][name]
    if "trainer.max_steps" in typed and "trainer.max_epochs" not in typed:
        config["trainer"]["max_epochs"] = -1
    return config


def _began_with(formerly: dict[str, Any], folder: Path, typed: set[str]) -> bool:
    """Whether the run in ``folder`` has the values that its recipe had in an earlier release."""
    try:
        saved = flatten(yaml.safe_load((folder / "config.yaml").read_bytes()))
    except (OSError, YAMLError, AttributeError):  # resuming does not need this file
        return False
    typed = typed | {"trainer.max_epochs"} if "trainer.max_steps" in typed else typed
    defaults = flatten(_defaults(*schema.GROUPS.values(), schema.DecodeSettings))  # for settings newer than the run
    return all((defaults | saved).get(key) == value for key, value in flatten(formerly).items() if key not in typed)


def _apply_defaults(config: dict[str, Any], defaults: dict[str, Any], typed: set[str], prefix: str = "") -> None:
    for name, value in defaults.items():
        if isinstance(value, dict):
            _apply_defaults(config.setdefault(name, {}), value, typed, f"{prefix}{name}.")
        elif prefix + name not in typed:
            config[name] = value
