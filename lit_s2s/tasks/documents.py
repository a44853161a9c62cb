"""Tasks that find spans in text of any length: the encoder reads windows, and the head the whole document."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from torch import Tensor

from lit_s2s.errors import Notices
from lit_s2s.nn.entity_heads import Span
from lit_s2s.nn.packing import Ragged, Tokens
from lit_s2s.tasks.alignment import Unit, find_units, merge_words, windows
from lit_s2s.tasks.batch import Batch, Example
from lit_s2s.tasks.labelled import LabelledModule
from lit_s2s.tasks.model import R


@dataclass
class DocumentExample(Example):
    units: list[Unit]
    windows: list[Tokens]
    spans: list[Span] | None  # what the head is to learn, in units


@dataclass(kw_only=True)
class DocumentBatch(Batch[DocumentExample]):
    documents: Ragged
    groups: list[Ragged]
    targets: Any


class DocumentModule(LabelledModule[R, DocumentExample, DocumentBatch]):
    """Its head has ``targets``, ``forward`` and ``loss``, as those in ``nn.entity_heads`` do."""

    reads_frame = False  # whether the head sees [CLS] and [SEP] too
    tags_words = False  # whether it sees only the first token of each word, as transformers' examples train it

    @abstractmethod
    def gold_spans(self, record: R, units: Sequence[Unit], notices: Notices) -> list[Span] | None:
        """What can be learned of a record; None if it has no labels. Scores use the record, so the rest is missed."""

    def to_examples(self, records: Sequence[R], notices: Notices) -> list[DocumentExample]:
        texts = [record.inputs[0] for record in records]
        encodings = self.tokenize(texts, [record.place for record in records], notices)
        frame, examples = self.prompt_frame(), []
        for record, text, (ids, offsets) in zip(records, texts, encodings, strict=True):
            units = find_units(text, offsets)
            if self.tags_words:
                units = merge_words(text, units)
            parts = list(windows(ids, units, self.input_limit - len(frame[0]) - 1, frame))
            if self.reads_frame:
                units = [Unit(0, 0, -1), *units, Unit(len(text), len(text), len(ids))]
                parts[0] = parts[0]._replace(wanted=[0, *parts[0].wanted])
                parts[-1] = parts[-1]._replace(wanted=[*parts[-1].wanted, len(parts[-1].ids) - 1])
            spans, tokens = self.gold_spans(record, units, notices), sum(len(part.ids) for part in parts)
            examples.append(DocumentExample(record, tokens, 0 if spans is None else len(units), units, parts, spans))
        return examples

    def to_batch(self, examples: Sequence[DocumentExample]) -> DocumentBatch:
        inputs = self.passes([part for example in examples for part in example.windows])
        lengths = [len(example.units) for example in examples]
        spans = [
            Span(span.start + offset, span.end + offset, span.label)
            for example, offset in zip(examples, accumulate(lengths, initial=0), strict=False)
            for span in example.spans or ()
        ]
        targets = None if examples[0].spans is None else self.head.targets(spans, sum(lengths))
        return DocumentBatch(
            tuple(examples), inputs, documents=Ragged.of(lengths), groups=Ragged.groups(lengths), targets=targets
        )

    def loss_sum(self, hidden: Tensor, batch: DocumentBatch) -> Tensor:
        return self.head.loss(self.head(self.dropped(hidden), batch.documents), batch.targets, batch.groups)

    @property
    def moved_to_token_edges(self) -> str:
        notice = "moved to the edges of the tokens that they touch"
        if self.tokenizer.splitter:
            return f"{notice}, which count as misses (a model of characters, such as model=bert, would find them)"
        return notice

    def longest_mention(self, mentions: Sequence[str]) -> int:
        """A width for GlobalPointer that is enough for these texts."""
        return max(32, *(len(encoding.ids) + 2 for encoding in self.tokenizer.encode_batch(mentions)))
