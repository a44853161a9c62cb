"""Tasks that find spans in text of any length. The backbone reads windows, and the head reads the whole document."""

import re
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import le, lt
from typing import Any, NamedTuple

from lit_s2s.chinese import UNSPACED
from lit_s2s.errors import Notices
from lit_s2s.processing.base import Example, Processor, S, Tokens
from lit_s2s.tokenization.tokenizer import Tokenizer

MIN_SPAN_WIDTH = 32  # tokens
_SPACE = re.compile(r"\s")


class Unit(NamedTuple):
    """The smallest piece of text that can take a tag, and the token whose hidden state is tagged for it."""

    start: int
    end: int
    token: int


@dataclass
class Units(Sequence[Unit]):
    """A list for each field, which is far cheaper than an object for each token."""

    starts: list[int]
    ends: list[int]
    tokens: list[int]

    @classmethod
    def of(cls, units: Sequence[Unit]) -> "Units":
        return cls([unit.start for unit in units], [unit.end for unit in units], [unit.token for unit in units])

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: Any) -> Any:
        return (Units if isinstance(index, slice) else Unit)(self.starts[index], self.ends[index], self.tokens[index])

    def covering(self, start: int, end: int) -> range:
        """The units that touch the characters ``[start, end)``."""
        return range(bisect_right(self.ends, start), bisect_left(self.starts, end))


class Span(NamedTuple):
    start: int
    end: int  # in units, exclusive
    label: int
    score: float = 1.0


class SpanProcessor(Processor[S]):
    @property
    def tags_cls_and_sep(self) -> bool:
        """Whether the head also reads [CLS] and [SEP]."""
        return False

    @property
    def first_subword_only(self) -> bool:
        """Whether the head reads only the first token of each word, as transformers' examples train it."""
        return False

    @abstractmethod
    def target(self, record: Any, units: Units, notices: Notices) -> Any:
        """The part of a record's labels that can be learned, or None. Scores use all of the labels."""

    @property
    @abstractmethod
    def reach(self) -> int:
        """How many units on either side can matter to a finding: an entity or a triple."""

    @abstractmethod
    def extent(self, finding: Any) -> range:
        """From the first unit of a finding to its last. Targets and decoded outputs are lists of findings."""

    @abstractmethod
    def shifted(self, finding: Any, offset: int) -> Any: ...

    def examples(self, records: Sequence[Any], notices: Notices) -> list[Example]:
        encodings = self.tokenize([record.text for record in records], [record.place for record in records], notices)
        frame, examples = self.special_tokens, []
        for record, (ids, offsets) in zip(records, encodings, strict=True):
            units = find_units(text := record.text, offsets)
            if self.first_subword_only:
                units = merge_words(text, units)
            inputs = list(windows(ids, units.tokens, self.input_limit - len(frame[0]) - 1, frame))
            if self.tags_cls_and_sep:
                units = Units.of([Unit(0, 0, -1), *units, Unit(len(text), len(text), len(ids))])
                inputs[0] = inputs[0]._replace(output_positions=[0, *inputs[0].output_positions])
                inputs[-1] = Tokens(inputs[-1].ids, [*inputs[-1].output_positions, len(inputs[-1].ids) - 1])
            target = self.target(record, units, notices)
            examples.append(Example(record, inputs, target, 0 if target is None else len(units), units))
        return examples

    @property
    def expanded_notice(self) -> str:
        notice = "expanded to token boundaries"
        if self.tokenizer.splitter:
            return f"{notice}, which count as misses (a model of characters, such as model=bert, would find them)"
        return notice


def span_width(tokenizer: Tokenizer, mentions: set[str]) -> int:
    """A width for GlobalPointer that is enough for these texts."""
    return max(MIN_SPAN_WIDTH, *(len(tokenizer.encode(mention).ids) + 2 for mention in mentions))


def find_units(text: str, offsets: Sequence[tuple[int, int]]) -> Units:
    """Usually one for each token. Tokens that share a character, as bytes do, make one; white space makes none."""
    starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
    if not _SPACE.search(text) and all(map(lt, starts, ends)) and all(map(le, ends, starts[1:])):
        return Units(starts, ends, list(range(len(offsets))))
    units: list[Unit] = []
    for token, (start, end) in enumerate(offsets):
        piece = text[start:end]
        if piece.strip():
            start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
            while units and start < units[-1].end:
                earlier = units.pop()
                start, end = min(start, earlier.start), max(end, earlier.end)
            units.append(Unit(start, end, token))
    return Units.of(units)


def merge_words(text: str, units: Units) -> Units:
    """One unit for each word, with the word's first token. Chinese is not joined."""
    words: list[Unit] = []
    for unit in units:
        edge = text[unit.start - 1 : unit.start + 1]
        if words and words[-1].end == unit.start and edge.isalnum() and not UNSPACED.search(edge):
            words[-1] = words[-1]._replace(end=unit.end)
        else:
            words.append(unit)
    return Units.of(words)


def windows(
    ids: Sequence[int], outputs: Sequence[int], size: int, frame: tuple[list[int], list[int]]
) -> Iterator[Tokens]:
    """Windows of ``size`` tokens, each inside ``frame``, that overlap by a quarter.

    Each token in ``outputs`` is an output position of exactly one window: the one where it is furthest from an edge.
    Concatenated, the windows' outputs are the whole document, so no entity is split or found twice.
    """
    overlap, taken = size // 4, 0
    for start in range(0, max(len(ids) - overlap, 1), size - overlap):
        boundary = len(ids) if start + size >= len(ids) else start + size - overlap // 2
        first, taken = taken, bisect_left(outputs, boundary)
        positions = [token - start + len(frame[0]) for token in outputs[first:taken]]
        yield Tokens([*frame[0], *ids[start : start + size], *frame[1]], positions)
