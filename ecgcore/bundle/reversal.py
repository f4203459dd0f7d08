"""Trains the network that recognizes swapped electrodes, on simulated swaps. The augmentation is empirical."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ecgcore.bundle import references, synthetic_signals
from ecgcore.bundle.small_networks import save_weights
from ecgcore.bundle.torch_layers import TorchLayers, fit_network
from ecgcore.core.array_types import FloatArray
from ecgcore.core.leads import CHEST_LEADS, INDEPENDENT_LEADS, select_leads
from ecgcore.core.progress import Progress
from ecgcore.generation.simulator.dipole import simulate_ecg
from ecgcore.io.recordings import read_recordings
from ecgcore.quality.reversal import (
    ReversalInput,
    build_reversal_input,
    run_reversal_network,
)
from ecgcore.signal.electrode_swaps import CHEST_REVERSALS, LIMB_REVERSALS, build_reversal_matrix
from ecgcore.signal.median_beat import BEAT_TIME_MS, compute_median_beat
from ecgcore.signal.waveforms import WAVEFORM_FS, WINDOW_S, compute_waveform

_STEP_COUNT = 20_000
_BATCH_SIZE = 96
_SIMULATED_ECG_COUNT = 300
# The default of `cross_entropy`.
_IGNORED_LABEL = -100
_LIMB_PRIOR = np.array([0.45, 0.12, 0.31, 0.12])
# Half of the examples have no chest swap, and adjacent electrodes are swapped most often.
_CHEST_PRIOR = np.array([0.5, *(0.08 if int(name[4]) - int(name[1]) == 1 else 0.01 for name in CHEST_REVERSALS)])


def _iter_ecgs(rng: np.random.Generator) -> Iterator[tuple[FloatArray, float]]:
    recordings = [recording for recording, _ in references.iter_ptbxl_records(references.PTBXL_TRAINING_FOLDS)]
    measured_names = references.read_chapman_measurements().index
    headers = [header for header in references.list_headers("chapman", training=True) if header.stem in measured_names]
    # Chapman is a second device, and the repetition gives it more weight.
    recordings += [read_recordings(header)[0] for header in headers] * 2
    for recording in recordings:
        yield select_leads(recording.signal, recording.lead_names, INDEPENDENT_LEADS), recording.fs
    for _ in range(_SIMULATED_ECG_COUNT):
        yield simulate_ecg(synthetic_signals.sample_heart(rng), WAVEFORM_FS, WINDOW_S, rng)[0], WAVEFORM_FS


def _load_median_beats(rng: np.random.Generator) -> FloatArray:
    beats = []
    for ecg, fs in _iter_ecgs(rng):
        waveform = compute_waveform(ecg, fs)
        if len(peaks := references.find_dominant_peaks(waveform)):
            beats.append(compute_median_beat(waveform, peaks))
    return np.array(beats, np.float32)


def _augment_beats(beats: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Shift and stretch ``[B, 8, T]`` in time, scale each wave and each lead, and add noise."""
    batch_size, lead_count, length = beats.shape
    centers = np.repeat(length / 2 + rng.normal(0, 2.5, (batch_size, 1)), lead_count, 0)
    # A recorder's delay between its channels does not move with a swapped electrode, so it must not reveal one.
    centers += rng.normal(0, 0.1, centers.shape)
    steps = np.repeat(np.exp(rng.normal(0, 0.08, (batch_size, 1))), lead_count, 0)
    rows = beats.reshape(-1, length)
    rows = synthetic_signals.interpolate_rows(rows, np.arange(len(rows)), centers, steps, length)
    noise_levels = np.exp(rng.normal(-4.5, 1.2, (len(rows), 1))) * (rng.random((len(rows), 1)) < 0.2)
    rows += synthetic_signals.sample_noise(len(rows), length, WAVEFORM_FS, rng) * noise_levels * rows.std()
    wave_weights = np.array([np.interp(BEAT_TIME_MS, [-90, -50, 60, 120], row) for row in np.eye(3)[:, [0, 1, 1, 2]]])
    wave_gains = np.exp(rng.normal(0, 0.25, (batch_size, 1, 3))) @ wave_weights
    lead_gains = np.exp(rng.normal(0, 0.06, (batch_size, lead_count, 1)))
    return np.asarray(rows.reshape(beats.shape) * wave_gains * lead_gains, np.float32)


def build_reversal_network(output_directory: Path, progress: Progress) -> None:
    """Train the network, and save its weights."""
    all_beats = _load_median_beats(np.random.default_rng(0))
    limb_matrices = np.array([build_reversal_matrix(name) for name in (None, *LIMB_REVERSALS)])
    chest_matrices = np.array([build_reversal_matrix(name) for name in (None, *CHEST_REVERSALS)])

    def compute_loss(layers: TorchLayers, rng: np.random.Generator) -> Tensor:
        beats = _augment_beats(all_beats[rng.integers(len(all_beats), size=_BATCH_SIZE)], rng)
        limb_labels = rng.choice(len(_LIMB_PRIOR), _BATCH_SIZE, p=_LIMB_PRIOR)
        chest_labels = rng.choice(len(_CHEST_PRIOR), _BATCH_SIZE, p=_CHEST_PRIOR)
        beats = limb_matrices[limb_labels] @ chest_matrices[chest_labels] @ beats
        # An absent or unusable chest lead is zero, and then only the limb electrodes are checked.
        dropout_rates = rng.choice([0, 0.2, 1], (_BATCH_SIZE, 1), p=[0.88, 0.08, 0.04])
        is_dropped = rng.random((_BATCH_SIZE, len(CHEST_LEADS))) < dropout_rates
        beats[:, -len(CHEST_LEADS) :][is_dropped] = 0
        chest_labels[is_dropped.any(1)] = _IGNORED_LABEL
        inputs = build_reversal_input(beats)
        limb_logits, chest_logits = run_reversal_network(layers, ReversalInput(*map(torch.from_numpy, inputs)))
        limb_loss = torch.nn.functional.cross_entropy(limb_logits, torch.from_numpy(limb_labels))
        return limb_loss + torch.nn.functional.cross_entropy(chest_logits, torch.from_numpy(chest_labels))

    weights = fit_network(compute_loss, _STEP_COUNT, 4e-3, 0.3, progress)
    save_weights(output_directory, "reversal", weights, "PTB-XL, Chapman and simulated ECGs")
