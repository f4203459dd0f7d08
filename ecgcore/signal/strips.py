"""What a strip of one lead shows, and how noisy it is. ``ecgcore bundle strips`` trains the network."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray
from ecgcore.signal._layers import Layers, load_bundled_layers, pool_mean_and_maximum
from ecgcore.signal.waveforms import TRACE_FS

# The R-peak detector misses beats above this rate.
MAX_HEART_RATE = 300
# The unit of the network's SNR output.
SNR_SCALE_DB = 10
# A block of this length has a QRS complex at all rates from 30 bpm.
_AMPLITUDE_BLOCK_LENGTH = 2 * TRACE_FS
# Keeps the scale of a mostly flat strip from falling to its noise level. Empirical.
_MIN_RELATIVE_AMPLITUDE = 0.02


class StripKind(IntEnum):
    """What a strip shows. The value is the index of the network's output."""

    HEARTBEATS = 0
    VENTRICULAR_FIBRILLATION = 1
    TOO_FAST = 2
    ARTIFICIAL = 3
    NOISE = 4


class StripPredictions(NamedTuple):
    """The result of `classify_strips`.

    Attributes
    ----------
    probabilities : ndarray of shape (..., 5)
        The probability of each `StripKind`.
    snr_db : ndarray of shape (...)
        The estimated SNR between 0.5 and about 35 Hz. It saturates at about -15 and 20 dB.
    """

    probabilities: FloatArray
    snr_db: FloatArray


def build_strip_input(traces: FloatArray) -> FloatArray:
    """Return the ``[B, T, 1]`` network input for ``[B, T]`` traces. It does not depend on their gain."""
    block_count = max(traces.shape[1] // _AMPLITUDE_BLOCK_LENGTH, 1)
    blocks = traces[:, : block_count * _AMPLITUDE_BLOCK_LENGTH].reshape(len(traces), block_count, -1)
    ranges = np.sort(np.ptp(blocks, axis=2), axis=1)
    amplitudes = np.maximum(ranges[:, block_count // 2], _MIN_RELATIVE_AMPLITUDE * ranges[:, -1])
    scaled = 4 * traces / np.where(amplitudes > 0, amplitudes, 1)[:, None]
    return np.asarray(np.arcsinh(scaled)[:, :, None], np.float32)


def run_strip_network(layers: Layers, inputs: Any) -> Any:
    """Map ``[B, T, 1]`` to ``[B, 6]``: a logit for each `StripKind`, and the SNR in units of `SNR_SCALE_DB`."""
    hidden = layers.convolve(inputs, "stem", 16, 11, stride=3)
    for index, width in enumerate((24, 32, 48)):
        hidden = layers.convolve(hidden, f"down{index}", width, 5, stride=2)
    for dilation in (1, 2, 4):
        hidden = hidden + layers.convolve(hidden, f"residual{dilation}", 48, 3, dilation=dilation)
    features = layers.convolve(pool_mean_and_maximum(layers, hidden)[:, None], "features", 48)
    return layers.project(features, "output", len(StripKind) + 1)[:, 0]


def classify_strips(traces: FloatArray) -> StripPredictions:
    """Classify each row of ``[..., T]`` at `TRACE_FS`."""
    inputs = build_strip_input(traces.reshape(-1, traces.shape[-1]))
    outputs = run_strip_network(load_bundled_layers("strips"), inputs).reshape(*traces.shape[:-1], -1)
    return StripPredictions(scipy.special.softmax(outputs[..., :-1], -1), SNR_SCALE_DB * outputs[..., -1])
