"""Saturation at a recorder's limit. The thresholds are empirical."""

import numpy as np

from ecgcore.core.array_types import FloatArray

# With a larger fraction of saturated samples, the peaks of most beats are cut off.
MAX_CLIPPED_FRACTION = 0.004
# The peak of a wave stays at its extreme value for less than this.
_MIN_CLIPPING_S = 0.012
# A noise-free baseline can also be an extreme value, so a saturation level must be this fraction of the range away from
# the median.
_MIN_SATURATION_DISTANCE = 0.1


def compute_clipped_fraction(ecg: FloatArray, fs: float) -> FloatArray:
    """Return the fraction of each lead's samples that start a run of 12 ms at its maximum or minimum."""
    run_length = max(round(_MIN_CLIPPING_S * fs), 2)
    maximum = ecg.max(1, keepdims=True)
    minimum = ecg.min(1, keepdims=True)
    median = np.median(ecg[:, ::7], axis=1, keepdims=True)  # Subsampled for speed.
    min_distance = _MIN_SATURATION_DISTANCE * (maximum - minimum)
    is_saturated = (ecg == maximum) & (maximum - median > min_distance)
    is_saturated |= (ecg == minimum) & (median - minimum > min_distance)
    midpoint = run_length // 2
    is_clipped = is_saturated[:, :-run_length] & is_saturated[:, midpoint : midpoint - run_length]
    is_clipped &= is_saturated[:, run_length:]
    return np.asarray(is_clipped.sum(1) / ecg.shape[1])
