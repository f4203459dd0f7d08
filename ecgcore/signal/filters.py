"""Zero-phase filters and resampling along the last axis."""

from fractions import Fraction
from functools import lru_cache

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray

# The fundamental frequency of a heart rate of 30 bpm.
_BASELINE_CUTOFF_HZ = 0.5
# The baseline filter's transient at the end of a signal decays within this time. Empirical.
BASELINE_PADDING_S = 3
# A Butterworth design needs a cutoff below the Nyquist frequency, 0.5 * fs.
_MAX_RELATIVE_CUTOFF = 0.49
MAINS_FREQUENCIES_HZ = (50, 60)
_MAINS_HARMONIC_ORDERS = (2, 3, 4, 5)
# An alias below this frequency is left alone, because most of an ECG's power is there.
_MIN_ALIAS_HZ = 25
# Covers drift of the mains frequency. Empirical.
_NOTCH_HALF_WIDTH_HZ = 1.5
# Keeps the upper edge of the notch below the Nyquist frequency.
_MIN_NOTCH_DISTANCE_HZ = 2
# Bounds the length of the anti-aliasing filter for a non-integer sampling rate.
_MAX_RESAMPLING_DENOMINATOR = 2000


def interpolate_missing_samples(signal: FloatArray) -> FloatArray:
    """Replace non-finite samples by linear interpolation. A lead with no finite sample becomes zeros."""
    is_finite = np.isfinite(signal)
    if is_finite.all():
        return signal
    interpolated = np.zeros(signal.shape, signal.dtype)
    for lead_index in np.ndindex(signal.shape[:-1]):
        indices = np.flatnonzero(is_finite[lead_index])
        if len(indices):
            interpolated[lead_index] = np.interp(np.arange(signal.shape[-1]), indices, signal[lead_index][indices])
    return interpolated


@lru_cache(maxsize=64)
def _build_butterworth_filter(order: int, cutoff_hz: float | tuple[float, float], kind: str, fs: float) -> FloatArray:
    return np.asarray(scipy.signal.butter(order, cutoff_hz, kind, fs=fs, output="sos"))


def _apply_zero_phase_filter(sections: FloatArray, signal: FloatArray, padding: int) -> FloatArray:
    # SciPy's default, odd padding, creates a step if the signal ends inside a QRS complex.
    padding = min(padding, signal.shape[-1] - 1)
    return np.asarray(
        scipy.signal.sosfiltfilt(sections, interpolate_missing_samples(signal), padtype="even", padlen=padding)
    )


def remove_baseline(signal: FloatArray, fs: float) -> FloatArray:
    """Apply a fourth-order Butterworth high-pass filter at 0.5 Hz, forward and backward."""
    sections = _build_butterworth_filter(4, _BASELINE_CUTOFF_HZ, "highpass", fs)
    return _apply_zero_phase_filter(sections, signal, int(BASELINE_PADDING_S * fs))


def apply_low_pass(signal: FloatArray, fs: float, cutoff_hz: float) -> FloatArray:
    """Apply a fourth-order Butterworth low-pass filter, forward and backward, if `fs` can represent `cutoff_hz`."""
    if cutoff_hz >= _MAX_RELATIVE_CUTOFF * fs:
        return signal
    return _apply_zero_phase_filter(_build_butterworth_filter(4, cutoff_hz, "lowpass", fs), signal, int(fs / 4))


def remove_mains(signal: FloatArray, fs: float, mains_hz: float) -> FloatArray:
    """Apply a Butterworth band-stop filter of 3 Hz, forward and backward, if `fs` can represent `mains_hz`."""
    if mains_hz + _MIN_NOTCH_DISTANCE_HZ >= fs / 2:
        return signal
    stop_band_hz = (mains_hz - _NOTCH_HALF_WIDTH_HZ, mains_hz + _NOTCH_HALF_WIDTH_HZ)
    return _apply_zero_phase_filter(_build_butterworth_filter(2, stop_band_hz, "bandstop", fs), signal, int(fs))


@lru_cache(maxsize=32)
def _build_anti_aliasing_filter(factor: int) -> FloatArray:
    """Return the filter that `scipy.signal.resample_poly` would otherwise design on every call."""
    return np.asarray(scipy.signal.firwin(20 * factor + 1, 1 / factor, window=("kaiser", 5.0)), np.float32)


def resample(signal: FloatArray, fs: float, new_fs: float) -> FloatArray:
    """Resample from `fs` to `new_fs` Hz, as float32. A NaN propagates only over the length of the FIR filter."""
    ratio = Fraction(new_fs / fs).limit_denominator(_MAX_RESAMPLING_DENOMINATOR)
    signal = signal.astype(np.float32, copy=False)
    if ratio == 1:
        return signal
    taps = _build_anti_aliasing_filter(max(ratio.numerator, ratio.denominator))
    resampled = scipy.signal.resample_poly(signal, ratio.numerator, ratio.denominator, -1, taps, padtype="edge")
    return np.asarray(resampled, np.float32)


def subtract_mains(signal: FloatArray, fs: float) -> FloatArray:
    """Limit the spectrum near 50 and 60 Hz, their aliases and their harmonics, to the level beside them.

    Unlike `remove_mains`, it leaves a signal without interference nearly unchanged, so a QRS complex does not ring.
    `signal` must be finite.
    """
    spectrum = scipy.fft.rfft(signal)
    bins_per_hz = signal.shape[-1] / fs
    half_width = max(round(_NOTCH_HALF_WIDTH_HZ * bins_per_hz), 2)
    harmonics_hz = [order * mains_hz for mains_hz in MAINS_FREQUENCIES_HZ for order in _MAINS_HARMONIC_ORDERS]
    for frequency_hz in (*MAINS_FREQUENCIES_HZ, *(item for item in harmonics_hz if item <= fs / 2)):
        alias_hz = abs(frequency_hz - fs * round(frequency_hz / fs))
        center = round(alias_hz * bins_per_hz)
        if alias_hz < _MIN_ALIAS_HZ or center <= 3 * half_width:
            continue
        band = spectrum[..., center - half_width : center + half_width + 1]
        limit = np.abs(spectrum[..., center - 3 * half_width : center - half_width]).max(-1, keepdims=True)
        band *= limit / np.maximum(np.abs(band), limit + np.finfo(limit.dtype).tiny)
    return np.asarray(scipy.fft.irfft(spectrum, signal.shape[-1]))
