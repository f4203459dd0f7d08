"""Handcrafted ECG features: heart rate, amplitudes, band powers and inter-lead correlations."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import joblib
import numpy as np
import scipy

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import warn_measurement
from ecgcore.core.validation import check_finite, to_ecg_batch, validate_sampling_rate
from ecgcore.signal.r_peaks import estimate_median_heart_rate

# Part of the documented definition of `handcrafted_features`.
_BAND_EDGES_HZ = (0.5, 5, 15, 40, 100)
_AMPLITUDE_QUANTILES = (0.01, 0.99)
# Gives a frequency resolution of 0.5 Hz, the lowest band edge.
_WELCH_SEGMENT_S = 2
# Below this, the variation of a constant signal in mV is float32 rounding error.
_MIN_STD = 1e-7
# Values per thread task: 1 MB of float32. Empirical.
_CHUNK_SIZE = 2**18


def compute_welch_power(batch: FloatArray, fs: float) -> tuple[FloatArray, FloatArray]:
    """Return the frequencies in Hz and Welch's one-sided power spectral density along the last axis.

    The segments last 2 s, overlap by half, and have a Hann window.
    """
    # scipy.signal.welch gives the same values, but takes 4.6 times as long.
    length = min(int(_WELCH_SEGMENT_S * fs), batch.shape[-1])
    segments = np.lib.stride_tricks.sliding_window_view(batch, length, -1)[..., :: length - length // 2, :]
    window = np.hanning(length + 1)[:-1].astype(batch.dtype)
    segments = segments - segments.mean(-1, keepdims=True)
    segments *= window
    # The view interleaves the real and imaginary parts.
    spectra = scipy.fft.rfft(segments).view(batch.dtype)
    squares = np.einsum("...sf,...sf->...f", spectra, spectra)
    power = squares[..., ::2] + squares[..., 1::2]
    power[..., 1 : (length + 1) // 2] *= 2
    return np.fft.rfftfreq(length, 1 / fs), power / (fs * np.sum(window**2) * segments.shape[-2])


def compute_std_and_correlation(batch: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ``[N, C]`` standard deviations and ``[N, C, C]`` correlations. A flat lead's correlations are 0."""
    centered = batch - batch.mean(-1, keepdims=True)
    covariance = centered @ centered.swapaxes(1, 2) / batch.shape[2]
    std = np.sqrt(covariance.diagonal(0, 1, 2))
    divisor = np.where(std > _MIN_STD, std, np.inf)
    return std, covariance / divisor[:, :, None] / divisor[:, None]


def _interpolate_quantile(sorted_values: FloatArray, quantile: float) -> FloatArray:
    last_index = sorted_values.shape[-1] - 1
    index, fraction = divmod(quantile * last_index, 1)
    lower = sorted_values[..., int(index)]
    upper = sorted_values[..., min(int(index) + 1, last_index)]
    return np.asarray(lower + fraction * (upper - lower))


def _compute_band_fractions(batch: FloatArray, fs: float) -> FloatArray:
    frequencies, power = compute_welch_power(batch, fs)
    band_masks = np.array(
        [(frequencies >= low) & (frequencies < min(high, fs / 2)) for low, high in pairwise(_BAND_EDGES_HZ)]
    )
    return np.asarray(power @ band_masks.T.astype(power.dtype) / (power.sum(-1, keepdims=True) + 1e-12))


def compute_waveform_features(batch: FloatArray, fs: float) -> FloatArray:
    """Return the columns of `handcrafted_features` after the heart rate, for a validated ``[N, C, T]`` batch."""
    std, correlation = compute_std_and_correlation(batch)
    sorted_batch = np.sort(batch)
    return np.hstack(
        [
            std,
            *(_interpolate_quantile(sorted_batch, quantile) for quantile in _AMPLITUDE_QUANTILES),
            _compute_band_fractions(batch, fs).reshape(len(batch), -1),
            correlation[:, *np.triu_indices(batch.shape[1], 1)],
        ]
    )


def prepend_heart_rates(heart_rates: FloatArray, features: FloatArray) -> FloatArray:
    """Insert `heart_rates` as column 0 of `features`. NaN becomes the median, or 0 if every value is NaN."""
    is_finite = np.isfinite(heart_rates)
    fill_value = np.median(heart_rates[is_finite]) if is_finite.any() else 0
    return np.column_stack([np.where(is_finite, heart_rates, fill_value), features])


def handcrafted_features(x: ArrayLike, fs: float) -> FloatArray:
    """Compute a feature vector of heart rate, amplitude, spectrum and inter-lead correlation for each ECG.

    Parameters
    ----------
    x : array-like of shape (N, C, T), (C, T) or (T,)
        The ECGs. All samples must be finite.
    fs : float
        Sampling rate in Hz.

    Returns
    -------
    features : ndarray of shape (N, 1 + 7 * C + C * (C - 1) / 2)
        In column order:

        - the heart rate in bpm, or the median of the batch for an ECG with fewer than two beats;
        - the standard deviation of each lead, then each 1st percentile, then each 99th, in the unit of `x`;
        - for each lead, the fraction of its power in 0.5–5, 5–15, 15–40 and 40–100 Hz;
        - the upper triangle of the inter-lead correlation matrix.

    Raises
    ------
    InputError
        If `x` has the wrong shape or a non-finite sample, or `fs` is out of range.

    Warns
    -----
    MeasurementWarning
        If no ECG has two beats. The heart rate is then 0.

    Examples
    --------
    >>> ecgs = sample(n=2, family="simulator", cond={"heart_rate": 60}, fs=100, seed=0)
    >>> handcrafted_features(ecgs, fs=100).shape
    (2, 151)
    """
    batch = check_finite(to_ecg_batch(x, "x"), "x")
    fs = validate_sampling_rate(fs)
    chunks = np.array_split(batch, min(batch.size // _CHUNK_SIZE + 1, len(batch)))
    # One short call finishes the workers' lazy imports before they start. A worker that imports scipy.fft while numba
    # imports scipy.linalg in this thread can deadlock on the module locks.
    compute_waveform_features(batch[:1, :1, : int(fs)], fs)
    # The array operations release the GIL, so they run in parallel with the beat detection.
    with ThreadPoolExecutor(max(joblib.cpu_count() - 1, 1)) as executor:
        futures = [executor.submit(compute_waveform_features, chunk, fs) for chunk in chunks]
        heart_rates = np.array([estimate_median_heart_rate(ecg, fs) for ecg in batch])
        # This thread then computes, from the end of the queue, the chunks that no worker has started.
        local_results = {
            future: compute_waveform_features(chunk, fs)
            for future, chunk in zip(futures[::-1], chunks[::-1], strict=True)
            if future.cancel()
        }
        features = np.vstack([local_results[future] if future.cancelled() else future.result() for future in futures])
    if np.isnan(heart_rates).all():
        warn_measurement("No ECG in x has two beats, so the heart-rate feature is 0 in every row.")
    return prepend_heart_rates(heart_rates, features)
