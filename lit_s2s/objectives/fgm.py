"""The fast gradient method: also train on word embeddings that are perturbed in the direction that raises the loss.

Each sequence follows its own gradient, as in Miyato et al. (2017). The usual shortcut, one step on the embedding table,
depends on which records share a device.
"""

from dataclasses import replace

import torch
from torch import Tensor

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
        gradients = torch.autograd.grad(clean, zeros, retain_graph=True)  # reaches no parameter, so DDP sees nothing
        mean = (clean + loss_with([self.norm * _normalized(*x) for x in zip(gradients, batch.inputs, strict=True)])) / 2
        return clean.detach() + (mean - mean.detach())  # the mean's gradient, with the clean loss as the logged value


def _normalized(gradient: Tensor, packed: Packed) -> Tensor:
    norms = packed.sequences.pad(gradient.square().sum(1)).sum(1).sqrt()  # [sequences]
    return (gradient / norms[packed.sequence_ids, None]).nan_to_num(0, 0, 0)
