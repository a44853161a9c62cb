"""Entities as JSON files and labelling tools write them."""

from collections.abc import Iterator, Mapping
from typing import Any

from lit_s2s.data.record import brief
from lit_s2s.data.tags import Entity
from lit_s2s.errors import InputError, Notices, Place

_STARTS = ("start", "start_offset", "start_idx", "start_pos", "start_char", "begin")
_ENDS = ("end", "end_offset", "end_idx", "end_pos", "end_char")
_LABELS = ("label", "labels", "type", "tag", "entity_type", "category")
_SURFACES = ("text", "entity", "mention", "word")


def read_spans(value: Any, text: str, place: Place, notices: Notices) -> list[Entity]:
    try:
        spans = list(_cluener(value) if isinstance(value, Mapping) else _listed(value, place, notices))
    except (TypeError, ValueError, LookupError, AttributeError):
        raise InputError(
            f'the entities {brief(value)} are in an unknown form. Write [{{"start": 0, "end": 2, "label": "LOC"}}].',
            place,
        ) from None
    return [_checked(*span, text=text, place=place) for span in spans]


def _cluener(value: Mapping[str, Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
    for label, mentions in value.items():
        for surface, places in mentions.items():
            for start, last in places:
                yield start, _whole(last) + 1, label, surface


def _listed(items: Any, place: Place, notices: Notices) -> Iterator[tuple[Any, Any, Any, Any]]:
    if items and isinstance(items[0], Mapping) and "result" in items[0]:  # Label Studio: one item for each annotator
        done = [item for item in items if not item.get("was_cancelled")]
        notices.add("records with several annotations, of which the last was read", place, len(done) > 1)
        items = [
            result["value"] for item in done[-1:] for result in item["result"] if "start" in result.get("value", ())
        ]
    for item in items:
        if isinstance(item, Mapping):
            start, end, labels = (item[min(item.keys() & keys, key=keys.index)] for keys in (_STARTS, _ENDS, _LABELS))
            surface = next((item[key] for key in _SURFACES if isinstance(item.get(key), str)), None)
            for label in labels if isinstance(labels, list) else [labels]:
                yield start, end, label, surface
        else:  # doccano and spaCy
            start, end, label = item
            yield start, end, label, None


def _whole(value: Any) -> Any:
    """Spreadsheets and data frames turn 15 into 15.0 or "15"."""
    is_whole = value.is_integer() if isinstance(value, float) else isinstance(value, str) and value.isdecimal()
    return int(value) if is_whole else value


def _checked(start: Any, end: Any, label: Any, surface: str | None, *, text: str, place: Place) -> Entity:
    start, end = _whole(start), _whole(end)
    if type(start) is not int or type(end) is not int or type(label) not in (str, int) or label == "":
        raise InputError(f"the entity {brief([start, end, label])} needs two whole numbers and a label.", place)
    if surface is not None and text[start:end] != surface:
        # The entity's own text tells which convention its offsets follow.
        units = text.encode("utf-16-le", "surrogatepass")
        in_utf16 = [len(units[: 2 * offset].decode("utf-16-le", "surrogatepass")) for offset in (start, end)]
        fitting = [(a, b) for a, b in ((start, end + 1), in_utf16) if text[a:b] == surface]
        if not fitting and text[start:end].strip() != surface.strip():
            raise InputError(
                f"the entity {surface!r} is given as [{start}, {end}), where the text has {text[start:end]!r}. "
                "Correct its offsets.",
                place,
            )
        start, end = fitting[0] if fitting else (start, end)
    if not 0 <= start < end <= len(text):
        raise InputError(
            f"the entity [{start}, {end}) does not lie within the text's {len(text)} characters. "
            "Offsets count characters from 0, and the end is the first one after the entity.",
            place,
        )
    return Entity(start, end, str(label))
