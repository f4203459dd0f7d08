"""Trains the R-peak detector on annotated ECGs, simulated ECGs and noise, with time stretching and added noise.

The distributions of the simulation and the augmentation are empirical.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy
import torch
from torch import Tensor

from ecgcore.bundle import references
from ecgcore.bundle.references import (
    list_ludb_headers,
    load_recorded_noise,
    read_annotated_beats,
    read_wave_boundaries,
)
from ecgcore.bundle.small_networks import fit_layers, save_weights
from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.numeric import compute_zscores
from ecgcore.core.progress import Progress
from ecgcore.core.storage import get_data_directory
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.simulator.dipole import HeartParameters, simulate_ecg
from ecgcore.io.recordings import read_recordings
from ecgcore.models.training import TrainingConfig
from ecgcore.signal import _r_peak_kernels as kernels
from ecgcore.signal._numpy_networks import Weights, run_perceptron
from ecgcore.signal.filters import resample
from ecgcore.signal.r_peaks import DETECTOR_STAGES, DetectorStage, classify_candidates

# The sampling rate of the MIT-BIH databases.
_FS = 360
# Empirical.
_EXCERPTS_PER_RECORD = 260
_SIMULATED_PAIR_COUNT = 1500
_NOISE_EXAMPLE_COUNT = 1800
_TRAINING_CONFIG = TrainingConfig(epochs=16, lr=8e-3, batch_size=1024, weight_decay=0.02)
# 120 ms in a trace, from a candidate to the annotated beat. Empirical.
_MATCH_TOLERANCE = 12

type Example = tuple[FloatArray, FloatArray]
"""A lead at 360 Hz, and its beats as sample indices."""


def _iter_mitdb_examples(rng: np.random.Generator) -> Iterator[Example]:
    for number in references.MITDB_TRAINING_RECORDS:
        recording, beats = read_annotated_beats(get_data_directory() / "mitdb" / f"{number}.hea")
        for _ in range(_EXCERPTS_PER_RECORD):
            length = int(rng.choice([10, 30, 60]) * _FS)
            start = rng.integers(recording.signal.shape[1] - length)
            angle = rng.uniform(0, np.pi)
            lead_weights = [(1, 0), (1, 0), (0, 1), (np.cos(angle), np.sin(angle))][rng.integers(4)]
            yield np.array(lead_weights) @ recording.signal[:, start : start + length], beats - start


def _iter_ludb_examples() -> Iterator[Example]:
    for header in list_ludb_headers(training=True):
        recording = read_recordings(header)[0]
        for lead, name in zip(resample(recording.signal, recording.fs, _FS), recording.lead_names, strict=True):
            beats = read_wave_boundaries(header, name, recording.fs)[:, 2:4].mean(1) * _FS
            # A long interval indicates a beat with no annotation.
            if len(beats) > 3 and np.diff(beats).max() < 1.7 * np.median(np.diff(beats)):
                # The first and last beats are not annotated.
                start = max(int(1.5 * beats[0] - 0.5 * beats[1]), 0)
                stop = int(1.5 * beats[-1] - 0.5 * beats[-2])
                yield from [(lead[start:stop], beats - start)] * 3


def _simulate_gaussian_beats(rng: np.random.Generator) -> Example:
    """Simulate Gaussian P, R, S and T waves. The T wave may be taller than the R wave."""
    rr_s = 60 / rng.uniform(25, 240)
    time_s = np.arange(10 * _FS) / _FS
    beats = np.arange(rng.uniform(-1, 0) * rr_s, 11, rr_s)
    time_scale = min(np.sqrt(rr_s), 1.1) if rng.random() < 0.7 else min(rr_s / 0.45, 1)
    waves = [
        (-rng.uniform(0.12, 0.22) * time_scale, rng.uniform(0.015, 0.03), rng.uniform(0, 0.25)),
        (0, rng.uniform(0.007, 0.014), 1),
        (rng.uniform(0.02, 0.04), rng.uniform(0.007, 0.012), -rng.uniform(0, 0.5)),
        (rng.uniform(0.2, 0.34) * time_scale, rng.uniform(0.022, 0.055), rng.uniform(-0.6, 2) * min(2 * rr_s, 1)),
    ]
    pulses = [height * np.exp(-0.5 * ((time_s - beats[:, None] - center) / std) ** 2) for center, std, height in waves]
    return np.sum(pulses, (0, 1)), beats * _FS


def _iter_simulated_examples(rng: np.random.Generator) -> Iterator[Example]:
    for _ in range(_SIMULATED_PAIR_COUNT):
        yield _simulate_gaussian_beats(rng)
        atria = str(rng.choice(["sinus", "sinus", "af", "flutter"]))
        conduction = str(rng.choice(["normal", "left", "right"]))
        heart_rate = rng.uniform(28, 220)
        ectopic_fraction = float(rng.choice([0, 0, 0.2]))
        rhythm = Rhythm(heart_rate, atria, 0.22 if atria == "af" else 0.02, 0, ectopic_fraction)
        qrs_ms = rng.uniform(70, 110)
        if conduction != "normal":
            qrs_ms += 50
        heart = HeartParameters(
            rhythm, rng.uniform(120, 280), qrs_ms, conduction=conduction, t_gain=rng.uniform(0.3, 2)
        )
        signal, beats = simulate_ecg(heart, _FS, 10, rng)
        yield signal[rng.integers(8)], beats * _FS


def _sample_noise(length: int, recorded: list[FloatArray], rng: np.random.Generator) -> FloatArray:
    """Return unit-variance noise: an excerpt of one of `recorded`, a sinusoid, or an AR(1) process."""
    kind = rng.integers(8)
    if kind < len(recorded):
        start = rng.integers(recorded[kind].shape[1] - length)
        noise = recorded[kind][rng.integers(2), start : start + length]
        return compute_zscores(noise[:: rng.choice([-1, 1], p=[0.3, 0.7])])
    if kind == 7:
        return compute_zscores(np.sin(2 * np.pi * rng.choice([50, 60, rng.uniform(0.2, 30)]) * np.arange(length) / _FS))
    return compute_zscores(
        scipy.signal.lfilter([1], [1, -rng.choice([0, 0, 0.8, 0.99, 1])], rng.standard_normal(length))
    )


def _augment_example(example: Example, recorded_noise: list[FloatArray], rng: np.random.Generator) -> Example:
    """Add noise and a flat segment at random, and return a time-stretched trace with its beat positions."""
    lead, beats = example
    if len(beats) and rng.random() < 0.55:
        amplitude = np.median(np.ptp(lead[: len(lead) // _FS * _FS].reshape(-1, _FS), axis=1))
        noise = _sample_noise(len(lead), recorded_noise, rng) * amplitude
        noise = noise * np.exp(rng.uniform(np.log(0.02), np.log(0.7)))
        if rng.random() < 0.3:
            noise[: rng.integers(len(lead))] = 0
        lead = lead + rng.choice([-1, 1]) * noise[:: rng.choice([-1, 1], p=[0.15, 0.85])]
    if rng.random() < 0.05:
        start = rng.integers(len(lead))
        stop = start + rng.integers(_FS, 8 * _FS)
        beats = beats[(beats < start) | (beats > stop)]
        lead = lead.copy()
        lead[start:stop] = rng.choice([0, lead[start]])
    step = _FS / kernels.TRACE_FS * np.exp(rng.normal(0.02, 0.13))
    return kernels.resample_to_trace(lead.astype(np.float32), step), beats / step + kernels.PADDING


def _generate_traces(rng: np.random.Generator) -> list[Example]:
    # Electrode motion, which resembles QRS complexes, has triple weight in the noise that is added to ECGs.
    recorded_noise = [load_recorded_noise(kind, training=True) for kind in ("em", "em", "em", "ma", "bw")]
    examples = [*_iter_mitdb_examples(rng), *_iter_ludb_examples(), *_iter_simulated_examples(rng)]
    for _ in range(_NOISE_EXAMPLE_COUNT):
        length = int(rng.choice([4, 10, 30]) * _FS)
        examples.append((_sample_noise(length, recorded_noise[2:], rng), np.empty(0)))
    return [_augment_example(example, recorded_noise, rng) for example in examples]


def _label_candidates(positions: IntArray, beats: FloatArray) -> FloatArray:
    """Return 1 for the nearest candidate within 120 ms of each beat, and 0 for the others."""
    labels = np.zeros(len(positions), np.float32)
    is_in_range = (beats > positions[0] - _MATCH_TOLERANCE) & (beats < positions[-1] + _MATCH_TOLERANCE)
    distances = np.abs(positions[:, None] - beats[is_in_range])
    labels[distances.argmin(0)[distances.min(0) <= _MATCH_TOLERANCE]] = 1
    return labels


def _build_training_set(stage: DetectorStage, earlier_weights: Weights) -> tuple[Tensor, Tensor]:
    stage_index = DETECTOR_STAGES.index(stage)
    features = []
    labels = []
    for trace, beats in _generate_traces(np.random.default_rng(stage_index)):
        if stage is DetectorStage.SHAPE:
            positions, _, _, shape_features = kernels.find_candidates(trace)
            features.append(shape_features)
        else:
            candidates = classify_candidates(trace, earlier_weights, DETECTOR_STAGES[1:stage_index])
            positions = candidates.positions
            if len(positions):
                features.append(kernels.compute_context_features(*candidates))
        if len(positions):
            labels.append(_label_candidates(positions, beats))
    return torch.from_numpy(np.concatenate(features)), torch.from_numpy(np.concatenate(labels))


def _fit_stage(stage: DetectorStage, earlier_weights: Weights, progress: Progress) -> dict[str, FloatArray]:
    features, labels = _build_training_set(stage, earlier_weights)

    def compute_loss(weights: Weights, row_indices: IntArray) -> Tensor:
        logits = run_perceptron(features[row_indices], weights, stage)
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[row_indices])

    width = 64 if stage is DetectorStage.SHAPE else 32
    sizes = {f"{stage}0": (features.shape[1], width), f"{stage}1": (width, width // 2), f"{stage}2": (width // 2, 1)}
    return fit_layers(sizes, compute_loss, len(labels), _TRAINING_CONFIG, progress)


def build_detector(output_directory: Path, progress: Progress) -> None:
    """Train each stage on the output of the earlier stages, and save the weights."""
    weights: dict[str, FloatArray] = {}
    for stage in DETECTOR_STAGES:
        weights |= _fit_stage(stage, weights, progress)
    trained_on = "MIT-BIH Arrhythmia, MIT-BIH Noise Stress, LUDB and simulated ECGs"
    save_weights(output_directory, "detector", weights, trained_on)
