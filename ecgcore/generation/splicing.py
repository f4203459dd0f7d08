"""Joining generated segments between two beats. The constants are empirical."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, IntArray, StrArray
from ecgcore.generation.annotations import BOUNDARY_COLUMNS

_CROSSFADE_HALF_WIDTH_S = 0.02
_BASELINE_DECAY_S = 2.0
# A joint within a rhythm compares this many beats on each side, which covers a Wenckebach cycle or a couplet.
_CONTEXT_BEAT_COUNT = 3
_CONTEXT_HALF_WIDTH_S = 0.7
# The cost of one different beat type. An RR difference of 1%, or a relative waveform error of 0.1, costs 0.01.
_TYPE_MISMATCH_COST = 1.0
_WAVEFORM_MISMATCH_COST = 0.1
# Stand in for boundaries that are NaN, in seconds from the R peak.
_DEFAULT_ONSET_S = -0.06
_DEFAULT_OFFSET_S = 0.3
# The least distance between a cut and an R peak.
_MIN_PEAK_DISTANCE_S = 0.07


@dataclass(frozen=True, eq=False)
class Segment:
    """An ECG of shape (n_leads, n_samples) with its beat table. Gap ``i`` follows beat ``i``."""

    signal: FloatArray
    beats: pd.DataFrame
    fs: float

    @cached_property
    def times_s(self) -> FloatArray:
        """The time of each beat."""
        return np.asarray(self.beats["time_s"], float)

    @cached_property
    def beat_types(self) -> StrArray:
        """The type of each beat."""
        return np.asarray(self.beats["type"], str)

    @cached_property
    def rr_s(self) -> FloatArray:
        """The RR interval across each gap."""
        return np.diff(self.times_s)

    @cached_property
    def cut_samples(self) -> IntArray:
        """For each gap, the sample midway between the end of one beat's waves and the start of the next one's."""
        boundaries_s = self.beats[list(BOUNDARY_COLUMNS)]
        onsets_s = np.fmin(boundaries_s.min(axis="columns"), self.times_s + _DEFAULT_ONSET_S).to_numpy()
        offsets_s = boundaries_s["t_offset_s"].fillna(self.beats["time_s"] + _DEFAULT_OFFSET_S).to_numpy()
        midpoints_s = (offsets_s[:-1] + onsets_s[1:]) / 2
        cuts_s = midpoints_s.clip(self.times_s[:-1] + _MIN_PEAK_DISTANCE_S, self.times_s[1:] - _MIN_PEAK_DISTANCE_S)
        return np.asarray(np.rint(cuts_s * self.fs), int)

    def find_gaps(self, start: int, stop: int) -> IntArray:
        """Return the gaps whose cut is at a sample in ``[start, stop)``."""
        return np.flatnonzero((self.cut_samples >= start) & (self.cut_samples < stop))

    def select_beats(self, start: int, stop: int, output_start: int) -> pd.DataFrame:
        """Return the beats at the samples ``[start, stop)``, shifted so that `start` becomes `output_start`."""
        beats = self.beats[self.beats["sample"].between(start, stop - 1)].copy()
        beats["sample"] += output_start - start
        beats[["time_s", *BOUNDARY_COLUMNS]] += (output_start - start) / self.fs
        return beats

    def extract_window(self, center: int, half_width_s: float) -> FloatArray:
        """Return the samples within `half_width_s` of the sample `center`."""
        half_width = max(round(half_width_s * self.fs), 1)
        return self.signal.take(np.arange(center - half_width, center + half_width), axis=1, mode="clip")


def _compute_context_cost(first: Segment, first_gap: int, second: Segment, second_gap: int) -> float:
    """Return how much the beats and the waveform around two gaps differ."""
    offsets = np.arange(-_CONTEXT_BEAT_COUNT + 1, _CONTEXT_BEAT_COUNT + 1)
    first_types = first.beat_types.take(first_gap + offsets, mode="clip")
    second_types = second.beat_types.take(second_gap + offsets, mode="clip")
    first_rr_s = first.rr_s.take(first_gap + offsets[:-1], mode="clip")
    second_rr_s = second.rr_s.take(second_gap + offsets[:-1], mode="clip")
    # The waveform tells the phase of atrial waves that the beat table does not list, as in complete heart block.
    first_window = first.extract_window(first.cut_samples[first_gap], _CONTEXT_HALF_WIDTH_S)
    second_window = second.extract_window(second.cut_samples[second_gap], _CONTEXT_HALF_WIDTH_S)
    waveform_error = (first_window - second_window).std(1).sum() / (first_window.std(1).sum() + np.finfo(float).tiny)
    type_cost = _TYPE_MISMATCH_COST * np.count_nonzero(first_types != second_types)
    rr_cost = np.abs(np.log(first_rr_s / second_rr_s)).mean()
    return float(type_cost + rr_cost + _WAVEFORM_MISMATCH_COST * waveform_error)


def match_gaps(first: Segment, first_gaps: IntArray, second: Segment, second_gaps: IntArray) -> tuple[int, int]:
    """Return the one of `first_gaps` and the one of `second_gaps` at which `second` best continues `first`."""
    pairs = product(first_gaps.tolist(), second_gaps.tolist())
    return min(pairs, key=lambda pair: _compute_context_cost(first, pair[0], second, pair[1]))


def locate_cuts(first: Segment, first_gap: int, second: Segment, second_gap: int) -> tuple[int, int]:
    """Return the samples at which `first` ends and `second` starts.

    The RR interval across the joint lies between those of the two gaps.
    """
    first_cut = int(first.cut_samples[first_gap])
    second_cut = int(second.cut_samples[second_gap])
    joint_rr_s = (first_cut - second_cut) / first.fs - first.times_s[first_gap] + second.times_s[second_gap + 1]
    rr_range_s = sorted([first.rr_s[first_gap], second.rr_s[second_gap]])
    extension = round((np.clip(joint_rr_s, *rr_range_s) - joint_rr_s) * first.fs)
    # The longer gap has more baseline to add or to remove.
    if first.rr_s[first_gap] >= second.rr_s[second_gap]:
        return first_cut + extension, second_cut
    return first_cut, second_cut - extension


def blend_joint(first: Segment, first_cut: int, second: Segment, second_cut: int) -> None:
    """Change both signals in place, so that `second` from `second_cut` on continues `first` without a step."""
    first_window = first.extract_window(first_cut, _CROSSFADE_HALF_WIDTH_S)
    second_window = second.extract_window(second_cut, _CROSSFADE_HALF_WIDTH_S)
    half_width = first_window.shape[1] // 2
    baseline_offsets = (first_window - second_window).mean(1, keepdims=True)
    decay_start = second_cut - half_width
    decay_length = round(_BASELINE_DECAY_S * second.fs)
    decay = np.cos(np.linspace(0, np.pi / 2, decay_length)) ** 2
    second.signal[:, decay_start : decay_start + decay_length] += baseline_offsets * decay

    weights = np.sin(np.linspace(0, np.pi / 2, 2 * half_width + 2)[1:-1]) ** 2
    blended = (1 - weights) * first_window + weights * second.extract_window(second_cut, _CROSSFADE_HALF_WIDTH_S)
    first.signal[:, first_cut - half_width : first_cut] = blended[:, :half_width]
    second.signal[:, second_cut : second_cut + half_width] = blended[:, half_width:]
