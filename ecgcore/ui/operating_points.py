"""The threshold and prevalence controls, and the curves and tables of a model's operating points."""

import streamlit as st

from ecgcore.calibration.class_scores import ClassValues
from ecgcore.calibration.operating_plots import (
    CurveType,
    list_class_curves,
    plot_confusion_matrix,
    plot_threshold_curves,
)
from ecgcore.calibration.operating_review import OperatingReview
from ecgcore.calibration.thresholds import DEFAULT_THRESHOLD, FIXED_RULE, Criterion
from ecgcore.io.predictions import Predictions
from ecgcore.ui.text import escape_markdown, show_caption, show_notes
from ecgcore.ui.widgets import show_chart, show_csv_download, show_table

_RULE_LABELS = {
    Criterion.YOUDEN.value: "Youden's index",
    Criterion.F1.value: "Highest F1",
    Criterion.SENSITIVITY.value: "Target sensitivity",
    Criterion.SPECIFICITY.value: "Target specificity",
    FIXED_RULE: "Slider",
}
_MAX_SLIDER_COUNT = 10  # More do not fit the sidebar, so the classes then share one slider.
_DEFAULT_TARGET = 0.9
_DEFAULT_PREVALENCE = 0.05


def _select_fixed_threshold(label: str) -> float:
    return st.slider(label, 0.0, 1.0, DEFAULT_THRESHOLD, 0.001, "%.3f")


def select_threshold(predictions: Predictions) -> str | ClassValues:
    """Draw the threshold controls, and return a rule or fixed thresholds. Rules need validation rows."""
    rule = st.selectbox(
        "Threshold",
        list(_RULE_LABELS) if predictions.val else [FIXED_RULE],
        format_func=_RULE_LABELS.__getitem__,
        help="A rule is applied to the validation rows, never to the rows reported.",
    )
    if rule == FIXED_RULE:
        classes = predictions.evaluated_classes
        if len(classes) > _MAX_SLIDER_COUNT:
            return _select_fixed_threshold("Threshold of every class")
        return {name: _select_fixed_threshold(f"Threshold of {escape_markdown(name)}") for name in classes}
    if Criterion(rule).has_target:
        return f"{rule}={st.slider(_RULE_LABELS[rule], 0.5, 1.0, _DEFAULT_TARGET, 0.01):g}"
    return rule


def select_prevalence(predictions: Predictions) -> dict[str, float] | None:
    """Draw the prevalence controls, and return the prevalence of the selected classes, or None."""
    if not st.toggle("Adjust for prevalence", help="Sets PPV, NPV and the recalibration for another population."):
        return None
    classes = list(predictions.evaluated_classes)
    if len(classes) > 1:
        classes = st.multiselect("Classes to adjust", classes, classes[:1])
    return {
        name: st.number_input(f"Prevalence of {escape_markdown(name)}", 1e-4, 0.9999, _DEFAULT_PREVALENCE, 0.01, "%.4f")
        for name in classes
    }


def _show_confusion_matrices(review: OperatingReview) -> None:
    show_table(review.format_counts_and_areas())
    class_name = st.selectbox("Confusion matrix of", review.scores.classes, width=200)
    class_column, overall_column = st.columns(2)
    with class_column:
        counts = review.compute_class_confusion_matrix(class_name)
        if counts.notna().all(axis=None):
            show_chart(plot_confusion_matrix(counts, "Decision at the threshold"))
    with overall_column:
        if (matrix := review.compute_confusion_matrix()) is not None:
            show_chart(plot_confusion_matrix(matrix, "Most probable class"))


def show_operating_points(review: OperatingReview) -> None:
    """Show the rates of each class, the ROC and precision-recall curves, and the confusion matrices."""
    if review.thresholds.rule == FIXED_RULE and (validation_table := review.format_validation_points()) is not None:
        st.caption("Validation rows. Choose the thresholds by this table, or the test results below are optimistic.")
        show_table(validation_table)
    show_caption(f"Test rows. {review.caption}")
    show_table(review.to_frame())
    curves = list_class_curves(review.scores, review.thresholds.values)
    for column, curve_type in zip(st.columns(len(CurveType)), CurveType, strict=True):
        with column:
            show_chart(plot_threshold_curves(curves, curve_type))
    _show_confusion_matrices(review)
    show_csv_download("Operating points", "operating-points.csv", review.discrimination.join(review.table))
    show_notes(review.notes)
