"""Builds a Trainer that suits the machine, and the launcher that started this process."""

import inspect
import re
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from lit_s2s.cluster import launched_as
from lit_s2s.errors import InputError
from lit_s2s.settings import check_arguments
from lit_s2s.tasks.loading import Task
from lit_s2s.training.checkpoints import AtomicCheckpointIO
from lit_s2s.training.sharding import ShardedStrategy, check_shardable


def build_trainer(task: Task, /, **arguments: Any) -> Trainer:
    """``Trainer(**arguments)``, where ``precision`` may also be ``"auto"``, and the strategy "fsdp" is FSDP2."""
    plugins: list[Any] = [AtomicCheckpointIO()]
    if launch := launched_as():
        for name, value in (("num_nodes", launch.nodes), ("devices", launch.devices)):
            if arguments.get(name, "auto") not in ("auto", value):
                raise InputError(
                    f"{name} is {arguments[name]}, and {launch.by} has started {launch.devices} processes on each of "
                    f"{launch.nodes} nodes. Leave it out, or make the two agree."
                )
            arguments[name] = value
        plugins += [SLURMEnvironment(auto_requeue=False)] if launch.by == "SLURM" else []
    else:
        plugins.append(LightningEnvironment())  # Lightning would take a one-task SLURM job for a finished launch

    accelerator = arguments.get("accelerator", "auto")
    if accelerator == "auto" and not torch.cuda.is_available() and arguments.get("devices") not in (None, "auto", 1):
        accelerator = arguments["accelerator"] = "cpu"  # Apple's GPU is one device; several means CPU processes
    if arguments.get("precision") == "auto":
        arguments["precision"] = fastest_precision(task, accelerator)
        if arguments["precision"] == "16-mixed" and arguments.get("strategy") == "fsdp":
            arguments["precision"] = "32-true"
    task.check_precision(arguments.get("precision"))
    if re.search("spawn|fork|notebook", str(arguments.get("strategy"))):
        raise InputError(
            "That trainer.strategy is for notebooks. Leave it out: the commands start their own processes."
        )
    check_arguments(inspect.unwrap(Trainer.__init__), arguments, "trainer")
    if arguments.get("strategy") == "fsdp":
        check_shardable(task)
        arguments["strategy"] = ShardedStrategy()
    try:
        trainer = Trainer(**arguments, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None
    leave_signals_alone(trainer)
    return trainer


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's handler of SIGTERM can hang DDP, and its evaluation and prediction then ignore the signal."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def fastest_precision(task: Task, accelerator: str) -> str:
    """bf16 where the hardware has it. Emulated on a CPU, it is several times slower than float32."""
    if accelerator == "cpu" or not torch.cuda.is_available():
        return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16-mixed"
    return "16-mixed" if task.takes_fp16 else "32-true"
