"""Sensitivity, specificity and predictive values at a threshold, and the areas under the curves, by class."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ecgcore.calibration.class_scores import ClassScores, ClassValues, resolve_class_values, resolve_prevalence
from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import format_item_list, warn_measurement
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.stats.class_matching import ClassOptions
from ecgcore.stats.decisions import apply_threshold
from ecgcore.stats.proportions import UNDEFINED, Interval, estimate_proportion, estimate_weighted_fraction
from ecgcore.stats.ranking import estimate_areas

RATES = ("sensitivity", "specificity", "ppv", "npv")
COUNTS = ("tp", "fp", "tn", "fn")
_UNDEFINED_REASONS = {
    "sensitivity": "no row is positive",
    "specificity": "no row is negative",
    "ppv": "no row is predicted positive, or the adjustment for prevalence lacks a rate",
    "npv": "no row is predicted negative, or the adjustment for prevalence lacks a rate",
}


def _flatten_intervals(intervals: Mapping[str, Interval]) -> dict[str, float]:
    return {
        name + suffix: value
        for name, interval in intervals.items()
        for suffix, value in zip(("", "_low", "_high"), interval, strict=True)
    }


def _complement_interval(interval: Interval) -> Interval:
    return Interval(1 - interval.value, 1 - interval.high, 1 - interval.low)


def _compute_operating_point(
    is_positive: BoolArray, probs: FloatArray, group_indices: IntArray, threshold: float, prevalence: float
) -> dict[str, float]:
    is_adjusted = not np.isnan(prevalence)
    settings = {"threshold": threshold, "prevalence": prevalence if is_adjusted else float(is_positive.mean())}
    if np.isnan(threshold):
        return settings | _flatten_intervals(dict.fromkeys(RATES, UNDEFINED)) | dict.fromkeys(COUNTS, np.nan)
    is_predicted = apply_threshold(probs, threshold)
    is_correct = is_predicted == is_positive
    denominators = dict(zip(RATES, (is_positive, ~is_positive, is_predicted, ~is_predicted), strict=True))
    rates = {name: estimate_proportion(is_correct[mask], group_indices[mask]) for name, mask in denominators.items()}
    if is_adjusted:
        sensitivity = rates["sensitivity"]
        specificity = rates["specificity"]
        rates["ppv"] = estimate_weighted_fraction(sensitivity, _complement_interval(specificity), prevalence)
        rates["npv"] = estimate_weighted_fraction(specificity, _complement_interval(sensitivity), 1 - prevalence)
    counts = {
        "tp": int((is_predicted & is_correct).sum()),
        "fp": int((is_predicted & ~is_correct).sum()),
        "tn": int((~is_predicted & is_correct).sum()),
        "fn": int((~is_predicted & ~is_correct).sum()),
    }
    return settings | _flatten_intervals(rates) | counts


def tabulate_operating_points(scores: ClassScores, thresholds: FloatArray, prevalence: FloatArray) -> pd.DataFrame:
    """Return the table of `compute_operating_points` without a warning. A NaN `prevalence` is the observed one."""
    rows = [
        _compute_operating_point(is_positive, probs, scores.group_indices, threshold, class_prevalence)
        for is_positive, probs, threshold, class_prevalence in zip(
            scores.indicators.T, scores.probs.T, thresholds, prevalence, strict=True
        )
    ]
    return pd.DataFrame(rows, scores.index)


def tabulate_discrimination(scores: ClassScores) -> pd.DataFrame:
    """Return a row per class with ``positives``, and ``auroc`` and ``auprc`` with ``_low`` and ``_high``."""
    rows = [
        {"positives": int(is_positive.sum())}
        | _flatten_intervals(estimate_areas(is_positive, probs, scores.group_indices))
        for is_positive, probs in zip(scores.indicators.T, scores.probs.T, strict=True)
    ]
    return pd.DataFrame(rows, scores.index)


def describe_undefined_rates(table: pd.DataFrame) -> list[str]:
    """Return a note for each cause of NaN in a table of `tabulate_operating_points`."""
    has_threshold = table["threshold"].notna()
    notes = []
    if classes := list(table.index[~has_threshold]):
        notes.append(f"{format_item_list(classes)}: there is no threshold, so the rates and counts are NaN.")
    for rate, reason in _UNDEFINED_REASONS.items():
        if classes := list(table.index[has_threshold & table[rate].isna()]):
            notes.append(f"{format_item_list(classes)}: {rate} is NaN, because {reason}.")
    return notes


def format_interval_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Merge each column with its ``_low`` and ``_high`` columns as text, and label the columns."""
    table = table.reset_index() if table.index.name else table.reset_index(drop=True)
    columns = {}
    for name in table.columns:
        info = get_metric_info(name)
        label = info.label[:1].upper() + info.label[1:]
        if f"{name}_low" in table:
            intervals = table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
            columns[label] = [format_with_interval(name, *interval) for interval in intervals]
        elif not name.endswith(("_low", "_high")):
            is_float = pd.api.types.is_float_dtype(table[name])
            columns[label] = table[name].map(info.format).tolist() if is_float else table[name].tolist()
    return pd.DataFrame(columns)


def compute_operating_points(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    threshold: ClassValues = 0.5,
    prevalence: ClassValues | None = None,
    groups: ArrayLike | None = None,
    task: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
) -> pd.DataFrame:
    """Compute the sensitivity, specificity, PPV and NPV of each class against the rest, with 95% intervals.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities in [0, 1]. One column is the probability of the positive class.
    threshold : float, array-like of shape (n_classes,) or mapping of str to float, default 0.5
        A probability at or above it is positive. See `select_thresholds`.
    prevalence : float, array-like of shape (n_classes,) or mapping of str to float, optional
        The prevalence at which PPV and NPV are computed, by Bayes' theorem. The default is the observed prevalence.
    groups : array-like of shape (n_samples,), optional
        The independent unit, such as a patient ID. By default each row is its own group.
    task, class_names, positive_label, label_base : optional
        The task, and how labels map to columns. See `resolve_task_shape`.

    Returns
    -------
    table : DataFrame
        Indexed by class; a binary task has only its positive class. The columns are ``threshold``, ``prevalence``;
        ``sensitivity``, ``specificity``, ``ppv`` and ``npv``, each also with ``_low`` and ``_high``; and the counts
        ``tp``, ``fp``, ``tn`` and ``fn``. The limits are Wilson's, at the effective sample size of the groups.

    Raises
    ------
    InputError
        If an argument is invalid, or the labels cannot be matched to the columns of `y_prob`.

    Warns
    -----
    MeasurementWarning
        If a rate is NaN, because its denominator is 0 or the class has no threshold.

    Examples
    --------
    >>> table = compute_operating_points([1, 1, 0, 0], [0.9, 0.5, 0.6, 0.1], prevalence=0.2)
    >>> table.loc["Positive", ["sensitivity", "sensitivity_low", "specificity", "ppv"]].round(2).tolist()
    [1.0, 0.34, 0.5, 0.33]
    """
    options = ClassOptions(class_names, positive_label, label_base)
    scores = ClassScores.from_arrays(y_true, y_prob, groups, task, options)
    thresholds = resolve_class_values(threshold, scores.classes, "threshold")
    table = tabulate_operating_points(scores, thresholds, resolve_prevalence(prevalence, scores.classes))
    for note in describe_undefined_rates(table):
        warn_measurement(note)
    return table
