"""The balanced accuracy of a reading study, with both its readers and its ECGs treated as sampled.

The variance is that of Obuchowski and Rockette, with weights for incomplete answers. docs/methods.md has the formulas.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.stats.proportions import UNDEFINED, Interval

ALPHA = 0.05
"""The two-sided error rate of an interval."""


@dataclass(frozen=True)
class AccuracyEstimate:
    """A balanced accuracy with the two components of its variance.

    Attributes
    ----------
    value : float
        NaN if no reader has answered both a real and a generated ECG.
    ecg_variance, reader_variance : float
        The variance from sampling ECGs and from sampling readers, each divided by ``value * (1 - value)``.
    ecg_count, reader_count : int
        The ECGs and readers that `value` is computed from.
    """

    value: float
    ecg_variance: float
    reader_variance: float
    ecg_count: int
    reader_count: int

    @property
    def effective_size(self) -> float:
        """The number of independent answers that give an equally wide interval."""
        if self.reader_count == 0:
            return 0.0
        variance = self.ecg_variance + self.reader_variance
        if self.reader_variance == 0:
            return 1 / variance
        # Satterthwaite's approximation, since the reader component is estimated from few readers.
        degrees_of_freedom = (self.reader_count - 1) * (variance / self.reader_variance) ** 2
        quantile_ratio = ndtri(ALPHA / 2) / stdtrit(degrees_of_freedom, ALPHA / 2)
        return float(quantile_ratio**2 / variance)

    def compute_interval(self, alpha: float = ALPHA) -> Interval:
        """Return the Clopper-Pearson interval at the effective size."""
        if self.reader_count == 0:
            return UNDEFINED
        successes = self.value * self.effective_size
        failures = (1 - self.value) * self.effective_size
        low = betaincinv(successes, failures + 1, alpha / 2) if successes else 0
        high = betaincinv(successes + 1, failures, 1 - alpha / 2) if failures else 1
        return Interval(self.value, float(low), float(high))

    def extrapolate_design(self, ecg_count: int, reader_count: int) -> AccuracyEstimate:
        """Return the estimate that a study of another size would give. More readers reduce only `reader_variance`."""
        return replace(
            self,
            ecg_variance=self.ecg_variance * self.ecg_count / ecg_count,
            reader_variance=self.reader_variance * self.reader_count / reader_count,
            ecg_count=ecg_count,
            reader_count=reader_count,
        )


def has_both_kinds(answers: pd.DataFrame) -> pd.Series:
    """Return for each answer whether its reader has answered both a real and a generated ECG."""
    return answers.groupby("reader")["generated"].transform("nunique") == 2


def _tabulate_answers(answers: pd.DataFrame) -> tuple[FloatArray, BoolArray]:
    """Return 1 for a correct answer, of shape (n_readers, n_ecgs) with NaN for none, and each ECG's kind."""
    reader_indices, readers = pd.factorize(answers["reader"])
    ecg_indices, numbers = pd.factorize(answers["number"])
    scores = np.full((len(readers), len(numbers)), np.nan)
    scores[reader_indices, ecg_indices] = answers["generated"] == answers["said_generated"]
    is_generated = np.zeros(len(numbers), bool)
    is_generated[ecg_indices] = answers["generated"]
    return scores, is_generated


def _compute_reader_variance(accuracies: FloatArray, weights: FloatArray, influence: FloatArray) -> float:
    """Return the variance between readers, net of the part that the sampling of ECGs explains."""
    reader_count = len(accuracies)
    squared_deviations = np.square(accuracies - weights @ accuracies)
    expected_deviations = np.square(influence - weights @ influence).sum(1)
    excess = np.square(weights) @ (squared_deviations - expected_deviations)
    return max(float(excess), 0.0) * reader_count / (reader_count - 1)


def estimate_accuracy(answers: pd.DataFrame) -> AccuracyEstimate:
    """Estimate the mean of the readers' balanced accuracies from the table of `StudyStore.get_answers`.

    A reader's weight is the harmonic mean of their counts of real and of generated ECGs, so it is 0 without both.
    """
    answers = answers[has_both_kinds(answers)]
    if answers.empty:
        return AccuracyEstimate(np.nan, np.nan, np.nan, 0, 0)
    scores, is_generated = _tabulate_answers(answers)
    reader_count, ecg_count = scores.shape
    is_answered = ~np.isnan(scores)
    kind_indices = is_generated.astype(int)
    kind_indicators = np.eye(2)[kind_indices]
    # Each of shape (n_readers, 2), for the real and the generated ECGs.
    counts = is_answered @ kind_indicators
    rates = np.nan_to_num(scores) @ kind_indicators / counts
    accuracies = rates.mean(1)
    harmonic_counts = 1 / (1 / counts).sum(1)
    weights = harmonic_counts / harmonic_counts.sum()
    value = float(np.average(accuracies, weights=harmonic_counts))

    answer_weights = is_answered / (2 * counts[:, kind_indices])
    # The ECG component if the readers always agree, and if their answers are independent.
    max_variance = float(np.square(weights @ answer_weights).sum())
    min_variance = float(np.square(weights[:, None] * answer_weights).sum())
    if reader_count == 1 or value in (0, 1):
        return AccuracyEstimate(value, max_variance, 0.0, ecg_count, reader_count)

    bessel_factors = np.sqrt(counts / np.maximum(counts - 1, 1))
    residuals = np.nan_to_num(scores - rates[:, kind_indices]) * bessel_factors[:, kind_indices]
    influence = answer_weights * residuals / np.sqrt(value * (1 - value))
    observed_variance = np.clip(np.square(weights @ influence).sum(), min_variance, max_variance)
    # Few errors say little about the agreement, so `max_variance` has the weight of one informative ECG.
    informative_count = min((scores == outcome).any(0).sum() for outcome in (0, 1))
    ecg_variance = (informative_count * observed_variance + max_variance) / (informative_count + 1)
    reader_variance = _compute_reader_variance(accuracies / np.sqrt(value * (1 - value)), weights, influence)
    return AccuracyEstimate(value, float(ecg_variance), reader_variance, ecg_count, reader_count)
