"""Builds a Trainer that suits the machine, and the launcher that started this process."""

import inspect
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy

from lit_s2s import hardware
from lit_s2s.cluster import launched_as
from lit_s2s.errors import InputError, log
from lit_s2s.settings import check_arguments
from lit_s2s.tasks.loading import Task
from lit_s2s.training.checkpoints import AtomicCheckpointIO
from lit_s2s.training.sharding import ShardedStrategy, check_shardable


def build_trainer(task: Task, given: Mapping[str, Any], *, training: bool, is_demo: bool = False) -> Trainer:
    """``Trainer(**given)``, where ``precision`` may also be ``"auto"``, and the strategy "fsdp" is FSDP2."""
    arguments = dict(given)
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
            "That trainer.strategy is for notebooks. Leave it out: the commands start their own processes."
        )
    prefix = "trainer." if training else "--"
    arguments |= hardware_arguments(task, arguments, prefix, training=training, is_demo=is_demo)
    check_arguments(inspect.unwrap(Trainer.__init__), arguments, "trainer")
    if arguments["strategy"] == "fsdp":
        check_shardable(task)
        arguments["strategy"] = ShardedStrategy()
    try:
        trainer = Trainer(**arguments, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from None
    leave_signals_alone(trainer)
    return trainer


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's handler of SIGTERM can hang DDP, and its evaluation and prediction then ignore the signal.

    Without that handler its broadcast of the signal is useless, and would make the host wait in every micro-batch.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


def hardware_arguments(
    task: Task, given: Mapping[str, Any], prefix: str, *, training: bool, is_demo: bool = False
) -> dict[str, Any]:
    """The Trainer's accelerator, precision and strategy on this machine."""
    machine, strategy = hardware.this_machine(), given.get("strategy", "auto")
    devices = given.get("devices", "auto")
    accelerator = hardware.choose_accelerator(
        machine, given.get("accelerator", "auto"), devices, prefix, is_demo=is_demo
    )
    choose = partial(hardware.choose_precision, machine, accelerator, given.get("precision"))
    # Asking the task can fetch its config, and a fault in the data should be reported before any wait for the hub.
    takes_fp16 = choose(allow_fp16=True).startswith("16") and task.takes_fp16
    precision = choose(allow_fp16=takes_fp16 and strategy != "fsdp")  # FSDP2 has no loss scaling in Lightning
    hardware.check_precision(precision, accelerator, takes_fp16=takes_fp16, training=training)
    if precision == "16-mixed" and accelerator == "cpu":
        log.warning("Lightning has no 16-mixed for CPUs, so this runs in bf16-mixed.")

    if accelerator == "cuda" and hardware.choose_backend(machine, accelerator) == "gloo":  # Lightning would take NCCL
        is_parallel = machine.gpu_count > 1 and not re.fullmatch(r"1|\[\d+\]|\d+,", str(devices))
        if strategy == "fsdp":
            raise InputError("On GPUs trainer=fsdp needs NCCL, which this build of torch lacks. Leave it out.")
        if strategy == "ddp" or (strategy == "auto" and is_parallel):
            strategy = DDPStrategy(process_group_backend="gloo")
    return {"accelerator": accelerator, "precision": precision, "strategy": strategy}
