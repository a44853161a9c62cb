"""Every use of a private name of torch or Lightning. ``tests/test_compat.py`` fails if one of them goes away.

Lightning's objects arrive as arguments, so the layers that must not import Lightning can import this.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def onednn_prepack(weight: Tensor) -> Tensor:
    """In the layout that oneDNN's kernels read. ``onednn_linear`` and ``onednn_int8_linear`` take the result."""
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight, None)
    return torch.ops.mkldnn._reorder_linear_weight(weight, 64)


def onednn_int8_linear(x: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor, bias: Tensor) -> Tensor:
    """``x @ weight.T * scales + bias`` in float32. ``x`` is uint8: for int8, oneDNN may have no fast kernel."""
    product = torch.ops.onednn.qlinear_pointwise
    return product(x, 1.0, 0, weight, scales, zero_points, bias, 1.0, 0, torch.float32, "none", [], "")


def lerp_all(tensors: list[Any], targets: list[Any], weight: float) -> None:
    torch._foreach_lerp_(tensors, targets, weight)


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def attached_trainer(module: Any) -> Any:
    return module._trainer


def runs_in_child_processes(trainer: Any) -> bool:
    """True under ``ddp_spawn``, ``ddp_fork`` and ``ddp_notebook``."""
    return hasattr(trainer.strategy.launcher, "_start_method")


def launched_ranks(trainer: Any) -> Sequence[Any]:
    """The processes that Lightning has started for the other ranks."""
    return getattr(trainer.strategy.launcher, "procs", ())


def disable_signal_handling(trainer: Any) -> None:
    """Lightning's SIGTERM handler can hang DDP, and its broadcast of the signal waits for the GPU in every batch."""
    trainer._signal_connector.register_signal_handlers = lambda: None
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None


def set_logger_step(trainer: Any, step: int) -> None:
    """Lightning's own count is off by one after some kinds of resume."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def shard_over_all_ranks(strategy: Any) -> None:
    strategy._data_parallel_size = strategy.num_nodes * strategy.num_processes


def loop_position(trainer: Any) -> tuple[int, int]:
    """The epoch, and how many of its micro-batches are done."""
    loop = trainer.fit_loop
    return loop.epoch_progress.current.processed, loop.epoch_loop.batch_progress.current.completed


def set_loop_position(checkpoint: dict[str, Any], epoch: int, current: int, total: int, *, validate: bool) -> None:
    """Resume after ``current`` micro-batches of ``epoch``, and ``total`` in all. ``validate`` begins with that."""

    def progress(total: int, current: int, unfinished: int = 0) -> dict[str, Any]:
        return {
            name: {"ready": n + unfinished, "started": n + unfinished, "processed": n, "completed": n}
            for name, n in (("total", total), ("current", current))
        }

    loop, not_last = checkpoint["loops"]["fit_loop"], {"is_last_batch": False}
    loop["epoch_progress"] = progress(epoch, epoch, unfinished=1)
    loop["epoch_loop.batch_progress"] = progress(total, current) | not_last
    loop["epoch_loop.val_loop.batch_progress"] = progress(0, 0, unfinished=int(validate)) | not_last


def averaged_model(callback: Any) -> Any:
    """The ``AveragedModel`` of a ``WeightAveraging`` callback, or None outside ``fit``."""
    return callback._average_model


def set_averaging_device(callback: Any, device: torch.device) -> None:
    callback._device = device


class LightningCliHooks:
    """Goes before ``LightningCLI`` in a class's bases, and calls that class's ``run(subcommand, arguments)``."""

    def _parse_ckpt_path(self) -> None:
        """Lightning would parse the checkpoint's arguments over the user's, and import any class that they name."""

    def _run_subcommand(self: Any, subcommand: str) -> None:
        self.run(subcommand, self._prepare_subcommand_kwargs(subcommand))
