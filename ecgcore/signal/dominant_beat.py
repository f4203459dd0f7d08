"""The median of a recording's dominant beats, and the excerpt that it describes."""

from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.numeric import compute_nanmean
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.beat_types import MIN_CONDUCTION_PROBABILITY, BeatType
from ecgcore.signal.median_beat import QRS_SAMPLES, align_beats, compute_median_beat, extract_beats
from ecgcore.signal.r_peaks import find_flat_or_missing_samples
from ecgcore.signal.waveforms import WAVEFORM_FS

# Five minutes. It bounds the cost for a long recording, and the range of heart rates that one QT interval describes.
_MAX_WINDOW_COUNT = 30


@dataclass(frozen=True, eq=False)
class DominantBeat:
    """The result of `compute_dominant_beat`.

    Attributes
    ----------
    samples : ndarray of shape (C, 232)
        The median beat, on `BEAT_TIME_MS`.
    beat_type : BeatType
        Dominant, unless the rhythm is paced or ventricular.
    peaks : ndarray of shape (n_beats,)
        The aligned, fractional sample indices of the beats in the median.
    window_range : slice
        The windows of the excerpt.
    lead_indices : list of int
        The usable leads, best first.
    rr_s : float
        The mean RR interval of the windows that have those beats.
    conduction_probability : float
        The probability that P waves keep a steady distance from them; NaN if no window has three of them.
    """

    samples: FloatArray
    beat_type: BeatType
    peaks: FloatArray
    window_range: slice
    lead_indices: list[int]
    rr_s: float
    conduction_probability: float


def _select_excerpt(has_beats: IntArray) -> slice:
    """Return the range of at most 30 windows in which the most have beats, and of those the most central."""
    length = min(_MAX_WINDOW_COUNT, len(has_beats))
    counts = np.convolve(has_beats, np.ones(length), "valid")
    starts = np.flatnonzero(counts == counts.max())
    start = int(starts[np.abs(starts - (len(counts) - 1) / 2).argmin()])
    return slice(start, start + length)


def compute_dominant_beat(analysis: EcgAnalysis) -> DominantBeat | None:
    """Return the median of the representative beats in the measurable windows; None if there are fewer than two."""
    window_indices = analysis.window_indices
    is_selected = analysis.beats.is_representative & analysis.windows.is_measurable[window_indices]
    window_count = len(analysis.window_slices)
    window_range = _select_excerpt(np.bincount(window_indices[is_selected], minlength=window_count).clip(0, 1))
    is_selected &= (window_indices >= window_range.start) & (window_indices < window_range.stop)
    counts = {item: np.count_nonzero(analysis.beats.types[is_selected] == item) for item in BeatType}
    beat_type = max(counts, key=counts.__getitem__)
    if counts[beat_type] < 2:
        return None
    is_selected &= analysis.beats.types == beat_type

    # If the rhythm changes within the excerpt, the median describes the state that lasts longer.
    probabilities = analysis.beats.conduction_probabilities[window_indices]
    is_conducted = is_selected & (probabilities >= MIN_CONDUCTION_PROBABILITY)
    is_unconducted = is_selected & (probabilities < MIN_CONDUCTION_PROBABILITY)
    if is_conducted.any() or is_unconducted.any():
        is_selected = max(is_unconducted, is_conducted, key=np.count_nonzero)
    is_used_window = np.bincount(window_indices[is_selected], minlength=window_count) > 0
    rr_s = float(compute_nanmean(analysis.rr_s[is_used_window[window_indices]]))
    if np.isnan(rr_s):
        return None

    block = analysis.get_block(window_range)
    lead_indices = analysis.windows[is_used_window].rank_leads(analysis.lead_names)
    peaks = block.to_waveform_indices(analysis.beats.aligned_peaks[is_selected])
    if block is not analysis.last_block:  # Each block was aligned with its own template.
        alignment = align_beats(block.waveform[lead_indices], peaks, WAVEFORM_FS)
        peaks = alignment.peaks[alignment.is_dominant]
    waveform = block.waveform
    if analysis.windows.flat_fractions[window_range].any():
        is_missing = find_flat_or_missing_samples(block.ecg, analysis.fs)
        sample_indices = (block.to_samples(np.arange(waveform.shape[1])) - block.start).astype(int)
        waveform = np.where(is_missing.take(sample_indices, 1, mode="clip"), np.nan, waveform)
        observed_counts = np.isfinite(extract_beats(waveform, peaks)[..., QRS_SAMPLES]).all(2).sum(0)
        lead_indices = [index for index in lead_indices if observed_counts[index] > 0] or lead_indices
    return DominantBeat(
        samples=compute_median_beat(waveform, peaks),
        beat_type=beat_type,
        peaks=block.to_samples(peaks),
        window_range=window_range,
        lead_indices=lead_indices,
        rr_s=rr_s,
        conduction_probability=float(compute_nanmean(probabilities[is_selected])),
    )
