"""The CRF alone, and the matrix products that bound a training step."""

from collections.abc import Callable
from typing import Any

import torch
import torchcrf
from torch import Tensor

from benchmarks import inputs as i
from benchmarks.worker import Bench
from lit_s2s.nn.crf import CRF
from lit_s2s.nn.kernels import linear


def _crf(bench: Bench, crf: Any, work: Callable[[Tensor, Tensor, Tensor], object]) -> None:
    """Batches with the lengths and tags of People's Daily."""
    crf.to(bench.device)
    batches = []
    for records in i.in_turn(i.sentences(bench), i.NER_BATCH, 40, 0):
        rows = [torch.tensor(i.tagged(r, [(n, n + 1) for n in range(len(r.text))])) for r in records]
        tags = torch.nn.utils.rnn.pad_sequence(rows, True, -1).to(bench.device)
        emissions = torch.randn(*tags.shape, len(i.TAGS), device=bench.device, requires_grad=True)
        batches.append((emissions, tags.clamp(min=0), tags >= 0, sum(map(len, rows))))

    def step(batch: Any) -> int:
        work(*batch[:3])
        return batch[3]

    bench.repeat(step, batches[0], lambda number: batches)


def our_loss(bench: Bench) -> None:
    _crf(bench, crf := CRF(i.TAGS), lambda emissions, tags, mask: crf(emissions, tags, mask).sum().backward())


def their_loss(bench: Bench) -> None:
    _crf(
        bench,
        crf := torchcrf.CRF(len(i.TAGS), True),
        lambda emissions, tags, mask: crf(emissions, tags, mask).backward(),
    )


@torch.no_grad()
def our_decoding(bench: Bench) -> None:
    _crf(bench, crf := CRF(i.TAGS), lambda emissions, tags, mask: crf.decode(emissions, mask).tolist())


@torch.no_grad()
def their_decoding(bench: Bench) -> None:
    _crf(bench, crf := torchcrf.CRF(len(i.TAGS), True), lambda emissions, tags, mask: crf.decode(emissions, mask))


def matrix_products(bench: Bench, precision: str | None = None) -> None:
    """The three products of each linear layer in twelve layers, for 1,536 tokens, and nothing else."""
    dtype = torch.float32 if (precision or bench.precision) == "32-true" else torch.bfloat16
    layers = [
        [torch.randn(shape, dtype=dtype, device=bench.device) for shape in ((1536, a), (b, a), (1536, b))]
        for a, b in ((768, 2304), (768, 768), (768, 3072), (3072, 768))
    ]

    def step(depth: int) -> float:
        for x, weight, grad_output in layers * depth:
            linear(x, weight, None), grad_output @ weight, grad_output.T @ x
        return 1536 * depth / 12

    bench.repeat(step, 1, lambda number: [12] * i.NER_STEPS * bench.work)


def matrix_products_float32(bench: Bench) -> None:
    matrix_products(bench, "32-true")
