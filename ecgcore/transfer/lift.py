"""An encoder's lift over its floor of untrained encoders, and the rule that decides whether it is a gain."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit

from ecgcore.core.array_types import FloatArray
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.stats.bootstrap import compute_percentile_interval

MIN_LIFT = 0.05
"""The lift that a cell must be able to show. For an error, it is a fraction of the floor. Part of the protocol."""
MIN_SEED_COUNT = 2
"""One untrained encoder gives no estimate of the variation between seeds."""
MIN_TEST_SUBJECT_COUNT = 6
"""With fewer, even a gain on every subject is not significant in a two-sided sign test at 5%."""
# One-sided, since only a gain counts.
_SEED_CONFIDENCE = 0.95


class LiftVerdict(StrEnum):
    """Whether a cell is above its floor."""

    ABOVE = "yes"
    NOT_ABOVE = "no"
    INCONCLUSIVE = "inconclusive"
    NO_FLOOR = "no floor"
    NO_SCORE = "no score"


def compute_lift(metric: str, scores: FloatArray, seed_scores: FloatArray) -> list[float]:
    """Return the gain of `scores` over the mean of `seed_scores`, and its paired 95% limits.

    `scores` has the test score and then that of each resample. `seed_scores` has such a row for each untrained seed.
    """
    gains = scores - seed_scores.mean(0)
    if get_metric_info(metric).better == "lower":
        gains = -gains
    return [gains[0], *compute_percentile_interval(gains[1:])]


def _compute_seed_margin(floor: Sequence[float]) -> float:
    """Return the upper prediction limit of one more untrained encoder's lift over the mean of `floor`."""
    seed_count = len(floor)
    standard_error = np.std(floor, ddof=1) * np.sqrt(1 + 1 / seed_count)
    return float(stdtrit(seed_count - 1, _SEED_CONFIDENCE) * standard_error)


def classify_lift(metric: str, lift: Sequence[float], floor: Sequence[float], subject_count: int) -> LiftVerdict:
    """Decide on a `lift` with its 95% limits, given each untrained seed's score and the number of test subjects."""
    if len(floor) < MIN_SEED_COUNT or subject_count < MIN_TEST_SUBJECT_COUNT or not np.isfinite(lift).all():
        return LiftVerdict.INCONCLUSIVE
    value, low, high = lift
    is_error = get_metric_info(metric).better == "lower"
    floor_mean = np.mean(floor)
    best_seed_lift = floor_mean - min(floor) if is_error else max(floor) - floor_mean
    seed_margin = _compute_seed_margin(floor)
    if low > 0 and value > max(best_seed_lift, seed_margin):
        return LiftVerdict.ABOVE
    min_lift = MIN_LIFT * floor_mean if is_error else MIN_LIFT
    max_possible_lift = floor_mean if is_error else 1 - floor_mean
    # At a ceiling, no encoder could gain `min_lift`, so only a loss is conclusive.
    excluded_lift = min_lift if max_possible_lift > min_lift else 0
    upper_limit = value + np.hypot(high - value, seed_margin)
    return LiftVerdict.NOT_ABOVE if upper_limit < excluded_lift else LiftVerdict.INCONCLUSIVE
