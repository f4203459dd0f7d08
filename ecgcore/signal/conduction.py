"""Whether P waves keep a steady distance from the QRS complexes. ``ecgcore bundle conduction`` trains the network.

A median beat alone cannot show this: fibrillatory waves and dissociated P waves leave bumps in it, and flutter waves
repeat. The network also reads how well the single beats agree at each time before and after the QRS complex.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.signal._layers import Layers, load_bundled_layers, pool_by_attention
from ecgcore.signal.median_beat import compute_nanmedian, compute_qrs_amplitudes, extract_beats
from ecgcore.signal.waveforms import WAVEFORM_FS

# Two beats agree by chance too often.
MIN_BEAT_COUNT = 3
# The sample at 480 ms after the R peak, where the input ends.
_STOP_INDEX = 192
# Slopes are differences over 30 ms, a third of a P wave.
_SLOPE_LAG = 6


class ConductionInput(NamedTuple):
    """The network's input, which does not depend on the gain of a lead.

    Attributes
    ----------
    shapes : ndarray of shape (n_windows, n_leads, 96, 4)
        At 100 Hz: the median beat, the median slope, the slopes' agreement in sign, and their mean deviation.
    context : ndarray of shape (n_windows, 4)
        The typical RR interval, two measures of its variation, and the beat count.
    """

    shapes: Any
    context: Any


def build_conduction_input(smoothed: FloatArray, peaks: IntArray) -> ConductionInput:
    """Describe the dominant beats of one window, at `peaks` of a smoothed ``[C, T]`` waveform."""
    beats = extract_beats(smoothed, peaks)
    slopes = beats[..., _SLOPE_LAG : _STOP_INDEX + _SLOPE_LAG : 2] - beats[..., :_STOP_INDEX:2]
    median_beat = compute_nanmedian(beats)
    gains = 1 / compute_qrs_amplitudes(median_beat)
    median_beat = median_beat[:, :_STOP_INDEX:2]
    median_slopes = compute_nanmedian(slopes)
    deviations = np.nan_to_num(np.abs(slopes - median_slopes)).mean(0)
    slopes = np.nan_to_num(slopes)
    channels = [
        np.arcsinh(15 * gains * (median_beat - median_beat.mean(1, keepdims=True))) / 2,
        np.arcsinh(50 * gains * median_slopes) / 2,
        slopes.sum(0) / (np.abs(slopes).sum(0) + 0.002 * len(peaks) / gains),
        np.log(gains * deviations + 0.002) / 1.5 + 3,
    ]
    log_intervals = np.log(np.diff(peaks).clip(1) / WAVEFORM_FS)
    changes = np.sort(np.abs(np.diff(log_intervals)))
    variations = np.log(changes[[len(changes) // 4, len(changes) // 2]] + 0.01) + 3
    context = [np.sort(log_intervals)[len(log_intervals) // 2], *variations, np.log(len(peaks) / 10)]
    return ConductionInput(np.stack(channels, -1)[None].astype(np.float32), np.array([context], np.float32))


def run_conduction_network(layers: Layers, inputs: ConductionInput) -> Any:
    """Return the logit of steady conduction in each window."""
    window_count, lead_count, length, channel_count = inputs.shapes.shape
    hidden = layers.convolve(inputs.shapes.reshape(-1, length, channel_count), "stem", 24, 7, stride=2)
    for index, width in enumerate((32, 32, 40)):
        hidden = layers.convolve(hidden, f"down{index}", width, 5, stride=2)
    hidden = layers.convolve(hidden.reshape(window_count, lead_count, -1), "lead", 48)
    features = [
        pool_by_attention(layers, hidden, "attention"),
        hidden.mean(1)[:, None],
        layers.convolve(inputs.context[:, None], "context", 16),
    ]
    hidden = layers.convolve(layers.namespace.concatenate(features, -1), "features", 48)
    return layers.project(hidden, "output", 1)[:, 0, 0]


def estimate_conduction_probability(smoothed: FloatArray, peaks: IntArray) -> float:
    """Return the probability that a P wave precedes each of `peaks` at one distance; NaN for under three beats."""
    if len(peaks) < MIN_BEAT_COUNT:
        return np.nan
    logits = run_conduction_network(load_bundled_layers("conduction"), build_conduction_input(smoothed, peaks))
    return float(scipy.special.expit(logits[0]))
