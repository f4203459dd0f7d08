"""ROC and precision-recall curves of one class, and the areas under them."""

from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.stats.classification_metrics import compute_auroc_with_influence
from ecgcore.stats.proportions import UNDEFINED, Interval, compute_kish_size, compute_score_interval

# Empirical: a subgroup with fewer positive or negative rows gets no area, since one row would decide it.
MIN_OUTCOME_COUNT = 5


@dataclass(frozen=True, eq=False)
class ThresholdCounts:
    """The numbers of positive and negative rows with a score of at least each distinct score, in descending order."""

    thresholds: FloatArray
    true_positives: IntArray
    false_positives: IntArray

    @property
    def sensitivity(self) -> FloatArray:
        """The fraction of the positive rows that reach each threshold."""
        return np.asarray(self.true_positives / self.true_positives[-1])

    @property
    def specificity(self) -> FloatArray:
        """The fraction of the negative rows that are below each threshold."""
        return np.asarray((self.false_positives[-1] - self.false_positives) / self.false_positives[-1])

    @property
    def precision(self) -> FloatArray:
        """The fraction of the rows that reach each threshold that are positive."""
        return np.asarray(self.true_positives / (self.true_positives + self.false_positives))


def has_both_outcomes(is_positive: BoolArray) -> bool:
    """Test whether there are positive and negative rows."""
    return bool(is_positive.any() and not is_positive.all())


def has_enough_outcomes(indicators: BoolArray) -> BoolArray:
    """Test whether each column of `indicators` has `MIN_OUTCOME_COUNT` positive and negative rows."""
    positive_counts = indicators.sum(0)
    return np.asarray(np.minimum(positive_counts, len(indicators) - positive_counts) >= MIN_OUTCOME_COUNT)


def count_by_threshold(is_positive: BoolArray, scores: FloatArray) -> ThresholdCounts:
    """Count the true and false positives with each distinct score as the threshold."""
    order = np.argsort(-scores)
    sorted_scores = scores[order]
    last_indices = np.flatnonzero(np.diff(sorted_scores, append=-np.inf))
    true_positives = is_positive[order].cumsum()[last_indices]
    return ThresholdCounts(sorted_scores[last_indices], true_positives, last_indices + 1 - true_positives)


def compute_auprc_with_influence(is_positive: BoolArray, scores: FloatArray) -> tuple[float, FloatArray]:
    """Return the average precision of one class, and each row's first-order effect on it."""
    _, ranks = np.unique(-scores, return_inverse=True)
    positive_counts = np.bincount(ranks, is_positive)
    predicted_counts = np.bincount(ranks).cumsum()
    precision = positive_counts.cumsum() / predicted_counts
    positive_count = positive_counts.sum()
    auprc = float(positive_counts @ precision / positive_count)
    # A row enters the precision at its own threshold and at every lower one.
    weights = positive_counts / predicted_counts
    numerator_effect = weights[::-1].cumsum()[::-1]
    denominator_effect = (weights * precision)[::-1].cumsum()[::-1]
    positive_effect = precision - auprc + numerator_effect
    influence = np.where(is_positive, positive_effect[ranks], 0) - denominator_effect[ranks]
    return auprc, influence / positive_count


AREA_ESTIMATORS = {"auroc": compute_auroc_with_influence, "auprc": compute_auprc_with_influence}


def _measure_sample(is_positive: BoolArray, scores: FloatArray, group_indices: IntArray) -> tuple[int, float]:
    """Return the `informative_count` and the `min_size` of `compute_score_interval` for an area."""
    positive_groups = group_indices[is_positive]
    negative_groups = group_indices[~is_positive]
    # Only the groups in the overlap of the two score ranges inform the variance.
    overlapping_positives = positive_groups[scores[is_positive] <= scores[~is_positive].max()]
    overlapping_negatives = negative_groups[scores[~is_positive] >= scores[is_positive].min()]
    informative_count = min(len(np.unique(overlapping_positives)), len(np.unique(overlapping_negatives)))
    min_size = min(compute_kish_size(positive_groups), compute_kish_size(negative_groups))
    return informative_count, min_size


def estimate_mean_auroc(indicators: BoolArray, scores: FloatArray, group_indices: IntArray) -> Interval:
    """Estimate the mean AUROC of the columns, each of which must have both outcomes."""
    columns = list(zip(indicators.T, scores.T, strict=True))
    values, influences = zip(*(compute_auroc_with_influence(*column) for column in columns), strict=True)
    informative_counts, min_sizes = zip(*(_measure_sample(*column, group_indices) for column in columns), strict=True)
    variance = float(np.square(np.bincount(group_indices, np.mean(influences, 0))).sum())
    return compute_score_interval(
        float(np.mean(values)), variance, informative_count=sum(informative_counts), min_size=min(min_sizes)
    )


def estimate_areas(is_positive: BoolArray, scores: FloatArray, group_indices: IntArray) -> dict[str, Interval]:
    """Estimate ``auroc`` and ``auprc`` with cluster-robust intervals; NaN unless both outcomes occur."""
    if not has_both_outcomes(is_positive):
        return dict.fromkeys(AREA_ESTIMATORS, UNDEFINED)
    informative_count, min_size = _measure_sample(is_positive, scores, group_indices)
    intervals = {}
    for name, estimator in AREA_ESTIMATORS.items():
        value, influence = estimator(is_positive, scores)
        variance = float(np.square(np.bincount(group_indices, influence)).sum())
        intervals[name] = compute_score_interval(
            value, variance, informative_count=informative_count, min_size=min_size
        )
    return intervals
