"""The filtered signals that the measurement networks read, and the windows in which a recording is analyzed."""

from itertools import pairwise

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.errors import InputError
from ecgcore.signal.filters import interpolate_missing_samples, remove_baseline, resample, subtract_mains

# The duration of a standard resting ECG.
WINDOW_S = 10
# The bundled networks depend on both sampling rates.
WAVEFORM_FS = 200
TRACE_FS = WAVEFORM_FS // 2
# A low-pass filter at `WAVEFORM_FS` whose gain is 0.5 at 33 Hz, and below 0.1 from 50 Hz.
_DECIMATION_TAPS = np.array([-2, -7, 0, 33, 78, 100, 78, 33, 0, -7, -2], np.float32) / 304
# Sums of the squares of larger values can overflow float32.
_MAX_AMPLITUDE = 1e15


def split_into_windows(sample_count: int, fs: float) -> list[slice]:
    """Return consecutive windows of 10 s. A remainder shorter than 5 s is added to the last window."""
    window_count = max(round(sample_count / fs / WINDOW_S), 1)
    starts = np.rint(np.arange(window_count) * WINDOW_S * fs).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, sample_count])]


def select_window_peaks(peaks: IntArray, window: slice) -> IntArray:
    """Return those of the sorted `peaks` that are in `window`, relative to its start."""
    start, stop = np.searchsorted(peaks, [window.start, window.stop])
    return np.asarray(peaks[start:stop] - window.start)


def check_amplitude_limit(ecg: FloatArray) -> None:
    """Raise `InputError` if a finite sample is too large to be measured."""
    if (amplitude := np.abs(ecg).max(initial=0, where=np.isfinite(ecg))) > _MAX_AMPLITUDE:
        raise InputError(
            f"A sample has the magnitude {amplitude:.3g}; the limit is {_MAX_AMPLITUDE:g}. "
            "If it marks a missing sample, replace it by NaN."
        )


def compute_waveform(ecg: FloatArray, fs: float) -> FloatArray:
    """Return a ``[C, T]`` ECG at `WAVEFORM_FS`, without gaps, baseline wander and mains interference."""
    ecg = interpolate_missing_samples(ecg)
    check_amplitude_limit(ecg)
    # Without its offset, a constant lead is exactly zero, and not the rounding error of the filters.
    centered = (ecg - ecg[:, :1]).astype(np.float32, copy=False)
    if fs < WAVEFORM_FS:
        waveform = resample(subtract_mains(centered, fs), fs, WAVEFORM_FS)
    else:
        waveform = subtract_mains(resample(centered, fs, WAVEFORM_FS), WAVEFORM_FS)
    return remove_baseline(waveform, WAVEFORM_FS).astype(np.float32)


def smooth_waveform(waveform: FloatArray) -> FloatArray:
    """Low-pass filter along the last axis, so that every second sample represents the result at `TRACE_FS`."""
    return np.asarray(scipy.ndimage.correlate1d(waveform, _DECIMATION_TAPS, mode="nearest"))
