"""Trains the network that classifies beats by their origin. The mixture and the augmentation are empirical.

PTB-XL has statements about records, not beats. Its beats are model-labelled: in a record with ventricular premature
complexes, a premature beat that differs from the template in eight leads counts as ventricular.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ecgcore.bundle import references, synthetic_signals
from ecgcore.bundle.small_networks import save_weights
from ecgcore.bundle.torch_layers import TorchLayers, compute_partial_label_loss, fit_network
from ecgcore.core.array_types import Array, BoolArray, FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS, select_leads
from ecgcore.core.progress import Progress
from ecgcore.core.storage import get_data_directory
from ecgcore.generation.simulator.dipole import simulate_ecg
from ecgcore.io.recordings import read_recordings
from ecgcore.signal.beat_morphology import (
    Morphology,
    MorphologyInput,
    align_with_template,
    build_morphology_input,
    run_morphology_network,
)
from ecgcore.signal.filters import resample
from ecgcore.signal.r_peaks import find_beats
from ecgcore.signal.waveforms import WAVEFORM_FS, WINDOW_S, compute_waveform

_STEP_COUNT = 12_000
_BATCH_SIZE = 192
_EXCERPTS_PER_RECORD = 260
_SIMULATED_ECG_COUNT = 1200
# Of an excerpt's beats, at most this many of each label are examples.
_MAX_BEATS_PER_LABEL = 8
_MATCH_TOLERANCE = round(0.15 * WAVEFORM_FS)
# One indicator for each `Morphology` that a beat can have.
_SUPRAVENTRICULAR, _VENTRICULAR, _PACED, _ARTIFACT = np.eye(len(Morphology), dtype=bool)
_LABELS_BY_SYMBOL = {
    **dict.fromkeys("NLRBAaJSejn", _SUPRAVENTRICULAR),
    **dict.fromkeys("VEr", _VENTRICULAR),
    **dict.fromkeys("Q?", ~_ARTIFACT),
    "F": _SUPRAVENTRICULAR | _VENTRICULAR,
    "/": _PACED,
    "f": _SUPRAVENTRICULAR | _PACED,
}


class _Excerpt(NamedTuple):
    """A ``[2, T]`` waveform with the sample index and the possible morphologies of each true beat."""

    waveform: FloatArray
    peaks: IntArray
    labels: BoolArray


def _iter_mitdb_excerpts(rng: np.random.Generator) -> Iterator[_Excerpt]:
    for number in references.MITDB_TRAINING_RECORDS:
        header = get_data_directory() / "mitdb" / f"{number}.hea"
        recording = read_recordings(header)[0]
        waveform = compute_waveform(recording.signal, recording.fs)
        samples, symbols = references.read_beat_symbols(header, recording.signal.shape[1])
        peaks = np.rint(samples * WAVEFORM_FS / recording.fs).astype(int)
        labels = np.array([_LABELS_BY_SYMBOL[symbol] for symbol in symbols])
        is_flutter = references.read_fibrillation_mask(header, recording.signal.shape[1])
        # Half of the excerpts are around a beat that is not normal, if the record has any.
        center_weights = np.where(symbols == symbols[np.argsort(symbols)[len(symbols) // 2]], 0.05, 1)
        for center in rng.choice(peaks, _EXCERPTS_PER_RECORD, p=center_weights / center_weights.sum()):
            length = int(rng.choice([10, 30, 60])) * WAVEFORM_FS
            start = int(np.clip(center - rng.integers(length), 0, waveform.shape[1] - length))
            source_range = np.rint(np.array([start, start + length]) * recording.fs / WAVEFORM_FS).astype(int)
            if not is_flutter[slice(*source_range)].any():
                mixing = np.eye(2) + rng.choice([0, 0.5]) * rng.standard_normal((2, 2))
                yield _Excerpt(mixing @ waveform[:, start : start + length], peaks - start, labels)


def _label_resting_beats(waveform: FloatArray, peaks: IntArray, statements: frozenset[str]) -> BoolArray:
    alignment = align_with_template(waveform, peaks)
    intervals = np.diff(peaks)
    is_premature = np.concatenate([[False], intervals < 0.9 * np.median(intervals).clip(intervals.mean())])
    is_template = alignment.correlations > 0.9
    labels = np.tile(_SUPRAVENTRICULAR | _VENTRICULAR | _PACED, (len(peaks), 1))
    if "PACE" in statements:
        labels[is_template] = _PACED
    elif statements & {"PVC", "PRC(S)", "BIGU", "TRIGU"}:
        labels[is_template] = _SUPRAVENTRICULAR
        if "PVC" in statements and "PAC" not in statements:
            labels[is_premature & (alignment.correlations < 0.7)] = _VENTRICULAR
    else:
        labels[alignment.correlations > 0.8] = _SUPRAVENTRICULAR
    return labels


def _iter_ptbxl_excerpts(rng: np.random.Generator) -> Iterator[_Excerpt]:
    for recording, statements in references.iter_ptbxl_records(references.PTBXL_TRAINING_FOLDS):
        is_rare = bool(statements & {"PVC", "PAC", "PACE", "CLBBB", "CRBBB", "AFLT", "SVTAC", "PSVT", "WPW", "AFIB"})
        if not is_rare and rng.random() < 0.6:
            continue
        waveform = compute_waveform(recording.signal, recording.fs)
        independent_leads = select_leads(waveform, recording.lead_names, INDEPENDENT_LEADS)
        peaks = find_beats(independent_leads, WAVEFORM_FS).peaks
        if len(peaks) > 3:
            labels = _label_resting_beats(independent_leads, peaks, statements)
            for _ in range(10 if "PVC" in statements else 2 if is_rare else 1):
                yield _Excerpt(waveform[rng.choice(len(waveform), 2, replace=False)], peaks, labels)


def _iter_simulated_excerpts(rng: np.random.Generator) -> Iterator[_Excerpt]:
    for _ in range(_SIMULATED_ECG_COUNT):
        heart = synthetic_signals.sample_heart(rng, float(rng.choice([0, 0.2, 0.5])))
        signal, beat_times_s = simulate_ecg(heart, WAVEFORM_FS, WINDOW_S, rng)
        waveform = compute_waveform(signal, WAVEFORM_FS)
        peaks = np.rint(beat_times_s * WAVEFORM_FS).astype(int)
        labels = _label_resting_beats(waveform, peaks, frozenset({"PVC"}))
        yield _Excerpt(waveform[rng.choice(8, 2, replace=False)], peaks, labels)

        beat_times_s = synthetic_signals.sample_gaussian_beat_times(
            synthetic_signals.sample_log_uniform(25, 280, rng), rng
        )
        leads = [
            synthetic_signals.synthesize_gaussian_ecg(beat_times_s, WAVEFORM_FS, WINDOW_S, rng.uniform(0, 0.2), rng)
            for _ in range(2)
        ]
        peaks = np.rint(beat_times_s * WAVEFORM_FS).astype(int)
        yield _Excerpt(
            compute_waveform(np.array(leads), WAVEFORM_FS), peaks, np.tile(_SUPRAVENTRICULAR, (len(peaks), 1))
        )


def _build_examples(excerpt: _Excerpt, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, BoolArray] | None:
    """Change the speed and add noise at random, detect the beats, and return some with their labels."""
    stretched_fs = WAVEFORM_FS + 10 * int(rng.integers(-3, 4))
    waveform = resample(excerpt.waveform, WAVEFORM_FS, stretched_fs)
    true_peaks = excerpt.peaks * stretched_fs / WAVEFORM_FS
    if rng.random() < 0.5:
        noise = synthetic_signals.sample_noise(2, waveform.shape[1], WAVEFORM_FS, rng)
        waveform = waveform + noise * waveform.std(1, keepdims=True) * 10 ** (-rng.uniform(-6, 18, (2, 1)) / 20)
    waveform = waveform.astype(np.float32)
    peaks = find_beats(waveform[: rng.integers(1, 3)], WAVEFORM_FS).peaks
    if len(peaks) < 3:
        return None
    distances = np.abs(peaks[:, None] - true_peaks)
    labels = excerpt.labels[distances.argmin(1)]
    is_matched = (distances.min(1) <= _MATCH_TOLERANCE) & (
        distances.argmin(0)[distances.argmin(1)] == np.arange(len(peaks))
    )
    labels[~is_matched] = _ARTIFACT
    inputs = build_morphology_input(waveform, peaks, align_with_template(waveform[: rng.integers(1, 3)], peaks))
    groups = [rng.permutation(np.flatnonzero(column & (labels.sum(1) < 3))) for column in labels.T]
    indices = np.unique(np.concatenate([group[:_MAX_BEATS_PER_LABEL] for group in groups]))
    return inputs.shapes[indices].astype(np.float16), inputs.context[indices], labels[indices]


def _load_examples(rng: np.random.Generator) -> list[Array]:
    sources = (_iter_mitdb_excerpts(rng), _iter_ptbxl_excerpts(rng), _iter_simulated_excerpts(rng))
    examples = [example for source in sources for excerpt in source if (example := _build_examples(excerpt, rng))]
    return [np.concatenate(column) for column in zip(*examples, strict=True)]


def build_morphology_network(output_directory: Path, progress: Progress) -> None:
    """Train the network, and save its weights."""
    all_shapes, contexts, labels = _load_examples(np.random.default_rng(0))

    def compute_loss(layers: TorchLayers, rng: np.random.Generator) -> Tensor:
        rows = rng.integers(len(labels), size=_BATCH_SIZE)
        shapes = all_shapes[rows, : rng.choice([1, 2, 2])].astype(np.float32)
        shapes[..., :3] *= rng.choice([-1, 1], (*shapes.shape[:2], 1, 1))
        inputs = MorphologyInput(torch.from_numpy(shapes), torch.from_numpy(contexts[rows]))
        return compute_partial_label_loss(run_morphology_network(layers, inputs), labels[rows]).mean()

    weights = fit_network(compute_loss, _STEP_COUNT, 5e-3, 0.2, progress)
    save_weights(
        output_directory, "morphology", weights, "MIT-BIH Arrhythmia and Noise Stress, PTB-XL and simulated ECGs"
    )
