"""Fitting templates to target intervals and axes, by time warping and by rotation in the frontal plane.

The delineator does not follow a warp exactly, so the fit measures each result and corrects the remaining error.
The constants are empirical.
"""

from collections.abc import Sequence

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.pattern_criteria import MeasuredBeat, to_frontal_vectors
from ecgcore.generation.flow.template_measurement import measure_templates, to_beat_times, to_template_times
from ecgcore.generation.flow.time_warping import warp_template

# In the order of `CONTROL_NAMES`.
_TOLERANCES = np.array([2, 1.5, 3, 2])
_MAX_CORRECTIONS = np.array([30, 20, 40, 180])
_MAX_ITERATION_COUNT = 5
# The error of a missing P wave, in tolerances.
_MISSING_ERROR = 50
_MIN_WAVE_MS = 40
_MIN_ST_T_MS = 100
_MIN_PR_SEGMENT_MS = 10
# A wave moves together with this much of the signal on each side, which holds its low-amplitude ends.
_INNER_MARGIN_MS = 12
_OUTER_MARGIN_MS = 30
# The T axis follows the QRS axis fully only in a wide complex, whose repolarization changes are secondary.
_T_ROTATION_QRS_MS = (110, 140)
_T_ROTATION_FRACTIONS = (0.25, 1)
_ROTATION_TAPER_MS = 20
# With a lower ratio of net to absolute QRS area, noise determines the measured axis.
_MIN_NET_AREA_FRACTION = 0.35
# The shortest part of the QRS complex that `shift_axis` changes.
_MIN_SHIFTED_FRACTION = 0.45
# Above `_MIN_NET_AREA_FRACTION`, because the added vector also increases the absolute area.
_MIN_SHIFTED_NET_AREA_FRACTION = 0.8


def _add_frontal_vectors(template: FloatArray, vectors: np.ndarray) -> FloatArray:
    result = template.copy()
    result[0] += vectors.real
    result[1] += (vectors * np.exp(-1j * np.pi / 3)).real
    return result


def rotate_axis(
    template: FloatArray, beat: MeasuredBeat, angle_deg: float, *, preserve_t_wave: bool = False
) -> FloatArray:
    """Rotate the QRS complex of `template`, measured as `beat`, by `angle_deg`, and its T wave by part of that."""
    times_ms = to_beat_times(beat.rr_s)
    onset_ms, j_point_ms, t_offset_ms = beat.boundaries_ms[2:]
    t_fraction = 0 if preserve_t_wave else np.interp(j_point_ms - onset_ms, _T_ROTATION_QRS_MS, _T_ROTATION_FRACTIONS)
    vectors = to_frontal_vectors(template)
    vectors -= vectors[np.searchsorted(times_ms, onset_ms) - 1]
    qrs_weights = np.interp(
        times_ms, [onset_ms - 1, onset_ms, j_point_ms, j_point_ms + _ROTATION_TAPER_MS], [0, 1, 1, 0]
    )
    t_knots_ms = [j_point_ms, j_point_ms + _ROTATION_TAPER_MS, t_offset_ms, t_offset_ms + _OUTER_MARGIN_MS]
    t_weights = np.interp(times_ms, np.maximum.accumulate(t_knots_ms), [0, 1, 1, 0])
    qrs_factor, t_factor = np.exp(1j * np.radians(angle_deg) * np.array([1, t_fraction])) - 1
    return _add_frontal_vectors(template, vectors * (qrs_weights * qrs_factor + t_weights * t_factor))


def shift_axis(
    template: FloatArray, beat: MeasuredBeat, axis_deg: float, initial_ms: float, terminal_ms: float
) -> FloatArray:
    """Give the QRS complex the axis `axis_deg` by adding a vector between its `initial_ms` and its `terminal_ms`."""
    times_ms = to_beat_times(beat.rr_s)
    start, stop = np.searchsorted(times_ms, beat.boundaries_ms[2:4])
    qrs = to_frontal_vectors(template[:, start:stop] - template[:, start - 1 : start])
    net_area = max(np.abs(qrs.sum()), _MIN_SHIFTED_NET_AREA_FRACTION * np.abs(qrs).sum())
    missing_area = net_area * np.exp(1j * np.radians(axis_deg)) - qrs.sum()
    max_preserved_ms = (1 - _MIN_SHIFTED_FRACTION) * (beat.j_point_ms - beat.qrs_onset_ms)
    scale = min(max_preserved_ms / (initial_ms + terminal_ms), 1)
    first, last = np.searchsorted(times_ms, beat.boundaries_ms[2:4] + scale * np.array([initial_ms, -terminal_ms]))
    window = np.hanning(last - first + 2)[1:-1]
    vectors = np.zeros(len(times_ms), complex)
    vectors[first:last] = missing_area * window / window.sum()
    return _add_frontal_vectors(template, vectors)


def resolve_indeterminate_axis(template: FloatArray, beat: MeasuredBeat) -> FloatArray:
    """Add to a nearly equiphasic QRS complex the net area, along its axis, that makes the axis measurable."""
    times_ms = to_beat_times(beat.rr_s)
    start, stop = np.searchsorted(times_ms, beat.boundaries_ms[2:4])
    qrs = to_frontal_vectors(template[:, start:stop] - template[:, start - 1 : start])
    missing_area = _MIN_NET_AREA_FRACTION * np.abs(qrs).sum() - np.abs(qrs.sum())
    if missing_area <= 0:
        return template
    vectors = np.zeros(len(times_ms), complex)
    window = np.hanning(stop - start)
    vectors[start:stop] = missing_area * np.exp(1j * np.angle(qrs.sum())) * window / window.sum()
    return _add_frontal_vectors(template, vectors)


def _compute_p_knots(beat: MeasuredBeat, qrs_onset_ms: float, pr_change_ms: float) -> list[tuple[float, float]]:
    """Return the source and target times that move the P wave, and compress it only if the PR segment has no room."""
    p_onset_ms, p_offset_ms, source_onset_ms = beat.boundaries_ms[:3]
    if not p_onset_ms < p_offset_ms:
        return []
    pr_ms = max(source_onset_ms - p_onset_ms + pr_change_ms, _MIN_WAVE_MS + _MIN_PR_SEGMENT_MS)
    source_segment_ms = source_onset_ms - p_offset_ms
    segment_ms = max(pr_ms - (p_offset_ms - p_onset_ms), min(source_segment_ms, _MIN_PR_SEGMENT_MS))
    margin_ms = min(_INNER_MARGIN_MS, source_segment_ms / 3, segment_ms / 3)
    return [
        (p_onset_ms - _OUTER_MARGIN_MS, qrs_onset_ms - pr_ms - _OUTER_MARGIN_MS),
        (p_onset_ms, qrs_onset_ms - pr_ms),
        (p_offset_ms + margin_ms, qrs_onset_ms - segment_ms + margin_ms),
        (source_onset_ms - margin_ms, qrs_onset_ms - margin_ms),
    ]


def _apply_changes(template: FloatArray, beat: MeasuredBeat, changes: FloatArray) -> FloatArray:
    """Change the `CONTROL_NAMES` of `template`, whose measurement is `beat`, by `changes`."""
    pr_change_ms, qrs_change_ms, qtc_change_ms, axis_change_deg = changes
    onset_ms, j_point_ms, t_offset_ms = beat.boundaries_ms[2:]
    qrs_ms = max(j_point_ms - onset_ms, _MIN_WAVE_MS)
    qrs_scale = max(qrs_ms + qrs_change_ms, _MIN_WAVE_MS) / qrs_ms
    qt_ms = t_offset_ms - onset_ms + qtc_change_ms * np.cbrt(beat.rr_s)
    new_t_offset_ms = max(qrs_scale * onset_ms + qt_ms, qrs_scale * j_point_ms + _MIN_ST_T_MS)
    first_ms, last_ms = to_beat_times(beat.rr_s)[[0, -1]]
    knots_ms = np.array(
        [
            (first_ms, first_ms),
            *_compute_p_knots(beat, qrs_scale * onset_ms, pr_change_ms),
            (onset_ms, qrs_scale * onset_ms),
            (j_point_ms, qrs_scale * j_point_ms),
            (t_offset_ms, new_t_offset_ms),
            (t_offset_ms + _OUTER_MARGIN_MS, new_t_offset_ms + _OUTER_MARGIN_MS),
            (last_ms, last_ms),
        ]
    )
    source_knots, target_knots = to_template_times(np.maximum.accumulate(knots_ms).T, beat.rr_s)
    return warp_template(rotate_axis(template, beat, axis_change_deg), source_knots, target_knots)


def fit_controls(templates: FloatArray, beats: Sequence[MeasuredBeat], targets: FloatArray) -> FloatArray:
    """Warp and rotate templates until they measure `targets`.

    Parameters
    ----------
    templates : ndarray of shape (n_ecgs, 8, n_template_samples)
        In mV.
    beats : sequence of MeasuredBeat
        The result of `measure_templates` for `templates`.
    targets : ndarray of shape (n_ecgs, 4)
        The values of `CONTROL_NAMES`. The PR interval is NaN for a template without a P wave.

    Returns
    -------
    fitted : ndarray of shape (n_ecgs, 8, n_template_samples)
        For each template, the iterate with the lowest error.
    """

    def compute_cost(index: int, errors: FloatArray) -> float:
        relative_errors = np.nan_to_num(np.abs(errors) / _TOLERANCES, nan=_MISSING_ERROR)
        return float(np.linalg.norm(relative_errors[np.isfinite(targets[index])]))

    fitted = templates.copy()
    rr_s = np.array([beat.rr_s for beat in beats])
    initial_errors = np.array([beat.compute_errors(row) for row, beat in zip(targets, beats, strict=True)])
    costs = np.array([compute_cost(*pair) for pair in enumerate(initial_errors)])
    changes = np.nan_to_num(initial_errors)
    for _ in range(_MAX_ITERATION_COUNT):
        indices = np.flatnonzero(costs > 1).tolist()
        if not indices:
            break
        candidates = np.array([_apply_changes(templates[index], beats[index], changes[index]) for index in indices])
        measurements = measure_templates(candidates, rr_s[indices])
        for index, candidate, measurement in zip(indices, candidates, measurements, strict=True):
            errors = measurement.compute_errors(targets[index])
            changes[index] += np.nan_to_num(errors).clip(-_MAX_CORRECTIONS, _MAX_CORRECTIONS)
            cost = compute_cost(index, errors)
            if cost < costs[index]:
                costs[index] = cost
                fitted[index] = candidate
    return fitted
