"""The geometry of a line chart, in the units of the page's SVG."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 344, 10, 176
_MOST_POINTS = 300

Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    lines: dict[str, Points]
    x_ticks: dict[str, float]  # label -> position
    y_ticks: dict[str, float]


def chart(series: Mapping[str, Points], steps: int) -> Chart:
    lines = {name: _thinned([p for p in points if math.isfinite(p[1])]) for name, points in series.items() if points}
    values = [value for points in lines.values() for _, value in points] or [0]
    xs, ys = _ticks(0, max(steps, 4)), _ticks(0 if min(values) > 0 else min(values), max(values))

    def place(x: float, y: float) -> tuple[float, float]:
        right, up = x / xs[-1], (y - ys[0]) / (ys[-1] - ys[0])
        return round(_LEFT + right * (_RIGHT - _LEFT), 1), round(_BOTTOM - up * (_BOTTOM - _TOP), 1)

    return Chart(
        {name: [place(*point) for point in points] for name, points in lines.items()},
        {_label(x): place(x, 0)[0] for x in xs},
        {_label(y): place(0, y)[1] for y in ys},
    )


def _thinned(points: Points) -> Points:
    size = math.ceil(len(points) / _MOST_POINTS) or 1
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that take in both ends."""
    rough = (high - low or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / gap)
    return [number * gap for number in range(first, max(math.ceil(high / gap - 1e-9), first + 1) + 1)]


def _label(value: float) -> str:
    if 10_000 <= value < 1e6:
        return f"{value / 1000:g}k"
    return f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-") if 0 < abs(value) < 0.001 else f"{value:.4g}"
