"""The quality indices of each lead in each 10 s window."""

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.numeric import divide_or_nan
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.quality.indices import compute_mains_fraction
from ecgcore.quality.window_powers import MAX_FLAT_FRACTION, WindowPowers, compute_snr_db, iter_window_powers
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.clipping import compute_clipped_fraction
from ecgcore.signal.r_peaks import SEGMENT_S
from ecgcore.signal.waveforms import WINDOW_S

type QualityIndices = dict[str, FloatArray]
"""An array for each index, whose last axis is the lead."""

_SEGMENTS_PER_WINDOW = WINDOW_S // SEGMENT_S
# With more flat or missing samples than this fraction, a lead is disconnected. Empirical.
DISCONNECTED_FLAT_FRACTION = 0.9


def _compute_lead_indices(window: WindowPowers, flat_fraction: FloatArray, fs: float) -> QualityIndices:
    wander = np.where(flat_fraction == 1, np.nan, (window.raw - window.filtered).std(1).astype(float))
    relative_wander = divide_or_nan(wander, np.sqrt(window.total_power))
    return {
        "snr": compute_snr_db(window.total_power, window.noise_power),
        "muscle_share": np.minimum(divide_or_nan(window.high_frequency_power, window.total_power), 1),
        "relative_wander": np.where(flat_fraction > MAX_FLAT_FRACTION, np.nan, relative_wander),
        "baseline_wander": wander,
        "powerline_interference": compute_mains_fraction(window.raw, fs),
        "clipped_share": compute_clipped_fraction(window.raw, fs),
        "dead_share": flat_fraction,
    }


def _get_window_confidence(confidence: FloatArray, window_index: int) -> FloatArray:
    start = min(_SEGMENTS_PER_WINDOW * window_index, confidence.shape[1] - 1)
    return np.asarray(confidence[:, start : start + _SEGMENTS_PER_WINDOW].mean(1))


def compute_window_indices(
    analysis: EcgAnalysis, is_flat: BoolArray, progress: Progress = ignore_progress
) -> QualityIndices:
    """Return each index with shape (n_windows, C). `is_flat` marks the flat or missing samples of the ECG."""
    rows = []
    for index, (samples, powers) in enumerate(zip(analysis.window_slices, iter_window_powers(analysis), strict=True)):
        progress(index / len(analysis.window_slices), "Assessing quality")
        indices = _compute_lead_indices(powers, is_flat[:, samples].mean(1), analysis.fs)
        rows.append(indices | {"beat_clarity": _get_window_confidence(analysis.detected.confidence, index)})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
