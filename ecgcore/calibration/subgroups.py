"""Calibration by sex, age band, site or any other column, with every subgroup compared on the same classes."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.evidence import FALSE_ALARM_RATE, Outcome, collect_evidence
from ecgcore.calibration.intervals import compute_interval_table, get_primary_metric
from ecgcore.calibration.labels import describe_class_mean
from ecgcore.calibration.metric_types import MetricData
from ecgcore.calibration.review import CalibrationReview
from ecgcore.calibration.subgroup_levels import find_subgroup_levels
from ecgcore.core.array_types import BoolArray, IntArray
from ecgcore.core.errors import format_item_list
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.io.omissions import is_pass_prevented
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.proportions import UNDEFINED
from ecgcore.stats.ranking import MIN_OUTCOME_COUNT, estimate_mean_auroc, has_enough_outcomes
from ecgcore.stats.targets import LabeledProbabilities

_MAX_RESAMPLE_COUNT = 400  # Empirical: bounds the time of a column with many subgroups.
# Empirical: a smaller subgroup gets no AUROC, so that it does not remove classes from the comparison of the others.
_MIN_AUROC_ROW_COUNT = 30


def _select_common_classes(indicators: Mapping[str, BoolArray]) -> dict[str, BoolArray]:
    """Return the classes of each subgroup's AUROC: the same ones for all, or none.

    The subgroups with the most evaluable classes come first. One that would leave no common class gets none.
    """
    evaluable = {level: has_enough_outcomes(rows) for level, rows in indicators.items()}
    is_common = np.ones_like(next(iter(evaluable.values())))
    included_levels = set()
    for level in sorted(evaluable, key=lambda level: (-evaluable[level].sum(), -len(indicators[level]))):
        if len(indicators[level]) >= _MIN_AUROC_ROW_COUNT and (is_common & evaluable[level]).any():
            is_common &= evaluable[level]
            included_levels.add(level)
    return {level: is_common if level in included_levels else np.zeros_like(is_common) for level in evaluable}


def _evaluate_calibration(
    review: CalibrationReview, labeled: LabeledProbabilities, group_indices: IntArray, false_alarm_rate: float
) -> dict[str, Any]:
    n_resamples = min(review.n_resamples, _MAX_RESAMPLE_COUNT)
    intervals = compute_interval_table(
        MetricData(labeled, review.n_bins), group_indices, n_resamples=n_resamples, seed=0
    )
    evidence = collect_evidence(labeled, group_indices, intervals, false_alarm_rate=false_alarm_rate)
    ece = intervals.table.loc[get_primary_metric(intervals.table)]
    outcome = evidence.outcome
    if outcome == Outcome.NONE_SHOWN and is_pass_prevented(review.predictions.omissions):
        outcome = Outcome.INCONCLUSIVE
    brier = intervals.table.loc["brier"]
    return {
        "rows": evidence.row_count,
        "patients": evidence.patient_count,
        **ece[["value", "low", "high", "floor"]],
        "above_floor": bool(ece["value"] > ece["floor_high"]),
        "verdict": outcome.value,
        "brier": brier["value"],
        "brier_low": brier["low"],
        "brier_high": brier["high"],
    }


def _evaluate_discrimination(
    review: CalibrationReview, labeled: LabeledProbabilities, group_indices: IntArray, is_compared: BoolArray
) -> dict[str, Any]:
    classes = review.predictions.evaluated_classes
    class_indices = np.array(labeled.evaluated_class_indices)
    compared_indices = class_indices[is_compared]
    auroc = UNDEFINED
    if len(compared_indices):
        auroc = estimate_mean_auroc(
            labeled.flags[:, compared_indices], labeled.probs[:, compared_indices], group_indices
        )
    return {
        "auroc": auroc.value,
        "auroc_low": auroc.low,
        "auroc_high": auroc.high,
        "auroc_classes": list(compress(classes, is_compared)),
        "positives": dict(zip(classes, labeled.flags[:, class_indices].sum(0).tolist(), strict=True)),
    }


def subgroup_table(review: CalibrationReview, column: str) -> pd.DataFrame:
    """Compute the ECE of each subgroup of the test rows before recalibration, with the floor at that subgroup's size.

    Parameters
    ----------
    review : CalibrationReview
        The result of `review_calibration`.
    column : str
        An attribute of the predictions, such as ``"sex"``. Case is ignored. Ages are grouped into bands, other
        measurements into quartiles, and codes or text by value.

    Returns
    -------
    table : DataFrame
        A row per subgroup: ``rows`` and ``patients``; the ECE (of the positive class if the task is binary) as
        ``value``, with ``low``, ``high``, ``floor`` and ``above_floor``; the ``verdict``, whose false-alarm rate is 5%
        over all subgroups; ``brier`` and ``auroc``, each with ``_low`` and ``_high``; and ``positives`` by class.
        ``auroc`` is the mean over ``auroc_classes``, which have 5 positives and 5 negatives in every subgroup with an
        AUROC. It is NaN for fewer than 30 rows.

    Raises
    ------
    InputError
        If there is no such column, or it has more than 30 subgroups.

    Examples
    --------
    >>> rows = [("label", "prob", "sex"), *[(1, 0.75, "F"), (0, 0.25, "F"), (1, 0.5, "M"), (0, 0.5, "M")] * 25]
    >>> np.savetxt("subgroups.csv", rows, fmt="%s", delimiter=",")
    >>> review = review_calibration(read_predictions("subgroups.csv"))
    >>> subgroup_table(review, "sex")["value"].to_dict()
    {'F': 0.25, 'M': 0.0}
    """
    name, levels = find_subgroup_levels(review.predictions, column)
    test = review.predictions.test
    patient_indices = test.patients
    masks = {level: np.asarray(levels == level) for level in levels.categories}
    indicators = test.outcomes.flags[:, test.outcomes.evaluated_class_indices.start :]
    compared_classes = _select_common_classes({level: indicators[mask] for level, mask in masks.items()})
    rows = {}
    for level, mask in masks.items():
        labeled = test.outcomes.take(mask)
        group_indices = encode_groups(patient_indices[mask], len(labeled.probs))
        rows[level] = _evaluate_calibration(review, labeled, group_indices, FALSE_ALARM_RATE / len(masks))
        rows[level] |= _evaluate_discrimination(review, labeled, group_indices, compared_classes[level])
    return pd.DataFrame.from_dict(rows, "index").rename_axis(name)


def _list_compared_classes(table: pd.DataFrame) -> list[str]:
    return next(filter(None, table["auroc_classes"]), [])


def format_subgroup_table(review: CalibrationReview, table: pd.DataFrame) -> pd.DataFrame:
    """Format a result of `subgroup_table` as text, with the class or the average of each metric in its label."""

    def format_intervals(metric: str, columns: list[str]) -> list[str]:
        return [format_with_interval(metric, *interval) for interval in table[columns].to_numpy(float)]

    classes = _list_compared_classes(table)
    auroc_label = f"AUROC, {describe_class_mean(classes)}" if classes else "AUROC"
    columns = {
        "Rows": table["rows"],
        "Verdict": table["verdict"],
        review.format_metric_label(get_primary_metric(review.before)): format_intervals(
            "ece", ["value", "low", "high"]
        ),
        "Floor": table["floor"].map(get_metric_info("floor").format),
        auroc_label: format_intervals("auroc", ["auroc", "auroc_low", "auroc_high"]),
        review.format_metric_label("brier"): format_intervals("brier", ["brier", "brier_low", "brier_high"]),
    }
    return pd.DataFrame(columns, table.index)


def describe_subgroup_table(review: CalibrationReview, table: pd.DataFrame) -> str:
    """State the adjustment of the verdicts, and the classes and subgroups that the AUROC of `table` omits."""
    sentences = [f"Before recalibration, with 95% intervals. The verdicts allow for {len(table)} subgroups."]
    classes = _list_compared_classes(table)
    omitted_classes = [name for name in review.predictions.evaluated_classes if name not in classes]
    if classes and omitted_classes:
        sentences.append(
            f"Every AUROC omits {format_item_list(omitted_classes, 8)}, for which a subgroup has fewer than "
            f"{MIN_OUTCOME_COUNT} positive or negative rows."
        )
    if omitted_levels := list(table.index[table["auroc"].isna()]):
        sentences.append(
            f"No AUROC for {format_item_list(omitted_levels, 8)}: it needs {_MIN_AUROC_ROW_COUNT} rows, with "
            f"{MIN_OUTCOME_COUNT} positives and {MIN_OUTCOME_COUNT} negatives of each compared class."
        )
    return " ".join(sentences)
