"""Progress on stderr: a bar on a terminal, and a log line every half minute anywhere else."""

import io
import os
import sys
import time
from typing import Any

from tqdm import tqdm

from lit_s2s.errors import log

_SECONDS_BETWEEN_LINES = 30


class Bar(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Some containers give a terminal with no rows, on which tqdm draws nothing.
        self.has_screen = sys.stderr.isatty() and os.get_terminal_size(sys.stderr.fileno()).lines > 1
        self._logged_at = time.monotonic()
        kwargs |= {"file": sys.stderr if self.has_screen else io.StringIO(), "leave": False, "smoothing": 0}
        super().__init__(*args, **kwargs)

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if self.has_screen:
            return super().display(msg, pos)
        if msg is None and self.n and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            log.info("%s", self.format_meter(**{**self.format_dict, "ncols": 0}))
        return False
