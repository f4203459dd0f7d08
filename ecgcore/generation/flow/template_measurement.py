"""Measuring templates as `measure_intervals` measures the ECGs that are synthesized from them."""

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, build_lead_matrix
from ecgcore.generation.flow.beat_templates import TEMPLATE_TIMES_S, _scale_template_times
from ecgcore.generation.flow.pattern_criteria import MeasuredBeat
from ecgcore.generation.flow.time_warping import interpolate_template
from ecgcore.signal.delineation import delineate_beats
from ecgcore.signal.median_beat import BEAT_TIME_MS

_MIN_P_WAVE_PROBABILITY = 0.5
_STANDARD_LEAD_MATRIX = build_lead_matrix(INDEPENDENT_LEADS, STANDARD_LEADS)
# The beats that overlap `BEAT_TIME_MS` at up to 200 bpm, relative to the measured one.
_BEAT_OFFSETS = np.arange(-2, 4)[:, None]


def to_template_times(times_ms: FloatArray, rr_s: float) -> FloatArray:
    """Convert times in a beat at `rr_s`, relative to its QRS center, to `TEMPLATE_TIMES_S`."""
    return np.asarray(np.interp(times_ms / 1000, _scale_template_times(rr_s), TEMPLATE_TIMES_S))


def to_beat_times(rr_s: float) -> FloatArray:
    """Return the time in ms of each sample of a template, in a beat at `rr_s`."""
    return 1000 * _scale_template_times(rr_s)


def synthesize_median_beat(template: FloatArray, rr_s: float) -> FloatArray:
    """Return the 12 leads on `BEAT_TIME_MS` in a regular rhythm, with the waves of the adjacent beats."""
    times_ms = BEAT_TIME_MS - 1000 * rr_s * _BEAT_OFFSETS
    template_times_s = to_template_times(times_ms, rr_s)
    is_inside = (template_times_s > TEMPLATE_TIMES_S[0]) & (template_times_s < TEMPLATE_TIMES_S[-1])
    beats = interpolate_template(template, template_times_s) * is_inside
    return np.asarray(_STANDARD_LEAD_MATRIX @ beats.sum(1))


def measure_templates(templates: FloatArray, rr_s: FloatArray) -> list[MeasuredBeat]:
    """Delineate templates of shape (n_ecgs, 8, n_template_samples) in regular rhythms with the intervals `rr_s`."""
    if not len(templates):
        return []
    beats = np.array([synthesize_median_beat(*pair) for pair in zip(templates, rr_s, strict=True)])
    delineation = delineate_beats(beats, rr_s)
    boundaries_ms = delineation.times_ms
    boundaries_ms[:, 1] = boundaries_ms[:, 1:3].min(1)
    boundaries_ms[delineation.p_wave_probabilities < _MIN_P_WAVE_PROBABILITY, :2] = np.nan
    return [MeasuredBeat(*fields) for fields in zip(beats, boundaries_ms, rr_s, strict=True)]
