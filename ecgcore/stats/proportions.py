"""95% intervals of values in [0, 1] from clustered rows. They keep a positive width at 0 and 1."""

from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import BoolArray, IntArray
from ecgcore.stats.bootstrap import compute_wilson_interval


class Interval(NamedTuple):
    """An estimate with its 95% limits."""

    value: float
    low: float
    high: float


UNDEFINED = Interval(np.nan, np.nan, np.nan)


def compute_kish_size(group_indices: IntArray) -> float:
    """Return the effective number of rows if the rows of each group are perfectly correlated (Kish 1965)."""
    group_sizes = np.bincount(group_indices).astype(float)
    return float(group_sizes.sum() ** 2 / np.square(group_sizes).sum())


def compute_score_interval(value: float, variance: float, *, informative_count: int, min_size: float) -> Interval:
    """Return the Wilson interval of `value` at the effective sample size that `variance` implies.

    A variance from few groups is unreliable, and is 0 if `value` is 0 or 1. The inverse effective size is therefore a
    weighted mean of its estimate, with the weight `informative_count`, and of ``1 / min_size``, with the weight 1.
    """
    inverse_size = 1 / min_size
    if 0 < value < 1:
        estimate = variance / (value * (1 - value))
        inverse_size = (informative_count * estimate + inverse_size) / (informative_count + 1)
    size = np.asarray(max(1 / inverse_size, 1.0))
    low, high = compute_wilson_interval(value * size, size)
    return Interval(value, min(float(low), value), max(float(high), value))


def estimate_proportion(is_success: BoolArray, group_indices: IntArray) -> Interval:
    """Estimate the mean of `is_success`, or NaN without rows. Groups of one row give the plain Wilson interval."""
    row_count = len(is_success)
    if row_count == 0:
        return UNDEFINED
    value = float(is_success.mean())
    trials = np.bincount(group_indices)
    successes = np.bincount(group_indices, is_success)
    cluster_variance = float(np.square(successes - value * trials).sum()) / row_count**2
    binomial_variance = value * (1 - value) / row_count
    return compute_score_interval(
        value,
        max(cluster_variance, binomial_variance),
        informative_count=int(min(np.count_nonzero(successes), np.count_nonzero(trials - successes))),
        min_size=compute_kish_size(group_indices),
    )


def _compute_lower_ratio_limit(numerator: Interval, denominator: Interval) -> float:
    numerator_term = numerator.low * (2 * numerator.value - numerator.low)
    if numerator_term <= 0:
        return 0.0
    denominator_term = denominator.high * (2 * denominator.value - denominator.high)
    product = numerator.value * denominator.value
    return float(numerator_term / (product + np.sqrt(product**2 - numerator_term * denominator_term)))


def estimate_weighted_fraction(first: Interval, second: Interval, weight: float) -> Interval:
    """Estimate ``w a / (w a + (1 - w) b)`` for independent proportions a and b, and w = `weight`.

    The limits are those of the ratio a / b by the method of variance estimates recovery (MOVER).
    """
    total = weight * first.value + (1 - weight) * second.value
    if not total > 0:
        return UNDEFINED
    odds = weight / (1 - weight)
    min_odds = odds * _compute_lower_ratio_limit(first, second)
    min_inverse_odds = _compute_lower_ratio_limit(second, first) / odds
    return Interval(weight * first.value / total, min_odds / (1 + min_odds), 1 / (1 + min_inverse_odds))


def estimate_paired_difference(first: BoolArray, second: BoolArray, group_indices: IntArray) -> Interval:
    """Estimate ``second.mean() - first.mean()`` on the same rows, by MOVER from the two discordant proportions."""
    if len(first) == 0:
        return UNDEFINED
    gain = estimate_proportion(second & ~first, group_indices)
    loss = estimate_proportion(first & ~second, group_indices)
    correlation = 0.0
    if gain.value > 0 and loss.value > 0:
        # The correlation of two cells of a multinomial distribution.
        correlation = -np.sqrt(gain.value * loss.value / ((1 - gain.value) * (1 - loss.value)))

    def combine_margins(gain_margin: float, loss_margin: float) -> float:
        return float(np.sqrt(gain_margin**2 + loss_margin**2 - 2 * correlation * gain_margin * loss_margin))

    value = gain.value - loss.value
    low = value - combine_margins(gain.value - gain.low, loss.high - loss.value)
    high = value + combine_margins(gain.high - gain.value, loss.value - loss.low)
    return Interval(value, max(low, -1.0), min(high, 1.0))
