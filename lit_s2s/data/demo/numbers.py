"""Dates, times, money and counts, read out in Chinese as a speech synthesiser needs them."""

import random
from typing import Any

from lit_s2s.data.demo import draw_splits

_DIGITS = "零一二三四五六七八九"
_SENTENCES = (
    "{date}花了{money}",
    "{date}收到{money}",
    "{date}{time}开会",
    "{date}卖出{number}件",
    "{year}{date}出生",
    "{year}招了{number}人",
    "{time}付款{money}",
    "票价是{money}",
    "这本书有{number}页",
    "请到{code}房间",
    "{date}涨了{percent}",
)


def generate(seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    return draw_splits(_draw, "source", (20_000, 300), seed)


def read_number(number: int) -> str:
    """A whole number below 10,000 as a quantity: 105 is 一百零五."""
    words = "".join(
        _DIGITS[int(digit)] + (unit if digit != "0" else "")
        for digit, unit in zip(f"{number:04}", ("千", "百", "十", ""), strict=True)
    )
    words = words.strip("零").replace("零零", "零") or "零"
    return words.removeprefix("一") if 10 <= number < 20 else words


def _read_digits(number: int) -> str:
    return "".join(_DIGITS[int(digit)] for digit in str(number))


def _draw(rng: random.Random) -> dict[str, Any]:
    year, code, percent = rng.randint(1950, 2049), rng.randint(101, 999), rng.randint(1, 99)
    month, day, hour, minute = rng.randint(1, 12), rng.randint(1, 28), rng.randint(3, 23), rng.randint(10, 59)
    number = rng.randint(3, 10 ** rng.randint(2, 4) - 1)
    slots = {
        "year": (f"{year}年", f"{_read_digits(year)}年"),
        "date": (f"{month}月{day}日", f"{read_number(month)}月{read_number(day)}日"),
        "time": (f"{hour}:{minute}", f"{read_number(hour)}点{read_number(minute)}分"),
        "money": (f"{number}元", f"{read_number(number)}元"),
        "number": (str(number), read_number(number)),
        "code": (str(code), _read_digits(code)),
        "percent": (f"{percent}%", f"百分之{read_number(percent)}"),
    }
    sentence = rng.choice(_SENTENCES)
    written, spoken = (sentence.format_map({name: forms[side] for name, forms in slots.items()}) for side in (0, 1))
    return {"source": written, "target": spoken}
