"""Cross-entropy over a vocabulary that never holds a whole batch's logits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from lit_s2s.nn.kernels import linear

_CHUNK_LOGITS = 1 << 24
_LEAST_ROWS = 128  # with fewer, reading the output layer costs more than multiplying by it


class OutputLayer(NamedTuple):
    weight: Tensor  # [vocabulary, features]
    bias: Tensor | None
    finish: Callable[[Tensor], Tensor] = lambda logits: logits  # some models scale or cap their logits

    def logits(self, features: Tensor) -> Tensor:
        return self.finish(linear(features, self.weight, self.bias))

    def loss_sum(self, features: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        chunks, losses_of = self._in_chunks(labels, smoothing)
        if len(chunks) == 1 or not torch.is_grad_enabled():
            return self.token_losses(features, labels, smoothing).sum()
        device_type = features.device.type
        if not (torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type) == torch.float16):
            return _ChunkedLoss.apply(features, self.weight, self.bias, chunks, losses_of)

        # In fp16 a gradient stays in range only under the loss scale, which the forward pass does not know.
        def chunk_loss(rows: slice, part: Tensor) -> Tensor:
            return losses_of(linear(part, self.weight, self.bias), rows).sum()

        return torch.stack([checkpoint(chunk_loss, rows, features[rows], use_reentrant=False) for rows in chunks]).sum()

    def token_losses(self, features: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        chunks, losses_of = self._in_chunks(labels, smoothing)
        return torch.cat([losses_of(linear(features[rows], self.weight, self.bias), rows) for rows in chunks])

    def _in_chunks(self, labels: Tensor, smoothing: float) -> tuple[list[slice], Callable[[Tensor, slice], Tensor]]:
        def losses_of(logits: Tensor, rows: slice) -> Tensor:
            logits = self.finish(logits.to(torch.promote_types(logits.dtype, torch.float32)))
            return F.cross_entropy(logits, labels[rows], reduction="none", label_smoothing=smoothing)

        step = max(_CHUNK_LOGITS // len(self.weight), _LEAST_ROWS)
        return [slice(start, start + step) for start in range(0, max(len(labels), 1), step)], losses_of


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradients as it goes, so that its logits are neither kept nor computed twice."""

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        chunks: list[slice],
        losses_of: Callable[[Tensor, slice], Tensor],
    ) -> Tensor:
        _, wants_weight, wants_bias, *_ = context.needs_input_grad
        by_features = torch.empty_like(features)
        by_weight = torch.zeros_like(weight) if wants_weight else None
        by_bias = torch.zeros_like(bias) if bias is not None and wants_bias else None
        losses = []
        for rows in chunks:
            logits = linear(features[rows], weight, bias).requires_grad_()  # [rows, vocabulary]
            with torch.enable_grad():
                loss = losses_of(logits, rows).sum()
            (slope,) = torch.autograd.grad(loss, logits)
            losses.append(loss.detach())
            by_features[rows] = slope @ weight
            if by_weight is not None:
                by_weight += slope.T @ features[rows]
            if by_bias is not None:
                by_bias += slope.sum(0)
        context.save_for_backward(by_features, by_weight, by_bias)
        return torch.stack(losses).sum()

    @staticmethod
    @once_differentiable
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else gradient * scale for gradient in context.saved_tensors), None, None
