"""Sampling the components of ECGs from the flow, with classifier-free guidance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.errors import InputError
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import GenerationConditions, Vocabulary
from ecgcore.generation.diagnosis_terms import format_code
from ecgcore.generation.flow.beat_shapes import build_timed_templates, has_controls, shape_beats
from ecgcore.generation.flow.codec import LATENT_SIZE, TAIL_SCORE_COUNT, TEMPLATE_LATENT_SIZE, DecodedComponents
from ecgcore.generation.flow.conditioning import OBSERVATION_SIZE, encode_conditions
from ecgcore.generation.flow.model import FlowModel
from ecgcore.generation.flow.network import solve_flow
from ecgcore.generation.flow.offered_terms import is_bundled_checkpoint
from ecgcore.generation.flow.pattern_criteria import (
    CONTROL_NAMES,
    CRITERIA,
    Criterion,
    list_pattern_codes,
    requires_p_wave,
)
from ecgcore.generation.flow.rule_patterns import ST_ELEVATION_CODES
from ecgcore.generation.flow.template_measurement import measure_templates
from ecgcore.generation.flow.timing_offsets import calibrate_dynamics
from ecgcore.models.inference import run_batches

# The default strengths of classifier-free guidance, without and with statement codes (empirical).
_CLASS_GUIDANCE = 1.45
_STATEMENT_GUIDANCE = 1.3
# Scales of the initial noise (empirical). At 1, the flow has less variance than real ECGs without statement codes,
# and more than the observed leads leave undetermined.
_DEFAULT_NOISE_SCALE = 1.07
_INPAINTING_NOISE_SCALE = 0.7
_ADDED_WAVE_CODES = ST_ELEVATION_CODES | {"WPW"}
_MAX_ATTEMPT_COUNT = 24
# A template meets a criterion by this margin, so that the noisy ECG meets it too (empirical).
_MIN_MARGIN_MV = 0.02


def sample_components(
    model: FlowModel,
    conditions: Sequence[GenerationConditions],
    rngs: Sequence[np.random.Generator],
    config: SamplerConfig,
    observations: FloatArray | None = None,
) -> DecodedComponents:
    """Sample and decode one latent vector for each ECG. `observations` is from `encode_observations`.

    Without `observations`, an ECG whose waves miss a requested criterion is sampled again from its own generator in
    `rngs`. After `_MAX_ATTEMPT_COUNT` attempts, it is the one with the highest margin. A criterion applies to the
    waves after the interval and axis controls, and `InputError` is raised if no attempt meets it with them.
    """
    if observations is not None:
        return model.codec.decode(*_sample_latents(model, conditions, rngs, config, observations))
    network_conditions = [_remove_rule_patterns(item, model.learned_vocabulary) for item in conditions]
    latents, tail_noise = _sample_latents(model, network_conditions, rngs, config, None)

    def decode(indices: IntArray, latents: FloatArray, tail_noise: FloatArray) -> DecodedComponents:
        components = model.codec.decode(latents, tail_noise)
        if not is_bundled_checkpoint(model.path):
            return components
        pairs = zip(components.dynamics, indices, strict=True)
        dynamics = [calibrate_dynamics(item, network_conditions[index].statements) for item, index in pairs]
        return replace(components, dynamics=dynamics)

    margins = np.full(len(conditions), np.inf)
    indices = np.flatnonzero([_has_wave_criteria(item) for item in conditions])
    margins[indices] = -np.inf
    candidates = (latents[indices], tail_noise[indices])
    for attempt in range(_MAX_ATTEMPT_COUNT):
        if not indices.size:
            break
        if attempt:
            pending_conditions = [network_conditions[index] for index in indices]
            candidates = _sample_latents(
                model, pending_conditions, [rngs[index] for index in indices.tolist()], config, None
            )
        new_margins = _compute_margins(decode(indices, *candidates), [conditions[index] for index in indices.tolist()])
        is_better = new_margins > margins[indices]
        latents[indices[is_better]] = candidates[0][is_better]
        tail_noise[indices[is_better]] = candidates[1][is_better]
        margins[indices[is_better]] = new_margins[is_better]
        indices = np.flatnonzero(margins < _MIN_MARGIN_MV)
    for index in np.flatnonzero(np.isfinite(margins) & (margins < 0)).tolist():
        if _has_controlled_criteria(conditions[index]):
            raise InputError(_describe_unmet_criteria(conditions[index]))
    return decode(np.arange(len(conditions)), latents, tail_noise)


def _describe_unmet_criteria(conditions: GenerationConditions) -> str:
    codes = list_pattern_codes(conditions)
    names = [format_code(code) for code in sorted({*codes, *conditions.statements})]
    values = {name: getattr(conditions, name) for name in ("heart_rate", *CONTROL_NAMES)}
    names += [f"{name}={value:g}" for name, value in values.items() if np.isfinite(value)]
    criteria = "; ".join(criterion.description for criterion in _list_learned_criteria(conditions))
    return (
        f"None of {_MAX_ATTEMPT_COUNT} attempts at {', '.join(names)} met the criterion ({criteria}). "
        "Change or omit a value or a diagnosis."
    )


def _remove_rule_patterns(conditions: GenerationConditions, vocabulary: Vocabulary) -> GenerationConditions:
    """Return the conditions of the beat to which the patterns are added by rule: a normal one, unless it has others."""
    if not conditions.statements & _ADDED_WAVE_CODES:
        return conditions
    statements = conditions.statements - _ADDED_WAVE_CODES
    has_diagnosis = conditions.classes is not None or any(vocabulary.statements.get(code) for code in statements)
    classes = conditions.classes if has_diagnosis else frozenset({"NORM"})
    return replace(conditions, statements=statements, classes=classes)


def _list_learned_criteria(conditions: GenerationConditions) -> list[Criterion]:
    return [CRITERIA[code] for code in list_pattern_codes(conditions) if code not in _ADDED_WAVE_CODES]


def _has_wave_criteria(conditions: GenerationConditions) -> bool:
    return requires_p_wave(conditions) or bool(_list_learned_criteria(conditions))


def _has_controlled_criteria(conditions: GenerationConditions) -> bool:
    """Return whether a control changes the waves to which a learned criterion applies."""
    return has_controls(conditions) and bool(_list_learned_criteria(conditions))


def _compute_margins(components: DecodedComponents, conditions: Sequence[GenerationConditions]) -> FloatArray:
    """Return the lowest margin in mV among the criteria of each ECG; minus infinity if a required wave is missing."""
    requested_rr_s = 60 / np.array([item.heart_rate for item in conditions])
    sampled_rr_s = np.exp([item.log_rr for item in components.dynamics])
    rr_s = np.where(np.isnan(requested_rr_s), sampled_rr_s, requested_rr_s)
    beats = measure_templates(build_timed_templates(components), rr_s)
    shaped_beats = dict(enumerate(beats))
    if indices := [index for index, item in enumerate(conditions) if _has_controlled_criteria(item)]:
        shape_conditions = [
            item if index in indices else GenerationConditions() for index, item in enumerate(conditions)
        ]
        templates = shape_beats(components, shape_conditions, rr_s).dominant
        shaped_beats.update(zip(indices, measure_templates(templates[indices], rr_s[indices]), strict=True))
    margins = []
    for beat, shaped_beat, item in zip(beats, shaped_beats.values(), conditions, strict=True):
        criteria = _list_learned_criteria(item)
        margin = np.min([criterion.compute_margin(shaped_beat) for criterion in criteria], initial=np.inf)
        is_missing_wave = np.isnan(margin) or (requires_p_wave(item) and not beat.has_p_wave)
        margins.append(-np.inf if is_missing_wave else margin)
    return np.array(margins)


def _sample_latents(
    model: FlowModel,
    conditions: Sequence[GenerationConditions],
    rngs: Sequence[np.random.Generator],
    config: SamplerConfig,
    observations: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the arguments of `Codec.decode`."""
    ecg_count = len(conditions)
    encoded = encode_conditions(conditions, model.learned_vocabulary)
    if observations is None:
        observations = np.zeros((ecg_count, OBSERVATION_SIZE), np.float32)
        has_statements = encoded.statements.any(1)
        guidance = np.where(has_statements, _STATEMENT_GUIDANCE, _CLASS_GUIDANCE)
        noise_scales = np.where(has_statements, 1, _DEFAULT_NOISE_SCALE)
    else:
        guidance = np.ones(ecg_count)
        noise_scales = np.full(ecg_count, _INPAINTING_NOISE_SCALE)
    labels = np.hstack([encoded.classes, encoded.statements])
    guidance = np.where(labels.any(1), guidance if config.guidance is None else config.guidance, 1)

    unit_noise = np.array([rng.standard_normal(LATENT_SIZE + TAIL_SCORE_COUNT, np.float32) for rng in rngs])
    noise = unit_noise * (noise_scales * config.temperature)[:, None]
    langevin_step_count = config.steps if config.eta > 0 else 0
    langevin_noise = np.array([rng.standard_normal((langevin_step_count, LATENT_SIZE), np.float32) for rng in rngs])
    latents = run_batches(
        lambda *batch: _solve_guided_flow(model, config, *batch),
        noise[:, :LATENT_SIZE],
        labels,
        np.hstack([encoded.scalars.reshape(ecg_count, -1), observations]),
        guidance[:, None],
        langevin_noise,
        device=model.device,
        batch_size=ecg_count,
    )
    latents[:, :TEMPLATE_LATENT_SIZE] += observations[:, :TEMPLATE_LATENT_SIZE]
    return latents, noise[:, LATENT_SIZE:].astype(np.float32)


def _solve_guided_flow(
    model: FlowModel,
    config: SamplerConfig,
    start: Tensor,
    labels: Tensor,
    other_conditions: Tensor,
    guidance: Tensor,
    langevin_noise: Tensor,
) -> Tensor:
    """Integrate the flow, with classifier-free guidance on `labels` in the rows whose `guidance` is not 1."""
    is_guided = guidance[:, 0] != 1
    unlabeled_conditions = torch.cat([torch.zeros_like(labels), other_conditions], 1)[is_guided]
    conditions = torch.cat([torch.cat([labels, other_conditions], 1), unlabeled_conditions])

    def compute_velocity(state: Tensor, time: float) -> Tensor:
        times = torch.full((1, 1), time, device=state.device)
        velocities: Tensor = model.network(torch.cat([state, state[is_guided]]), times, conditions)
        velocity = velocities[: len(state)]
        velocity[is_guided] += (guidance[is_guided] - 1) * (velocity[is_guided] - velocities[len(state) :])
        return velocity

    weights = torch.tensor(model.latent_weights, device=model.device)
    return solve_flow(compute_velocity, start, weights, config.steps, config.solver, config.eta, langevin_noise)
