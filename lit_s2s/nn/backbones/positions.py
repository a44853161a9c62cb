"""The position schemes that need more than a table look-up."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ALPHA = 0.4


def hierarchical(table: Tensor, positions: Tensor) -> Tensor:
    """Vectors for n² positions out of n learned rows; below n they are the rows themselves."""
    high, low = F.embedding(positions // len(table), table), F.embedding(positions % len(table), table)
    return low + (high - table[0]) * (_ALPHA / (1 - _ALPHA))


def sinusoids(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Sines and cosines, each ``[..., size / 2]``."""
    rates = 10000 ** (torch.arange(0, size, 2, device=positions.device) / -size)
    angles = positions[..., None] * rates
    return angles.sin(), angles.cos()


def rotate(x: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    """Rotary positions: turn each neighbouring pair of features by its angle."""
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2).to(x.dtype)


class RelativePositions:
    """NEZHA's key and value terms, for one set of distances.

    Both go through the 2K + 1 rows of the table, never through a length x length x head size tensor.
    """

    def __init__(self, distances: Tensor, limit: int, head_size: int) -> None:
        rows = torch.arange(2 * limit + 1, device=distances.device)
        self.table = torch.stack(sinusoids(rows, head_size), -1).flatten(-2)  # [2K + 1, head size]
        self.rows = distances.clamp(-limit, limit) + limit  # broadcasts to [..., queries, keys]

    # Both terms add up many values in one row, the key term in its backward pass. A GPU adds them one at a time, and
    # in half precision such a sum stalls.

    def scores(self, query: Tensor) -> Tensor:
        by_row = query @ self.table.to(query.dtype).T  # [..., queries, 2K + 1]
        exact = _at_least_float32(by_row) if by_row.requires_grad else by_row
        return exact.gather(-1, self.rows.expand(*query.shape[:-1], -1)).to(by_row.dtype)

    def values(self, weights: Tensor) -> Tensor:
        exact = _at_least_float32(weights)
        by_row = exact.new_zeros(*exact.shape[:-1], len(self.table)).scatter_add_(-1, self.rows.expand_as(exact), exact)
        return by_row.to(weights.dtype) @ self.table.to(weights.dtype)


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
