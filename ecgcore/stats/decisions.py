"""Applying a decision threshold to probabilities."""

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray

# A threshold with at most this many decimals was typed, or comes from rounded probabilities.
_MAX_TYPED_DECIMAL_COUNT = 6
# Covers the rounding of a probability to float32, and of its logit.
_FLOAT32_TOLERANCE = 1e-6


def apply_threshold(probs: FloatArray, threshold: float | FloatArray) -> BoolArray:
    """Return which of `probs` reach `threshold`. A float32 0.7 is below 0.7, but reaches a threshold typed so."""
    thresholds = np.asarray(threshold, float)
    is_typed = thresholds == thresholds.round(_MAX_TYPED_DECIMAL_COUNT)
    tolerances = _FLOAT32_TOLERANCE * thresholds.clip(0, 0.2)
    return np.asarray(probs >= np.where(is_typed, thresholds - tolerances, thresholds))
