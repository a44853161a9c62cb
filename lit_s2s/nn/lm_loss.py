"""Cross-entropy over a vocabulary that never holds a whole batch's logits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from lit_s2s.nn.autocast import is_fp16_autocast
from lit_s2s.nn.divergence import softmax_divergence
from lit_s2s.nn.kernels import linear

_CHUNK_LOGITS = 1 << 24
_MIN_ROWS = 128  # with fewer, reading the output layer costs more than multiplying by it


class OutputLayer(NamedTuple):
    weight: Tensor  # [vocabulary, features]
    bias: Tensor | None
    transform: Callable[[Tensor], Tensor] = lambda logits: logits  # some models scale or cap their logits
    prepacked: Callable[[Tensor], Tensor] | None = None  # in inference, it takes the place of the weight and bias

    def logits(self, features: Tensor) -> Tensor:
        return self.transform(self._project(features))

    def loss_sum(self, features: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        chunks, losses_of = self._in_chunks(labels, smoothing)
        if len(chunks) == 1 or not torch.is_grad_enabled():
            return self.token_losses(features, labels, smoothing).sum()
        if not is_fp16_autocast(features.device):
            return _ChunkedLoss.apply(features, self.weight, self.bias, chunks, losses_of)

        def chunk_loss(rows: slice, part: Tensor) -> Tensor:
            return losses_of(linear(part, self.weight, self.bias), rows).sum()

        return torch.stack([checkpoint(chunk_loss, rows, features[rows], use_reentrant=False) for rows in chunks]).sum()

    def token_losses(self, features: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        chunks, losses_of = self._in_chunks(labels, smoothing)
        return torch.cat([losses_of(self._project(features[rows]), rows) for rows in chunks])

    def divergence(self, first: Tensor, second: Tensor, second_layer: "OutputLayer | None" = None) -> Tensor:
        """Between two passes' features. With several chunks, their logits are recomputed in the backward pass."""

        def of_chunk(*features: Tensor) -> Tensor:
            pairs = zip((self, second_layer or self), features, strict=True)
            return softmax_divergence(*(layer.at_full_precision(linear(x, *layer[:2])) for layer, x in pairs))

        if len(chunks := self._chunks(len(first))) == 1:
            return of_chunk(first, second)
        return torch.stack([checkpoint(of_chunk, first[x], second[x], use_reentrant=False) for x in chunks]).sum()

    def _project(self, features: Tensor) -> Tensor:
        return self.prepacked(features) if self.prepacked else linear(features, self.weight, self.bias)

    def _in_chunks(self, labels: Tensor, smoothing: float) -> tuple[list[slice], Callable[[Tensor, slice], Tensor]]:
        def losses_of(logits: Tensor, rows: slice) -> Tensor:
            logits = self.at_full_precision(logits)
            return F.cross_entropy(logits, labels[rows], reduction="none", label_smoothing=smoothing)

        return self._chunks(len(labels)), losses_of

    def _chunks(self, rows: int) -> list[slice]:
        step = max(_CHUNK_LOGITS // len(self.weight), _MIN_ROWS)
        return [slice(start, start + step) for start in range(0, max(rows, 1), step)]

    def at_full_precision(self, logits: Tensor) -> Tensor:
        return self.transform(logits.to(torch.promote_types(logits.dtype, torch.float32)))


class _ChunkedLoss(torch.autograd.Function):
    """Computes each chunk's gradients in the forward pass, so that its logits are neither stored nor recomputed."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        chunks: list[slice],
        losses_of: Callable[[Tensor, slice], Tensor],
    ) -> Tensor:
        _, needs_weight, needs_bias, *_ = ctx.needs_input_grad
        grad_features = torch.empty_like(features)
        grad_weight = torch.zeros_like(weight) if needs_weight else None
        grad_bias = torch.zeros_like(bias) if bias is not None and needs_bias else None
        losses = []
        for rows in chunks:
            logits = linear(features[rows], weight, bias).requires_grad_()  # [rows, vocabulary]
            with torch.enable_grad():
                loss = losses_of(logits, rows).sum()
            (grad_logits,) = torch.autograd.grad(loss, logits)
            losses.append(loss.detach())
            grad_features[rows] = grad_logits @ weight
            if grad_weight is not None:
                grad_weight += grad_logits.T @ features[rows]
            if grad_bias is not None:
                grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return torch.stack(losses).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else gradient * grad_output for gradient in ctx.saved_tensors), None, None
