"""The ``flow`` generator: a flow-matching network generates the components of an ECG, which are then synthesized."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.annotations import AnnotatedEcgs, Patient
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.diagnosis_terms import SINUS_CODES
from ecgcore.generation.flow.beat_shapes import has_controls
from ecgcore.generation.flow.conditioning import encode_observations
from ecgcore.generation.flow.episodes import Episode, sample_episode
from ecgcore.generation.flow.inpainting import (
    analyze_observed_beats,
    enforce_observed_samples,
    synthesize_observed_beats,
)
from ecgcore.generation.flow.latent_sampling import sample_components
from ecgcore.generation.flow.model import FlowModel
from ecgcore.generation.flow.patients import (
    build_dominant_beats,
    build_ventricular_beats,
    sample_morphologies,
    sample_patient_morphologies,
)
from ecgcore.generation.flow.synthesis import PatientBeats, add_pacing_spikes, annotate_beats, synthesize_beats
from ecgcore.generation.random_streams import Stream, create_rng
from ecgcore.generation.rhythm import BeatType
from ecgcore.generation.rhythm_kinds import resolve_heart_rate

_REFINED_CODES = frozenset({"SINUS", "AFIB", *SINUS_CODES})


class EcgParts(NamedTuple):
    """The beat trains and the noise of ECGs, of shape (n_ecgs, 8, n_samples) in mV, and the models of their beats."""

    beat_trains: FloatArray
    noise: FloatArray
    patient_beats: list[PatientBeats]
    episodes: list[Episode]


def _get_refinement_strength(conditions: GenerationConditions, patient: Patient | None) -> float:
    """Return 0 for a requested morphology or a rhythm by rule, which the refiner would move toward an ordinary ECG."""
    for item in (conditions, patient.conditions) if patient else (conditions,):
        if item.statements - _REFINED_CODES or has_controls(item):
            return 0
    return conditions.noise_level


class FlowGenerator(FlowModel):
    """A learned generator. The parameters are those of `FlowModel`."""

    def generate(
        self, conditions: Sequence[GenerationConditions], seeds: Sequence[np.random.SeedSequence], config: SamplerConfig
    ) -> FloatArray:
        """Generate ECGs, as `Generator.generate` specifies."""
        return self._generate(conditions, seeds, config, None, is_annotated=False).signals

    def generate_annotated(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        patient: Patient | None = None,
    ) -> AnnotatedEcgs:
        """Generate ECGs with their beats, as `Generator.generate_annotated` specifies."""
        return self._generate(conditions, seeds, config, patient, is_annotated=True)

    def _generate(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        patient: Patient | None,
        *,
        is_annotated: bool,
    ) -> AnnotatedEcgs:
        parts = self.synthesize_parts(conditions, seeds, config, patient, is_annotated=is_annotated)
        strengths = np.array([_get_refinement_strength(item, patient) for item in conditions], np.float32)
        signals = self.refine(parts.beat_trains, parts.noise, strengths, config)
        annotations = []
        for signal, beats, episode in zip(signals, parts.patient_beats, parts.episodes, strict=True):
            add_pacing_spikes(signal, beats, episode, config.fs)
            if is_annotated:
                annotations.append(annotate_beats(beats, episode, config))
        return AnnotatedEcgs(signals, annotations)

    def synthesize_parts(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        patient: Patient | None = None,
        *,
        is_annotated: bool = False,
    ) -> EcgParts:
        """Return the ECGs of `generate_annotated` before `refine`. `is_annotated` locates every wave boundary."""
        conditions = [resolve_heart_rate(item, seed) for item, seed in zip(conditions, seeds, strict=True)]
        if patient is None:
            morphologies = sample_morphologies(self, conditions, seeds, config)
        else:
            morphologies = sample_patient_morphologies(self, patient, conditions, config)
        components = morphologies.components
        episodes = [
            sample_episode(*arguments, patient, config.duration_s)
            for arguments in zip(conditions, components.dynamics, seeds, strict=True)
        ]

        patient_seeds = [patient.seed if patient else seed for seed in seeds]
        needs_boundaries = np.array([is_annotated or episode.has_separate_p_waves for episode in episodes])
        has_ventricular_beats = np.array([BeatType.VENTRICULAR in episode.events.beat_types for episode in episodes])
        dominant_beats = build_dominant_beats(morphologies, needs_boundaries)
        ventricular_beats = build_ventricular_beats(components, patient_seeds, has_ventricular_beats)
        patient_beats = [
            PatientBeats(*arguments, is_shared=patient is not None)
            for arguments in zip(dominant_beats, ventricular_beats, components.dynamics, patient_seeds, strict=True)
        ]
        noise = self.sample_noise(components, [create_rng(seed, Stream.NOISE) for seed in seeds], config)
        noise *= np.array([item.noise_level for item in conditions], np.float32)[:, None, None]
        beat_trains = np.empty_like(noise)
        for index, (beats, episode) in enumerate(zip(patient_beats, episodes, strict=True)):
            beat_trains[index] = synthesize_beats(beats, episode, config)
        return EcgParts(beat_trains, noise, patient_beats, episodes)

    def inpaint(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        observed: FloatArray,
        lead_matrix: FloatArray,
    ) -> FloatArray:
        """Complete ECGs, as `Generator.inpaint` specifies. The observed heart rate replaces that of `conditions`."""
        rngs = [np.random.default_rng(seed) for seed in seeds]
        observed_beats = [
            analyze_observed_beats(self.codec, ecg, lead_matrix, config.fs, rng)
            for ecg, rng in zip(observed, rngs, strict=True)
        ]
        observations = encode_observations(
            self.codec,
            np.vstack([beats.scores_mv for beats in observed_beats]),
            np.array([beats.projection for beats in observed_beats]),
        )
        conditions = [
            replace(item, heart_rate=60 / beats.rr_s) for item, beats in zip(conditions, observed_beats, strict=True)
        ]
        components = sample_components(self, conditions, rngs, config, observations)
        ecgs = self.sample_noise(components, rngs, config)
        for index, beats in enumerate(observed_beats):
            beat_train = synthesize_observed_beats(components.templates[index], beats, config)
            ecgs[index] = enforce_observed_samples(
                beat_train, ecgs[index], observed[index], lead_matrix, self.codec.noise_covariance, config
            )
        return ecgs
