"""The morphology of each generated ECG, apart from its rhythm."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.generation.annotations import BOUNDARY_COLUMNS, Patient
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS
from ecgcore.generation.flow.beat_shapes import EPISODE_INTERVAL_CODES, locate_boundaries, shape_beats
from ecgcore.generation.flow.codec import DecodedComponents
from ecgcore.generation.flow.latent_sampling import sample_components
from ecgcore.generation.flow.model import FlowModel
from ecgcore.generation.flow.rhythm_constraints import constrain_heart_rate
from ecgcore.generation.flow.rule_patterns import ST_ELEVATION_CODES
from ecgcore.generation.flow.ventricular_beats import BeatModel, select_ventricular_beat
from ecgcore.generation.random_streams import Stream, create_rng
from ecgcore.generation.rhythm_kinds import LEARNED_KINDS, get_rhythm_kind

RULE_PATTERN_CODES = ST_ELEVATION_CODES | EPISODE_INTERVAL_CODES
"""The morphologies that are built by rule, and that can differ between the ECGs of one patient."""
# At these rates, a template holds a whole beat whose P wave is apart from the preceding T wave.
_SINUS_RATE_RANGE_BPM = (55, 90)
_DEFAULT_SINUS_RATE_BPM = 70


class Morphologies(NamedTuple):
    """The components of each ECG, its dominant template, and the RR interval in seconds that this was shaped for."""

    components: DecodedComponents
    templates: FloatArray
    rr_s: FloatArray


def _to_sinus_rhythm(conditions: GenerationConditions) -> GenerationConditions:
    """Return the conditions of the same patient in sinus rhythm at an ordinary rate."""
    heart_rate = np.nan_to_num(conditions.heart_rate, nan=_DEFAULT_SINUS_RATE_BPM)
    return replace(
        conditions,
        statements=(conditions.statements - RHYTHM_STATEMENTS) | {"SINUS"},
        heart_rate=float(np.clip(heart_rate, *_SINUS_RATE_RANGE_BPM)),
    )


def _get_morphology_conditions(conditions: GenerationConditions, model: FlowModel) -> GenerationConditions:
    """Return the network's conditions. A rhythm that is built by rule has normal beats, unless others are requested."""
    if get_rhythm_kind(conditions.statements) in LEARNED_KINDS:
        return conditions
    has_morphology = conditions.classes is not None or bool(conditions.statements - RHYTHM_STATEMENTS)
    if not has_morphology and "NORM" in model.learned_vocabulary.classes:
        conditions = replace(conditions, classes=frozenset({"NORM"}))
    return _to_sinus_rhythm(conditions)


def _repeat_components(components: DecodedComponents, count: int) -> DecodedComponents:
    """Repeat the components of one ECG."""
    values = {field.name: getattr(components, field.name) for field in fields(components)}
    arrays = {name: np.repeat(value, count, 0) for name, value in values.items() if name != "dynamics"}
    return DecodedComponents(dynamics=components.dynamics * count, **arrays)


def sample_morphologies(
    model: FlowModel,
    conditions: Sequence[GenerationConditions],
    seeds: Sequence[np.random.SeedSequence],
    config: SamplerConfig,
) -> Morphologies:
    """Sample another patient for each ECG."""
    morphology_conditions = [_get_morphology_conditions(item, model) for item in conditions]
    components = sample_components(model, morphology_conditions, [np.random.default_rng(s) for s in seeds], config)
    rr_s = np.array([60 / constrain_heart_rate(*pair) for pair in zip(conditions, components.dynamics, strict=True)])
    return Morphologies(components, shape_beats(components, morphology_conditions, rr_s).dominant, rr_s)


def sample_patient_morphologies(
    model: FlowModel, patient: Patient, conditions: Sequence[GenerationConditions], config: SamplerConfig
) -> Morphologies:
    """Sample `patient` once, and add the `RULE_PATTERN_CODES` of each ECG."""
    sinus_conditions = _to_sinus_rhythm(patient.conditions)
    components = sample_components(model, [sinus_conditions], [np.random.default_rng(patient.seed)], config)
    # Requested intervals apply at the requested rate.
    rr_s = np.array([60 / np.nan_to_num(patient.conditions.heart_rate, nan=sinus_conditions.heart_rate)])
    code_sets = [sinus_conditions.statements | (item.statements & RULE_PATTERN_CODES) for item in conditions]
    template_by_codes = {
        codes: shape_beats(components, [replace(sinus_conditions, statements=codes)], rr_s).dominant[0]
        for codes in set(code_sets)
    }
    templates = np.array([template_by_codes[codes] for codes in code_sets])
    return Morphologies(_repeat_components(components, len(conditions)), templates, rr_s.repeat(len(conditions)))


def _locate_selected_boundaries(templates: FloatArray, rr_s: FloatArray, is_selected: BoolArray) -> FloatArray:
    boundaries_s = np.full((len(templates), len(BOUNDARY_COLUMNS)), np.nan)
    if is_selected.any():
        boundaries_s[is_selected] = locate_boundaries(templates[is_selected], rr_s[is_selected])
    # Rounding to 1 ms removes the delineator's rounding errors, which depend on the batch.
    return boundaries_s.round(3)


def build_dominant_beats(morphologies: Morphologies, needs_boundaries: BoolArray) -> list[BeatModel]:
    """Return each ECG's dominant beat. Its boundaries are NaN unless `needs_boundaries`, since delineation is slow."""
    boundaries_s = _locate_selected_boundaries(morphologies.templates, morphologies.rr_s, needs_boundaries)
    return [BeatModel(*pair) for pair in zip(morphologies.templates, boundaries_s, strict=True)]


def build_ventricular_beats(
    components: DecodedComponents, patient_seeds: Sequence[np.random.SeedSequence], is_needed: BoolArray
) -> list[BeatModel | None]:
    """Return the ventricular beat of each ECG for which it `is_needed`, and None for the others."""
    boundaries_s = _locate_selected_boundaries(components.ectopic_templates, np.ones(len(is_needed)), is_needed)
    beats: list[BeatModel | None] = [None] * len(is_needed)
    for index in np.flatnonzero(is_needed).tolist():
        learned = BeatModel(components.ectopic_templates[index], boundaries_s[index])
        rng = create_rng(patient_seeds[index], Stream.VENTRICULAR_BEAT)
        beats[index] = select_ventricular_beat(learned, components.templates[index], rng)
    return beats
