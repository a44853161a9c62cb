"""Entities in text of any length, with offsets into that text."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

from torch import Tensor

from lit_s2s.data.ner import Document
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.metrics.entities import EntityScores, TokenF1
from lit_s2s.nn.entity_heads import PointerHead, Span, TagHead
from lit_s2s.nn.kernels import dropout
from lit_s2s.nn.packing import Ragged, Tokens
from lit_s2s.optim.adamw import Rated
from lit_s2s.settings import check_arguments, check_range
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.alignment import Unit, covering, find_units, windows
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.batch import Batch, Example


@dataclass
class DocumentExample(Example):
    record: Document
    units: list[Unit]
    windows: list[Tokens]
    spans: list[Span]  # the gold entities that the head can learn, in units


@dataclass(kw_only=True)
class DocumentBatch(Batch[DocumentExample]):
    documents: Ragged
    groups: list[Ragged]
    targets: Tensor | None


class NerModule(TaskModule[Document, DocumentExample, DocumentBatch]):
    """Entity recognition on any encoder. ``TextModel`` has the shared arguments; ``max_length`` is a window's.

    Args:
        head: "global_pointer" also finds entities that overlap.
        labels: The entity types; by default, those in the training data.
        crf_lr: The rate of the CRF's transitions, which must move much further than any encoder weight.
        max_entity_length: The longest span that GlobalPointer scores, in tokens; by default, enough for the
            training data and at least 32.
    """

    record_type = Document
    metric_names = ("f1", "precision", "recall", "token_f1")
    families = ("bert", "encoder")

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None,
        *,
        head: Literal["crf", "softmax", "global_pointer"] = "crf",
        labels: list[str] | None = None,
        crf_lr: float = 2e-2,
        max_entity_length: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, **shared)
        check_arguments(NerModule, {"head": head}, "task")
        check_range("task.crf_lr", crf_lr, 0)
        check_range("task.max_entity_length", max_entity_length, 1)
        self.head_name = head
        self.labels = [str(label) for label in labels or ()]
        self.crf_lr = crf_lr
        self.max_entity_length = max_entity_length

    def adapt(self, records: Sequence[Document]) -> None:
        super().adapt(records)
        entities = [(entity, record) for record in records for entity in record.entities or ()]
        if not entities:
            raise InputError("the training data has no entities. Check it with lit-s2s inspect.", records[0].place.file)
        self.labels = self.labels or sorted({entity.label for entity, _ in entities})
        for entity, record in entities:
            if entity.label not in self.labels:
                raise InputError(
                    f"the type {entity.label} is not among this model's labels. "
                    "Start a new task with it as the pretrained model, and leave task.labels out.",
                    record.place,
                )
        if self.head_name == "global_pointer" and self.max_entity_length is None:
            mentions = self.tokenizer.encode_batch([record.text[e.start : e.end] for e, record in entities])
            self.max_entity_length = max(32, *(len(mention.ids) + 2 for mention in mentions))

    def build_head(self, source: Pretrained | None) -> None:
        saved = source.stored if source and source.is_ours and source.stored["task"] == "ner" else {}
        goes_on = saved.get("head") == self.head_name and set(self.labels) <= set(saved["labels"])
        if goes_on:
            self.labels = saved["labels"]
            self.max_entity_length = self.max_entity_length or saved["max_entity_length"]
        elif saved:
            log.warning("The pretrained model has another head or other labels, so a new head starts from scratch.")
        if not self.labels:
            raise InputError("The labels come from the training data. Fit with a TextDataModule, or give labels=[...].")
        size, count = self.backbone.hidden_size, len(self.labels)
        self.head: TagHead | PointerHead
        if self.head_name == "global_pointer":
            self.head = PointerHead(size, count, self.max_entity_length or 32)
        else:
            self.head = TagHead(size, count, chain=self.head_name == "crf")
        if source and goes_on:
            source.weights.fill(self.head, "head")
        self.head_dropout: float = self.backbone.settings().get("hidden_dropout_prob", 0.0)
        self.entity_scores, self.token_f1 = EntityScores(self.labels), TokenF1()

    def head_rates(self) -> list[Rated]:
        rate = max(1e-3, self.optim.lr) if self.optim.head_lr is None else self.optim.head_lr
        return [
            (part.parameters(), self.crf_lr if name == "crf" else rate) for name, part in self.head.named_children()
        ]

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {
            "head": self.head_name,
            "labels": self.labels,
            "crf_lr": self.crf_lr,
            "max_entity_length": self.max_entity_length,
        }

    def to_examples(self, records: Sequence[Document], notices: Notices) -> list[DocumentExample]:
        encodings = self.tokenize([r.text for r in records], [r.place for r in records], notices)
        frame, examples = self.prompt_frame(), []
        for record, (ids, offsets) in zip(records, encodings, strict=True):
            units = find_units(record.text, offsets)
            parts = list(windows(ids, units, self.input_limit - len(frame[0]) - 1, frame))
            tokens, count = sum(len(part.ids) for part in parts), 0 if record.entities is None else len(units)
            examples.append(DocumentExample(record, tokens, count, units, parts, self._spans(record, units, notices)))
        return examples

    def _spans(self, record: Document, units: Sequence[Unit], notices: Notices) -> list[Span]:
        """What is learned of each gold entity. Scores use the entities themselves, so a loss here is a miss there."""
        spans: list[Span] = []
        taken: set[int] = set()
        for start, end, label in sorted(record.entities or (), key=lambda entity: entity.start - entity.end):
            cover = covering(units, start, end)
            if label not in self.labels:
                notices.add("entities of a type that the model does not have, which count as misses", record.place)
            elif not cover:
                notices.add("entities with no token in them, which count as misses", record.place)
            elif isinstance(self.head, PointerHead) and len(cover) > self.head.width:
                notices.add("entities longer than task.max_entity_length, which count as misses", record.place)
            elif isinstance(self.head, TagHead) and not taken.isdisjoint(cover):
                notices.add("entities not learned for overlapping a longer one (see task.head)", record.place)
            else:
                exact = (units[cover[0]].start, units[cover[-1]].end) == (start, end)
                notices.add("entities moved to the edges of the tokens that they touch", record.place, not exact)
                spans.append(Span(cover.start, cover.stop, self.labels.index(label)))
                taken.update(cover)
        return spans

    def to_batch(self, examples: Sequence[DocumentExample]) -> DocumentBatch:
        inputs = self.passes([part for example in examples for part in example.windows])
        lengths = [len(example.units) for example in examples]
        spans = [
            Span(span.start + offset, span.end + offset, span.label)
            for example, offset in zip(examples, accumulate(lengths, initial=0), strict=False)
            for span in example.spans
        ]
        targets = None if examples[0].record.entities is None else self.head.targets(spans, sum(lengths))
        return DocumentBatch(
            tuple(examples), inputs, documents=Ragged.of(lengths), groups=Ragged.groups(lengths), targets=targets
        )

    def loss_sum(self, hidden: Tensor, batch: DocumentBatch) -> Tensor:
        assert batch.targets is not None
        scores = self.head(dropout(hidden, self.head_dropout * self.training), batch.documents)
        return self.head.loss(scores, batch.targets, batch.groups)

    def logits(self, hidden: Tensor, batch: DocumentBatch) -> Tensor:
        """``[records, tokens, tags]``, or ``[records, tokens, span length, labels]`` from GlobalPointer."""
        return batch.documents.pad(self.head(hidden, batch.documents))

    def predict_batch(self, batch: DocumentBatch) -> list[dict[str, Any]]:
        predictions = []
        for example, entities in zip(batch.examples, self._find(self.encode(batch), batch), strict=True):
            text = example.record.text
            found = [
                {"start": start, "end": end, "label": label, "text": text[start:end], "score": round(score, 4)}
                for (start, end, label), score in entities.items()
            ]
            predictions.append({"text": text, "entities": found})
        return predictions

    def update_scores(self, hidden: Tensor, batch: DocumentBatch) -> None:
        predicted = [list(entities) for entities in self._find(hidden, batch)]
        gold = [example.record.entities or [] for example in batch.examples]
        self.entity_scores.update(predicted, gold)
        self.token_f1.update(predicted, gold, [example.record.text for example in batch.examples])

    def finish_scores(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        scores = {**self.entity_scores.compute(), "token_f1": self.token_f1.compute()}
        self.entity_scores.reset()
        self.token_f1.reset()
        return scores, {"mode": self.entity_scores.mode}

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['text']} -> " + ", ".join(f"{e['text']} ({e['label']})" for e in prediction["entities"])

    def _find(self, hidden: Tensor, batch: DocumentBatch) -> list[dict[tuple[int, int, str], float]]:
        """Each record's entities in characters, with their probabilities."""
        found = self.head.find(self.head(hidden, batch.documents), batch.documents)
        return [
            {(e.units[s.start].start, e.units[s.end - 1].end, self.labels[s.label]): s.score for s in spans}
            for e, spans in zip(batch.examples, found, strict=True)
        ]
