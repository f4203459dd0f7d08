"""Regression probes: ridge regression on frozen encoder features."""

import numpy as np

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.numeric import divide_or_nan
from ecgcore.stats.bootstrap import encode_groups

REGRESSION = "regression"
"""The task of a probe whose target is continuous."""
REGRESSION_METRICS = ("mae", "r2")
MIN_SUBJECT_COUNT = 2
"""Cross-validation needs a subject to fit on and a subject to score."""
# Part of the probing protocol. The penalties multiply the squared weights in the mean squared error.
_PENALTIES = np.logspace(-6, 3, 19)
_FOLD_COUNT = 5
_FOLD_SEED = 0
# Below this fraction of a variable's magnitude, its standard deviation is rounding error.
_MIN_RELATIVE_STD = 1e-7


def _predict_for_penalties(
    train_features: FloatArray, values: FloatArray, test_features: FloatArray, penalties: FloatArray
) -> FloatArray:
    """Fit a ridge regression for each penalty, and return predictions of shape (n_test, n_penalties)."""
    mean = train_features.mean(0)
    std = train_features.std(0)
    scale = np.where(std > _MIN_RELATIVE_STD * np.abs(mean), std, np.inf)
    standardized = (train_features - mean) / scale
    # One decomposition gives the solution for every penalty.
    left_vectors, singular_values, right_vectors = np.linalg.svd(standardized, full_matrices=False)
    projections = singular_values * (left_vectors.T @ (values - values.mean()))
    weights = right_vectors.T @ (projections[:, None] / (singular_values[:, None] ** 2 + len(values) * penalties))
    return np.asarray((test_features - mean) / scale @ weights + values.mean())


def select_penalty(features: FloatArray, values: FloatArray, subjects: ArrayLike | None) -> float:
    """Return the penalty with the least squared error in a cross-validation whose folds share no subject."""
    subject_indices = encode_groups(subjects, len(values))
    subject_folds = np.random.default_rng(_FOLD_SEED).permutation(subject_indices.max() + 1) % _FOLD_COUNT
    folds = subject_folds[subject_indices]
    squared_errors = np.zeros(len(_PENALTIES))
    for fold in np.unique(folds):
        is_holdout = folds == fold
        predictions = _predict_for_penalties(
            features[~is_holdout], values[~is_holdout], features[is_holdout], _PENALTIES
        )
        squared_errors += np.square(predictions - values[is_holdout, None]).sum(0)
    return float(_PENALTIES[squared_errors.argmin()])


def compute_ridge_predictions(
    train_features: FloatArray, values: FloatArray, test_features: FloatArray, subjects: ArrayLike | None
) -> FloatArray:
    """Fit a ridge probe, and return test predictions of shape (n_test, 1); NaN if there are too few `subjects`."""
    if encode_groups(subjects, len(values)).max() + 1 < MIN_SUBJECT_COUNT:
        return np.full((len(test_features), 1), np.nan)
    train_features = train_features.astype(np.float64)
    penalty = select_penalty(train_features, values, subjects)
    return _predict_for_penalties(train_features, values, test_features, np.array([penalty]))


def compute_regression_scores(
    values: FloatArray, predictions: FloatArray, weights: FloatArray | None = None
) -> dict[str, FloatArray]:
    """Compute `REGRESSION_METRICS` for each column of `weights`. R² is NaN if the weighted `values` are constant."""
    weights = np.ones((len(values), 1)) if weights is None else weights
    weights = weights / weights.sum(0)
    errors = predictions[:, 0] - values
    variance = (np.square(values[:, None] - values @ weights) * weights).sum(0)
    variance[variance <= np.square(_MIN_RELATIVE_STD * values.mean())] = 0
    return {"mae": np.abs(errors) @ weights, "r2": 1 - divide_or_nan(np.square(errors) @ weights, variance)}
