"""The origin of each beat, from its shape and timing. ``ecgcore bundle morphology`` trains the network."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.signal._layers import Layers, load_bundled_layers, pool_by_attention
from ecgcore.signal.median_beat import (
    Alignment,
    align_beats,
    compute_nanmedian,
    compute_qrs_amplitudes,
    extract_beats,
)
from ecgcore.signal.waveforms import WAVEFORM_FS, smooth_waveform

# From 360 ms before the R peak to 440 ms after it, at 100 Hz.
_BEAT_SAMPLES = slice(24, 184, 2)
# In bigeminy half of the beats are ectopic, so a beat's vote for the template grows with the interval before it.
# Empirical.
_TEMPLATE_VOTE_RR_RANGE = (0.6, 1.1)
_TEMPLATE_VOTE_EXPONENT = 3
# Ventricular beats are oversampled in training. Chosen on nine MIT-BIH training records, with a network that was
# trained without them.
_VENTRICULAR_LOGIT_OFFSET = 2


class Morphology(IntEnum):
    """The origin of a detected beat. The value is the index of the network's output."""

    SUPRAVENTRICULAR = 0
    VENTRICULAR = 1
    PACED = 2
    ARTIFACT = 3


class MorphologyInput(NamedTuple):
    """The network's input, which does not depend on the gain of a lead.

    Attributes
    ----------
    shapes : ndarray of shape (n_beats, n_leads, 80, 4)
        The beat, the template, their difference, and the mean absolute difference of the template's beats.
    context : ndarray of shape (n_beats, 12)
        The adjacent RR intervals and the correlations with the template.
    """

    shapes: Any
    context: Any


def align_with_template(waveform: FloatArray, peaks: IntArray) -> Alignment:
    """Align two or more beats with the most frequent morphology of those that are not premature."""
    intervals = np.diff(peaks)
    relative_intervals = np.concatenate([[1], intervals / intervals.mean()])
    votes = relative_intervals.clip(*_TEMPLATE_VOTE_RR_RANGE) ** _TEMPLATE_VOTE_EXPONENT
    scales = waveform.std(1, keepdims=True)
    return align_beats(waveform / np.where(scales > 0, scales, 1), peaks, WAVEFORM_FS, votes)


def _build_context(peaks: IntArray, alignment: Alignment) -> FloatArray:
    """Return `MorphologyInput.context`. The scales are empirical, and the bundled weights depend on them."""
    intervals_s = np.diff(peaks).clip(1) / WAVEFORM_FS
    log_intervals = np.log(intervals_s / intervals_s.mean())
    padded_intervals = np.concatenate([[0, 0], 3 * log_intervals.clip(-1.2, 1.2), [0]])
    distances = np.sqrt(np.abs(1 - alignment.correlations))
    padded_distances = np.concatenate([[0], distances, [0]])
    context = np.empty((len(peaks), 12), np.float32)
    context[:, 0] = padded_intervals[:-2]
    context[:, 1] = padded_intervals[1:-1]
    context[:, 2] = padded_intervals[2:]
    context[:, 3] = np.log(intervals_s.mean())
    context[:, 4] = 3 * np.sort(np.abs(log_intervals))[len(log_intervals) // 2]
    context[:, 5] = padded_distances[:-2]
    context[:, 6] = 2 * distances
    context[:, 7] = padded_distances[2:]
    context[:, 8] = 2 * distances[alignment.is_dominant].mean()
    context[:, 9] = alignment.is_dominant.mean()
    context[:, 10] = padded_intervals[1:-1][alignment.is_dominant].mean()
    context[:, 11] = 0
    context[[0, -1], 11] = [-1, 1]
    return context


def build_morphology_input(waveform: FloatArray, peaks: IntArray, alignment: Alignment) -> MorphologyInput:
    """Describe the beats that were detected at `peaks` of a ``[C, T]`` waveform."""
    beats = extract_beats(smooth_waveform(waveform), alignment.peaks)
    template = compute_nanmedian(beats[alignment.is_dominant])
    differences = np.nan_to_num(beats - template)[..., _BEAT_SAMPLES]
    differences -= differences.mean(-1, keepdims=True)
    gains = 3 / compute_qrs_amplitudes(template)
    template = template[:, _BEAT_SAMPLES]
    template = template - template.mean(-1, keepdims=True)
    shapes = np.empty((*differences.shape, 4), np.float32)
    shapes[..., 0] = template + differences
    shapes[..., 1] = template
    shapes[..., 2] = differences
    shapes[..., 3] = 2 * np.abs(differences[alignment.is_dominant]).mean(0)
    return MorphologyInput(np.arcsinh(shapes * gains[..., None]), _build_context(peaks, alignment))


def run_morphology_network(layers: Layers, inputs: MorphologyInput) -> Any:
    """Return a logit for each `Morphology`, with shape (n_beats, 4)."""
    beat_count, lead_count, length, channel_count = inputs.shapes.shape
    hidden = layers.convolve(inputs.shapes.reshape(-1, length, channel_count), "stem", 24, 7, stride=2)
    for index, width in enumerate((32, 40, 48)):
        hidden = layers.convolve(hidden, f"down{index}", width, 5, stride=2)
    hidden = layers.convolve(hidden.reshape(beat_count, lead_count, -1), "lead", 64)
    context = layers.convolve(inputs.context[:, None], "context", 32)
    hidden = layers.namespace.concatenate([pool_by_attention(layers, hidden, "attention"), context], -1)
    return layers.project(layers.convolve(hidden, "features", 64), "output", len(Morphology))[:, 0]


def classify_morphology(waveform: FloatArray, peaks: IntArray, alignment: Alignment) -> IntArray:
    """Return the most probable `Morphology` of each beat."""
    inputs = build_morphology_input(waveform, peaks, alignment)
    logits = run_morphology_network(load_bundled_layers("morphology"), inputs)
    logits[:, Morphology.VENTRICULAR] -= _VENTRICULAR_LOGIT_OFFSET
    return np.asarray(logits.argmax(1))
