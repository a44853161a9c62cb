"""Conversations, as ShareGPT and the ``messages`` of chat APIs have them. Each is one record."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lit_s2s.data.context import ReadContext
from lit_s2s.data.rows import Row, RowFormat, as_text, decoded, field_names, objects
from lit_s2s.errors import Place

_KEYS = ("messages", "conversations", "conversation")
_ASSISTANT = ("assistant", "gpt", "chatgpt", "bot", "model", "bing", "bard")
_ROLES = dict.fromkeys(_ASSISTANT, "assistant") | {"human": "user", "observation": "tool"}


class Turn(NamedTuple):
    role: str
    content: str


def _key(row: Row) -> str | None:
    for key in _KEYS:
        turns = objects(row.fields.get(key))
        if row.fields.get(key) == [] or (turns and turns[0].keys() & {"role", "from"}):
            return key
    return None


def _recognises(row: Row, context: ReadContext) -> bool:
    if (key := _key(row)) is None:
        return False
    names = field_names(row, context)  # some sets repeat the first turn as "prompt", and have no other answer
    is_plain = names.keys() == context.roles.keys() and key not in names.values()
    is_chosen = context.preferred(context.input_role) in row.fields.keys() - {key}
    return context.format == "chat" or not (is_plain or is_chosen)


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for row in rows:
        extra = dict(row.fields)
        turns = [{"role": "system", "content": extra.pop("system", None)}, *decoded(extra.pop(_key(row) or ""))]
        if context.labelled:
            turns += objects([extra.get("chosen")])  # preference data keeps its last answer apart
        context.notices.add("tool calls left out", row.place, sum(bool(turn.get("tool_calls")) for turn in turns))
        said = [(str(turn.get("role", turn.get("from"))).strip().lower(), _content(turn, row.place)) for turn in turns]
        speakers, texts = ([turn[part] for turn in said if turn[1].strip()] for part in (0, 1))
        if context.is_pretraining:
            yield Row({"text": "\n".join(texts)}, row.place, True, extra)
            continue
        last = max((n for n, speaker in enumerate(speakers) if speaker in _ASSISTANT), default=len(texts))
        if not context.labelled and last < len(texts) - 1:  # the conversation waits for an answer
            last = len(texts)
        context.notices.add("turns left out because no answer follows them", row.place, len(texts[last + 1 :]))
        before = tuple(Turn(_ROLES.get(name, name), text) for name, text in zip(speakers, texts[:last], strict=False))
        fields = {"source": "\n".join(texts[:last]), "target": "".join(texts[last : last + 1]), "turns": before}
        yield Row(fields, row.place, True, extra)


def _content(turn: Mapping[str, Any], place: Place) -> str:
    content = turn.get("content", turn.get("value"))
    if parts := objects(content) if isinstance(content, list) else []:
        return "\n".join(as_text(part["text"], "message", place) for part in parts if "text" in part)
    return as_text(content, "message", place)


FORMAT = RowFormat("chat", _recognises, _convert)
