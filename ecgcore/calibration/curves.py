"""The data of reliability diagrams and decision curves."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import numpy.typing as npt
import pandas as pd

from ecgcore.calibration import binning
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.core.array_types import Array, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import check_choice
from ecgcore.stats.bootstrap import compute_wilson_interval

# Empirical: the smoothing grid on [0, 1], the step between its plotted points, and the narrowest readable kernel.
_GRID_SIZE = 500
_PLOT_STRIDE = 5
_MIN_PLOT_BANDWIDTH = 0.02
_BISECTION_COUNT = 20  # Resolves the bandwidth to 1e-6.
_BAND_DRAW_COUNT = 2000  # Empirical.
_BAND_QUANTILES = (0.025, 0.975)
_BAND_Z_SCORE = 1.96
_MIN_CLASS_POINT_COUNT = 10  # Empirical: the frequency in a bin with fewer rows is mostly noise.
# The odds diverge as the threshold approaches 1, so the curve stops at 0.95.
_DECISION_THRESHOLDS = np.arange(1, 96) / 100


class CurveStyle(StrEnum):
    """How a reliability curve groups the rows."""

    UNIFORM = "width"
    QUANTILE = "mass"
    SMOOTH = "smooth"


@dataclass(frozen=True)
class ReliabilityCurve:
    """One curve of a reliability diagram.

    Attributes
    ----------
    style : {"width", "mass", "smooth"}
    points : DataFrame
        ``confidence``, the ``observed`` frequency with its 95% limits ``low`` and ``high``, the row ``count``, and
        ``band_low`` and ``band_high``, which contain a calibrated model's frequency with probability 0.95.
    error : float
        The ECE, adaptive ECE or smooth ECE, according to `style`.
    class_points : DataFrame or None
        For the mean over classes, the ``confidence``, ``observed`` frequency and ``count`` of each class's bins.
    """

    style: str
    points: pd.DataFrame
    error: float
    class_points: pd.DataFrame | None = None


def _compute_grid_spectra(confidence: FloatArray, *arrays: Array) -> npt.NDArray[np.complexfloating]:
    """Sum each of `arrays` on the grid, reflect the sums at 0 and 1, and return their spectra."""
    grid_indices = binning.assign_uniform_bins(confidence[:, None], _GRID_SIZE)
    sums = np.vstack(binning.sum_by_bin(grid_indices, _GRID_SIZE, *arrays))
    return np.fft.rfft(np.hstack([sums, sums[:, ::-1]]))


def _apply_gaussian_kernel(spectra: npt.NDArray[np.complexfloating], bandwidth: float) -> FloatArray:
    angular_frequencies = np.pi * np.arange(_GRID_SIZE + 1)
    return np.fft.irfft(spectra * np.exp(-0.5 * (angular_frequencies * bandwidth) ** 2))[..., :_GRID_SIZE]


def compute_smooth_ece(confidence: FloatArray, outcomes: BoolArray) -> float:
    """Compute the ECE after Gaussian smoothing, at the bandwidth that equals it (Błasiok and Nakkiran 2023)."""
    spectrum = _compute_grid_spectra(confidence, outcomes - confidence)
    low = 0.0
    high = 1.0
    for _ in range(_BISECTION_COUNT):
        bandwidth = (low + high) / 2
        error = np.abs(_apply_gaussian_kernel(spectrum, bandwidth)).sum() / len(outcomes)
        if error > bandwidth:
            low = bandwidth
        else:
            high = bandwidth
    return (low + high) / 2


def _build_points(
    mean_confidence: FloatArray, observed: FloatArray, counts: Array, band: FloatArray, std_inflation: float
) -> pd.DataFrame:
    design_effect = std_inflation**2
    low, high = compute_wilson_interval(observed * counts / design_effect, counts / design_effect)
    band_low, band_high = band.clip(0, 1)
    columns = {"confidence": mean_confidence, "observed": observed, "low": low, "high": high, "count": counts}
    return pd.DataFrame(columns | {"band_low": band_low, "band_high": band_high})


def _compute_smooth_curve(confidence: FloatArray, outcomes: BoolArray, std_inflation: float) -> ReliabilityCurve:
    error = compute_smooth_ece(confidence, outcomes)
    bandwidth = max(error, _MIN_PLOT_BANDWIDTH)
    spectra = _compute_grid_spectra(confidence, np.ones(len(outcomes)), confidence, outcomes.astype(float))
    density, confidence_sums, outcome_sums = _apply_gaussian_kernel(spectra, bandwidth)[:, ::_PLOT_STRIDE]
    # The effective sample size of a Gaussian kernel.
    counts = density * _GRID_SIZE * 2 * np.sqrt(np.pi) * bandwidth
    has_rows = counts > 1
    counts = counts[has_rows]
    mean_confidence = (confidence_sums[has_rows] / density[has_rows]).clip(0, 1)
    observed = (outcome_sums[has_rows] / density[has_rows]).clip(0, 1)
    margin = _BAND_Z_SCORE * std_inflation * np.sqrt(mean_confidence * (1 - mean_confidence) / counts)
    band = np.array([mean_confidence - margin, mean_confidence + margin])
    points = _build_points(mean_confidence, observed, counts, band, std_inflation)
    return ReliabilityCurve(CurveStyle.SMOOTH, points, error)


def _compute_binned_curve(style: str, sums: binning.BinSums, std_inflation: float) -> ReliabilityCurve:
    has_rows = sums.counts[0] > 0
    counts = sums.counts[0, has_rows]
    mean_confidence = (sums.confidence[0, has_rows] / counts).clip(0, 1)
    observed = (sums.outcomes[0, has_rows] / counts).clip(0, 1)
    null_draws = np.random.default_rng(0).binomial(counts, mean_confidence, (_BAND_DRAW_COUNT, len(counts))) / counts
    band = mean_confidence + std_inflation * (np.quantile(null_draws, _BAND_QUANTILES, axis=0) - mean_confidence)
    points = _build_points(mean_confidence, observed, counts, band, std_inflation)
    return ReliabilityCurve(style, points, float(sums.compute_ece()[0]))


def compute_reliability_curve(
    confidence: FloatArray,
    outcomes: BoolArray,
    *,
    n_bins: int = DEFAULT_BIN_COUNT,
    style: str = CurveStyle.UNIFORM,
    group_indices: IntArray | None = None,
) -> ReliabilityCurve:
    """Compute the reliability curve of `confidence` and `outcomes`, both of shape (n_samples,).

    The bins are those of the ECE or the adaptive ECE. `group_indices` widens the limits for correlated rows.
    """
    check_choice("style", style, CurveStyle)
    n_bins = binning.validate_bin_count(n_bins)
    columns = (confidence[:, None], outcomes[:, None])
    std_inflation = 1.0 if group_indices is None else binning.compute_std_inflation(*columns, n_bins, group_indices)
    if style == CurveStyle.SMOOTH:
        return _compute_smooth_curve(confidence, outcomes, std_inflation)
    sum_bins = binning.sum_uniform_bins if style == CurveStyle.UNIFORM else binning.sum_quantile_bins
    return _compute_binned_curve(style, sum_bins(*columns, n_bins), std_inflation)


def compute_mean_reliability_curve(
    probs: FloatArray, outcomes: BoolArray, *, n_bins: int, style: str, group_indices: IntArray
) -> ReliabilityCurve:
    """Compute the curve of all classes together, from `probs` and `outcomes` of shape (n_samples, n_classes).

    Opposite errors of two classes cancel in the pooled points. They do not in ``error``, which is the mean of the
    classes' errors, and ``class_points`` shows them.
    """
    pooled_groups = np.repeat(group_indices, probs.shape[1])
    curve = compute_reliability_curve(
        probs.ravel(), outcomes.ravel(), n_bins=n_bins, style=style, group_indices=pooled_groups
    )
    sum_bins = binning.sum_quantile_bins if style == CurveStyle.QUANTILE else binning.sum_uniform_bins
    sums = sum_bins(probs, outcomes, n_bins)
    if style == CurveStyle.SMOOTH:
        errors = np.array(list(map(compute_smooth_ece, probs.T, outcomes.T, strict=True)))
    else:
        errors = sums.compute_ece()
    is_shown = sums.counts >= _MIN_CLASS_POINT_COUNT
    counts = sums.counts[is_shown]
    class_points = pd.DataFrame(
        {
            "confidence": sums.confidence[is_shown] / counts,
            "observed": sums.outcomes[is_shown] / counts,
            "count": counts,
        }
    )
    return replace(curve, error=float(errors.mean()), class_points=class_points)


def _count_at_or_above_thresholds(probs: FloatArray) -> IntArray:
    return len(probs) - np.searchsorted(np.sort(probs), _DECISION_THRESHOLDS)


def compute_net_benefit(probs: FloatArray, outcomes: BoolArray) -> pd.DataFrame:
    """Compute the net benefit of the ``model`` and of ``treat_all`` at each ``threshold`` (Vickers and Elkin 2006).

    Net benefit is (true positives - false positives * threshold odds) / rows.
    """
    true_positives = _count_at_or_above_thresholds(probs[outcomes])
    false_positives = _count_at_or_above_thresholds(probs[~outcomes])
    odds = _DECISION_THRESHOLDS / (1 - _DECISION_THRESHOLDS)
    prevalence = outcomes.mean()
    return pd.DataFrame(
        {
            "threshold": _DECISION_THRESHOLDS,
            "model": (true_positives - false_positives * odds) / len(probs),
            "treat_all": prevalence - (1 - prevalence) * odds,
        }
    )
