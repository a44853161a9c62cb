"""For code that must know about mixed precision, or leave it. The meta device has no autocast."""

from contextlib import AbstractContextManager, nullcontext

import torch


def no_autocast(device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def is_fp16_autocast(device: torch.device) -> bool:
    """If so, gradients stay in range only under the loss scale, which a forward pass does not know."""
    is_enabled = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return is_enabled and torch.get_autocast_dtype(device.type) == torch.float16
