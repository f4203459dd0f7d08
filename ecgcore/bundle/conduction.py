"""Trains the network that recognizes steady conduction. The mixture and the simulation are empirical.

The corpora have few ECGs with flutter and almost none with a high-grade block. Those rhythms are therefore assembled
from real P waves and real QRS-T complexes, and so are conducted rhythms, so that assembly itself predicts nothing.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from ecgcore.bundle import references, synthetic_signals
from ecgcore.bundle.small_networks import save_weights
from ecgcore.bundle.synthetic_signals import sample_log_uniform
from ecgcore.bundle.torch_layers import TorchLayers, fit_network
from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS, select_leads
from ecgcore.core.progress import Progress
from ecgcore.generation.simulator.dipole import simulate_ecg
from ecgcore.io.recordings import read_recordings
from ecgcore.signal.conduction import MIN_BEAT_COUNT, ConductionInput, build_conduction_input, run_conduction_network
from ecgcore.signal.delineation import delineate_beats
from ecgcore.signal.median_beat import BEAT_TIME_MS, PEAK_INDEX, compute_median_beat
from ecgcore.signal.waveforms import WAVEFORM_FS, WINDOW_S, compute_waveform, smooth_waveform

_STEP_COUNT = 12_000
_ASSEMBLED_COUNT = 24_000
_SIMULATED_COUNT = 1500
_LENGTH = WINDOW_S * WAVEFORM_FS
_LEAD_COUNT = len(INDEPENDENT_LEADS)
_UNCONDUCTED_STATEMENTS = frozenset({"AFIB", "AFLT", "3AVB", "PSVT"})
_SINUS_STATEMENTS = frozenset({"SR", "SBRAD", "STACH", "SARRH"})
_AMBIGUOUS_STATEMENTS = frozenset({"PACE", "2AVB", "SVTAC"})
# A P wave counts as dissociated if its distance from the QRS complexes has at least this standard deviation.
_MIN_DISSOCIATION_STD_S = 0.04

type Example = tuple[FloatArray, FloatArray, bool]
"""The shapes and the context of `ConductionInput`, and whether conduction is steady."""


class _Waves(NamedTuple):
    """The ``[8, T]`` waves of a sinus beat: the P wave from its onset, and the rest on `BEAT_TIME_MS`."""

    p_wave: FloatArray
    ventricular_complex: FloatArray
    qrs_onset_s: float
    rr_s: float


def _iter_real_ecgs() -> Iterator[tuple[FloatArray, bool, int]]:
    """Yield each waveform, whether its conduction is steady, and the number of examples to make of it."""
    for recording, statements in references.iter_ptbxl_records(references.PTBXL_TRAINING_FOLDS):
        is_unconducted = bool(statements & _UNCONDUCTED_STATEMENTS)
        if is_unconducted or (statements & _SINUS_STATEMENTS and not statements & _AMBIGUOUS_STATEMENTS):
            is_rare = bool(statements & {"AFIB", "1AVB", "STACH", "PAC"})
            repeat_count = 30 if statements & {"AFLT", "3AVB", "PSVT"} else 3 if is_rare else 1
            ecg = select_leads(recording.signal, recording.lead_names, INDEPENDENT_LEADS)
            yield compute_waveform(ecg, recording.fs), not is_unconducted, repeat_count
    rhythms = references.read_chapman_measurements()["rhythm"]
    for header in references.list_headers("chapman", training=True):
        if rhythm := rhythms.get(header.stem):
            recording = read_recordings(header)[0]
            ecg = select_leads(recording.signal, recording.lead_names, INDEPENDENT_LEADS)
            # This table abbreviates atrial flutter as AF.
            yield compute_waveform(ecg, recording.fs), rhythm not in ("AFIB", "AF"), 30 if rhythm == "AF" else 3


def _build_example(waveform: FloatArray, peaks: IntArray, is_steady: bool, rng: np.random.Generator) -> Example:
    """Add noise and drop beats at random, and describe the rest."""
    if rng.random() < 0.4:
        noise = synthetic_signals.sample_noise(len(waveform), waveform.shape[1], WAVEFORM_FS, rng)
        snr_db = rng.uniform(6, 26) + rng.normal(0, 4, (len(waveform), 1))
        waveform = waveform + noise * waveform.std(1, keepdims=True) * 10 ** (-snr_db / 20)
    if rng.random() < 0.25:
        beat_count = rng.integers(MIN_BEAT_COUNT, len(peaks) + 1)
        peaks = np.sort(rng.permutation(peaks)[:beat_count]) if rng.random() < 0.5 else peaks[:beat_count]
    inputs = build_conduction_input(smooth_waveform(waveform), peaks + rng.integers(-3, 4))
    return inputs.shapes[0].astype(np.float16), inputs.context[0], is_steady


def _cut_wave(beat: FloatArray, start_ms: float, stop_ms: float) -> tuple[FloatArray, slice]:
    samples = slice(*np.searchsorted(BEAT_TIME_MS, [start_ms, stop_ms]))
    wave = beat[:, samples]
    return wave - np.linspace(wave[:, 0], wave[:, -1], wave.shape[1], axis=1), samples


def _separate_waves(waveform: FloatArray, peaks: IntArray) -> _Waves | None:
    beat = compute_median_beat(waveform, peaks)
    rr_s = float(np.median(np.diff(peaks)) / WAVEFORM_FS)
    p_onset, p_offset, qrs_onset, _, t_offset = delineate_beats(beat[None], np.array([rr_s])).times_ms[0]
    next_p_onset = p_onset + 1000 * rr_s
    if not p_onset + 60 < p_offset < qrs_onset - 20 or t_offset + 60 > next_p_onset:
        return None
    p_wave, _ = _cut_wave(beat, p_onset - 10, p_offset + 15)
    wave, samples = _cut_wave(beat, qrs_onset - 15, next_p_onset - 20)
    ventricular_complex = np.zeros_like(beat)
    ventricular_complex[:, samples] = wave
    return _Waves(p_wave, ventricular_complex, qrs_onset / 1000, rr_s)


def _sample_times(interval_s: float, jitter: float, rng: np.random.Generator) -> FloatArray:
    intervals_s = interval_s * np.exp(rng.normal(0, jitter, int((WINDOW_S + 4) / interval_s)))
    return np.asarray(np.cumsum(intervals_s) - 1 - rng.uniform(1, 2) * interval_s)


def _sample_activations(rng: np.random.Generator) -> tuple[FloatArray, FloatArray, float, bool]:
    """Return the P onsets and the QRS onsets in seconds, the flutter period or 0, and whether conduction is steady."""
    jitter = sample_log_uniform(0.003, 0.04, rng)
    p_times_s = _sample_times(60 / rng.uniform(55, 125), jitter, rng)
    match rng.choice(
        ["sinus", "2:1", "complete", "Wenckebach", "no P", "flutter"], p=[0.42, 0.05, 0.2, 0.05, 0.08, 0.2]
    ):
        case "sinus":
            rr_s = 60 / sample_log_uniform(28, 160, rng)
            p_times_s = _sample_times(rr_s, jitter * min(2 * rr_s**2, 2), rng)
            return p_times_s, p_times_s + rng.uniform(0.1, np.clip(rr_s - 0.36, 0.15, 0.4)), 0, True
        case "2:1":
            return p_times_s, p_times_s[::2] + rng.uniform(0.13, 0.3), 0, True
        case "complete":
            return p_times_s, _sample_times(60 / rng.uniform(26, 75), jitter / 2, rng), 0, False
        case "Wenckebach":
            cycle_indices = (np.arange(len(p_times_s)) + rng.integers(5)) % rng.integers(3, 6)
            delays_s = rng.uniform(0.15, 0.22) + rng.uniform(0.08, 0.13) * np.sqrt((cycle_indices - 1).clip(0))
            return p_times_s, (p_times_s + delays_s)[cycle_indices > 0], 0, False
        case "no P":
            return np.empty(0), _sample_times(60 / sample_log_uniform(32, 210, rng), jitter, rng), 0, False
    period_s = 60 / rng.uniform(215, 340)
    ratios = rng.choice([[2, 2], [2, 2], [3, 3], [4, 4], [4, 4], [2, 4], [2, 3], [3, 4], [4, 6]])
    qrs_times_s = period_s * np.cumsum(rng.choice(ratios, 40)) - 2 + rng.normal(0, 0.003, 40)
    return np.empty(0), qrs_times_s, period_s, False


def _repeat_wave(wave: FloatArray, start_times_s: FloatArray, rng: np.random.Generator) -> FloatArray:
    padded = np.zeros((len(wave), _LENGTH + 2 * wave.shape[1]), np.float32)
    for start in np.rint(start_times_s * WAVEFORM_FS).astype(int) + wave.shape[1]:
        if 0 <= start < _LENGTH + wave.shape[1]:
            padded[:, start : start + wave.shape[1]] += wave * rng.normal(1, 0.04, (len(wave), 1))
    return padded[:, wave.shape[1] : -wave.shape[1]]


def _synthesize_flutter_waves(period_s: float, rng: np.random.Generator) -> FloatArray:
    harmonics = np.arange(1, 6)[:, None]
    phases = 2 * np.pi * (harmonics * np.arange(_LENGTH) / WAVEFORM_FS / period_s + rng.random((3, 5, 1)))
    sources = (np.sin(phases) * rng.uniform(0.3, 1, (3, 5, 1)) * harmonics ** -rng.uniform(0.5, 2)).sum(1)
    return np.asarray(sample_log_uniform(0.012, 0.06, rng) * rng.standard_normal((_LEAD_COUNT, 3)) @ sources)


def _iter_assembled_examples(library: list[_Waves], rng: np.random.Generator) -> Iterator[Example]:
    for _ in range(_ASSEMBLED_COUNT):
        atrial, ventricular = (library[index] for index in rng.integers(len(library), size=2))
        p_times_s, qrs_times_s, flutter_period_s, is_steady = _sample_activations(rng)
        qrs_times_s = qrs_times_s[(qrs_times_s > -1) & (qrs_times_s < WINDOW_S + 1)]
        peak_times_s = qrs_times_s - ventricular.qrs_onset_s
        peaks = np.rint(peak_times_s * WAVEFORM_FS).astype(int)
        peaks = peaks[(peaks >= 0) & (peaks < _LENGTH)]
        if len(p_times_s) and not is_steady:
            previous_p_times_s = p_times_s[np.searchsorted(p_times_s, qrs_times_s) - 1]
            if np.std((qrs_times_s - previous_p_times_s)[qrs_times_s > 0]) < _MIN_DISSOCIATION_STD_S:
                continue
        # The QT interval follows the cube root of the RR interval.
        t_scale = min((np.diff(qrs_times_s).mean() / ventricular.rr_s) ** (1 / 3), 1.2)
        source_ms = np.interp(BEAT_TIME_MS, [-480, 60, 60 + 1000 * t_scale], [-480, 60, 1060])
        complex_ = np.array([np.interp(source_ms, BEAT_TIME_MS, lead) for lead in ventricular.ventricular_complex])
        waveform = _repeat_wave(complex_, peak_times_s - PEAK_INDEX / WAVEFORM_FS, rng)
        waveform = waveform + _repeat_wave(atrial.p_wave * sample_log_uniform(0.7, 1.5, rng), p_times_s, rng)
        if flutter_period_s:
            waveform += _synthesize_flutter_waves(flutter_period_s, rng)
        waveform += synthetic_signals.sample_noise(_LEAD_COUNT, _LENGTH, WAVEFORM_FS, rng) * sample_log_uniform(
            0.002, 0.02, rng
        )
        if len(peaks) >= MIN_BEAT_COUNT:
            yield _build_example(scipy.signal.detrend(waveform, type="constant"), peaks, is_steady, rng)


def _iter_simulated_examples(rng: np.random.Generator) -> Iterator[Example]:
    for _ in range(_SIMULATED_COUNT):
        heart = synthetic_signals.sample_heart(rng)
        ecgs = [(*simulate_ecg(heart, WAVEFORM_FS, WINDOW_S, rng), heart.rhythm.atrial_rhythm == "sinus")]
        times_s = synthetic_signals.sample_gaussian_beat_times(sample_log_uniform(28, 170, rng), rng)
        p_height = rng.uniform(0.05, 0.25) if rng.random() < 0.7 else 0
        leads = [
            synthetic_signals.synthesize_gaussian_ecg(times_s, WAVEFORM_FS, WINDOW_S, p_height, rng)
            for _ in range(_LEAD_COUNT)
        ]
        ecgs.append((np.array(leads), times_s[times_s < WINDOW_S], p_height > 0))
        for ecg, peak_times_s, is_steady in ecgs:
            peaks = np.rint(peak_times_s * WAVEFORM_FS).astype(int)
            if len(peaks) >= MIN_BEAT_COUNT:
                yield _build_example(compute_waveform(ecg, WAVEFORM_FS), peaks, is_steady, rng)


def _load_examples(rng: np.random.Generator) -> list[list[FloatArray]]:
    """Return the shapes, contexts and labels of the real examples, and those of the synthetic ones."""
    real_examples = []
    library = []
    for waveform, is_steady, repeat_count in _iter_real_ecgs():
        peaks = references.find_dominant_peaks(waveform)
        if len(peaks) >= MIN_BEAT_COUNT:
            real_examples += [_build_example(waveform, peaks, is_steady, rng) for _ in range(repeat_count)]
            if is_steady and (waves := _separate_waves(waveform, peaks)):
                library.append(waves)
    synthetic_examples = [*_iter_assembled_examples(library, rng), *_iter_simulated_examples(rng)]
    return [[np.array(column) for column in zip(*group, strict=True)] for group in (real_examples, synthetic_examples)]


def build_conduction_network(output_directory: Path, progress: Progress) -> None:
    """Train the network, and save its weights."""
    groups = _load_examples(np.random.default_rng(0))

    def compute_loss(layers: TorchLayers, rng: np.random.Generator) -> Tensor:
        lead_count = int(rng.choice([1, 1, 2, 4, _LEAD_COUNT]))
        row_count = 24 + 64 // lead_count
        rows = [rng.integers(len(labels), size=row_count) for _, _, labels in groups]
        shapes, contexts, labels = (
            np.concatenate([column[indices] for column, indices in zip(columns, rows, strict=True)])
            for columns in zip(*groups, strict=True)
        )
        lead_indices = rng.random((len(shapes), _LEAD_COUNT)).argsort(1)[:, :lead_count]
        shapes = shapes[np.arange(len(shapes))[:, None], lead_indices].astype(np.float32)
        shapes[..., :3] *= rng.choice([-1, 1], (len(shapes), lead_count, 1, 1))
        logits = run_conduction_network(layers, ConductionInput(torch.from_numpy(shapes), torch.from_numpy(contexts)))
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(labels).float())

    weights = fit_network(compute_loss, _STEP_COUNT, 5e-3, 0.2, progress, freeze_statistics=True)
    save_weights(output_directory, "conduction", weights, "PTB-XL, Chapman and simulated ECGs")
