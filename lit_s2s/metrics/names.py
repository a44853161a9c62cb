"""Scores are flat: ``f1`` is the overall one, and ``f1/LOC`` that of a type. No torch."""

from collections.abc import Mapping

_MAX_TYPES = 500  # in a table or a log


def overall(scores: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if "/" not in name}


def by_type(scores: Mapping[str, float]) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {}
    for name, value in scores.items():
        metric, _, kind = name.partition("/")
        if kind:
            rows.setdefault(kind, {})[metric] = value
    return rows


def commonest_types(scores: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """``by_type``, cut to a size that a person can read."""
    rows = by_type(scores)
    kept = set(sorted(rows, key=lambda kind: -rows[kind].get("support", 0))[:_MAX_TYPES])
    return {kind: row for kind, row in rows.items() if kind in kept}


def for_logging(scores: Mapping[str, float]) -> Mapping[str, float]:
    """A log has a column for each score, and ranks exchange them one by one, so very many types are left out."""
    return scores if len(by_type(scores)) <= _MAX_TYPES else overall(scores)


def lower_is_better(metric: str) -> bool:
    return metric.removeprefix("val/") in ("loss", "perplexity")


def shown(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
