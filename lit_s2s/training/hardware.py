"""Builds a Trainer that suits the machine, and ends its processes in order."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from lit_s2s.errors import InputError
from lit_s2s.settings import check_arguments
from lit_s2s.tasks.loading import Task


def build_trainer(task: Task, /, **arguments: Any) -> Trainer:
    """``Trainer(**arguments)``, where ``precision`` may also be ``"auto"``."""
    accelerator = arguments.get("accelerator", "auto")
    if accelerator == "auto" and not torch.cuda.is_available() and arguments.get("devices") not in (None, "auto", 1):
        accelerator = arguments["accelerator"] = "cpu"  # Apple's GPU is one device; several means CPU processes
    if arguments.get("precision") == "auto":
        arguments["precision"] = native_precision(accelerator)
        if arguments["precision"] == "16-mixed" and not task.takes_fp16:
            arguments["precision"] = "32-true"
    task.check_precision(arguments.get("precision"))
    if re.search("spawn|fork|notebook", str(arguments.get("strategy"))):
        raise InputError(
            "That trainer.strategy is for notebooks. Leave it out: the commands start their own processes."
        )
    check_arguments(inspect.unwrap(Trainer.__init__), arguments, "trainer")
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None


def native_precision(accelerator: str) -> str:
    """bf16 where the hardware has it. Emulated on a CPU, it is several times slower than float32."""
    if accelerator != "cpu" and torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"


@contextmanager
def leaving_together(trainer: Trainer) -> Iterator[None]:
    """After the work has succeeded, wait for the other ranks, so that none outlives the command."""
    yield
    if dist.is_available() and dist.is_initialized():
        trainer.strategy.barrier()
        dist.destroy_process_group()
    for process in getattr(trainer.strategy.launcher, "procs", ()):
        process.wait()
