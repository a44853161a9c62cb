"""Composes a configuration with Hydra and starts its run.

Only one process composes. Every other one, whether a further rank or a job of a sweep, is handed the resolved
configuration in its environment, because composing again would give it another timestamp or the whole sweep.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lit_s2s.cli.console import is_first_rank
from lit_s2s.cli.job import check_layout, run_job
from lit_s2s.cli.overrides import rewrite
from lit_s2s.errors import InputError, log, suggest

_HANDOVER = "LIT_S2S_JOB"
_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent / "conf"


class Job(NamedTuple):
    config: dict[str, Any]
    overrides: list[str]
    is_swept: bool


OmegaConf.register_new_resolver("python_stdlib", lambda: sysconfig.get_path("stdlib"), replace=True)


def launch(arguments: list[str]) -> None:
    if _HANDOVER in os.environ:
        run_job(json.loads(os.environ[_HANDOVER]))
        return
    jobs = _compose(arguments)
    if len(jobs) == 1 and not jobs[0].is_swept:
        _check_free(jobs[0].config)
        os.environ[_HANDOVER] = json.dumps(jobs[0].config)
        try:
            run_job(jobs[0].config)
        finally:
            del os.environ[_HANDOVER]
    else:
        _sweep(jobs)


def _sweep(jobs: list[Job]) -> None:
    """Each job gets a new process: Lightning's ranks and process group would carry over from one to the next."""
    for job in jobs:
        _check_free(job.config)
    failed = []
    for job in jobs:
        log.info("Job %s: %s", job.config["output_dir"], " ".join(override.lstrip("+") for override in job.overrides))
        environment = {**os.environ, _HANDOVER: json.dumps(job.config)}
        if subprocess.run([sys.executable, "-m", "lit_s2s", "train"], env=environment, check=False).returncode:
            failed.append(job.config["output_dir"])
    if failed:
        raise InputError(f"These jobs of the sweep failed, for the reasons above: {', '.join(failed)}.")


def _compose(arguments: list[str]) -> list[Job]:
    composed: list[tuple[Any, list[str], str | None]] = []

    def keep(config: DictConfig) -> None:
        OmegaConf.resolve(config)  # while Hydra's resolvers know which job this is
        state = HydraConfig.get()
        folder = str(Path(state.sweep.dir, state.sweep.subdir)) if state.mode == RunMode.MULTIRUN else None
        composed.append((config, list(state.overrides.task), folder))

    typed = sys.argv
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and we word the message
    sys.argv = [typed[0], *rewrite(arguments)]
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(keep)()
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        remedy = suggest(name, error.options, f"{group}=") if error.options else "Check the path."
        raise InputError(f"There is no {group or 'configuration'} {name!r}. {remedy}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = " ".join(str(error).split("\nSee https")[0].split())
        raise InputError(f"{cause}. Settings are written key=value; --help lists them.") from None
    finally:
        sys.argv = typed
        HydraConfig.instance().cfg = None  # or Lightning would add Hydra's arguments to the other ranks' command
    return [
        Job(resolve(config, overrides) | ({"output_dir": folder} if folder else {}), overrides, folder is not None)
        for config, overrides, folder in composed
    ]


def resolve(composed: DictConfig, overrides: list[str]) -> dict[str, Any]:
    """Plain values. With no data named, the task's demo settings apply wherever the user has set nothing."""
    typed = {override.lstrip("+").partition("=")[0] for override in overrides}
    config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    demo = config.pop("demo", {})
    check_layout(config)
    if config["data"].get("train") is None:
        if "model.pretrained" in typed and config["model"].get("pretrained"):
            demo = {name: section for name, section in demo.items() if name not in ("model", "optim")}
        _underlay(config, demo, typed)
    if "trainer.max_steps" in typed and "trainer.max_epochs" not in typed:
        config["trainer"]["max_epochs"] = -1
    return config


def _underlay(config: dict[str, Any], defaults: dict[str, Any], typed: set[str], prefix: str = "") -> None:
    for name, value in defaults.items():
        if isinstance(value, dict):
            _underlay(config.setdefault(name, {}), value, typed, f"{prefix}{name}.")
        elif prefix + name not in typed:
            config[name] = value


def _check_free(config: dict[str, Any]) -> None:
    folder = Path(str(config["output_dir"])).expanduser()
    if not is_first_rank() or not folder.exists() or (folder.is_dir() and set(os.listdir(folder)) <= {"logs"}):  # noqa: PTH208
        return
    if not config["resume"]:
        raise InputError("output_dir is not empty. Choose another, or go on with resume=true.", folder)
    if not (folder / "config.yaml").is_file():
        raise InputError("output_dir holds files but no run to go on from. Choose another.", folder)
