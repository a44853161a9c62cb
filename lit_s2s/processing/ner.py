"""Entities in text of any length, with offsets into that text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lit_s2s.data.records.ner import Document
from lit_s2s.data.tags import read_tag_names
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Prediction, resolve_labels
from lit_s2s.processing.spans import MIN_SPAN_WIDTH, Span, SpanProcessor, Units, span_width
from lit_s2s.schema import NerSettings
from lit_s2s.tokenization.tokenizer import Tokenizer

_TAG_REACH = 256  # units; a tag this far away has no measurable effect on the best path


class NerProcessor(SpanProcessor[NerSettings]):
    record_type = Document
    head_settings = ("labels", "max_entity_length", "imported")

    @classmethod
    def fit_to_data(cls, settings: NerSettings, tokenizer: Tokenizer, records: Sequence[Document]) -> NerSettings:
        entities = [(entity, record) for record in records for entity in record.entities or ()]
        if not entities:
            raise InputError("the training data has no entities. Check it with lit-s2s inspect.", records[0].place.file)
        width = settings.max_entity_length
        if settings.head == "global_pointer" and width is None:
            width = span_width(tokenizer, {record.text[e.start : e.end] for e, record in entities})
        labels = resolve_labels(settings.labels, ((entity.label, record.place) for entity, record in entities))
        return replace(settings, labels=labels, max_entity_length=width)

    @classmethod
    def can_reuse_head(cls, settings: NerSettings, saved: Mapping[str, Any]) -> bool:
        heads = [saved["head"]] if "head" in saved else ["crf", "softmax"]  # a token classifier of transformers
        return settings.head in heads

    @classmethod
    def with_labels(cls, settings: NerSettings, labels: list[str]) -> NerSettings:
        """Another tool's head keeps its tags, and a new type gets the same prefixes as the others."""
        if not settings.imported:
            return replace(settings, labels=labels)
        tags = dict(zip(settings.imported["tags"], read_tag_names(settings.imported["tags"]), strict=True))
        names = [name for name, tag in tags.items() if tag.label in labels or tag.label not in settings.labels]
        roles = dict.fromkeys(tag.role for tag in tags.values() if tag.label in settings.labels)
        names += [f"{role}-{label}" for label in labels if label not in settings.labels for role in roles]
        return replace(settings, labels=labels, imported=settings.imported | {"tags": names})

    @property
    def tags_cls_and_sep(self) -> bool:
        return "transform" in (self.settings.imported or ())  # a CRF of bert_seq2seq or bert4torch

    @property
    def first_subword_only(self) -> bool:
        return bool(self.settings.imported) and not self.tags_cls_and_sep

    def target(self, record: Document, units: Units, notices: Notices) -> list[Span] | None:
        if record.entities is None:
            return None
        labels, is_pointer = self.settings.labels, self.settings.head == "global_pointer"
        spans: list[Span] = []
        taken: set[int] = set()
        for start, end, label in sorted(record.entities, key=lambda entity: entity.start - entity.end):
            cover = units.covering(start, end)
            if label not in labels:
                notices.add("entities of a type that the model does not have, which count as misses", record.place)
            elif not cover:
                notices.add("entities with no token in them, which count as misses", record.place)
            elif is_pointer and len(cover) > (self.settings.max_entity_length or MIN_SPAN_WIDTH):
                notices.add("entities longer than task.max_entity_length, which count as misses", record.place)
            elif not is_pointer and not taken.isdisjoint(cover):
                notices.add("entities skipped in training for overlapping a longer one (see task.head)", record.place)
            else:
                exact = (units[cover[0]].start, units[cover[-1]].end) == (start, end)
                notices.add(f"entities {self.expanded_notice}", record.place, not exact)
                spans.append(Span(cover.start, cover.stop, labels.index(label)))
                taken.update(cover)
        return spans

    @property
    def reach(self) -> int:
        return max(self.settings.max_entity_length or 0, _TAG_REACH)

    def extent(self, finding: Span) -> range:
        return range(finding.start, finding.end)

    def shifted(self, finding: Span, offset: int) -> Span:
        return finding._replace(start=finding.start + offset, end=finding.end + offset)

    def prediction(self, example: Example, output: list[Span]) -> Prediction:
        text, units, labels = example.record.text, example.units, self.settings.labels
        found = {(units[start].start, units[end - 1].end, labels[label]): score for start, end, label, score in output}
        entities = [
            {"start": start, "end": end, "label": label, "text": text[start:end], "score": round(score, 4)}
            for (start, end, label), score in found.items()
            if round(score, 4) >= (self.output.min_score or 0)
        ]
        return {"text": text, "entities": entities}

    def describe(self, prediction: Prediction) -> str:
        return f"{prediction['text']} -> " + ", ".join(f"{e['text']} ({e['label']})" for e in prediction["entities"])
