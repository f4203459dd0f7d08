"""Signal-to-noise ratio, baseline wander and powerline interference of each lead."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
import scipy

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import check_choice, warn_measurement
from ecgcore.core.leads import get_default_lead_names
from ecgcore.core.numeric import compute_nanmean, divide_or_nan
from ecgcore.core.validation import to_ecg_batch, to_numpy, validate_sampling_rate
from ecgcore.quality.window_powers import compute_snr_db, iter_window_powers
from ecgcore.signal.analysis import analyze_ecg
from ecgcore.signal.filters import MAINS_FREQUENCIES_HZ, interpolate_missing_samples, remove_baseline
from ecgcore.signal.waveforms import split_into_windows

# Covers drift of the mains frequency. Empirical.
_MAINS_HALF_WIDTH_HZ = 1.0
# At or below this sampling rate, the lowest mains band reaches the Nyquist frequency.
MIN_MAINS_FS = 2 * (min(MAINS_FREQUENCIES_HZ) + _MAINS_HALF_WIDTH_HZ)
# In a shorter window, the main lobes at the two mains frequencies nearly touch.
_MIN_MAINS_WINDOW_S = 0.5


class QualityMetrics(TypedDict):
    """The result of `calculate_quality_metrics`."""

    snr: float | FloatArray
    baseline_wander: float | FloatArray
    powerline_interference: float | FloatArray


def compute_mains_fraction(ecg: FloatArray, fs: float) -> FloatArray:
    """Return the fraction of each lead's power at 50 and 60 Hz, in one finite ``[C, T]`` window."""
    lead_count, sample_count = ecg.shape
    frequencies = np.fft.rfftfreq(sample_count, 1 / fs)
    # The main lobe of a Hann window extends two frequency bins to each side.
    half_width_hz = max(_MAINS_HALF_WIDTH_HZ, 2 * fs / sample_count)
    is_mains = np.zeros(len(frequencies), bool)
    for mains_hz in MAINS_FREQUENCIES_HZ:
        if mains_hz + _MAINS_HALF_WIDTH_HZ < fs / 2:
            is_mains |= np.abs(frequencies - mains_hz) <= half_width_hz
    if not is_mains.any() or sample_count < _MIN_MAINS_WINDOW_S * fs:
        return np.full(lead_count, np.nan)
    taper = np.hanning(sample_count).astype(ecg.dtype)
    centered = ecg - ecg.mean(1, keepdims=True)
    mains_energy = 2 * np.square(np.abs(scipy.fft.rfft(centered * taper)[:, is_mains])).sum(1) / np.sum(taper**2)
    total_energy = np.where(np.ptp(ecg, axis=1) > 0, np.square(centered).sum(1), 0)
    return np.asarray(np.minimum(divide_or_nan(mains_energy, total_energy), 1))


def _compute_beat_snr(ecg: FloatArray, fs: float) -> FloatArray:
    analysis = analyze_ecg(ecg, fs, get_default_lead_names(len(ecg)))
    powers = [(window.total_power, window.noise_power) for window in iter_window_powers(analysis)]
    total_power, noise_power = np.array(powers).swapaxes(0, 1)
    total_power[np.isnan(noise_power)] = np.nan
    return compute_snr_db(compute_nanmean(total_power, 0), compute_nanmean(noise_power, 0))


def _compute_difference_snr(ecg: FloatArray, fs: float) -> FloatArray:
    signal_power = compute_nanmean(np.square(ecg), 1)
    noise_power = np.diff(interpolate_missing_samples(ecg)).var(1) + 1e-8
    return np.asarray(10 * np.log10(np.where(signal_power > 0, signal_power, np.nan) / noise_power))


def _compute_wander(ecg: FloatArray, fs: float) -> FloatArray:
    baseline = ecg - remove_baseline(ecg, fs)
    return np.asarray(np.sqrt(compute_nanmean(np.square(baseline - compute_nanmean(baseline, 1)[:, None]), 1)))


def _compute_mean_mains_fraction(ecg: FloatArray, fs: float) -> FloatArray:
    ecg = interpolate_missing_samples(ecg)
    fractions = [compute_mains_fraction(ecg[:, window], fs) for window in split_into_windows(ecg.shape[1], fs)]
    return np.asarray(compute_nanmean(fractions, 0))


def _compute_per_lead(
    compute_index: Callable[[FloatArray, float], FloatArray], ecg: ArrayLike, fs: float, nan_reason: str
) -> float | FloatArray:
    """Validate the arguments, apply `compute_index` to each ``[C, T]`` ECG, and warn if a value is NaN."""
    signals = to_numpy(ecg, "ecg")
    batch = to_ecg_batch(signals, "ecg")
    fs = validate_sampling_rate(fs)
    values = np.array([compute_index(np.where(np.isinf(signal), np.nan, signal), fs) for signal in batch], float)
    if nan_count := int(np.isnan(values).sum()):
        warn_measurement(f"{nan_count} of {values.size} lead(s) give NaN: {nan_reason}.")
    if values.size == 1 and signals.ndim < 3:
        return float(values.item())
    return values.reshape(signals.shape[:-1])


def signal_to_noise_ratio(ecg: ArrayLike, fs: float, method: str = "beats") -> float | FloatArray:
    """Estimate the signal-to-noise ratio of each lead.

    Parameters
    ----------
    ecg : array-like of shape (T,), (C, T) or (N, C, T)
        The ECGs, in any unit. NaN marks missing samples.
    fs : float
        Sampling rate in Hz.
    method : {"beats", "difference"}, default "beats"
        ``"beats"`` divides the power that repeats from beat to beat by the remaining power above 0.5 Hz, both averaged
        over 10 s windows, and clips the result to -30 to 60 dB. Mains interference never counts as repeating, and a
        neural network limits the estimate where noise imitates beats. ``"difference"`` divides the mean square of the
        signal by the variance of its first difference, which depends on `fs`.

    Returns
    -------
    snr : float or ndarray of shape (C,) or (N, C)
        In dB; a float for one lead of one ECG. NaN for a flat lead, and by ``"beats"`` for fewer than two beats
        or a signal that is no ECG.

    Raises
    ------
    InputError
        If `ecg` has the wrong shape, `fs` is out of range, or `method` is unknown.

    Warns
    -----
    MeasurementWarning
        If a value is NaN.

    Examples
    --------
    >>> time_s = np.arange(5000) / 500
    >>> clean = np.exp(-0.5 * ((time_s % 1 - 0.5) / 0.01) ** 2)
    >>> noise = 0.1 * clean.std() * np.random.default_rng(0).standard_normal(5000)
    >>> round(signal_to_noise_ratio(clean + noise, fs=500))
    20
    """
    check_choice("method", method, ("beats", "difference"))
    compute_snr = _compute_beat_snr if method == "beats" else _compute_difference_snr
    return _compute_per_lead(
        compute_snr, ecg, fs, "the SNR requires a lead that is not flat and at least two heartbeats"
    )


def baseline_wander(ecg: ArrayLike, fs: float) -> float | FloatArray:
    """Compute the standard deviation of the component that a zero-phase 0.5 Hz high-pass filter removes from each lead.

    Parameters
    ----------
    ecg : array-like of shape (T,), (C, T) or (N, C, T)
        The ECGs. NaN marks missing samples.
    fs : float
        Sampling rate in Hz.

    Returns
    -------
    wander : float or ndarray of shape (C,) or (N, C)
        In the unit of `ecg`; a float for one lead of one ECG. NaN for a lead with no finite sample.

    Raises
    ------
    InputError
        If `ecg` has the wrong shape or `fs` is out of range.

    Warns
    -----
    MeasurementWarning
        If a value is NaN.

    Examples
    --------
    >>> time_s = np.arange(5000) / 500
    >>> round(baseline_wander(0.2 * np.cos(2 * np.pi * 0.2 * time_s), fs=500), 2)
    0.14
    """
    return _compute_per_lead(_compute_wander, ecg, fs, "baseline wander requires a lead with a finite sample")


def powerline_interference(ecg: ArrayLike, fs: float) -> float | FloatArray:
    """Compute the fraction of each lead's power within 1 Hz of 50 Hz and 60 Hz, averaged over 10 s windows.

    Parameters
    ----------
    ecg : array-like of shape (T,), (C, T) or (N, C, T)
        The ECGs, in any unit. NaN marks missing samples.
    fs : float
        Sampling rate in Hz. The 50 Hz band requires more than 102 Hz, and the 60 Hz band more than 122 Hz.

    Returns
    -------
    fraction : float or ndarray of shape (C,) or (N, C)
        From 0 to 1; a float for one lead of one ECG. NaN for a flat lead, or if `fs` is at most 102 Hz.

    Raises
    ------
    InputError
        If `ecg` has the wrong shape or `fs` is out of range.

    Warns
    -----
    MeasurementWarning
        If a value is NaN.

    Examples
    --------
    >>> time_s = np.arange(5000) / 500
    >>> signal = np.sin(2 * np.pi * 10 * time_s) + np.sin(2 * np.pi * 50 * time_s)
    >>> round(powerline_interference(signal, fs=500), 2)
    0.5
    """
    nan_reason = f"powerline interference requires a lead that is not flat and fs above {MIN_MAINS_FS:g} Hz"
    return _compute_per_lead(_compute_mean_mains_fraction, ecg, fs, nan_reason)


def calculate_quality_metrics(ecg: ArrayLike, fs: float) -> QualityMetrics:
    """Compute `signal_to_noise_ratio`, `baseline_wander` and `powerline_interference`.

    Parameters
    ----------
    ecg : array-like of shape (T,), (C, T) or (N, C, T)
        The ECGs. NaN marks missing samples.
    fs : float
        Sampling rate in Hz.

    Returns
    -------
    metrics : dict
        ``snr`` in dB, ``baseline_wander`` in the unit of `ecg`, and ``powerline_interference`` from 0 to 1. Each is a
        float for one lead of one ECG, and otherwise an array of shape (C,) or (N, C).

    Raises
    ------
    InputError
        If `ecg` has the wrong shape or `fs` is out of range.

    Warns
    -----
    MeasurementWarning
        If a value is NaN.

    Examples
    --------
    >>> ecg = sample(n=1, family="simulator", fs=500, seed=0)[0]
    >>> {name: values.shape for name, values in calculate_quality_metrics(ecg, fs=500).items()}
    {'snr': (12,), 'baseline_wander': (12,), 'powerline_interference': (12,)}
    """
    return QualityMetrics(
        snr=signal_to_noise_ratio(ecg, fs),
        baseline_wander=baseline_wander(ecg, fs),
        powerline_interference=powerline_interference(ecg, fs),
    )
