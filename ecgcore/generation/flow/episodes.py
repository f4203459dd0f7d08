"""The rhythm of each generated ECG, apart from its morphology."""

from dataclasses import dataclass, replace

import numpy as np

from ecgcore.core.errors import InputError
from ecgcore.generation.annotations import Patient
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.flow.decomposition import Dynamics
from ecgcore.generation.flow.rhythm_constraints import build_rhythm
from ecgcore.generation.random_streams import Stream, create_rng
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.rhythm_events import RhythmEvents, sample_events
from ecgcore.generation.rhythm_findings import contains_findings
from ecgcore.generation.rhythm_kinds import RhythmKind, get_rhythm_kind

# These describe the PR interval, which only an orderly sinus rhythm has.
_PR_INTERVAL_CODES = frozenset({"1AVB", "LPR", "WPW"})
_MAX_ATTEMPT_COUNT = 500


@dataclass(frozen=True)
class Episode:
    """The rhythm and the noise level of one ECG.

    Attributes
    ----------
    has_separate_p_waves : bool
        Whether the P waves are synthesized apart from the beats, which needs the dominant beat's boundaries.
    has_fibrillatory_noise : bool
        Whether the noise contains fibrillatory waves, as it does if the network was conditioned on AF.
    """

    kind: RhythmKind
    rhythm: Rhythm
    events: RhythmEvents
    noise_level: float
    has_separate_p_waves: bool
    has_fibrillatory_noise: bool
    seed: np.random.SeedSequence


def sample_episode(
    conditions: GenerationConditions,
    dynamics: Dynamics,
    seed: np.random.SeedSequence,
    patient: Patient | None,
    duration_s: float,
) -> Episode:
    """Sample the rhythm of one ECG. That of a `patient` has no ectopic beats but those that `conditions` request."""
    if patient or conditions.statements & _PR_INTERVAL_CODES or np.isfinite(conditions.pr_ms):
        conditions = replace(conditions, statements=conditions.statements | {"SINUS"})
    kind = get_rhythm_kind(conditions.statements)
    rhythm = build_rhythm(conditions, dynamics)
    rng = create_rng(seed, Stream.EVENTS)
    for _ in range(_MAX_ATTEMPT_COUNT):
        patient_rng = create_rng(patient.seed if patient else seed, Stream.CONDUCTION)
        events = sample_events(kind, rhythm, duration_s, patient_rng, rng)
        if contains_findings(events, conditions.statements, duration_s):
            break
    else:
        raise InputError(
            f"The rhythm of {', '.join(sorted(conditions.statements))} does not fit into {duration_s:g} s at "
            f"{rhythm.heart_rate:.0f} bpm. Increase seq_length or heart_rate."
        )
    return Episode(
        kind=kind,
        rhythm=rhythm,
        events=events,
        noise_level=conditions.noise_level,
        has_separate_p_waves=kind != RhythmKind.SINUS or "PAC" in conditions.statements,
        has_fibrillatory_noise=kind == RhythmKind.FIBRILLATION and patient is None,
        seed=seed,
    )
