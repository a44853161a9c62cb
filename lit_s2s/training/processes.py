"""Ends a Trainer's processes in order, whatever ends its work."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer

from lit_s2s.errors import InputError, Stopped
from lit_s2s.tasks.ranks import is_distributed

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc", re.IGNORECASE)
_PEER_IS_GONE = re.compile("(closed|reset) by peer|Broken pipe|remote process exited|Connection was likely closed")


class _Stage(Callback):
    failed_in_training = False

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self.failed_in_training = trainer.training


@contextmanager
def supervising(trainer: Trainer, eval_batch_size: str) -> Iterator[None]:
    """No rank outlives this, and the faults of machines become messages. ``eval_batch_size`` names that setting."""
    trainer.callbacks.append(stage := _Stage())  # type: ignore[attr-defined]
    try:
        try:
            yield
        except Stopped:
            _part(trainer)
            raise
        _part(trainer)
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise InputError(
                "Out of memory in a training step. Raise trainer.accumulate_grad_batches, which changes no result; or "
                "set model.activation_checkpointing=true; or lower data.max_length; or, with several devices, "
                "set trainer=fsdp."
                if stage.failed_in_training
                else f"Out of memory outside a training step. Lower {eval_batch_size}, or the number of beams."
            ) from None
        if trainer.world_size > 1 and _PEER_IS_GONE.search(str(error)):
            raise InputError(
                f"Rank {trainer.global_rank} has lost another rank. If that one gave no reason, it was killed, "
                "perhaps for lack of memory. A run goes on from its last checkpoint with resume=true."
            ) from None
        raise
    finally:
        for process in getattr(trainer.strategy.launcher, "procs", ()):
            process.kill()
            process.wait()


def _part(trainer: Trainer) -> None:
    if is_distributed():
        trainer.strategy.barrier()
        dist.destroy_process_group()
    for process in getattr(trainer.strategy.launcher, "procs", ()):
        process.wait()
