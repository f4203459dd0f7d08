"""The waves that are added to a template by rule: a P wave, a delta wave and an injury current.

A vector has the amplitudes in leads I, II and V1 to V6. The vectors and the wave shapes are empirical.
"""

from dataclasses import replace

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.pattern_criteria import CRITERIA, MeasuredBeat
from ecgcore.generation.flow.template_measurement import synthesize_median_beat, to_beat_times

_P_VECTOR_MV = np.array([0.08, 0.13, 0.03, 0.05, 0.06, 0.06, 0.06, 0.06])
# Relative to the onset of the conducted QRS complex.
_P_RANGE_MS = (-160, -55)
_PRE_EXCITED_P_RANGE_MS = (-105, -20)
_P_SHAPE_EXPONENT = 1.5
_P_TAIL_MS = 15
# The ratio of a P wave's amplitude to its mean over the PR interval.
_P_AREA_RATIO = 3
_OWN_P_FRACTION = 0.4

# The pre-excited wave of a posteroseptal, a right and a left lateral pathway.
_PATHWAY_VECTORS_MV = np.array(
    [
        [0.9, -0.1, -0.15, 0.9, 1.0, 1.0, 1.0, 0.8],
        [0.8, 0.45, -0.6, -0.4, 0.2, 0.8, 1.0, 0.9],
        [0.15, 0.6, 0.7, 1.3, 1.3, 1.1, 0.8, 0.5],
    ]
)
# The patient's own axis selects the pathway, which keeps the axis of the fusion beat near it.
_PATHWAY_AXIS_LIMITS_DEG = (30, 55)
# Relative to the onset of the conducted QRS complex.
_DELTA_TIMES_MS = np.array([-10, 0, 22, 55, 115])
_DELTA_LEVELS = [0, 0.18, 0.4, 0.9, 0]
_DELTA_SMOOTHING_STD = 1.5
_CONDUCTED_QRS_FRACTION = 0.75
_SECONDARY_T_FRACTION = -0.2

_INJURY_VECTORS = {
    "STE_ANT": np.array([0.17, -0.2, 0.4, 1.0, 1.05, 0.75, 0.35, 0.08]),
    "STE_INF": np.array([-0.3, 0.72, -0.1, -0.5, -0.3, -0.05, 0.15, 0.25]),
    "STE_LAT": np.array([0.7, 0.0, -0.3, -0.2, 0.05, 0.35, 0.7, 0.7]),
}
ST_ELEVATION_CODES = frozenset(_INJURY_VECTORS)
_INJURY_RISE_MS = 35
# The injury current, relative to its level at the J point, at fractions of the time from there to the T offset.
_INJURY_FRACTIONS = (0, 0.3, 0.6, 0.85, 1)
_INJURY_LEVELS = (1, 1.15, 1.3, 0.4, 0)
_INJURY_QRS_FRACTION = 0.2
_INJURY_RANGE_MV = (0.28, 0.8)
_INJURY_STEP_MV = 0.03
_INJURY_MARGIN_MV = 0.035
# In samples of the template.
_SMOOTHING_STD = 2.5
_T_SMOOTHING_STD = 9


def _build_wave(beat: MeasuredBeat, knots_ms: list[float], levels: list[float], smoothing_std: float) -> FloatArray:
    wave = np.interp(to_beat_times(beat.rr_s), np.maximum.accumulate(knots_ms), levels)
    return np.asarray(scipy.ndimage.gaussian_filter1d(wave, smoothing_std), np.float32)


def _build_p_shape(beat: MeasuredBeat, range_ms: tuple[float, float]) -> FloatArray:
    phases = np.interp(to_beat_times(beat.rr_s), np.add(beat.qrs_onset_ms, range_ms), [0, np.pi])
    return np.asarray(np.sin(phases) ** _P_SHAPE_EXPONENT)


def add_p_wave(template: FloatArray, beat: MeasuredBeat) -> FloatArray:
    """Add a sinus P wave to `template`, whose measurement is `beat`."""
    return np.asarray(template + np.outer(_P_VECTOR_MV, _build_p_shape(beat, _P_RANGE_MS)), np.float32)


def _shorten_pr(template: FloatArray, beat: MeasuredBeat) -> FloatArray:
    """Replace the P wave and the PR segment by a P wave that ends at the onset of the delta wave."""
    times_ms = to_beat_times(beat.rr_s)
    p_onset_ms = np.fmin(beat.boundaries_ms[0], beat.qrs_onset_ms + _P_RANGE_MS[0])
    start, stop = np.searchsorted(times_ms, [p_onset_ms - _P_TAIL_MS, beat.qrs_onset_ms])
    result = template.copy()
    result[:, start:stop] = np.linspace(template[:, start], template[:, stop], stop - start, axis=1)
    own_vector = _P_AREA_RATIO * (template - result)[:, start:stop].mean(1)
    vector = _P_VECTOR_MV + _OWN_P_FRACTION * (own_vector - _P_VECTOR_MV)
    return np.asarray(result + np.outer(vector, _build_p_shape(beat, _PRE_EXCITED_P_RANGE_MS)))


def add_delta_wave(template: FloatArray, beat: MeasuredBeat) -> FloatArray:
    """Fuse the QRS complex with a pre-excited wave that starts before it, and add the secondary ST-T change."""
    onset_ms, j_point_ms, t_offset_ms = beat.boundaries_ms[2:]
    vector = _PATHWAY_VECTORS_MV[np.searchsorted(_PATHWAY_AXIS_LIMITS_DEG, beat.controls[-1])]
    delta_wave = _build_wave(beat, list(onset_ms + _DELTA_TIMES_MS), _DELTA_LEVELS, _DELTA_SMOOTHING_STD)
    t_knots_ms = [j_point_ms - 20, j_point_ms + 10, (j_point_ms + 2 * t_offset_ms) / 3, t_offset_ms - 10]
    t_wave = _build_wave(beat, t_knots_ms, [0, 0.3, 1, 0], _T_SMOOTHING_STD)
    gain_knots_ms = [onset_ms - 10, onset_ms, (onset_ms + j_point_ms) / 2 - 10, j_point_ms]
    gains = _build_wave(beat, gain_knots_ms, [1, 0.3, _CONDUCTED_QRS_FRACTION, 1], _SMOOTHING_STD)
    return np.asarray(
        _shorten_pr(template, beat) * gains + np.outer(vector, delta_wave + _SECONDARY_T_FRACTION * t_wave), np.float32
    )


def add_injury_current(template: FloatArray, beat: MeasuredBeat, code: str) -> FloatArray:
    """Add the ST elevation `code`: in proportion to the QRS amplitude, or more if its criterion needs more."""
    j_point_ms, t_offset_ms = beat.boundaries_ms[3:]
    knots_ms = j_point_ms + np.multiply(_INJURY_FRACTIONS, t_offset_ms - j_point_ms)
    dome = _build_wave(beat, list(knots_ms), list(_INJURY_LEVELS), _T_SMOOTHING_STD)
    rise = _build_wave(beat, [j_point_ms - _INJURY_RISE_MS, j_point_ms - 10], [0, 1], _SMOOTHING_STD)
    vector = _INJURY_VECTORS[code]
    injury = np.outer(vector, dome * rise)
    injury_beat = synthesize_median_beat(injury, beat.rr_s)

    qrs_amplitude_mv = np.average(np.ptp(template, axis=1), weights=np.square(vector))
    min_mv, max_mv = _INJURY_RANGE_MV
    amplitude_mv = float(np.clip(_INJURY_QRS_FRACTION * qrs_amplitude_mv, min_mv, max_mv))
    while amplitude_mv < max_mv:
        injured = replace(beat, samples=beat.samples + amplitude_mv * injury_beat)
        if CRITERIA[code].compute_margin(injured) >= _INJURY_MARGIN_MV:
            break
        amplitude_mv += _INJURY_STEP_MV
    return np.asarray(template + amplitude_mv * injury, np.float32)
