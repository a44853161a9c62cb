"""Facts about made-up organisations. Most sentences hold several triples that share a subject or an object."""

import random
from typing import Any

from lit_s2s.data.demo import draw_splits
from lit_s2s.data.demo.bulletins import mention

_SLOTS = {"a": "ORG", "b": "ORG", "p": "LOC", "d": "DATE", "m": "MONEY"}
_SENTENCES = {
    "{a}于{d}在{p}成立。": ("a 成立日期 d", "a 所在地 p"),
    "总部设在{p}的{a}宣布融资{m}。": ("a 所在地 p", "a 融资额 m"),
    "{a}收购了{p}的{b}。": ("a 收购 b", "b 所在地 p"),
    "{b}昨天被{a}收购。": ("a 收购 b",),
    "{a}和{b}都位于{p}。": ("a 所在地 p", "b 所在地 p"),
    "{a}先投资、后收购了{b}。": ("a 投资 b", "a 收购 b"),
    "{d}成立的{a}获得{b}投资。": ("a 成立日期 d", "b 投资 a"),
    "据{a}介绍，{p}明天有大雨。": (),
}


def generate(seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    return draw_splits(_draw, "text", (12_000, 300), seed)


def _draw(rng: random.Random) -> dict[str, Any]:
    sentence = rng.choice(list(_SENTENCES))
    names = {slot: mention(rng, label) for slot, label in _SLOTS.items()}
    triples = [[names.get(part, part) for part in triple.split()] for triple in _SENTENCES[sentence]]
    return {"text": sentence.format_map(names), "triples": triples}
