"""Restaurant reviews. What follows "but" decides, and "not" negates a word."""

import random
from typing import Any

from lit_s2s.data.demo import draw_splits

_SUBJECTS = ("味道", "服务", "环境", "装修", "分量", "位置", "甜点", "包装", "米饭", "茶水")
_WORDS = {1: ("好", "理想", "满意", "出色", "让人放心"), -1: ("差", "糟糕", "马虎", "敷衍", "让人失望")}
_DEGREES = {1: ("很", "非常", "确实", "有点"), -1: ("并不", "不算")}
_NEGATED = 0.15  # with more, single words are too weak a signal for a model from scratch
_LABELS = {1: "好评", -1: "差评", 0: "中评"}


def generate(seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    return draw_splits(_draw, "text", (10_000, 300), seed)


def _clause(rng: random.Random, subject: str) -> tuple[str, int]:
    turn, sign = -1 if rng.random() < _NEGATED else 1, rng.choice((1, -1))
    return subject + rng.choice(_DEGREES[turn]) + rng.choice(_WORDS[sign]), sign * turn


def _draw(rng: random.Random) -> dict[str, Any]:
    (first, before), (second, after) = (_clause(rng, subject) for subject in rng.sample(_SUBJECTS, 2))
    joint = rng.choice(("，", "，但是")) if before != after else rng.choice(("，", "，而且"))
    return {"text": f"{first}{joint}{second}。", "label": _LABELS[0 if joint == "，" and before != after else after]}
