"""The beat-to-beat variation of a template. The constants are empirical."""

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.decomposition import Dynamics
from ecgcore.generation.flow.noise_model import LEAD_COUNT

_MAX_MODULATION_DEPTH = 0.3
_RESPIRATION_RANGE_HZ = (0.18, 0.36)
# The modulation of two leads has a correlation of 0.75 to the power of their distance on this axis.
_LEAD_POSITIONS = np.array([-9, -4, 0, 1, 2, 3, 4, 5])
_MODULATION_CHOLESKY = np.linalg.cholesky(0.75 ** np.abs(_LEAD_POSITIONS[:, None] - _LEAD_POSITIONS)).astype(np.float32)


def add_beat_variability(
    template: FloatArray, beat_times: FloatArray, dynamics: Dynamics, rng: np.random.Generator
) -> FloatArray:
    """Return one template for each beat, modulated by a respiratory mode and by a random mode.

    Each mode changes the gain of each lead, and mixes in the other leads.
    """
    lead_stds = template.std(1, keepdims=True) + 1e-6
    depths = np.exp([dynamics.log_limb_modulation] * 2 + [dynamics.log_chest_modulation] * 6)
    weights = _MODULATION_CHOLESKY @ rng.standard_normal((2, LEAD_COUNT, 1 + LEAD_COUNT), np.float32)
    gain_changes = 0.7 * weights[..., :1] * template
    crosstalk = 0.25 * lead_stds * (weights[..., 1:] @ (template / lead_stds))
    modes = depths.clip(max=_MAX_MODULATION_DEPTH)[:, None] * (gain_changes + crosstalk)
    respiration = 1.25 * np.sin(2 * np.pi * (rng.uniform(*_RESPIRATION_RANGE_HZ) * beat_times + rng.random()))
    amplitudes = np.column_stack([respiration, 0.5 * rng.standard_normal(len(beat_times))]).astype(np.float32)
    changes = amplitudes @ modes.reshape(2, -1).astype(np.float32)
    return np.asarray(template + changes.reshape(len(beat_times), *template.shape))
