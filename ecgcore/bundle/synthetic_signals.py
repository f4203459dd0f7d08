"""Simulated ECGs, periodic signals and noise for training the measurement networks. The distributions are empirical."""

from functools import cache

import numpy as np
import scipy

from ecgcore.bundle.references import load_recorded_noise
from ecgcore.core.array_types import Array, FloatArray, IntArray
from ecgcore.core.numeric import compute_zscores
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.simulator.dipole import HeartParameters
from ecgcore.signal.artifacts import ArtifactKind, generate_artifact
from ecgcore.signal.filters import apply_low_pass, remove_baseline, resample

_NOISE_FS = 360
_NOISE_BANK_S = 600
# A sine wave in this range, 160 to 390 per minute, is how ventricular flutter looks.
FLUTTER_RANGE_HZ = (2.7, 6.5)


def sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_heart(rng: np.random.Generator, ectopic_fraction: float = 0) -> HeartParameters:
    """Draw the parameters of a dipole simulation, with the rates and intervals that the corpora lack."""
    atria = str(rng.choice(["sinus", "af", "flutter"], p=[0.75, 0.15, 0.1]))
    conduction = str(rng.choice(["normal", "normal", "left", "right"]))
    heart_rate = sample_log_uniform(30, 190, rng)
    return HeartParameters(
        Rhythm(heart_rate, atria, 0.22 if atria == "af" else 0.02, 0, ectopic_fraction),
        pr_ms=rng.uniform(105, np.clip(20_000 / heart_rate, 125, 340)),
        qrs_ms=rng.uniform(70, 110) + (0 if conduction == "normal" else 55),
        qtc_ms=rng.uniform(350, 500),
        conduction=conduction,
        axis_turn_deg=rng.uniform(-60, 60),
        t_gain=rng.uniform(0.5, 1.5),
    )


def sample_gaussian_beat_times(heart_rate: float, rng: np.random.Generator) -> FloatArray:
    """Draw at least 10 s of beat times, which are regular or have a repeating premature beat."""
    intervals_s = 60 / heart_rate * np.exp(rng.normal(0, rng.choice([0, 0.02, 0.05]), round(heart_rate / 4) + 2))
    if heart_rate < 150 and rng.random() < 0.3:
        intervals_s[:: rng.integers(1, 4)] *= rng.uniform(0.4, 1.3)
    return np.asarray(np.cumsum(intervals_s) - rng.random() * intervals_s[0])


def synthesize_gaussian_ecg(
    beat_times_s: FloatArray, fs: float, duration_s: float, p_height: float, rng: np.random.Generator
) -> FloatArray:
    """Return one lead of Gaussian P, Q, R, S and T waves. Each of the last three can be absent."""
    rr_s = float(np.diff(beat_times_s).mean())
    time_scale = min(np.sqrt(rr_s), 1.1) if rng.random() < 0.5 else min(rr_s / rng.uniform(0.45, 0.7), 1)
    qrs_scale = min(rr_s / 0.25, 1) ** rng.random()
    q_height, s_height, t_height = rng.uniform([-0.2, -0.5, -0.4], [0, 0, 0.8]) * (rng.random(3) < [0.5, 0.8, 0.9])
    waves = [
        (-rng.uniform(0.14, 0.24) * time_scale, rng.uniform(0.015, 0.028) * time_scale, p_height),
        (-rng.uniform(0.02, 0.04) * qrs_scale, rng.uniform(0.006, 0.012) * qrs_scale, q_height),
        (0, rng.uniform(0.006, 0.016) * qrs_scale, 1),
        (rng.uniform(0.02, 0.04) * qrs_scale, rng.uniform(0.007, 0.012) * qrs_scale, s_height),
        (rng.uniform(0.22, 0.34) * time_scale, rng.uniform(0.025, 0.06) * time_scale, t_height),
    ]
    lags_s = np.arange(-round(0.6 * fs), round(0.6 * fs) + 1) / fs
    beat = np.sum([height * np.exp(-0.5 * ((lags_s - center) / std) ** 2) for center, std, height in waves], 0)
    impulses = np.bincount(np.rint(beat_times_s * fs).astype(int), minlength=round(duration_s * fs))
    return np.asarray(scipy.signal.fftconvolve(impulses, beat, "same")[: round(duration_s * fs)])


def synthesize_artificial_signal(fs: float, duration_s: float, rng: np.random.Generator) -> FloatArray:
    """Return a periodic signal that is no ECG: a test waveform, spikes, tone bursts or an arterial pulse."""
    time_s = np.arange(round(fs * duration_s)) / fs
    frequency_hz = sample_log_uniform(*((0.5, 3) if rng.random() < 0.6 else (0.2, 25)), rng)
    cycles = frequency_hz * time_s + rng.random()
    phase = cycles % 1
    match rng.integers(11):
        case 0 | 1:
            return (phase < rng.choice([0.5, rng.uniform(0.1, 0.9)])).astype(float)
        case 2:
            return (phase < min(frequency_hz * rng.uniform(0.06, 0.25), 0.5)).astype(float)
        case 3:
            return np.asarray(np.diff(np.floor(cycles), prepend=np.floor(cycles[0])))
        case 4:
            return np.asarray(scipy.signal.sawtooth(2 * np.pi * cycles, rng.choice([1, 0.5, rng.random()])))
        case 5:
            width = rng.uniform(0.1, 0.2)
            systolic = phase / width * np.exp(1 - phase / width)
            pulse = systolic**2 + rng.uniform(0, 0.5) * np.exp(-0.5 * ((phase - rng.uniform(0.45, 0.6)) / 0.1) ** 2)
            return apply_low_pass(pulse, fs, 8 * frequency_hz)
        case 6:
            return np.asarray(scipy.signal.chirp(time_s, rng.uniform(0.2, 2), duration_s, rng.uniform(8, 40)))
        case 7:
            burst_s = rng.uniform(0.12, 0.4)
            tone = np.sin(2 * np.pi * rng.uniform(2.2 / burst_s, 30) * time_s)
            return np.asarray(tone * (phase < min(burst_s * frequency_hz, 0.5)))
        case 8:
            return np.asarray(np.exp(-phase / frequency_hz / sample_log_uniform(0.02, 0.2, rng)))
    if 0.9 * FLUTTER_RANGE_HZ[0] < frequency_hz < 1.2 * FLUTTER_RANGE_HZ[1]:
        cycles *= rng.choice([0.25, 4])
    sine = np.sin(2 * np.pi * cycles)
    return np.asarray([sine, sine, np.abs(sine), sine.clip(0), sine.clip(-0.5, 0.5)][rng.integers(5)])


def _synthesize_transients(length: int, rng: np.random.Generator) -> FloatArray:
    """Return stretches of 20 s with a few electrode pops each, or with a train of spikes."""
    stretches: list[FloatArray] = []
    time_s = np.arange(20 * _NOISE_FS) / _NOISE_FS
    while len(stretches) * len(time_s) < length:
        if rng.random() < 0.3:
            stretch = np.arange(len(time_s)) % round(_NOISE_FS * sample_log_uniform(0.3, 3, rng)) == 0
        else:
            lags_s = time_s - rng.uniform(0, 20, (rng.integers(3, 7), 1))
            rise_s, decay_s = np.exp(rng.uniform(np.log([0.002, 0.01]), np.log([0.03, 0.15])))
            stretch = rng.standard_normal(len(lags_s)) @ np.exp(np.minimum(lags_s / rise_s, -lags_s / decay_s))
        stretches.append(compute_zscores(stretch.astype(float)) + 0.02 * rng.standard_normal(len(time_s)))
    return np.concatenate(stretches)[:length]


@cache
def _build_noise_bank(fs: int) -> FloatArray:
    """Return rows of noise at `fs`, without baseline wander. Recorded electrode motion has the largest fraction."""
    rng = np.random.default_rng(0)
    length = _NOISE_BANK_S * _NOISE_FS
    kinds = ("em", "em", "em", "ma", "ma", "bw")
    rows = [row[:length] for kind in kinds for row in load_recorded_noise(kind, training=True)]
    for kind in (ArtifactKind.MUSCLE_NOISE, ArtifactKind.ELECTRODE_MOVEMENT, ArtifactKind.WHITE_NOISE):
        rows += list(generate_artifact(kind, (2, length), _NOISE_FS, rng))
    rows += [scipy.signal.lfilter([1], [1, -pole], rng.standard_normal(length)) for pole in (0.8, 0.95, 0.999)]
    steps = np.where(rng.random(length) < 0.5 / _NOISE_FS, rng.standard_normal(length), 0)
    rows.append(scipy.signal.lfilter([1], [1, -0.99], steps + 0.002 * rng.standard_normal(length)))
    rows += [_synthesize_transients(length, rng) for _ in range(2)]
    return remove_baseline(resample(np.array(rows), _NOISE_FS, fs), fs).astype(np.float32)


def sample_noise(row_count: int, length: int, fs: int, rng: np.random.Generator) -> FloatArray:
    """Return ``[row_count, length]`` of independent noise excerpts with unit variance, stretched in time at random."""
    bank = _build_noise_bank(fs)
    steps = np.exp(rng.normal(0, 0.15, (row_count, 1)).clip(-0.4, 0.4)) * rng.choice([1, 1, 1, -1], (row_count, 1))
    centers = rng.uniform(length, bank.shape[1] - length, (row_count, 1))
    return compute_zscores(interpolate_rows(bank, rng.integers(len(bank), size=row_count), centers, steps, length))


def interpolate_rows(
    rows: FloatArray, row_indices: IntArray, centers: FloatArray, steps: Array, length: int
) -> FloatArray:
    """Return `length` samples of each of ``rows[row_indices]``, which are `steps` apart around `centers`."""
    positions = centers + steps * (np.arange(length) - length / 2)
    positions = positions.clip(0, rows.shape[1] - 1.001)
    indices = positions.astype(int)
    fractions = (positions - indices).astype(np.float32)
    indices += row_indices[:, None] * rows.shape[1]
    lower = rows.take(indices)
    return np.asarray(lower + fractions * (rows.take(indices + 1) - lower))
