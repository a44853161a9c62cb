"""Entities as JSON files and annotation tools write them: by their offsets, by their text, or by both."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, product, zip_longest
from typing import Any, NamedTuple

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.rows import brief
from lit_s2s.data.tags import Entity
from lit_s2s.errors import InputError, Place

KEYS = {
    "start": "start start_offset start_idx start_index start_pos start_char startoffset begin 开始 起始位置 开始位置",
    "end": "end end_offset end_idx end_index end_pos end_char endoffset 结束 结束位置",
    "type": "label labels type tag entity_type label_type category 类型 实体类型 实体类别 类别 标签",
    "mention": "text entity mention word span entity_name 实体 实体名 实体名称",
}
_INVISIBLE = re.compile(r"\\+[nrt]|[\s\\\u200b\ufeff]")

Offsets = Sequence[tuple[int, int]]
Convention = Callable[[int, int], tuple[int, int]]  # a tool's offsets -> ours


class Span(NamedTuple):
    start: Any  # None, like the end, if only the mention is given
    end: Any
    label: Any
    mention: str | None = None


def span_keys(item: Mapping[Any, Any], context: ReadContext) -> dict[str, Any]:
    """The key of ``item`` that holds each part of a span, for the parts that it has."""
    keys, found = {fold(key): key for key in item}, {}
    for part, usual in KEYS.items():
        preferred = [] if (name := context.preferred(part)) is None else [fold(name)]
        for name in preferred if part in context.chosen else [*preferred, *usual.split()]:
            if name in keys and (part != "mention" or isinstance(item[keys[name]], str)):
                found[part] = keys.pop(name)
                break
    return found


def read_spans(
    value: Any, text: str, place: Place, context: ReadContext, tokens: Offsets | None = None
) -> list[Entity]:
    """``tokens`` are the places of the text's tokens, if it was given as tokens and so offsets count those."""
    try:
        spans = list(_by_type(value) if isinstance(value, Mapping) else _listed(value, context))
    except (TypeError, ValueError, LookupError, AttributeError):
        raise InputError(
            f'the entities {brief(value)} are in an unknown form. Write [{{"start": 0, "end": 2, "label": "LOC"}}], '
            "or name their keys with `data.fields.start`, `data.fields.end` and `data.fields.type`.",
            place,
        ) from None
    for span in spans:
        if type(span.label) not in (str, int) or not str(span.label).strip():
            raise InputError(f"the entity {brief(span[:3])} needs two whole numbers and a label.", place)
    spans = [span._replace(label=str(span.label).strip()) for span in spans]
    mentions = [span for span in spans if span.start is span.end is None and span.mention]
    entities = locate([span for span in spans if span not in mentions], text, place, context, tokens)
    return entities + _occurrences(mentions, text, place, context)


def _by_type(value: Mapping[str, Any]) -> Iterator[Span]:
    """CLUENER's ``{type: {mention: [[start, last]]}}``, or ``{type: [mention]}``."""
    for label, mentions in value.items():
        if isinstance(mentions, list) and all(isinstance(mention, str) for mention in mentions):
            yield from (Span(None, None, label, mention) for mention in mentions)
            continue
        for mention, places in mentions.items():
            yield from (Span(start, _whole(last) + 1, label, str(mention)) for start, last in places)


def _listed(items: Any, context: ReadContext) -> Iterator[Span]:
    for item in items:
        if isinstance(item, Mapping):
            keys = span_keys(item, context)
            for part in keys.keys() & context.chosen.keys():
                context.infer_field(part, keys[part])
            start, end, mention = (item[keys[part]] if part in keys else None for part in ("start", "end", "mention"))
            if not {"start", "end"} <= keys.keys():
                if mention is None or any(type(value) is int for key, value in item.items() if key != "id"):
                    raise LookupError  # it may have offsets under other names
                start = end = None
            labels = item[keys["type"]]
            yield from (
                Span(start, end, label, mention) for label in (labels if isinstance(labels, list) else [labels])
            )
        elif len(item) == 2 and not isinstance(item, str) and all(isinstance(part, str) for part in item):
            yield Span(None, None, item[1], item[0])
        else:  # doccano and spaCy
            start, end, label = item
            yield Span(start, end, label)


def _whole(value: Any) -> Any:
    """Spreadsheets and data frames turn 15 into 15.0 or "15"."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,15}(\.0)?", value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def locate(
    spans: Sequence[Span], text: str, place: Place, context: ReadContext, tokens: Offsets | None = None
) -> list[Entity]:
    """One entity for each span. The spans' own texts tell which convention their offsets follow."""
    spans = [span._replace(start=_whole(span.start), end=_whole(span.end)) for span in spans]
    for span in spans:
        if type(span.start) is not int or type(span.end) is not int:
            raise InputError(f"the entity {brief(span[:3])} needs two whole numbers and a label.", place)

    def convention_of(group: Sequence[Span]) -> Convention | None:
        for exactly in (True, False):
            for convention in _conventions(text, tokens):
                if all(_agrees(span, convention, text, exactly) for span in group):
                    return convention
        return None

    shared, entities = convention_of(spans), []
    for span in spans:
        if (convention := shared or convention_of([span])) is None:
            raise InputError(
                f"the entity {span.mention!r} is given as [{span.start}, {span.end}), where the text has "
                f"{text[span.start : span.end]!r}. Correct its offsets.",
                place,
            )
        start, end = convention(span.start, span.end)
        if not 0 <= start < end <= len(text):
            size = f"{len(text)} characters" if tokens is None else f"{len(tokens)} tokens"
            raise InputError(
                f"the entity [{span.start}, {span.end}) does not lie within the text's {size}. "
                "Offsets count from 0, an emoji counts as one, and the end is the first one after the entity.",
                place,
            )
        entities.append(Entity(start, end, span.label))
        context.notices.add(
            "entities of nothing but white space, so their offsets may be wrong", place, text[start:end].isspace()
        )
    if "\r\n" in text and all(span.mention is None for span in spans):
        what = "entities after a CRLF line break, read with it as two characters (some tools count it as one)"
        context.notices.add(what, place, sum(entity.end > text.index("\r\n") for entity in entities))
    return entities


def _agrees(span: Span, convention: Convention, text: str, exactly: bool) -> bool:
    """Tools collapse white space in the copy of an entity's text, and escape it."""
    if span.mention is None:
        return True
    start, end = convention(span.start, span.end)
    if not 0 <= start < end <= len(text):
        return False
    found, given = text[start:end], span.mention
    if exactly:
        return found == given
    return _INVISIBLE.sub("", html.unescape(found)) == _INVISIBLE.sub("", html.unescape(given))


def _conventions(text: str, tokens: Offsets | None) -> Iterator[Convention]:
    """The usual one first. Ends may be inclusive, and a byte order mark may count as the first character."""
    for extra in (0, 1) if tokens is not None else ():
        yield _in_tokens(tokens or (), extra)
    yield lambda start, end: (start, end)
    yield lambda start, end: (start, end + 1)
    for utf16, line_break in product((False, True), (None, 1, 2)):
        counted = _counted_offsets(text, utf16, line_break)
        for shift, extra in product((0, 1), (0, 1)):
            yield _in_units(counted, shift, extra)


def _in_tokens(tokens: Offsets, extra: int) -> Convention:
    return lambda start, end: (
        (tokens[start][0], tokens[end + extra - 1][1]) if 0 <= start < end + extra <= len(tokens) else (-1, -1)
    )


def _counted_offsets(text: str, utf16: bool, line_break: int | None) -> list[int]:
    """Each character's offset in a tool that counts UTF-16 units, or every line break as one character or as two."""

    def width(character: str, following: str) -> int:
        if line_break and character in "\r\n":
            return 0 if character + following == "\r\n" else line_break
        return 2 if utf16 and character > "\uffff" else 1

    return [0, *accumulate(width(*pair) for pair in zip_longest(text, text[1:], fillvalue=""))]


def _in_units(counted: list[int], shift: int, extra: int) -> Convention:
    def ours(offset: int) -> int:
        index = bisect_right(counted, offset) - 1
        if index < 0 or counted[index] != offset:
            return -1
        return index - 1 if index and counted[index - 1] == offset else index  # not between CR and LF

    return lambda start, end: (ours(start - shift), ours(end + extra - shift))


def _occurrences(spans: Sequence[Span], text: str, place: Place, context: ReadContext) -> list[Entity]:
    """Every occurrence of each mention, except those inside a longer mention when there are others."""
    found = []
    for span in spans:
        pattern = re.escape(mention := str(span.mention).strip())
        pattern = ("(?<![A-Za-z])" if mention[:1].isascii() and mention[:1].isalpha() else "") + pattern
        pattern += "(?![A-Za-z])" if mention[-1:].isascii() and mention[-1:].isalpha() else ""
        found.append([Entity(*match.span(), span.label) for match in re.finditer(pattern, text) if mention])
    every, entities = [entity for group in found for entity in group], []
    for group in found:
        outer = [e for e in group if not any(o.start <= e.start and e.end <= o.end and o[:2] != e[:2] for o in every)]
        entities += outer or group
        context.notices.add("entities skipped because their text does not occur in the record", place, not group)
        context.notices.add("entities with no offsets that occur more than once, each labelled", place, len(outer) > 1)
    return list(dict.fromkeys(entities))
