"""The total power and the noise power of each lead in each window, from which the SNR follows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.numeric import divide_or_nan
from ecgcore.quality.noise import estimate_noise_power
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.blocks import Block
from ecgcore.signal.filters import interpolate_missing_samples, remove_baseline, subtract_mains
from ecgcore.signal.strips import StripKind
from ecgcore.signal.waveforms import select_window_peaks
from ecgcore.signal.window_analysis import WindowAnalysis

# Keeps the SNR of a noise-free or a pure-noise signal finite.
_SNR_RANGE_DB = (-30, 60)
# The other thresholds are empirical.
# With more flat or missing samples than this fraction, a lead's window has no SNR.
MAX_FLAT_FRACTION = 0.5
# The cardiac power may exceed the strip network's estimate by this factor. From an SNR of 10 dB on, the second factor
# gives a higher limit, so that the estimate, which saturates, does not limit a clean signal.
_CARDIAC_POWER_TOLERANCE = 1.4
_LIMIT_PER_SNR = 1 / 8


class WindowPowers(NamedTuple):
    """The signal of one window, and the powers above 0.5 Hz of its leads.

    Attributes
    ----------
    raw, filtered : ndarray of shape (C, T)
        The samples without gaps, before and after the baseline filter.
    total_power, noise_power, high_frequency_power : ndarray of shape (C,)
        The last two are NaN without two beats, in a mostly flat lead, and in a signal that is not a noisy ECG.
    """

    raw: FloatArray
    filtered: FloatArray
    total_power: FloatArray
    noise_power: FloatArray
    high_frequency_power: FloatArray


def compute_snr_db(total_power: FloatArray, noise_power: FloatArray) -> FloatArray:
    """Return ``(total_power - noise_power) / noise_power`` in dB, clipped to -30 to 60 dB."""
    min_ratio, max_ratio = 10 ** (np.array(_SNR_RANGE_DB) / 10)
    ratio = divide_or_nan(total_power - noise_power, np.maximum(noise_power, 1e-9 * total_power))
    return np.asarray(10 * np.log10(np.clip(ratio, min_ratio, max_ratio)))


def _compute_max_cardiac_powers(windows: WindowAnalysis) -> FloatArray:
    """Return a limit for each lead of each window. Artifacts that are detected as beats leave little residual."""
    snr = 10 ** (windows.snr_db / 10)
    return np.asarray(windows.powers * np.maximum(_CARDIAC_POWER_TOLERANCE * snr / (1 + snr), _LIMIT_PER_SNR * snr))


def _iter_block_powers(block: Block, peaks: IntArray, windows: WindowAnalysis) -> Iterator[WindowPowers]:
    raw = interpolate_missing_samples(block.ecg).astype(np.float32)
    filtered = remove_baseline(raw - raw[:, :1], block.fs).astype(np.float32)
    max_cardiac_powers = _compute_max_cardiac_powers(windows)
    is_defined = np.isin(windows.kinds, (StripKind.HEARTBEATS, StripKind.NOISE))[:, None]
    is_defined = is_defined & (windows.flat_fractions <= MAX_FLAT_FRACTION)
    for index, window in enumerate(block.windows):
        samples = slice(window.start - block.start, window.stop - block.start)
        # Beats can be aligned so that mains interference repeats with them, so it is measured separately.
        without_mains = subtract_mains(filtered[:, samples], block.fs)
        total_power = np.square(filtered[:, samples]).mean(1)
        mains_power = np.square(filtered[:, samples] - without_mains).mean(1)
        residual_powers = estimate_noise_power(without_mains, select_window_peaks(peaks, window), block.fs)
        residual_power, high_frequency_power = np.where(is_defined[index], residual_powers, np.nan)
        noise_power = np.maximum(residual_power + mains_power, total_power - max_cardiac_powers[index])
        yield WindowPowers(raw[:, samples], filtered[:, samples], total_power, noise_power, high_frequency_power)


def iter_window_powers(analysis: EcgAnalysis) -> Iterator[WindowPowers]:
    """Yield the powers of each window of an analyzed ECG."""
    # An artifact among heartbeats is noise. A window of noise has only artifacts, and its SNR is estimated from those.
    peaks = analysis.detected.peaks[analysis.is_heartbeat | ~analysis.windows.has_heartbeats[analysis.window_indices]]
    start = 0
    for block in analysis.iter_blocks():
        yield from _iter_block_powers(block, peaks, analysis.windows[start : start + len(block.windows)])
        start += len(block.windows)
