"""The calibration of a model's probabilities, overall and by class and subgroup."""

from dataclasses import dataclass
from enum import StrEnum

import streamlit as st

from ecgcore.calibration.class_scores import ClassValues
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.html_report import build_calibration_document
from ecgcore.calibration.intervals import get_primary_metric
from ecgcore.calibration.operating_review import OperatingReview, format_subgroup_points, review_operating_points
from ecgcore.calibration.plots import plot_decision_curves, plot_review_reliability
from ecgcore.calibration.recalibration import RECALIBRATION_METHODS
from ecgcore.calibration.review import CalibrationReview, review_calibration
from ecgcore.calibration.subgroup_levels import list_default_subgroups, list_subgroup_columns
from ecgcore.calibration.subgroups import describe_subgroup_table, format_subgroup_table, subgroup_table
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import to_json
from ecgcore.plotting.intervals import plot_intervals
from ecgcore.plotting.style import escape_plotly_text
from ecgcore.ui import text
from ecgcore.ui.comparison import show_comparison, show_other_sites
from ecgcore.ui.operating_points import select_prevalence, select_threshold, show_operating_points
from ecgcore.ui.predictions import select_predictions
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import (
    select_segmented_option,
    select_tab,
    show_chart,
    show_csv_download,
    show_download_button,
    show_metrics,
    show_report_download,
    show_table,
)

DIAGRAM_STYLE_LABELS = {"width": "Equal width", "mass": "Equal mass", "smooth": "Smooth"}


class _Tab(StrEnum):
    OPERATING_POINTS = "Operating points"
    CLASSES = "Each class"
    SUBGROUPS = "Subgroups"
    DECISION_CURVE = "Decision curve"
    ERRORS = "Most confident errors"
    COMPARISON = "Compare models"
    SITES = "Other sites"


@dataclass(frozen=True)
class _Settings:
    """The sidebar's values, with the cache key of the calibration review."""

    method: str
    threshold: str | ClassValues
    prevalence: ClassValues | None
    review_key: object


def _show_reliability_diagram(review: CalibrationReview) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        view_names = [review.get_view_name(view) for view in review.views]
        view = review.views[st.selectbox("Show", range(len(view_names)), format_func=view_names.__getitem__, width=160)]
        style = select_segmented_option("Bins", DIAGRAM_STYLE_LABELS, "diagram style", label_visibility="collapsed")
    show_chart(plot_review_reliability(review, view, style))


def _show_metric_summary(review: CalibrationReview) -> None:
    text.show_caption(review.caption)
    show_table(review.to_frame(), height="content")
    summary = review.diagnostics.summary
    intervals = {name: get_metric_info(name).format_range(row["low"], row["high"]) for name, row in summary.iterrows()}
    show_metrics(summary["value"].to_dict(), intervals)
    text.show_caption(review.diagnostics.describe_scopes())
    with st.popover("What these mean", type="tertiary", icon=":material/help:"):
        for metric in map(get_metric_info, (*review.before.index, "temperature", "floor")):
            st.markdown(f"**{metric.label}.** {metric.help}")


def _show_subgroups(review: CalibrationReview, points: OperatingReview, review_key: object) -> list[str]:
    """Show the selected subgroup columns, and return those that could be evaluated."""
    columns = list_subgroup_columns(review.predictions)
    if not columns:
        st.caption(
            "These predictions have no columns such as sex, age or site to form subgroups by. If their ids are "
            "PTB-XL's and that corpus is present, say so in the sidebar."
        )
        return []
    selected_columns = st.multiselect("By", columns, list_default_subgroups(review.predictions) or columns[:1])
    label = escape_plotly_text(review.format_metric_label(get_primary_metric(review.before)))
    evaluated_columns = []
    with text.catch_input_errors():
        for index, column in enumerate(selected_columns):
            table = get_or_compute_in_session(
                f"subgroups {index}", (review_key, column), lambda _: subgroup_table(review, column)
            )
            evaluated_columns.append(column)
            show_chart(plot_intervals(table, label))
            show_table(format_subgroup_table(review, table))
            text.show_caption(describe_subgroup_table(review, table))
            show_table(format_subgroup_points(points.tabulate_subgroups(column)))
    return evaluated_columns


def _show_decision_curve(review: CalibrationReview) -> None:
    class_indices = [view for view in review.views if view is not None]
    class_index = st.selectbox("Class", class_indices, format_func=review.get_view_name, width=200)
    show_chart(plot_decision_curves(review.compute_decision_curves(class_index)))
    st.caption("The model is worth acting on at the risks where its curve lies above both grey lines.")


def _show_confident_errors(review: CalibrationReview) -> None:
    errors = review.find_confident_errors()
    corpus_name = review.predictions.run.get("corpus") if "record" in errors else None
    st.caption(
        "Tick a row to open its ECG."
        if corpus_name
        else "An ECG opens from here when the predictions name their corpus and records."
    )
    row_index = show_table(errors, "errors", height=250)
    if corpus_name and row_index is not None:
        from ecgcore.ui.viewer import show_record

        show_record(corpus_name, errors["record"][row_index], "error")


def _show_tabs(review: CalibrationReview, points: OperatingReview, settings: _Settings) -> list[str]:
    """Show the open tab, and return the subgroup columns for the report."""
    tab, container = select_tab(_Tab, "calibration tab")
    with container, text.catch_input_errors():
        match tab:
            case _Tab.OPERATING_POINTS:
                show_operating_points(points)
            case _Tab.CLASSES:
                text.show_caption(review.class_caption)
                show_table(review.diagnostics.label_class_table())
            case _Tab.SUBGROUPS:
                return _show_subgroups(review, points, settings.review_key)
            case _Tab.DECISION_CURVE:
                _show_decision_curve(review)
            case _Tab.ERRORS:
                _show_confident_errors(review)
            case _Tab.COMPARISON:
                show_comparison(review, settings.review_key, settings.threshold)
            case _Tab.SITES:
                show_other_sites(
                    review.predictions,
                    settings.review_key,
                    threshold=settings.threshold,
                    prevalence=settings.prevalence,
                    method=settings.method,
                    n_bins=review.n_bins,
                )
    return list_default_subgroups(review.predictions)


def _show_downloads(review: CalibrationReview, points: OperatingReview, subgroup_columns: list[str]) -> None:
    show_report_download("calibration", lambda: build_calibration_document(review, subgroup_columns, points))
    if review.recalibration:
        show_csv_download("Recalibrated probabilities", "recalibrated.csv", review.build_recalibrated_table())
        show_download_button("Parameters", "recalibration.json", lambda: to_json(review.get_recalibration_parameters()))


def main() -> None:
    """Draw the page."""
    text.show_heading("Calibration", "When this model says 80%, is it right 80% of the time?")
    with st.sidebar:
        selection = select_predictions()
        method = st.selectbox(
            "Recalibration",
            list(RECALIBRATION_METHODS),
            format_func=RECALIBRATION_METHODS.__getitem__,
            help="Always fitted on validation rows, never on the rows reported.",
        )
        n_bins = st.slider("Bins", 2, 50, DEFAULT_BIN_COUNT)
    if selection is None:
        st.info(
            "Bring a table with a row per ECG: `label`, and `prob_<class>` or `logit_<class>` columns. `split`, "
            "`patient` and subgroup columns are optional."
        )
        return
    predictions, predictions_key = selection
    with st.sidebar:
        threshold = select_threshold(predictions)
        prevalence = select_prevalence(predictions)
    review_key = (predictions_key, method, n_bins, prevalence)
    review = get_or_compute_in_session(
        "review",
        review_key,
        lambda progress: review_calibration(
            predictions, method=method, prevalence=prevalence, n_bins=n_bins, progress=progress
        ),
    )
    points = get_or_compute_in_session(
        "operating points",
        (predictions_key, threshold, prevalence),
        lambda _: review_operating_points(predictions, threshold=threshold, prevalence=prevalence),
    )
    text.show_verdict(review.verdict.is_acceptable, review.verdict.headline, review.verdict.text)
    text.show_notes(review.notes)
    diagram_column, metrics_column = st.columns([1, 2], gap="small")
    with diagram_column:
        _show_reliability_diagram(review)
    with metrics_column:
        _show_metric_summary(review)
        download_container = st.container(horizontal=True)
    subgroup_columns = _show_tabs(review, points, _Settings(method, threshold, prevalence, review_key))
    text.show_decisions(predictions.decisions)
    with download_container:
        _show_downloads(review, points, subgroup_columns)


main()
