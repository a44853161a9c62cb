"""A loss over the pairs of a whole optimizer step, on any split over devices and accumulation.

It is a gradient cache (Gao et al., 2021). The vectors of all micro-batches are computed without a graph and gathered,
which gives the loss and its gradient for each vector. Each micro-batch then runs again with the same dropout, and
back-propagates its own part of that gradient. A rank with a single micro-batch needs no pass without a graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from lit_s2s.distributed import all_gather_objects, is_distributed
from lit_s2s.nn.heads.embed import VectorHead
from lit_s2s.nn.network import Batch, Network
from lit_s2s.nn.packing import Movable
from lit_s2s.objectives.base import Objective


@dataclass
class _Pairs(Movable):
    """Those of one micro-batch."""

    vectors: Tensor
    text_ids: Tensor
    labels: Tensor
    count: int


class Contrastive(Objective):
    def __init__(self) -> None:
        super().__init__()
        self._step: list[Batch] = []  # this rank's micro-batches
        self._grad_outputs: list[Tensor] = []  # for the vectors of each
        self._mean_loss = torch.zeros(())

    def begin_step(self, network: Network, micro_batches: Sequence[Batch]) -> None:
        self._step, self._grad_outputs = list(micro_batches), []
        if len(micro_batches) == 1:
            return
        head, device, vectors = cast(VectorHead, network.head), network.backbone.word_embeddings.device, []
        with torch.no_grad():
            for batch in micro_batches:
                torch.manual_seed(batch.seed)
                vectors.append(head.vectors(network(batch.to(device))))
        torch.clear_autocast_cache()  # it holds casts of the weights that have no graph
        torch.manual_seed(micro_batches[0].seed)  # the task seeds the others when their turn comes
        self._cache_gradients(head, vectors)

    def forward(self, network: Network, batch: Batch) -> Tensor:
        head, scores = cast(VectorHead, network.head), network(batch)
        vectors = head.vectors(scores)
        if not any(batch.examples is own.examples for own in self._step):  # called outside a training step
            return head.loss(scores, batch)
        if not self._grad_outputs:
            self._cache_gradients(head, [vectors.detach()])
        index = next(n for n, own in enumerate(self._step) if batch.examples is own.examples)
        surrogate = (vectors * self._grad_outputs[index]).sum()
        # The value is this micro-batch's share of the loss, and the gradient is the surrogate's.
        return head.record_loss(scores, batch) + batch.count * self._mean_loss + (surrogate - surrogate.detach())

    def _cache_gradients(self, head: VectorHead, vectors: list[Tensor]) -> None:
        batches = list(zip(self._step, vectors, strict=True))
        own = [_Pairs(x, b.targets.text_ids, b.targets.labels, b.count) for b, x in batches if not b.filler]
        parts, first = own, 0  # all ranks' parts, and the first of this rank's
        if is_distributed():  # shares are uneven, so this goes through the host
            ranks = all_gather_objects([part.to("cpu") for part in own])
            parts = [part for rank in ranks for part in rank]
            first = sum(map(len, ranks[: torch.distributed.get_rank()]))
        parts = [part.to(vectors[0].device) for part in parts]
        all_vectors = torch.cat([part.vectors for part in parts]).requires_grad_()
        text_ids, labels = torch.cat([part.text_ids for part in parts]), torch.cat([part.labels for part in parts])
        loss, count = head.exact_pair_loss(all_vectors, text_ids, labels), sum(part.count for part in parts)
        (gradient,) = torch.autograd.grad(loss * count, all_vectors)  # the task divides by the count
        shares = iter(gradient.split([len(part.vectors) for part in parts])[first:])
        self._grad_outputs = [torch.zeros_like(x) if batch.filler else next(shares) for batch, x in batches]
        self._mean_loss = loss.detach()
