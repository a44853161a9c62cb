"""The record of entity recognition."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, ClassVar, Self

from lit_s2s.data.context import Layout, ReadContext
from lit_s2s.data.demo import bulletins
from lit_s2s.data.formats import (
    SHARED,
    boson,
    brat,
    columns,
    conllu,
    entity_rows,
    label_studio,
    paddle,
    segmented,
    word_tag,
)
from lit_s2s.data.record import Record, conflicts
from lit_s2s.data.rows import Row, as_text, brief, decoded, field_names, take_roles
from lit_s2s.data.spans import KEYS, read_spans
from lit_s2s.data.tags import Entity, TagReader, join_tokens, parse_tag
from lit_s2s.errors import InputError, Place

_TEXTS = "text sentence content tokens words token word chars text_a data originaltext 文本 内容 句子"
_TOKEN_FIELDS = ("tokens", "words", "chars")
_ENTITIES = "entities spans label labels annotations entity_list ner_tags ner tags tag pos_tags 实体 标签"


@dataclass
class Document(Record):
    text: str
    entities: list[Entity] | None

    task = "ner"
    when_too_long = "read in windows"
    roles: ClassVar = {"text": tuple(_TEXTS.split()), "entities": tuple(_ENTITIES.split())}
    inner_roles = tuple(KEYS)
    formats = (*SHARED, *(kind.FORMAT for kind in (columns, conllu, brat, word_tag, segmented, boson)))
    row_formats = (label_studio.FORMAT, paddle.FORMAT, entity_rows.FORMAT)
    has_offsets = True

    @classmethod
    def parse_all(cls, rows: Iterable[Row], context: ReadContext) -> Iterator[Self]:
        """The tag scheme is inferred from the first rows, and used for all."""
        rest = iter(rows)
        sample = list(islice(rest, 5000)) if context.labelled else []
        fields = (row.fields.get(field_names(row, context).get("entities", "")) for row in sample)
        tags = TagReader((str(tag) for value in fields for tag in _as_tags(decoded(value))), context)
        return (record for row in chain(sample, rest) if (record := cls.parse(row, context, tags)) is not None)

    @classmethod
    def parse(cls, row: Row, context: ReadContext, tags: TagReader | None = None) -> Self | None:
        place = row.place
        values, extra = take_roles(row, context, ["text", "entities"] if context.labelled else ["text"])
        source, labels = values["text"], decoded(values.get("entities"))
        if str(field_names(row, context)["text"]).casefold() in _TOKEN_FIELDS:
            source = decoded(source)
        if not context.labelled:
            is_tokens = isinstance(source, list)
            text = join_tokens(*_tokens(source, place))[0] if is_tokens else as_text(source, "text", place)
            return cls(text, None, place=place, extra=extra)

        if isinstance(labels, str) and labels.startswith(("[", "{")):
            raise InputError(f"the entities {brief(labels)} are not whole JSON. Repair the cell.", place)
        if names := _as_tags(labels):
            tokens = decoded(extra.get("tokens", source))
            text, found = _from_tags(tokens, names, place, tags or TagReader(map(str, names), context))
        elif row.by_role and isinstance(labels, list) and all(isinstance(label, Entity) for label in labels) and labels:
            text, found = source, labels
        else:
            text, offsets = join_tokens(*_tokens(source, place)) if isinstance(source, list) else (source, None)
            text = as_text(text, "text", place)
            found = read_spans(labels if labels and labels == labels else [], text, place, context, offsets)
        if not text.strip():
            context.notices.add("records skipped for an empty text", place)
            return None
        context.notices.add("entities given twice, counted once", place, len(found) - len(set(found)))
        return cls(text, sorted(set(found)), place=place, extra=extra)

    @classmethod
    def reviewed(cls, records: Iterable[Self], context: ReadContext) -> Iterator[Self]:
        first, entities, whole_texts = None, 0, 0
        for record in records:
            first, entities = first or record, entities + len(record.entities or ())
            whole_texts += sum(entity.end - entity.start == len(record.text) for entity in record.entities or ())
            yield record
        if first and not entities:
            context.notices.warn(
                "no record has an entity. If that is wrong, set `data.fields.entities`.", first.place.file
            )
        elif first and whole_texts == entities:
            context.notices.warn(
                "every entity is a whole sentence, so each sentence seems to be one token. Give one character or word "
                "on each line, or export the spans as JSON.",
                first.place,
            )

    @classmethod
    def is_plausible(cls, records: Sequence[Self], layout: Layout) -> bool:
        return any(e.end - e.start < len(record.text) for record in records for e in record.entities or ())

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return bulletins.generate(seed)

    @classmethod
    def summarize(cls, records: Sequence[Self], layout: Layout) -> list[str]:
        counts = Counter(entity.label for record in records for entity in record.entities or ())
        first = {e.label: record.text[e.start : e.end] for record in records[::-1] for e in record.entities or ()}
        types = ", ".join(f"{label} {count:,} (such as {first[label][:20]})" for label, count in counts.most_common())
        mentions = ((r.text[e.start : e.end], e.label, r.place) for r in records for e in r.entities or ())
        return [f"{counts.total():,} entities: {types}", *conflicts(mentions, "Strings")] if counts else []

    def to_json(self) -> dict[str, Any]:
        entities = {} if self.entities is None else {"entities": [entity._asdict() for entity in self.entities]}
        return {"text": self.text, **entities}

    def texts(self) -> dict[str, str]:
        return {"text": self.text}


def _tokens(values: Sequence[Any], place: Place) -> tuple[list[str], bool]:
    """The tokens, and whether they are single characters."""
    tokens = [as_text(value, "token", place) for value in values]
    return tokens, all(len(token) == 1 for token in tokens)


def _as_tags(labels: Any) -> list[Any]:
    """One tag for each token, if that is what the labels are."""
    if isinstance(labels, str):
        return labels.split()
    return labels if isinstance(labels, list) and labels and isinstance(labels[0], str | int) else []


def _from_tags(source: Any, tags: list[Any], place: Place, reader: TagReader) -> tuple[str, list[Entity]]:
    if not all(isinstance(tag, str) for tag in tags):
        raise InputError(f"the tags {brief(tags)} are numbers, which name no type. Write O, B-PER and so on.", place)
    if not isinstance(source, list):
        source = as_text(source, "text", place)
        if len(tags) == 1 and len(source) > 1 and not parse_tag(tags[0]):
            raise InputError(
                f"the entities are {brief(tags[0])}, with no offsets. Give each entity's offsets and type, or a tag "
                "for each token.",
                place,
            )
        readings = (source.split(), list(source), list(source.strip()))
        source = next((tokens for tokens in readings if len(tokens) == len(tags)), list(source))
    if len(source) != len(tags):
        raise InputError(f"there are {len(source)} tokens and {len(tags)} tags. Give each token one tag.", place)
    tokens, by_character = _tokens(source, place)
    return reader.read(tokens, tags, lambda _: place, by_character)
