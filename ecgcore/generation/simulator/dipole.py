"""A dipole model of the heart, whose beat times and intervals are known exactly.

Vectors are in mV, on axes that point left, down and forward. Their values and the wave timings are empirical.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, StrArray
from ecgcore.generation.annotations import build_annotations
from ecgcore.generation.conditions import AtrialRhythm
from ecgcore.generation.rhythm import BeatType, Rhythm, sample_beat_times

type _Vector = tuple[float, float, float]


class Conduction(StrEnum):
    """The ventricular conduction of the beats that are not ventricular ectopic beats."""

    NORMAL = "normal"
    LEFT_BUNDLE_BLOCK = "left"
    RIGHT_BUNDLE_BLOCK = "right"


class _Morphology(NamedTuple):
    """The deflections of a QRS complex, each with its start and end as fractions of the complex, and the T vector."""

    qrs_deflections: tuple[tuple[float, float, _Vector], ...]
    t_vector: _Vector


_CHEST_ANGLES = np.radians([115, 95, 75, 55, 30, 0])
_CHEST_GAINS = np.array([0.9, 1.4, 1.3, 1.3, 1.2, 1.0])
# One row for each of I, II and V1 to V6.
_LEAD_VECTORS = np.vstack(
    [
        [1.0, 0.0, 0.0],
        [0.5, np.sqrt(3) / 2, 0.0],
        np.column_stack([np.cos(_CHEST_ANGLES), np.full(6, 0.15), np.sin(_CHEST_ANGLES)]) * _CHEST_GAINS[:, None],
    ]
)
_MORPHOLOGIES: dict[str, _Morphology] = {
    Conduction.NORMAL: _Morphology(
        ((0.0, 0.35, (-0.12, -0.05, 0.25)), (0.18, 0.72, (0.95, 0.75, -0.2)), (0.5, 1.0, (-0.15, -0.1, -0.65))),
        t_vector=(0.25, 0.18, 0.14),
    ),
    Conduction.LEFT_BUNDLE_BLOCK: _Morphology(
        ((0.0, 0.6, (0.6, 0.1, -0.95)), (0.3, 1.0, (0.8, 0.0, -0.9))),
        t_vector=(-0.22, 0.0, 0.35),
    ),
    Conduction.RIGHT_BUNDLE_BLOCK: _Morphology(
        ((0.0, 0.25, (-0.1, 0.0, 0.25)), (0.12, 0.52, (0.9, 0.7, -0.1)), (0.45, 1.0, (-0.38, -0.08, 0.6))),
        t_vector=(0.24, 0.15, -0.1),
    ),
}
_PVC_MORPHOLOGY = _Morphology(
    ((0.0, 0.7, (-0.5, 1.1, -0.9)), (0.35, 1.0, (-0.2, 0.9, -0.4))),
    t_vector=(0.15, -0.45, 0.3),
)
_PVC_QRS_DURATION_S = 0.15
_T_ONSET_QT_FRACTION = 0.38
_T_SKEW = 1.4
_P_VECTOR = (0.07, 0.11, 0.02)
_P_DURATION_S = 0.1
_MIN_PR_SEGMENT_S = 0.01
_PAC_P_GAIN = 0.7
_FLUTTER_VECTOR = (0.0, -0.11, 0.04)
_FLUTTER_PERIOD_S = 0.21
_FIBRILLATION_RANGE_HZ = (4.5, 8)
_FIBRILLATION_AMPLITUDE_MV = 0.012
_FIBRILLATION_SINUSOID_COUNT = 6
# The span around a beat's time in which its waves are computed.
_BEAT_SPAN_BEFORE_S = 0.6
_BEAT_SPAN_AFTER_S = 0.8
_PEAK_SEARCH_POINT_COUNT = 201


@dataclass(frozen=True)
class HeartParameters:
    """The true properties of a simulated ECG.

    Attributes
    ----------
    rhythm : Rhythm
    pr_ms, qrs_ms, qtc_ms : float
        The intervals, with Fridericia's correction for QT.
    conduction : str
        A value of `Conduction`.
    axis_turn_deg : float
        The rotation of the dipole in the frontal plane.
    qrs_gain, t_gain : float
        Factors on the amplitudes of the QRS complex and the T wave.
    noise_mv : float
        The standard deviation of the added white noise.
    """

    rhythm: Rhythm = Rhythm()
    pr_ms: float = 160
    qrs_ms: float = 90
    qtc_ms: float = 410
    conduction: str = Conduction.NORMAL
    axis_turn_deg: float = 0
    qrs_gain: float = 1
    t_gain: float = 1
    noise_mv: float = 0.005

    @property
    def qt_ms(self) -> float:
        """The QT interval at the heart rate of `rhythm`."""
        return float(self.qtc_ms * self.rhythm.rr_s ** (1 / 3))


def _compute_pulse(times: FloatArray, start: float, end: float, skew: float = 1) -> FloatArray:
    """Return a smooth pulse of height 1 that is exactly zero outside ``(start, end)``."""
    phase = np.clip((times - start) / (end - start), 0, 1) ** skew
    return np.asarray(np.where(phase < 1, np.sin(np.pi * phase), 0) ** 1.5)


def synthesize_flutter_waves(times: FloatArray, rr_s: float) -> FloatArray:
    """Return sawtooth waves of shape (8, n_samples) near 300 per minute, a whole number per beat.

    `times` is in seconds, and is zero at a beat.
    """
    waves_per_beat = max(round(rr_s / _FLUTTER_PERIOD_S), 1)
    phase = 2 * np.pi * times / (rr_s / waves_per_beat)
    sawtooth = np.sin(phase) + 0.35 * np.sin(2 * phase) + 0.1 * np.sin(3 * phase)
    return np.outer(_LEAD_VECTORS @ _FLUTTER_VECTOR, sawtooth)


def synthesize_p_waves(times: FloatArray, period_s: float) -> FloatArray:
    """Return periodic P waves of shape (8, n_samples). `times` is in seconds, and is zero at a P onset."""
    return np.outer(_LEAD_VECTORS @ _P_VECTOR, _compute_pulse(times % period_s, 0, _P_DURATION_S))


def _synthesize_fibrillatory_waves(times: FloatArray, rng: np.random.Generator) -> FloatArray:
    shape = (3, _FIBRILLATION_SINUSOID_COUNT, 1)
    frequencies_hz = rng.uniform(*_FIBRILLATION_RANGE_HZ, shape)
    dipole = np.sin(2 * np.pi * (frequencies_hz * times + rng.random(shape))).sum(1)
    return np.asarray(_FIBRILLATION_AMPLITUDE_MV * _LEAD_VECTORS @ dipole)


def _get_qrs_complex(beat_type: str, heart: HeartParameters) -> tuple[_Morphology, float]:
    """Return the morphology of a beat, and the duration of its QRS complex in seconds."""
    if beat_type == BeatType.VENTRICULAR:
        return _PVC_MORPHOLOGY, _PVC_QRS_DURATION_S
    return _MORPHOLOGIES[heart.conduction], heart.qrs_ms / 1000


def _get_p_wave_span(beat_type: str, heart: HeartParameters) -> tuple[float, float]:
    """Return the onset and the offset of a beat's P wave in seconds from its QRS onset, or NaN if it has none."""
    if beat_type == BeatType.VENTRICULAR or heart.rhythm.atrial_rhythm != AtrialRhythm.SINUS:
        return np.nan, np.nan
    p_onset = -heart.pr_ms / 1000
    return p_onset, min(p_onset + _P_DURATION_S, -_MIN_PR_SEGMENT_S)


def _add_beat(dipole: FloatArray, times: FloatArray, beat_time: float, beat_type: str, heart: HeartParameters) -> None:
    """Add one beat's waves to `dipole`, of shape (3, n_samples)."""
    morphology, qrs_s = _get_qrs_complex(beat_type, heart)
    span = slice(*np.searchsorted(times, [beat_time - _BEAT_SPAN_BEFORE_S, beat_time + _BEAT_SPAN_AFTER_S]))
    since_onset = times[span] - (beat_time - qrs_s / 2)
    for start, end, vector in morphology.qrs_deflections:
        dipole[:, span] += heart.qrs_gain * np.outer(vector, _compute_pulse(since_onset, start * qrs_s, end * qrs_s))
    qt_s = heart.qt_ms / 1000
    t_wave = _compute_pulse(since_onset, max(qrs_s, _T_ONSET_QT_FRACTION * qt_s), qt_s, _T_SKEW)
    dipole[:, span] += heart.t_gain * np.outer(morphology.t_vector, t_wave)
    p_onset, p_offset = _get_p_wave_span(beat_type, heart)
    if not np.isnan(p_onset):
        p_wave = _compute_pulse(since_onset, p_onset, p_offset)
        p_gain = _PAC_P_GAIN if beat_type == BeatType.ATRIAL else 1
        dipole[:, span] += p_gain * np.outer(_P_VECTOR, p_wave)


def _locate_waves(beat_type: str, heart: HeartParameters) -> list[float]:
    """Return the R peak and the five wave boundaries of a beat, in seconds from the midpoint of its QRS complex."""
    morphology, qrs_s = _get_qrs_complex(beat_type, heart)
    fractions = np.linspace(0, 1, _PEAK_SEARCH_POINT_COUNT)
    qrs = sum(
        np.outer(vector, _compute_pulse(fractions, start, end)) for start, end, vector in morphology.qrs_deflections
    )
    peak_s = qrs_s * fractions[np.square(_LEAD_VECTORS @ qrs).sum(0).argmax()]
    return [
        time_s - qrs_s / 2 for time_s in (peak_s, *_get_p_wave_span(beat_type, heart), 0, qrs_s, heart.qt_ms / 1000)
    ]


def _simulate_beats(
    heart: HeartParameters, fs: float, duration_s: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, StrArray]:
    """Return the signal, and the time and type of each beat that overlaps it."""
    times = np.arange(round(fs * duration_s)) / fs
    dipole = np.zeros((3, len(times)))
    beat_times, beat_types = sample_beat_times(heart.rhythm, duration_s, rng)
    for beat_time, beat_type in zip(beat_times, beat_types, strict=True):
        _add_beat(dipole, times, beat_time, beat_type, heart)
    angle = np.radians(heart.axis_turn_deg)
    rotation = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    signal = _LEAD_VECTORS @ rotation @ dipole
    if heart.rhythm.atrial_rhythm == AtrialRhythm.FLUTTER:
        signal += synthesize_flutter_waves(times - beat_times[0], heart.rhythm.rr_s)
    if heart.rhythm.atrial_rhythm == AtrialRhythm.FIBRILLATION:
        signal += _synthesize_fibrillatory_waves(times, rng)
    signal += heart.noise_mv * rng.standard_normal(signal.shape)
    return signal.astype(np.float32), beat_times, beat_types


def simulate_ecg(
    heart: HeartParameters, fs: float, duration_s: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Simulate one ECG at `fs` Hz.

    Returns
    -------
    signal : ndarray of shape (8, n_samples)
        Leads I, II and V1 to V6 in mV, as float32.
    beat_times : ndarray of shape (n_beats,)
        The midpoint of each QRS complex in seconds.
    """
    signal, beat_times, _ = _simulate_beats(heart, fs, duration_s, rng)
    return signal, beat_times[(beat_times >= 0) & (beat_times < duration_s)]


def simulate_annotated_ecg(
    heart: HeartParameters, fs: float, duration_s: float, rng: np.random.Generator
) -> tuple[FloatArray, pd.DataFrame]:
    """Return the signal of `simulate_ecg`, and its table of `build_annotations`."""
    signal, beat_times, beat_types = _simulate_beats(heart, fs, duration_s, rng)
    distinct_types, type_indices = np.unique(beat_types, return_inverse=True)
    offsets_s = np.array([_locate_waves(beat_type, heart) for beat_type in distinct_types])
    times_s = beat_times[:, None] + offsets_s[type_indices]
    return signal, build_annotations(times_s[:, 0], beat_types, times_s[:, 1:], fs, signal.shape[1])
