"""Bin assignment, per-bin sums, and the per-bin residuals of a calibrated model.

`confidence` and `outcomes` have shape (n_samples, n_columns), and each column is binned separately. A residual is an
outcome (0 or 1) minus its confidence.
"""

from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import Array, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import check_range
from ecgcore.core.numeric import divide_or_nan

_MAX_BIN_COUNT = 1000  # Bounds the memory of the (n_columns, n_bins, n_draws) arrays.
# These keep the divisions of an empty or zero-variance bin finite.
_MIN_SUM_OF_SQUARES = 1e-300
_MIN_VARIANCE = 1e-12
# Keeps a sum that is an integer up to rounding from being rounded up.
_CEILING_TOLERANCE = 1e-9
# Empirical. More groups are merged into this many units, which stay independent and bound the time.
_MAX_SIGN_FLIP_UNIT_COUNT = 500
_SIGN_FLIP_DRAW_COUNT = 400


@dataclass(frozen=True)
class BinSums:
    """The row count and the sums of each bin, of shape (n_columns, n_bins)."""

    counts: IntArray
    confidence: FloatArray
    outcomes: FloatArray

    def compute_ece(self) -> FloatArray:
        """Compute the ECE of each column."""
        return compute_binned_ece(self.outcomes - self.confidence, self.counts.sum(1))

    def compute_mce(self) -> FloatArray:
        """Compute the MCE of each column."""
        return compute_binned_mce(self.outcomes - self.confidence, self.counts)


def compute_binned_ece(residual_sums: FloatArray, row_count: Array | int) -> FloatArray:
    """Compute the ECE of each column from `residual_sums` of shape (n_columns, n_bins, ...)."""
    return np.asarray(np.abs(residual_sums).sum(1) / row_count)


def compute_binned_mce(residual_sums: FloatArray, counts: Array) -> FloatArray:
    """Compute the MCE of each column from `residual_sums` and `counts` of shape (n_columns, n_bins, ...)."""
    return np.asarray((np.abs(residual_sums) / np.maximum(counts, 1)).max(1))


def validate_bin_count(n_bins: int) -> int:
    """Return `n_bins` as an int; raise `InputError` if it is out of range."""
    check_range("n_bins", n_bins, 1, _MAX_BIN_COUNT, whole=True)
    return int(n_bins)


def assign_uniform_bins(confidence: FloatArray, n_bins: int) -> IntArray:
    """Return the index of each value's equal-width bin. Bins are ``[low, high)``, and 1.0 is in the last."""
    return np.asarray(np.minimum((confidence * n_bins).astype(np.intp), n_bins - 1))


def _compute_quantile_edges(row_count: int, n_bins: int) -> IntArray:
    """Return the rank at which each equal-count bin starts, followed by `row_count`."""
    edge_indices = np.arange(n_bins + 1)
    return np.asarray(edge_indices * (row_count // n_bins) + np.minimum(edge_indices, row_count % n_bins))


def assign_quantile_bins(confidence: FloatArray, n_bins: int) -> IntArray:
    """Return the index of each value's equal-count bin. Tied values all go to the first bin that contains one."""
    upper_limits = np.sort(confidence, 0)[_compute_quantile_edges(len(confidence), n_bins)[1:] - 1]
    return np.column_stack(
        [np.searchsorted(limits, column) for limits, column in zip(upper_limits.T, confidence.T, strict=True)]
    )


def flatten_bin_indices(bin_indices: IntArray, n_bins: int) -> IntArray:
    """Convert `bin_indices` to indices into a flattened (n_columns, n_bins) array."""
    column_count = bin_indices.shape[1]
    if column_count == 1:
        return bin_indices.ravel()
    return np.asarray((bin_indices + n_bins * np.arange(column_count)).ravel())


def sum_by_bin(bin_indices: IntArray, n_bins: int, *arrays: Array | None) -> list[Array]:
    """Sum each of `arrays` into shape (n_columns, n_bins). None counts the rows."""
    flat_indices = flatten_bin_indices(bin_indices, n_bins)
    size = bin_indices.shape[1] * n_bins
    return [
        np.bincount(flat_indices, None if array is None else array.ravel(), size).reshape(-1, n_bins)
        for array in arrays
    ]


def sum_uniform_bins(confidence: FloatArray, outcomes: BoolArray, n_bins: int) -> BinSums:
    """Sum over equal-width bins."""
    return BinSums(*sum_by_bin(assign_uniform_bins(confidence, n_bins), n_bins, None, confidence, outcomes))


def _compute_prefix_sums(values: Array, stops: IntArray) -> FloatArray:
    """Return ``values[:stop].sum()`` for each of the ascending `stops`."""
    starts = np.concatenate([[0], stops[:-1]])
    return np.cumsum([values[start:stop].sum() for start, stop in zip(starts, stops, strict=True)], dtype=float)


def sum_quantile_bins(confidence: FloatArray, outcomes: BoolArray, n_bins: int) -> BinSums:
    """Sum over equal-count bins.

    An edge within tied confidences divides their positive outcomes proportionally, so row order has no effect.
    """
    # The bit pattern of a float in [0, 1] sorts as the float does. With the outcome as the lowest bit, one sort of
    # integers orders both, and is faster than an argsort.
    outcome_bit = np.uint64(1)
    keys = np.array(confidence.T, order="C").view(np.uint64)
    keys <<= outcome_bit
    keys |= outcomes.T
    keys.sort(axis=1)
    edges = _compute_quantile_edges(len(confidence), n_bins)
    cumulative_confidence = np.empty((len(keys), n_bins + 1))
    cumulative_outcomes = np.empty_like(cumulative_confidence)
    for column, sorted_keys in enumerate(keys):
        edge_keys = sorted_keys[np.minimum(edges, len(sorted_keys) - 1)] & ~outcome_bit
        tie_starts = np.searchsorted(sorted_keys, edge_keys)
        positive_starts = np.searchsorted(sorted_keys, edge_keys | outcome_bit)
        tie_stops = np.searchsorted(sorted_keys, edge_keys | outcome_bit, side="right")
        positive_fractions = divide_or_nan(tie_stops - positive_starts, tie_stops - tie_starts)
        positives_before_ties = _compute_prefix_sums(sorted_keys & outcome_bit, tie_starts)
        cumulative_outcomes[column] = positives_before_ties + (edges - tie_starts) * positive_fractions
        cumulative_confidence[column] = _compute_prefix_sums((sorted_keys >> outcome_bit).view(np.float64), edges)
    counts = np.tile(np.diff(edges), (len(keys), 1))
    return BinSums(counts, np.diff(cumulative_confidence), np.diff(cumulative_outcomes))


def simulate_null_residuals(
    bin_indices: IntArray, confidence: FloatArray, n_bins: int, draw_count: int, rng: np.random.Generator
) -> FloatArray:
    """Draw residual sums of shape (n_columns, n_bins, draw_count) for outcomes that follow their confidence.

    A bin's positive count is drawn from a binomial with its mean and variance, so a draw costs nothing per row.
    """
    means, sums_of_squares = sum_by_bin(bin_indices, n_bins, confidence, confidence**2)
    matched_trials = np.rint(means**2 / np.maximum(sums_of_squares, _MIN_SUM_OF_SQUARES))
    min_trials = np.maximum(np.ceil(means - _CEILING_TOLERANCE), 1)
    trials = np.maximum(matched_trials, min_trials)
    probabilities = np.minimum(means / trials, 1)
    positive_counts = rng.binomial(trials.astype(int)[..., None], probabilities[..., None], (*means.shape, draw_count))
    # Rounding the trial count changes the variance; the scale restores it.
    expected_variances = np.maximum(means - sums_of_squares, 0)
    binomial_variances = np.maximum(means * (1 - probabilities), _MIN_VARIANCE)
    scales = np.sqrt(expected_variances / binomial_variances)
    return np.asarray((positive_counts - means[..., None]) * scales[..., None])


def simulate_sign_flip_ece(
    bin_indices: IntArray, residuals: FloatArray, n_bins: int, group_indices: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Draw the mean ECE of the columns with a random sign for each group's residuals (a wild cluster bootstrap).

    Unlike `simulate_null_residuals`, this keeps the correlation between the bins that one group's rows fall in.
    """
    row_count, column_count = residuals.shape
    unit_count = min(int(group_indices.max()) + 1, _MAX_SIGN_FLIP_UNIT_COUNT)
    unit_indices = np.repeat(group_indices % unit_count, column_count)
    cell_indices = flatten_bin_indices(bin_indices, n_bins)
    size = column_count * n_bins * unit_count
    sums = np.bincount(cell_indices * unit_count + unit_indices, residuals.ravel(), size).reshape(-1, unit_count)
    signs = rng.choice([-1.0, 1.0], (unit_count, _SIGN_FLIP_DRAW_COUNT))
    return np.asarray(np.abs(sums @ signs).sum(0) / (row_count * column_count))


def compute_std_inflation(
    confidence: FloatArray, outcomes: BoolArray, n_bins: int, group_indices: IntArray, *, center: bool = True
) -> float:
    """Compute the factor by which correlation within groups raises the standard deviation of a bin's residual sum.

    It is the square root of the design effect, and at least 1. `center` subtracts each bin's mean residual, so that a
    miscalibration does not count as correlation. With few groups, that underestimates the factor.
    """
    if group_indices.max() + 1 == len(group_indices):
        return 1.0
    bin_indices = assign_uniform_bins(confidence, n_bins)
    residuals = outcomes - confidence
    counts, residual_sums = sum_by_bin(bin_indices, n_bins, None, residuals)
    flat_indices = flatten_bin_indices(bin_indices, n_bins)
    residuals = residuals.ravel()
    if center:
        residuals = residuals - (residual_sums / np.maximum(counts, 1)).ravel()[flat_indices]
    cell_keys = np.repeat(group_indices, bin_indices.shape[1]) * counts.size + flat_indices
    _, cell_indices = np.unique(cell_keys, return_inverse=True)
    clustered_variance = np.sum(np.bincount(cell_indices, residuals) ** 2)
    independent_variance = max(float(np.sum(residuals**2)), _MIN_VARIANCE)
    return float(np.sqrt(max(clustered_variance / independent_variance, 1.0)))
