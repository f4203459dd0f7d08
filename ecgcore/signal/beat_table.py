"""A row for each beat of an ECG, with its type and its own wave boundaries."""

import numpy as np
import pandas as pd

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.beat_types import MIN_CONDUCTION_PROBABILITY, BeatType
from ecgcore.signal.boundaries import compute_durations_ms, select_boundaries
from ecgcore.signal.delineation import FIDUCIAL_NAMES, MIN_DELINEATION_FS, delineate_beats
from ecgcore.signal.median_beat import extract_beats

# A boundary is only recognizable with some baseline beside it. Empirical.
_BASELINE_MARGIN_S = 0.04


def _delineate_each_beat(analysis: EcgAnalysis, progress: Progress) -> FloatArray:
    """Return each beat's boundaries in ms from its aligned peak, with shape (n_beats, 5)."""
    peaks = analysis.detected.peaks
    boundaries_ms = np.full((len(peaks), len(FIDUCIAL_NAMES)), np.nan)
    if np.isnan(analysis.heart_rate) or analysis.fs < MIN_DELINEATION_FS:
        return boundaries_ms
    is_measurable = analysis.is_heartbeat & analysis.windows.is_measurable[analysis.window_indices]
    is_conducted = analysis.beats.conduction_probabilities[analysis.window_indices] >= MIN_CONDUCTION_PROBABILITY
    is_conducted &= analysis.beats.is_representative & (analysis.beats.types == BeatType.DOMINANT)
    # A beat's T wave is limited by the next beat, and its P wave by the previous one; the longer interval fits both.
    rr_s = np.nan_to_num(np.fmax(analysis.rr_s, np.roll(analysis.rr_s, -1)), nan=60 / analysis.heart_rate)
    for block in analysis.iter_blocks():
        progress(block.start / analysis.ecg.shape[1], "Delineating beats")
        indices = np.arange(len(peaks))[block.select_beats(peaks)]
        indices = indices[is_measurable[indices]]
        if len(indices):
            windows = analysis.windows[np.unique(analysis.window_indices[indices])]
            waveform = block.waveform[windows.rank_leads(analysis.lead_names)]
            beats = extract_beats(waveform, block.to_waveform_indices(analysis.beats.aligned_peaks[indices]))
            delineation = delineate_beats(np.nan_to_num(beats), rr_s[indices])
            boundaries_ms[indices] = select_boundaries(delineation, rr_s[indices], is_conducted[indices])
    return boundaries_ms


def _find_cut_waves(analysis: EcgAnalysis, times_s: FloatArray) -> BoolArray:
    """Return a mask of the boundaries of the waves that an end of the recording or a gap in every lead cuts."""
    peak_times_s = analysis.detected.peaks[:, None] / analysis.fs
    starts = (np.fmin(times_s, peak_times_s) - _BASELINE_MARGIN_S) * analysis.fs
    stops = (np.fmax(times_s, peak_times_s) + _BASELINE_MARGIN_S) * analysis.fs
    missing_samples = np.flatnonzero(~np.isfinite(analysis.ecg).any(0))
    has_gap = np.searchsorted(missing_samples, starts) != np.searchsorted(missing_samples, stops)
    return np.asarray(has_gap | (starts <= 0) | (stops >= analysis.ecg.shape[1]))


def build_beat_table(analysis: EcgAnalysis, progress: Progress = ignore_progress) -> pd.DataFrame:
    """Delineate each beat of `analysis`.

    Returns
    -------
    table : DataFrame
        A row for each detected beat: ``sample`` and ``time_s`` of its R peak, its `BeatType` as ``type``, ``rr_ms``
        since the previous heartbeat, ``p_ms``, ``pr_ms``, ``qrs_ms`` and ``qt_ms``, and the time of each boundary, from
        ``p_onset_s`` to ``t_offset_s``. Artifacts and beats in noisy windows have no boundaries, and only a dominant
        beat in a window with steady conduction has a P wave.
    """
    boundaries_ms = _delineate_each_beat(analysis, progress)
    times_s = analysis.beats.aligned_peaks[:, None] / analysis.fs + boundaries_ms / 1000
    times_s[_find_cut_waves(analysis, times_s)] = np.nan
    return pd.DataFrame(
        {
            "sample": analysis.detected.peaks,
            "time_s": analysis.detected.peaks / analysis.fs,
            "type": analysis.beats.types.astype(str),
            "rr_ms": 1000 * analysis.rr_s,
            **compute_durations_ms(1000 * times_s),
            **{f"{name}_s": column for name, column in zip(FIDUCIAL_NAMES, times_s.T, strict=True)},
        }
    )
