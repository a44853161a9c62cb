"""No process that a command starts outlives it, and SIGTERM unwinds as an exit does."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PARENT = "LIT_S2S_PARENT"


@contextmanager
def bound_to_parent() -> Iterator[None]:
    parent = os.environ.get(_PARENT)
    if parent and os.name == "posix":
        threading.Thread(target=_exit_with_parent, args=(int(parent),), daemon=True).start()
    os.environ[_PARENT] = str(os.getpid())
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        del os.environ[_PARENT]


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    try:
        os.write(2, b"Error: The process that started this one has died. A run continues with resume=true.\n")
    finally:
        os._exit(1)
