"""The CRF's sums for large tag sets, as matrix products, so that no length x tags x tags tensor exists.

Probabilities are relative to the likeliest tag. In float64 one that is less than e^-560 of that is rounded up.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_s2s.nn.autocast import no_autocast

MANY_TAGS = 64  # above this; for fewer, kernel launches cost more than the work, and sums stay in log space


def recursion(steps: Tensor, advance: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """As ``crf._recursion``. ``advance`` takes ``[tags, batch]`` scores, at most zero, through one transition."""
    messages, shifts = [torch.zeros_like(steps[0])], [torch.zeros_like(steps[0, 0])]
    for step in steps[:-1]:
        scores = messages[-1] + step
        shifts.append(scores.detach().amax(0))
        messages.append(advance(scores - shifts[-1]))
    return torch.stack(messages), torch.stack(shifts)


def summing(transitions: Tensor) -> Callable[[Tensor], Tensor]:
    """An ``advance`` whose batch has the chains in its first half, and the reversed chains in its second."""
    top = transitions.detach().amax()
    weights = _exp(transitions - top)
    both_ways = torch.stack([weights.T, weights])

    def advance(scores: Tensor) -> Tensor:
        halves = _exp(scores).unflatten(1, (2, -1)).transpose(0, 1)  # [2, tags, batch]
        return _product(both_ways, halves).log().transpose(0, 1).flatten(1).to(scores.dtype) + top

    return advance


def transition_counts(so_far: Tensor, transitions: Tensor, marginals: Tensor) -> Tensor:
    """How often each transition is expected, from ``[batch, length, tags]`` forward scores and weighted marginals."""
    weights = _exp(transitions - transitions.amax())
    before = _exp(so_far - so_far.amax(2, keepdim=True))[:, :-1].flatten(0, 1)
    after = marginals[:, 1:].flatten(0, 1) / _product(before, weights)
    with no_autocast(before.device):
        return (weights * (before.T @ after)).to(transitions.dtype)


def _exp(x: Tensor) -> Tensor:
    return x.to(torch.float32 if x.device.type == "mps" else torch.float64).exp()  # MPS has no float64


def _product(first: Tensor, second: Tensor) -> Tensor:
    """Never zero, so that its logarithm and its reciprocal are finite."""
    with no_autocast(first.device):
        return (first @ second).clamp(min=torch.finfo(first.dtype).tiny ** 0.8)
