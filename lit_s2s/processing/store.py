"""The examples of a data set, tokenized in chunks and held in one flat array."""

import pickle
from array import array
from collections.abc import Sequence
from typing import Any

from lit_s2s.data.batching import chunks
from lit_s2s.errors import Notices
from lit_s2s.processing.base import Example, Processor, Tokens
from lit_s2s.progress import Bar


class ExampleStore(Sequence[Example]):
    """A token takes a few bytes here, and a few hundred as Python objects. Each example is rebuilt when it is read."""

    def __init__(self, processor: Processor[Any], records: Sequence[Any], notices: Notices) -> None:
        self.records, self.lengths = records, array("i")  # in tokens
        self._bytes, self._starts = bytearray(), array("q", [0])
        with Bar(desc="tokenizing", total=len(records), unit=" records", delay=1) as bar:
            for chunk in chunks(records):
                for example in processor.examples(chunk, notices):
                    inputs = list(map(tuple, example.inputs))
                    self._bytes += pickle.dumps((inputs, example.target, example.count, example.units))
                    self._starts.append(len(self._bytes))
                    self.lengths.append(example.tokens)
                bar.update(len(chunk))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index := range(len(self))[index], range):
            return [self[number] for number in index]
        inputs, *rest = pickle.loads(self._bytes[self._starts[index] : self._starts[index + 1]])
        return Example(self.records[index], [Tokens(*x) for x in inputs], *rest)
