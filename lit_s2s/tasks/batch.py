"""What flows between a record and a loss: examples, batches and outputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from lit_s2s.nn.packing import Movable, Packed

OUTPUTS = ("loss", "logits", "last_hidden_state", "hidden_states")
PASS_TOKENS = 16_384  # the most that go through the encoder at once


@dataclass
class Example:
    """A tokenized record."""

    record: Any  # the task's kind of Record, or None for a block of a corpus
    tokens: int  # how many go through the encoder
    count: int  # how many the loss sums over


E = TypeVar("E", bound=Example)


@dataclass
class Batch(Movable, Generic[E]):
    examples: tuple[E, ...]
    inputs: list[Packed]  # one for each pass through the encoder
    # Our loaders set these. With any other loader the loss is this batch's own mean.
    scale: float | Tensor | None = None  # turns this batch's loss sum into its share of the optimizer step's mean
    step_tokens: int = 0  # over all devices
    seed: int | None = None  # for dropout, from the batch's place in the run
    filler: bool = False  # it only keeps an idle rank in step, and counts for nothing

    @property
    def records(self) -> list[Any]:
        return [example.record for example in self.examples]

    @property
    def count(self) -> int:
        return sum(example.count for example in self.examples)


class Outputs(dict[str, Any]):
    """The outputs that were asked for, by key or attribute. As attributes, the others are None."""

    def __getattr__(self, name: str) -> Any:
        if name not in OUTPUTS:
            raise AttributeError(name)
        return self.get(name)


def runs(lengths: Iterable[int], size: int, most: float = PASS_TOKENS) -> Iterator[slice]:
    """Cut a sequence into runs of at most ``size`` items and, unless one item is longer, ``most`` tokens."""
    start = tokens = 0
    index = -1
    for index, length in enumerate(lengths):
        if index - start == size or (index > start and tokens + length > most):
            yield slice(start, index)
            start, tokens = index, 0
        tokens += length
    if index >= 0:
        yield slice(start, index + 1)
