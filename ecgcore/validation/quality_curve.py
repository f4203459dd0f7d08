"""A classifier's performance against measured signal quality, and the risk-coverage curve of rejecting by quality."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.errors import InputError, check_range
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.plotting.html_report import Section
from ecgcore.quality.window_scores import MIN_ACCEPTABLE_SCORE
from ecgcore.runs.cases import Cases
from ecgcore.runs.prediction import predict_logits
from ecgcore.signal.perturbations import validate_seed
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.decisions import apply_threshold
from ecgcore.stats.proportions import UNDEFINED
from ecgcore.validation.formatting import format_columns, format_percentage
from ecgcore.validation.paired_metrics import (
    METRIC_NAMES,
    MIN_INTERVAL_COUNT,
    average_estimates,
    compute_fraction_interval,
    estimate_class_metrics,
    estimate_mean,
    select_decision_classes,
    to_interval_columns,
)
from ecgcore.validation.plots import plot_risk_coverage
from ecgcore.validation.quality_checks import run_quality_checks, shuffle_case_indices

_COVERAGES = np.arange(20, 1, -1) / 20
_HEADLINE_COVERAGE = 0.8
_ACCEPTABLE_GROUP_COUNT = 3
_GROUP_LABELS = {
    "quality": "Quality score",
    "ecg_count": "ECGs",
    "class_count": "Classes",
    "error_fraction": "Wrong decisions",
    "auroc": "AUROC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "brier": "Brier score",
}


@dataclass(frozen=True, eq=False)
class QualityPerformance:
    """The result of `compute_quality_performance`. ``_low`` and ``_high`` are patient-level 95% limits.

    Attributes
    ----------
    table : DataFrame
        A row for the unacceptable ECGs, and one for each tercile of the others' scores. ``error_fraction`` is the
        fraction of wrong decisions. The other metrics are macro averages over the ``class_count`` classes that have
        five positives and five negatives in that row.
    curve : DataFrame
        For each ``coverage``, the fraction of ECGs with a score of at least ``min_score``: their ``error_fraction``,
        and its paired difference from that of all ECGs, ``error_change``.
    headline : str
    notes : list of str
    """

    table: pd.DataFrame
    curve: pd.DataFrame
    headline: str
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        """Return the results for JSON."""
        return {
            "headline": self.headline,
            "notes": self.notes,
            "groups": self.table.to_dict("records"),
            "risk_coverage": self.curve.to_dict("records"),
        }

    def format_table(self) -> pd.DataFrame:
        """Format the metrics of each quality group."""
        return format_columns(self.table, _GROUP_LABELS)

    def build_sections(self) -> list[Section]:
        """Build the report's section, with the risk-coverage curve and the groups."""
        text = " ".join([self.headline, *self.notes])
        return [Section("Performance by signal quality", text, plot_risk_coverage(self.curve), self.format_table())]


def _group_by_score(scores: FloatArray) -> dict[str, BoolArray]:
    """Return the mask of each nonempty group. Tied scores are in the same group."""
    is_acceptable = scores >= MIN_ACCEPTABLE_SCORE
    groups = {f"Below {MIN_ACCEPTABLE_SCORE} (not acceptable)": ~is_acceptable}
    if is_acceptable.any():
        edges = np.quantile(scores[is_acceptable], np.arange(_ACCEPTABLE_GROUP_COUNT) / _ACCEPTABLE_GROUP_COUNT)
        for low, high in pairwise([*np.unique(edges), np.inf]):
            groups[f"{low:.5f} to {min(high, 1):.5f}"] = (scores >= low) & (scores < high)
    return {name: is_member for name, is_member in groups.items() if is_member.any()}


def _describe_group(
    indicators: BoolArray, probabilities: FloatArray, thresholds: FloatArray, patient_indices: IntArray
) -> dict[str, float]:
    is_wrong = apply_threshold(probabilities, thresholds) != indicators
    class_indices = np.flatnonzero(np.minimum(indicators.sum(0), (~indicators).sum(0)) >= MIN_INTERVAL_COUNT)
    metrics = [
        estimate_class_metrics(indicators[:, index], probabilities[:, index], thresholds[index])
        for index in class_indices
    ]
    row: dict[str, float] = {"ecg_count": len(indicators), "class_count": len(metrics)}
    row |= to_interval_columns("error_fraction", compute_fraction_interval(is_wrong, patient_indices))
    # The ECE is omitted: its bias depends on the size of a group.
    for name in (name for name in METRIC_NAMES if name in _GROUP_LABELS):
        interval = UNDEFINED
        if metrics:
            interval = average_estimates([item[name] for item in metrics]).compute_interval(patient_indices, 0, 1)
        row |= to_interval_columns(name, interval)
    return row


def compute_risk_coverage(scores: FloatArray, is_wrong: BoolArray, patient_indices: IntArray) -> pd.DataFrame:
    """Return `QualityPerformance.curve` for ``[N]`` quality `scores` and ``[N, K]`` errors. Ties are kept together."""
    row_errors = is_wrong.mean(1)
    overall = estimate_mean(row_errors)
    rows = []
    for min_score in np.unique(np.quantile(scores, 1 - _COVERAGES, method="lower")):
        is_retained = scores >= min_score
        error = compute_fraction_interval(is_wrong[is_retained], patient_indices[is_retained])
        change = (estimate_mean(row_errors, is_retained) - overall).compute_interval(patient_indices)
        rows.append(
            {"coverage": is_retained.mean(), "min_score": min_score}
            | to_interval_columns("error_fraction", error)
            | to_interval_columns("error_change", change)
        )
    return pd.DataFrame(rows)


def _format_headline(curve: pd.DataFrame) -> str:
    overall_text = format_percentage(curve.iloc[0].to_dict(), "error_fraction")
    if len(curve) == 1:
        return f"{overall_text} of the decisions are wrong. The quality scores are too alike to reject any ECG."
    rejecting = curve.iloc[1:]
    row = rejecting.iloc[int(np.abs(rejecting["coverage"] - _HEADLINE_COVERAGE).argmin())].to_dict()
    conclusion = "no clear change"
    if row["error_change_high"] < 0:
        conclusion = "a clear improvement"
    elif row["error_change_low"] > 0:
        conclusion = "a clear deterioration"
    return (
        f"Rejecting the {1 - row['coverage']:.0%} of ECGs with the lowest quality score takes the wrong decisions from "
        f"{overall_text} to {format_percentage(row, 'error_fraction')}: {conclusion}."
    )


def compute_quality_performance(
    classifier: LoadedClassifier,
    cases: Cases,
    thresholds: pd.Series,
    progress: Progress = ignore_progress,
    *,
    max_ecg_count: int = 1000,
    seed: int = 0,
) -> QualityPerformance:
    """Measure a classifier's performance against the score of `assess_quality`, on unperturbed ECGs.

    Parameters
    ----------
    classifier : LoadedClassifier
        The model.
    cases : Cases
        Labeled ECGs.
    thresholds : Series
        The frozen threshold of each class, on the classifier's own probability scale.
    progress : callable, optional
        Called with the completed fraction and a message.
    max_ecg_count : int, default 1000
        The size of the random sample that is assessed if there are more cases.
    seed : int, default 0
        Seed of that sample.

    Returns
    -------
    performance : QualityPerformance

    Raises
    ------
    InputError
        If `thresholds` does not match the classes, or none of its classes has labels.
    """
    check_range("max_ecg_count", max_ecg_count, 2, 10_000_000, whole=True)
    seed = validate_seed(seed)
    classes = select_decision_classes(classifier, cases, thresholds)
    if cases.rows.empty or not classes.is_labeled.any():
        raise InputError("Performance by signal quality needs ECGs with labels for a class in thresholds.")
    indices = np.sort(shuffle_case_indices(cases, seed)[: int(max_ecg_count)])
    logits = predict_logits(classifier, cases, progress=create_stage_progress(progress, 0, 2))
    scores = run_quality_checks(cases, {None: indices}, seed, create_stage_progress(progress, 1, 2))[None].scores
    probabilities = classes.to_probabilities(logits[indices])[:, classes.is_labeled]
    indicators = classes.indicators[indices][:, classes.is_labeled]
    class_thresholds = classes.thresholds[classes.is_labeled]
    patient_indices = encode_groups(cases.rows["patient"], len(cases.rows))[indices]
    rows = [
        {"quality": name}
        | _describe_group(indicators[mask], probabilities[mask], class_thresholds, patient_indices[mask])
        for name, mask in _group_by_score(scores).items()
    ]
    curve = compute_risk_coverage(scores, (probabilities >= class_thresholds) != indicators, patient_indices)
    notes = [*classes.notes, "The quality groups can differ in their patients and diagnoses, not only in noise."]
    if len(indices) < len(cases.rows):
        notes.append(f"From a random sample of {len(indices):,} of the {len(cases.rows):,} ECGs.")
    return QualityPerformance(pd.DataFrame(rows), curve, _format_headline(curve), notes)
