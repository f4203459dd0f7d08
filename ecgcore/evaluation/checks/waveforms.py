"""Waveforms and labels for the checks that need more than the features of a set."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, IntArray, StrArray
from ecgcore.datasets.harmonization import SignalFormat
from ecgcore.evaluation.feature_set import FeatureSet

# Bounds the memory and the time of these checks, which use a random sample of a larger set.
MAX_WAVEFORM_COUNT = 3000
# That sample starts with up to this many ECGs of each class, so that it cannot miss a rare one.
_MIN_CLASS_SAMPLE_SIZE = 50
# Sufficient to train a classifier or to detect a copy (empirical).
_MAX_SAMPLING_RATE = 100


@dataclass(frozen=True)
class LabeledWaveforms:
    """ECGs with their labels and subjects.

    Attributes
    ----------
    signals : ndarray of shape (n_ecgs, n_leads, n_samples)
    indicators : DataFrame of shape (n_ecgs, n_classes)
        0 or 1, with the class names as columns.
    subjects : ndarray of shape (n_ecgs,)
    """

    signals: FloatArray
    indicators: pd.DataFrame
    subjects: StrArray

    @property
    def subject_count(self) -> int:
        """The number of distinct subjects."""
        return len(set(self.subjects))

    def list_varying_classes(self) -> list[str]:
        """Return the classes that have both positive and negative ECGs."""
        return [name for name in self.indicators if 0 < self.indicators[name].mean() < 1]


def limit_sampling_rate(signal_format: SignalFormat) -> SignalFormat:
    """Return `signal_format` with a sampling rate of at most 100 Hz."""
    return replace(signal_format, fs=min(signal_format.fs, _MAX_SAMPLING_RATE))


def read_waveforms(feature_set: FeatureSet, signal_format: SignalFormat, rows: IntArray) -> FloatArray:
    """Read the ECGs in the distinct `rows` of ``feature_set.profile``, in that order."""
    assert feature_set.ecgs is not None
    pending_indices = {feature_set.names[row]: index for index, row in enumerate(rows)}
    signals = np.zeros((len(rows), len(signal_format.leads), signal_format.sample_count), np.float32)
    for batch, names in signal_format.iter_batches(feature_set.ecgs):
        for signal, name in zip(batch, names, strict=True):
            if name in pending_indices:
                signals[pending_indices.pop(name)] = signal
        if not pending_indices:
            break
    return signals


def sample_labeled_rows(indicators: pd.DataFrame) -> IntArray:
    """Return the labeled rows in order, or a random `MAX_WAVEFORM_COUNT` of them that include every class."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(indicators.notna().all(axis=1)))
    is_positive = indicators.to_numpy()[rows] == 1
    # Each row's lowest rank among the ECGs of its classes.
    class_ranks = np.where(is_positive, is_positive.cumsum(0), np.inf).min(1, initial=np.inf)
    order = np.argsort(np.minimum(class_ranks, _MIN_CLASS_SAMPLE_SIZE + 1), kind="stable")
    return np.sort(rows[order[:MAX_WAVEFORM_COUNT]])


def read_labeled_waveforms(feature_set: FeatureSet, signal_format: SignalFormat) -> LabeledWaveforms | None:
    """Read the ECGs of `sample_labeled_rows`, at 100 Hz or less. Return None if there are none."""
    if feature_set.ecgs is None or feature_set.indicators is None or feature_set.subjects is None:
        return None
    rows = sample_labeled_rows(feature_set.indicators)
    if len(rows) == 0:
        return None
    signals = read_waveforms(feature_set, limit_sampling_rate(signal_format), rows)
    return LabeledWaveforms(signals, feature_set.indicators.iloc[rows].astype(int), feature_set.subjects[rows])
