"""Tail probabilities of a skewed null distribution."""

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray

_MIN_SKEWNESS = 1e-3  # Below this the gamma distribution is indistinguishable from the normal one.
_TIE_TOLERANCE = 1e-12  # Allows for rounding errors where the exact values are equal.


def compute_upper_tail(z_score: float, skewness: float) -> float:
    """Return P(Z >= `z_score`) for a standardized variable, from a gamma distribution with that `skewness`.

    The short tail of a gamma distribution ends at a finite value, so the result is at least the normal tail.
    """
    normal_tail = float(scipy.special.ndtr(-z_score))
    if skewness < _MIN_SKEWNESS or z_score <= 0:
        return normal_tail
    shape = 4 / skewness**2
    return max(normal_tail, float(scipy.special.gammaincc(shape, shape + z_score * np.sqrt(shape))))


def estimate_upper_tail(value: float, null_draws: FloatArray) -> float:
    """Return the one-sided p-value of `value`. Beyond the range of `null_draws`, it is extrapolated by moments."""
    empirical_tail = float(np.mean(null_draws >= value - _TIE_TOLERANCE))
    std = float(null_draws.std())
    if std < _TIE_TOLERANCE:
        return empirical_tail
    mean = float(null_draws.mean())
    skewness = float(np.mean(((null_draws - mean) / std) ** 3))
    return max(empirical_tail, compute_upper_tail((value - mean) / std, skewness))
