"""The findings of a rhythm, read from an ECG's signal alone. The constants are empirical."""

from functools import cached_property

import numpy as np
import scipy

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.generation.flow.atrial_waves import SINUS_P_DIRECTION
from ecgcore.signal.analysis import analyze_ecg
from ecgcore.signal.beat_types import BeatType
from ecgcore.signal.delineation import delineate_beats
from ecgcore.signal.dominant_beat import compute_dominant_beat
from ecgcore.signal.intervals import Intervals, compute_intervals
from ecgcore.signal.median_beat import BEAT_TIME_MS

_BEAT_TIMES_S = BEAT_TIME_MS / 1000
# A beat that is closer to an end of the ECG is truncated.
_EDGE_MARGIN_S = 0.15
_MIN_WIDE_QRS_MS = 120
_MAX_DISCORDANT_COSINE = -0.5
_MIN_ST_T_S = 0.1
_QRS_SPAN_S = (-0.06, 0.07)
_T_PEAK_SPAN_S = (0.15, 0.42)
_T_PEAK_MARGIN_S = 0.055
_MIN_P_AMPLITUDE_MV = 0.04
_COVARIANCE_SHRINKAGE = 0.5
_P_FILTER_STD_S = 0.028
_TRACKING_FS = 200
_PP_RANGE_S = (0.4, 1.8)
_MAX_PP_CHANGE_SAMPLES = 7
_PP_CHANGE_PENALTY = 0.004
_HIDING_SPAN_S = (-0.05, 0.09)
_MIN_PRESENT_P_FRACTION = 0.8
_MAX_RELATIVE_P_HEIGHT = 1.5
_MIN_RELATIVE_P_HEIGHT = 0.35
_SPIKE_HALF_WIDTH_S = 0.004
_MIN_SPIKE_HEIGHT_MV = 0.15
_MIN_SPIKE_LEAD_COUNT = 4


def _is_between(values: FloatArray, low: float, high: float) -> BoolArray:
    return (values >= low) & (values <= high)


def _track_periodic_peaks(gains: FloatArray) -> IntArray:
    """Return the nearly periodic indices that span `gains` and have the largest sum, by dynamic programming."""
    periods = np.arange(*np.multiply(_PP_RANGE_S, _TRACKING_FS), _MAX_PP_CHANGE_SAMPLES, dtype=int)
    changes = np.arange(-_MAX_PP_CHANGE_SAMPLES, _MAX_PP_CHANGE_SAMPLES + 1)
    lags = periods[:, None] + changes
    rows = np.arange(len(periods))
    totals = np.zeros((len(periods), len(gains)))
    previous_indices = np.empty(totals.shape, int)
    for index, gain in enumerate(gains):
        candidates = np.where(lags <= index, totals[rows[:, None], index - lags], 0) - _PP_CHANGE_PENALTY * changes**2
        previous_indices[:, index] = index - lags[rows, candidates.argmax(1)]
        totals[:, index] = gain + candidates.max(1)
    totals[np.arange(len(gains)) < len(gains) - periods[:, None]] = -np.inf
    row, last_index = np.unravel_index(totals.argmax(), totals.shape)
    indices = [last_index]
    while previous_indices[row, indices[-1]] >= 0:
        indices.append(previous_indices[row, indices[-1]])
    return np.array(indices[::-1])


class RhythmFindings:
    """The beats, P waves and pacing spikes of the 8 independent leads `ecg`, in mV at `fs` Hz."""

    def __init__(self, ecg: FloatArray, fs: float) -> None:
        self.ecg = ecg
        self.fs = fs
        self.times_s = np.arange(ecg.shape[1]) / fs
        self.analysis = analyze_ecg(ecg, fs, INDEPENDENT_LEADS)
        peaks_s = self.analysis.beats.aligned_peaks / fs
        self._all_beat_times_s = peaks_s[self.analysis.is_heartbeat]
        is_complete = self.analysis.is_heartbeat & _is_between(
            peaks_s, _EDGE_MARGIN_S, self.times_s[-1] - _EDGE_MARGIN_S
        )
        self.beat_times_s = peaks_s[is_complete]
        self.beat_types = self.analysis.beats.types[is_complete]
        self.is_ventricular = np.isin(self.beat_types, [BeatType.VENTRICULAR, BeatType.PACED])
        self.rr_s = np.diff(self.beat_times_s)

    @cached_property
    def intervals(self) -> Intervals:
        """The result of `measure_intervals`."""
        return compute_intervals(self.analysis, compute_dominant_beat(self.analysis))

    def compute_median_beat(self, beat_times_s: FloatArray) -> FloatArray:
        """Return the median of the beats at `beat_times_s`, on `BEAT_TIME_MS`."""
        beats = np.array([np.interp(beat_times_s[:, None] + _BEAT_TIMES_S, self.times_s, lead) for lead in self.ecg])
        return np.asarray(np.median(beats - np.median(beats, 2, keepdims=True), 1))

    def is_wide_and_discordant(self, beat_times_s: FloatArray) -> bool:
        """Return whether the median of these beats has a wide QRS complex, and an ST-T area that opposes it."""
        beat = self.compute_median_beat(beat_times_s)
        rr_s = np.median(self.rr_s)
        onset_s, offset_s, t_offset_s = delineate_beats(beat[None], np.array([rr_s])).times_ms[0, 2:] / 1000
        t_offset_s = max(min(t_offset_s, onset_s + rr_s), offset_s + _MIN_ST_T_S)
        qrs_areas = beat[:, _is_between(_BEAT_TIMES_S, onset_s, offset_s)].sum(1)
        t_areas = beat[:, _is_between(_BEAT_TIMES_S, offset_s, t_offset_s)].sum(1)
        cosine = qrs_areas @ t_areas / (np.linalg.norm(qrs_areas) * np.linalg.norm(t_areas))
        return bool(1000 * (offset_s - onset_s) >= _MIN_WIDE_QRS_MS and cosine <= _MAX_DISCORDANT_COSINE)

    @cached_property
    def has_conducted_p_waves(self) -> bool:
        """Whether there is a PR interval. On a flat baseline the delineator can report one, so it needs a wave too."""
        intervals = self.intervals
        if intervals.median_beat is None or np.isnan(intervals.pr_ms):
            return False
        is_p_wave = _is_between(BEAT_TIME_MS, intervals.offsets_ms["p_onset"], intervals.offsets_ms["p_offset"])
        p_wave = intervals.median_beat[:, is_p_wave]
        chord = np.linspace(p_wave[:, 0], p_wave[:, -1], p_wave.shape[1], axis=1)
        return bool(np.abs(p_wave - chord).max() >= _MIN_P_AMPLITUDE_MV)

    def remove_qrs_complexes(self, signal: FloatArray) -> FloatArray:
        """Return one lead, interpolated linearly across each QRS complex."""
        is_outside = ~_is_between(self.times_s - self._all_beat_times_s[:, None], *_QRS_SPAN_S).any(0)
        return np.asarray(np.interp(self.times_s, self.times_s[is_outside], signal[is_outside]))

    def _compute_p_scores(self) -> FloatArray:
        """Filter the leads for the direction and the width of a P wave, and cancel the response to the T waves."""
        leads = np.array([self.remove_qrs_complexes(lead) for lead in self.ecg])
        responses = -scipy.ndimage.gaussian_filter1d(leads, _P_FILTER_STD_S * self.fs, order=2, truncate=6)
        covariance = np.cov(responses)
        covariance += _COVARIANCE_SHRINKAGE * np.diag(covariance).mean() * np.eye(len(covariance))
        t_powers = np.square(self.compute_median_beat(self.beat_times_s)).sum(0)
        t_peak_s = _BEAT_TIMES_S[np.argmax(t_powers * _is_between(_BEAT_TIMES_S, *_T_PEAK_SPAN_S))]
        offsets = np.arange(round(_QRS_SPAN_S[0] * self.fs), round((t_peak_s + _T_PEAK_MARGIN_S) * self.fs))
        indices = np.rint(self._all_beat_times_s * self.fs).astype(int)[:, None] + offsets
        indices = indices.clip(0, len(self.times_s) - 1)
        responses[:, indices] -= np.median(responses[:, indices], 1, keepdims=True)
        return np.asarray(np.linalg.solve(covariance, SINUS_P_DIRECTION) @ responses)

    @cached_property
    def p_times_s(self) -> FloatArray:
        """The peaks of a regular train of P waves, conducted or not; empty if too many of its peaks are missing."""
        times_s = np.arange(0, self.times_s[-1], 1 / _TRACKING_FS)
        scores = np.interp(times_s, self.times_s, self._compute_p_scores())
        _, peaks = scipy.signal.find_peaks(scores, height=0, distance=_PP_RANGE_S[0] * _TRACKING_FS)
        typical_height = np.median(np.sort(peaks["peak_heights"])[-len(self.beat_times_s) :])
        gains = np.minimum(scores / typical_height, _MAX_RELATIVE_P_HEIGHT) - _MIN_RELATIVE_P_HEIGHT
        # A QRS complex can hide a P wave, so it is no evidence for or against one.
        gains[_is_between(times_s - self._all_beat_times_s[:, None], *_HIDING_SPAN_S).any(0)] = 0
        indices = _track_periodic_peaks(gains)
        is_regular = np.mean(gains[indices] >= 0) >= _MIN_PRESENT_P_FRACTION
        return times_s[indices] if is_regular else np.empty(0)

    def count_spikes(self, earliest_s: float, latest_s: float) -> IntArray:
        """Return the number of pacing spikes between these offsets from each R peak, if the ECG has that span."""
        lag = max(round(_SPIKE_HALF_WIDTH_S * self.fs), 1)
        earlier, before, centers, after = (np.roll(self.ecg, shift * lag, 1) for shift in (2, 1, 0, -1))
        heights_mv = np.maximum(centers - np.maximum(before, after), np.minimum(before, after) - centers)
        # The tip of an R wave follows a slope, and a spike follows the baseline.
        is_spike = (heights_mv > _MIN_SPIKE_HEIGHT_MV) & (np.abs(before - earlier) < heights_mv / 2)
        spike_indices, _ = scipy.signal.find_peaks(is_spike.sum(0), _MIN_SPIKE_LEAD_COUNT, distance=2 * lag)
        beat_times_s = self.beat_times_s[self.beat_times_s > self.times_s[2 * lag] - earliest_s]
        return np.asarray(_is_between(self.times_s[spike_indices] - beat_times_s[:, None], earliest_s, latest_s).sum(1))
