"""The acceptability of one ECG, with its reasons."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray, IntArray
from ecgcore.core.leads import validate_lead_names
from ecgcore.core.numeric import compute_nanmean, find_true_runs
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.validation import to_single_ecg, validate_sampling_rate
from ecgcore.quality.indices import MIN_MAINS_FS
from ecgcore.quality.reasons import (
    QualityReason,
    format_reversal,
    format_time_ranges,
    list_signal_reasons,
    merge_windows,
)
from ecgcore.quality.reversal import check_electrodes
from ecgcore.quality.window_indices import QualityIndices, compute_window_indices
from ecgcore.quality.window_scores import MIN_ACCEPTABLE_SCORE, score_windows
from ecgcore.signal.analysis import EcgAnalysis, analyze_ecg
from ecgcore.signal.dominant_beat import DominantBeat, compute_dominant_beat
from ecgcore.signal.r_peaks import Beats, find_flat_or_missing_samples
from ecgcore.signal.strips import StripKind
from ecgcore.signal.waveforms import WINDOW_S

_LEAD_COLUMNS = (
    "snr",
    "baseline_wander",
    "powerline_interference",
    "muscle_share",
    "clipped_share",
    "dead_share",
    "beat_clarity",
)


@dataclass(frozen=True, eq=False)
class QualityVerdict:
    """The quality of a recording, or of one of its windows.

    Attributes
    ----------
    acceptable : bool
        Whether `score` is at least 0.5.
    score : float
        The estimated probability that a reader accepts a window, averaged over the windows.
    reasons : list of str
        A sentence for each defect, with the affected leads or times.
    lead_names : tuple of str
        The name of each lead.
    per_lead : dict of str to ndarray of shape (C,)
        The columns of `to_frame`.
    """

    acceptable: bool
    score: float
    reasons: list[str]
    lead_names: tuple[str, ...]
    per_lead: dict[str, FloatArray]

    @property
    def may_be_fibrillation(self) -> bool:
        """Whether the first reason is a possible ventricular flutter or fibrillation."""
        return any(reason.startswith(QualityReason.VENTRICULAR_FIBRILLATION) for reason in self.reasons)

    @property
    def verdict(self) -> tuple[str, str]:
        """A headline, and the reasons as one text."""
        headline = f"{'Acceptable' if self.acceptable else 'Not acceptable'}, with a score of {self.score:.2f}"
        if self.may_be_fibrillation:
            return self.reasons[0].removesuffix("."), " ".join([f"{headline}.", *self.reasons[1:]])
        return headline, " ".join(self.reasons) or "Nothing stands in the way of reading it."

    def to_frame(self) -> pd.DataFrame:
        """Return each lead's quality indices, averaged over the windows.

        Returns
        -------
        table : DataFrame
            Indexed by lead. ``snr`` is in dB, and ``baseline_wander`` in the unit of the signal.
            ``powerline_interference`` and ``muscle_share`` are fractions of the power; ``clipped_share`` and
            ``dead_share`` (flat or missing) are fractions of the samples. ``beat_clarity`` is the R-peak detector's
            confidence, from 0 to 1.
        """
        return pd.DataFrame(self.per_lead, pd.Index(self.lead_names, name="lead"))


@dataclass(frozen=True, eq=False)
class QualityAssessment(QualityVerdict):
    """The result of `assess_quality`: a `QualityVerdict` on the whole recording, and its details.

    Attributes
    ----------
    electrode_reversal : str or None
        ``"LA-RA"``, ``"LA-LL"``, ``"RA-LL"`` or a pair of chest leads such as ``"V2-V3"``. If both limb and chest
        electrodes are likely swapped, it is the former, and `reasons` has both. It does not affect the score.
    window_bounds_s : ndarray of shape (n_windows, 2)
        Start and end of each window, in seconds.
    window_scores : ndarray of shape (n_windows,)
        The score of each window.
    window_indices : dict of str to ndarray of shape (n_windows, C)
        The quality indices of each window.
    bad_stretches_s : ndarray of shape (n_segments, 2)
        Start and end, in seconds, of each gap and, if there are several windows, of each run of unacceptable ones.
    notes : list of str
        Why an index is NaN, or why the electrodes were not checked.
    analysis : EcgAnalysis
        The windows and the typed beats.
    """

    electrode_reversal: str | None
    window_bounds_s: FloatArray
    window_scores: FloatArray
    window_indices: QualityIndices
    bad_stretches_s: FloatArray
    notes: list[str]
    analysis: EcgAnalysis

    @property
    def beats(self) -> Beats:
        """The detected beats."""
        return self.analysis.detected

    @property
    def heart_rate(self) -> float:
        """Heart rate in bpm from the mean RR interval; NaN without two heartbeats."""
        return self.analysis.heart_rate

    def find_unacceptable_segments(self, start_s: float, seconds: float) -> FloatArray:
        """Clip `bad_stretches_s` to the `seconds` after `start_s`, and return the segments relative to `start_s`."""
        segments_s = (self.bad_stretches_s - start_s).clip(0, seconds)
        return np.asarray(segments_s[segments_s[:, 1] > segments_s[:, 0]])

    def find_window(self, time_s: float) -> int:
        """Return the index of the window that contains `time_s`, or of the nearest one."""
        return int(np.searchsorted(self.window_bounds_s[:-1, 1], time_s, "right"))

    def assess_windows(self, start: int, stop: int) -> QualityVerdict:
        """Return the verdict on the windows from index `start` to before `stop`."""
        windows = slice(start, stop)
        return _build_verdict(self.analysis, self.window_indices, self.window_scores, self.window_bounds_s, windows, [])


def _find_gaps(ecg: FloatArray, fs: float, beats: Beats) -> tuple[BoolArray, IntArray]:
    """Return the mask of flat or missing samples, and the start and stop of each run that covers every lead."""
    is_flat = find_flat_or_missing_samples(ecg, fs)
    gaps = find_true_runs(np.asarray(is_flat.all(0)))
    # A noise-free signal is also flat between slow beats, so a run shorter than the RR interval is not a gap.
    if len(beats.rr_s) and np.isfinite(beats.rr_s).all() and np.isfinite(ecg).all():
        is_short = np.diff(gaps)[:, 0] < fs * np.median(beats.rr_s)
        for start, stop in gaps[is_short]:
            is_flat[:, start:stop] = False
        gaps = gaps[~is_short]
    return is_flat, gaps


def _build_verdict(
    analysis: EcgAnalysis,
    indices: QualityIndices,
    scores: FloatArray,
    window_bounds_s: FloatArray,
    windows: slice,
    other_reasons: list[str],
) -> QualityVerdict:
    kinds = analysis.windows.kinds[windows]
    # Clipping and wander cannot be told from the waves of fibrillation or of a test signal.
    is_averaged = np.isin(kinds, (StripKind.HEARTBEATS, StripKind.NOISE))
    is_averaged |= not is_averaged.any()
    mean_indices = {name: compute_nanmean(values[windows][is_averaged], 0) for name, values in indices.items()}
    beat_range = slice(*np.searchsorted(analysis.window_indices, [windows.start, windows.stop]))
    has_beats = bool(np.isfinite(analysis.rr_s[beat_range]).any())
    reasons = list_signal_reasons(kinds, window_bounds_s[windows], mean_indices, analysis.lead_names, has_beats)
    pause_starts_s, pause_ends_s = analysis.pauses_s.T
    is_overlapping = (pause_ends_s > window_bounds_s[windows.start, 0]) & (
        pause_starts_s < window_bounds_s[windows][-1, 1]
    )
    if is_overlapping.any():
        reasons.append(f"{QualityReason.PAUSE}: {format_time_ranges(analysis.pauses_s[is_overlapping])}.")
    score = float(scores[windows].mean())
    if score < MIN_ACCEPTABLE_SCORE and not reasons:
        reasons.append(f"{QualityReason.LOW_SCORE}.")
    per_lead = {name: mean_indices[name] for name in _LEAD_COLUMNS}
    return QualityVerdict(score >= MIN_ACCEPTABLE_SCORE, score, reasons + other_reasons, analysis.lead_names, per_lead)


def _list_notes(analysis: EcgAnalysis) -> list[str]:
    notes = []
    if np.isnan(analysis.heart_rate):
        notes.append(f"The heart rate is NaN: {analysis.unreadable_reason}. The SNR needs two beats too.")
    if analysis.fs <= MIN_MAINS_FS:
        notes.append(f"Mains cannot show at {analysis.fs:g} Hz, so its share is NaN.")
    return notes


def compute_quality(
    analysis: EcgAnalysis, beat: DominantBeat | None, progress: Progress = ignore_progress
) -> QualityAssessment:
    """Assess an analyzed ECG, whose `compute_dominant_beat` is `beat`."""
    is_flat, gaps = _find_gaps(analysis.ecg, analysis.fs, analysis.detected)
    indices = compute_window_indices(analysis, is_flat, progress)
    scores = score_windows(analysis, indices)
    window_bounds_s = np.array([(window.start, window.stop) for window in analysis.window_slices]) / analysis.fs
    reversals, electrode_notes = check_electrodes(analysis, beat)
    other_reasons = [format_reversal(reversal) for reversal in reversals]
    is_rejected = (scores < MIN_ACCEPTABLE_SCORE) & (len(scores) > 1)
    rejected_s = merge_windows(window_bounds_s, is_rejected)
    if is_rejected.any():
        count_text = f"{is_rejected.sum():,} of {len(scores):,} stretches of {WINDOW_S} s"
        other_reasons.append(f"{count_text} cannot be read: {format_time_ranges(rejected_s)}.")
    verdict = _build_verdict(analysis, indices, scores, window_bounds_s, slice(0, len(scores)), other_reasons)
    return QualityAssessment(
        **vars(verdict),
        electrode_reversal=next(iter(reversals), None),
        window_bounds_s=window_bounds_s,
        window_scores=scores,
        window_indices=indices,
        bad_stretches_s=np.vstack([gaps / analysis.fs, rejected_s]),
        notes=_list_notes(analysis) + electrode_notes,
        analysis=analysis,
    )


def assess_quality(
    signal: ArrayLike, fs: float, lead_names: Sequence[str] | None = None, *, progress: Progress = ignore_progress
) -> QualityAssessment:
    """Assess whether one ECG is acceptable for interpretation, and list its defects.

    Each 10 s window is scored by a logistic model of the leads' SNR and flatness. The model for four or more leads is
    fitted to the labels of [1]_, and the model for fewer leads to those of [2]_. A window scores 0 if a neural network
    finds only noise in it, a periodic signal that is no ECG, or possible ventricular flutter or fibrillation.

    Parameters
    ----------
    signal : array-like of shape (C, T) or (T,)
        One ECG of any length, in any unit. NaN marks missing samples.
    fs : float
        Sampling rate in Hz.
    lead_names : sequence of str, optional
        One name per lead. By default, 12 or 8 leads are in the standard order. The check for swapped electrodes
        needs the standard leads.
    progress : callable, optional
        Called with the completed fraction and a message.

    Returns
    -------
    assessment : QualityAssessment
        With ``acceptable``, ``score`` from 0 to 1, ``reasons`` as sentences, ``electrode_reversal`` (None,
        ``"LA-RA"``, ``"LA-LL"``, ``"RA-LL"`` or a pair such as ``"V2-V3"``), and each lead's indices in ``to_frame()``.

    Raises
    ------
    InputError
        If `signal` has the wrong shape, `fs` is out of range, or `lead_names` has the wrong length.

    References
    ----------
    .. [1] Silva et al. (2011), the PhysioNet/CinC Challenge 2011.
    .. [2] Clifford et al. (2017), the PhysioNet/CinC Challenge 2017.

    Examples
    --------
    >>> ecg = sample(n=1, family="simulator", fs=500, seed=1)[0]
    >>> assess_quality(ecg, fs=500).acceptable
    True
    >>> ecg[8] = 0
    >>> assess_quality(ecg, fs=500).reasons
    ['Flat lead, as when an electrode is off: V3.']
    """
    ecg = to_single_ecg(signal)
    fs = validate_sampling_rate(fs)
    lead_names = validate_lead_names(lead_names, len(ecg))
    analysis = analyze_ecg(ecg, fs, lead_names, create_stage_progress(progress, 0, 2))
    return compute_quality(analysis, compute_dominant_beat(analysis), create_stage_progress(progress, 1, 2))
