"""One contender. It warms up, and then works for one turn whenever a line comes on its standard input."""

import json
import os
import pkgutil
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_PRODUCT = re.compile("::(mm|addmm|bmm|q?_?linear_pointwise)$")


class Bench:
    def __init__(self, data: str, output: str, work: str) -> None:
        self.data, self.output, self.work = Path(data), Path(output), int(work)
        self._replies = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # the peers print
        self._began, self._profiler = 0.0, None

    @property
    def device(self) -> str:
        from lit_s2s import hardware

        return hardware.this_machine().gpu or "cpu"

    @property
    def precision(self) -> str:
        """bf16 where the hardware has it, for lit_s2s and the tuned peers alike."""
        from lit_s2s import hardware

        return hardware.choose_precision(hardware.this_machine(), self.device, "auto", lambda: False, training=True)

    def autocast(self) -> Any:
        import torch

        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision != "32-true")

    def lap(self, units: float) -> None:
        """Report the work done since the last lap, and sleep until the next turn."""
        import torch

        if self.device != "cpu":
            torch.accelerator.synchronize()
        if self.device == "cuda":
            peak = torch.cuda.max_memory_allocated()
        else:
            import resource  # which Windows lacks

            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = time.perf_counter() - self._began
        result = self._shares(seconds) if self._profiler else {"rate": units / seconds, "gib": peak / 2**30}
        print(json.dumps(result), file=self._replies, flush=True)
        if not (order := sys.stdin.readline().strip()):
            sys.exit()
        if order == "profile":
            self._profiler = torch.profiler.profile()
            self._profiler.start()
        self._began = time.perf_counter()

    def _shares(self, seconds: float) -> dict[str, float]:
        """The share of a turn that each of torch's operators took."""
        self._profiler.stop()
        shares: Counter[str] = Counter()
        for event in self._profiler.key_averages():
            if "::" in event.key and not event.key.startswith("autograd::"):
                name = "matrix products" if _PRODUCT.search(event.key) else event.key.rpartition("::")[2].strip("_")
                microseconds = event.self_cpu_time_total if self.device == "cpu" else event.self_device_time_total
                shares[name] += microseconds / 1e6 / seconds
        return dict(shares.most_common())

    def repeat(self, step: Callable[[Any], float], warm_up: Any, batches: Callable[[int], Iterable[Any]]) -> None:
        """``step`` gives the units of work in a batch, and ``batches`` those of a turn."""
        units, number = step(warm_up), 0
        while True:
            self.lap(units)
            units, number = sum(map(step, batches(number))), number + 1


if __name__ == "__main__":
    function, *arguments = sys.argv[1:]
    pkgutil.resolve_name(f"benchmarks.{function}")(Bench(*arguments))
