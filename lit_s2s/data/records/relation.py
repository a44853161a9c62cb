"""The record of relation extraction."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from lit_s2s.data.context import Layout, ReadContext
from lit_s2s.data.demo import facts
from lit_s2s.data.formats import SHARED, brat, doccano, label_studio, triple_rows
from lit_s2s.data.record import Record
from lit_s2s.data.rows import Row, as_lines, brief, decoded, take_roles
from lit_s2s.data.spans import Span, locate, span_keys
from lit_s2s.errors import InputError, Place


class Triple(NamedTuple):
    subject: str
    predicate: str
    object: str


@dataclass
class RelationRecord(Record):
    text: str
    triples: list[Triple] | None

    task = "relation"
    when_too_long = "read in windows"
    roles: ClassVar = {
        "text": ("text", "sentence", "content", "文本", "内容", "句子"),
        "triples": ("triples", "spo_list", "triple_list", "spo", "relations", "三元组"),
    }
    formats = (*SHARED, brat.FORMAT)
    row_formats = (label_studio.FORMAT, doccano.FORMAT, triple_rows.FORMAT)

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        values, extra = take_roles(row, context, ["text", "triples"] if context.labelled else ["text"])
        text, place = as_lines(values["text"], "text", row.place, context.notices), row.place
        if not context.labelled:
            return cls(text, None, place=place, extra=extra)
        if not text.strip():
            context.notices.add("records skipped for an empty text", place)
            return None
        given = decoded(values["triples"]) or []
        found = [_triple(item, text, place, context) for item in (given if isinstance(given, list) else [given])]
        context.notices.add("triples given twice, counted once", place, len(found) - len(set(found)))
        return cls(text, list(dict.fromkeys(found)), place=place, extra=extra)

    @classmethod
    def reviewed(cls, records: Iterable[Self], context: ReadContext) -> Iterator[Self]:
        first, has_triples = None, False
        for record in records:
            first, has_triples = first or record, has_triples or bool(record.triples)
            yield record
        if first and not has_triples:
            context.notices.warn(
                "no record has a triple. If that is wrong, set `data.fields.triples`.", first.place.file
            )

    @classmethod
    def is_plausible(cls, records: Sequence[Self], layout: Layout) -> bool:
        return any(record.triples for record in records)

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return facts.generate(seed)

    @classmethod
    def summarize(cls, records: Sequence[Self], layout: Layout) -> list[str]:
        counts = Counter(triple.predicate for record in records for triple in record.triples or ())
        predicates = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
        absent = sum(t.subject not in r.text or t.object not in r.text for r in records for t in r.triples or ())
        summary = f"{counts.total():,} triples, {absent:,} with a mention that is not in the text: {predicates}"
        return [summary] if counts else []

    def to_json(self) -> dict[str, Any]:
        return self.texts() | ({} if self.triples is None else {"triples": [t._asdict() for t in self.triples]})

    def texts(self) -> dict[str, str]:
        return {"text": self.text}


def find_mention(mention: str, other: str, text: str) -> int:
    """A triple has no offsets, so a mention is its first occurrence that is not inside the other one; or else -1."""
    masked = text.replace(other, "\0" * len(other)) if mention in other and mention != other else text
    return (masked if mention in masked else text).find(mention)


def _triple(item: Any, text: str, place: Place, context: ReadContext) -> Triple:
    parts = [item.get(name) for name in Triple._fields] if isinstance(item, Mapping) else item
    if isinstance(parts, list | tuple) and len(parts) == 3:
        parts = [_mention(part, text, place, context) for part in parts]
        if isinstance(parts[2], Mapping):  # DuIE and CMeIE
            slots = sum(bool(value) for name, value in parts[2].items() if name != "@value")
            context.notices.add("further slots of objects, such as inWork, which were left out", place, slots)
            parts = [*parts[:2], parts[2].get("@value")]
        if all(type(part) in (str, int, float) for part in parts):
            return Triple(*(str(part).strip() for part in parts))
    raise InputError(
        f'the triple {brief(item)} is in an unknown form. Write {{"subject": ..., "predicate": ..., "object": ...}}.',
        place,
    )


def _mention(part: Any, text: str, place: Place, context: ReadContext) -> Any:
    """Annotation tools give a subject or an object as a span."""
    if not isinstance(part, Mapping) or not {"start", "end"} <= (keys := span_keys(part, context)).keys():
        return part
    span = Span(part[keys["start"]], part[keys["end"]], "", part.get(keys.get("mention")))
    ((start, end, _),) = locate([span], text, place, context)
    return text[start:end]
