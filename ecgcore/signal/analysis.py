"""The analysis on which every measurement of an ECG rests: its windows, its typed beats and their RR intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.numeric import compute_nanmean
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.signal.beat_types import BeatType, TypedBeats, classify_beats, compute_reference_intervals
from ecgcore.signal.blocks import Block, filter_block, iter_blocks
from ecgcore.signal.pauses import find_pauses
from ecgcore.signal.r_peaks import Beats, find_beats
from ecgcore.signal.strips import MAX_HEART_RATE, StripKind
from ecgcore.signal.waveforms import split_into_windows
from ecgcore.signal.window_analysis import WindowAnalysis, concatenate_windows

# Empirical.
_MAX_MERGED_RR_RATIO = 1.5


class MissingReason(StrEnum):
    """Why a value cannot be measured. The value is short enough to stand beside the dash on a printout."""

    NO_BEATS = "no heartbeat found"
    NOISE = "too noisy"
    ARTIFICIAL = "not an ECG"
    VENTRICULAR_FIBRILLATION = "possible ventricular flutter or fibrillation"
    TOO_FAST = f"faster than the supported {MAX_HEART_RATE} bpm"
    NO_DOMINANT_BEATS = "no two beats alike"
    TOO_FEW_BEATS = "too few dominant beats"
    NO_STEADY_P_WAVE = "no steady P wave"
    VENTRICULAR_RHYTHM = "ventricular rhythm"
    PACED_RHYTHM = "paced rhythm"
    UNCLEAR_QRS = "unclear QRS complex"
    UNCLEAR_T_WAVE = "unclear T wave end"
    NO_LIMB_LEADS = "needs two limb leads"
    CLIPPED_LIMB_LEADS = "clipped limb leads"
    LOW_SAMPLING_RATE = "sampling rate too low"
    INDETERMINATE_AXIS = "indeterminate"
    TOO_FEW_NN_INTERVALS = "too few normal-to-normal intervals"
    IRREGULAR_RHYTHM = "irregular rhythm without P waves"


_REASONS_BY_KIND = {
    StripKind.VENTRICULAR_FIBRILLATION: MissingReason.VENTRICULAR_FIBRILLATION,
    StripKind.TOO_FAST: MissingReason.TOO_FAST,
    StripKind.ARTIFICIAL: MissingReason.ARTIFICIAL,
}


@dataclass(frozen=True, eq=False)
class EcgAnalysis:
    """The result of `analyze_ecg`.

    Attributes
    ----------
    ecg : ndarray of shape (C, T)
    fs : float
    lead_names : tuple of str
    detected : Beats
        The detector's output. `beats` has an entry for each of its peaks.
    window_slices : list of slice
        The samples of each 10 s window.
    windows : WindowAnalysis
    beats : TypedBeats
    last_block : Block
        Kept so that a recording of one block is filtered once.
    """

    ecg: FloatArray
    fs: float
    lead_names: tuple[str, ...]
    detected: Beats
    window_slices: list[slice]
    windows: WindowAnalysis
    beats: TypedBeats
    last_block: Block

    @cached_property
    def window_indices(self) -> IntArray:
        """The window of each detected beat."""
        return np.searchsorted([window.stop for window in self.window_slices], self.detected.peaks, "right")

    @cached_property
    def is_heartbeat(self) -> BoolArray:
        """Whether each detected beat is not an artifact."""
        return np.asarray(self.beats.types != BeatType.ARTIFACT)

    @cached_property
    def rr_s(self) -> FloatArray:
        """The time since the previous heartbeat; NaN at an artifact, and after a gap or an unreadable window."""
        rr_s = np.full(len(self.detected.peaks), np.nan)
        indices = np.flatnonzero(self.is_heartbeat)
        if len(indices) > 1:
            unreadable_counts = np.cumsum(~self.windows.has_heartbeats)[self.window_indices[indices]]
            intervals_s = np.add.reduceat(self.detected.rr_s[: indices[-1]], indices[:-1])
            is_valid = np.diff(unreadable_counts) == 0
            if is_valid.any() and not self.is_heartbeat.all():
                # A long interval with an artifact in it has probably lost a true beat.
                references_s = compute_reference_intervals(np.nan_to_num(intervals_s))
                is_valid &= (np.diff(indices) == 1) | (intervals_s < _MAX_MERGED_RR_RATIO * references_s)
            rr_s[indices[1:]] = np.where(is_valid, intervals_s, np.nan)
        return rr_s

    @property
    def heart_rate(self) -> float:
        """Heart rate in bpm from the mean of `rr_s`; NaN if there is no interval."""
        return float(60 / compute_nanmean(self.rr_s))

    @property
    def unreadable_reason(self) -> MissingReason:
        """The reason to give if there is no heart rate."""
        kinds = self.windows.kinds
        return next((reason for kind, reason in _REASONS_BY_KIND.items() if kind in kinds), MissingReason.NO_BEATS)

    @cached_property
    def pauses_s(self) -> FloatArray:
        """The start and end of each pause, with shape (n_pauses, 2)."""
        return find_pauses(self.ecg, self.fs, self.detected.peaks[self.is_heartbeat])

    def iter_blocks(self) -> Iterator[Block]:
        """Yield the blocks in which the recording was analyzed."""
        is_whole = self.last_block.windows == self.window_slices
        return iter([self.last_block]) if is_whole else iter_blocks(self.ecg, self.fs)

    def get_block(self, window_range: slice) -> Block:
        """Return the filtered signal of the consecutive windows `window_range`."""
        windows = self.window_slices[window_range]
        return self.last_block if windows == self.last_block.windows else filter_block(self.ecg, self.fs, windows)


def analyze_ecg(
    ecg: FloatArray, fs: float, lead_names: Sequence[str], progress: Progress = ignore_progress
) -> EcgAnalysis:
    """Classify the windows of a validated ``[C, T]`` ECG, and detect and type its beats."""
    detected = find_beats(ecg, fs)
    window_parts = []
    beat_parts = []
    for block in iter_blocks(ecg, fs):
        progress(block.start / ecg.shape[1], "Analyzing beats")
        windows = block.analyze_windows()
        has_heartbeats = windows.has_heartbeats
        lead_indices = windows[has_heartbeats].rank_leads(lead_names) if has_heartbeats.any() else []
        peaks = detected.peaks[block.select_beats(detected.peaks)]
        window_parts.append(windows)
        beat_parts.append(classify_beats(block, peaks, lead_indices, has_heartbeats))
    return EcgAnalysis(
        ecg=ecg,
        fs=fs,
        lead_names=tuple(lead_names),
        detected=detected,
        window_slices=split_into_windows(ecg.shape[1], fs),
        windows=concatenate_windows(window_parts),
        beats=TypedBeats(*map(np.concatenate, zip(*beat_parts, strict=True))),
        last_block=block,
    )
