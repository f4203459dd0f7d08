"""The dominant and the ectopic beat of each generated ECG, shaped to its conditions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.conditions import MEASUREMENT_RANGES, GenerationConditions
from ecgcore.generation.contradictions import Limit, list_code_limits
from ecgcore.generation.flow.codec import DecodedComponents
from ecgcore.generation.flow.interval_control import fit_controls, resolve_indeterminate_axis, rotate_axis, shift_axis
from ecgcore.generation.flow.pattern_criteria import (
    CONTROL_NAMES,
    CRITERIA,
    MeasuredBeat,
    list_pattern_codes,
    requires_p_wave,
)
from ecgcore.generation.flow.rule_patterns import ST_ELEVATION_CODES, add_delta_wave, add_injury_current, add_p_wave
from ecgcore.generation.flow.template_measurement import measure_templates, to_template_times
from ecgcore.generation.flow.time_warping import WaveTiming, apply_timing

# A template stays this far inside a criterion's limits, so that the noisy ECG meets them too. Empirical.
_LIMIT_MARGINS = {"pr_ms": 12, "qrs_ms": 10, "qtc_ms": 20, "axis_deg": 8}
# The same for the range of a code without a criterion, whose real median can be close to a limit.
_RANGE_MARGINS = {"qrs_ms": 8, "axis_deg": 12}
# The patterns that an episode can add to its patient, and that limit an interval.
EPISODE_INTERVAL_CODES = frozenset({"WPW", "LNGQT"})
# The codes with a finding in the limb leads that a change of the axis must preserve, and the extent of that finding.
_Q_WAVE_CODES = frozenset({"IMI", "ILMI", "IPMI", "IPLMI", "LMI", "ALMI", "QWAVE"})
_Q_WAVE_MS = 36
_TERMINAL_S_WAVE_CODES = frozenset({"CRBBB", "IRBBB"})
_TERMINAL_S_WAVE_MS = 45
_ST_T_CODES = frozenset(
    {"ISC_", "ISCIN", "ISCIL", "ISCLA", "ISCAL", "INJIN", "INJIL", "INJLA", "INJAL", "INVT", "STD_"}
)


class BeatShapes(NamedTuple):
    """Templates of shape (n_ecgs, 8, n_template_samples), in mV."""

    dominant: FloatArray
    ectopic: FloatArray


def build_timed_templates(components: DecodedComponents) -> FloatArray:
    """Return the dominant templates with the timing that the flow generated for them."""
    timings = [WaveTiming(item.log_p_advance, item.log_qrs_width, item.log_t_delay) for item in components.dynamics]
    return np.array([apply_timing(*pair) for pair in zip(components.templates, timings, strict=True)])


def _get_requested_controls(conditions: GenerationConditions) -> FloatArray:
    return np.array([getattr(conditions, name) for name in CONTROL_NAMES])


def _list_range_limits(conditions: GenerationConditions) -> list[Limit]:
    """Return the ranges of the unset controls, for the requested codes that have no criterion."""
    limits = list_code_limits(conditions.statements - CRITERIA.keys())
    return [limit for limit in limits if limit.field in _RANGE_MARGINS and np.isnan(getattr(conditions, limit.field))]


def _clip_to_range(value: float, limit: Limit) -> float:
    margin = _RANGE_MARGINS[limit.field]
    low, high = limit.low + margin, limit.high - margin
    if limit.field == "axis_deg":
        center_deg = (low + high) / 2
        value = (value - center_deg + 180) % 360 - 180 + center_deg
    else:  # The ends of a control's own range are not part of a diagnosis.
        min_value, max_value = MEASUREMENT_RANGES[limit.field]
        low = -np.inf if limit.low == min_value else low
        high = np.inf if limit.high == max_value else high
    return float(np.clip(value, low, high))


def has_controls(conditions: GenerationConditions) -> bool:
    """Return whether `conditions` set one of `CONTROL_NAMES`, or limit it through a code without a criterion."""
    return bool(np.isfinite(_get_requested_controls(conditions)).any() or _list_range_limits(conditions))


def _requires_measurement(conditions: GenerationConditions) -> bool:
    codes = list_pattern_codes(conditions)
    has_rule = any(CRITERIA[code].limits or code in ST_ELEVATION_CODES for code in codes)
    return has_rule or has_controls(conditions)


def _compute_targets(beat: MeasuredBeat, conditions: GenerationConditions) -> FloatArray:
    """Return the requested `CONTROL_NAMES`, and for the others the beat's own values within the criteria's limits.

    An episode's pattern overrides a value that its patient requests, such as WPW a PR interval of 160 ms.
    """
    requested = _get_requested_controls(conditions)
    values = dict(zip(CONTROL_NAMES, np.where(np.isnan(requested), beat.controls, requested), strict=True))
    for limit in _list_range_limits(conditions):
        values[limit.field] = _clip_to_range(values[limit.field], limit)
    for code in list_pattern_codes(conditions):
        for name, (low, high) in CRITERIA[code].limits.items():
            is_compatible = code not in EPISODE_INTERVAL_CODES or low <= values[name] <= high
            if np.isnan(getattr(conditions, name)) or not is_compatible:
                values[name] = np.clip(values[name], low + _LIMIT_MARGINS[name], high - _LIMIT_MARGINS[name])
    return np.array(list(values.values()))


def _prepare_axis(template: FloatArray, beat: MeasuredBeat, conditions: GenerationConditions) -> FloatArray:
    """Make the axis measurable, and set it now if the rotation in `fit_controls` would remove a requested finding."""
    codes = conditions.statements
    targets = _compute_targets(beat, conditions)
    if not np.isfinite(beat.boundaries_ms[2:]).all():
        return template
    initial_ms = _Q_WAVE_MS if codes & _Q_WAVE_CODES else 0
    terminal_ms = _TERMINAL_S_WAVE_MS if codes & _TERMINAL_S_WAVE_CODES else 0
    if initial_ms or terminal_ms:
        return shift_axis(template, beat, targets[-1], initial_ms, terminal_ms)
    template = resolve_indeterminate_axis(template, beat)
    if codes & (_ST_T_CODES | ST_ELEVATION_CODES):
        angle_deg = beat.compute_errors(targets)[-1]
        return rotate_axis(template, beat, angle_deg, preserve_t_wave=bool(codes & _ST_T_CODES))
    return template


def _add_rule_waves(template: FloatArray, beat: MeasuredBeat, conditions: GenerationConditions) -> FloatArray:
    """Return `template` with the waves that `conditions` require; the same object if they require none."""
    injury_codes = sorted(conditions.statements & ST_ELEVATION_CODES)
    if requires_p_wave(conditions) and not beat.has_p_wave:
        template = add_p_wave(template, beat)
    if np.isfinite(conditions.axis_deg) or any(limit.field == "axis_deg" for limit in _list_range_limits(conditions)):
        template = _prepare_axis(template, beat, conditions)
    if "WPW" in conditions.statements:
        template = add_delta_wave(template, beat)
    for code in injury_codes:
        template = add_injury_current(template, beat, code)
    return template


def _apply_conditions(
    templates: FloatArray, conditions: Sequence[GenerationConditions], rr_s: FloatArray
) -> FloatArray:
    beats = measure_templates(templates, rr_s)
    shaped = np.array([_add_rule_waves(*item) for item in zip(templates, beats, conditions, strict=True)])
    changed_indices = np.flatnonzero((shaped != templates).any((1, 2)))
    for index, beat in zip(
        changed_indices, measure_templates(shaped[changed_indices], rr_s[changed_indices]), strict=True
    ):
        beats[index] = beat
    targets = np.array([_compute_targets(*pair) for pair in zip(beats, conditions, strict=True)])
    return fit_controls(shaped, beats, targets)


def shape_beats(
    components: DecodedComponents, conditions: Sequence[GenerationConditions], rr_s: FloatArray
) -> BeatShapes:
    """Return templates that meet `conditions` when they are synthesized at the mean intervals `rr_s`."""
    templates = build_timed_templates(components)
    indices = [index for index, item in enumerate(conditions) if _requires_measurement(item)]
    if indices:
        templates[indices] = _apply_conditions(templates[indices], [conditions[i] for i in indices], rr_s[indices])
    return BeatShapes(templates, components.ectopic_templates)


def locate_boundaries(templates: FloatArray, rr_s: FloatArray) -> FloatArray:
    """Return the five `FIDUCIAL_NAMES` of each template on `TEMPLATE_TIMES_S`, with NaN for a missing P wave."""
    return np.array([to_template_times(beat.boundaries_ms, beat.rr_s) for beat in measure_templates(templates, rr_s)])
