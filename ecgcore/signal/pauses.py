"""Pauses: stretches without a heartbeat in which the signal is present and quiet, so that none can be hidden."""

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.signal.median_beat import extract_beat_windows
from ecgcore.signal.r_peaks import find_flat_or_missing_samples

# The usual threshold of a Holter report.
MIN_PAUSE_S = 3
# The other thresholds are empirical.
# Slopes are differences over this time, and a quiet signal's stay below this fraction of the QRS complex's.
_SLOPE_LAG_S = 0.02
_MAX_RELATIVE_SLOPE = 0.4
_QRS_HALF_WIDTH_S = 0.08
# The waves of the beats at both ends of a pause reach this far into it.
_MARGIN_S = 0.6
_MAX_ABSENT_FRACTION = 0.2
_MAX_REFERENCE_BEAT_COUNT = 200


def _compute_max_slopes(signals: FloatArray, fs: float) -> FloatArray:
    lag = max(round(_SLOPE_LAG_S * fs), 1)
    signals = np.where(np.isfinite(signals), signals, np.nan)
    return np.asarray(np.nan_to_num(np.abs(signals[..., lag:] - signals[..., :-lag])).max(-1))


def find_pauses(ecg: FloatArray, fs: float, peaks: IntArray) -> FloatArray:
    """Return the start and end in seconds of each pause between, before or after the heartbeats at `peaks`."""
    bounds = np.concatenate([[0], peaks, [ecg.shape[1]]])
    indices = np.flatnonzero(np.diff(bounds) >= MIN_PAUSE_S * fs)
    if len(peaks) == 0 or len(indices) == 0:
        return np.empty((0, 2))
    half_width = round(_QRS_HALF_WIDTH_S * fs)
    complexes = extract_beat_windows(ecg, peaks[:: len(peaks) // _MAX_REFERENCE_BEAT_COUNT + 1], half_width, half_width)
    max_slopes = _MAX_RELATIVE_SLOPE * np.median(_compute_max_slopes(complexes, fs), 0)
    margin = round(_MARGIN_S * fs)
    pauses = []
    for index in indices:
        excerpt = ecg[:, bounds[index] + margin : bounds[index + 1] - margin]
        is_present = find_flat_or_missing_samples(excerpt, fs).mean(1) < _MAX_ABSENT_FRACTION
        is_quiet = _compute_max_slopes(excerpt, fs) < max_slopes
        if is_quiet[is_present].sum() > is_present.sum() / 2:
            pauses.append(bounds[index : index + 2])
    return np.reshape(pauses, (-1, 2)) / fs
