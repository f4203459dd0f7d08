"""The type of each beat in one block, from its morphology, its timing and the P waves around it."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray, StrArray
from ecgcore.signal.beat_morphology import Morphology, align_with_template, classify_morphology
from ecgcore.signal.blocks import Block
from ecgcore.signal.conduction import MIN_BEAT_COUNT, estimate_conduction_probability
from ecgcore.signal.median_beat import Alignment, align_beats
from ecgcore.signal.pacing import find_paced_beats
from ecgcore.signal.r_peaks import find_flat_or_missing_samples
from ecgcore.signal.standstill import find_p_waves
from ecgcore.signal.waveforms import WAVEFORM_FS

# Chosen on fold 9 of PTB-XL.
MIN_CONDUCTION_PROBABILITY = 0.7
# The other thresholds are empirical.
# More leads do not make the morphology more certain.
_MAX_MORPHOLOGY_LEAD_COUNT = 3
_MIN_SPIKE_FRACTION = 0.3
# A beat is premature if its RR interval is below the first fraction of the median of the nearest nine, or below the
# second fraction of both adjacent intervals.
_PREMATURE_MEDIAN_FRACTION = 0.82
_PREMATURE_NEIGHBOR_FRACTION = 0.87
_REFERENCE_INTERVAL_COUNT = 9
# Without P waves, a rhythm is irregular if the median change between RR intervals exceeds this fraction.
_MAX_REGULAR_RR_CHANGE = 0.04


class BeatType(StrEnum):
    """The type of a detected beat."""

    DOMINANT = "dominant"
    PREMATURE_SUPRAVENTRICULAR = "premature supraventricular"
    VENTRICULAR = "ventricular"
    PACED = "paced"
    ARTIFACT = "artefact"


_TYPES_BY_MORPHOLOGY = np.array([BeatType.DOMINANT, BeatType.VENTRICULAR, BeatType.PACED, BeatType.ARTIFACT], object)


class TypedBeats(NamedTuple):
    """The result of `classify_beats`.

    Attributes
    ----------
    types : ndarray of shape (n_beats,)
        Values of `BeatType`.
    aligned_peaks : ndarray of shape (n_beats,)
        Fractional sample indices at which the beats best match their template.
    is_representative : ndarray of shape (n_beats,)
        Whether a beat has the template's morphology and is not premature, so that the intervals can rest on it.
    conduction_probabilities : ndarray of shape (n_windows,)
        The probability that P waves keep a steady distance from those beats; NaN if there are fewer than three.
    is_fibrillating : ndarray of shape (n_windows,)
        Whether the rhythm is irregular and has no conducted P waves, as in atrial fibrillation.
    """

    types: StrArray
    aligned_peaks: FloatArray
    is_representative: BoolArray
    conduction_probabilities: FloatArray
    is_fibrillating: BoolArray


def compute_reference_intervals(intervals: FloatArray) -> FloatArray:
    """Return the median of the nine intervals around each of the finite `intervals`."""
    return np.asarray(
        scipy.ndimage.median_filter(intervals, min(_REFERENCE_INTERVAL_COUNT, len(intervals)), mode="mirror")
    )


def _find_premature_beats(peaks: IntArray, morphologies: IntArray) -> BoolArray:
    indices = np.flatnonzero(morphologies != Morphology.ARTIFACT)
    is_premature = np.zeros(len(peaks), bool)
    if len(indices) > MIN_BEAT_COUNT:
        intervals = np.diff(peaks[indices]).astype(float)
        # The pause after a ventricular beat, and the interval before one, say nothing about the sinus rate.
        is_normal = np.lib.stride_tricks.sliding_window_view(morphologies[indices] != Morphology.VENTRICULAR, 2).all(1)
        normal_intervals = intervals[is_normal]
        if len(normal_intervals) >= MIN_BEAT_COUNT:
            neighbors = np.pad(normal_intervals, 1, "reflect")
            limits = np.maximum(
                _PREMATURE_MEDIAN_FRACTION * compute_reference_intervals(normal_intervals),
                _PREMATURE_NEIGHBOR_FRACTION * np.minimum(neighbors[:-2], neighbors[2:]),
            )
            is_premature[indices[1:][is_normal]] = normal_intervals < limits
    return np.asarray(is_premature & (morphologies == Morphology.SUPRAVENTRICULAR))


def _select_template_morphology(morphologies: IntArray) -> Morphology:
    """Return the more frequent of supraventricular and paced, or ventricular if fewer than two beats are either."""
    counts = np.bincount(morphologies, minlength=len(Morphology))
    morphology = max(Morphology.SUPRAVENTRICULAR, Morphology.PACED, key=lambda item: counts[item])
    return morphology if counts[morphology] >= 2 else Morphology.VENTRICULAR


def _select_morphology_waveform(block: Block, peaks: IntArray, lead_indices: list[int]) -> FloatArray:
    """Return the best leads among those that have a signal at the most beats."""
    is_absent = find_flat_or_missing_samples(block.ecg[lead_indices], block.fs)
    absent_counts = is_absent[:, peaks - block.start].sum(1)
    return np.asarray(
        block.waveform[np.array(lead_indices)[absent_counts == absent_counts.min()][:_MAX_MORPHOLOGY_LEAD_COUNT]]
    )


def _classify_against_template(waveform: FloatArray, peaks: IntArray) -> tuple[IntArray, Alignment]:
    alignment = align_with_template(waveform, peaks)
    morphologies = classify_morphology(waveform, peaks, alignment)
    is_expected = morphologies == _select_template_morphology(morphologies)
    # If ectopic beats outnumber the others, the first template is one of them.
    if is_expected.any() and is_expected[alignment.is_dominant].mean() < 0.5:
        alignment = align_beats(waveform, peaks, WAVEFORM_FS, is_expected.astype(float))
        morphologies = classify_morphology(waveform, peaks, alignment)
    return morphologies, alignment


def _is_irregular(peaks: IntArray) -> bool:
    changes = np.abs(np.diff(np.log(np.diff(peaks).clip(1))))
    return len(changes) > 0 and bool(np.median(changes) > _MAX_REGULAR_RR_CHANGE)


def classify_beats(block: Block, peaks: IntArray, lead_indices: list[int], has_heartbeats: BoolArray) -> TypedBeats:
    """Type the beats at `peaks` from the leads `lead_indices`, best first.

    A beat in a window without `has_heartbeats`, and a beat that has no other to be compared with, is an artifact.
    """
    window_count = len(block.windows)
    window_indices = np.searchsorted([window.stop for window in block.windows], peaks, "right")
    is_candidate = has_heartbeats[window_indices]
    morphologies = np.full(len(peaks), Morphology.ARTIFACT)
    aligned_indices = block.to_waveform_indices(peaks)
    if is_candidate.sum() >= 2:
        is_candidate[is_candidate] = ~find_p_waves(block.smoothed[lead_indices], aligned_indices[is_candidate])
    is_representative = np.zeros(len(peaks), bool)
    if is_candidate.sum() >= 2:
        waveform = _select_morphology_waveform(block, peaks[is_candidate], lead_indices)
        morphologies[is_candidate], alignment = _classify_against_template(waveform, aligned_indices[is_candidate])
        aligned_indices[is_candidate] = alignment.peaks
        is_representative[is_candidate] = alignment.is_dominant
        has_spike = find_paced_beats(block.ecg[lead_indices], peaks - block.start, block.fs)
        # Sampling misses some spikes, so all beats of a template that often has them are paced.
        if has_spike[is_representative].mean() >= _MIN_SPIKE_FRACTION:
            has_spike |= is_representative
        morphologies[has_spike & (morphologies != Morphology.ARTIFACT)] = Morphology.PACED
        is_representative &= morphologies == _select_template_morphology(morphologies)

    is_premature = _find_premature_beats(peaks, morphologies)
    smoothed = block.smoothed[lead_indices]
    conduction_probabilities = np.full(window_count, np.nan)
    is_fibrillating = np.zeros(window_count, bool)
    for window_index in np.flatnonzero(has_heartbeats):
        is_in_window = is_representative & (window_indices == window_index)
        probability = estimate_conduction_probability(smoothed, aligned_indices[is_in_window & ~is_premature])
        conduction_probabilities[window_index] = probability
        is_fibrillating[window_index] = probability < MIN_CONDUCTION_PROBABILITY and _is_irregular(peaks[is_in_window])
    # In atrial fibrillation no interval is the expected one, so no beat is premature.
    is_premature &= ~is_fibrillating[window_indices]
    types = _TYPES_BY_MORPHOLOGY[morphologies]
    types[is_premature] = BeatType.PREMATURE_SUPRAVENTRICULAR
    is_representative &= ~is_premature
    return TypedBeats(
        types, block.to_samples(aligned_indices), is_representative, conduction_probabilities, is_fibrillating
    )
