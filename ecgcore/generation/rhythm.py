"""Beat times and beat types, for any generator family. The constants are empirical."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, StrArray
from ecgcore.generation.conditions import AtrialRhythm

_MIN_RR_S = 0.24  # 250 bpm.
_LOG_RR_Z_RANGE = (-2.2, 3)
# The first beats can precede the ECG, so none of them is made ectopic.
_FIRST_ECTOPIC_INDEX = 3
# Above these fractions, ectopic beats recur as every third or every second beat.
_MIN_TRIGEMINY_FRACTION = 0.3
_MIN_BIGEMINY_FRACTION = 0.42
_LOG_COUPLING_STD = 0.03
_POST_PAC_RR_RATIO = 1.1
_RESPIRATION_PERIOD_RANGE_S = (4, 6.5)
_MIN_BEATS_PER_BREATH = 4.3
_MAX_ATTEMPTS = 40
_ATTEMPTS_PER_PHASE = 4
_MAX_LOG_RR_ERROR = 1e-4
# The first attempts also require this distance between the outermost beats and the ends of the ECG.
_EDGE_MARGIN_S = 0.03
_ATTEMPTS_WITH_MARGIN = 8
# Beats this far outside the ECG can still overlap it.
_LEAD_IN_S = 1.2
_LEAD_OUT_S = 0.8


class BeatType(StrEnum):
    """The origin of a beat, as a WFDB annotation symbol."""

    NORMAL = "N"
    VENTRICULAR = "V"
    ATRIAL = "A"
    SUPRAVENTRICULAR = "S"
    JUNCTIONAL = "j"
    PACED = "/"


@dataclass(frozen=True)
class Rhythm:
    """The parameters of a sequence of beats.

    Attributes
    ----------
    heart_rate : float
        In bpm, from the mean RR interval.
    atrial_rhythm : str
        A value of `AtrialRhythm`.
    log_rr_std, rr_autocorrelation : float
        The standard deviation and the lag-1 autocorrelation of log RR between normal beats.
    pvc_fraction, pac_fraction : float
        The fractions of beats that are ventricular and atrial ectopic beats.
    coupling_ratio : float
        The interval before an ectopic beat, relative to the normal RR interval.
    respiratory_depth : float
        The amplitude of a sinusoidal modulation of log RR.
    min_coupling_ratio : float
        A lower bound for the coupling ratio of bigeminy, trigeminy and couplets, which do not use `coupling_ratio`.
    """

    heart_rate: float = 60
    atrial_rhythm: str = AtrialRhythm.SINUS
    log_rr_std: float = 0.02
    rr_autocorrelation: float = 0.5
    pvc_fraction: float = 0
    pac_fraction: float = 0
    coupling_ratio: float = 0.65
    respiratory_depth: float = 0
    min_coupling_ratio: float = 0

    @property
    def rr_s(self) -> float:
        """The mean RR interval in seconds."""
        return 60 / self.heart_rate


def _mark_ectopic_beats(
    beat_types: StrArray, beat_type: BeatType, fraction: float, visible_count: int, rng: np.random.Generator
) -> None:
    """Mark at least one of the first `visible_count` beats as `beat_type`, and never two adjacent ones."""
    if fraction <= 0:
        return
    indices = np.arange(_FIRST_ECTOPIC_INDEX, max(visible_count, _FIRST_ECTOPIC_INDEX + 1))
    remaining_count = max(round(fraction * len(indices)), 1)
    if fraction > _MIN_TRIGEMINY_FRACTION:
        period = 2 if fraction > _MIN_BIGEMINY_FRACTION else 3
        indices = indices[rng.integers(2) % len(indices) :: period]
    for index in rng.permutation(indices):
        if remaining_count and (beat_types[index - 1 : index + 2] == BeatType.NORMAL).all():
            beat_types[index] = beat_type
            remaining_count -= 1


def count_beats_to_cover(rr_s: float, duration_s: float) -> int:
    """Return a number of beats that covers the ECG after any rescaling by `fit_beat_times`."""
    return int(1.6 * duration_s / rr_s) + 8


def sample_normal_intervals(rhythm: Rhythm, beat_count: int, rng: np.random.Generator) -> FloatArray:
    """Sample `beat_count` intervals between normal beats, relative to the typical one."""
    z_scores = rng.standard_normal(beat_count)
    innovation_std = np.sqrt(1 - rhythm.rr_autocorrelation**2)
    for index in range(1, beat_count):
        z_scores[index] = rhythm.rr_autocorrelation * z_scores[index - 1] + innovation_std * z_scores[index]
    log_intervals = rhythm.log_rr_std * np.clip(z_scores - z_scores.mean(), *_LOG_RR_Z_RANGE)
    if rhythm.respiratory_depth:
        beats_per_breath = max(rng.uniform(*_RESPIRATION_PERIOD_RANGE_S) / rhythm.rr_s, _MIN_BEATS_PER_BREATH)
        phases = 2 * np.pi * (np.arange(beat_count) / beats_per_breath + rng.random())
        log_intervals += rhythm.respiratory_depth * np.sin(phases)
    return np.asarray(np.exp(log_intervals))


def _sample_relative_intervals(
    rhythm: Rhythm, duration_s: float, rng: np.random.Generator
) -> tuple[FloatArray, StrArray]:
    """Return the interval before each beat, relative to the normal one, and the type of each beat."""
    beat_count = count_beats_to_cover(rhythm.rr_s, duration_s)
    intervals = sample_normal_intervals(rhythm, beat_count, rng)
    beat_types = np.full(beat_count, BeatType.NORMAL.value)
    visible_count = int(duration_s / rhythm.rr_s)
    _mark_ectopic_beats(beat_types, BeatType.VENTRICULAR, rhythm.pvc_fraction, visible_count, rng)
    _mark_ectopic_beats(beat_types, BeatType.ATRIAL, rhythm.pac_fraction, visible_count, rng)
    for index in np.flatnonzero(beat_types != BeatType.NORMAL).tolist():
        intervals[index] = rhythm.coupling_ratio * np.exp(_LOG_COUPLING_STD * rng.standard_normal())
        if beat_types[index] == BeatType.VENTRICULAR:  # A full compensatory pause: the sinus node is not reset.
            intervals[index + 1] *= 2 - intervals[index]
        else:
            intervals[index + 1] *= _POST_PAC_RR_RATIO
    return intervals, beat_types


def fit_beat_times(
    relative_intervals: FloatArray, rr_s: float, duration_s: float, rng: np.random.Generator
) -> FloatArray:
    """Scale and shift beats, given the interval before each, until their mean interval within the ECG is `rr_s`."""
    phase = rng.random()
    scale_s = rr_s
    best_error = np.inf
    best_times = np.empty(0)
    for attempt in range(_MAX_ATTEMPTS):
        intervals = np.maximum(relative_intervals * scale_s, _MIN_RR_S)
        times = np.cumsum(intervals) - intervals[:2].sum() - phase * intervals[2]
        visible_times = times[(times >= 0) & (times < duration_s)]
        if len(visible_times) < 2:
            return np.asarray(times)
        log_error = np.log(rr_s / np.diff(visible_times).mean())
        margin_s = _EDGE_MARGIN_S if attempt < _ATTEMPTS_WITH_MARGIN else 0
        if abs(log_error) < _MAX_LOG_RR_ERROR and min(visible_times[0], duration_s - visible_times[-1]) > margin_s:
            return np.asarray(times)
        if abs(log_error) < best_error:
            best_error = abs(log_error)
            best_times = times
        scale_s *= np.exp(log_error)
        # A beat that moves in and out of the ECG can make the mean oscillate.
        if (attempt + 1) % _ATTEMPTS_PER_PHASE == 0:
            phase = rng.random()
    return best_times


def find_overlapping_beats(times: FloatArray, duration_s: float) -> BoolArray:
    """Return a mask of the beats whose waves can overlap the ECG."""
    return (times > -_LEAD_IN_S) & (times < duration_s + _LEAD_OUT_S)


def sample_beat_times(rhythm: Rhythm, duration_s: float, rng: np.random.Generator) -> tuple[FloatArray, StrArray]:
    """Sample beats whose mean interval within ``[0, duration_s)`` is ``rhythm.rr_s``.

    Returns
    -------
    times : ndarray of shape (n_beats,)
        In seconds, from before 0 to after `duration_s`.
    beat_types : ndarray of shape (n_beats,)
        Values of `BeatType`.
    """
    relative_intervals, beat_types = _sample_relative_intervals(rhythm, duration_s, rng)
    times = fit_beat_times(relative_intervals, rhythm.rr_s, duration_s, rng)
    # The flutter waves of a simulated ECG start at its first beat, so a seed's output depends on this exception.
    if np.count_nonzero((times >= 0) & (times < duration_s)) < 2:
        return times, beat_types
    is_overlapping = find_overlapping_beats(times, duration_s)
    return times[is_overlapping], beat_types[is_overlapping]
