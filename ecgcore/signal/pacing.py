"""Pacing spikes, which the filtered signals of the networks have lost."""

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.signal.median_beat import extract_beat_windows

# All thresholds are empirical.
# A spike falls back within this time on both sides. At a lower sampling rate, so can a narrow R wave.
_SPIKE_HALF_WIDTH_S = 0.004
_MIN_FS = 1 / _SPIKE_HALF_WIDTH_S
# A ventricular spike is in this range around the R peak, and the range after it shows the noise.
_SEARCH_BEFORE_S = 0.13
_SEARCH_AFTER_S = 0.02
_NOISE_S = 0.25
# A spike exceeds this fraction of the range of the complex after it, and this multiple of any later spike.
_MIN_RELATIVE_HEIGHT = 0.25
_MIN_NOISE_RATIO = 5


def find_paced_beats(ecg: FloatArray, peaks: IntArray, fs: float) -> BoolArray:
    """Return a mask of the `peaks` of an unfiltered ``[C, T]`` ECG that follow a spike, in two leads if there are."""
    if fs < _MIN_FS or len(peaks) == 0:
        return np.zeros(len(peaks), bool)
    lag = round(_SPIKE_HALF_WIDTH_S * fs)
    search_length = round((_SEARCH_BEFORE_S + _SEARCH_AFTER_S) * fs)
    beats = extract_beat_windows(ecg, peaks, round(_SEARCH_BEFORE_S * fs), round((_SEARCH_AFTER_S + _NOISE_S) * fs))
    beats = beats - beats[..., :1]
    before, centers, after = beats[..., : -2 * lag], beats[..., lag:-lag], beats[..., 2 * lag :]
    heights = np.maximum(centers - np.maximum(before, after), np.minimum(before, after) - centers)
    # The tip of an R or S wave follows other deflections, and a spike follows the baseline.
    is_on_baseline = np.maximum.accumulate(np.abs(before[..., :search_length]), -1) < heights[..., :search_length] / 2
    spike_heights = np.where(is_on_baseline, heights[..., :search_length], 0).max(-1)
    has_spike = spike_heights > _MIN_RELATIVE_HEIGHT * np.ptp(beats[..., search_length:], axis=-1)
    has_spike &= spike_heights > _MIN_NOISE_RATIO * heights[..., search_length:].max(-1)
    return np.asarray(has_spike.sum(1) >= min(len(ecg), 2))
