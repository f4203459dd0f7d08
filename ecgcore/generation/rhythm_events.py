"""The atrial and ventricular events of each kind of rhythm. The constants are empirical."""

from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray, StrArray
from ecgcore.generation.conditions import AtrialRhythm
from ecgcore.generation.rhythm import (
    BeatType,
    Rhythm,
    count_beats_to_cover,
    find_overlapping_beats,
    fit_beat_times,
    sample_beat_times,
    sample_normal_intervals,
)
from ecgcore.generation.rhythm_kinds import LEARNED_KINDS, RhythmKind

# The beat type and the standard deviation of log RR of each regular rhythm.
_REGULAR_RHYTHMS = {
    RhythmKind.DUAL_PACING: (BeatType.PACED, 0),
    RhythmKind.VENTRICULAR_PACING: (BeatType.PACED, 0),
    RhythmKind.ATRIAL_PACING: (BeatType.NORMAL, 0),
    RhythmKind.VENTRICULAR_TACHYCARDIA: (BeatType.VENTRICULAR, 0.008),
    RhythmKind.COMPLETE_BLOCK: (BeatType.JUNCTIONAL, 0.005),
    RhythmKind.FLUTTER: (BeatType.NORMAL, 0.004),
    RhythmKind.SUPRAVENTRICULAR_TACHYCARDIA: (BeatType.SUPRAVENTRICULAR, 0.005),
    RhythmKind.JUNCTIONAL: (BeatType.JUNCTIONAL, 0.008),
}
_ATRIAL_PACING_KINDS = (RhythmKind.ATRIAL_PACING, RhythmKind.DUAL_PACING)
_DISSOCIATED_KINDS = (RhythmKind.COMPLETE_BLOCK, RhythmKind.VENTRICULAR_PACING, RhythmKind.VENTRICULAR_TACHYCARDIA)
_DISSOCIATED_RATE_RANGE_BPM = (68, 100)
_DISSOCIATED_RATE_CANDIDATE_COUNT = 32
# A ratio of the atrial to the ventricular rate that is closer to a multiple of 0.5 looks like conduction.
_MIN_RATE_RATIO_DISTANCE = 0.12
_LOG_PP_STD = 0.009
# The interval before a ventricular ectopic beat at 60 bpm. It scales with the square root of the sinus interval.
_COUPLING_RANGE_S = (0.5, 0.6)
_MAX_COUPLING_RATIO = 0.74
_COUPLET_INTERVAL_RATIO = 0.88
# At a shorter RR interval, a couplet blocks two sinus beats instead of one.
_MIN_RR_FOR_ONE_BLOCKED_BEAT_S = 0.7
_COUPLET_NORMAL_BEAT_RANGE = (3, 5)
_CONDUCTED_BEAT_RANGE = (2, 4)
# The prolongation of each PR interval of a Wenckebach cycle, relative to the second one's. The increments decrease.
_WENCKEBACH_DELAY_RATIOS = (0, 1, 1.55, 1.9)
_WENCKEBACH_DELAY_RANGE_S = (0.07, 0.1)


class RhythmEvents(NamedTuple):
    """The events of one ECG, in seconds from its start. They extend beyond both of its ends.

    The time of a P wave is that of the QRS center which would follow it after the patient's own PR interval.

    Attributes
    ----------
    beat_times, beat_types : ndarray of shape (n_beats,)
        The center of each QRS complex, and its `BeatType`.
    p_times : ndarray of shape (n_beats,)
        The P wave that is conducted to each beat, or NaN.
    unconducted_p_times : ndarray of shape (n_unconducted,)
        The P waves that are blocked or dissociated.
    """

    beat_times: FloatArray
    beat_types: StrArray
    p_times: FloatArray
    unconducted_p_times: FloatArray


class _CycleBeat(NamedTuple):
    """A beat that is `delay_s` later than normal conduction of the cycle's P wave `p_index` would make it."""

    p_index: int
    delay_s: float = 0
    beat_type: BeatType = BeatType.NORMAL


def _sample_ectopic_cycle(kind: RhythmKind, rhythm: Rhythm, rng: np.random.Generator) -> tuple[list[_CycleBeat], int]:
    """Return the beats of one cycle of bigeminy, trigeminy or couplets, and its number of P waves."""
    rr_s = rhythm.rr_s
    coupling_s = min(rng.uniform(*_COUPLING_RANGE_S) * np.sqrt(rr_s), _MAX_COUPLING_RATIO * rr_s)
    coupling_s = max(coupling_s, rhythm.min_coupling_ratio * rr_s)
    normal_count = 1 if kind == RhythmKind.BIGEMINY else 2
    delays_s = [coupling_s]
    blocked_count = 1
    if kind == RhythmKind.COUPLETS:
        normal_count = int(rng.integers(*_COUPLET_NORMAL_BEAT_RANGE, endpoint=True))
        delays_s.append(coupling_s * (1 + _COUPLET_INTERVAL_RATIO))
        blocked_count = 1 if rr_s >= _MIN_RR_FOR_ONE_BLOCKED_BEAT_S else 2
    beats = [_CycleBeat(index) for index in range(normal_count)]
    beats += [_CycleBeat(normal_count - 1, delay_s, BeatType.VENTRICULAR) for delay_s in delays_s]
    return beats, normal_count + blocked_count


def _sample_block_cycle(kind: RhythmKind, rng: np.random.Generator) -> tuple[list[_CycleBeat], int]:
    """Return the beats of one cycle of second-degree block, and its number of P waves."""
    if kind == RhythmKind.TWO_TO_ONE_BLOCK:
        return [_CycleBeat(0)], 2
    conducted_count = int(rng.integers(*_CONDUCTED_BEAT_RANGE, endpoint=True))
    delay_s = rng.uniform(*_WENCKEBACH_DELAY_RANGE_S) if kind == RhythmKind.WENCKEBACH else 0
    beats = [_CycleBeat(index, delay_s * _WENCKEBACH_DELAY_RATIOS[index]) for index in range(conducted_count)]
    return beats, conducted_count + 1


def _sample_sinus_times(pp_s: float, count: int, rng: np.random.Generator) -> FloatArray:
    return np.cumsum(pp_s * sample_normal_intervals(Rhythm(log_rr_std=_LOG_PP_STD), count, rng))


def _sample_cyclic_events(
    kind: RhythmKind, rhythm: Rhythm, duration_s: float, patient_rng: np.random.Generator, rng: np.random.Generator
) -> RhythmEvents:
    """Sample a rhythm in which a pattern of beats repeats over regular sinus P waves."""
    rr_s = rhythm.rr_s
    if kind in (RhythmKind.BIGEMINY, RhythmKind.TRIGEMINY, RhythmKind.COUPLETS):
        cycle, cycle_p_count = _sample_ectopic_cycle(kind, rhythm, patient_rng)
    else:
        cycle, cycle_p_count = _sample_block_cycle(kind, patient_rng)
    beat_indices = rng.integers(len(cycle)) + np.arange(count_beats_to_cover(rr_s, duration_s))
    cycle_indices, positions = np.divmod(beat_indices, len(cycle))
    p_indices, delays_s, beat_types = (np.array(column)[positions] for column in zip(*cycle, strict=True))
    p_indices += cycle_p_count * cycle_indices
    nominal_p_times = _sample_sinus_times(rr_s * len(cycle) / cycle_p_count, p_indices[-1] + 1, rng)
    nominal_times = nominal_p_times[p_indices] + delays_s

    intervals_s = np.diff(nominal_times, prepend=nominal_times[0] - rr_s)
    beat_times = fit_beat_times(intervals_s / rr_s, rr_s, duration_s, rng)
    scale = np.ptp(beat_times) / np.ptp(nominal_times)
    all_p_times = beat_times[0] + scale * (nominal_p_times - nominal_times[0])
    is_conducted = beat_types == BeatType.NORMAL
    p_times = np.where(is_conducted, all_p_times[p_indices], np.nan)
    return RhythmEvents(beat_times, beat_types, p_times, np.delete(all_p_times, p_indices[is_conducted]))


def _sample_dissociated_p_times(
    rr_s: float, duration_s: float, patient_rng: np.random.Generator, rng: np.random.Generator
) -> FloatArray:
    candidates_s = 60 / patient_rng.uniform(*_DISSOCIATED_RATE_RANGE_BPM, _DISSOCIATED_RATE_CANDIDATE_COUNT)
    rate_ratios = rr_s / candidates_s
    is_unrelated = np.abs(rate_ratios - np.round(2 * rate_ratios) / 2) >= _MIN_RATE_RATIO_DISTANCE
    pp_s = candidates_s[is_unrelated.argmax()]
    return np.asarray(_sample_sinus_times(pp_s, count_beats_to_cover(pp_s, duration_s), rng) - pp_s * rng.uniform(1, 2))


def _sample_regular_events(
    kind: RhythmKind, rhythm: Rhythm, duration_s: float, patient_rng: np.random.Generator, rng: np.random.Generator
) -> RhythmEvents:
    beat_type, log_rr_std = _REGULAR_RHYTHMS[kind]
    beat_times, _ = sample_beat_times(Rhythm(rhythm.heart_rate, log_rr_std=log_rr_std), duration_s, rng)
    p_times = beat_times if kind in _ATRIAL_PACING_KINDS else np.full(len(beat_times), np.nan)
    unconducted_p_times: FloatArray = np.empty(0)
    if kind in _DISSOCIATED_KINDS and rhythm.atrial_rhythm == AtrialRhythm.SINUS:
        unconducted_p_times = _sample_dissociated_p_times(rhythm.rr_s, duration_s, patient_rng, rng)
    return RhythmEvents(beat_times, np.full(len(beat_times), beat_type.value), p_times, unconducted_p_times)


def sample_events(
    kind: RhythmKind, rhythm: Rhythm, duration_s: float, patient_rng: np.random.Generator, rng: np.random.Generator
) -> RhythmEvents:
    """Sample the events of one ECG, whose mean RR interval is ``rhythm.rr_s``.

    A kind that is built by rule uses only the heart rate, the atrial rhythm and the minimum coupling ratio of
    `rhythm`. `patient_rng` sets its coupling interval, its conduction ratio and its atrial rate.
    """
    if kind in LEARNED_KINDS:
        beat_times, beat_types = sample_beat_times(rhythm, duration_s, rng)
        has_p_wave = (beat_types != BeatType.VENTRICULAR) & (kind == RhythmKind.SINUS)
        return RhythmEvents(beat_times, beat_types, np.where(has_p_wave, beat_times, np.nan), np.empty(0))
    if kind in _REGULAR_RHYTHMS:
        events = _sample_regular_events(kind, rhythm, duration_s, patient_rng, rng)
    else:
        events = _sample_cyclic_events(kind, rhythm, duration_s, patient_rng, rng)
    is_overlapping = find_overlapping_beats(events.beat_times, duration_s)
    return RhythmEvents(
        events.beat_times[is_overlapping],
        events.beat_types[is_overlapping],
        events.p_times[is_overlapping],
        events.unconducted_p_times[find_overlapping_beats(events.unconducted_p_times, duration_s)],
    )
