"""KL(p, q) + KL(q, p) from logits, summed over all rows. It equals the sum of (p - q) (log p - log q)."""

from torch import Tensor


def softmax_divergence(first: Tensor, second: Tensor) -> Tensor:
    """The last dimension is one distribution. Its normalizer cancels, because p - q sums to zero."""
    return ((first.softmax(-1) - second.softmax(-1)) * (first - second)).sum()


def sigmoid_divergence(first: Tensor, second: Tensor) -> Tensor:
    """Each logit is a yes or no of its own."""
    return ((first.sigmoid() - second.sigmoid()) * (first - second)).sum()
