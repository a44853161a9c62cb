"""Stops on which all ranks agree: a signal, or a loss that is not finite."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer

from lit_s2s.distributed import unsharded
from lit_s2s.errors import Stopped


class Signals:
    """The handler only sets a flag. Lightning's own calls a collective inside the handler, which can hang the ranks."""

    def __init__(self) -> None:
        self.received = 0

    @contextmanager
    def handling(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._handle) for number in (signal.SIGTERM, signal.SIGINT) if is_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def received_on_any_rank(self, trainer: Trainer) -> int:
        """The signal that any rank has received, or 0. All ranks must ask at the same point."""
        if trainer.world_size == 1:
            return self.received
        own = torch.tensor(self.received, device=trainer.strategy.root_device)
        return int(trainer.strategy.reduce(own, reduce_op="max"))

    def _handle(self, number: int, frame: Any) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number


def check_weights(trainer: Any) -> None:
    task = trainer.lightning_module
    norm = torch.nn.utils.get_total_norm([parameter.detach() for parameter in task.parameters()])
    with task.train_loss.sync_context():
        check_finite(float(unsharded(norm)) + float(task.train_loss.total), trainer.global_step)


def check_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise Stopped(
            f"Error: Training has diverged by step {step}, and nothing has been saved since it did. "
            "Lower `optim.lr`, or use bf16-mixed or 32-true."
        )
