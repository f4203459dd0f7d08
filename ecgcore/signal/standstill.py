"""P waves that were detected as beats, as they are in ventricular standstill, where nothing taller is near them."""

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.signal.median_beat import BEAT_TIME_MS, QRS_SAMPLES, compute_nanmedian, extract_beats
from ecgcore.signal.waveforms import WAVEFORM_FS

# A wave's rise time is its range divided by its steepest slope. On the training folds of PTB-XL, one lead in a thousand
# has a QRS complex that is both this slow and followed by so small a T wave.
_MIN_RISE_TIME_MS = 32
_MAX_T_FRACTION = 0.12
_T_SAMPLES = slice(*np.searchsorted(BEAT_TIME_MS, [120, 400]))
# Beside a beat that is this much steeper, and so a true QRS complex, a wave is a P wave from a shorter rise time.
# Empirical.
_MIN_QRS_SLOPE_RATIO = 3
_MIN_COMPARED_RISE_TIME_MS = 22
_MIN_RISE_TIME_RATIO = 1.25


def _measure_complexes(beats: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the range and the steepest slope per ms of each row's QRS samples, summed over the leads."""
    complexes = beats[..., QRS_SAMPLES]
    return np.ptp(complexes, axis=-1).sum(-1), np.abs(np.diff(complexes)).max(-1).sum(-1) * WAVEFORM_FS / 1000 + 1e-30


def find_p_waves(smoothed: FloatArray, peaks: IntArray) -> BoolArray:
    """Return a mask of the `peaks` of a smoothed ``[C, T]`` waveform that are P waves. Most of them are, or none."""
    beats = extract_beats(smoothed, peaks)
    ranges, slopes = _measure_complexes(np.nan_to_num(beats))
    rise_times_ms = ranges / slopes
    is_slow = rise_times_ms > _MIN_COMPARED_RISE_TIME_MS
    if is_slow.mean() < 0.5:
        return np.zeros(len(peaks), bool)
    is_steep = slopes > _MIN_QRS_SLOPE_RATIO * np.median(slopes[is_slow])
    rise_time_ms = np.median(rise_times_ms[is_slow])
    has_qrs = np.count_nonzero(is_steep & (rise_time_ms > _MIN_RISE_TIME_RATIO * rise_times_ms)) >= 2
    template = compute_nanmedian(beats[is_slow & ~is_steep])
    t_fraction = np.ptp(template[:, _T_SAMPLES], axis=1).sum() / (np.median(ranges[is_slow]) + 1e-30)
    lacks_t_wave = rise_time_ms > _MIN_RISE_TIME_MS and t_fraction < _MAX_T_FRACTION
    return np.asarray(~is_steep & (has_qrs or lacks_t_wave))
