"""Synthetic noise, for `perturb_signals` and for training the bundled networks."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.signal.filters import apply_low_pass, remove_baseline


class ArtifactKind(StrEnum):
    """A kind of additive noise. The value is its `kind` in `perturb_signals`."""

    MUSCLE_NOISE = "muscle_noise"
    BASELINE_WANDER = "baseline_wander"
    ELECTRODE_MOVEMENT = "electrode_motion"
    MAINS = "mains"
    MAINS_60 = "mains_60"
    WHITE_NOISE = "white_noise"


# Baseline wander is respiration at 15 breaths per minute.
SINUSOID_FREQUENCIES_HZ = {ArtifactKind.BASELINE_WANDER: 0.25, ArtifactKind.MAINS: 50, ArtifactKind.MAINS_60: 60}
# Empirical.
_MUSCLE_LOW_HZ = 15
_MUSCLE_HIGH_HZ = 120
_MOVEMENT_IMPULSES_PER_S = 2
_MOVEMENT_CUTOFF_HZ = 5


def generate_artifacts(
    kind: ArtifactKind, shape: tuple[int, ...], fs: float, rngs: Sequence[np.random.Generator]
) -> FloatArray:
    """Return an artifact of `shape` ``[C, T]`` from each of `rngs`, as ``[N, C, T]`` on an arbitrary scale."""
    time_s = np.arange(shape[1]) / fs
    if kind in SINUSOID_FREQUENCIES_HZ:
        phases = 2 * np.pi * np.array([rng.random((shape[0], 1)) for rng in rngs])
        angles = 2 * np.pi * SINUSOID_FREQUENCIES_HZ[kind] * time_s
        # The angle-sum identity needs one sine per sample instead of one per sample and lead.
        return np.asarray(np.cos(phases) * np.sin(angles) + np.sin(phases) * np.cos(angles))
    white_noise = np.array([rng.standard_normal(shape) for rng in rngs])
    if kind is ArtifactKind.MUSCLE_NOISE:
        high_passed = white_noise - apply_low_pass(white_noise, fs, min(_MUSCLE_LOW_HZ, fs / 5))
        envelope = 1.3 + np.sin(1.7 * time_s)
        return np.asarray(apply_low_pass(high_passed, fs, _MUSCLE_HIGH_HZ) * envelope)
    if kind is ArtifactKind.ELECTRODE_MOVEMENT:
        is_impulse = np.array([rng.random(shape) < _MOVEMENT_IMPULSES_PER_S / fs for rng in rngs])
        impulses = np.where(is_impulse, white_noise, 0)
        return remove_baseline(apply_low_pass(impulses + 0.01 * white_noise, fs, _MOVEMENT_CUTOFF_HZ), fs)
    return white_noise


def generate_artifact(kind: ArtifactKind, shape: tuple[int, ...], fs: float, rng: np.random.Generator) -> FloatArray:
    """Return one artifact of `shape` ``[C, T]``, on an arbitrary scale."""
    return np.asarray(generate_artifacts(kind, shape, fs, [rng])[0])
