"""The verdicts and the measurements of a set of recordings, with their filters and downloads."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd
import streamlit as st

from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.io.table_export import to_csv
from ecgcore.plotting.html_report import Document
from ecgcore.quality.batch import FIBRILLATION_COLUMN, SUMMARY_METRICS, plot_quality_histograms, screen_recordings
from ecgcore.quality.batch_runner import BatchResult
from ecgcore.quality.cohort import SUMMARY_COLUMNS, SUMMARY_MEASUREMENTS, measure_cohort, measure_cohort_beats
from ecgcore.quality.html_report import build_cohort_document, build_quality_document
from ecgcore.ui import text
from ecgcore.ui.measurements import BEAT_TABLE_CAPTION
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import (
    select_segmented_option,
    show_chart,
    show_csv_download,
    show_download_button,
    show_report_download,
    show_table,
)

_MAX_LISTED_PROBLEMS = 200
# Empirical: larger tables approach Streamlit's limit on the size of a message.
_MAX_DISPLAYED_ECG_COUNT = 20_000
_MAX_BEAT_COUNT = 500_000
_VERDICT_FILTER_LABELS = {"all": "All", "rejected": "Not acceptable", "accepted": "Acceptable"}
_ACCEPTABLE_BY_FILTER = {"all": None, "rejected": False, "accepted": True}


def _show_summary(result: BatchResult, headline: str) -> None:
    st.subheader(headline, anchor=False)
    if result.table[FIBRILLATION_COLUMN].any():
        explanation = "Inspect these recordings whatever their score. Filter by “ventricular flutter” to list them."
        text.show_verdict(False, "Possible ventricular flutter or fibrillation", explanation)
    if result.problems:
        with st.expander(f"{len(result.problems):,} file(s) cannot be read", icon=":material/warning:"):
            text.show_notes(result.problems[:_MAX_LISTED_PROBLEMS])
    with st.expander("How the files were read"):
        text.show_decisions(result.decisions, "All files")
        text.show_notes(result.notes)


def _select_query(key: str) -> str:
    placeholder = "Filter by name or reason"
    return st.text_input("Filter", key=key, placeholder=placeholder, label_visibility="collapsed", width=260)


def _show_downloads(
    label: str, stem: str, result: BatchResult, rows: pd.DataFrame, build_report: Callable[[], Document]
) -> None:
    help_text = "The rows that the filter selects, and the files that cannot be read."
    show_download_button(label, f"{stem}.csv", lambda: to_csv(result.append_problems(rows)), help=help_text)
    show_report_download(stem, build_report)


def _list_warning_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns of a possible fibrillation and of an electrode reversal, if any row has one."""
    has_warning = {
        FIBRILLATION_COLUMN: rows[FIBRILLATION_COLUMN].any(),
        "electrode_reversal": rows["electrode_reversal"].notna().any(),
    }
    return [name for name, is_present in has_warning.items() if is_present]


def _select_name(rows: pd.DataFrame, key: str) -> str | None:
    """Show `rows`, whose first column has the names, and return the selected name."""
    rows = rows.fillna({"electrode_reversal": ""})
    row_index = show_table(rows, key, text_columns=("reasons", "missing_reasons"), height=min(300, 38 + 35 * len(rows)))
    return None if row_index is None else str(rows.iloc[row_index, 0])


def select_from_verdicts(ecgs: RecordingSet) -> str | None:
    """Show the verdicts of a set, and return the name of the selected recording."""
    screening = get_or_compute_in_session(
        "screening",
        (ecgs.key, ecgs.notes),
        lambda progress: replace(screen_recordings(ecgs.items, progress), notes=list(ecgs.notes)),
    )
    _show_summary(screening, screening.headline)
    show_chart(plot_quality_histograms(screening.table))
    with st.container(horizontal=True, vertical_alignment="center"):
        verdict_filter = select_segmented_option(
            "Show", _VERDICT_FILTER_LABELS, "verdicts", label_visibility="collapsed"
        )
        query = _select_query("verdict query")
        rows = screening.select_rows(query, _ACCEPTABLE_BY_FILTER[verdict_filter])
        _show_downloads("Verdicts", "quality", screening, rows, lambda: build_quality_document(screening, rows))
    st.caption("Worst first. Tick a row to open it.")
    columns = ["name", *_list_warning_columns(rows), "acceptable", *SUMMARY_METRICS, "reasons"]
    return _select_name(rows[columns], f"batch {ecgs.key} {verdict_filter} {query}")


def _show_beats(ecgs: RecordingSet, beat_count: int, names: pd.Series) -> None:
    if beat_count > _MAX_BEAT_COUNT:
        st.caption(
            f"The set has {beat_count:,} beats. For more than {_MAX_BEAT_COUNT:,}, use `ecgcore measure --beats`."
        )
    elif st.toggle("Measure each beat of these ECGs"):
        beats = get_or_compute_in_session(
            "cohort beats", ecgs.key, lambda progress: measure_cohort_beats(ecgs.items, progress)
        )
        rows = beats[beats["record"].isin(names)]
        show_csv_download("Beats", "beats.csv", rows, key="cohort beat download")
        show_table(rows, height=300)
        st.caption(BEAT_TABLE_CAPTION)


def select_from_measurements(ecgs: RecordingSet) -> str | None:
    """Show the measurements of a set, and return the name of the selected recording."""
    cohort = get_or_compute_in_session(
        "cohort",
        (ecgs.key, ecgs.notes),
        lambda progress: replace(measure_cohort(ecgs.items, progress), notes=list(ecgs.notes)),
    )
    _show_summary(cohort, cohort.headline)
    with st.expander("Distributions"):
        show_chart(plot_quality_histograms(cohort.table, SUMMARY_MEASUREMENTS))
    with st.container(horizontal=True, vertical_alignment="center"):
        query = _select_query("measurement query")
        rows = cohort.select_rows(query)
        _show_downloads("ECGs", "measurements", cohort, rows, lambda: build_cohort_document(cohort, rows))
    st.caption("Tick a row to open it. Scroll right for the beat counts, the cart's values and the amplitudes.")
    if len(rows) > _MAX_DISPLAYED_ECG_COUNT:
        st.caption(f"The first {_MAX_DISPLAYED_ECG_COUNT:,} of {len(rows):,} rows are shown. The download has all.")
    columns = list(
        dict.fromkeys(["record", *_list_warning_columns(rows), *SUMMARY_COLUMNS, *rows.columns.drop("digest")])
    )
    displayed_rows = rows[columns].head(_MAX_DISPLAYED_ECG_COUNT)
    name = _select_name(displayed_rows, f"cohort table {ecgs.key} {query}")
    _show_beats(ecgs, int(cohort.table["n_beats"].sum()), rows["record"])
    return name
