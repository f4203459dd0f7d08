"""The views that set the selected predictions beside those of another model, or of other sites."""

from pathlib import Path

import streamlit as st

from ecgcore.calibration.alignment import prepare_fit_predictions
from ecgcore.calibration.class_scores import ClassValues
from ecgcore.calibration.comparison import compare_models
from ecgcore.calibration.external import SiteReview, review_sites
from ecgcore.calibration.html_report import build_comparison_document, build_sites_document, plot_differences
from ecgcore.calibration.review import CalibrationReview
from ecgcore.calibration.thresholds import Criterion
from ecgcore.core.progress import Progress
from ecgcore.io.predictions import Predictions, find_runs
from ecgcore.io.predictions.files import list_visible_files
from ecgcore.io.predictions.sites import name_sites, read_sites
from ecgcore.ui.files import USER_SOURCES, Source, compute_path_key, select_user_path
from ecgcore.ui.predictions import list_example_runs
from ecgcore.ui.sites import show_site_review
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.text import show_caption, show_notes
from ecgcore.ui.widgets import select_segmented_option, show_chart, show_download_button, show_table


def _select_second_model() -> Path | None:
    source = select_segmented_option("Second model", list(Source), "comparison_source")
    if source != Source.EXAMPLE:
        return select_user_path(source, "comparison", "Predictions of the second model")
    runs_by_title = list_example_runs()
    title = st.selectbox("Second run", list(runs_by_title), None, placeholder="Choose a run on the same corpus")
    return runs_by_title[title] if title else None


def show_comparison(review: CalibrationReview, review_key: object, threshold: str | ClassValues) -> None:
    """Let the user select a second model, and show its paired differences from the model of `review`."""
    path = _select_second_model()
    if path is None:
        st.caption("Rows are paired by record ID, and classes by name.")
        return
    # The default is Youden's rule too, and falls back to 0.5 if the second model has no validation rows.
    shared_threshold = None if threshold == Criterion.YOUDEN else threshold
    comparison = get_or_compute_in_session(
        "comparison",
        (review_key, compute_path_key(path), threshold),
        lambda progress: compare_models(
            review.predictions, path, threshold=shared_threshold, n_bins=review.n_bins, progress=progress
        ),
    )
    show_caption(comparison.caption)
    table_column, chart_column = st.columns([3, 2])
    with table_column:
        show_table(comparison.to_frame(), height="content")
    with chart_column:
        show_chart(plot_differences(comparison))
    show_download_button(
        "Comparison report", "comparison.html", lambda: build_comparison_document(comparison).to_html()
    )
    show_notes(comparison.notes)


def show_other_sites(
    predictions: Predictions,
    review_key: object,
    *,
    threshold: str | ClassValues,
    prevalence: ClassValues | None,
    method: str,
    n_bins: int,
) -> None:
    """Let the user select tables from other sites, and show them at the thresholds and recalibration of this one."""
    source = select_segmented_option("Other sites", USER_SOURCES, "sites_source")
    path = select_user_path(source, "sites", "The same model's predictions, one table for each site")
    if path is None:
        st.caption("The thresholds and the recalibration of the selected predictions are frozen for each site.")
        return

    def compute_review(progress: Progress) -> tuple[Predictions, SiteReview]:
        has_site_files = path.is_dir() and not find_runs(path) and list_visible_files(path)
        others = read_sites(list_visible_files(path) if has_site_files else [path], predictions.task)
        fit = prepare_fit_predictions(predictions, others)
        sites = name_sites([predictions, *others] if predictions.val else others)
        return fit, review_sites(
            fit, sites, rule=threshold, method=method, prevalence=prevalence, n_bins=n_bins, progress=progress
        )

    key = (review_key, compute_path_key(path), threshold)
    fit, review = get_or_compute_in_session("sites", key, compute_review)
    show_notes(fit.notes)
    show_site_review(review)
    show_download_button("Sites report", "sites.html", lambda: build_sites_document(review, fit).to_html())
