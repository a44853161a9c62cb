"""The record of entity recognition."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, ClassVar, Self

from lit_s2s.data.demo import bulletins
from lit_s2s.data.formats import formats
from lit_s2s.data.formats.columns import COLUMNS
from lit_s2s.data.record import ReadContext, Record, Row, as_text, brief, decoded, take_roles
from lit_s2s.data.records.spans import read_spans
from lit_s2s.data.tags import Entity, TagReader, join_tokens
from lit_s2s.errors import InputError, Place

_TEXTS = "text sentence content tokens words token word chars text_a data 文本 内容 句子"
_ENTITIES = "entities spans label labels annotations entity_list ner_tags ner tags tag pos_tags 实体 标签"


@dataclass
class Document(Record):
    text: str
    entities: list[Entity] | None

    task = "ner"
    when_too_long = "read in windows"
    roles: ClassVar = {"text": tuple(_TEXTS.split()), "entities": tuple(_ENTITIES.split())}
    formats: ClassVar = formats(columns=COLUMNS)

    @classmethod
    def parse_all(cls, rows: Iterable[Row], context: ReadContext) -> Iterator[Self]:
        """The tag scheme is inferred from the first rows, and used for all."""
        rest = iter(rows)
        sample = list(islice(rest, 5000)) if context.labelled else []
        fields = (row.fields.get(context.match(list(row.fields)).get("entities", "")) for row in sample)
        tags = TagReader((str(tag) for value in fields for tag in _as_tags(decoded(value))), context.notices)
        return (record for row in chain(sample, rest) if (record := cls.parse(row, context, tags)) is not None)

    @classmethod
    def parse(cls, row: Row, context: ReadContext, tags: TagReader | None = None) -> Self | None:
        place = row.place
        if "annotation_id" in row.fields:  # Label Studio's minimal export leaves out an empty list of entities
            row = Row({"label": [], **row.fields}, place)
        values, extra = take_roles(row, context, ["text", "entities"] if context.labelled else ["text"])
        source, labels = values["text"], decoded(values.get("entities"))
        if isinstance(source, Mapping):  # Label Studio keeps the task's own fields under "data"
            source = take_roles(Row(dict(source), place), context, ["text"])[0]["text"]
            if isinstance(labels, list) and all(
                isinstance(item, Mapping) and item.get("was_cancelled") for item in labels
            ):
                context.notices.add("tasks skipped because nobody annotated them", place)
                return None
        if not context.labelled:
            is_tokens = isinstance(source, list)
            text = join_tokens(*_tokens(source, place))[0] if is_tokens else as_text(source, "text", place)
            return cls(text, None, place=place, extra=extra)

        if isinstance(labels, str) and labels.startswith(("[", "{")):
            raise InputError(f"the entities {brief(labels)} are not whole JSON. Repair the cell.", place)
        if names := _as_tags(labels):
            tokens = decoded(extra.get("tokens", source))
            text, found = _from_tags(tokens, names, place, tags or TagReader(map(str, names), context.notices))
        else:
            text = as_text("" if source == [] else source, "text", place)
            found = read_spans(labels or [], text, place, context.notices)
        if not text.strip():
            context.notices.add("records skipped for an empty text", place)
            return None
        context.notices.add("entities given twice, counted once", place, len(found) - len(set(found)))
        return cls(text, sorted(set(found)), place=place, extra=extra)

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return bulletins.generate(seed)

    @classmethod
    def summarize(cls, records: Sequence[Self]) -> list[str]:
        counts = Counter(entity.label for record in records for entity in record.entities or ())
        first = {e.label: record.text[e.start : e.end] for record in records[::-1] for e in record.entities or ()}
        types = ", ".join(f"{label} {count:,} (such as {first[label][:20]})" for label, count in counts.most_common())
        return [f"{counts.total():,} entities: {types}"] if counts else []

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
        source = source.split() if len(source.split()) == len(tags) else list(source)
    if len(source) != len(tags):
        raise InputError(f"there are {len(source)} tokens and {len(tags)} tags. Give each token one tag.", place)
    tokens, by_character = _tokens(source, place)
    return reader.read(tokens, tags, [place] * len(tags), by_character)
