"""Piecewise linear time warping, which separates the timing of a template's waves from their morphology.

Principal components represent a wave that shifts in time as several attenuated copies. Each template is therefore
warped until its P wave, QRS complex and T wave lie at reference positions, and the three warp factors are modeled
separately. The constants are empirical.
"""

from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.beat_templates import TEMPLATE_TIMES_S
from ecgcore.signal.delineation import delineate_beats
from ecgcore.signal.median_beat import BEAT_TIME_MS

# The reference timing, relative to the QRS center.
_P_ADVANCE_S = 0.16
_P_HALF_WIDTH_S = 0.045
_QRS_HALF_WIDTH_S = 0.05
_QRS_RMS_WIDTH_S = 0.0175
_T_DELAY_S = 0.28
_MIN_PR_SEGMENT_S = 0.012
_MIN_P_DURATION_S = 0.05
# The lower and the upper limit of each field of WaveTiming.
_LOG_FACTOR_LIMITS = np.log([(0.65, 2.1), (0.65, 2.0), (0.65, 1.6)]).T
# Leads with less than this fraction of the template's range are not delineated.
_MIN_LEAD_RANGE_FRACTION = 0.05
_QRS_WINDOW = np.interp(np.abs(TEMPLATE_TIMES_S), [0.08, 0.12], [1, 0])
_T_WINDOW = np.interp(TEMPLATE_TIMES_S, [0.13, 0.18, 0.5, 0.6], [0, 1, 1, 0])


class WaveTiming(NamedTuple):
    """The logarithm of each wave's timing relative to the reference. `log_p_advance` is NaN without a P wave."""

    log_p_advance: float = 0.0
    log_qrs_width: float = 0.0
    log_t_delay: float = 0.0


def measure_timing(template: FloatArray) -> WaveTiming:
    """Measure the positions of the P and T waves and the width of the QRS complex."""
    active_leads = template[np.ptp(template, axis=1) >= _MIN_LEAD_RANGE_FRACTION * np.ptp(template)]
    beat = np.array([np.interp(BEAT_TIME_MS / 1000, TEMPLATE_TIMES_S, lead) for lead in active_leads])
    delineation = delineate_beats(beat[None], np.ones(1))
    has_p_wave = delineation.p_wave_probabilities[0] >= 0.5
    p_advance_s = -delineation.times_ms[0, :2].mean() / 1000 if has_p_wave else np.nan
    qrs_weights = np.square(np.gradient(template, axis=1)).sum(0) * _QRS_WINDOW + 1e-20
    qrs_width_s = np.sqrt(np.average(TEMPLATE_TIMES_S**2, weights=qrs_weights))
    t_weights = np.square(np.square(template).sum(0)) * _T_WINDOW + 1e-20
    t_delay_s = np.average(TEMPLATE_TIMES_S, weights=t_weights)
    factors = np.array([p_advance_s / _P_ADVANCE_S, qrs_width_s / _QRS_RMS_WIDTH_S, t_delay_s / _T_DELAY_S])
    return WaveTiming(*np.log(factors.clip(0.1)).clip(*_LOG_FACTOR_LIMITS))


def _compute_knots(timing: WaveTiming) -> FloatArray:
    """Return the times of the start, P onset, P offset, QRS onset, QRS offset, T center and end of a template."""
    p_factor, qrs_factor, t_factor = np.exp(np.nan_to_num(timing).clip(*_LOG_FACTOR_LIMITS))
    qrs_offset = _QRS_HALF_WIDTH_S * qrs_factor
    p_advance = _P_ADVANCE_S * p_factor
    p_offset = -max(p_advance - _P_HALF_WIDTH_S, qrs_offset + _MIN_PR_SEGMENT_S)
    p_onset = min(-p_advance - _P_HALF_WIDTH_S, p_offset - _MIN_P_DURATION_S)
    t_center = _T_DELAY_S * t_factor
    return np.array([TEMPLATE_TIMES_S[0], p_onset, p_offset, -qrs_offset, qrs_offset, t_center, TEMPLATE_TIMES_S[-1]])


_REFERENCE_KNOTS = _compute_knots(WaveTiming())


def _interpolate_positions(template: FloatArray, positions: FloatArray) -> FloatArray:
    indices = np.minimum(positions.astype(int), len(TEMPLATE_TIMES_S) - 2)
    fractions = (positions - indices).astype(np.float32)
    return np.asarray(template[:, indices] * (1 - fractions) + template[:, indices + 1] * fractions)


def _to_positions(times_s: FloatArray) -> FloatArray:
    return np.asarray((times_s - TEMPLATE_TIMES_S[0]) / (TEMPLATE_TIMES_S[1] - TEMPLATE_TIMES_S[0]))


def interpolate_template(template: FloatArray, times_s: FloatArray) -> FloatArray:
    """Return the leads of `template` at `times_s`, which lie within `TEMPLATE_TIMES_S`, with shape (n_leads, ...)."""
    return _interpolate_positions(template, _to_positions(times_s))


def warp_template(template: FloatArray, source_knots: FloatArray, target_knots: FloatArray) -> FloatArray:
    """Move the samples of `template` at the times `source_knots` to `target_knots`, which must not decrease."""
    return _interpolate_positions(template, np.interp(TEMPLATE_TIMES_S, target_knots, _to_positions(source_knots)))


def remove_timing(template: FloatArray, timing: WaveTiming) -> FloatArray:
    """Warp a template that has `timing` to the reference timing."""
    return warp_template(template, _compute_knots(timing), _REFERENCE_KNOTS)


def apply_timing(template: FloatArray, timing: WaveTiming) -> FloatArray:
    """Warp a template that has the reference timing to `timing`."""
    return warp_template(template, _REFERENCE_KNOTS, _compute_knots(timing))
