"""Matching of beat morphology, at any rhythm, time stretch, filter, gain and polarity.

A linear projection of the median beats selects candidates. Each candidate is then fitted to the query's beat, with one
filter for all leads and a gain per lead. The constants are empirical.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.evaluation.copies.beat_windows import WINDOW_OFFSETS, BeatWindows, get_stretch_matrix

# The compared part of a window, in samples. It is short enough to exclude the adjacent beats at most rates.
_START = -16
_STOP = 32
_TIMES = np.arange(_START, _STOP)
_TAPER = np.interp(_TIMES, [_START - 1, -7, 12, _STOP], [0, 1, 1, 0.2])
_STRETCH_FACTORS = tuple(1.04 ** np.arange(-7, 8))
_COARSE_STRETCH_FACTORS = _STRETCH_FACTORS[1::3]
_CANDIDATE_COUNT = 6
_MIN_TYPICAL_CORRELATION = 0.9
# The distance to the candidate of this rank stands for other patients, so one patient can have three training ECGs.
_REFERENCE_RANK = 4

# The filter is a sum of delayed copies, a residual stretch, and causal and anticausal exponential averages.
_FILTER_DELAYS = np.arange(-4, 5)
_UNDELAYED_INDEX = len(_FILTER_DELAYS) // 2
_FILTER_TIME_CONSTANTS = (4, 16)
_FIT_ITERATION_COUNT = 2
_RIDGE_PENALTY = 1e-5
# About the error of the interpolation. Without it, one lead could dominate the geometric mean.
_MIN_DISTANCE = 3e-5

# The projection is fitted to ignore random filters whose terms have these standard deviations.
_FILTER_TERM_STDS = np.array([0, 0, 0.05, 0.15, 0, 0.15, 0.05, 0, 0, 0.3, 0.4, 0.4, 0.4, 0.4], np.float32)
_MAX_PROJECTION_FIT_COUNT = 1000
_COVARIANCE_SHRINKAGE = 2e-3
_COMPONENT_COUNT = 64
_WHITENING_EXPONENT = 0.25
_MIN_RELATIVE_VARIANCE = 1e-4
_EPSILON = 1e-12


class BeatMatches(NamedTuple):
    """Per query beat: the nearest training ECG, the distance to it, and the distance to other patients."""

    nearest: IntArray
    distances: FloatArray
    reference_distances: FloatArray


def _build_detrending_matrix() -> FloatArray:
    """Return the matrix that tapers a beat and removes its linear trend, which depends on the adjacent beats."""
    trends = np.vander(_TIMES, 2) * _TAPER[:, None]
    return np.asarray(np.diag(_TAPER) @ (np.eye(len(_TIMES)) - trends @ np.linalg.pinv(trends)), np.float32)


def _build_filter_term_matrix() -> FloatArray:
    identity = np.eye(len(WINDOW_OFFSETS))
    columns = _TIMES - WINDOW_OFFSETS[0]
    operators = [identity[:, columns - delay] for delay in _FILTER_DELAYS]
    operators.append(np.asarray(np.gradient(identity, axis=1))[:, columns] * _TIMES / _STOP)
    lags = WINDOW_OFFSETS[:, None] - _TIMES
    for time_constant in _FILTER_TIME_CONSTANTS:
        decay = np.exp(-np.abs(lags) / time_constant) / time_constant
        operators += [np.where(lags < 0, decay, 0), np.where(lags > 0, decay, 0)]
    return np.hstack([operator @ _DETRENDING_MATRIX for operator in operators]).astype(np.float32)


_DETRENDING_MATRIX = _build_detrending_matrix()
_FILTER_TERM_MATRIX = _build_filter_term_matrix()


def _normalize(vectors: FloatArray) -> FloatArray:
    return np.asarray(vectors / np.sqrt(np.vecdot(vectors, vectors) + _EPSILON)[..., None])


def _apply_matrix(vectors: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return ``vectors @ matrix`` from one matrix product, which is faster than a stack of them."""
    return (vectors.reshape(-1, len(matrix)) @ matrix).reshape(*vectors.shape[:-1], -1)


def _compute_shapes(windows: FloatArray, factor: float = 1.0) -> FloatArray:
    """Stretch, detrend and normalize each lead of `windows`."""
    return _normalize(_apply_matrix(windows, get_stretch_matrix(factor, _START, _STOP) @ _DETRENDING_MATRIX))


def _compute_filter_terms(windows: FloatArray) -> FloatArray:
    """Return an array of shape (..., n_leads, n_terms, n_times)."""
    return _apply_matrix(windows, _FILTER_TERM_MATRIX).reshape(*windows.shape[:-1], -1, len(_TIMES))


def _compute_distances(shapes: FloatArray, windows: FloatArray) -> FloatArray:
    """Fit each of `windows` to its row of `shapes`, and return the geometric mean of (1 - r²) / 2 over the leads."""
    terms = _compute_filter_terms(windows)
    grams = terms @ terms.swapaxes(-1, -2)
    products = np.matvec(terms, shapes)
    identity = np.eye(products.shape[-1], dtype=np.float32)
    coefficients = identity[_UNDELAYED_INDEX]
    for iteration in range(_FIT_ITERATION_COUNT + 1):
        covariances = np.vecdot(products, coefficients)
        gains = covariances / (np.vecdot(np.matvec(grams, coefficients), coefficients) + _EPSILON)
        distances = np.maximum(1 - covariances * gains, 0) / 2 + _MIN_DISTANCE
        if iteration < _FIT_ITERATION_COUNT:
            # These weights make least squares minimize the geometric mean.
            weights = 1 / distances / (1 / distances).sum(-1, keepdims=True)
            gram = (weights * gains**2)[..., None, :] @ grams.reshape(*weights.shape, -1)
            gram = gram.reshape(*weights.shape[:-1], *identity.shape) + _RIDGE_PENALTY * identity
            coefficients = np.linalg.solve(gram, np.vecmat(weights * gains, products)[..., None]).swapaxes(-1, -2)
    return np.asarray(np.exp(np.log(distances).mean(-1)))


def _fit_projection(medians: FloatArray) -> FloatArray:
    """Return the directions in which beats differ most between ECGs, relative to their change under a filter."""
    vectors = _compute_shapes(medians).reshape(len(medians), -1)
    coefficients = np.random.default_rng(0).standard_normal((len(medians), 1, len(_FILTER_TERM_STDS)), np.float32)
    coefficients *= _FILTER_TERM_STDS
    coefficients[..., _UNDELAYED_INDEX] = 1
    changes = _normalize(np.vecmat(coefficients, _compute_filter_terms(medians))).reshape(vectors.shape) - vectors
    shrinkage = _COVARIANCE_SHRINKAGE * len(medians) * np.eye(vectors.shape[1], dtype=np.float32)
    variances, axes = scipy.linalg.eigh(vectors.T @ vectors, changes.T @ changes + shrinkage)
    variances = variances[-_COMPONENT_COUNT:].clip(_MIN_RELATIVE_VARIANCE * variances[-1] + _EPSILON)
    return np.asarray(axes[:, -_COMPONENT_COUNT:] / variances**_WHITENING_EXPONENT)


def _select_best_shapes(variants: FloatArray, shapes: FloatArray) -> IntArray:
    """Return, for each of `shapes` (n, k, C, T), the index of the most correlated of `variants` (n, m, C, T)."""
    correlations = variants.swapaxes(1, 2) @ shapes.transpose(0, 2, 3, 1)
    return np.asarray(np.log(1.001 - np.square(correlations)).sum(1).argmin(1))


def _select_atypical_beats(windows: BeatWindows) -> tuple[IntArray, FloatArray]:
    """Return the rows of the ECGs that have a beat unlike their median, such as an ectopic one, and that beat."""
    rows = np.repeat(np.arange(len(windows.counts)), windows.counts)
    correlations = np.vecdot(_compute_shapes(windows.beats), _compute_shapes(windows.medians)[rows]).mean(1)
    indices = np.lexsort([correlations, rows])[windows.starts]
    indices = indices[correlations[indices] < _MIN_TYPICAL_CORRELATION]
    return rows[indices], windows.beats[indices]


class BeatIndex:
    """The beats of a batch of training ECGs, prepared for matching."""

    def __init__(self, windows: BeatWindows) -> None:
        self._windows = windows
        self._projection = _fit_projection(windows.medians[:: len(windows.medians) // _MAX_PROJECTION_FIT_COUNT + 1])
        atypical_rows, atypical_beats = _select_atypical_beats(windows)
        self._rows = np.concatenate([np.arange(len(windows.medians)), atypical_rows])
        self._templates = np.concatenate([windows.medians, atypical_beats])
        self._descriptors = self._describe(_compute_shapes(self._templates))

    def _describe(self, shapes: FloatArray) -> FloatArray:
        return _normalize(shapes.reshape(len(shapes), -1) @ self._projection)

    def _select_candidates(self, shapes_by_factor: dict[float, FloatArray], known_candidates: IntArray) -> IntArray:
        scores = np.zeros((len(known_candidates), len(self._descriptors)), np.float32)
        for factor in _COARSE_STRETCH_FACTORS:
            products = self._describe(shapes_by_factor[factor]) @ self._descriptors.T
            np.maximum(scores, np.abs(products, out=products), out=scores)
        scores[np.arange(len(scores)), known_candidates] = np.inf
        count = min(_CANDIDATE_COUNT + 1, scores.shape[1])
        return np.argpartition(scores, -count)[:, -count:]

    def _select_single_beats(self, shapes: FloatArray, rows: IntArray) -> FloatArray:
        """Return the beat of each training ECG at `rows` that is most correlated with its row of `shapes`."""
        counts = self._windows.counts[rows, None]
        beats = self._windows.beats[self._windows.starts[rows, None] + np.arange(counts.max()) % counts]
        indices = _select_best_shapes(_compute_shapes(beats), shapes[:, None])[:, 0]
        return np.asarray(beats[np.arange(len(rows)), indices])

    def search(self, queries: FloatArray, known_candidates: IntArray) -> BeatMatches:
        """Match beat windows of shape (n, n_leads, n_offsets), each with one training row that is always fitted."""
        rows = np.arange(len(queries))
        shapes_by_factor = {factor: _compute_shapes(queries, factor) for factor in _STRETCH_FACTORS}
        candidates = self._select_candidates(shapes_by_factor, known_candidates)
        templates = self._templates[candidates]
        variants = np.stack(list(shapes_by_factor.values()), 1)
        shapes = variants[rows[:, None], _select_best_shapes(variants, _compute_shapes(templates))]
        distances = _compute_distances(shapes, templates)

        best_columns = distances.argmin(1)
        nearest = self._rows[candidates[rows, best_columns]]
        best_shapes = shapes[rows, best_columns]
        # A looped beat keeps its noise, so it matches the beat that it copies better than the median.
        single_distances = _compute_distances(best_shapes, self._select_single_beats(best_shapes, nearest))
        padded_distances = np.pad(np.sort(distances), ((0, 0), (0, _REFERENCE_RANK)), constant_values=np.inf)
        return BeatMatches(
            nearest, np.minimum(distances.min(1), single_distances), padded_distances[:, _REFERENCE_RANK - 1]
        )
