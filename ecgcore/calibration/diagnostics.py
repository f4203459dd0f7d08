"""Discrimination, and the direction of each class's miscalibration, neither of which an ECE shows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ecgcore.calibration import binning
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.labels import describe_class_mean
from ecgcore.calibration.logistic import fit_intercept, fit_intercept_and_slope
from ecgcore.calibration.metric_definitions.brier import compute_class_brier, compute_row_brier
from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.errors import format_item_list
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.stats.bootstrap import compute_linearized_interval
from ecgcore.stats.classification_metrics import compute_auroc_with_influence
from ecgcore.stats.targets import LabeledProbabilities

_MIN_POSITIVE_COUNT = 10  # Empirical: with fewer positives, a class's estimates are unreliable.
_FLOOR_DRAW_COUNT = 200  # Empirical: enough for a mean.
# Below these, a denominator counts as 0.
_MIN_EXPECTED_COUNT = 1e-12
_MIN_REFERENCE_BRIER = 1e-9
_CLASS_METRICS = ("auroc", "slope", "intercept", "observed_expected")
_SUMMARY_METRICS = ("auroc", "brier_skill", "slope", "intercept", "observed_expected")

type _Interval = tuple[float, float, float]
"""A value with its lower and upper 95% limits."""


class _Estimate(NamedTuple):
    value: float
    influence: FloatArray
    """Each row's first-order effect on `value`."""


@dataclass(frozen=True)
class Diagnostics:
    """Discrimination and direction of miscalibration.

    Attributes
    ----------
    summary : DataFrame
        ``value``, ``low`` and ``high`` of the Brier skill, and of the class means of the AUROC, slope, intercept and
        observed / expected ratio. A mean omits the classes for which the metric is undefined.
    per_class : DataFrame
        A row per evaluated class, with its positive count, ECE, floor, Brier score and the metrics above.
    notes : list of str
        The classes with an undefined metric.
    """

    summary: pd.DataFrame
    per_class: pd.DataFrame
    notes: list[str]

    def describe_scope(self, metric: str) -> str:
        """Name the classes that the `summary` value of `metric` is for."""
        if metric not in self.per_class:
            return "all classes"
        classes = self.per_class[metric].dropna().index
        return describe_class_mean(list(classes)) if len(classes) else "no class"

    def describe_scopes(self) -> str:
        """State the scope of every metric of `summary`, with the metrics that have the same one together."""
        labels_by_scope: dict[str, list[str]] = {}
        for name in self.summary.index:
            labels_by_scope.setdefault(self.describe_scope(name), []).append(get_metric_info(name).label)
        return " ".join(f"{', '.join(labels)}: {scope}." for scope, labels in labels_by_scope.items())

    def describe_rare_classes(self) -> str:
        """Name the classes with too few positives for a verdict of their own; an empty string if there are none."""
        classes = list(self.per_class.index[~self.per_class["enough_positives"]])
        if not classes:
            return ""
        return f"Too rare to be judged alone, with under {_MIN_POSITIVE_COUNT} positives: {format_item_list(classes)}."

    def to_frame(self) -> pd.DataFrame:
        """Format `summary` as text, with each metric's scope and help."""
        rows = []
        for name, row in self.summary.iterrows():
            info = get_metric_info(name)
            rows.append((info.label, self.describe_scope(name), format_with_interval(name, *row), info.help))
        return pd.DataFrame(rows, columns=["Metric", "Classes", "Value", "Meaning"]).set_index("Metric")

    def label_class_table(self) -> pd.DataFrame:
        """Return `per_class` with column names that differ from those of the overall ECE and Brier score."""
        return self.per_class.rename(columns={"ece": "class_ece", "brier": "class_brier"})


def _estimate_class_metrics(probs: FloatArray, outcomes: BoolArray) -> dict[str, _Estimate]:
    """Estimate those of `_CLASS_METRICS` that are defined for one class."""
    positive_count = int(outcomes.sum())
    if not 0 < positive_count < len(outcomes):
        return {}
    coefficients, influence = fit_intercept_and_slope(probs, outcomes)
    expected_count = max(float(probs.sum()), _MIN_EXPECTED_COUNT)
    ratio_influence = (outcomes - probs * positive_count / expected_count) / expected_count
    estimates = {
        "auroc": _Estimate(*compute_auroc_with_influence(outcomes, probs)),
        "slope": _Estimate(coefficients[1], influence[:, 1]),
        "intercept": _Estimate(*fit_intercept(probs, outcomes)),
        "observed_expected": _Estimate(positive_count / expected_count, ratio_influence),
    }
    return {name: estimate for name, estimate in estimates.items() if np.isfinite(estimate.value)}


def _average_estimates(estimates: list[_Estimate], group_indices: IntArray) -> _Interval:
    if not estimates:
        return np.nan, np.nan, np.nan
    value = float(np.mean([estimate.value for estimate in estimates]))
    influence = np.asarray(sum(estimate.influence for estimate in estimates)) / len(estimates)
    return value, *compute_linearized_interval(value, influence, group_indices)


def _compute_brier_skill(labeled: LabeledProbabilities, group_indices: IntArray) -> _Interval:
    """Compute 1 - Brier score / reference score, where the reference always predicts each class's prevalence."""
    prevalence = np.broadcast_to(labeled.flags.mean(0), labeled.probs.shape)
    model_scores = compute_row_brier(labeled)
    reference_scores = compute_row_brier(LabeledProbabilities(labeled.task, labeled.labels, prevalence))
    reference_total = reference_scores.sum()
    if reference_total < _MIN_REFERENCE_BRIER:
        return np.nan, np.nan, np.nan
    ratio = float(model_scores.sum() / reference_total)
    influence = (ratio * reference_scores - model_scores) / reference_total
    return 1 - ratio, *compute_linearized_interval(1 - ratio, influence, group_indices)


def _simulate_class_floors(probs: FloatArray, outcomes: BoolArray, n_bins: int, group_indices: IntArray) -> FloatArray:
    bin_indices = binning.assign_uniform_bins(probs, n_bins)
    residuals = binning.simulate_null_residuals(bin_indices, probs, n_bins, _FLOOR_DRAW_COUNT, np.random.default_rng(0))
    floors = binning.compute_binned_ece(residuals, len(probs)).mean(1)
    return np.asarray(floors * binning.compute_std_inflation(probs, outcomes, n_bins, group_indices))


def _describe_undefined_metrics(per_class: pd.DataFrame) -> list[str]:
    notes = []
    has_auroc = per_class["auroc"].notna()
    if single_outcome_classes := list(per_class.index[~has_auroc]):
        notes.append(
            f"{format_item_list(single_outcome_classes)}: one outcome is absent from these rows, so the AUROC, slope "
            "and observed/expected ratio are undefined, and the means omit the class."
        )
    if unfitted_classes := list(per_class.index[has_auroc & per_class["slope"].isna()]):
        notes.append(
            f"{format_item_list(unfitted_classes)}: the scores are constant or separate the outcomes perfectly, "
            "so the slope is undefined."
        )
    return notes


def compute_diagnostics(
    labeled: LabeledProbabilities, classes: tuple[str, ...], group_indices: IntArray, n_bins: int = DEFAULT_BIN_COUNT
) -> Diagnostics:
    """Compute the diagnostics, with sandwich intervals that treat each group as one unit."""
    class_indices = list(labeled.evaluated_class_indices)
    probs = labeled.probs[:, class_indices]
    outcomes = labeled.flags[:, class_indices]
    # The copies make each class contiguous.
    class_estimates = list(map(_estimate_class_metrics, np.array(probs.T), np.array(outcomes.T), strict=True))
    positive_counts = outcomes.sum(0)
    columns = {
        "positives": positive_counts,
        "enough_positives": positive_counts >= _MIN_POSITIVE_COUNT,
        "ece": binning.sum_uniform_bins(probs, outcomes, n_bins).compute_ece(),
        "floor": _simulate_class_floors(probs, outcomes, n_bins, group_indices),
        "brier": compute_class_brier(labeled)[class_indices],
    }
    intervals = {"brier_skill": _compute_brier_skill(labeled, group_indices)}
    for name in _CLASS_METRICS:
        columns[name] = np.array(
            [estimates[name].value if name in estimates else np.nan for estimates in class_estimates]
        )
        defined_estimates = [estimates[name] for estimates in class_estimates if name in estimates]
        intervals[name] = _average_estimates(defined_estimates, group_indices)
    per_class = pd.DataFrame(columns, pd.Index([classes[index] for index in class_indices], name="class"))
    summary = pd.DataFrame.from_dict(intervals, "index", columns=["value", "low", "high"]).rename_axis("metric")
    summary.loc["auroc"] = summary.loc["auroc"].clip(0, 1)
    return Diagnostics(summary.loc[list(_SUMMARY_METRICS)], per_class, _describe_undefined_metrics(per_class))
