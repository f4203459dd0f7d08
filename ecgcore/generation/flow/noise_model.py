"""A model of the part of an ECG that does not repeat with the beat: baseline wander, EMG and fibrillatory waves.

Its parameters are the power of each band and lead, the correlations between leads in the slow and in the fast bands,
and the burstiness. The constants are empirical.
"""

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS

LEAD_COUNT = len(INDEPENDENT_LEADS)
BASE_BAND_COUNT = 10
"""The number of bands below 50 Hz, which a recording at 100 Hz contains."""
BASE_POWER_COUNT = LEAD_COUNT * BASE_BAND_COUNT
_BAND_EDGES_HZ = np.array([0, 0.025, 0.175, 0.475, 1.2, 3, 5.2, 8.5, 15, 30, 50, 75, 110, 150])
_SLOW_BAND_COUNT = 5
_LEAD_PAIRS = np.triu_indices(LEAD_COUNT, 1)
NOISE_FEATURE_COUNT = BASE_POWER_COUNT + 2 * len(_LEAD_PAIRS[0])
# A spectral profile has one value for each DCT coefficient of 10 s, up to 150 Hz.
_PROFILE_DURATION_S = 10
_PROFILE_FREQUENCIES_HZ = np.arange(3000) / (2 * _PROFILE_DURATION_S)
_MIN_POWER_MV2 = 2e-8
# Shrinkage toward the identity keeps a correlation matrix positive definite.
_CORRELATION_SHRINKAGE = 0.02
_FIXED_POINT_ITERATION_COUNT = 3
_BURST_SEGMENT_COUNT = 20
# The variance of the log amplitude over those segments in stationary noise.
_STATIONARY_LOG_VARIANCE = 0.004
_MIN_LOG_VARIANCE = 1e-3
# Compensates for the variance that linear interpolation removes from the envelope.
_ENVELOPE_GAIN = 1.2


def compute_dct(signal: FloatArray) -> FloatArray:
    """Return DCT-II coefficients whose squares sum to the mean square.

    The DCT avoids the FFT's leakage from a linear trend.
    """
    return np.asarray(scipy.fft.dct(signal, norm="ortho") / np.float32(np.sqrt(signal.shape[-1])))


def invert_dct(coefficients: FloatArray, n_samples: int) -> FloatArray:
    """Invert `compute_dct`, truncating or zero-padding `coefficients` to `n_samples`."""
    return np.asarray(scipy.fft.idct(coefficients * np.float32(np.sqrt(n_samples)), n=n_samples, norm="ortho"))


def resample_to_length(signal: FloatArray, n_samples: int) -> FloatArray:
    """Resample the last axis to `n_samples`, keeping all frequencies below both Nyquist frequencies."""
    return signal if signal.shape[-1] == n_samples else invert_dct(compute_dct(signal), n_samples)


def _get_band_edges(duration_s: float) -> IntArray:
    """Return the band edges as indices of DCT coefficients."""
    return np.asarray(np.ceil(_BAND_EDGES_HZ * 2 * duration_s - 1e-6).astype(int))


def compute_log_band_powers(coefficients: FloatArray, duration_s: float) -> FloatArray:
    """Return the log power in mV², of shape (n_leads, n_bands), of the bands that the DCT `coefficients` cover."""
    edges = _get_band_edges(duration_s)
    edges = edges[edges <= coefficients.shape[1]]
    return np.asarray(np.log(np.add.reduceat(np.square(coefficients[:, : edges[-1]]), edges[:-1], 1) + _MIN_POWER_MV2))


def _apply_matrix_function(symmetric: FloatArray, function: np.ufunc) -> FloatArray:
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
    return np.asarray((eigenvectors * function(eigenvalues)[..., None, :]) @ eigenvectors.swapaxes(-1, -2))


def extract_noise_features(coefficients: FloatArray, duration_s: float) -> FloatArray:
    """Return the log band powers, then the matrix logarithms' upper triangles of the slow and fast correlations."""
    log_powers = compute_log_band_powers(coefficients, duration_s)[:, :BASE_BAND_COUNT]
    edges = _get_band_edges(duration_s)[: BASE_BAND_COUNT + 1]
    whitened = coefficients[:, : edges[-1]] * np.repeat(np.exp(-log_powers / 2), np.diff(edges), 1)
    features = [log_powers.ravel()]
    for start, stop in ((1, _SLOW_BAND_COUNT), (_SLOW_BAND_COUNT, BASE_BAND_COUNT)):  # Band 0 is the mean.
        bands = whitened[:, edges[start] : edges[stop]]
        correlation = (1 - _CORRELATION_SHRINKAGE) * bands @ bands.T / (stop - start)
        correlation = correlation + _CORRELATION_SHRINKAGE * np.eye(LEAD_COUNT)
        features.append(_apply_matrix_function(correlation, np.log)[_LEAD_PAIRS])
    return np.concatenate(features)


def fit_spectral_profile(coefficients: FloatArray, duration_s: float) -> FloatArray:
    """Return the typical amplitude of each DCT coefficient within its band, with a 1/f decay above 50 Hz.

    `coefficients` has shape (n_ecgs, n_leads, n_coefficients), and ends at 50 Hz.
    """
    edges = _get_band_edges(duration_s)[: BASE_BAND_COUNT + 1]
    powers = np.square(coefficients).reshape(-1, edges[-1])
    fractions = powers / np.repeat(np.add.reduceat(powers, edges[:-1], 1) + 1e-20, np.diff(edges), 1)
    decay = _BAND_EDGES_HZ[BASE_BAND_COUNT] / _PROFILE_FREQUENCIES_HZ[edges[-1] :]
    return np.concatenate([np.sqrt(fractions.mean(0)) + 1e-6, decay]).astype(np.float32)


def compute_mixing_matrices(noise_features: FloatArray) -> FloatArray:
    """Return matrices of shape (n_ecgs, 2, 8, 8) that give white noise the slow and the fast bands' correlations."""
    ecg_count = len(noise_features)
    logarithm = np.zeros((ecg_count, 2, LEAD_COUNT, LEAD_COUNT))
    logarithm[..., *_LEAD_PAIRS] = noise_features[:, BASE_POWER_COUNT:].reshape(ecg_count, 2, -1)
    logarithm += logarithm.swapaxes(-1, -2)
    # The diagonal that makes the exponential a correlation matrix is a fixed point (Archakov and Hansen 2021).
    leads = np.arange(LEAD_COUNT)
    for _ in range(_FIXED_POINT_ITERATION_COUNT):
        logarithm[..., leads, leads] -= np.log(_apply_matrix_function(logarithm, np.exp).diagonal(0, -2, -1))
    return _apply_matrix_function(logarithm / 2, np.exp).astype(np.float32)


def measure_burstiness(noise: FloatArray) -> float:
    """Return the standard deviation of the log amplitude over time, in excess of that of stationary noise."""
    power = np.square(noise / (noise.std(1, keepdims=True) + 1e-9)).mean(0)
    log_amplitude_variance = np.log(power.reshape(_BURST_SEGMENT_COUNT, -1).mean(1) + 1e-3).var() / 4
    return float(np.sqrt(max(log_amplitude_variance - _STATIONARY_LOG_VARIANCE, _MIN_LOG_VARIANCE)))


def _sample_envelope(burstiness: float, duration_s: float, n_samples: int, rng: np.random.Generator) -> FloatArray:
    """Sample a log-normal envelope with unit RMS and about one knot per second."""
    knots = _ENVELOPE_GAIN * rng.standard_normal(int(duration_s) + 2)
    envelope = np.exp(burstiness * np.interp(np.arange(n_samples), np.linspace(0, n_samples, len(knots)), knots))
    return np.asarray(envelope / np.sqrt(np.mean(envelope**2)), np.float32)


def _scale_bands(coefficients: FloatArray, log_powers: FloatArray, edges: IntArray) -> None:
    """Scale each band to its power, in place. A band that is cut off keeps the corresponding fraction of its power."""
    is_present = edges[:-1] < coefficients.shape[1]
    current_powers = np.add.reduceat(np.square(coefficients), edges[:-1][is_present], 1)
    present_widths = np.diff(np.minimum(edges, coefficients.shape[1]))[is_present]
    target_powers = np.exp(log_powers[:, is_present]) * present_widths / np.maximum(np.diff(edges)[is_present], 1)
    coefficients *= np.repeat(np.sqrt(target_powers / current_powers).astype(np.float32), present_widths, 1)


def sample_noise(
    log_powers: FloatArray,
    mixing_matrices: FloatArray,
    burstiness: float,
    spectral_profile: FloatArray,
    duration_s: float,
    n_samples: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Sample the noise of one ECG, of shape (8, n_samples), in mV. Only the fast bands are bursty."""
    edges = _get_band_edges(duration_s)[: log_powers.shape[1] + 1]
    slow_count = edges[_SLOW_BAND_COUNT]
    envelope = _sample_envelope(burstiness, duration_s, n_samples, rng)
    # Sampled in order of frequency, so that a seed gives the same low bands at every sampling rate.
    coefficient_count = min(edges[-1], max(n_samples, edges[BASE_BAND_COUNT]))
    base_count = edges[BASE_BAND_COUNT]
    base = rng.standard_normal((base_count, LEAD_COUNT), np.float32)
    # Uniform values are faster to sample, and the sum of so many cosines is Gaussian. The bands are scaled below.
    high = rng.random((coefficient_count - base_count, LEAD_COUNT), np.float32) - 0.5
    white = np.vstack([base, high]).T
    coefficients = np.hstack([mixing_matrices[0] @ white[:, :slow_count], mixing_matrices[1] @ white[:, slow_count:]])
    profile_indices = np.rint(np.arange(coefficient_count) * _PROFILE_DURATION_S / duration_s).astype(int)
    coefficients *= spectral_profile[np.minimum(profile_indices, len(spectral_profile) - 1)]
    _scale_bands(coefficients, log_powers, edges)
    slow_noise = invert_dct(coefficients[:, :slow_count], n_samples)
    coefficients[:, :slow_count] = 0
    return np.asarray(slow_noise + invert_dct(coefficients, n_samples) * envelope)
