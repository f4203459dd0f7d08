"""Synthesis of one ECG without its noise, and of its annotations, from its events and its patient's beats."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.generation.annotations import BOUNDARY_COLUMNS, build_annotations
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import AtrialRhythm
from ecgcore.generation.flow import atrial_waves
from ecgcore.generation.flow.beat_templates import (
    TEMPLATE_FS,
    TEMPLATE_TIMES_S,
    repeat_template,
    scale_beat_offsets,
    synthesize_beat_train,
)
from ecgcore.generation.flow.decomposition import Dynamics
from ecgcore.generation.flow.episodes import Episode
from ecgcore.generation.flow.noise_model import resample_to_length
from ecgcore.generation.flow.pacing_spikes import ATRIAL_SPIKE_MV, VENTRICULAR_SPIKE_MV, add_spikes
from ecgcore.generation.flow.variability import add_beat_variability
from ecgcore.generation.flow.ventricular_beats import BeatModel, sample_paced_beat, select_template_samples
from ecgcore.generation.random_streams import Stream, create_rng
from ecgcore.generation.rhythm import BeatType
from ecgcore.generation.rhythm_kinds import RhythmKind

# The fraction of the beat-to-beat variation that remains at a noise level of 0 (empirical).
_CLEAN_VARIABILITY_FRACTION = 0.15
# A smaller P wave is lost in the noise once it is apart from its QRS complex. That of a shared patient is amplified
# only if it is barely visible, so that it stays as it is in sinus rhythm.
_MIN_P_AMPLITUDE_MV = 0.14
_MIN_SHARED_P_AMPLITUDE_MV = 0.05
_RETROGRADE_KINDS = (RhythmKind.SUPRAVENTRICULAR_TACHYCARDIA, RhythmKind.JUNCTIONAL)


@dataclass(frozen=True)
class PatientBeats:
    """The beats of one patient.

    Attributes
    ----------
    dominant : BeatModel
        Its boundaries can be NaN if the ECG is not annotated and has no separate P waves.
    ventricular : BeatModel or None
        None if the ECG has no ventricular beat.
    is_shared : bool
        Whether other ECGs have the same patient.
    """

    dominant: BeatModel
    ventricular: BeatModel | None
    dynamics: Dynamics
    seed: np.random.SeedSequence
    is_shared: bool

    @cached_property
    def paced(self) -> BeatModel:
        """The ventricular paced beat."""
        return sample_paced_beat(create_rng(self.seed, Stream.PACED_BEAT))

    @cached_property
    def p_wave(self) -> BeatModel:
        """The sinus P wave alone."""
        min_amplitude_mv = _MIN_SHARED_P_AMPLITUDE_MV if self.is_shared else _MIN_P_AMPLITUDE_MV
        return atrial_waves.extract_p_wave(self.dominant, min_amplitude_mv)

    def get_beat(self, beat_type: str) -> BeatModel:
        """Return the model of the beats of `beat_type`."""
        if beat_type == BeatType.VENTRICULAR:
            assert self.ventricular is not None
            return self.ventricular
        return self.paced if beat_type == BeatType.PACED else self.dominant


def _locate_r_peak(beat: BeatModel) -> float:
    """Return the template time at which the QRS complex has the largest magnitude over all leads."""
    qrs_onset_s, qrs_offset_s = beat.boundaries_s[2:4]
    qrs = select_template_samples(beat.template, qrs_onset_s, max(qrs_offset_s, qrs_onset_s + 1 / TEMPLATE_FS))
    peak_index = np.square(qrs - qrs[:, :1]).sum(0).argmax()
    return float(TEMPLATE_TIMES_S[np.searchsorted(TEMPLATE_TIMES_S, qrs_onset_s) + peak_index])


def _get_p_times(beats: PatientBeats, episode: Episode) -> FloatArray:
    """Return the times of the conducted P waves. In dual pacing, the AV delay is the patient's own PR interval."""
    if episode.kind == RhythmKind.DUAL_PACING:
        return np.asarray(episode.events.p_times + beats.paced.boundaries_s[2] - beats.dominant.boundaries_s[2])
    return episode.events.p_times


def _locate_waves(beats: PatientBeats, episode: Episode) -> tuple[FloatArray, FloatArray]:
    """Return the time of each beat's R peak, and its five boundaries, in seconds from the start of the ECG."""
    beat_times, beat_types = episode.events[:2]
    offsets_s: FloatArray = np.empty((len(beat_times), len(BOUNDARY_COLUMNS) + 1))
    for beat_type in set(beat_types.tolist()):
        beat = beats.get_beat(beat_type)
        offsets_s[beat_types == beat_type] = [*beat.boundaries_s, _locate_r_peak(beat)]
    if episode.has_separate_p_waves:
        offsets_s[:, :2] = beats.p_wave.boundaries_s[:2]
    offsets_s = scale_beat_offsets(offsets_s, beat_times, episode.rhythm.rr_s)
    p_boundaries_s = _get_p_times(beats, episode)[:, None] + offsets_s[:, :2]
    times_s = beat_times[:, None] + offsets_s[:, 2:]
    # The P wave of a preexcited beat can merge with its QRS complex.
    p_boundaries_s = np.minimum(p_boundaries_s, times_s[:, :1])
    return times_s[:, -1], np.hstack([p_boundaries_s, times_s[:, :-1]])


def _build_templates(beats: PatientBeats, episode: Episode) -> FloatArray:
    """Return the template of each beat, of shape (n_beats, 8, n_template_samples)."""
    beat_times, beat_types = episode.events[:2]
    is_ventricular = beat_types == BeatType.VENTRICULAR
    if episode.kind == RhythmKind.VENTRICULAR_TACHYCARDIA or BeatType.PACED in beat_types:
        template = beats.get_beat(beat_types[0]).template
    elif episode.has_separate_p_waves:
        template = atrial_waves.remove_p_wave(beats.dominant)
    else:
        template = beats.dominant.template
    if episode.kind in _RETROGRADE_KINDS:
        template = template + atrial_waves.build_retrograde_p_wave(beats.dominant)
    templates = add_beat_variability(template, beat_times, beats.dynamics, create_rng(episode.seed, Stream.VARIABILITY))
    if episode.noise_level < 1:
        fraction = np.interp(episode.noise_level, [0, 1], [_CLEAN_VARIABILITY_FRACTION, 1])
        templates = template + np.float32(fraction) * (templates - template)
    if is_ventricular.any() and episode.kind != RhythmKind.VENTRICULAR_TACHYCARDIA:
        templates[is_ventricular] = beats.get_beat(BeatType.VENTRICULAR).template
    return templates


def _synthesize_p_waves(beats: PatientBeats, episode: Episode, n_samples: int) -> FloatArray:
    conducted_times = _get_p_times(beats, episode)
    is_conducted = np.isfinite(conducted_times)
    times = np.concatenate([conducted_times[is_conducted], episode.events.unconducted_p_times])
    templates = repeat_template(beats.p_wave.template, len(times))
    premature_indices = np.flatnonzero(episode.events.beat_types[is_conducted] == BeatType.ATRIAL)
    templates[premature_indices] = atrial_waves.build_ectopic_p_wave(beats.p_wave)
    return synthesize_beat_train(templates, times, episode.rhythm.rr_s, n_samples)


def _synthesize_atrial_activity(beats: PatientBeats, episode: Episode, n_samples: int) -> FloatArray:
    patient_rng = create_rng(beats.seed, Stream.ATRIAL_MORPHOLOGY)
    if episode.rhythm.atrial_rhythm == AtrialRhythm.SINUS:
        return _synthesize_p_waves(beats, episode, n_samples)
    if episode.rhythm.atrial_rhythm == AtrialRhythm.FLUTTER:
        return atrial_waves.sample_flutter_waves(episode.events.beat_times, episode.rhythm.rr_s, n_samples, patient_rng)
    # These waves replace the power that a noise level below 1 removes from those in the noise.
    gain = np.sqrt(1 - episode.noise_level**2) if episode.has_fibrillatory_noise else 1
    rng = create_rng(episode.seed, Stream.FIBRILLATION)
    return gain * atrial_waves.sample_fibrillatory_waves(n_samples, patient_rng, rng)


def add_pacing_spikes(signal: FloatArray, beats: PatientBeats, episode: Episode, fs: float) -> None:
    """Add a spike at the onset of each paced P wave and QRS complex, in place."""
    for kinds, column, amplitudes_mv in (
        ((RhythmKind.ATRIAL_PACING, RhythmKind.DUAL_PACING), 0, ATRIAL_SPIKE_MV),
        ((RhythmKind.VENTRICULAR_PACING, RhythmKind.DUAL_PACING), 2, VENTRICULAR_SPIKE_MV),
    ):
        if episode.kind in kinds:
            _, boundaries_s = _locate_waves(beats, episode)
            onsets_s = boundaries_s[:, column]
            add_spikes(signal, onsets_s, amplitudes_mv, fs, create_rng(beats.seed, Stream.SPIKES))


def synthesize_beats(beats: PatientBeats, episode: Episode, config: SamplerConfig) -> FloatArray:
    """Return one ECG without its noise and its pacing spikes, of shape (8, config.seq_length)."""
    n_samples = round(config.duration_s * TEMPLATE_FS)
    templates = _build_templates(beats, episode)
    signal = synthesize_beat_train(templates, episode.events.beat_times, episode.rhythm.rr_s, n_samples)
    if episode.has_separate_p_waves:
        signal += _synthesize_atrial_activity(beats, episode, n_samples)
    # A real ECG is AC-coupled, whereas the baseline of a clean one is at 0 mV.
    signal -= episode.noise_level * signal.mean(1, keepdims=True)
    return resample_to_length(signal, config.seq_length)


def annotate_beats(beats: PatientBeats, episode: Episode, config: SamplerConfig) -> pd.DataFrame:
    """Return the table of `build_annotations` for the ECG of `synthesize_beats`."""
    peaks_s, boundaries_s = _locate_waves(beats, episode)
    # Resampling aligns the edges of the sampling intervals, and not the first samples.
    delay_s = (1 / TEMPLATE_FS - 1 / config.fs) / 2
    return build_annotations(
        peaks_s + delay_s, episode.events.beat_types, boundaries_s + delay_s, config.fs, config.seq_length
    )
