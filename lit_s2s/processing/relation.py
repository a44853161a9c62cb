"""Subject, predicate, object triples, overlapping ones too, in text of any length."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lit_s2s.data.batching import chunks
from lit_s2s.data.records.relation import RelationRecord, Triple, find_mention
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Prediction, resolve_labels
from lit_s2s.processing.spans import MIN_SPAN_WIDTH, SpanProcessor, Units, find_units, span_width
from lit_s2s.schema import RelationSettings
from lit_s2s.tokenization.tokenizer import Tokenizer

MAX_DISTANCE = 256  # tokens
THRESHOLD = 0.2  # F1 peaks at a threshold of about half its own value
SUBJECT, OBJECT = range(2)

Link = tuple[range, int, range]  # the subject's units, the predicate, the object's units


class RelationProcessor(SpanProcessor[RelationSettings]):
    record_type = RelationRecord
    head_settings = ("labels", "max_entity_length", "max_distance", "head", "threshold")

    @classmethod
    def fit_to_data(
        cls, settings: RelationSettings, tokenizer: Tokenizer, records: Sequence[RelationRecord]
    ) -> RelationSettings:
        triples = [(triple, record) for record in records for triple in record.triples or ()]
        if not triples:
            raise InputError("the training data has no triples. Check it with lit-s2s inspect.", records[0].place.file)
        labels = resolve_labels(settings.labels, ((triple.predicate, record.place) for triple, record in triples))
        mentions = {mention for triple, _ in triples for mention in (triple.subject, triple.object)}
        width, distance = settings.max_entity_length or span_width(tokenizer, mentions), settings.max_distance
        if distance is None:
            distances = [MIN_SPAN_WIDTH]
            encodings = (x for chunk in chunks(records) for x in tokenizer.encode_batch([r.text for r in chunk]))
            for record, encoding in zip(records, encodings, strict=True):
                units = find_units(record.text, encoding.offsets)
                links = (_link(triple, record.text, units, labels) for triple in record.triples or ())
                distances += map(_distance, filter(None, links))
            distance = min(max(distances), MAX_DISTANCE)
        return replace(settings, labels=labels, max_entity_length=width, max_distance=distance)

    @classmethod
    def with_defaults(cls, settings: RelationSettings) -> RelationSettings:
        if settings.head != "gplinker":
            return replace(settings, head="pairs", threshold=settings.threshold or THRESHOLD)
        if settings.threshold:
            raise InputError("The GPLinker head has no `task.threshold`. Leave it out, or set `task.head=pairs`.")
        return settings

    @classmethod
    def can_reuse_head(cls, settings: RelationSettings, saved: Mapping[str, Any]) -> bool:
        return settings.head in (None, saved["head"])

    def target(self, record: RelationRecord, units: Units, notices: Notices) -> list[Link] | None:
        if record.triples is None:
            return None
        settings, place, links = self.settings, record.place, []
        width, distance = settings.max_entity_length or MIN_SPAN_WIDTH, settings.max_distance or MAX_DISTANCE
        for triple in record.triples:
            if triple.predicate not in settings.labels:
                notices.add("triples with a predicate that the model does not have, which count as misses", place)
            elif not (link := _link(triple, record.text, units, settings.labels)):
                notices.add("triples whose subject or object is not in the text, which count as misses", place)
            elif _distance(link) > distance or max(len(link[0]), len(link[2])) > width:
                notices.add("triples beyond task.max_distance or .max_entity_length, which count as misses", place)
            else:
                exact = self._triple(link, record.text, units) == triple
                notices.add(f"triples {self.expanded_notice}", place, not exact)
                links.append(link)
        return links

    @property
    def reach(self) -> int:
        return (self.settings.max_distance or MAX_DISTANCE) + (self.settings.max_entity_length or MIN_SPAN_WIDTH)

    def extent(self, finding: Link) -> range:
        subject, _, obj = finding
        return range(min(subject.start, obj.start), max(subject.stop, obj.stop))

    def shifted(self, finding: Link, offset: int) -> Link:
        subject, obj = (range(span.start + offset, span.stop + offset) for span in (finding[0], finding[2]))
        return subject, finding[1], obj

    def prediction(self, example: Example, output: list[Link]) -> Prediction:
        triples = dict.fromkeys(self._triple(link, example.record.text, example.units) for link in output)
        return {"text": example.record.text, "triples": [triple._asdict() for triple in triples]}

    def describe(self, prediction: Prediction) -> str:
        return f"{prediction['text']} -> " + "; ".join(" / ".join(t.values()) for t in prediction["triples"])

    def _triple(self, link: Link, text: str, units: Sequence[Any]) -> Triple:
        subject, obj = (text[units[span[0]].start : units[span[-1]].end] for span in (link[0], link[2]))
        return Triple(subject, self.settings.labels[link[1]], obj)


def _link(triple: Triple, text: str, units: Units, predicates: list[str]) -> Link | None:
    subject, obj = (
        _find(triple.subject, triple.object, text, units),
        _find(triple.object, triple.subject, text, units),
    )
    return (subject, predicates.index(triple.predicate), obj) if subject and obj else None


def _find(mention: str, other: str, text: str, units: Units) -> range:
    start = find_mention(mention, other, text)
    return units.covering(start, start + len(mention)) if mention and start >= 0 else range(0)


def _distance(link: Link) -> int:
    subject, _, obj = link
    return max(abs(subject[0] - obj[0]), abs(subject[-1] - obj[-1]))
