"""The operating points of one model on its test rows, overall and by subgroup."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.alignment import align_classes
from ecgcore.calibration.class_scores import ClassScores, ClassValues, resolve_prevalence
from ecgcore.calibration.operating_points import (
    COUNTS,
    describe_undefined_rates,
    format_interval_columns,
    tabulate_discrimination,
    tabulate_operating_points,
)
from ecgcore.calibration.subgroup_levels import find_subgroup_levels
from ecgcore.calibration.thresholds import Thresholds, describe_rule, fit_thresholds
from ecgcore.core.array_types import FloatArray
from ecgcore.io.predictions import Predictions
from ecgcore.stats.ranking import has_enough_outcomes


@dataclass(frozen=True, eq=False)
class OperatingReview:
    """The result of `review_operating_points`.

    Attributes
    ----------
    predictions : Predictions
    thresholds : Thresholds
        For at least the evaluated classes of `predictions`.
    prevalence : Series
        By class, with NaN for the observed prevalence.
    """

    predictions: Predictions
    thresholds: Thresholds
    prevalence: pd.Series

    @cached_property
    def scores(self) -> ClassScores:
        """The test rows."""
        return ClassScores.from_split(self.predictions.test, self.predictions.classes)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table of `compute_operating_points`."""
        return tabulate_operating_points(self.scores, *self._get_settings())

    @cached_property
    def discrimination(self) -> pd.DataFrame:
        """The AUROC and AUPRC of each class, with ``_low`` and ``_high``."""
        return tabulate_discrimination(self.scores)

    @property
    def caption(self) -> str:
        """The origin of the thresholds, and the meaning of the columns."""
        return (
            f"{describe_rule(self.thresholds.rule)} PPV and NPV are at the listed prevalence, and the AUPRC and "
            "the curves at the observed one. "
            "In brackets, patient-level 95% intervals."
        )

    @property
    def notes(self) -> list[str]:
        """The reason for each undefined value."""
        return self.thresholds.notes + describe_undefined_rates(self.table)

    def _get_settings(self) -> tuple[FloatArray, FloatArray]:
        index = self.scores.index
        return self.thresholds.values[index].to_numpy(), self.prevalence[index].to_numpy()

    def tabulate_subgroups(self, column: str) -> pd.DataFrame:
        """Return a row per ``subgroup`` of `column` and ``class``, with the areas and the operating point.

        The areas are NaN where the subgroup has fewer than 5 positive or negative rows.
        """
        _, levels = find_subgroup_levels(self.predictions, column)
        tables = {}
        for level in levels.categories:
            scores = self.scores.take(np.asarray(levels == level))
            points = tabulate_operating_points(scores, *self._get_settings())
            areas = tabulate_discrimination(scores)
            areas.loc[~has_enough_outcomes(scores.indicators), areas.columns.drop("positives")] = np.nan
            tables[level] = areas.join(points)
        return pd.concat(tables, names=["subgroup"]).reset_index()

    def compute_confusion_matrix(self) -> pd.DataFrame | None:
        """Count the rows by label (index) and most probable class (columns); None unless the task is multi-class."""
        if self.predictions.task != "multiclass":
            return None
        labeled = self.predictions.test.outcomes
        classes = self.predictions.classes
        cell_indices = labeled.labels.astype(np.intp) * len(classes) + labeled.probs.argmax(1)
        counts = np.bincount(cell_indices, minlength=len(classes) ** 2).reshape(len(classes), -1)
        return pd.DataFrame(counts, pd.Index(classes, name="label"), list(classes))

    def compute_class_confusion_matrix(self, class_name: str) -> pd.DataFrame:
        """Count the rows of one class by label (index) and by decision at its threshold (columns)."""
        counts = self.table.loc[class_name, ["tp", "fn", "fp", "tn"]].to_numpy(float).reshape(2, 2)
        outcomes = ["Positive", "Negative"]
        return pd.DataFrame(counts, pd.Index(outcomes, name="label"), outcomes)

    def to_frame(self) -> pd.DataFrame:
        """Format the threshold, the prevalence and the rates of each class as text."""
        return format_interval_columns(self.table.drop(columns=list(COUNTS)))

    def format_validation_points(self) -> pd.DataFrame | None:
        """Format the validation rows as `to_frame` does the test rows; None if there are none."""
        if self.predictions.val is None:
            return None
        scores = ClassScores.from_split(self.predictions.val, self.predictions.classes)
        table = tabulate_operating_points(scores, *self._get_settings())
        return format_interval_columns(table.drop(columns=list(COUNTS)))

    def format_counts_and_areas(self) -> pd.DataFrame:
        """Format the areas and the four counts of each class as text."""
        return format_interval_columns(self.discrimination.join(self.table[list(COUNTS)]))

    def summary(self) -> dict[str, Any]:
        """Return ``threshold_rule``, ``operating_points`` and ``discrimination`` by class, and ``confusion_matrix``."""
        confusion_matrix = self.compute_confusion_matrix()
        return {
            "threshold_rule": self.thresholds.rule,
            "operating_points": self.table.to_dict("index"),
            "discrimination": self.discrimination.to_dict("index"),
            "confusion_matrix": None if confusion_matrix is None else confusion_matrix.to_dict("index"),
        }


def format_subgroup_points(table: pd.DataFrame) -> pd.DataFrame:
    """Format a table of `OperatingReview.tabulate_subgroups` as text, without the settings and the counts."""
    return format_interval_columns(table.drop(columns=["threshold", "prevalence", *COUNTS]))


def review_operating_points(
    predictions: Predictions,
    *,
    threshold: str | ClassValues | None = None,
    prevalence: ClassValues | None = None,
    fit: Predictions | None = None,
) -> OperatingReview:
    """Select thresholds on the validation split, and evaluate them on the test split.

    Parameters
    ----------
    predictions : Predictions
        From `read_predictions` or `evaluate_run`.
    threshold : str, float, array-like of shape (n_classes,) or mapping of str to float, optional
        A rule of `select_thresholds`, or fixed thresholds. The default is ``"youden"``, or 0.5 without validation rows.
    prevalence : float, array-like of shape (n_classes,) or mapping of str to float, optional
        The prevalence for PPV and NPV. The default is the observed prevalence.
    fit : Predictions, optional
        Select the thresholds on its validation split instead. Classes are matched by name.

    Returns
    -------
    review : OperatingReview
        Has ``table``, as `compute_operating_points` returns it, ``discrimination`` with the AUROC and AUPRC of each
        class, ``tabulate_subgroups(column)``, ``compute_confusion_matrix()``, ``notes`` and ``summary()``.

    Raises
    ------
    InputError
        If an argument is invalid, or `threshold` is a rule and there are no validation rows.

    Examples
    --------
    >>> rows = [("label", "prob"), (1, 0.9), (1, 0.3), (0, 0.2), (0, 0.1)]
    >>> np.savetxt("points.csv", rows, fmt="%s", delimiter=",")
    >>> review = review_operating_points(read_predictions("points.csv"), threshold=0.5)
    >>> review.table["sensitivity"].tolist(), review.discrimination["auprc"].tolist()
    ([0.5], [1.0])
    """
    fit = fit or predictions
    classes = fit.evaluated_classes
    class_prevalence = pd.Series(resolve_prevalence(prevalence, classes), classes)
    return OperatingReview(align_classes(predictions, fit), fit_thresholds(fit, threshold), class_prevalence)
