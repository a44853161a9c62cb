"""Business bulletins with made-up places and organisations, dates and sums."""

import random
import re
from typing import Any

from lit_s2s.data.demo import draw_splits

_NAME_PARTS = "东南西北安宁长兴永新华泰丰海江山河湖青金明德和平昌远康云龙石林阳春大中天"
_SENTENCES = (
    "{ORG}于{DATE}在{LOC}成立。",
    "{DATE}，{ORG}向{ORG}支付了{MONEY}。",
    "从{LOC}到{LOC}的新线路{DATE}开通，票价{MONEY}。",
    "{LOC}的{ORG}去年收入{MONEY}，长势平稳。",
    "据{ORG}介绍，{LOC}明天有大雨。",
    "总部设在{LOC}的{ORG}宣布融资{MONEY}。",
    "{ORG}和{ORG}将在{LOC}新建工厂。",
    "会议改到{DATE}，地点还是{LOC}。",
    "这批货{DATE}发往{LOC}，运费{MONEY}。",
    "{ORG}的新产品卖出{COUNT}件。",
    "市里有{COUNT}家公司参加了{DATE}的展会。",
)


def generate(seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    return draw_splits(_draw, "text", (12_000, 301), seed)


def mention(rng: random.Random, label: str) -> str:
    name = "".join(rng.choices(_NAME_PARTS, k=rng.randint(2, 3)))
    if label == "LOC":
        return name + rng.choice(("市", "县", "镇", "新区", ""))
    if label == "ORG":  # some begin with what looks like a place
        return rng.choice(("", "", mention(rng, "LOC"))) + name + rng.choice(("公司", "银行", "大学", "集团", "研究院"))
    if label == "DATE":
        return rng.choice(("", f"{rng.randint(1990, 2039)}年")) + f"{rng.randint(1, 12)}月{rng.randint(1, 28)}日"
    return str(rng.randint(2, 9999)) + (rng.choice(("元", "万元", "美元")) if label == "MONEY" else "")


def _draw(rng: random.Random) -> dict[str, Any]:
    text, entities = "", []
    for index, part in enumerate(re.split(r"{(\w+)}", "".join(rng.sample(_SENTENCES, rng.randint(1, 2))))):
        start, text = len(text), text + (mention(rng, part) if index % 2 else part)
        if index % 2 and part != "COUNT":
            entities.append({"start": start, "end": len(text), "label": part})
    return {"text": text, "entities": entities}
