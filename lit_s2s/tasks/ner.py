"""Entities in text of any length, with offsets into that text."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from lit_s2s.data.ner import Document
from lit_s2s.errors import InputError, Notices
from lit_s2s.metrics.entities import EntityScores, TokenF1
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.entity_heads import PointerHead, Span, TagHead
from lit_s2s.nn.imported_head import ImportedHead, PeerCrfHead
from lit_s2s.optim.adamw import Rated
from lit_s2s.settings import check_arguments, check_range
from lit_s2s.tasks.alignment import Unit, covering
from lit_s2s.tasks.documents import DocumentBatch, DocumentModule
from lit_s2s.tasks.evaluation import Case, Scores, highlighted
from lit_s2s.tasks.labelled import PortableHead


class NerModule(DocumentModule[Document]):
    """Entity recognition on any encoder. ``TextModel`` has the shared arguments; ``max_length`` is a window's.

    Args:
        head: "global_pointer" also finds entities that overlap.
        labels: The entity types; by default, those in the training data.
        crf_lr: The rate of the CRF's transitions, which must move much further than any encoder weight.
        max_entity_length: The longest span that GlobalPointer scores, in tokens; by default, enough for the
            training data and at least 32.
        imported: The tags of a head that another tool trained. It is set when such a model is read.
    """

    record_type = Document
    metric_names = ("f1", "precision", "recall", "token_f1")
    head_settings = ("max_entity_length", "imported")

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        head: Literal["crf", "softmax", "global_pointer"] = "crf",
        labels: list[str | int] | None = None,
        crf_lr: float = 2e-2,
        max_entity_length: int | None = None,
        imported: dict[str, Any] | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, labels=[str(label) for label in labels or ()], **shared)
        check_arguments(NerModule, {"head": head}, "task")
        check_range("task.crf_lr", crf_lr, 0)
        check_range("task.max_entity_length", max_entity_length, 1)
        self.head_name, self.crf_lr, self.max_entity_length, self.imported = head, crf_lr, max_entity_length, imported

    def adapt(self, records: Sequence[Document]) -> None:
        super().adapt(records)
        entities = [(entity, record) for record in records for entity in record.entities or ()]
        if not entities:
            raise InputError("the training data has no entities. Check it with lit-s2s inspect.", records[0].place.file)
        self.settle_labels((entity.label, record.place) for entity, record in entities)
        if self.head_name == "global_pointer" and self.max_entity_length is None:
            self.max_entity_length = self.longest_mention([record.text[e.start : e.end] for e, record in entities])

    def can_take_over(self, saved: Mapping[str, Any]) -> bool:
        heads = [saved["head"]] if "head" in saved else ["crf", "softmax"]  # a token classifier of transformers
        return self.head_name in heads and super().can_take_over(saved)

    def new_head(self) -> nn.Module:
        self.entity_scores, self.token_f1 = EntityScores(self.labels), TokenF1()
        is_peers = "transform" in (self.imported or ())
        self.reads_frame, self.tags_words = is_peers, bool(self.imported) and not is_peers
        if self.imported and is_peers and isinstance(self.backbone, Encoder):
            return PeerCrfHead(self.backbone.config, self.labels, **self.imported)
        if self.imported:
            return ImportedHead(self.backbone.hidden_size, self.labels, **self.imported, chain=self.head_name == "crf")
        if self.head_name == "global_pointer":
            return PointerHead(self.backbone.hidden_size, len(self.labels), self.max_entity_length or 32)
        return TagHead(self.backbone.hidden_size, len(self.labels), chain=self.head_name == "crf")

    def head_rates(self) -> list[Rated]:
        parts = self.head.named_children()
        return [(part.parameters(), self.crf_lr if name == "crf" else self.head_lr) for name, part in parts]

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {"head": self.head_name, "crf_lr": self.crf_lr}

    def portable_head(self) -> PortableHead | None:
        if isinstance(self.head, PointerHead):
            return None
        tags = self.imported["tags"] if self.imported else ["O", *(f"{r}-{n}" for n in self.labels for r in "BI")]
        layers = self.head.emit if isinstance(self.head.emit, nn.Sequential) else nn.Sequential(self.head.emit)
        return PortableHead("TokenClassification", layers, tags, crf=self.head.crf, tags_frame=self.reads_frame)

    def gold_spans(self, record: Document, units: Sequence[Unit], notices: Notices) -> list[Span] | None:
        if record.entities is None:
            return None
        spans: list[Span] = []
        taken: set[int] = set()
        for start, end, label in sorted(record.entities, key=lambda entity: entity.start - entity.end):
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
                notices.add(f"entities {self.moved_to_token_edges}", record.place, not exact)
                spans.append(Span(cover.start, cover.stop, self.labels.index(label)))
                taken.update(cover)
        return spans

    def logits(self, hidden: Tensor, batch: DocumentBatch) -> Tensor:
        """``[records, tokens, tags]``, or ``[records, tokens, span length, labels]`` from GlobalPointer."""
        return batch.documents.pad(self.head(hidden, batch.documents))

    def predict_batch(self, batch: DocumentBatch) -> list[dict[str, Any]]:
        predictions = []
        scores = self.head(self.encode(batch), batch.documents)
        for example, entities in zip(batch.examples, self._find(scores, batch), strict=True):
            text = example.record.text
            found = [
                {"start": start, "end": end, "label": label, "text": text[start:end], "score": round(score, 4)}
                for (start, end, label), score in entities.items()
            ]
            predictions.append({"text": text, "entities": found})
        return predictions

    def assess(self, hidden: Tensor, batch: DocumentBatch) -> tuple[Tensor, list[Case]]:
        scores = self.head(hidden, batch.documents)
        predicted = [list(entities) for entities in self._find(scores, batch)]
        gold = [example.record.entities or [] for example in batch.examples]
        self.entity_scores.update(predicted, gold)
        self.token_f1.update(predicted, gold, [example.record.text for example in batch.examples])
        cases = [_case(record, set(found)) for record, found in zip(batch.records, predicted, strict=True)]
        return self.head.loss(scores, batch.targets, batch.groups), cases

    def finish_scores(self) -> Scores:
        scores = {**self.entity_scores.compute(), "token_f1": self.token_f1.compute()}
        self.entity_scores.reset()
        self.token_f1.reset()
        return Scores(scores, {"mode": self.entity_scores.mode})

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['text']} -> " + ", ".join(f"{e['text']} ({e['label']})" for e in prediction["entities"])

    def _find(self, scores: Tensor, batch: DocumentBatch) -> list[dict[tuple[int, int, str], float]]:
        """Each record's entities in characters, with their probabilities."""
        found = self.head.find(scores, batch.documents)
        return [
            {(e.units[s.start].start, e.units[s.end - 1].end, self.labels[s.label]): s.score for s in spans}
            for e, spans in zip(batch.examples, found, strict=True)
        ]


def _case(record: Document, predicted: set[tuple[int, int, str]]) -> Case:
    gold: set[tuple[int, int, str]] = set(record.entities or ())
    missed, extra = gold - predicted, predicted - gold
    lines = {"Gold": highlighted(record.text, gold, missed), "Predicted": highlighted(record.text, predicted, extra)}
    return Case(len(missed) + len(extra), str(record.place), f"{len(missed)} missed, {len(extra)} spurious", lines)
