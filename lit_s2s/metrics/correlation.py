"""Correlation of predicted and gold values. No torch."""

import numpy as np


def correlations(predicted: np.ndarray, gold: np.ndarray) -> dict[str, float]:
    return {"spearman": _pearson(ranks(predicted), ranks(gold)), "pearson": _pearson(predicted, gold)}


def ranks(values: np.ndarray) -> np.ndarray:
    """From 1. Equal values share the mean of their ranks."""
    _, inverse, repeats = np.unique(values, return_inverse=True, return_counts=True)
    return (repeats.cumsum() - (repeats - 1) / 2)[inverse]


def _pearson(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
