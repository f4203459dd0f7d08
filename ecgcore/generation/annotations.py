"""The ground truth of generated ECGs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, StrArray
from ecgcore.generation.conditions import GenerationConditions

BOUNDARY_COLUMNS = ("p_onset_s", "p_offset_s", "qrs_onset_s", "qrs_offset_s", "t_offset_s")


class Patient(NamedTuple):
    """The conditions and the seed that determine the morphology which several ECGs share."""

    conditions: GenerationConditions
    seed: np.random.SeedSequence


class AnnotatedEcgs(NamedTuple):
    """ECGs of shape (n_ecgs, 8, n_samples) in mV, and the table of `build_annotations` for each."""

    signals: FloatArray
    annotations: list[pd.DataFrame]


def build_annotations(
    times_s: FloatArray, beat_types: StrArray, boundaries_s: FloatArray, fs: float, sample_count: int
) -> pd.DataFrame:
    """Return a row for each beat within the ECG: ``time_s``, ``sample``, ``type`` and the `BOUNDARY_COLUMNS`.

    The type is a WFDB annotation symbol. A boundary is NaN if the beat has no such wave.
    """
    samples = np.rint(times_s * fs).astype(int)
    columns = dict(zip(BOUNDARY_COLUMNS, boundaries_s.T, strict=True))
    table = pd.DataFrame({"time_s": times_s, "sample": samples, "type": beat_types, **columns})
    return table[(samples >= 0) & (samples < sample_count)].reset_index(drop=True)
