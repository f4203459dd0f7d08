"""Trains the network that says what a strip of one lead shows. The mixture and the augmentation are empirical."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from ecgcore.bundle import references, synthetic_signals
from ecgcore.bundle.small_networks import save_weights
from ecgcore.bundle.synthetic_signals import interpolate_rows, sample_log_uniform, sample_noise
from ecgcore.bundle.torch_layers import TorchLayers, compute_partial_label_loss, fit_network
from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.numeric import compute_zscores, find_true_runs
from ecgcore.core.progress import Progress
from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.loading import open_corpus
from ecgcore.generation.simulator.dipole import simulate_ecg
from ecgcore.io.recordings import read_recordings
from ecgcore.signal.r_peaks import estimate_median_heart_rate
from ecgcore.signal.strips import MAX_HEART_RATE, SNR_SCALE_DB, StripKind, build_strip_input, run_strip_network
from ecgcore.signal.waveforms import TRACE_FS, WAVEFORM_FS, WINDOW_S, compute_waveform, smooth_waveform

_STEP_COUNT = 18_000
_STRIP_LENGTH = WINDOW_S * WAVEFORM_FS
_SYNTHETIC_FS = 500
_SYNTHETIC_COUNT = 3000
_SNR_RANGE_DB = (-15, 20)
# A signal with added noise counts as noise below the first SNR, and keeps its kind above the second.
_AMBIGUOUS_SNR_RANGE_DB = (-8, -2)
_SNR_LOSS_WEIGHT = 1.5
# Speed defines two of the kinds, and the few patients with fibrillation must stand for many.
_LOG_SPEED_STDS = {StripKind.TOO_FAST: 0.02, StripKind.ARTIFICIAL: 0.02, StripKind.VENTRICULAR_FIBRILLATION: 0.15}


class _Source(NamedTuple):
    """Strips of one origin.

    Attributes
    ----------
    strips : ndarray of shape (n_strips, 2000)
        Smoothed waveforms.
    kinds : tuple of StripKind
        What a strip can show before noise is added.
    row_count : int
        The number of strips in each batch.
    max_known_snr_db : float
        Up to this SNR, the added noise is far stronger than the strips' own.
    """

    strips: FloatArray
    kinds: tuple[StripKind, ...]
    row_count: int
    max_known_snr_db: float = -np.inf


def _cut_strips(signals: Iterable[tuple[FloatArray, float]], hop_s: int = WINDOW_S) -> FloatArray:
    """Filter each signal at its sampling rate, and return the 10 s strips of every lead that is not flat."""
    strips = []
    for signal, fs in signals:
        waveform = smooth_waveform(compute_waveform(np.atleast_2d(signal), fs))
        for start in range(0, waveform.shape[1] - _STRIP_LENGTH + 1, hop_s * WAVEFORM_FS):
            strips += [strip for strip in waveform[:, start : start + _STRIP_LENGTH] if strip.std() > 1e-4]
    return compute_zscores(np.array(strips))


def _iter_episodes(headers: Iterable[Path], *, is_fibrillation: bool) -> Iterator[tuple[FloatArray, float]]:
    for header in headers:
        recording = read_recordings(header)[0]
        mask = references.read_fibrillation_mask(header, recording.signal.shape[1])
        for start, stop in find_true_runs(mask == is_fibrillation):
            if stop - start > WINDOW_S * recording.fs:
                yield recording.signal[:, start:stop], recording.fs


def _synthesize_gaussian_strip(low_bpm: float, high_bpm: float, rng: np.random.Generator) -> FloatArray:
    beat_times_s = synthetic_signals.sample_gaussian_beat_times(sample_log_uniform(low_bpm, high_bpm, rng), rng)
    p_height = rng.uniform(0.03, 0.25) if rng.random() < 0.7 else 0
    return synthetic_signals.synthesize_gaussian_ecg(beat_times_s, _SYNTHETIC_FS, WINDOW_S, p_height, rng)


def _synthesize_flutter(rng: np.random.Generator) -> FloatArray:
    frequency_hz = rng.uniform(*synthetic_signals.FLUTTER_RANGE_HZ)
    drift = np.cumsum(rng.normal(0, rng.choice([0, 0.003, 0.01]), WINDOW_S * _SYNTHETIC_FS))
    phase = 2 * np.pi * (frequency_hz * np.arange(len(drift)) / _SYNTHETIC_FS + rng.random()) + drift
    harmonic = rng.choice([0, rng.uniform(0, 0.35)]) * np.sin(2 * phase + rng.uniform(0, 2 * np.pi))
    return np.asarray((np.sin(phase) + harmonic) * np.exp(rng.uniform(0, 0.4) * np.sin(3 * drift)))


def _synthesize_fibrillation(rng: np.random.Generator) -> FloatArray:
    """Return narrow-band noise with a second harmonic: waves whose amplitude and phase drift."""
    time_s = np.arange(WINDOW_S * _SYNTHETIC_FS) / _SYNTHETIC_FS
    frequencies_hz = rng.normal(rng.uniform(3.2, 7), rng.uniform(0.2, 0.7), (24, 1))
    analytic = np.exp(2j * np.pi * (frequencies_hz * time_s + rng.random((24, 1)))).sum(0)
    harmonic = rng.uniform(0, 0.4) * np.exp(2j * np.pi * rng.random()) * analytic**2 / np.abs(analytic)
    return np.asarray((analytic + harmonic).real)


def _cut_synthetic_strips(synthesize: Callable[[], FloatArray]) -> FloatArray:
    return _cut_strips((synthesize(), _SYNTHETIC_FS) for _ in range(_SYNTHETIC_COUNT))


def _iter_accelerated_ecgs(rng: np.random.Generator) -> Iterator[tuple[FloatArray, float]]:
    """Yield Holter excerpts with a sampling rate that makes their heart rate exceed `MAX_HEART_RATE`."""
    for number in references.MITDB_TRAINING_RECORDS:
        recording = read_recordings(get_data_directory() / "mitdb" / f"{number}.hea")[0]
        for excerpt in np.array_split(recording.signal, 12, axis=1):
            speedup = rng.uniform(1.1 * MAX_HEART_RATE, 750) / estimate_median_heart_rate(excerpt, recording.fs)
            yield excerpt, 50 * round(speedup * recording.fs / 50)


def _load_sources(rng: np.random.Generator) -> list[_Source]:
    heartbeats = (StripKind.HEARTBEATS,)
    possibly_noisy = (StripKind.HEARTBEATS, StripKind.NOISE)
    fibrillation = (StripKind.VENTRICULAR_FIBRILLATION,)
    common = []
    rare = []
    for recording, statements in references.iter_ptbxl_records(references.PTBXL_TRAINING_FOLDS):
        if statements & {"AFLT", "SVTAC", "PSVT", "BIGU", "PACE", "3AVB", "CLBBB", "STACH", "AFIB"}:
            rare.append((recording.signal, recording.fs))
        common.append((recording.signal[rng.choice(12, 4, replace=False)], recording.fs))
    mitdb = [get_data_directory() / "mitdb" / f"{number}.hea" for number in references.MITDB_TRAINING_RECORDS]
    cudb = references.list_headers("cudb", training=True)
    cinc2011 = (read_recordings(header)[0] for header in references.list_headers("cinc2011", training=True))
    handheld = open_corpus("af-classification")
    is_noisy = np.asarray(handheld.labels) == handheld.classes.index("Noisy")
    is_training = np.arange(len(is_noisy)) % 2 == 0

    def cut_handheld_strips(mask: BoolArray) -> FloatArray:
        recordings = (source.read()[0] for source in handheld.select_records(np.flatnonzero(mask)).list_sources())
        return _cut_strips((recording.signal, recording.fs) for recording in recordings)

    def simulate_dipole_lead() -> FloatArray:
        heart = synthetic_signals.sample_heart(rng, float(rng.choice([0, 0, 0.2, 0.5])))
        return np.asarray(simulate_ecg(heart, _SYNTHETIC_FS, WINDOW_S, rng)[0][rng.integers(8)])

    def synthesize_artificial_lead() -> FloatArray:
        return synthetic_signals.synthesize_artificial_signal(_SYNTHETIC_FS, WINDOW_S, rng)

    noise = smooth_waveform(sample_noise(3 * _SYNTHETIC_COUNT, _STRIP_LENGTH, WAVEFORM_FS, rng))
    fast = [
        _cut_strips(_iter_accelerated_ecgs(rng), 5),
        _cut_synthetic_strips(lambda: _synthesize_gaussian_strip(1.03 * MAX_HEART_RATE, 800, rng)),
    ]
    return [
        _Source(_cut_strips(common), heartbeats, 22, 10),
        _Source(_cut_strips(rare), heartbeats, 9, 6),
        _Source(_cut_strips(_iter_episodes(mitdb, is_fibrillation=False)), heartbeats, 9, 6),
        _Source(_cut_strips(_iter_episodes(cudb, is_fibrillation=False), 2), possibly_noisy, 5),
        _Source(cut_handheld_strips(is_training & ~is_noisy), possibly_noisy, 5),
        _Source(cut_handheld_strips(is_training & is_noisy), possibly_noisy, 3),
        _Source(_cut_strips((item.signal, item.fs) for item in cinc2011), (*possibly_noisy, StripKind.ARTIFICIAL), 5),
        _Source(_cut_synthetic_strips(simulate_dipole_lead), heartbeats, 3, np.inf),
        _Source(_cut_synthetic_strips(lambda: _synthesize_gaussian_strip(22, 280, rng)), heartbeats, 4, np.inf),
        _Source(_cut_strips(_iter_episodes([*cudb, *mitdb], is_fibrillation=True), 1), fibrillation, 12),
        _Source(_cut_synthetic_strips(lambda: _synthesize_flutter(rng)), fibrillation, 2),
        _Source(_cut_synthetic_strips(lambda: _synthesize_fibrillation(rng)), fibrillation, 2),
        _Source(np.vstack(fast), (StripKind.TOO_FAST,), 3),
        _Source(_cut_synthetic_strips(synthesize_artificial_lead), (StripKind.ARTIFICIAL,), 6),
        _Source(compute_zscores(noise), (StripKind.NOISE,), 8),
    ]


def _sample_clean_strips(source: _Source, length: int, rng: np.random.Generator) -> FloatArray:
    """Return excerpts at `TRACE_FS`, with a random speed and sign."""
    max_step = (_STRIP_LENGTH - 1) / length
    std = _LOG_SPEED_STDS.get(source.kinds[0], 0.09)
    steps = np.minimum(2 * np.exp(rng.normal(0, std, (source.row_count, 1))), max_step)
    centers = rng.uniform(steps * length / 2, _STRIP_LENGTH - steps * length / 2)
    row_indices = rng.integers(len(source.strips), size=source.row_count)
    strips = interpolate_rows(source.strips, row_indices, centers, steps, length)
    if source.kinds == (StripKind.VENTRICULAR_FIBRILLATION,):
        # Fibrillation in another lead is approximately a sum of independent episodes.
        strips += rng.choice([0, 0, 0.5], (source.row_count, 1)) * np.roll(strips, 1, 0)
    return compute_zscores(strips * rng.choice([-1, 1], (source.row_count, 1)).astype(np.float32))


def _sample_artifacts(row_count: int, length: int, rng: np.random.Generator) -> FloatArray:
    """Return noise at `TRACE_FS`, of which some rows are sinusoids and some are bursts."""
    noise = smooth_waveform(sample_noise(row_count, 2 * length, WAVEFORM_FS, rng))[:, ::2]
    for row in np.flatnonzero(rng.random(row_count) < 0.04):
        noise[row] = np.sin(2 * np.pi * rng.uniform(8, 35) * np.arange(length) / TRACE_FS)
    for row in np.flatnonzero(rng.random(row_count) < 0.15):
        noise[row] *= np.roll(
            scipy.signal.windows.tukey(length, 0.2) * (np.arange(length) > rng.random() * length / 2),
            rng.integers(length),
        )
    return compute_zscores(noise * rng.choice([-1, 1], (row_count, 1)).astype(np.float32))


def _compute_loss(sources: list[_Source], layers: TorchLayers, rng: np.random.Generator) -> Tensor:
    length = int(rng.choice([250, 500, 800, 900, 1000], p=[0.1, 0.25, 0.25, 0.2, 0.2]))
    strips = np.vstack([_sample_clean_strips(source, length, rng) for source in sources])
    row_counts = [source.row_count for source in sources]
    allowed = np.repeat([np.isin(list(StripKind), source.kinds) for source in sources], row_counts, 0)
    max_known_snr_db = np.repeat([source.max_known_snr_db for source in sources], row_counts)
    is_noise = allowed.argmax(1) == StripKind.NOISE
    has_known_snr = max_known_snr_db > -np.inf

    # A strip in which fibrillation starts or ends counts as fibrillation if most of it is.
    for row in np.flatnonzero(allowed[:, StripKind.VENTRICULAR_FIBRILLATION] & (rng.random(len(strips)) < 0.15)):
        samples = slice(round(rng.uniform(0, 0.45) * length))
        strips[row, :: rng.choice([-1, 1])][samples] = (
            rng.uniform(0.3, 1) * strips[rng.integers(row_counts[0]), samples]
        )

    snr_db = np.where(rng.random(len(strips)) < 0.55, rng.uniform(-18, 22, len(strips)), 60)
    snr_db = np.where(allowed[:, StripKind.HEARTBEATS] | is_noise, snr_db, np.maximum(np.abs(snr_db), 4))
    strips += _sample_artifacts(len(strips), length, rng) * 10 ** (-snr_db[:, None] / 20)
    for row in np.flatnonzero((rng.random(len(strips)) < 0.06) & (snr_db > 10)):
        start = rng.integers(length)
        strips[row, start : start + rng.integers(length // 3)] = 0
    strips[-1] *= rng.random() > 0.1

    allowed[snr_db < _AMBIGUOUS_SNR_RANGE_DB[1], StripKind.NOISE] = True
    allowed[snr_db < _AMBIGUOUS_SNR_RANGE_DB[0], : StripKind.NOISE] = False
    outputs = run_strip_network(layers, torch.from_numpy(build_strip_input(strips)))
    kind_loss = compute_partial_label_loss(outputs[:, :-1], allowed).mean()

    # The strip's own noise is unknown, so above `max_known_snr_db` the true SNR is only known to lie in a range.
    upper_db = np.where(is_noise, _SNR_RANGE_DB[0], snr_db.clip(*_SNR_RANGE_DB))
    lower_db = np.minimum(upper_db, np.where(has_known_snr, np.maximum(max_known_snr_db, upper_db - 4), -np.inf))
    lower_db[is_noise] = _SNR_RANGE_DB[0]
    estimates = outputs[:, -1]
    bounds = torch.from_numpy(np.array([lower_db, upper_db], np.float32) / SNR_SCALE_DB)
    snr_loss = torch.nn.functional.smooth_l1_loss(estimates, estimates.detach().clamp(*bounds), beta=0.2)
    return kind_loss + _SNR_LOSS_WEIGHT * snr_loss


def build_strip_network(output_directory: Path, progress: Progress) -> None:
    """Train the network, and save its weights."""
    sources = _load_sources(np.random.default_rng(0))
    weights = fit_network(lambda layers, rng: _compute_loss(sources, layers, rng), _STEP_COUNT, 6e-3, 0.05, progress)
    trained_on = "PTB-XL, MIT-BIH Arrhythmia and Noise Stress, CUDB, CinC 2011 and 2017, and simulated signals"
    save_weights(output_directory, "strips", weights, trained_on)
