"""The wave boundaries of a beat, from all of its leads. ``ecgcore bundle delineator`` trains the network."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray
from ecgcore.signal._layers import Layers, load_bundled_layers, pool_mean_and_maximum
from ecgcore.signal.median_beat import BEAT_TIME_MS, QRS_SAMPLES, compute_qrs_amplitudes

FIDUCIAL_NAMES = ("p_onset", "p_offset", "qrs_onset", "qrs_offset", "t_offset")
# At 50 Hz, a QRS complex measures up to 30 ms too long. The delineator is trained from 100 Hz.
MIN_DELINEATION_FS = 90

_SAMPLE_PERIOD_MS = BEAT_TIME_MS[1] - BEAT_TIME_MS[0]
_OUTPUT_COUNT = len(FIDUCIAL_NAMES) + 1
# The lower quartile, the median and the upper quartile of a boundary's predicted distribution.
_QUANTILES = np.array([0.25, 0.5, 0.75])
# The medians make the QRS complex 2 ms too short on the training records of LUDB.
_BIAS_CORRECTIONS_MS = np.array([0, 0, -1, 1, 0])
# Bounds the memory of the network's activations.
_MAX_BATCH_LEAD_COUNT = 128


class Delineation(NamedTuple):
    """The result of `delineate_beats`.

    Attributes
    ----------
    times_ms, uncertainties_ms : ndarray of shape (n_beats, 5)
        The median and the interquartile range of the time of each of `FIDUCIAL_NAMES`, relative to the R peak.
    p_wave_probabilities : ndarray of shape (n_beats,)
        The probability that a P wave precedes the QRS complex.
    """

    times_ms: FloatArray
    uncertainties_ms: FloatArray
    p_wave_probabilities: FloatArray


def build_delineator_input(beats: FloatArray, rr_s: FloatArray) -> FloatArray:
    """Return the ``[B, C, T, 6]`` network input for ``[B, C, T]`` beats. It does not depend on a lead's gain or sign.

    The scales are empirical, and the bundled weights depend on them.
    """
    beats = beats - np.sort(beats, -1)[..., [len(BEAT_TIME_MS) // 2]]
    qrs = beats[..., QRS_SAMPLES]
    signs = np.where(qrs.max(-1, keepdims=True) >= -qrs.min(-1, keepdims=True), 1, -1)
    beats = (beats * signs / compute_qrs_amplitudes(beats)).astype(np.float32)
    slopes = np.gradient(beats, axis=-1)
    inputs = np.empty((*beats.shape, 6), np.float32)
    inputs[..., 0] = np.arcsinh(2 * beats)
    inputs[..., 1] = np.tanh(8 * beats)
    inputs[..., 2] = np.arcsinh(6 * slopes)
    inputs[..., 3] = np.tanh(60 * slopes)
    inputs[..., 4] = BEAT_TIME_MS / 400
    inputs[..., 5] = (BEAT_TIME_MS / 500 / rr_s[:, None, None]).clip(-3, 3)
    return inputs


def _double_length(hidden: Any) -> Any:
    return hidden.reshape(len(hidden), 2 * hidden.shape[1], -1)


def run_delineator(layers: Layers, inputs: Any) -> Any:
    """Map ``[B, C, T, 6]`` to ``[B, T, 6]``: the logits of each boundary's time, and those of the P wave's presence."""
    beat_count, lead_count = inputs.shape[:2]

    def pool_leads(hidden: Any) -> Any:
        return pool_mean_and_maximum(layers, hidden.reshape(beat_count, lead_count, *hidden.shape[1:]))

    fine = layers.convolve(inputs.reshape(-1, *inputs.shape[2:]), "stem", 24, 7, stride=2)
    fine = fine + layers.convolve(fine, "lead_fine", 24, 3)
    coarse = layers.convolve(fine, "down", 32, 5, stride=2)
    coarse = coarse + layers.convolve(coarse, "lead_coarse", 32, 3, dilation=3)
    coarse = layers.convolve(pool_leads(coarse), "merge_coarse", 48)
    for dilation in (1, 2, 4, 8, 16):
        coarse = coarse + layers.convolve(coarse, f"coarse{dilation}", 48, 3, dilation=dilation)
    fine = layers.convolve(pool_leads(fine), "merge_fine", 32) + _double_length(layers.convolve(coarse, "up", 64, 3))
    for dilation in (1, 2):
        fine = fine + layers.convolve(fine, f"fine{dilation}", 32, 3, dilation=dilation)
    return _double_length(layers.project(fine, "output", 2 * _OUTPUT_COUNT))


def _compute_quantile_times(probabilities: FloatArray) -> FloatArray:
    """Return the `_QUANTILES` of ``[B, T, 5]`` distributions, with shape (3, B, 5)."""
    cumulative_before = probabilities.cumsum(1) - probabilities
    fractions = (_QUANTILES[:, None, None, None] - cumulative_before) / np.maximum(probabilities, 1e-12)
    return np.asarray(BEAT_TIME_MS[0] + _SAMPLE_PERIOD_MS * (fractions.clip(0, 1).sum(2) - 0.5))


def delineate_beats(beats: FloatArray, rr_s: FloatArray, layers: Layers | None = None) -> Delineation:
    """Delineate finite ``[B, C, T]`` beats on `BEAT_TIME_MS`, by default with the bundled `layers`."""
    layers = layers or load_bundled_layers("delineator")
    batch_size = max(_MAX_BATCH_LEAD_COUNT // beats.shape[1], 1)
    batches = [slice(start, start + batch_size) for start in range(0, len(beats), batch_size)]
    logits = np.vstack([run_delineator(layers, build_delineator_input(beats[rows], rr_s[rows])) for rows in batches])
    lower_ms, median_ms, upper_ms = _compute_quantile_times(scipy.special.softmax(logits[..., :-1], 1))
    return Delineation(
        median_ms + _BIAS_CORRECTIONS_MS, upper_ms - lower_ms, scipy.special.expit(logits[..., -1].mean(1))
    )
