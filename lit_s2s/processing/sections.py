"""Entities and triples in a very long document, found section by section so that memory does not grow with it.

The backbone's windows are the same as ever. The head reads a section of their hidden states with a margin on each side,
and a finding belongs to the section in which it starts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lit_s2s.processing.base import Example, Processor
from lit_s2s.processing.spans import SpanProcessor

SECTION = 4096  # units


class Section(NamedTuple):
    own: range  # its units in the document
    read: range  # the same, with its margins
    example: Example  # of the units that are read


class Rows:
    """Slices of several arrays or tensors laid end to end, which are computed when needed and dropped once passed."""

    def __init__(self, parts: Iterator[Any], concatenate: Callable[[list[Any]], Any]) -> None:
        self._parts, self._concatenate, self._held, self._first = parts, concatenate, next(parts), 0

    def take(self, start: int, stop: int) -> Any:
        while self._first + len(self._held) < stop:
            self._held = self._concatenate([self._held, next(self._parts)])
        self._held, self._first = self._held[start - self._first :], start
        return self._held[: stop - start]


def needs_sections(processor: Processor[Any], examples: Sequence[Example]) -> bool:
    return isinstance(processor, SpanProcessor) and any(len(example.units) > SECTION for example in examples)


def find_in_sections(
    processor: Any, examples: Sequence[Example], states: Rows, decode: Callable[[Any, Section], list[Any]]
) -> list[list[Any]]:
    """Each example's findings. ``states`` has a row for each unit, and ``decode`` is given those of a section."""
    outputs, first_row = [], 0
    for example in examples:
        findings = []
        for section in _sections(processor, example):
            rows = states.take(first_row + section.read.start, first_row + section.read.stop)
            found = (processor.shifted(finding, section.read.start) for finding in decode(rows, section))
            findings += [finding for finding in found if processor.extent(finding).start in section.own]
        outputs.append(findings)
        first_row += len(example.units)
    return outputs


def _sections(processor: SpanProcessor[Any], example: Example) -> Iterator[Section]:
    units, gold = range(len(example.units)), defaultdict(list)
    for finding in example.target or ():
        gold[processor.extent(finding).start].append(finding)
    for start in units[::SECTION]:
        read = units[max(start - processor.reach, 0) : start + SECTION + processor.reach]
        inside = (x for unit in read for x in gold.get(unit, ()) if processor.extent(x).stop <= read.stop)
        target = None if example.target is None else [processor.shifted(finding, -read.start) for finding in inside]
        part = replace(example, inputs=[], target=target, units=example.units[read.start : read.stop])
        yield Section(units[start : start + SECTION], read, part)
