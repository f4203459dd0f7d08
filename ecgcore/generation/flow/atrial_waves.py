"""P waves apart from their beats, flutter waves and fibrillatory waves. The constants are empirical."""

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.beat_templates import TEMPLATE_FS, TEMPLATE_TIMES_S
from ecgcore.generation.flow.ventricular_beats import BeatModel
from ecgcore.generation.simulator.dipole import synthesize_flutter_waves

SINUS_P_DIRECTION = np.array([0.6, 1, 0.15, 0.35, 0.45, 0.45, 0.45, 0.45])
"""A sinus P wave in I, II and V1 to V6. The amplitude of a P wave is its projection on this, in units of lead II."""
_P_MARGIN_S = 0.008
_MAX_P_GAIN = 2.5
_MIN_P_DURATION_S = 0.06
# The P wave of a template that has none, with its boundaries relative to the QRS onset.
_DEFAULT_P_AMPLITUDE_MV = 0.14
_DEFAULT_P_BOUNDARIES_S = np.array([-0.16, -0.055])
# A P wave that starts in the lower atrium or the AV node is inverted in the inferior leads.
_LOW_ATRIAL_P_MV = np.array([0.02, -0.11, 0.07, 0.04, -0.03, -0.05, -0.05, -0.05])
# The span of a retrograde P wave relative to the QRS offset, where it forms a pseudo-S wave and a pseudo-r' wave.
_RETROGRADE_P_SPAN_S = np.array([-0.03, 0.04])
# Typical flutter: the gain of each lead on the sawtooth of lead II.
_FLUTTER_LEAD_GAINS = np.array([0.1, 1.2, -0.7, -0.35, 0.3, 0.45, 0.45, 0.4])
_FLUTTER_GAIN_RANGE = (0.85, 1.4)
_FLUTTER_LEAD_GAIN_STD = 0.1
# Three sources of fibrillatory waves, as amplitudes in each lead.
_FIBRILLATION_SOURCES_MV = np.array(
    [
        [-0.004, 0.012, 0.05, 0.036, 0.024, 0.014, 0.008, 0.004],
        [0.008, 0.032, 0.008, 0.01, 0.014, 0.016, 0.014, 0.012],
        [0.016, 0.004, -0.01, 0.008, 0.012, 0.01, 0.01, 0.01],
    ]
)
_FIBRILLATION_RANGE_HZ = (5.2, 7.5)
_FIBRILLATION_GAIN_RANGE = (0.8, 1.4)
_FIBRILLATION_FREQUENCY_STD_HZ = 1.1
_FIBRILLATION_LOG_AMPLITUDE_STD = 0.35
_FIBRILLATION_MODULATION_FS = 4
_FIBRILLATION_HARMONIC_GAIN = 0.35


def _build_pulse(amplitudes_mv: FloatArray, span_s: FloatArray) -> FloatArray:
    phases = np.interp(TEMPLATE_TIMES_S, span_s, [0, np.pi])
    return np.outer(amplitudes_mv, np.abs(np.sin(phases)) ** 1.5)


def remove_p_wave(beat: BeatModel) -> FloatArray:
    """Return the template of `beat` with a slow ramp up to its QRS onset. A step there would resemble a P wave."""
    onset_index = np.searchsorted(TEMPLATE_TIMES_S, beat.boundaries_s[2] - _P_MARGIN_S)
    template = beat.template.copy()
    template[:, :onset_index] = np.linspace(0, template[:, onset_index], onset_index, axis=1)
    return template


def extract_p_wave(beat: BeatModel, min_amplitude_mv: float) -> BeatModel:
    """Return the P wave of `beat`, amplified to `min_amplitude_mv`, or a default one if it is absent or not upright."""
    p_onset_s, p_offset_s, qrs_onset_s = beat.boundaries_s[:3]
    span_s = np.array([p_onset_s, min(p_offset_s, qrs_onset_s - _P_MARGIN_S)])
    template = np.zeros_like(beat.template)
    if span_s[1] - span_s[0] >= _MIN_P_DURATION_S:
        start, stop = np.searchsorted(TEMPLATE_TIMES_S, span_s + np.array([-_P_MARGIN_S, _P_MARGIN_S]))
        segment = beat.template[:, start:stop]
        template[:, start:stop] = segment - np.linspace(segment[:, 0], segment[:, -1], stop - start, axis=1)
    else:
        span_s = qrs_onset_s + _DEFAULT_P_BOUNDARIES_S
    amplitude_mv = (SINUS_P_DIRECTION @ template).max() / np.square(SINUS_P_DIRECTION).sum()
    if _MAX_P_GAIN * amplitude_mv >= min_amplitude_mv:
        template *= max(min_amplitude_mv / amplitude_mv, 1)
    else:
        template = _build_pulse(_DEFAULT_P_AMPLITUDE_MV * SINUS_P_DIRECTION, span_s)
    return BeatModel(template, np.array([*span_s, *beat.boundaries_s[2:]]))


def build_ectopic_p_wave(p_wave: BeatModel) -> FloatArray:
    """Return the template of a premature P wave that has the boundaries of the sinus `p_wave`."""
    return _build_pulse(_LOW_ATRIAL_P_MV, p_wave.boundaries_s[:2])


def build_retrograde_p_wave(beat: BeatModel) -> FloatArray:
    """Return the template of a retrograde P wave at the end of the QRS complex of `beat`."""
    return _build_pulse(_LOW_ATRIAL_P_MV, beat.boundaries_s[3] + _RETROGRADE_P_SPAN_S)


def sample_flutter_waves(beat_times: FloatArray, rr_s: float, n_samples: int, rng: np.random.Generator) -> FloatArray:
    """Sample sawtooth waves of shape (8, n_samples) at `TEMPLATE_FS`, whose phase is the same at every beat."""
    lead_gains = rng.uniform(*_FLUTTER_GAIN_RANGE) * rng.normal(_FLUTTER_LEAD_GAINS, _FLUTTER_LEAD_GAIN_STD)
    times = np.arange(n_samples) / TEMPLATE_FS
    drifts_s = np.interp(times, beat_times, beat_times - rr_s * np.arange(len(beat_times)))
    sawtooth = synthesize_flutter_waves(times - drifts_s + rr_s * rng.random(), rr_s)[1]
    return np.outer(lead_gains, sawtooth)


def sample_fibrillatory_waves(n_samples: int, patient_rng: np.random.Generator, rng: np.random.Generator) -> FloatArray:
    """Sample f waves of shape (8, n_samples) at `TEMPLATE_FS`. `patient_rng` sets their mean frequency and size."""
    frequency_hz = patient_rng.uniform(*_FIBRILLATION_RANGE_HZ)
    gain = patient_rng.uniform(*_FIBRILLATION_GAIN_RANGE)
    positions = np.arange(n_samples) * _FIBRILLATION_MODULATION_FS / TEMPLATE_FS
    knot_indices = np.arange(int(positions[-1]) + 2)
    waves = []
    for knots in rng.standard_normal((len(_FIBRILLATION_SOURCES_MV), 2, len(knot_indices))):
        frequency_z, amplitude_z = (np.interp(positions, knot_indices, row) for row in knots)
        frequencies_hz = frequency_hz + _FIBRILLATION_FREQUENCY_STD_HZ * frequency_z
        phases = 2 * np.pi * (np.cumsum(frequencies_hz) / TEMPLATE_FS + rng.random())
        sawtooth = np.sin(phases) + _FIBRILLATION_HARMONIC_GAIN * np.sin(2 * phases)
        waves.append(np.exp(_FIBRILLATION_LOG_AMPLITUDE_STD * amplitude_z) * sawtooth)
    return np.asarray(gain * _FIBRILLATION_SOURCES_MV.T @ np.array(waves))
