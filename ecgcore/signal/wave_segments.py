"""The samples of each beat's P wave, QRS complex and ST-T segment, and their removal."""

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.leads import validate_lead_names
from ecgcore.core.recording import Recording
from ecgcore.signal.analysis import analyze_ecg
from ecgcore.signal.beat_table import build_beat_table
from ecgcore.signal.filters import interpolate_missing_samples

_BOUNDARY_COLUMNS = {
    "P": ["p_onset_s", "p_offset_s"],
    "QRS": ["qrs_onset_s", "qrs_offset_s"],
    "ST-T": ["qrs_offset_s", "t_offset_s"],
}
WAVE_NAMES = tuple(_BOUNDARY_COLUMNS)


def find_wave_segments(recording: Recording) -> dict[str, IntArray]:
    """Return for each of `WAVE_NAMES` its first and last sample in each beat that has both, with shape (n, 2)."""
    lead_names = validate_lead_names(recording.lead_names, len(recording.signal))
    beats = build_beat_table(analyze_ecg(recording.signal, recording.fs, lead_names))
    last_index = recording.signal.shape[1] - 1
    return {
        wave: np.rint(beats[columns].dropna().to_numpy() * recording.fs).astype(int).clip(0, last_index)
        for wave, columns in _BOUNDARY_COLUMNS.items()
    }


def interpolate_segments(signal: FloatArray, segments: IntArray) -> FloatArray:
    """Return a copy of ``[C, T]`` `signal` with a straight line across each of `segments`. Gaps stay NaN."""
    masked = signal.astype(np.float32)
    for first, last in segments:
        masked[:, first + 1 : last] = np.nan
    return np.where(np.isfinite(signal), interpolate_missing_samples(masked), np.nan)
