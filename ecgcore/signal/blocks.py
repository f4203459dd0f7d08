"""A recording, filtered one block at a time so that a long one needs little memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.signal.filters import BASELINE_PADDING_S, interpolate_missing_samples
from ecgcore.signal.r_peaks import find_flat_or_missing_samples
from ecgcore.signal.waveforms import TRACE_FS, WAVEFORM_FS, compute_waveform, smooth_waveform, split_into_windows
from ecgcore.signal.window_analysis import WindowAnalysis, analyze_windows

# The beats of a block share a template, so it must be short against changes of posture.
_WINDOWS_PER_BLOCK = 6


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive windows of a recording, with a margin on each side where the recording has one.

    Attributes
    ----------
    ecg : ndarray of shape (C, T)
        The unfiltered samples, including the margins.
    fs : float
        Their sampling rate in Hz.
    start : int
        The index in the recording of the first of those samples.
    windows : list of slice
        In samples of the recording.
    waveform, smoothed : ndarray of shape (C, n_samples)
        `compute_waveform` of `ecg`, and `smooth_waveform` of that.
    """

    ecg: FloatArray
    fs: float
    start: int
    windows: list[slice]
    waveform: FloatArray
    smoothed: FloatArray

    def to_waveform_indices(self, samples: IntArray | FloatArray) -> IntArray:
        """Convert sample indices of the recording to indices into `waveform`."""
        return np.asarray(np.rint((samples - self.start) * WAVEFORM_FS / self.fs).astype(int))

    def to_samples(self, waveform_indices: IntArray) -> FloatArray:
        """Convert indices into `waveform` to fractional sample indices of the recording."""
        return np.asarray(self.start + waveform_indices * self.fs / WAVEFORM_FS)

    def select_beats(self, peaks: IntArray) -> slice:
        """Return the range of the sorted `peaks` that are in `windows`."""
        return slice(*np.searchsorted(peaks, [self.windows[0].start, self.windows[-1].stop]))

    def analyze_windows(self) -> WindowAnalysis:
        """Classify each of `windows`."""
        trace = self.smoothed[:, :: WAVEFORM_FS // TRACE_FS]
        sample_indices = (np.arange(trace.shape[1]) * self.fs / TRACE_FS).astype(int)
        is_flat = find_flat_or_missing_samples(self.ecg, self.fs).take(sample_indices, 1, mode="clip")
        bounds = (np.array([(window.start, window.stop) for window in self.windows]) - self.start) * TRACE_FS / self.fs
        windows = [slice(round(start), math.ceil(stop - 1e-6)) for start, stop in bounds]
        raw = interpolate_missing_samples(self.ecg.take(sample_indices, 1, mode="clip"))
        return analyze_windows(trace, raw, is_flat, windows)


def filter_block(ecg: FloatArray, fs: float, windows: list[slice]) -> Block:
    """Filter the consecutive `windows` of a ``[C, T]`` recording."""
    margin = round(BASELINE_PADDING_S * fs)
    start = max(windows[0].start - margin, 0)
    excerpt = ecg[:, start : windows[-1].stop + margin]
    waveform = compute_waveform(excerpt, fs)
    return Block(excerpt, fs, start, windows, waveform, smooth_waveform(waveform))


def iter_blocks(ecg: FloatArray, fs: float) -> Iterator[Block]:
    """Yield a ``[C, T]`` recording in blocks of at most a minute, and of nearly equal lengths."""
    windows = split_into_windows(ecg.shape[1], fs)
    for indices in np.array_split(np.arange(len(windows)), math.ceil(len(windows) / _WINDOWS_PER_BLOCK)):
        yield filter_block(ecg, fs, windows[indices[0] : indices[-1] + 1])
