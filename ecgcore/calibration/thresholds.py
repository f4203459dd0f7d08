"""Selecting a decision threshold for each class on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
import pandas as pd

from ecgcore.calibration.class_scores import ClassScores, ClassValues, resolve_class_values
from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray
from ecgcore.core.errors import InputError, format_item_list, warn_measurement
from ecgcore.io.predictions import Predictions
from ecgcore.stats.class_matching import ClassOptions
from ecgcore.stats.ranking import count_by_threshold, has_both_outcomes

DEFAULT_THRESHOLD = 0.5
FIXED_RULE = "fixed"
"""The name of the rule of thresholds that are given as numbers."""


class Criterion(StrEnum):
    """What a rule maximizes, or keeps at or above a target."""

    YOUDEN = "youden"
    F1 = "f1"
    SENSITIVITY = "sensitivity"
    SPECIFICITY = "specificity"

    @property
    def has_target(self) -> bool:
        """Whether the rule is written ``CRITERION=TARGET``."""
        return self in (Criterion.SENSITIVITY, Criterion.SPECIFICITY)


@dataclass(frozen=True)
class _Rule:
    criterion: Criterion
    target: float = np.nan

    @classmethod
    def parse(cls, text: object) -> Self:
        name, separator, target_text = str(text).replace(" ", "").lower().partition("=")
        target = float(pd.to_numeric(target_text, errors="coerce"))
        if name in Criterion and (0 < target <= 1 if Criterion(name).has_target else not separator):
            return cls(Criterion(name), target)
        raise InputError(
            "The threshold rule must be youden, f1, sensitivity=TARGET or specificity=TARGET, with a TARGET above 0 "
            f"and at most 1; got {text!r}."
        )

    def select_threshold(self, is_positive: BoolArray, probs: FloatArray) -> float:
        if not has_both_outcomes(is_positive):
            return np.nan
        counts = count_by_threshold(is_positive, probs)
        positive_count = counts.true_positives[-1]
        match self.criterion:
            case Criterion.YOUDEN:
                # In integers, so that ties are exact.
                scaled_index = counts.true_positives * counts.false_positives[-1]
                scaled_index -= counts.false_positives * positive_count
                index = scaled_index.argmax()
            case Criterion.F1:
                predicted_counts = counts.true_positives + counts.false_positives
                index = (counts.true_positives / (predicted_counts + positive_count)).argmax()
            case Criterion.SENSITIVITY:
                index = (counts.sensitivity >= self.target).argmax()
            case Criterion.SPECIFICITY:
                is_feasible = counts.specificity >= self.target
                if not is_feasible.any():
                    return float(np.nextafter(probs.max(), 1)) if probs.max() < 1 else np.nan
                index = counts.true_positives[is_feasible].argmax()
        return float(counts.thresholds[index])


@dataclass(frozen=True, eq=False)
class Thresholds:
    """Decision thresholds with their origin.

    Attributes
    ----------
    values : Series
        By class, on the scale of the model's raw probabilities. NaN where the rule has no solution.
    rule : str
        The rule, or `FIXED_RULE`.
    notes : list of str
    """

    values: pd.Series
    rule: str
    notes: list[str]


def describe_rule(rule: str) -> str:
    """Return a sentence that says where thresholds with this `Thresholds.rule` come from."""
    origin = "are fixed" if rule == FIXED_RULE else f"are selected on validation rows by the rule {rule}"
    return f"Thresholds {origin}, and apply to the probabilities before recalibration."


def _apply_rule(scores: ClassScores, rule: str) -> Thresholds:
    parsed_rule = _Rule.parse(rule)
    thresholds = list(map(parsed_rule.select_threshold, scores.indicators.T, scores.probs.T, strict=True))
    values = pd.Series(thresholds, scores.index, name="threshold")
    notes = []
    if undefined := list(values.index[values.isna()]):
        notes.append(
            f"{format_item_list(undefined)}: the threshold is NaN, because the validation rows lack positives or "
            f"negatives, or no threshold meets the rule {rule}."
        )
    return Thresholds(values, rule, notes)


def fit_thresholds(predictions: Predictions, threshold: str | ClassValues | None = None) -> Thresholds:
    """Apply a rule to the validation split, or validate fixed thresholds. The test labels are never used.

    The default is Youden's rule, or 0.5 if there is no validation split.
    """
    if threshold is None:
        threshold = Criterion.YOUDEN.value if predictions.val else DEFAULT_THRESHOLD
    if not isinstance(threshold, str):
        classes = predictions.evaluated_classes
        values = resolve_class_values(threshold, classes, "threshold")
        return Thresholds(pd.Series(values, pd.Index(classes, name="class"), name="threshold"), FIXED_RULE, [])
    _Rule.parse(threshold)
    if predictions.val is None:
        raise InputError(
            f"The threshold rule {threshold!r} needs validation rows, and {predictions.name} has none. Add a split "
            "column, or pass a number as the threshold."
        )
    return _apply_rule(ClassScores.from_split(predictions.val, predictions.classes), threshold)


def select_thresholds(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    rule: str = "youden",
    *,
    task: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
) -> FloatArray:
    """Select a decision threshold for each class. Pass validation rows, never the rows that are reported.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities in [0, 1]. One column is the probability of the positive class.
    rule : str, default "youden"
        ``"youden"`` maximizes sensitivity + specificity, and ``"f1"`` the F1 score. ``"sensitivity=0.9"`` maximizes
        the specificity at a sensitivity of at least 0.9, and ``"specificity=0.95"`` the reverse. Of equally good
        thresholds, the highest is selected.
    task, class_names, positive_label, label_base : optional
        The task, and how labels map to columns. See `resolve_task_shape`.

    Returns
    -------
    thresholds : ndarray of shape (n_classes,)
        One for each row of `compute_operating_points`, so one for a binary task. A probability equal to the threshold
        is positive.

    Raises
    ------
    InputError
        If `rule` is invalid, or the labels cannot be matched to the columns of `y_prob`.

    Warns
    -----
    MeasurementWarning
        If a class lacks positives or negatives, or no threshold meets the target. Its threshold is NaN.

    Examples
    --------
    >>> select_thresholds([0, 0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4, 0.9], "sensitivity=0.9")
    array([0.3])
    """
    options = ClassOptions(class_names, positive_label, label_base)
    thresholds = _apply_rule(ClassScores.from_arrays(y_true, y_prob, None, task, options), rule)
    for note in thresholds.notes:
        warn_measurement(note)
    return np.array(thresholds.values)
