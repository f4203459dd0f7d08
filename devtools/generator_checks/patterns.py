"""The fraction of generated ECGs whose signal meets the criterion of the requested morphological pattern."""

import numpy as np

from ecgcore import measure_intervals, sample
from ecgcore.core.array_types import FloatArray
from ecgcore.generation.flow.pattern_criteria import CRITERIA, MeasuredBeat
from ecgcore.signal.delineation import FIDUCIAL_NAMES


def measure_beat(ecg: FloatArray, fs: float) -> MeasuredBeat | None:
    """Return the median beat of a 12-lead ECG as `measure_intervals` delineates it; None without a QRS complex."""
    intervals = measure_intervals(ecg, fs)
    if intervals.median_beat is None or np.isnan(intervals.qrs_ms):
        return None
    boundaries_ms = np.array([intervals.offsets_ms.get(name, np.nan) for name in FIDUCIAL_NAMES])
    return MeasuredBeat(intervals.median_beat, boundaries_ms, 60 / intervals.heart_rate)


def count_matches(code: str, ecgs: FloatArray, fs: float) -> int:
    """Return the number of `ecgs` that meet the criterion of `code`."""
    beats = [measure_beat(ecg, fs) for ecg in ecgs]
    return sum(CRITERIA[code].is_met(beat) for beat in beats if beat is not None)


def measure_patterns(ecg_count: int = 100, seed: int = 1802, fs: float = 500) -> dict[str, float | str]:
    """Return, for each pattern in sinus rhythm with the corpus's noise, the number of ECGs that meet its criterion."""
    rows: dict[str, float | str] = {}
    for code in CRITERIA:
        ecgs = sample(n=ecg_count, cond={"rhythm": "sinus", "labels": [code]}, fs=fs, seed=seed)
        rows[f"{code} meets its criterion"] = f"{count_matches(code, ecgs, fs)} of {ecg_count}"
    return rows
