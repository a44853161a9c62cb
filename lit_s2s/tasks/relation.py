"""Subject, predicate, object triples, overlapping ones too, in text of any length."""

import os
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from lit_s2s.data.relation import Related, Triple
from lit_s2s.errors import InputError, Notices
from lit_s2s.metrics.entities import EntityScores
from lit_s2s.nn.entity_heads import Span
from lit_s2s.nn.link_head import Link, LinkHead
from lit_s2s.settings import check_range
from lit_s2s.tasks.alignment import Unit, covering, find_units
from lit_s2s.tasks.documents import DocumentBatch, DocumentModule
from lit_s2s.tasks.evaluation import Case, Scores, Stretch, plain

_FURTHEST = 256  # tokens; memory grows with it


class RelationModule(DocumentModule[Related]):
    """``TextModel`` has the shared arguments; ``max_length`` is a window's.

    Args:
        labels: The predicates; by default, those in the training data.
        max_entity_length: The longest subject or object, in tokens; by default, enough for the training data.
        max_distance: How far apart the two may lie, in tokens; by default, enough for the training data, up to 256.
    """

    record_type = Related
    metric_names = ("f1", "precision", "recall")
    head_settings = ("max_entity_length", "max_distance")

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        labels: list[str | int] | None = None,
        max_entity_length: int | None = None,
        max_distance: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, labels=[str(label) for label in labels or ()], **shared)
        check_range("task.max_entity_length", max_entity_length, 1)
        check_range("task.max_distance", max_distance, 1)
        self.max_entity_length, self.max_distance = max_entity_length, max_distance

    def adapt(self, records: Sequence[Related]) -> None:
        super().adapt(records)
        triples = [(triple, record) for record in records for triple in record.triples or ()]
        if not triples:
            raise InputError("the training data has no triples. Check it with lit-s2s inspect.", records[0].place.file)
        self.settle_labels((triple.predicate, record.place) for triple, record in triples)
        if self.max_entity_length is None:
            self.max_entity_length = self.longest_mention(list({text for t, _ in triples for text in t[::2]}))
        if self.max_distance is None:
            distances = [32]
            for record, encoding in zip(records, self.tokenizer.encode_batch([r.text for r in records]), strict=True):
                units = find_units(record.text, encoding.offsets)
                links = filter(None, (self._link(triple, record.text, units) for triple in record.triples or ()))
                distances += [abs(subject[end] - target[end]) for subject, _, target in links for end in (0, -1)]
            self.max_distance = min(max(distances), _FURTHEST)

    def new_head(self) -> nn.Module:
        self.triple_scores = EntityScores(self.labels)
        width, reach = self.max_entity_length or 32, (self.max_distance or _FURTHEST) + 1
        return LinkHead(self.backbone.hidden_size, len(self.labels), width, reach)

    def gold_spans(self, record: Related, units: Sequence[Unit], notices: Notices) -> list[Span] | None:
        if record.triples is None:
            return None
        spans: list[Span] = []
        for triple in record.triples:
            if triple.predicate not in self.labels:
                notices.add(
                    "triples with a predicate that the model does not have, which count as misses", record.place
                )
            elif not (link := self._link(triple, record.text, units)):
                notices.add("triples whose subject or object is not in the text, which count as misses", record.place)
            elif not (learned := self.head.spans_of(link)):
                notices.add(
                    "triples beyond task.max_distance or .max_entity_length, which count as misses", record.place
                )
            else:
                exact = self._triple(link, record.text, units) == triple
                notices.add(f"triples {self.moved_to_token_edges}", record.place, not exact)
                spans += learned
        return spans

    def _link(self, triple: Triple, text: str, units: Sequence[Unit]) -> Link | None:
        """Files give no offsets. Each mention is its first occurrence that is not part of the other."""
        subject, target = (
            _first(mention, text, other if other != mention else "")
            for mention, other in ((triple.subject, triple.object), (triple.object, triple.subject))
        )
        first, second = (covering(units, *span) if span else range(0) for span in (subject, target))
        return (first, self.labels.index(triple.predicate), second) if first and second else None

    def _triple(self, link: Link, text: str, units: Sequence[Unit]) -> Triple:
        subject, target = (text[units[span[0]].start : units[span[-1]].end] for span in link[::2])
        return Triple(subject, self.labels[link[1]], target)

    def logits(self, hidden: Tensor, batch: DocumentBatch) -> Tensor:
        """``[records, tokens, distance, 2 x predicates]``: the links between first tokens, forwards and backwards."""
        return batch.documents.pad(self.head.starts(hidden, batch.documents))

    def predict_batch(self, batch: DocumentBatch) -> list[dict[str, Any]]:
        found = zip(batch.records, self._find(self.head(self.encode(batch), batch.documents), batch), strict=True)
        return [{"text": record.text, "triples": [t._asdict() for t in triples]} for record, triples in found]

    def assess(self, hidden: Tensor, batch: DocumentBatch) -> tuple[Tensor, list[Case]]:
        scores = self.head(hidden, batch.documents)
        predicted, gold = self._find(scores, batch), [record.triples for record in batch.records]
        self.triple_scores.update(
            *([[(s, o, p) for s, p, o in triples] for triples in side] for side in (predicted, gold))
        )
        cases = [_case(record, found) for record, found in zip(batch.records, predicted, strict=True)]
        return self.head.loss(scores, batch.targets, batch.groups), cases

    def finish_scores(self) -> Scores:
        scores = self.triple_scores.compute()
        self.triple_scores.reset()
        return Scores(scores)

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['text']} -> " + "; ".join(" / ".join(t.values()) for t in prediction["triples"])

    def _find(self, scores: list[Tensor], batch: DocumentBatch) -> list[list[Triple]]:
        found = self.head.find(scores, [len(example.units) for example in batch.examples])
        return [
            list(dict.fromkeys(self._triple(link, example.record.text, example.units) for link in links))
            for example, links in zip(batch.examples, found, strict=True)
        ]


def _first(mention: str, text: str, avoided: str) -> tuple[int, int] | None:
    masked = text.replace(avoided, "\0" * len(avoided)) if mention in avoided else text
    start = (masked if mention in masked else text).find(mention)
    return (start, start + len(mention)) if mention and start >= 0 else None


def _case(record: Related, predicted: list[Triple]) -> Case:
    def listed(triples: list[Triple], others: list[Triple]) -> list[Stretch]:
        marked = (Stretch(" / ".join(triple), "right" if triple in others else "wrong") for triple in triples[:40])
        return [stretch for mark in marked for stretch in (Stretch("\n"), mark)][1:]

    gold = record.triples or []
    missed, extra = len(set(gold) - set(predicted)), len(set(predicted) - set(gold))
    lines = {"Text": plain(record.text), "Gold": listed(gold, predicted), "Predicted": listed(predicted, gold)}
    return Case(missed + extra, str(record.place), f"{missed} missed, {extra} spurious", lines)
