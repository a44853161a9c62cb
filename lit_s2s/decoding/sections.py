"""Entities and triples in a very long document, found section by section so that memory does not grow with it.

The backbone's windows are the same as ever. The head reads a section of their hidden states with a margin on each side,
and a finding belongs to the section in which it starts.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_s2s.nn.network import Batch, Network
from lit_s2s.nn.packing import Ragged
from lit_s2s.processing.base import Example, Processor
from lit_s2s.processing.spans import SpanProcessor

SECTION = 4096  # units


def needs_sections(processor: Processor[Any], batch: Batch) -> bool:
    return isinstance(processor, SpanProcessor) and any(len(example.units) > SECTION for example in batch.examples)


def decode_in_sections(network: Network, processor: Any, batch: Batch) -> tuple[list[list[Any]], Tensor]:
    """What the head's ``decode`` gives; and, for labelled records, an estimate of its ``loss`` from the sections'."""
    states = _Rows(network.backbone.encode(packed) for packed in batch.inputs)
    outputs, loss, first_row = [], torch.zeros((), device=batch.output_index.mask.device), 0
    for example in batch.examples:
        findings = []
        for own, read, section in _sections(processor, example):
            hidden = states.take(first_row + read.start, first_row + read.stop)
            part = Batch((section,), [], Ragged.of([len(read)]), network.head.targets([section])).to(hidden.device)
            scores = network.score(hidden, part)
            found = (processor.shifted(finding, read.start) for finding in network.head.decode(scores, part)[0])
            findings += [finding for finding in found if processor.extent(finding).start in own]
            if example.target is not None:
                loss = loss + network.head.loss(scores, part) * len(own) / len(read)
        outputs.append(findings)
        first_row += len(example.units)
    return outputs, loss


def _sections(processor: SpanProcessor[Any], example: Example) -> Iterator[tuple[range, range, Example]]:
    """Each section's own units, those with its margins, and the latter as an example."""
    units, gold = range(len(example.units)), defaultdict(list)
    for finding in example.target or ():
        gold[processor.extent(finding).start].append(finding)
    for start in units[::SECTION]:
        read = units[max(start - processor.reach, 0) : start + SECTION + processor.reach]
        inside = (x for unit in read for x in gold.get(unit, ()) if processor.extent(x).stop <= read.stop)
        target = [processor.shifted(finding, -read.start) for finding in inside]
        section = replace(example, inputs=[], target=target, units=example.units[read.start : read.stop])
        yield units[start : start + SECTION], read, section


class _Rows:
    """Slices of several tensors laid end to end, which are computed when needed and dropped once passed."""

    def __init__(self, parts: Iterator[Tensor]) -> None:
        self._parts, self._held, self._first = parts, next(parts), 0

    def take(self, start: int, stop: int) -> Tensor:
        while self._first + len(self._held) < stop:
            self._held = torch.cat([self._held, next(self._parts)])
        self._held, self._first = self._held[start - self._first :], start
        return self._held[: stop - start]
