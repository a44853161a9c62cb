"""The CRF's recursion in a number of kernel launches that is logarithmic in the length, for GPUs.

A step is a product of a vector and a matrix, with ``join`` for the sum and + for the product. That is associative, so
neighbouring steps can be merged in pairs, again and again. It does ``tags`` times the arithmetic of the plain loop.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Join = Callable[[Tensor, int], Tensor]  # log-sum-exp or the maximum, over one dimension
_MAX_ELEMENTS = 1 << 26  # of the largest temporary tensor


def fits(steps: Tensor) -> bool:
    return steps.numel() * steps.shape[1] ** 2 // 2 <= _MAX_ELEMENTS


def recursion(steps: Tensor, pair_scores: Tensor, join: Join) -> tuple[Tensor, Tensor]:
    """As ``crf._recursion``."""
    matrices = steps[:-1, :, None] + pair_scores  # [length - 1, from, to, batch]
    shifts = matrices.detach().amax((1, 2))
    messages = _prefixes(torch.zeros_like(steps[0]), matrices - shifts[:, None, None], join)
    return messages, F.pad(shifts, (0, 0, 1, 0))


def _prefixes(first: Tensor, matrices: Tensor, join: Join) -> Tensor:
    """``first``, and then its product with each number of the matrices."""
    if not len(matrices):
        return first[None]
    left, right = matrices[::2], matrices[1::2]
    products = first.new_empty(len(matrices) + 1, *first.shape)
    products[::2] = even = _prefixes(first, join(left[: len(right), :, :, None] + right[:, None], 2), join)
    products[1::2] = join(even[: len(left), :, None] + left, 1)
    return products
