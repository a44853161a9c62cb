"""Questions about travel, each asked in two ways that share few words."""

import random
from typing import Any

from lit_s2s.data.demo import draw_splits

_DAYS = (
    ("周一", "星期一"),
    ("周三", "星期三"),
    ("周五", "星期五"),
    ("周日", "礼拜天"),
    ("明天", "明日"),
    ("今晚", "今天夜里"),
)
_CITIES = ("北京", "上海", "广州", "深圳", "成都", "杭州", "西安", "武汉", "重庆", "昆明", "沈阳", "厦门")
_TRANSPORT = (("飞机", "航班"), ("高铁", "动车"), ("大巴", "长途客车"), ("轮船", "客轮"))
_QUESTIONS = (("多少钱", "什么价格"), ("要多久", "需要几小时"), ("几点走", "何时出发"), ("还有票吗", "是否有座位"))


def generate(seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    return draw_splits(_draw, "text", (1000, 150), seed)


def _draw(rng: random.Random) -> dict[str, Any]:
    day, city, transport, question = map(rng.choice, (_DAYS, [(x, x) for x in _CITIES], _TRANSPORT, _QUESTIONS))
    return {
        "text": f"{day[0]}坐{transport[0]}去{city[0]}{question[0]}？",
        "text_pair": f"请问{day[1]}到{city[1]}的{transport[1]}{question[1]}？",
    }
