"""The ``logger`` group. A resumed run continues in the same TensorBoard, Weights & Biases or MLflow run."""

import importlib.util
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from lit_s2s.cluster import is_first_rank
from lit_s2s.errors import InputError, suggest
from lit_s2s.storage.atomic import write_text


class _MLflow(MLFlowLogger):
    """Lightning deletes what is not ASCII from a metric's name, which leaves nothing of a Chinese label."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        def escaped(name: str) -> str:
            return re.sub(r"[^\w/-]|(?<=/)/|/$", lambda found: f"u{ord(found[0]):04x}", name, flags=re.ASCII)

        super().log_metrics({escaped(name): value for name, value in metrics.items()}, step)


_KINDS: dict[str, Any] = {"tensorboard": TensorBoardLogger, "wandb": WandbLogger, "mlflow": _MLflow}


def check_logger(settings: Mapping[str, Any]) -> None:
    if (kind := str(settings.get("kind"))) not in _KINDS:
        raise InputError(f"There is no logger {kind!r}. {suggest(kind, _KINDS, 'logger=')}")
    if importlib.util.find_spec(kind) is None:
        raise InputError(f"logger={kind} needs a package that is not installed. Run: pip install {kind}")


def build_logger(settings: Mapping[str, Any] | None, folder: Path, step: int, first_new_step: int) -> Logger:
    """Keys other than ``kind`` are arguments of Lightning's logger. The run resumes at ``step``.

    A resumed run repeats a validation, so what it logs before ``first_new_step`` is dropped.
    """
    if not settings:
        return CSVLogger(folder / "logs", "callbacks")
    arguments, logs = dict(settings), folder / "logs"
    kind = arguments.pop("kind")
    id_file = logs / f"{kind}.id"
    run_id = id_file.read_text(encoding="utf-8").strip() if step and id_file.is_file() else None
    address = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{logs.resolve() / 'mlflow.db'}"
    own: dict[str, dict[str, Any]] = {
        "tensorboard": {"save_dir": logs, "name": kind, "version": "", "default_hp_metric": False, "purge_step": step},
        "wandb": {"save_dir": logs, "name": str(folder), "id": run_id or uuid.uuid4().hex[:12]},
        "mlflow": {"tracking_uri": address, "run_name": str(folder), "run_id": run_id},
    }
    logs.mkdir(parents=True, exist_ok=True)
    try:
        logger = _KINDS[kind](**(own[kind] | arguments))
        logger.experiment  # noqa: B018  # it connects on first use
    except Exception as error:  # each service has error classes of its own
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"logger={kind} cannot start ({cause}). Check logger.*.") from None
    if is_first_rank() and kind != "tensorboard":
        write_text(id_file, str(logger.version))
    log_metrics = logger.log_metrics
    logger.log_metrics = lambda metrics, step=None: None if (step or 0) < first_new_step else log_metrics(metrics, step)
    return logger
