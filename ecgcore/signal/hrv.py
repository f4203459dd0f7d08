"""Time-domain heart-rate variability, from the normal-to-normal (NN) intervals of the measurable windows."""

import numpy as np

from ecgcore.core.array_types import BoolArray, IntArray
from ecgcore.signal.analysis import EcgAnalysis, MissingReason
from ecgcore.signal.beat_types import BeatType, compute_reference_intervals

HRV_NAMES = ("sdnn_ms", "rmssd_ms", "pnn50")
# Fewer successive differences are no sample of the variability.
_MIN_DIFFERENCE_COUNT = 2
# The threshold in the definition of pNN50.
_NN50_THRESHOLD_MS = 50
# A longer interval, relative to the median of its neighbors, contains a missed or a blocked beat. Empirical.
_MAX_RELATIVE_INTERVAL = 1.6


def _find_nn_intervals(analysis: EcgAnalysis) -> BoolArray:
    """Return a mask of the intervals between consecutive detected beats that are NN intervals."""
    is_sinus_window = analysis.windows.is_measurable & ~analysis.beats.is_fibrillating
    is_normal = (analysis.beats.types == BeatType.DOMINANT) & is_sinus_window[analysis.window_indices]
    intervals_s = analysis.rr_s[1:]
    is_nn = is_normal[:-1] & is_normal[1:] & np.isfinite(intervals_s)
    if is_nn.any():
        is_nn[is_nn] = intervals_s[is_nn] <= _MAX_RELATIVE_INTERVAL * compute_reference_intervals(intervals_s[is_nn])
    return np.asarray(is_nn)


def compute_time_domain_indices(peaks: IntArray, is_nn: BoolArray, fs: float) -> dict[str, float]:
    """Compute `HRV_NAMES` of the intervals `is_nn` between `peaks`, with the definitions of ``neurokit2.hrv_time``.

    That function also computes long-term indices, which warn on recordings with gaps, and Python cannot silence a
    warning for one thread only.
    """
    # Subtracting in samples keeps rounding error from pushing a difference of exactly 50 ms over the threshold.
    intervals = np.diff(peaks)
    differences_ms = 1000 * np.diff(intervals)[is_nn[:-1] & is_nn[1:]] / fs
    if len(differences_ms) < _MIN_DIFFERENCE_COUNT:
        return dict.fromkeys(HRV_NAMES, np.nan)
    nn50_count = np.count_nonzero(np.abs(differences_ms) > _NN50_THRESHOLD_MS)
    return {
        "sdnn_ms": float(1000 * intervals[is_nn].std(ddof=1) / fs),
        "rmssd_ms": float(np.sqrt(np.mean(np.square(differences_ms)))),
        "pnn50": float(100 * nn50_count / (len(differences_ms) + 1)),
    }


def compute_heart_rate_variability(analysis: EcgAnalysis) -> tuple[dict[str, float], MissingReason | None]:
    """Compute SDNN, RMSSD and pNN50 of an analyzed ECG.

    Returns
    -------
    indices : dict
        ``sdnn_ms``, ``rmssd_ms`` and ``pnn50`` (percent). No successive difference spans an excluded interval.
    reason : MissingReason or None
        Why they are NaN, if they are.
    """
    missing = dict.fromkeys(HRV_NAMES, np.nan)
    if np.isnan(analysis.heart_rate):
        return missing, analysis.unreadable_reason
    is_measurable = analysis.windows.is_measurable
    if not is_measurable.any():
        return missing, MissingReason.NOISE
    # The few windows of atrial fibrillation that look regular are no sinus rhythm either.
    if analysis.beats.is_fibrillating[is_measurable].mean() > 0.5:
        return missing, MissingReason.IRREGULAR_RHYTHM
    indices = compute_time_domain_indices(analysis.detected.peaks, _find_nn_intervals(analysis), analysis.fs)
    return indices, MissingReason.TOO_FEW_NN_INTERVALS if np.isnan(indices["sdnn_ms"]) else None
