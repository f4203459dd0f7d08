"""Swapped electrodes, recognized from the median beat. ``ecgcore bundle reversal`` trains the network."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray
from ecgcore.core.leads import CHEST_LEADS, INDEPENDENT_LEADS, STANDARD_LEADS, build_lead_matrix
from ecgcore.signal._layers import Layers, load_bundled_layers
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.dominant_beat import DominantBeat
from ecgcore.signal.electrode_swaps import CHEST_REVERSALS, LIMB_REVERSALS
from ecgcore.signal.median_beat import BEAT_TIME_MS, QRS_SAMPLES
from ecgcore.signal.waveforms import smooth_waveform

# From 360 ms before the R peak to 440 ms after it, at 100 Hz.
_BEAT_SAMPLES = slice(24, 184, 2)
_TO_STANDARD_LEADS = build_lead_matrix(INDEPENDENT_LEADS, STANDARD_LEADS)
_CHEST_PAIRS = np.triu_indices(len(CHEST_LEADS), 1)
# Where each of the P wave, the QRS complex and the T wave usually is. Empirical.
_WAVE_RANGES_MS = ((-240, -70), (-70, 70), (100, 400))
# The most probable swap is named if the probability of any swap reaches its value. Chosen on fold 9 of PTB-XL, to flag
# under 1% of unchanged ECGs.
_MIN_PROBABILITIES = {"LA-RA": 0.9, "LA-LL": 0.987, "RA-LL": 0.9} | dict.fromkeys(CHEST_REVERSALS, 0.972)
# With fewer leads, the names I and II can denote the channels of a monitor, whose electrodes are elsewhere.
_MIN_LEAD_COUNT = 6
# The median of ten beats is about 8 dB cleaner than one.
_MIN_SNR_DB = -8
# Real leads exceed both limits many times over. Empirical.
_MIN_RESIDUAL_ENERGY_FRACTION = 0.003
_MIN_SCALE_VARIATION = 0.02


class ReversalInput(NamedTuple):
    """The input of the network, which does not depend on a gain that all leads share.

    Attributes
    ----------
    shapes : ndarray of shape (n_ecgs, 80, 24)
        Each standard lead on two amplitude scales, for the QRS complex and for the P and T waves.
    relations : ndarray of shape (n_ecgs, n_features)
        The distances and the partial correlations between the chest leads.
    """

    shapes: Any
    relations: Any


def _compute_chest_relations(chest: FloatArray) -> FloatArray:
    """Describe the ``[B, 6, T]`` chest leads in one wave. Neighbors are close, and predict each other."""
    chest = chest - chest.mean(-1, keepdims=True)
    covariance = (chest @ chest.swapaxes(1, 2)).astype(float) + 1e-12 * np.eye(len(CHEST_LEADS))
    covariance /= np.trace(covariance, axis1=1, axis2=2)[:, None, None]
    precision = np.linalg.inv(covariance + 1e-4 * np.eye(len(CHEST_LEADS)))
    features = []
    for matrix in (covariance, precision):
        scales = np.sqrt(matrix.diagonal(0, 1, 2))
        correlations = (matrix / scales[:, :, None] / scales[:, None])[:, *_CHEST_PAIRS]
        features += [np.arctanh(0.995 * correlations), np.log(scales / scales.mean(1, keepdims=True) + 1e-2)]
    return np.hstack(features)


def build_reversal_input(beats: FloatArray) -> ReversalInput:
    """Describe ``[B, 8, T]`` median beats of the independent leads. The scales are empirical."""
    beats = smooth_waveform(beats - np.median(beats[..., ::4], axis=-1, keepdims=True))
    leads = _TO_STANDARD_LEADS @ beats
    ranges = np.ptp(leads[..., QRS_SAMPLES], axis=-1, keepdims=True) + 1e-20
    limb_count = len(STANDARD_LEADS) - len(CHEST_LEADS)
    for group in (slice(limb_count), slice(limb_count, None)):
        leads[:, group] /= ranges[:, group].mean(1, keepdims=True)
    samples = leads[..., _BEAT_SAMPLES].swapaxes(1, 2)
    shapes = np.concatenate([2 * samples, np.tanh(10 * samples)], -1)
    waves = [leads[:, limb_count:, slice(*np.searchsorted(BEAT_TIME_MS, bounds))] for bounds in _WAVE_RANGES_MS]
    relations = np.hstack([_compute_chest_relations(wave) for wave in (*waves, leads[:, limb_count:])])
    return ReversalInput(shapes.astype(np.float32), relations.astype(np.float32))


def run_reversal_network(layers: Layers, inputs: ReversalInput) -> tuple[Any, Any]:
    """Return the logits of no swap and each of `LIMB_REVERSALS`, and those of no swap and each of `CHEST_REVERSALS`."""
    hidden = layers.convolve(inputs.shapes, "stem", 64, 5, stride=2)
    hidden = hidden + layers.convolve(hidden, "residual", 64, 3)
    for index in range(3):
        hidden = layers.convolve(hidden, f"down{index}", 64, 5, stride=2)
    shape_features = layers.convolve(hidden.reshape(len(hidden), 1, -1), "shapes", 128)
    relation_features = layers.convolve(inputs.relations[:, None], "relations", 128)
    features = layers.convolve(layers.namespace.concatenate([shape_features, relation_features], -1), "features", 128)
    limb_logits = layers.project(shape_features, "limb", len(LIMB_REVERSALS) + 1)
    chest_logits = layers.project(features, "chest", len(CHEST_REVERSALS) + 1)
    return limb_logits[:, 0], chest_logits[:, 0]


def _select_reversal(logits: FloatArray, reversals: Sequence[str]) -> list[str]:
    probabilities = scipy.special.softmax(logits)[1:]
    reversal = reversals[probabilities.argmax()]
    return [reversal] if probabilities.sum() >= _MIN_PROBABILITIES[reversal] else []


def compute_reversal_logits(beat: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the outputs of `run_reversal_network` for one ``[8, T]`` median beat."""
    limb_logits, chest_logits = run_reversal_network(load_bundled_layers("reversal"), build_reversal_input(beat[None]))
    return limb_logits[0], chest_logits[0]


def _has_physical_leads(analysis: EcgAnalysis, beat: DominantBeat) -> bool:
    """Test that the leads are neither copies of one signal nor scaled separately, which hides their directions."""
    leads = beat.samples[beat.lead_indices]
    energies = np.linalg.eigvalsh((leads @ leads.T).astype(float))
    if energies[:-1].sum() < _MIN_RESIDUAL_ENERGY_FRACTION * energies[-1]:
        return False
    excerpt = analysis.ecg[beat.lead_indices, : analysis.window_slices[0].stop]
    scales = np.array([np.ptp(excerpt, axis=1), excerpt.std(1), np.abs(excerpt).max(1)])
    return not (np.ptp(scales, axis=1) < _MIN_SCALE_VARIATION * scales.mean(1)).any()


def _select_usable_leads(analysis: EcgAnalysis, beat: DominantBeat) -> dict[str, FloatArray]:
    """Return the median beat by lead. A swap can leave a lead small and noisy, so little is required of one."""
    windows = analysis.windows[beat.window_range]
    is_usable = (windows.snr_db.max(0) >= _MIN_SNR_DB) & (np.ptp(beat.samples[:, QRS_SAMPLES], axis=1) > 0)
    return dict(compress(zip(analysis.lead_names, beat.samples, strict=True), is_usable))


def check_electrodes(analysis: EcgAnalysis, beat: DominantBeat | None) -> tuple[list[str], list[str]]:
    """Return the likely swaps, at most one of limb and one of chest electrodes, and notes on what was not checked."""
    names = analysis.lead_names
    if not {"I", "II"} <= set(names) or len(names) < _MIN_LEAD_COUNT:
        return [], []
    usable_leads = _select_usable_leads(analysis, beat) if beat else {}
    if beat is None or not {"I", "II"} <= set(usable_leads):
        return [], ["Swapped electrodes were not checked: the check needs clear beats in leads I and II."]
    if not _has_physical_leads(analysis, beat):
        return [], ["Swapped electrodes were not checked: the leads are scaled separately, or are copies of one."]
    leads = np.array([usable_leads.get(name, np.zeros(len(BEAT_TIME_MS), np.float32)) for name in INDEPENDENT_LEADS])
    limb_logits, chest_logits = compute_reversal_logits(leads)
    reversals = _select_reversal(limb_logits, LIMB_REVERSALS)
    if not set(CHEST_LEADS) <= set(usable_leads):
        return reversals, ["Swapped chest electrodes were not checked: the check needs clear beats in V1 to V6."]
    return reversals + _select_reversal(chest_logits, CHEST_REVERSALS), []
