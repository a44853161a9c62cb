"""The fast gradient method: also train on word embeddings that are perturbed in the direction that raises the loss.

Each sequence follows its own gradient, as in Miyato et al. (2017). The usual shortcut, one step on the embedding table,
depends on which records share a device.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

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
        clean, gradients = _backward_once(loss_with(zeros), zeros)
        mean = (clean + loss_with([self.norm * _normalized(*x) for x in zip(gradients, batch.inputs, strict=True)])) / 2
        return clean.detach() + (mean - mean.detach())  # the mean's gradient, with the clean loss as the logged value


def _backward_once(loss: Tensor, inputs: list[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    """A loss with the same value and the same gradient for each parameter, and the gradients of ``inputs``.

    The new loss is linear in the parameters. So the step's own backward pass, which is the one that DDP sees, need not
    go through the network again, and the activations are freed.
    """
    if is_fp16_autocast(loss.device):  # the parameters' gradients need the loss scale, which only the step's pass has
        return loss, torch.autograd.grad(loss, inputs, retain_graph=True)
    parameters = [leaf for leaf in _leaves(loss) if not any(leaf is x for x in inputs)]
    with no_autocast(loss.device):
        gradients = torch.autograd.grad(loss, [*inputs, *parameters], retain_graph=True, materialize_grads=True)
        terms = [p.flatten() @ g.flatten() for p, g in zip(parameters, gradients[len(inputs) :], strict=True)]
        surrogate = torch.stack(terms).sum()
    return loss.detach() + (surrogate - surrogate.detach()), gradients[: len(inputs)]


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
