"""The ``logger`` group. A resumed run goes on in the same TensorBoard, Weights & Biases or MLflow run."""

import importlib.util
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from lit_s2s.errors import InputError, suggest
from lit_s2s.storage.atomic import write_text

_KINDS = ("tensorboard", "wandb", "mlflow")


def check_logger(settings: Mapping[str, Any]) -> None:
    if (kind := str(settings.get("kind"))) not in _KINDS:
        raise InputError(f"There is no logger {kind!r}. {suggest(kind, _KINDS, 'logger=')}")
    if importlib.util.find_spec(kind) is None:
        raise InputError(f"logger={kind} needs a package that is not installed. Run: pip install {kind}")


def build_logger(settings: Mapping[str, Any], folder: Path, step: int, *, is_first_rank: bool) -> Logger:
    """Keys other than ``kind`` are arguments of Lightning's logger. ``step`` is where the run goes on from."""
    arguments, logs = dict(settings), folder / "logs"
    kind = arguments.pop("kind")
    if kind == "tensorboard":
        own: dict[str, Any] = {
            "save_dir": logs,
            "name": kind,
            "version": "",
            "default_hp_metric": False,
            "purge_step": step,
        }
        return TensorBoardLogger(**(own | arguments))

    id_file = logs / f"{kind}.id"
    run_id = id_file.read_text(encoding="utf-8").strip() if step and id_file.is_file() else None
    logs.mkdir(parents=True, exist_ok=True)
    logger: Any
    if kind == "wandb":
        run_id = run_id or uuid.uuid4().hex[:12]
        own = {"save_dir": logs, "name": str(folder), "id": run_id}
        logger = WandbLogger(**(own | arguments))
    else:
        address = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{logs.resolve() / 'mlflow.db'}"
        own = {"tracking_uri": address, "run_name": str(folder), "run_id": run_id}
        logger = MLFlowLogger(**(own | arguments))
    try:
        logger.experiment  # noqa: B018  # it connects on first use
    except Exception as error:  # each service has error classes of its own
        raise InputError(
            f"logger={kind} cannot start ({' '.join(str(error).split())[:300]}). Check logger.*."
        ) from None
    if is_first_rank:
        write_text(id_file, str(logger.version))
    return logger
