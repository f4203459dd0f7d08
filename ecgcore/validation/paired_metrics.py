"""Metrics at frozen thresholds, with each row's influence, from which patient-level intervals follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ecgcore.calibration.binning import assign_uniform_bins
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.core.array_types import Array, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.cases import Cases
from ecgcore.stats.bootstrap import compute_linearized_interval
from ecgcore.stats.classification_metrics import compute_auroc_with_influence
from ecgcore.stats.decisions import apply_threshold
from ecgcore.stats.proportions import Interval, estimate_proportion
from ecgcore.stats.targets import to_probabilities

METRIC_NAMES = ("auroc", "sensitivity", "specificity", "ece", "brier")
MIN_INTERVAL_COUNT = 5
"""With fewer positives or negatives, a class has no linearized interval: its variance is too often zero."""


def to_interval_columns(name: str, interval: Interval) -> dict[str, float]:
    """Return the table columns `name`, ``<name>_low`` and ``<name>_high``."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value with each row's first-order effect on it. The value is NaN where the metric is undefined."""

    value: float
    influence: FloatArray

    def __sub__(self, other: Self) -> Estimate:
        return Estimate(self.value - other.value, self.influence - other.influence)

    def compute_interval(self, patient_indices: IntArray, low: float = -1, high: float = 1) -> Interval:
        """Return the value with its cluster-robust interval, limited to the range from `low` to `high`."""
        # A subset of rows can lack some patients, who must not count as clusters.
        _, group_indices = np.unique(patient_indices, return_inverse=True)
        limits = np.clip(compute_linearized_interval(self.value, self.influence, group_indices), low, high)
        return Interval(self.value, float(limits[0]), float(limits[1]))


def estimate_mean(values: Array, is_included: BoolArray | None = None) -> Estimate:
    """Estimate the mean of `values` over the rows of `is_included`, by default all."""
    is_included = np.ones(len(values), bool) if is_included is None else is_included
    if not is_included.any():
        return Estimate(np.nan, np.zeros(len(values)))
    mean = float(values[is_included].mean())
    return Estimate(mean, np.where(is_included, values - mean, 0) / is_included.sum())


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the macro average of the `estimates` that are defined."""
    defined = [estimate for estimate in estimates if np.isfinite(estimate.value)]
    if not defined:
        return estimates[0]
    value = float(np.mean([estimate.value for estimate in defined]))
    return Estimate(value, np.mean([estimate.influence for estimate in defined], 0))


def _estimate_ece(is_positive: BoolArray, probabilities: FloatArray) -> Estimate:
    """Estimate the ECE as the mean of the residuals, each with the sign of its bin's sum."""
    residuals = is_positive - probabilities
    bin_indices = assign_uniform_bins(probabilities, DEFAULT_BIN_COUNT)
    return estimate_mean(np.sign(np.bincount(bin_indices, residuals))[bin_indices] * residuals)


def estimate_class_metrics(is_positive: BoolArray, probabilities: FloatArray, threshold: float) -> dict[str, Estimate]:
    """Estimate each of `METRIC_NAMES` for one class against the rest."""
    auroc = Estimate(np.nan, np.zeros(len(probabilities)))
    if is_positive.any() and not is_positive.all():
        auroc = Estimate(*compute_auroc_with_influence(is_positive, probabilities))
    return {
        "auroc": auroc,
        "sensitivity": estimate_mean(apply_threshold(probabilities, threshold), is_positive),
        "specificity": estimate_mean(~apply_threshold(probabilities, threshold), ~is_positive),
        "ece": _estimate_ece(is_positive, probabilities),
        "brier": estimate_mean(np.square(is_positive - probabilities)),
    }


def compute_fraction_interval(indicators: BoolArray, patient_indices: IntArray) -> Interval:
    """Return the mean of ``[N]`` or ``[N, K]`` `indicators`, with a Wilson interval on the effective sample size."""
    return estimate_proportion(indicators.ravel(), np.repeat(patient_indices, math.prod(indicators.shape[1:])))


def list_output_indices(classifier: LoadedClassifier) -> list[int]:
    """Return the indices of the classes to report. The negative class of a binary task only mirrors the positive."""
    return [1] if classifier.task == "binary" else list(range(len(classifier.classes)))


@dataclass(frozen=True, eq=False)
class DecisionClasses:
    """The classes that have a threshold.

    Attributes
    ----------
    task : str
    names : list of str
    output_indices : list of int
        The index of each class among the classifier's outputs.
    thresholds : ndarray of shape (n_classes,)
        A decision is positive if the probability is at least its threshold.
    indicators : ndarray of shape (n_cases, n_classes)
        The labels, which are valid only for the classes of `is_labeled`.
    is_labeled : ndarray of shape (n_classes,)
    notes : list of str
        The classes that are omitted or have no labels.
    """

    task: str
    names: list[str]
    output_indices: list[int]
    thresholds: FloatArray
    indicators: BoolArray
    is_labeled: BoolArray
    notes: list[str]

    def to_probabilities(self, logits: FloatArray) -> FloatArray:
        """Convert the logits of all outputs to the probabilities of these classes."""
        return to_probabilities(logits, self.task)[:, self.output_indices]


def select_decision_classes(classifier: LoadedClassifier, cases: Cases, thresholds: pd.Series) -> DecisionClasses:
    """Match `thresholds`, indexed by class, to the outputs of `classifier` and the labels of `cases`."""
    thresholds = pd.Series(thresholds, dtype=float).dropna()
    if unknown_names := [name for name in thresholds.index if name not in classifier.classes]:
        raise InputError(
            f"thresholds must be indexed by the classes {format_item_list(classifier.classes)}; "
            f"got {format_item_list(unknown_names)}."
        )
    # Infinity is the threshold of a class that is never predicted.
    if ((thresholds < 0) | ((thresholds > 1 + 1e-6) & np.isfinite(thresholds))).any():
        raise InputError(f"thresholds must be probabilities from 0 to 1; got {format_item_list(thresholds.tolist())}.")
    reported = {classifier.classes[index]: index for index in list_output_indices(classifier)}
    names = [name for name in reported if name in thresholds.index]
    if not names:
        raise InputError(f"thresholds has no value for any of the classes {format_item_list(reported)}.")
    indices = [reported[name] for name in names]
    indicators = np.zeros((len(cases.rows), len(names)), bool)
    is_labeled = np.zeros(len(names), bool)
    if cases.indicators is not None:
        indicators = cases.indicators[:, indices]
        is_labeled = cases.is_class_labeled[indices]
    notes = []
    if omitted_names := [name for name in reported if name not in names]:
        notes.append(f"Omitted, because they have no threshold: {format_item_list(omitted_names)}.")
    if unlabeled_names := [name for name, has_labels in zip(names, is_labeled, strict=True) if not has_labels]:
        notes.append(f"No metric that needs labels includes the unlabeled classes {format_item_list(unlabeled_names)}.")
    values = thresholds[names].to_numpy()
    return DecisionClasses(classifier.task, names, indices, values, indicators, is_labeled, notes)
