"""Templates of ventricular and paced beats, which are always wide and discordant. The constants are empirical."""

from typing import NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.beat_templates import QRS_HALF_WIDTH_S, TEMPLATE_FS, TEMPLATE_TIMES_S

# The limits within which the flow's ectopic template is used.
_LEARNED_QRS_RANGE_S = (0.14, 0.2)
_LEARNED_AMPLITUDE_RANGE_MV = (1, 3.5)
_MAX_QRS_T_COSINE = -0.7
_MIN_T_TO_QRS_AREA_RATIO = 0.6
_MAX_DOMINANT_COSINE = 0.75
# The voltage in mV of I, II and V1 to V6 at each of `_QRS_KNOT_FRACTIONS`, by the origin of the beat.
_QRS_KNOT_FRACTIONS = np.array([0.3, 0.44, 0.6])
# The complex then falls steeply to this fraction of its last voltage, and ends in a slur.
_SLUR_FRACTION = 0.72
_SLUR_LEVEL = 0.25
_OUTFLOW_TRACT_MV = (
    (0.1, 0.45, 0.1, 0.2, 0.25, 0.3, 0.35, 0.3),
    (0.3, 1.7, -1.3, -1.9, -1.0, 0.9, 1.4, 1.2),
    (0.25, 0.9, -0.8, -1.2, -0.8, 0.3, 0.8, 0.7),
)
_LEFT_VENTRICLE_MV = (
    (0.2, -0.3, 0.45, 0.6, 0.5, 0.3, 0.15, 0.15),
    (0.5, -1.4, 1.1, 1.6, 1.0, -0.6, -1.1, -0.9),
    (0.1, -0.8, 1.0, 1.0, 0.3, -0.7, -0.7, -0.6),
)
_RIGHT_APEX_MV = (
    (0.2, -0.4, -0.35, -0.5, -0.55, -0.45, -0.3, -0.1),
    (0.65, -1.2, -1.0, -1.6, -1.8, -1.5, -1.1, -0.6),
    (0.55, -0.75, -0.65, -1.0, -1.1, -0.95, -0.65, -0.3),
)
_ECTOPIC_ORIGINS_MV = np.array([_OUTFLOW_TRACT_MV, _LEFT_VENTRICLE_MV, _RIGHT_APEX_MV])
# An origin that resembles the dominant beat more is not used. No beat resembles all three so much.
_MAX_ORIGIN_COSINE = 0.85
_QRS_RANGE_S = (0.15, 0.18)
_LOG_GAIN_STD = 0.15
_VOLTAGE_STD_MV = 0.45
_KNOT_FRACTION_STD = 0.08
_MAX_KNOT_FRACTION_CHANGE = 0.15
# The ST segment and the T wave: times relative to the T offset, and voltages relative to the T peak.
_T_KNOT_OFFSETS_S = np.array([-0.2, -0.115, -0.095, -0.015])
_T_KNOT_LEVELS = (0.18, 0.4, 1, 1, 0)
_T_OFFSET_RANGE_S = (0.35, 0.39)
_T_TO_QRS_RATIO_RANGE = (0.36, 0.5)
_QRS_SMOOTHING_S = 0.004
_T_SMOOTHING_S = 0.016


class BeatModel(NamedTuple):
    """A template of shape (8, n_template_samples) in mV, and its five wave boundaries on `TEMPLATE_TIMES_S`."""

    template: FloatArray
    boundaries_s: FloatArray


def select_template_samples(template: FloatArray, start_s: float, stop_s: float) -> FloatArray:
    """Return the samples of `template` between two template times."""
    return template[:, slice(*np.searchsorted(TEMPLATE_TIMES_S, [start_s, stop_s]))]


def compute_cosine(first: FloatArray, second: FloatArray) -> float:
    """Return the cosine similarity of two arrays of the same shape."""
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def _smooth(signal: FloatArray, std_s: float) -> FloatArray:
    return np.asarray(scipy.ndimage.gaussian_filter1d(signal, std_s * TEMPLATE_FS))


def _sample_wide_beat(origin_mv: FloatArray, rng: np.random.Generator) -> BeatModel:
    """Sample a variation of the QRS complex `origin_mv`, with an ST segment and a T wave that oppose it."""
    qrs_s = rng.uniform(*_QRS_RANGE_S)
    t_offset_s = rng.uniform(*_T_OFFSET_RANGE_S)
    # Smoothing over leads and knots makes adjacent ones vary together.
    voltage_changes_mv = scipy.ndimage.gaussian_filter(rng.normal(0, _VOLTAGE_STD_MV, origin_mv.shape), 0.8)
    voltages_mv = rng.lognormal(0, _LOG_GAIN_STD) * (origin_mv + voltage_changes_mv)
    fraction_changes = scipy.ndimage.gaussian_filter1d(rng.normal(0, _KNOT_FRACTION_STD, origin_mv.shape[1]), 1)
    fraction_changes = fraction_changes.clip(-_MAX_KNOT_FRACTION_CHANGE, _MAX_KNOT_FRACTION_CHANGE)
    qrs_fractions = TEMPLATE_TIMES_S / qrs_s + 0.5
    knot_fractions = np.append(_QRS_KNOT_FRACTIONS, _SLUR_FRACTION)
    qrs = [
        np.interp(qrs_fractions, [0, *(knot_fractions + change), 1], [0, *lead_mv, _SLUR_LEVEL * lead_mv[-1], 0])
        for change, lead_mv in zip(fraction_changes, voltages_mv.T, strict=True)
    ]
    t_wave = np.interp(TEMPLATE_TIMES_S, [0, qrs_s / 2, *(t_offset_s + _T_KNOT_OFFSETS_S)], [0, *_T_KNOT_LEVELS])
    t_peaks_mv = -rng.uniform(*_T_TO_QRS_RATIO_RANGE) * voltages_mv[1:].mean(0)
    template = _smooth(np.array(qrs), _QRS_SMOOTHING_S) + np.outer(t_peaks_mv, _smooth(t_wave, _T_SMOOTHING_S))
    return BeatModel(template.astype(np.float32), np.array([np.nan, np.nan, -qrs_s / 2, qrs_s / 2, t_offset_s]))


def _is_wide_and_discordant(beat: BeatModel, dominant_template: FloatArray) -> bool:
    qrs_onset_s, qrs_offset_s, t_offset_s = beat.boundaries_s[2:]
    if not _LEARNED_QRS_RANGE_S[0] <= qrs_offset_s - qrs_onset_s <= _LEARNED_QRS_RANGE_S[1]:
        return False
    qrs = select_template_samples(beat.template, qrs_onset_s, qrs_offset_s)
    qrs_areas = qrs.sum(1)
    t_areas = select_template_samples(beat.template, qrs_offset_s, t_offset_s).sum(1)
    dominant_qrs = select_template_samples(dominant_template, qrs_onset_s, qrs_offset_s)
    return bool(
        _LEARNED_AMPLITUDE_RANGE_MV[0] <= np.abs(qrs).max() <= _LEARNED_AMPLITUDE_RANGE_MV[1]
        and compute_cosine(qrs_areas, t_areas) <= _MAX_QRS_T_COSINE
        and np.linalg.norm(t_areas) >= _MIN_T_TO_QRS_AREA_RATIO * np.linalg.norm(qrs_areas)
        and compute_cosine(qrs, dominant_qrs) <= _MAX_DOMINANT_COSINE
    )


def select_ventricular_beat(learned: BeatModel, dominant_template: FloatArray, rng: np.random.Generator) -> BeatModel:
    """Return `learned` if it is wide, discordant and unlike `dominant_template`, and otherwise a beat built by rule."""
    if _is_wide_and_discordant(learned, dominant_template):
        return BeatModel(learned.template, np.array([np.nan, np.nan, *learned.boundaries_s[2:]]))
    dominant_areas = select_template_samples(dominant_template, -QRS_HALF_WIDTH_S, QRS_HALF_WIDTH_S).sum(1)
    cosines = [compute_cosine(origin_mv.sum(0), dominant_areas) for origin_mv in _ECTOPIC_ORIGINS_MV]
    return _sample_wide_beat(rng.choice(_ECTOPIC_ORIGINS_MV[np.less(cosines, _MAX_ORIGIN_COSINE)]), rng)


def sample_paced_beat(rng: np.random.Generator) -> BeatModel:
    """Sample a beat that is paced from the right ventricular apex, without its spike."""
    return _sample_wide_beat(np.array(_RIGHT_APEX_MV), rng)
