"""Trains the network that predicts wave boundaries. The mixture and the augmentation are empirical.

LUDB gives the boundaries in each of 12 leads, and the QT Database those of two leads together. Chapman's cart gives
only the QRS and QT durations. Simulated beats add the rates and intervals that these lack.

So few patients are easily memorized. A first network therefore labels the eight leads of each PTB-XL record, and the
bundled one also learns to find those model-labelled boundaries from fewer leads.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ecgcore.bundle import references, synthetic_signals
from ecgcore.bundle.references import compute_median_boundaries
from ecgcore.bundle.small_networks import save_weights
from ecgcore.bundle.torch_layers import TorchLayers, fit_network
from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.core.progress import Progress, create_stage_progress
from ecgcore.core.recording import Recording
from ecgcore.generation.simulator.dipole import simulate_ecg
from ecgcore.io.recordings import read_recordings
from ecgcore.signal._layers import NumpyLayers
from ecgcore.signal.beat_morphology import align_with_template
from ecgcore.signal.delineation import build_delineator_input, delineate_beats, run_delineator
from ecgcore.signal.filters import resample
from ecgcore.signal.median_beat import BEAT_TIME_MS, compute_median_beat, compute_qrs_amplitudes
from ecgcore.signal.r_peaks import find_beats
from ecgcore.signal.waveforms import WAVEFORM_FS, WINDOW_S, compute_waveform

_TEACHER_STEP_COUNT = 4000
_STEP_COUNT = 12_000
_SIMULATED_ECG_COUNT = 800
_TARGET_STD_MS = 4
_P_WAVE_LOSS_WEIGHT = 0.3
_DURATION_LOSS_SCALES_MS = (10, 25)
_INDEPENDENT_INDICES = [STANDARD_LEADS.index(lead) for lead in INDEPENDENT_LEADS]
_MAX_MATCH_DISTANCE_MS = 150
_LOW_FS = 100
_MAX_TEACHER_UNCERTAINTY_MS = 40
# The number of examples in a batch from LUDB, the QT Database, Chapman, the simulation and PTB-XL, by lead count.
# One lead is mostly from LUDB, the only corpus that marks what a single lead shows.
_ROW_COUNTS = {1: (36, 2, 0, 8, 2), 2: (5, 11, 5, 3, 14), 4: (6, 0, 8, 2, 6), 8: (4, 0, 10, 2, 3)}
_LEAD_COUNT_PROBABILITIES = (0.48, 0.31, 0.05, 0.16)


class _Example(NamedTuple):
    """A median beat or a single beat.

    Attributes
    ----------
    beat : ndarray of shape (C, 232)
    rr_s : float
    boundaries_ms : ndarray of shape (C, 5)
        NaN for a boundary that is absent or unknown.
    has_p_label : bool
        Whether a NaN P onset means that there is no P wave.
    is_exact : bool
        False if only the QRS and QT durations are known, and the boundaries are centered on the R peak.
    """

    beat: FloatArray
    rr_s: float
    boundaries_ms: FloatArray
    has_p_label: bool = True
    is_exact: bool = True


def _iter_aligned_versions(recording: Recording) -> Iterator[tuple[FloatArray, IntArray, IntArray, float]]:
    """Yield the waveform, its peaks, its dominant peaks and its RR interval, at the full and at a low bandwidth."""
    peaks = np.rint(find_beats(recording.signal, recording.fs).peaks * WAVEFORM_FS / recording.fs).astype(int)
    for fs in (recording.fs, recording.fs, _LOW_FS):
        waveform = compute_waveform(resample(recording.signal, recording.fs, fs), fs)
        alignment = align_with_template(waveform, peaks)
        yield waveform, alignment.peaks, alignment.peaks[alignment.is_dominant], np.diff(peaks).mean() / WAVEFORM_FS


def _match_boundaries(boundaries_s: FloatArray, peaks: IntArray) -> FloatArray:
    """Return the boundaries in ms from each of `peaks`, with NaN for a beat that is not annotated."""
    matched_ms = np.full((len(peaks), 5), np.nan)
    for row_s in boundaries_s:
        offsets_ms = 1000 * (row_s - peaks[:, None] / WAVEFORM_FS)
        distances_ms = np.abs(offsets_ms[:, 2:4].mean(1))
        if distances_ms.min() < _MAX_MATCH_DISTANCE_MS:
            matched_ms[distances_ms.argmin()] = offsets_ms[distances_ms.argmin()]
    return matched_ms


def _iter_annotated_examples(header: Path, is_per_lead: bool, rng: np.random.Generator) -> Iterator[_Example]:
    recording = read_recordings(header)[0]
    annotators = recording.lead_names if is_per_lead else ["q1c"] * len(recording.lead_names)
    lead_boundaries_s = [references.read_wave_boundaries(header, name, recording.fs) for name in annotators]
    for waveform, peaks, dominant_peaks, rr_s in _iter_aligned_versions(recording):
        boundaries_ms = np.array([_match_boundaries(lead, peaks) for lead in lead_boundaries_s])
        is_annotated = np.isfinite(boundaries_ms[..., 2]).mean(0) > 0.5
        dominant = np.flatnonzero(is_annotated & np.isin(peaks, dominant_peaks))
        if len(dominant) < 3:
            continue
        medians_ms = np.array([compute_median_boundaries(lead[dominant]) for lead in boundaries_ms])
        for beat_count in (1, 3, 6, 10, 30, 30):
            selected = np.sort(rng.permutation(dominant)[:beat_count])
            yield _Example(compute_median_beat(waveform, peaks[selected]), rr_s, medians_ms, is_per_lead)
        for index in [rng.choice(dominant), *np.setdiff1d(np.flatnonzero(is_annotated), dominant)[:3]]:
            yield _Example(compute_median_beat(waveform, peaks[[index]]), rr_s, boundaries_ms[:, index], is_per_lead)


def _iter_cart_examples() -> Iterator[_Example]:
    measurements = references.read_chapman_measurements()
    for header in references.list_headers("chapman", training=True):
        if header.stem in measurements.index:
            qrs_ms, qt_ms = measurements.loc[header.stem, ["qrs_ms", "qt_ms"]]
            boundaries_ms = np.array([np.nan, np.nan, 0, qrs_ms, qt_ms]) - qrs_ms / 2
            for waveform, _, dominant_peaks, rr_s in _iter_aligned_versions(read_recordings(header)[0]):
                beat = compute_median_beat(waveform, dominant_peaks)
                yield _Example(beat, rr_s, np.tile(boundaries_ms, (len(beat), 1)), has_p_label=False, is_exact=False)


def _iter_simulated_examples(rng: np.random.Generator) -> Iterator[_Example]:
    for _ in range(_SIMULATED_ECG_COUNT):
        heart = synthetic_signals.sample_heart(rng)
        fs = int(rng.choice([_LOW_FS, 500]))
        signal, peak_times_s = simulate_ecg(heart, fs, WINDOW_S, rng)
        onset = -heart.qrs_ms / 2
        p_onset = onset - heart.pr_ms if heart.rhythm.atrial_rhythm == "sinus" else np.nan
        boundaries_ms = [p_onset, np.minimum(p_onset + 100, onset - 10), onset, -onset, onset + heart.qt_ms]
        beat = compute_median_beat(compute_waveform(signal, fs), np.rint(peak_times_s * WAVEFORM_FS).astype(int))
        yield _Example(beat, heart.rhythm.rr_s, np.tile(boundaries_ms, (len(beat), 1)))


def _load_examples(rng: np.random.Generator) -> list[list[_Example]]:
    ludb = references.list_ludb_headers(training=True)
    qtdb = references.list_headers("qtdb", training=True)
    return [
        [example for header in ludb for example in _iter_annotated_examples(header, True, rng)],
        [example for header in qtdb for example in _iter_annotated_examples(header, False, rng)],
        list(_iter_cart_examples()),
        list(_iter_simulated_examples(rng)),
    ]


def _iter_model_labeled_examples(teacher: NumpyLayers) -> Iterator[_Example]:
    for recording, statements in references.iter_ptbxl_records(references.PTBXL_TRAINING_FOLDS):
        waveform = compute_waveform(
            select_leads(recording.signal, recording.lead_names, INDEPENDENT_LEADS), recording.fs
        )
        peaks = references.find_dominant_peaks(waveform)
        if len(peaks) < 2:
            continue
        beat = compute_median_beat(waveform, peaks)
        rr_s = float(np.median(np.diff(peaks)) / WAVEFORM_FS)
        times_ms, uncertainties_ms, p_wave_probabilities = delineate_beats(beat[None], np.array([rr_s]), teacher)
        boundaries_ms = np.where(uncertainties_ms[0] < _MAX_TEACHER_UNCERTAINTY_MS, times_ms[0], np.nan)
        is_fibrillating = "AFIB" in statements
        if is_fibrillating or p_wave_probabilities[0] < 0.5:
            boundaries_ms[:2] = np.nan
        yield _Example(beat, rr_s, np.tile(boundaries_ms, (len(beat), 1)), has_p_label=is_fibrillating)


def _select_leads(example: _Example, lead_count: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Return `lead_count` random leads, and the median of their boundaries."""
    indices = rng.permutation(len(example.beat))[:lead_count]
    if len(example.beat) == len(STANDARD_LEADS) and lead_count == len(INDEPENDENT_LEADS) and rng.random() < 0.7:
        indices = np.array(_INDEPENDENT_INDICES)
    beat = example.beat[indices]
    if lead_count > 1 and rng.random() < 0.3:
        beat = beat / compute_qrs_amplitudes(beat)
        beat = beat + rng.normal(0, 0.4, (lead_count, 1)) * np.roll(beat, 1, 0)
    boundaries_ms = example.boundaries_ms[indices]
    return beat, boundaries_ms[0] if lead_count == 1 else compute_median_boundaries(boundaries_ms)


def _warp_beat(
    beat: FloatArray, boundaries_ms: FloatArray, time_scale: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Scale each wave's duration and amplitude independently, so that no interval predicts another."""
    p_offset = boundaries_ms[1]
    onset, offset = np.where(np.isnan(boundaries_ms[2:4]), [-45, 45], boundaries_ms[2:4])
    p_end = onset - 40 if np.isnan(p_offset) else min(p_offset, onset - 5)
    knots = np.array([-1500, p_end, onset, offset, 1500])
    segment_scales = np.exp(rng.normal([0, 0.15, 0.02, 0], [0.08, 0.5, 0.11, 0.08])) * time_scale
    warped_knots = np.concatenate([[0], np.cumsum(np.diff(knots) * segment_scales)])
    warped_knots += rng.normal(0, 12) - np.interp(0, knots, warped_knots)
    source_ms = np.interp(BEAT_TIME_MS, warped_knots, knots)
    wave_gains = np.exp(rng.normal(0, 0.3, 3))
    gain = np.interp(source_ms, [onset - 20, onset, offset, offset + 60], wave_gains[[0, 1, 1, 2]])
    warped = np.array(
        [np.interp(source_ms, BEAT_TIME_MS, lead - np.interp(onset, BEAT_TIME_MS, lead)) for lead in beat]
    )
    return warped * gain, np.interp(boundaries_ms, knots, warped_knots)


def _compute_loss(sources: list[list[_Example]], layers: TorchLayers, rng: np.random.Generator) -> Tensor:
    lead_count = int(rng.choice(list(_ROW_COUNTS), p=_LEAD_COUNT_PROBABILITIES))
    row_counts = zip(sources, _ROW_COUNTS[lead_count], strict=False)
    examples = [source[index] for source, count in row_counts for index in rng.integers(len(source), size=count)]
    time_scales = np.exp(rng.normal(0, 0.07, len(examples)))
    pairs = [
        _warp_beat(*_select_leads(example, lead_count, rng), time_scale, rng)
        for example, time_scale in zip(examples, time_scales, strict=True)
    ]
    beats, boundaries_ms = (np.array(column) for column in zip(*pairs, strict=True))
    level_shape = (len(beats), lead_count, 1)
    noise = synthetic_signals.sample_noise(len(beats) * lead_count, len(BEAT_TIME_MS), WAVEFORM_FS, rng)
    noise_levels = np.exp(rng.normal(-5.6, 1, level_shape)) * (rng.random((len(beats), 1, 1)) < 0.6)
    trends = rng.normal(0, 0.03, level_shape) * BEAT_TIME_MS / 500
    beats = beats / compute_qrs_amplitudes(beats) + noise.reshape(beats.shape) * noise_levels + trends
    rr_s = np.array([example.rr_s for example in examples]) * time_scales
    logits = run_delineator(layers, torch.from_numpy(build_delineator_input(beats, rr_s)))
    log_probabilities = logits[..., :-1].log_softmax(1)

    is_exact = np.array([example.is_exact for example in examples])
    z_scores = (BEAT_TIME_MS[:, None] - boundaries_ms[:, None]) / _TARGET_STD_MS
    # The Gaussian's samples sum to about 2.
    targets = np.nan_to_num(np.exp(-0.5 * z_scores**2)) / 2 * is_exact[:, None, None]
    boundary_loss = -(log_probabilities * torch.from_numpy(targets).float()).sum(1).mean()

    mean_times_ms = (log_probabilities.exp() * torch.from_numpy(BEAT_TIME_MS[:, None]).float()).sum(1)
    durations_ms = boundaries_ms[:, 3:] - boundaries_ms[:, [2]]
    errors_ms = mean_times_ms[:, 3:] - mean_times_ms[:, [2]] - torch.from_numpy(np.nan_to_num(durations_ms)).float()
    error_weights = torch.from_numpy(np.isfinite(durations_ms) / np.array(_DURATION_LOSS_SCALES_MS)).float()
    duration_loss = (errors_ms.abs() * error_weights).mean()

    has_p_wave = torch.from_numpy(np.isfinite(boundaries_ms[:, 0])).float()
    is_labeled = torch.tensor([example.has_p_label for example in examples]).float().maximum(has_p_wave)
    p_wave_loss = torch.nn.functional.binary_cross_entropy_with_logits(logits[..., -1].mean(1), has_p_wave, is_labeled)
    loss: Tensor = boundary_loss + duration_loss + _P_WAVE_LOSS_WEIGHT * p_wave_loss
    return loss


def build_delineator(output_directory: Path, progress: Progress) -> None:
    """Train the delineator, and save its weights."""
    sources = _load_examples(np.random.default_rng(0))
    compute_loss = partial(_compute_loss, sources)
    teacher = fit_network(
        compute_loss, _TEACHER_STEP_COUNT, 5e-3, 0.15, create_stage_progress(progress, 0, 2), freeze_statistics=True
    )
    sources.append(list(_iter_model_labeled_examples(NumpyLayers(teacher))))
    weights = fit_network(
        compute_loss, _STEP_COUNT, 5e-3, 0.2, create_stage_progress(progress, 1, 2), freeze_statistics=True
    )
    save_weights(output_directory, "delineator", weights, "LUDB, the QT Database, Chapman, PTB-XL and simulated ECGs")
