"""The small classifier of the adherence and utility checks, and its bootstrapped AUROC."""

from dataclasses import dataclass, field

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.cache import get_or_compute_array
from ecgcore.core.numeric import compute_nanmean
from ecgcore.core.progress import Progress
from ecgcore.models.classification import fit_classifier, predict
from ecgcore.stats.bootstrap import compute_percentile_interval, iter_bootstrap_weights
from ecgcore.stats.classification_metrics import compute_class_aurocs

# The smallest training set that gives a usable classifier (empirical).
MIN_TRAINING_SIZE = 30
# Bootstrap resamples for a 95% interval; a compromise between its precision and time.
RESAMPLE_COUNT = 200
CHANCE_AUROC = 0.5
# The standard normal distribution's 80th percentile, for the conventional power of 80%.
_POWER_Z_SCORE = 0.84


@dataclass(frozen=True)
class AurocEstimate:
    """A macro AUROC with its bootstrap resamples. The resamples of two estimates on one test set are paired."""

    value: float
    resamples: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval, which is NaN without resamples."""
        return compute_percentile_interval(self.resamples)


def has_power_against_chance(limit: float, standard_error: float) -> bool:
    """Return whether an AUROC at chance, with `standard_error`, falls below `limit` with a probability of 80%."""
    return bool(CHANCE_AUROC + _POWER_Z_SCORE * standard_error < limit)


def estimate_auroc(indicators: IntArray, scores: FloatArray) -> AurocEstimate:
    """Bootstrap the macro AUROC of `scores` against `indicators`, both of shape (n_ecgs, n_classes)."""
    ecg_count = len(indicators)
    weights = np.hstack([np.ones((ecg_count, 1)), *iter_bootstrap_weights(ecg_count, RESAMPLE_COUNT, 0)])
    aurocs = compute_nanmean(compute_class_aurocs(indicators.astype(bool), scores, weights), 0)
    return AurocEstimate(float(aurocs[0]), aurocs[1:])


def train_and_predict(
    train_signals: FloatArray, train_indicators: IntArray, test_signals: FloatArray, progress: Progress
) -> FloatArray:
    """Train a classifier, and return its ``(n_test, n_classes)`` probabilities. The result is cached on disk."""

    def compute_probabilities() -> FloatArray:
        model = fit_classifier(
            train_signals, train_indicators, width=16, epochs=20, lr=3e-3, batch_size=32, progress=progress
        )
        return predict(model, test_signals)

    return get_or_compute_array(("utility", train_signals, train_indicators, test_signals), compute_probabilities)
