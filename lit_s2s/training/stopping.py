"""Stops on which all ranks agree: a signal, or a loss that is no longer a number."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer

from lit_s2s.errors import Stopped


class Signals:
    """A handler only takes note. Lightning's own talks to the other ranks from inside the handler, and hangs them."""

    def __init__(self) -> None:
        self.received = 0

    @contextmanager
    def noted(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT) if is_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def agreed(self, trainer: Trainer) -> int:
        """The signal that any rank has received, or 0. All ranks must ask at the same point."""
        if trainer.world_size == 1:
            return self.received
        own = torch.tensor(self.received, device=trainer.strategy.root_device)
        return int(trainer.strategy.reduce(own, reduce_op="max"))

    def _note(self, number: int, frame: Any) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number


def check_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise Stopped(
            f"Error: Training has diverged by step {step}, and nothing has been saved since it did. "
            "Lower optim.lr, or use a wider precision."
        )
