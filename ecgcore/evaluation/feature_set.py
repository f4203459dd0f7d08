"""The features of a set of ECGs, which replace its waveforms in most checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, FloatArray, IntArray
from ecgcore.core.leads import DERIVED_LEAD_WEIGHTS
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.signal.features import prepend_heart_rates

MEASURES = ("heart_rate", "pr_ms", "qrs_ms", "qtc_ms", "axis_deg", "rr_variation")
# The times, relative to the R peak, at which the median beat is sampled: densely in the QRS complex.
BEAT_POINTS_MS = np.concatenate([np.arange(-260, -60, 25), np.arange(-60, 61, 10), np.arange(85, 480, 30)])
# compute_waveform_features gives a standard deviation, two percentiles and four band powers per lead.
_WAVEFORM_FEATURES_PER_LEAD = 7


class FeatureSpace(StrEnum):
    """A representation in which the distributions of two sets are compared."""

    HANDCRAFTED = "handcrafted"
    BEAT_SHAPE = "beat shape"
    ENCODER = "encoder"


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile:
    """Feature arrays with one row per ECG. The field names are the keys of the bundled ``.npz`` files.

    Attributes
    ----------
    waveform : ndarray of shape (n_ecgs, 7 * n_leads + n_lead_pairs)
        The handcrafted features without the heart rate.
    measures : ndarray of shape (n_ecgs, 6)
        The values of `MEASURES`; NaN where one is not measurable.
    beats : ndarray of shape (n_ecgs, n_independent_leads, n_points)
        The median beat at `BEAT_POINTS_MS`; zeros for an ECG without one.
    reversed : ndarray of shape (n_ecgs,)
        1 if the median beat appears reversed in time, and otherwise 0.
    log_spectrum : ndarray of shape (n_ecgs, n_frequencies)
        The base-10 logarithm of the power density of the rhythm lead, from 0 Hz to the Nyquist frequency.
    einthoven : ndarray of shape (n_ecgs,)
        The mean relative residual of the derived limb leads; NaN if the leads do not allow it.
    embedding : ndarray of shape (n_ecgs, n_features)
        The encoder's features.
    """

    waveform: FloatArray
    measures: FloatArray
    beats: FloatArray
    reversed: FloatArray
    log_spectrum: FloatArray
    einthoven: FloatArray
    embedding: FloatArray

    def __len__(self) -> int:
        return len(self.measures)

    @property
    def heart_rates(self) -> FloatArray:
        """The heart rate of each ECG in bpm; NaN for one with fewer than two beats."""
        return self.measures[:, MEASURES.index("heart_rate")]

    @property
    def lead_count(self) -> int:
        """The number of leads."""
        # Solves width = k * n + n * (n - 1) / 2 for the lead count n, with k features per lead.
        coefficient = 2 * _WAVEFORM_FEATURES_PER_LEAD - 1
        return (math.isqrt(coefficient**2 + 8 * self.waveform.shape[1]) - coefficient) // 2

    @property
    def lead_stds(self) -> FloatArray:
        """The standard deviation of each lead, of shape (n_ecgs, n_leads)."""
        return self.waveform[:, : self.lead_count]

    @property
    def lead_correlations(self) -> FloatArray:
        """The upper triangle of each ECG's lead correlation matrix, of shape (n_ecgs, n_lead_pairs)."""
        return self.waveform[:, _WAVEFORM_FEATURES_PER_LEAD * self.lead_count :]

    def get_features(self, space: FeatureSpace) -> FloatArray:
        """Return the ``(n_ecgs, n_features)`` matrix of `space`."""
        match space:
            case FeatureSpace.HANDCRAFTED:
                return prepend_heart_rates(self.heart_rates, self.waveform)
            case FeatureSpace.BEAT_SHAPE:
                return self.beats.reshape(len(self), -1)
            case FeatureSpace.ENCODER:
                return self.embedding

    def to_arrays(self) -> dict[str, FloatArray]:
        """Return the arrays by field name."""
        return dict(vars(self))

    def select(self, indices: IntArray) -> Profile:
        """Return the profile of the ECGs at `indices`."""
        return Profile(**{name: values[indices] for name, values in self.to_arrays().items()})


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """The usable ECGs of a set, with their features.

    Attributes
    ----------
    name : str
    profile : Profile
    names : list of str
        The name of the ECG in each row of `profile`.
    notes : list of str
        The ECGs that were skipped, and the conversions for the encoder.
    ecgs : RecordingSet or None
        None for a bundled set, which has no waveforms.
    costs : mapping of str to float
        The `ModelBenchmark` results of the set's generator.
    skipped_count : int
        The number of ECGs that could not be used, and have no row.
    indicators : DataFrame of shape (n_ecgs, n_classes), or None
        0 or 1, with the class names as columns; NaN for an ECG without labels.
    subjects : ndarray of shape (n_ecgs,), or None
        None if each ECG counts as its own subject.
    """

    name: str
    profile: Profile
    names: list[str]
    notes: list[str]
    ecgs: RecordingSet | None = None
    costs: Mapping[str, float] = field(default_factory=dict)
    skipped_count: int = 0
    indicators: pd.DataFrame | None = None
    subjects: Array | None = None

    @property
    def total_count(self) -> int:
        """The number of ECGs that were given, including the skipped ones."""
        return len(self.names) + self.skipped_count

    def find_class_rows(self) -> dict[str, IntArray]:
        """Return the rows of each class that has any."""
        if self.indicators is None:
            return {}
        return {str(name): np.flatnonzero(column == 1) for name, column in self.indicators.items() if column.sum()}


def find_independent_leads(lead_names: Sequence[str]) -> list[int]:
    """Return the indices of the leads that cannot be derived from the others."""
    if not {"I", "II"} <= set(lead_names):
        return list(range(len(lead_names)))
    return [index for index, lead in enumerate(lead_names) if lead not in DERIVED_LEAD_WEIGHTS]
