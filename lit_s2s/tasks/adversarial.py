"""FGM: train also on word vectors that were pushed the way that raises the loss most.

Each sequence is pushed along its own gradient, as in Miyato et al. (2017). The usual shortcut, one step on the
embedding table, depends on which records share a device.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_s2s.nn.packing import Packed
from lit_s2s.tasks.batch import Batch


def with_adversary(
    loss_of: Callable[[Any], Tensor], batch: Batch[Any], word_vectors: Tensor, length: float
) -> tuple[Tensor, Tensor]:
    """The loss of the batch as it is, and after a step of the given length for each sequence."""

    def nudged(nudges: list[Tensor]) -> Tensor:
        return loss_of(replace(batch, inputs=[replace(p, nudge=n) for p, n in zip(batch.inputs, nudges, strict=True)]))

    probes = [word_vectors.new_zeros(len(p.ids), word_vectors.shape[1], requires_grad=True) for p in batch.inputs]
    clean = nudged(probes)
    gradients = torch.autograd.grad(clean, probes, retain_graph=True)  # reaches no parameter, so DDP sees nothing
    return clean, nudged([length * _unit(g, packed) for g, packed in zip(gradients, batch.inputs, strict=True)])


def _unit(gradient: Tensor, packed: Packed) -> Tensor:
    norms = packed.sequences.pad(gradient.square().sum(1)).sum(1).sqrt()  # [sequences]
    return (gradient / norms[packed.owners, None]).nan_to_num(0, 0, 0)
