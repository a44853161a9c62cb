"""Builds a Trainer that suits the machine and the launcher, and ends its processes in order."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import callbacks
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy

from lit_s2s import compat, hardware
from lit_s2s.cluster import launched_as
from lit_s2s.distributed import is_distributed
from lit_s2s.errors import InputError, Stopped, is_out_of_memory
from lit_s2s.inference.predictor import SMALLER_BATCHES
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.callbacks import ProgressBar
from lit_s2s.training.callbacks.checkpoints import AtomicCheckpointIO
from lit_s2s.training.sharding import ShardedStrategy, check_shardable
from lit_s2s.validation import check_arguments

_PEER_IS_GONE = re.compile("(closed|reset) by peer|Broken pipe|remote process exited|Connection was likely closed")
_IN_TRAINING = (
    "Out of memory in a training step. Raise `trainer.accumulate_grad_batches`, which changes no result; or set "
    "`model.activation_checkpointing=true`; or lower `data.max_length`; or, with several devices, set trainer=fsdp."
)


def build_trainer(task: TaskModule, given: Mapping[str, Any], *, training: bool, is_demo: bool = False) -> Trainer:
    """``Trainer(**given)``, where ``precision`` may also be ``"auto"``, and the strategy "fsdp" is FSDP2."""
    arguments = {**given, "callbacks": with_progress_bar(given.get("callbacks", []), given.get("enable_progress_bar"))}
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

    if re.search("spawn|fork|notebook", str(arguments.get("strategy"))):
        raise InputError(
            "That `trainer.strategy` is for notebooks. Leave it out: the commands start their own processes."
        )
    arguments |= hardware_arguments(task, arguments, training=training, is_demo=is_demo)
    check_arguments(inspect.signature(Trainer.__init__).parameters, arguments, "trainer")
    if arguments["strategy"] == "fsdp":
        check_shardable(task)
        arguments["strategy"] = ShardedStrategy()
    try:
        trainer = Trainer(**arguments, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None
    compat.disable_signal_handling(trainer)
    return trainer


def with_progress_bar(given: list[Any], enabled: bool | None) -> list[Any]:
    has_own = any(isinstance(callback, callbacks.ProgressBar) for callback in given)
    return given if enabled is False or has_own else [*given, ProgressBar()]


def hardware_arguments(
    task: TaskModule, given: Mapping[str, Any], *, training: bool, is_demo: bool = False
) -> dict[str, Any]:
    """The Trainer's accelerator, precision and strategy on this machine."""
    machine, strategy, devices = hardware.this_machine(), given.get("strategy", "auto"), given.get("devices", "auto")
    accelerator = hardware.choose_accelerator(machine, given.get("accelerator", "auto"), devices, is_demo=is_demo)
    asked = given.get("precision")
    precision = hardware.choose_precision(machine, accelerator, asked, task.builder.takes_fp16, training=training)
    if (asked, precision, strategy) == ("auto", "16-mixed", "fsdp"):
        precision = "32-true"  # Lightning has no loss scaling for FSDP2

    if accelerator == "cuda" and hardware.choose_backend(machine, accelerator) == "gloo":  # Lightning would take NCCL
        is_parallel = machine.gpu_count > 1 and not re.fullmatch(r"1|\[\d+\]|\d+,", str(devices))
        if strategy == "fsdp":
            raise InputError("On GPUs trainer=fsdp needs NCCL, which this build of torch lacks. Leave it out.")
        if strategy == "ddp" or (strategy == "auto" and is_parallel):
            strategy = DDPStrategy(process_group_backend="gloo")
    return {"accelerator": accelerator, "precision": precision, "strategy": strategy}


@contextmanager
def supervising(trainer: Any) -> Iterator[None]:
    """No rank outlives this block, and running out of memory or losing a rank becomes a message."""
    was_training = []
    trainer.callbacks.append(callbacks.LambdaCallback(on_exception=lambda *_: was_training.append(trainer.training)))
    try:
        try:
            yield
        except Stopped:
            _shutdown(trainer)
            raise
        _shutdown(trainer)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            advice = _IN_TRAINING if any(was_training) else f"Out of memory in scoring or prediction. {SMALLER_BATCHES}"
            raise InputError(getattr(error, "__notes__", [advice])[0]) from None
        if trainer.world_size > 1 and _PEER_IS_GONE.search(str(error)):
            raise InputError(
                f"Rank {trainer.global_rank} has lost another rank. If that one gave no reason, it was killed, "
                "perhaps for lack of memory. A run continues from its last checkpoint with resume=true."
            ) from None
        if type(error).__name__ in ("BackendCompilerFailed", "InductorError"):
            raise InputError(
                f"torch.compile has failed ({str(error).splitlines()[0]}). It needs a C++ compiler, and on a GPU "
                "Triton. Install that, or leave `model.compile_layers` out."
            ) from None
        if str(error).startswith("Early stopping conditioned on metric"):
            raise InputError(str(error)) from None
        raise
    finally:
        for process in compat.launched_ranks(trainer):
            process.kill()
            process.wait()


def _shutdown(trainer: Trainer) -> None:
    if is_distributed():
        trainer.strategy.barrier()
        dist.destroy_process_group()
    for process in compat.launched_ranks(trainer):
        process.wait()
