"""The rules that decide which of a beat's predicted wave boundaries are reported."""

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.signal.delineation import Delineation
from ecgcore.signal.median_beat import BEAT_TIME_MS

# All thresholds are empirical.
_QRS_RANGE_MS = (35, 280)
# A P wave with a shorter PR interval is not conducted to the QRS complex.
_MIN_PR_MS = 50
_MIN_P_DURATION_MS = 30
_MIN_ST_T_DURATION_MS = 60
# A wave that starts earlier than this before the end of the previous T wave is that T wave.
_MAX_P_ON_T_OVERLAP_MS = 80
_MIN_P_WAVE_PROBABILITY = 0.1
# The largest interquartile range of the predicted time of the P onset, each QRS boundary and the T offset.
_MAX_P_UNCERTAINTY_MS = 80
_MAX_QRS_UNCERTAINTY_MS = 50
_MAX_T_UNCERTAINTY_MS = 80
# A wave that ends this close to the end of the beat's time grid may continue beyond it.
_EDGE_MARGIN_MS = 15


def select_boundaries(delineation: Delineation, rr_s: FloatArray, is_conducted: BoolArray) -> FloatArray:
    """Return ``delineation.times_ms`` with NaN for each boundary that is uncertain or impossible.

    A beat has a P wave only where `is_conducted`, and no boundary at all without a plausible QRS complex.
    """
    p_onset, p_offset, qrs_onset, qrs_offset, t_offset = delineation.times_ms.T
    p_uncertainty, _, *qrs_uncertainties, t_uncertainty = delineation.uncertainties_ms.T
    rr_ms = 1000 * rr_s

    qrs_ms = qrs_offset - qrs_onset
    has_qrs = (qrs_ms >= _QRS_RANGE_MS[0]) & (qrs_ms <= np.minimum(_QRS_RANGE_MS[1], rr_ms))
    has_qrs &= np.maximum(*qrs_uncertainties) <= _MAX_QRS_UNCERTAINTY_MS

    qt_ms = t_offset - qrs_onset
    has_t_wave = (t_uncertainty <= _MAX_T_UNCERTAINTY_MS) & (t_offset - qrs_offset >= _MIN_ST_T_DURATION_MS)
    has_t_wave &= (qt_ms < rr_ms) & (t_offset < BEAT_TIME_MS[-1] - _EDGE_MARGIN_MS)

    pr_ms = qrs_onset - p_onset
    has_p_wave = is_conducted & (delineation.p_wave_probabilities >= _MIN_P_WAVE_PROBABILITY)
    has_p_wave &= (p_uncertainty <= _MAX_P_UNCERTAINTY_MS) & (p_offset - p_onset >= _MIN_P_DURATION_MS)
    has_p_wave &= (pr_ms >= _MIN_PR_MS) & (p_onset > BEAT_TIME_MS[0] + _EDGE_MARGIN_MS)
    has_p_wave &= ~has_t_wave | (pr_ms <= rr_ms - qt_ms + _MAX_P_ON_T_OVERLAP_MS)

    times_ms = np.column_stack([p_onset, np.minimum(p_offset, qrs_onset), qrs_onset, qrs_offset, t_offset])
    is_reported = np.column_stack([has_p_wave, has_p_wave, has_qrs, has_qrs, has_t_wave]) & has_qrs[:, None]
    return np.where(is_reported, times_ms, np.nan)


def compute_durations_ms(boundaries_ms: FloatArray) -> dict[str, FloatArray]:
    """Return ``p_ms``, ``pr_ms``, ``qrs_ms`` and ``qt_ms`` from boundaries of shape (..., 5)."""
    p_onset, p_offset, qrs_onset, qrs_offset, t_offset = np.moveaxis(boundaries_ms, -1, 0)
    return {
        "p_ms": p_offset - p_onset,
        "pr_ms": qrs_onset - p_onset,
        "qrs_ms": qrs_offset - qrs_onset,
        "qt_ms": t_offset - qrs_onset,
    }
