"""R-peak detection.

Local maxima of the QRS-band envelope are candidates. One perceptron estimates from each candidate's waveform the
probability that it is a beat; two more revise that probability from the rhythm, height and waveform of the adjacent
beats. ``ecgcore bundle detector`` trains them.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import check_choice
from ecgcore.core.leads import find_lead_index, get_default_lead_names
from ecgcore.core.validation import to_single_ecg, validate_sampling_rate
from ecgcore.signal import _r_peak_kernels as kernels
from ecgcore.signal._numpy_networks import Weights, load_bundled_weights, run_perceptron
from ecgcore.signal.filters import interpolate_missing_samples


class DetectorStage(StrEnum):
    """One of the detector's networks, in order. The value is the prefix of its weights' names."""

    SHAPE = "shape"
    CONTEXT = "context"
    REVIEW = "review"


DETECTOR_STAGES = tuple(DetectorStage)
SEGMENT_S = kernels.SEGMENT_LENGTH // kernels.TRACE_FS
DETECTION_METHODS = ("default", "neurokit")

# All thresholds below are empirical.
# Candidates at or below this after the shape stage are dropped, which shortens the later stages.
_MIN_CANDIDATE_PROBABILITY = 0.004
# A segment at or below this confidence has no beats.
_MIN_CONFIDENCE = 0.55
# Above this confidence, two leads suffice for the heart rate.
_MIN_TWO_LEAD_CONFIDENCE = 0.85
# Leads within this of the highest confidence determine the expected beat count.
_CONFIDENCE_TOLERANCE = 0.1
# Another lead replaces the best lead in a segment only if it scores this much higher.
_LEAD_SWITCH_MARGIN = 0.05
# The same beat peaks at different times in different leads.
_MAX_INTER_LEAD_DELAY_S = 0.1
_MIN_MERGED_RR_S = 0.15
# A lead is flat where it is constant in this many consecutive blocks, which together last _MIN_FLAT_S.
_FLAT_BLOCK_COUNT = 4
_MIN_FLAT_S = 1.0
# An RR interval is long above a multiple of the median, or above a fixed limit if there are too few for a median.
_LONG_RR_RATIO = 1.6
_LONG_RR_S = 2.5
_MIN_RR_COUNT_FOR_MEDIAN = 3
# More missing time than this can contain a QRS complex.
_MAX_MISSING_S = 0.1


@dataclass(frozen=True)
class Beats:
    """The beats of one ECG.

    Attributes
    ----------
    peaks : ndarray of shape (n_beats,)
        Sample indices of the R peaks.
    rr_s : ndarray of shape (n_beats - 1,)
        RR intervals in seconds; NaN for an interval that spans a gap.
    per_lead : list of ndarray
        The R peaks detected in each lead.
    confidence : ndarray of shape (C, n_segments)
        The detector's confidence, from 0 to 1, for each lead and 5 s segment.
    """

    peaks: IntArray
    rr_s: FloatArray
    per_lead: list[IntArray]
    confidence: FloatArray


class Candidates(NamedTuple):
    """The candidates of a trace, in the argument order of `compute_context_features`."""

    positions: IntArray
    heights: FloatArray
    waveforms: FloatArray
    probabilities: FloatArray


def _predict_probabilities(features: FloatArray, weights: Weights, stage: DetectorStage) -> FloatArray:
    # The logistic function, in a form that cannot overflow and does not import scipy.special.
    probabilities: FloatArray = 0.5 + 0.5 * np.tanh(0.5 * run_perceptron(features, weights, stage))
    return probabilities


def classify_candidates(
    trace: FloatArray, weights: Weights, context_stages: tuple[DetectorStage, ...] = DETECTOR_STAGES[1:]
) -> Candidates:
    """Return the candidates of `trace` that pass the shape stage, with their probabilities after `context_stages`."""
    positions, heights, waveforms, shape_features = kernels.find_candidates(trace)
    probabilities = _predict_probabilities(shape_features, weights, DetectorStage.SHAPE)
    is_retained = probabilities > _MIN_CANDIDATE_PROBABILITY
    positions = positions[is_retained]
    heights = heights[is_retained]
    waveforms = waveforms[is_retained]
    probabilities = probabilities[is_retained]
    if len(positions):
        for stage in context_stages:
            features = kernels.compute_context_features(positions, heights, waveforms, probabilities)
            probabilities = _predict_probabilities(features, weights, stage)
    return Candidates(positions, heights, waveforms, probabilities)


def _compute_confidence(probabilities: FloatArray, segment_indices: IntArray, segment_count: int) -> FloatArray:
    """Return sum(p²) / (sum(p) + 0.5) over each segment and its neighbors. It is low if the probabilities p are low."""

    def sum_over_segments(values: FloatArray) -> FloatArray:
        return np.convolve(np.bincount(segment_indices, values, segment_count), [0.5, 1, 0.5])[1:-1]

    return sum_over_segments(probabilities**2) / (sum_over_segments(probabilities) + 0.5)


def _detect_lead_peaks(lead: FloatArray, fs: float, segment_count: int) -> tuple[IntArray, FloatArray]:
    step = fs / kernels.TRACE_FS
    lead = np.ascontiguousarray(interpolate_missing_samples(lead))
    trace = kernels.resample_to_trace(lead, step)
    positions, _, _, probabilities = classify_candidates(trace, load_bundled_weights("detector"))
    segment_indices = np.minimum((positions - kernels.PADDING) // kernels.SEGMENT_LENGTH, segment_count - 1)
    confidence = _compute_confidence(probabilities, segment_indices, segment_count)
    beat_indices = kernels.suppress_non_maxima(positions, probabilities)
    beat_indices = beat_indices[confidence[segment_indices[beat_indices]] > _MIN_CONFIDENCE]
    return kernels.locate_peaks(lead, trace, positions[beat_indices], step), confidence


def _select_segment_leads(lead_peaks: list[IntArray], confidence: FloatArray) -> IntArray:
    """Return, for each segment, the index of the lead whose peaks are used."""
    scores = confidence.copy()
    # A lead that detects only some of the beats can still have a high confidence. Two leads have no majority count.
    if len(lead_peaks) > 2:
        beat_counts = np.array([len(peaks) for peaks in lead_peaks])
        lead_confidence = confidence.mean(1)
        expected_count = np.median(beat_counts[lead_confidence >= lead_confidence.max() - _CONFIDENCE_TOLERANCE])
        scores -= np.abs(beat_counts - expected_count)[:, None] / max(expected_count, 1)
    scores[scores.mean(1).argmax()] += _LEAD_SWITCH_MARGIN
    return np.asarray(scores.argmax(0))


def _merge_lead_peaks(ecg: FloatArray, lead_peaks: list[IntArray], confidence: FloatArray, fs: float) -> IntArray:
    if len(lead_peaks) == 1:
        return lead_peaks[0]
    segment_leads = _select_segment_leads(lead_peaks, confidence)
    segment_length = fs * kernels.SEGMENT_LENGTH / kernels.TRACE_FS
    max_delay = int(_MAX_INTER_LEAD_DELAY_S * fs)

    def get_lead_at(samples: IntArray) -> IntArray:
        return np.asarray(segment_leads[np.clip(samples // segment_length, 0, len(segment_leads) - 1).astype(int)])

    # A beat at a segment boundary is taken from both leads, and then deduplicated.
    selected_peaks = []
    for lead_index in set(segment_leads):
        peaks = lead_peaks[lead_index]
        is_selected = (get_lead_at(peaks - max_delay) == lead_index) | (get_lead_at(peaks + max_delay) == lead_index)
        selected_peaks.append(peaks[is_selected])
    # Where the selected lead has no signal, as in a printout's columns of 2.5 s, the other leads supply the beats.
    all_peaks = np.concatenate(lead_peaks)
    lead_indices = get_lead_at(all_peaks)
    samples = ecg[lead_indices[:, None], (all_peaks[:, None] + [-max_delay, 0, max_delay]).clip(0, ecg.shape[1] - 1)]
    is_unobserved = ~np.isfinite(samples[:, 1]) | (samples == samples[:, :1]).all(1)
    selected_peaks.append(all_peaks[is_unobserved])
    merged_peaks = np.sort(np.concatenate(selected_peaks))
    return np.asarray(merged_peaks[np.diff(merged_peaks, prepend=-fs) > _MIN_MERGED_RR_S * fs])


def find_flat_or_missing_samples(ecg: FloatArray, fs: float) -> BoolArray:
    """Return a ``[C, T]`` mask that is True where a lead is not finite, or is constant for 1 s or more."""
    mask = ~np.isfinite(ecg)
    block_length = max(round(_MIN_FLAT_S * fs / _FLAT_BLOCK_COUNT), 1)
    block_count, remainder = divmod(ecg.shape[1], block_length)
    blocks = ecg[:, : block_count * block_length].reshape(len(ecg), block_count, block_length)
    # Comparing two samples first avoids the full comparison for nearly every block.
    is_constant = blocks[:, :, 0] == blocks[:, :, block_length // 2]
    is_constant[is_constant] = (blocks[is_constant] == blocks[is_constant][:, :1]).all(1)
    if block_count >= _FLAT_BLOCK_COUNT and is_constant.any():
        is_run_start = np.lib.stride_tricks.sliding_window_view(is_constant, _FLAT_BLOCK_COUNT, 1).all(2)
        padded = np.pad(is_run_start, ((0, 0), (_FLAT_BLOCK_COUNT - 1, _FLAT_BLOCK_COUNT - 1)))
        is_flat = np.lib.stride_tricks.sliding_window_view(padded, _FLAT_BLOCK_COUNT, 1).any(2)
        mask |= np.pad(np.repeat(is_flat, block_length, 1), ((0, 0), (0, remainder)), "edge")
    return np.asarray(mask)


def _find_unreadable_samples(is_absent: BoolArray, fs: float, confidence: FloatArray | None) -> BoolArray:
    """Return a mask of the samples at which every lead is absent, or too noisy to detect beats in."""
    if confidence is not None:
        segment_length = int(SEGMENT_S * fs) + 1
        is_absent = is_absent.copy()
        for lead, is_low_confidence in zip(is_absent, confidence <= _MIN_CONFIDENCE, strict=True):
            lead |= np.repeat(is_low_confidence, segment_length).take(np.arange(len(lead)), mode="clip")
    return np.asarray(is_absent.all(0))


def compute_rr_intervals(ecg: FloatArray, peaks: IntArray, fs: float, confidence: FloatArray | None) -> FloatArray:
    """Return the RR intervals in seconds, with NaN for each that spans a gap."""
    rr_s = np.diff(peaks) / fs
    if len(rr_s) == 0:
        return rr_s
    is_flat = find_flat_or_missing_samples(ecg, fs)
    # A noise-free signal is also flat between slow beats, so a run in every lead is a gap only within a long interval.
    long_rr_s = _LONG_RR_S if len(rr_s) < _MIN_RR_COUNT_FOR_MEDIAN else _LONG_RR_RATIO * np.median(rr_s)
    is_long = rr_s > max(long_rr_s, _MIN_FLAT_S)
    if is_long.any():
        is_unreadable = _find_unreadable_samples(is_flat, fs, confidence)
        rr_s[is_long & np.logical_or.reduceat(is_unreadable, peaks)[:-1]] = np.nan
    is_absent = ~np.isfinite(ecg) | (is_flat & ~is_flat.all(0))
    if is_absent.any():
        is_missing = _find_unreadable_samples(is_absent, fs, confidence) & is_absent.any(0)
        rr_s[np.add.reduceat(is_missing.astype(int), peaks)[:-1] > _MAX_MISSING_S * fs] = np.nan
    return rr_s


def _detect_peaks(ecg: FloatArray, fs: float) -> tuple[IntArray, list[IntArray], FloatArray]:
    """Return `Beats.peaks`, `Beats.per_lead` and `Beats.confidence`."""
    segment_count = max(round(ecg.shape[1] / fs * kernels.TRACE_FS / kernels.SEGMENT_LENGTH), 1)
    results = [_detect_lead_peaks(lead, fs, segment_count) for lead in ecg]
    lead_peaks = [peaks for peaks, _ in results]
    confidence = np.array([lead_confidence for _, lead_confidence in results])
    return _merge_lead_peaks(ecg, lead_peaks, confidence, fs), lead_peaks, confidence


def find_beats(ecg: FloatArray, fs: float) -> Beats:
    """Detect the beats of a validated ``[C, T]`` ECG."""
    peaks, lead_peaks, confidence = _detect_peaks(ecg, fs)
    return Beats(peaks, compute_rr_intervals(ecg, peaks, fs, confidence), lead_peaks, confidence)


def select_lead(ecg: FloatArray, lead: int | str | None) -> FloatArray:
    """Return `lead` of a ``[C, T]`` ECG in the standard order as ``[1, T]``, or every lead for None."""
    return ecg if lead is None else ecg[find_lead_index(get_default_lead_names(len(ecg)), lead)][None]


def detect_neurokit_peaks(ecg: FloatArray, fs: float) -> IntArray:
    """Run NeuroKit2's detector on the lead with the highest confidence."""
    import neurokit2

    _, _, confidence = _detect_peaks(ecg, fs)
    lead = interpolate_missing_samples(ecg[confidence.mean(1).argmax()]).astype(float)
    if np.ptp(lead) == 0 or len(lead) < fs:
        return np.array([], int)
    cleaned = neurokit2.ecg_clean(lead, sampling_rate=fs)
    return np.asarray(neurokit2.ecg_findpeaks(cleaned, sampling_rate=fs)["ECG_R_Peaks"], int)


def detect_r_peaks(signal: ArrayLike, fs: float, lead: int | str | None = None, method: str = "default") -> IntArray:
    """Detect the R peaks of one ECG.

    The default method classifies local maxima of the QRS-band envelope with three small neural networks. It does not
    depend on the unit or the polarity of the signal.

    Parameters
    ----------
    signal : array-like of shape (C, T) or (T,)
        One ECG. NaN marks missing samples.
    fs : float
        Sampling rate in Hz.
    lead : int or str, optional
        Index of the lead to use, or its name if `signal` has 12 or 8 leads in the standard order. By default, each
        5 s segment uses the lead with the highest detection confidence.
    method : {"default", "neurokit"}, default "default"
        ``"neurokit"`` runs NeuroKit2's detector on the lead with the highest confidence.

    Returns
    -------
    peaks : ndarray of shape (n_beats,)
        Ascending sample indices of the main deflection of each QRS complex.

    Raises
    ------
    InputError
        If `signal` has the wrong shape, `fs` is out of range, or `lead` or `method` is unknown.

    Examples
    --------
    >>> time_s = np.arange(2500) / 500
    >>> signal = np.exp(-0.5 * ((time_s % 1 - 0.5) / 0.01) ** 2)
    >>> detect_r_peaks(signal, fs=500).tolist()
    [250, 750, 1250, 1750, 2250]
    """
    check_choice("method", method, DETECTION_METHODS)
    ecg = select_lead(to_single_ecg(signal), lead)
    fs = validate_sampling_rate(fs)
    if method == "neurokit":
        return detect_neurokit_peaks(ecg, fs)
    peaks, _, _ = _detect_peaks(ecg, fs)
    return peaks


def find_beats_in_two_leads(ecg: FloatArray, fs: float) -> tuple[FloatArray, Beats] | None:
    """Return leads 1 and C − 2 (II and V5 of 12) and their beats, if that suffices for the heart rate.

    It does not if their beat counts differ, or their confidence is at most 0.85. Up to three leads are all used.
    """
    leads = ecg[[1, len(ecg) - 2]] if len(ecg) > 3 else ecg
    beats = find_beats(leads, fs)
    is_consistent = len({len(peaks) for peaks in beats.per_lead}) == 1
    return (leads, beats) if is_consistent and beats.confidence.min() > _MIN_TWO_LEAD_CONFIDENCE else None


def estimate_median_heart_rate(ecg: FloatArray, fs: float) -> float:
    """Return ecgen's heart rate in bpm, from the median interval between the detected beats of a validated ECG."""
    result = find_beats_in_two_leads(ecg, fs) if len(ecg) > 3 else None
    rr_s = (result[1] if result else find_beats(ecg, fs)).rr_s
    finite_rr_s = rr_s[np.isfinite(rr_s)]
    return float(60 / np.median(finite_rr_s)) if len(finite_rr_s) else np.nan
