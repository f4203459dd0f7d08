"""The HTML reports of a calibration review, of several sites, and of a comparison of two models."""

from collections.abc import Sequence

from ecgcore.calibration.comparison import ModelComparison
from ecgcore.calibration.external import SiteReview
from ecgcore.calibration.intervals import get_primary_metric
from ecgcore.calibration.operating_plots import (
    CurveType,
    list_class_curves,
    plot_confusion_matrix,
    plot_threshold_curves,
)
from ecgcore.calibration.operating_review import OperatingReview, format_subgroup_points, review_operating_points
from ecgcore.calibration.plots import plot_decision_curves, plot_review_reliability
from ecgcore.calibration.review import CalibrationReview
from ecgcore.calibration.subgroups import describe_subgroup_table, format_subgroup_table, subgroup_table
from ecgcore.core.hashing import compute_digest
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.datasets.registry import build_credit_notes
from ecgcore.io.predictions import Predictions, Split
from ecgcore.plotting.html_report import MAX_DIAGRAM_COUNT, Document, Section
from ecgcore.plotting.intervals import plot_intervals
from ecgcore.plotting.style import REFERENCE_LINE_STYLE, Figure, escape_plotly_text

_METHODS_TEXT = (
    "ECE is the count-weighted gap between confidence and outcome over equal-width bins (Naeini et al. 2015): of the "
    "top label, or for multi-label data of each class, averaged. The floor is what a calibrated model with these "
    "confidences scores on as many rows, by simulation. Intervals are 95% and resample patients. Recalibration (Guo et "
    "al. 2017; Platt 1999) is fitted on validation rows and reported on test rows. Slope and intercept follow Cox "
    "1958, the AUROC's interval DeLong et al. 1988, and net benefit Vickers and Elkin 2006. The verdict tests the "
    "ECE, the slope, observed / expected and, with validation rows, the temperature, at a joint level of 5%."
)
OPERATING_METHODS_TEXT = (
    "Each class is evaluated against the rest, and a probability at or above the threshold is positive. AUPRC is the "
    "average precision. Each class's rates and areas have Wilson intervals at the effective sample size of the "
    "patients, which treat the threshold as fixed. At a given prevalence, PPV and NPV follow from Bayes' theorem."
)
SITES_METHODS_TEXT = f"{_METHODS_TEXT} {OPERATING_METHODS_TEXT}"
_COMPARISON_METHODS_TEXT = (
    "Both models are evaluated on the same test rows, without recalibration. Intervals are 95% and paired, and treat "
    "the patient as the sampling unit: sandwich estimates for the AUROC (DeLong et al. 1988) and the AUPRC (average "
    "precision), a percentile bootstrap for the calibration metrics, and for sensitivity and specificity the combined "
    "Wilson limits of the two proportions of discordant rows. They treat the thresholds as fixed."
)


def _compute_split_digest(split: Split) -> str:
    return compute_digest(split.logits, split.outcomes.labels)


def _list_credits(*predictions: Predictions) -> list[str]:
    return build_credit_notes(list(dict.fromkeys(item.run.get("corpus") for item in predictions)))


def _build_operating_sections(points: OperatingReview, subgroups: Sequence[str]) -> list[Section]:
    curves = list_class_curves(points.scores, points.thresholds.values)
    marker_text = "A marker is the threshold."
    sections = [
        Section("Operating points", points.caption, table=points.to_frame()),
        Section("Areas and confusion counts", table=points.format_counts_and_areas()),
        Section("ROC curves", marker_text, plot_threshold_curves(curves, CurveType.ROC)),
        Section("Precision-recall curves", marker_text, plot_threshold_curves(curves, CurveType.PRECISION_RECALL)),
    ]
    if (matrix := points.compute_confusion_matrix()) is not None:
        sections.append(Section("Confusion matrix", figure=plot_confusion_matrix(matrix, "Most probable class")))
    return sections + [
        Section(f"Operating points by {column}", table=format_subgroup_points(points.tabulate_subgroups(column)))
        for column in subgroups
    ]


def _build_reliability_section(review: CalibrationReview, view: int | None) -> Section:
    figure = plot_review_reliability(review, view)
    return Section(f"Reliability: {review.get_view_name(view)}", figure=figure)


def _build_subgroup_section(review: CalibrationReview, column: str) -> Section:
    label = review.format_metric_label(get_primary_metric(review.before))
    table = subgroup_table(review, column)
    return Section(
        f"By {column}",
        describe_subgroup_table(review, table),
        plot_intervals(table, escape_plotly_text(label)),
        format_subgroup_table(review, table),
    )


def _build_decision_section(review: CalibrationReview) -> Section:
    class_index = next(view for view in review.views if view is not None)
    figure = plot_decision_curves(review.compute_decision_curves(class_index))
    return Section(f"Decision curve: {review.get_view_name(class_index)}", figure=figure)


def build_calibration_document(
    review: CalibrationReview, subgroups: Sequence[str] = (), points: OperatingReview | None = None
) -> Document:
    """Build the report of `review` and `points` (by default at the default thresholds), also by `subgroups`."""
    predictions = review.predictions
    points = points or review_operating_points(predictions, fit=review.fit)
    fit_rows = (review.fit or predictions).val
    caption = f"{review.caption} The floor is the value of a calibrated model."
    sections = [
        Section("Before and after", caption, table=review.to_frame()),
        Section("Discrimination and direction", table=review.diagnostics.to_frame()),
        *(_build_reliability_section(review, view) for view in review.views[:MAX_DIAGRAM_COUNT]),
        *(_build_subgroup_section(review, column) for column in subgroups),
        _build_decision_section(review),
        Section("Each class", review.class_caption, table=review.diagnostics.label_class_table()),
        *_build_operating_sections(points, subgroups),
    ]
    settings = {
        "task": predictions.task,
        "test rows": len(predictions.test.logits),
        "validation rows": len(fit_rows.logits) if fit_rows else 0,
        "bins": review.n_bins,
        "resamples": review.n_resamples,
        "recalibration": review.recalibration.method if review.recalibration else "none",
        "threshold rule": points.thresholds.rule,
    }
    return Document(
        f"Calibration of {predictions.name}",
        [(review.verdict.headline, " ".join([review.verdict.text, *predictions.notes]))],
        sections,
        f"{_METHODS_TEXT} {OPERATING_METHODS_TEXT}",
        settings,
        {"the scores and labels, as read": review.input_digest},
        review.notes + points.notes + _list_credits(predictions),
        predictions.decisions,
        include_latex=True,
    )


def build_sites_document(review: SiteReview, fit: Predictions) -> Document:
    """Build the report of several sites. `fit` has the validation rows that `review` was fitted on."""
    settings = {
        "threshold rule": review.rule,
        "recalibration": review.recalibration.method if review.recalibration else "none",
    }
    digests = {name: _compute_split_digest(site.predictions.test) for name, site in review.sites.items()}
    if fit.val:
        digests["the rows fitted on"] = _compute_split_digest(fit.val)
    return Document(
        f"External validation, fitted on {fit.name}",
        [],
        review.build_sections(),
        SITES_METHODS_TEXT,
        settings,
        digests,
        [*fit.notes, *review.notes, *_list_credits(fit, *(site.predictions for site in review.sites.values()))],
        include_latex=True,
    )


def plot_differences(comparison: ModelComparison) -> Figure:
    """Draw a forest plot of the differences in AUROC."""
    aurocs = comparison.table[comparison.table["metric"] == "auroc"].set_index("class")
    figure = plot_intervals(aurocs.rename(columns={"difference": "value"}), "AUROC, second minus first")
    return figure.add_vline(0, line=REFERENCE_LINE_STYLE)


def build_comparison_document(comparison: ModelComparison) -> Document:
    """Build the report of two models on the same rows."""
    pair = comparison.pair
    sections = [
        Section("Paired differences", comparison.caption, plot_differences(comparison), comparison.to_frame()),
        Section("Thresholds", table=comparison.thresholds.map(get_metric_info("threshold").format)),
    ]
    settings = {
        "paired rows": len(pair.group_indices),
        **{f"unmatched rows of the {name} input": count for name, count in pair.unmatched_counts.items()},
        "threshold rule": comparison.rule,
        "bins": comparison.n_bins,
        "resamples": comparison.n_resamples,
    }
    return Document(
        f"Comparison of {pair.first.name} and {pair.second.name}",
        [],
        sections,
        _COMPARISON_METHODS_TEXT,
        settings,
        {"first": _compute_split_digest(pair.first.test), "second": _compute_split_digest(pair.second.test)},
        comparison.notes + _list_credits(pair.first, pair.second),
        include_latex=True,
    )
