"""Score tests of calibration, and their power against stated faults.

Each statistic is a weighted sum of the residuals (outcome minus probability). Its moments under a calibrated model are
exact, so it needs no fit, and stays valid for rare classes, whose fitted slopes are biased.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.stats.tails import compute_upper_tail
from ecgcore.stats.targets import LabeledProbabilities, compute_clipped_logit, sum_rows, to_logits

# The faults that a sample must be able to show. Conventions of this package, stated in docs/methods.md.
FAULT_LOGIT_FACTOR = 1.5
FAULT_ODDS_RATIO = 2.0
_MIN_VARIANCE = 1e-12  # Below this, a statistic is constant and tests nothing.


@dataclass(frozen=True, eq=False)
class ScoreTest:
    """A two-sided test of whether a weighted sum of residuals is 0.

    Attributes
    ----------
    z_score, p_value : float
    weights : ndarray of shape (n_samples, n_evaluated_classes)
    null_std : float
        The standard deviation of the sum for a calibrated model, including `design_effect`.
    design_effect : float
        The factor by which correlation within a patient, across rows and labels, raises the variance.
    """

    z_score: float
    p_value: float
    weights: FloatArray
    null_std: float
    design_effect: float


def _get_evaluated_probs(labeled: LabeledProbabilities) -> FloatArray:
    return labeled.probs[:, labeled.evaluated_class_indices.start :]


def _center_row_weights(weights: FloatArray, probs: FloatArray) -> FloatArray:
    return np.asarray(weights - sum_rows(weights * probs)[:, None])


def _compute_variance(weights: FloatArray, probs: FloatArray, task: str) -> float:
    if task == "multiclass":
        return float(np.vdot(np.square(_center_row_weights(weights, probs)), probs))
    return float(np.vdot(np.square(weights), probs * (1 - probs)))


def _compute_third_moment(weights: FloatArray, probs: FloatArray, task: str) -> float:
    if task == "multiclass":
        centered_weights = _center_row_weights(weights, probs)
        return float(np.vdot(np.square(centered_weights), centered_weights * probs))
    return float(np.vdot(np.square(weights), weights * probs * (1 - probs) * (1 - 2 * probs)))


def _run_score_test(labeled: LabeledProbabilities, weights: FloatArray, group_indices: IntArray) -> ScoreTest:
    probs = _get_evaluated_probs(labeled)
    variance = _compute_variance(weights, probs, labeled.task)
    if variance < _MIN_VARIANCE:
        return ScoreTest(0.0, 1.0, weights, 0.0, 1.0)
    terms = weights * (labeled.flags[:, labeled.evaluated_class_indices.start :] - probs)
    row_terms = sum_rows(terms)
    independent_terms = row_terms if labeled.task == "multiclass" else terms
    independent_variance = max(float(np.vdot(independent_terms, independent_terms)), _MIN_VARIANCE)
    clustered_variance = float(np.square(np.bincount(group_indices, row_terms)).sum())
    design_effect = max(clustered_variance / independent_variance, 1.0)
    null_std = float(np.sqrt(variance * design_effect))
    z_score = float(row_terms.sum() / null_std)
    skewness = _compute_third_moment(weights, probs, labeled.task) / variance**1.5 * np.sqrt(design_effect)
    p_value = 2 * compute_upper_tail(abs(z_score), float(np.sign(z_score) * skewness))
    return ScoreTest(z_score, p_value, weights, null_std, design_effect)


def run_slope_test(labeled: LabeledProbabilities, group_indices: IntArray) -> ScoreTest:
    """Test for a common calibration slope of 1, with a free intercept per class. Underconfidence gives z > 0."""
    probs = _get_evaluated_probs(labeled)
    logits = compute_clipped_logit(probs)
    variances = probs * (1 - probs)
    mean_logits = (logits * variances).sum(0) / np.maximum(variances.sum(0), _MIN_VARIANCE)
    return _run_score_test(labeled, logits - mean_logits, group_indices)


def run_ratio_test(labeled: LabeledProbabilities, group_indices: IntArray) -> ScoreTest:
    """Test for a mean observed / expected ratio of 1 over the classes. Too few predicted positives give z > 0."""
    probs = _get_evaluated_probs(labeled)
    # The added row keeps a class that is almost never predicted from dominating the sum.
    class_weights = 1 / (probs.sum(0) + 1)
    return _run_score_test(labeled, np.broadcast_to(class_weights, probs.shape), group_indices)


def run_temperature_test(labeled: LabeledProbabilities, group_indices: IntArray) -> ScoreTest:
    """Test for a temperature of 1. Underconfidence gives z > 0."""
    return _run_score_test(labeled, to_logits(_get_evaluated_probs(labeled), labeled.task), group_indices)


def _iter_fault_probs(labeled: LabeledProbabilities) -> Iterator[FloatArray]:
    """Yield the true probabilities under each stated fault."""
    logits = to_logits(_get_evaluated_probs(labeled), labeled.task)
    for sign in (-1, 1):
        scaled_logits = logits * FAULT_LOGIT_FACTOR**sign
        if labeled.task == "multiclass":
            yield scipy.special.softmax(scaled_logits, 1)
        else:
            yield scipy.special.expit(scaled_logits)
            yield scipy.special.expit(logits + sign * np.log(FAULT_ODDS_RATIO))


def estimate_power(labeled: LabeledProbabilities, tests: Sequence[ScoreTest], level: float) -> float:
    """Estimate the power of the best of `tests` at `level`, against the stated fault that is hardest to detect."""
    probs = _get_evaluated_probs(labeled)
    critical_z_score = -scipy.special.ndtri(level / 2)

    def estimate_test_power(test: ScoreTest, fault_probs: FloatArray) -> float:
        if test.null_std == 0:
            return 0.0
        shift = abs(np.vdot(test.weights, fault_probs - probs))
        fault_variance = test.design_effect * _compute_variance(test.weights, fault_probs, labeled.task)
        fault_std = np.sqrt(max(fault_variance, _MIN_VARIANCE))
        return float(scipy.special.ndtr((shift - critical_z_score * test.null_std) / fault_std))

    return min(
        max(estimate_test_power(test, fault_probs) for test in tests) for fault_probs in _iter_fault_probs(labeled)
    )
