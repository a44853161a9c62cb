"""The fast gradient method: also train on word embeddings that are perturbed in the direction that raises the loss.

Each sequence follows its own gradient, as in Miyato et al. (2017). The usual shortcut, one step on the embedding table,
depends on which records share a device.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lit_s2s.nn.autocast import is_fp16_autocast, no_autocast
from lit_s2s.nn.network import Batch, Network
from lit_s2s.nn.packing import Packed
from lit_s2s.objectives.base import Objective, WrappingObjective


class Fgm(WrappingObjective):
    """``norm`` is the L2 norm of each sequence's perturbation."""

    def __init__(self, inner: Objective, norm: float) -> None:
        super().__init__(inner)
        self.norm = norm

    def forward(self, network: Network, batch: Batch) -> Tensor:
        def loss_with(perturbations: list[Tensor]) -> Tensor:
            inputs = [replace(p, embedding_perturbation=x) for p, x in zip(batch.inputs, perturbations, strict=True)]
            return self.inner(network, replace(batch, inputs=inputs))

        table = network.backbone.word_embeddings
        zeros = [table.new_zeros(len(packed.ids), table.shape[1], requires_grad=True) for packed in batch.inputs]
        clean = loss_with(zeros)
        if is_fp16_autocast(clean.device):  # parameters' gradients need the loss scale, which only the step's pass has
            attacked = loss_with(self._perturbations(torch.autograd.grad(clean, zeros, retain_graph=True), batch))
        else:
            # The step's own backward pass, which is the one that DDP sees, reuses these gradients of the clean loss.
            parameters = [leaf for leaf in _leaves(clean) if not any(leaf is x for x in zeros)]
            with no_autocast(clean.device):  # a user's objective may use part of the graph in both passes
                gradients = torch.autograd.grad(clean, zeros + parameters, retain_graph=True, materialize_grads=True)
            clean = clean.detach()  # this frees the activations
            attacked = loss_with(self._perturbations(gradients[: len(zeros)], batch))
            # Autograd runs the newest nodes first and frees each one's gradient, so a step holds one set of gradients.
            for parameter, gradient in zip(parameters, gradients[len(zeros) :], strict=True):
                clean = _WithGradient.apply(clean, parameter, gradient)
        mean = (clean + attacked) / 2
        return clean.detach() + (mean - mean.detach())  # the mean's gradient, with the clean loss as the logged value

    def _perturbations(self, gradients: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        return [self.norm * _normalized(*x) for x in zip(gradients, batch.inputs, strict=True)]


class _WithGradient(torch.autograd.Function):
    """``value``, whose gradient for ``parameter`` is given."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, parameter: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return value.view_as(value)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        return grad_output, ctx.saved_tensors[0] * grad_output, None


def _leaves(loss: Tensor) -> list[Tensor]:
    """What ``loss.backward()`` would give a gradient. A user's objective may train more than the network."""
    nodes, seen = [loss.grad_fn], set()
    for node in nodes:
        for child, _ in node.next_functions if node else ():
            if child not in seen:
                seen.add(child)
                nodes.append(child)
    return [node.variable for node in nodes if node and hasattr(node, "variable")]


def _normalized(gradient: Tensor, packed: Packed) -> Tensor:
    norms = packed.sequences.pad(gradient.square().sum(1)).sum(1).sqrt()  # [sequences]
    return (gradient / norms[packed.sequence_ids, None]).nan_to_num(0, 0, 0)
