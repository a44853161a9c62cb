"""Scores are flat: ``f1`` is the overall one, and ``f1/LOC`` that of a type. No torch."""

from collections.abc import Mapping


def overall(scores: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if "/" not in name}


def by_type(scores: Mapping[str, float]) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {}
    for name, value in scores.items():
        metric, _, kind = name.partition("/")
        if kind:
            rows.setdefault(kind, {})[metric] = value
    return rows


def lower_is_better(metric: str) -> bool:
    return metric.removeprefix("val/") in ("loss", "perplexity")


def shown(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
