"""Pacing spikes. They are added at the output's sampling rate, since resampling would erase them or make them ring."""

import numpy as np

from ecgcore.core.array_types import FloatArray

# The amplitudes in I, II and V1 to V6, and the other constants, are empirical.
ATRIAL_SPIKE_MV = np.array([0.25, 0.45, -0.4, -0.3, 0.2, 0.25, 0.25, 0.25])
VENTRICULAR_SPIKE_MV = np.array([0.4, -0.7, -0.55, -0.8, -0.95, -0.85, -0.7, -0.5])
_GAIN_RANGE = (0.9, 1.5)
_LOG_LEAD_GAIN_STD = 0.15
_WIDTH_S = 0.002


def add_spikes(
    signal: FloatArray, times_s: FloatArray, amplitudes_mv: FloatArray, fs: float, rng: np.random.Generator
) -> None:
    """Add a spike of at least one sample at each of `times_s` to `signal`, of shape (8, n_samples), in place."""
    gains = rng.uniform(*_GAIN_RANGE) * rng.lognormal(0, _LOG_LEAD_GAIN_STD, len(amplitudes_mv))
    last_indices = np.floor(times_s * fs).astype(int)
    indices = np.ravel(last_indices[:, None] - np.arange(max(round(_WIDTH_S * fs), 1)))
    signal[:, indices[(indices >= 0) & (indices < signal.shape[1])]] += (gains * amplitudes_mv)[:, None]
