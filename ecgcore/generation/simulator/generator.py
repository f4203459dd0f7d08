"""The ``simulator`` generator, which maps conditions to the parameters of the dipole model. Values are empirical."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.annotations import AnnotatedEcgs, Patient
from ecgcore.generation.base import Generator, SamplerConfig
from ecgcore.generation.conditions import AtrialRhythm, GenerationConditions, Vocabulary
from ecgcore.generation.contradictions import NORMAL_CLASS_CONFLICT, check_conflicts
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.simulator.dipole import Conduction, HeartParameters, simulate_annotated_ecg, simulate_ecg

_DEFAULT_HEART_RATE_RANGE_BPM = (55, 95)
_HEART_RATE_RANGE_BPM_BY_CODE = {"STACH": (105, 140), "SBRAD": (42, 56)}
_LOG_RR_STD = {AtrialRhythm.SINUS: 0.02, AtrialRhythm.FIBRILLATION: 0.22, AtrialRhythm.FLUTTER: 0.002}
_RR_AUTOCORRELATION = 0.5
_ECTOPIC_FRACTION = 0.15
# The PR interval shortens above this heart rate.
_MAX_CONSTANT_PR_RATE_BPM = 100
_AV_BLOCK_EXTRA_PR_MS = 100
_BUNDLE_BLOCK_EXTRA_QRS_MS = 60
_BUNDLE_BLOCK_EXTRA_QTC_MS = 30
_HYPERTROPHY_QRS_GAIN = 2.2
_ISCHEMIA_T_GAIN = -0.8


def _get_conduction(codes: frozenset[str]) -> Conduction:
    if "CLBBB" in codes:
        return Conduction.LEFT_BUNDLE_BLOCK
    if "CRBBB" in codes or ("CD" in codes and "1AVB" not in codes):
        return Conduction.RIGHT_BUNDLE_BLOCK
    return Conduction.NORMAL


def _sample_rhythm(conditions: GenerationConditions, rng: np.random.Generator) -> Rhythm:
    ranges = [limits for code, limits in _HEART_RATE_RANGE_BPM_BY_CODE.items() if code in conditions.statements]
    # Sampled even if unused, so that the other parameters of a seed do not depend on the heart rate being specified.
    default_heart_rate = rng.uniform(*(ranges[0] if ranges else _DEFAULT_HEART_RATE_RANGE_BPM))
    default_heart_rate = float(np.clip(default_heart_rate, *conditions.heart_rate_range))
    return Rhythm(
        heart_rate=default_heart_rate if np.isnan(conditions.heart_rate) else conditions.heart_rate,
        atrial_rhythm=conditions.atrial_rhythm,
        log_rr_std=_LOG_RR_STD[conditions.atrial_rhythm],
        rr_autocorrelation=0 if conditions.atrial_rhythm == AtrialRhythm.FIBRILLATION else _RR_AUTOCORRELATION,
        pvc_fraction=_ECTOPIC_FRACTION if "PVC" in conditions.statements else 0,
        pac_fraction=_ECTOPIC_FRACTION if "PAC" in conditions.statements else 0,
    )


def _sample_heart_parameters(conditions: GenerationConditions, rng: np.random.Generator) -> HeartParameters:
    """Sample a normal heart, and then apply the diagnoses of `conditions`."""
    rhythm = _sample_rhythm(conditions, rng)
    pr_ms = rng.uniform(140, 180) * min(_MAX_CONSTANT_PR_RATE_BPM / rhythm.heart_rate, 1) ** 0.4
    qrs_ms = rng.uniform(80, 100)
    qtc_ms = rng.uniform(390, 430)
    axis_turn_deg = rng.uniform(-25, 25)
    qrs_gain = rng.uniform(0.85, 1.2)
    t_gain = rng.uniform(0.8, 1.3)

    codes = conditions.statements | (conditions.classes or set())
    check_conflicts(codes, {}, [NORMAL_CLASS_CONFLICT])  # Any abnormal class would replace the normal heart.
    conduction = _get_conduction(codes)
    if conduction != Conduction.NORMAL:
        qrs_ms += _BUNDLE_BLOCK_EXTRA_QRS_MS
        qtc_ms += _BUNDLE_BLOCK_EXTRA_QTC_MS
    if "1AVB" in codes:
        pr_ms += _AV_BLOCK_EXTRA_PR_MS
    if codes & {"LVH", "HYP"}:
        qrs_gain *= _HYPERTROPHY_QRS_GAIN
    if codes & {"ISC_", "STTC"}:
        t_gain *= _ISCHEMIA_T_GAIN
    return HeartParameters(rhythm, pr_ms, qrs_ms, qtc_ms, conduction, axis_turn_deg, qrs_gain, t_gain)


class Simulator(Generator):
    """A parametric generator, which needs no weights."""

    family = "simulator"
    name = "simulator"
    condition_fields = ("heart_rate", "rhythm", "labels", "report")
    bandwidth_hz = 150.0
    vocabulary = Vocabulary(
        classes=("NORM", "CD", "HYP", "STTC"),
        statements={"CLBBB": "CD", "CRBBB": "CD", "1AVB": "CD", "LVH": "HYP", "ISC_": "STTC"}
        | dict.fromkeys(("SINUS", "SR", "STACH", "SBRAD", "AFIB", "AFLT", "PVC", "PAC")),
    )

    def generate(
        self, conditions: Sequence[GenerationConditions], seeds: Sequence[np.random.SeedSequence], config: SamplerConfig
    ) -> FloatArray:
        """Simulate ECGs, as `Generator.generate` specifies."""
        ecgs = []
        for ecg_conditions, seed in zip(conditions, seeds, strict=True):
            rng = np.random.default_rng(seed)
            signal, _ = simulate_ecg(_sample_heart_parameters(ecg_conditions, rng), config.fs, config.duration_s, rng)
            ecgs.append(signal)
        return np.array(ecgs)

    def generate_annotated(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        patient: Patient | None = None,
    ) -> AnnotatedEcgs:
        """Simulate ECGs with their beats, as `Generator.generate_annotated` specifies."""
        ecgs = []
        annotations = []
        for ecg_conditions, seed in zip(conditions, seeds, strict=True):
            rng = np.random.default_rng(seed)
            heart = _sample_heart_parameters(ecg_conditions, rng)
            if patient:
                patient_conditions = replace(patient.conditions, heart_rate=heart.rhythm.heart_rate)
                patient_heart = _sample_heart_parameters(patient_conditions, np.random.default_rng(patient.seed))
                heart = replace(patient_heart, rhythm=heart.rhythm)
            signal, table = simulate_annotated_ecg(heart, config.fs, config.duration_s, rng)
            ecgs.append(signal)
            annotations.append(table)
        return AnnotatedEcgs(np.array(ecgs), annotations)
