"""Paired differences between two models on the same test rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.binning import validate_bin_count
from ecgcore.calibration.class_scores import ClassScores, ClassValues
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.intervals import DEFAULT_RESAMPLE_COUNT, bootstrap_metrics, get_primary_metric
from ecgcore.calibration.labels import describe_task_scopes
from ecgcore.calibration.metric_types import MetricData
from ecgcore.calibration.pairing import PairedPredictions, pair_predictions
from ecgcore.calibration.thresholds import DEFAULT_THRESHOLD, describe_rule, fit_thresholds
from ecgcore.core.errors import format_item_list
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.io.predictions import Predictions, read_predictions
from ecgcore.stats.bootstrap import compute_linearized_interval
from ecgcore.stats.decisions import apply_threshold
from ecgcore.stats.proportions import estimate_paired_difference
from ecgcore.stats.ranking import AREA_ESTIMATORS, has_both_outcomes

ALL_CLASSES = "All classes"
_COLUMNS = ("class", "metric", "first", "second", "difference", "low", "high")
_UNDEFINED_VALUES = (np.nan,) * 5

type _Row = tuple[object, ...]
"""The values of `_COLUMNS`."""

_ROUNDING_ERROR = 1e-9


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """The result of `compare_models`.

    Attributes
    ----------
    pair : PairedPredictions
    table : DataFrame
        A row per ``class`` and ``metric``: the values ``first`` and ``second``, their ``difference`` (second minus
        first) and its 95% limits ``low`` and ``high``. The rows of ``"All classes"`` come first.
    thresholds : DataFrame
        A row per class, with the columns ``first`` and ``second``.
    rule : str
        The rule that selected the thresholds, or ``"fixed"``.
    n_bins, n_resamples : int
    notes : list of str
    """

    pair: PairedPredictions
    table: pd.DataFrame
    thresholds: pd.DataFrame
    rule: str
    n_bins: int
    n_resamples: int
    notes: list[str]

    @property
    def caption(self) -> str:
        """Which model is which, and the meaning of the columns."""
        scopes = describe_task_scopes(self.pair.first.task, self.pair.first.classes, "AUROC and AUPRC")
        return (
            f"First: {self.pair.first.name}. Second: {self.pair.second.name}. Each difference is second minus first on "
            f"{len(self.pair.group_indices):,} paired rows, with a patient-level 95% interval that is not adjusted "
            f"for multiple comparisons. {describe_rule(self.rule)} "
            f"In the rows for all classes, {scopes}"
        )

    def to_frame(self) -> pd.DataFrame:
        """Format `table` as text. ``Better`` names a model if the interval excludes 0."""
        rows = []
        for class_name, metric, first, second, difference, low, high in self.table.itertuples(index=False):
            info = get_metric_info(metric)
            better = "second" if info.get_sort_key(second) < info.get_sort_key(first) else "first"
            rows.append(
                {
                    "Class": class_name,
                    "Metric": info.label,
                    "First": info.format(first),
                    "Second": info.format(second),
                    "Difference": format_with_interval(metric, difference, low, high),
                    "Better": better if low > _ROUNDING_ERROR or high < -_ROUNDING_ERROR else "",
                }
            )
        return pd.DataFrame(rows)

    def summary(self) -> dict[str, Any]:
        """Return the comparison as the ``--json`` output of ``ecgcore compare`` has it."""
        return {
            "first": self.pair.first.name,
            "second": self.pair.second.name,
            "n_paired": len(self.pair.group_indices),
            "n_unmatched": self.pair.unmatched_counts,
            "threshold_rule": self.rule,
            "thresholds": self.thresholds.to_dict("index"),
            "differences": self.table.to_dict("records"),
            "notes": self.notes,
        }


def _compare_area(metric: str, first: ClassScores, second: ClassScores, pair: PairedPredictions) -> list[_Row]:
    """Return the row of the mean over the classes with both outcomes, and then a row for each class."""
    estimator = AREA_ESTIMATORS[metric]
    rows: list[_Row] = []
    areas = []
    total_influence = np.zeros(len(pair.group_indices))
    for index, name in enumerate(first.classes):
        is_positive = first.indicators[:, index]
        if not has_both_outcomes(is_positive):
            rows.append((name, metric, *_UNDEFINED_VALUES))
            continue
        first_area, first_influence = estimator(is_positive, first.probs[:, index])
        second_area, second_influence = estimator(is_positive, second.probs[:, index])
        influence = second_influence - first_influence
        limits = compute_linearized_interval(second_area - first_area, influence, pair.group_indices)
        rows.append((name, metric, first_area, second_area, second_area - first_area, *np.clip(limits, -1, 1)))
        areas.append((first_area, second_area))
        total_influence += influence
    if not areas:
        return [(ALL_CLASSES, metric, *_UNDEFINED_VALUES), *rows]
    first_mean, second_mean = np.mean(areas, 0)
    limits = compute_linearized_interval(second_mean - first_mean, total_influence / len(areas), pair.group_indices)
    return [(ALL_CLASSES, metric, first_mean, second_mean, second_mean - first_mean, *np.clip(limits, -1, 1)), *rows]


def _compare_rates(
    first: ClassScores, second: ClassScores, thresholds: pd.DataFrame, pair: PairedPredictions
) -> list[_Row]:
    is_first_correct = apply_threshold(first.probs, thresholds["first"].to_numpy()) == first.indicators
    is_second_correct = apply_threshold(second.probs, thresholds["second"].to_numpy()) == first.indicators
    rows: list[_Row] = []
    for index, name in enumerate(first.classes):
        is_positive = first.indicators[:, index]
        for metric, mask in (("sensitivity", is_positive), ("specificity", ~is_positive)):
            if not mask.any() or thresholds.loc[name].isna().any():
                rows.append((name, metric, *_UNDEFINED_VALUES))
                continue
            first_outcomes = is_first_correct[mask, index]
            second_outcomes = is_second_correct[mask, index]
            difference = estimate_paired_difference(first_outcomes, second_outcomes, pair.group_indices[mask])
            rows.append((name, metric, first_outcomes.mean(), second_outcomes.mean(), *difference))
    return rows


def _compare_calibration(pair: PairedPredictions, n_bins: int, n_resamples: int) -> list[_Row]:
    first, second = (
        bootstrap_metrics(MetricData(item.test.outcomes, n_bins), pair.group_indices, n_resamples=n_resamples, seed=0)
        for item in (pair.first, pair.second)
    )
    differences = (second - first).to_frame()
    return [
        (ALL_CLASSES, metric, first.values[metric], second.values[metric], *differences.loc[metric])
        for metric in dict.fromkeys(["ece", get_primary_metric(differences), "brier", "log_loss"])
    ]


def compare_models(
    first: Predictions | PathLike,
    second: Predictions | PathLike,
    *,
    threshold: str | ClassValues | None = None,
    n_bins: int = DEFAULT_BIN_COUNT,
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    progress: Progress = ignore_progress,
) -> ModelComparison:
    """Compute paired differences in discrimination, calibration, sensitivity and specificity on shared test rows.

    Rows are joined by record ID, or by position if an input has none, and classes by name. Rows and classes that only
    one input has are excluded and counted.

    Parameters
    ----------
    first, second : Predictions or path-like
        A path is read by `read_predictions`.
    threshold : str, float, array-like of shape (n_classes,) or mapping of str to float, optional
        A rule of `select_thresholds`, which is applied to each model's own validation rows, or fixed thresholds for
        both. The default is ``"youden"`` if both have validation rows, and else 0.5.
    n_bins : int, default 15
        Number of bins of the ECE.
    n_resamples : int, default 1000
        Number of bootstrap resamples for the calibration metrics.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.

    Returns
    -------
    comparison : ModelComparison
        Its ``table`` has a row per ``class`` and ``metric``, with ``first``, ``second``, the ``difference`` (second
        minus first) and its patient-level 95% limits ``low`` and ``high``. ``to_frame()`` formats it, and
        ``summary()`` returns everything as a dict.

    Raises
    ------
    InputError
        If the inputs share no row or no class, or disagree on a label or on the patients of the shared rows.

    Examples
    --------
    >>> np.savetxt("a.csv", [("record", "label", "prob"), (1, 1, 0.4), (2, 0, 0.6)], fmt="%s", delimiter=",")
    >>> np.savetxt("b.csv", [("record", "label", "prob"), (2, 0, 0.1), (1, 1, 0.8)], fmt="%s", delimiter=",")
    >>> compare_models("a.csv", "b.csv").table.loc[0, ["metric", "difference"]].to_dict()
    {'metric': 'auroc', 'difference': 1.0}
    """
    n_bins = validate_bin_count(n_bins)
    inputs = [item if isinstance(item, Predictions) else read_predictions(item) for item in (first, second)]
    pair = pair_predictions(*inputs)
    if threshold is None and not (pair.first.val and pair.second.val):
        threshold = DEFAULT_THRESHOLD
    if isinstance(threshold, Mapping):
        # A threshold may name a class of the first input that the second lacks.
        class_thresholds = fit_thresholds(inputs[0], threshold).values
        threshold = class_thresholds.reindex(pair.first.evaluated_classes)
    first_thresholds = fit_thresholds(pair.first, threshold)
    second_thresholds = fit_thresholds(pair.second, threshold)
    thresholds = pd.DataFrame({"first": first_thresholds.values, "second": second_thresholds.values})

    progress(0, "Comparing discrimination")
    first_scores = ClassScores.from_split(pair.first.test, pair.first.classes)
    second_scores = ClassScores.from_split(pair.second.test, pair.second.classes)
    rows = [row for metric in AREA_ESTIMATORS for row in _compare_area(metric, first_scores, second_scores, pair)]
    rows += _compare_rates(first_scores, second_scores, thresholds, pair)
    progress(0.5, "Resampling patients")
    rows += _compare_calibration(pair, n_bins, n_resamples)
    class_order = {name: index for index, name in enumerate([ALL_CLASSES, *first_scores.classes])}
    table = pd.DataFrame(sorted(rows, key=lambda row: class_order[str(row[0])]), columns=list(_COLUMNS))

    notes = pair.notes + first_thresholds.notes + second_thresholds.notes
    if undefined := list(table.loc[table["difference"].isna(), "class"].unique()):
        notes.append(
            f"{format_item_list(undefined)}: some differences are NaN, because the paired rows lack positives or "
            "negatives, or there is no threshold. A mean omits such classes."
        )
    unique_notes = list(dict.fromkeys(notes))
    return ModelComparison(pair, table, thresholds, first_thresholds.rule, n_bins, n_resamples, unique_notes)
