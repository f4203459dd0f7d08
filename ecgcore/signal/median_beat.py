"""Beat alignment and median beats."""

from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.signal.waveforms import WAVEFORM_FS

# The time grid of a beat, from 480 ms before its R peak to 680 ms after it. The bundled networks depend on it.
PEAK_INDEX = round(0.48 * WAVEFORM_FS)
BEAT_TIME_MS = np.arange(-PEAK_INDEX, round(0.68 * WAVEFORM_FS)) * 1000 / WAVEFORM_FS
# The window that is compared, and the largest shift, around each R peak. Empirical.
_QRS_HALF_WIDTH_S = 0.08
_MAX_SHIFT_S = 0.05
# Noise lowers every correlation, so this threshold is a fraction of their upper quartile. Empirical.
_MIN_RELATIVE_CORRELATION = 0.85
QRS_SAMPLES = slice(
    PEAK_INDEX - round(_QRS_HALF_WIDTH_S * WAVEFORM_FS), PEAK_INDEX + round(_QRS_HALF_WIDTH_S * WAVEFORM_FS)
)
# Clipping makes the number of similar beats select the first template, not a few extreme correlations. Empirical.
_CORRELATION_CLIP_RANGE = (0.5, 0.95)
_ALIGNMENT_ITERATION_COUNT = 2
# Subsampling bounds the cost for a long recording.
_MAX_TEMPLATE_BEAT_COUNT = 200
_MAX_MEDIAN_BEAT_COUNT = 300


@dataclass(frozen=True)
class Alignment:
    """The result of `align_beats`.

    Attributes
    ----------
    peaks : ndarray of shape (n_beats,)
        The R peaks, shifted so that each QRS complex best matches the template.
    is_dominant : ndarray of shape (n_beats,)
        Whether each beat has the template's morphology. False for a ventricular ectopic beat.
    correlations : ndarray of shape (n_beats,)
        The correlation of each QRS complex with the template.
    """

    peaks: IntArray
    is_dominant: BoolArray
    correlations: FloatArray


def extract_beat_windows(ecg: FloatArray, peaks: IntArray, samples_before: int, samples_after: int) -> FloatArray:
    """Return windows of shape (n_beats, C, samples_before + samples_after), with NaN beyond the ends of `ecg`."""
    indices = peaks[:, None] + np.arange(-samples_before, samples_after)
    windows = np.take(ecg, indices, axis=1, mode="clip").swapaxes(0, 1)
    is_outside = (indices < 0) | (indices >= ecg.shape[1])
    return np.where(is_outside[:, None], np.nan, windows) if is_outside.any() else windows


def compute_nanmedian(windows: FloatArray) -> FloatArray:
    """Return the median over axis 0, ignoring NaN; 0 where all values are NaN. Faster than `numpy.nanmedian`."""
    sorted_windows = np.sort(windows, 0)
    valid_counts = (~np.isnan(windows)).sum(0, keepdims=True)
    lower = np.take_along_axis(sorted_windows, (valid_counts - 1) // 2, 0)
    upper = np.take_along_axis(sorted_windows, valid_counts // 2, 0)
    return np.asarray(np.nan_to_num((lower + upper)[0] / 2))


def _to_unit_vectors(windows: FloatArray) -> FloatArray:
    centered = np.nan_to_num(windows - windows.mean(-1, keepdims=True)).reshape(len(windows), -1)
    return np.asarray(centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-20))


def _select_medoid(windows: FloatArray, weights: FloatArray) -> FloatArray:
    vectors = _to_unit_vectors(windows)
    return np.asarray(windows[(np.clip(vectors @ vectors.T, *_CORRELATION_CLIP_RANGE) @ weights).argmax()])


def align_beats(ecg: FloatArray, peaks: IntArray, fs: float, weights: FloatArray | None = None) -> Alignment:
    """Align the beats of a high-pass filtered ``[C, T]`` ECG with their dominant morphology, by cross-correlation.

    The dominant morphology is the one whose beats have the largest sum of `weights`, which are equal by default.
    """
    half_width = round(_QRS_HALF_WIDTH_S * fs)
    max_shift = max(round(_MAX_SHIFT_S * fs), 1)
    indices = peaks[:, None] + np.arange(-half_width - max_shift, half_width + max_shift)
    windows = np.take(ecg, indices, axis=1, mode="clip").swapaxes(0, 1)
    weights = np.ones(len(peaks)) if weights is None else weights
    step = len(peaks) // _MAX_TEMPLATE_BEAT_COUNT + 1
    template = _select_medoid(windows[::step, :, max_shift:-max_shift], weights[::step])
    shifted_windows = np.lib.stride_tricks.sliding_window_view(windows, 2 * half_width, 2)
    for _ in range(_ALIGNMENT_ITERATION_COUNT):
        template = template - template.mean(-1, keepdims=True)
        lags = np.einsum("bclt,ct->bl", shifted_windows, template).argmax(1)
        aligned_windows = shifted_windows[np.arange(len(peaks)), :, lags]
        correlations = _to_unit_vectors(aligned_windows) @ _to_unit_vectors(template[None])[0]
        threshold = min(_MIN_RELATIVE_CORRELATION * np.sort(correlations)[3 * len(peaks) // 4], correlations.max())
        is_dominant = correlations >= threshold
        template = aligned_windows[is_dominant].mean(0)
    return Alignment(peaks + lags - max_shift, is_dominant, correlations)


def extract_beats(waveform: FloatArray, peaks: IntArray) -> FloatArray:
    """Return the beats of a ``[C, T]`` waveform on `BEAT_TIME_MS`, with NaN beyond its ends."""
    return extract_beat_windows(waveform, peaks, PEAK_INDEX, len(BEAT_TIME_MS) - PEAK_INDEX)


def compute_median_beat(waveform: FloatArray, peaks: IntArray) -> FloatArray:
    """Return the ``[C, T]`` median on `BEAT_TIME_MS` of the beats at the aligned `peaks` of a waveform."""
    return compute_nanmedian(extract_beats(waveform, peaks[:: len(peaks) // _MAX_MEDIAN_BEAT_COUNT + 1]))


def compute_qrs_amplitudes(beats: FloatArray) -> FloatArray:
    """Return the range of the QRS complex in each row of ``[..., T]`` on `BEAT_TIME_MS`; 1 for a flat row."""
    amplitudes = np.ptp(beats[..., QRS_SAMPLES], axis=-1, keepdims=True)
    return np.where(amplitudes > 0, amplitudes, 1)
