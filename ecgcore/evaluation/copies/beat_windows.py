"""Beat windows for the copy search. The constants are empirical.

The windows are centered on the maxima of a slope envelope instead of on detected R peaks, because a maximum does not
depend on the gain, the polarity or the order of the leads. A maximum that is no beat is harmless: a copy has it too.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.signal.median_beat import compute_nanmedian

# In samples at 100 Hz, relative to the maximum. A window is long enough for the largest stretch of the compared part.
WINDOW_OFFSETS = np.arange(-28, 47)
_ENVELOPE_STD_SAMPLES = 3.5
_MAXIMUM_FILTER_SAMPLES = 45
# A maximum counts from this fraction of the envelope's 97th percentile, which lies within the QRS complexes.
_MIN_HEIGHT_FRACTION = 0.35
_HEIGHT_PERCENTILE = 97
_LANCZOS_RADIUS = 4
_MAX_BEAT_COUNT = 32


@dataclass(frozen=True)
class BeatWindows:
    """The beats of a batch of ECGs, on `WINDOW_OFFSETS`.

    Attributes
    ----------
    beats : ndarray of shape (n_beats, n_leads, n_offsets)
        The beats of all ECGs, in order.
    centers : ndarray of shape (n_beats,)
        The fractional sample index of each beat in its ECG.
    starts, counts : ndarray of shape (n_ecgs,)
        The index of each ECG's first beat, and the number of its beats, which is at least 1.
    medians : ndarray of shape (n_ecgs, n_leads, n_offsets)
    """

    beats: FloatArray
    centers: FloatArray
    starts: IntArray
    counts: IntArray
    medians: FloatArray

    def select_spaced_beats(self, count: int, run_length: int = 1) -> IntArray:
        """Return, per ECG, the indices of `count` evenly spaced beats at which `run_length` beats start."""
        positions = (np.arange(count) + 0.5) / count
        available_counts = np.maximum(self.counts - run_length + 1, 1)
        return np.asarray(self.starts[:, None] + (positions * available_counts[:, None]).astype(int))


def _compute_lanczos_weights(distances: FloatArray) -> FloatArray:
    weights = np.sinc(distances) * np.sinc(distances / _LANCZOS_RADIUS) * (np.abs(distances) < _LANCZOS_RADIUS)
    return np.asarray(weights / weights.sum(-1, keepdims=True), np.float32)


@cache
def get_stretch_matrix(factor: float, start: int, stop: int) -> FloatArray:
    """Return the (n_offsets, stop - start) matrix that samples a window at ``factor * range(start, stop)``."""
    return _compute_lanczos_weights(factor * np.arange(start, stop)[:, None] - WINDOW_OFFSETS).T


def _locate_beats(signals: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the row and the fractional sample index of each maximum. Every row has at least one."""
    slopes = np.diff(signals)
    powers = np.square(slopes)
    powers /= powers.mean(2, keepdims=True) + 1e-12
    envelopes = scipy.ndimage.gaussian_filter1d(powers.sum(1), _ENVELOPE_STD_SAMPLES)
    is_maximum = envelopes == scipy.ndimage.maximum_filter1d(envelopes, _MAXIMUM_FILTER_SAMPLES)
    is_maximum &= envelopes > _MIN_HEIGHT_FRACTION * np.percentile(envelopes, _HEIGHT_PERCENTILE, 1, keepdims=True)
    is_maximum[:, : -WINDOW_OFFSETS[0]] = False
    is_maximum[:, -WINDOW_OFFSETS[-1] :] = False
    is_maximum &= is_maximum.cumsum(1) <= _MAX_BEAT_COUNT
    is_maximum[~is_maximum.any(1), envelopes.shape[1] // 2] = True
    rows, indices = np.nonzero(is_maximum)
    left, center, right = envelopes[rows[:, None], np.clip(indices[:, None] + [-1, 0, 1], 0, slopes.shape[2] - 1)].T
    vertex_offsets = 0.5 * (left - right) / np.minimum(left - 2 * center + right, -1e-12)
    return rows, indices + 0.5 + vertex_offsets.clip(-0.5, 0.5)


def cut_beat_windows(signals: FloatArray) -> BeatWindows:
    """Extract the beats of band-pass filtered ``[N, C, T]`` signals at 100 Hz."""
    rows, centers = _locate_beats(signals)
    taps = np.arange(1 - _LANCZOS_RADIUS, _LANCZOS_RADIUS + 1)
    padding = len(WINDOW_OFFSETS)
    padded = np.pad(signals, ((0, 0), (0, 0), (padding, padding)))
    segments = np.lib.stride_tricks.sliding_window_view(padded, len(WINDOW_OFFSETS) + len(taps) - 1, 2)
    segments = segments[rows, :, centers.astype(int) + padding + WINDOW_OFFSETS[0] + taps[0]]
    weights = _compute_lanczos_weights(centers[:, None] % 1 - taps)
    shifted = np.lib.stride_tricks.sliding_window_view(segments, len(WINDOW_OFFSETS), 2)
    beats = np.einsum("bk,bckt->bct", weights, shifted)
    counts = np.bincount(rows)
    starts = counts.cumsum() - counts
    medians = np.empty((len(signals), *beats.shape[1:]), np.float32)
    for count in np.unique(counts):
        has_count = counts == count
        medians[has_count] = compute_nanmedian(beats[starts[has_count] + np.arange(count)[:, None]])
    return BeatWindows(beats, centers, starts, counts, medians)
