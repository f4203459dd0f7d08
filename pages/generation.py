"""Generated ECGs on paper."""

from enum import StrEnum

import numpy as np
import streamlit as st

from ecgcore.core.errors import InputError
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import get_data_directory
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.presets import describe_matching_presets
from ecgcore.generation.preview import (
    SWEEPS,
    GenerationPreview,
    build_adherence_table,
    read_holdout_recording,
    read_set_member,
)
from ecgcore.generation.real_match import find_real_match
from ecgcore.generation.registry import get_family, list_families, read_checkpoint_family
from ecgcore.plotting.signals import plot_lead_overlay
from ecgcore.signal.intervals import Intervals
from ecgcore.ui import text
from ecgcore.ui.conditions import select_gallery_number, select_preview
from ecgcore.ui.corpora import show_fetch_button
from ecgcore.ui.files import USER_SOURCES, Source, list_data_paths
from ecgcore.ui.importing import import_ecgs
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.viewer import get_session_corpus, show_ecg
from ecgcore.ui.widgets import (
    select_segmented_option,
    select_tab,
    show_chart,
    show_download_button,
    show_metrics,
    show_table,
)

COMPLETION_FS = 500
COMPLETION_DURATION_S = 4
FORMAT_LABELS = {"wfdb": "WFDB", "csv": "CSV", "npy": "NumPy"}


class _Tab(StrEnum):
    ECG = "ECG"
    REAL_MATCH = "Beside a real one"
    SWEEP = "Sweep one condition"
    COMPLETION = "Complete hidden leads"
    BATCH = "Batch"


def _show_adherence(conditions: GenerationConditions, intervals: Intervals) -> None:
    table = build_adherence_table(conditions, intervals)
    for name in table.columns.intersection(list(intervals.reasons)):
        table.loc["Measured", name] = get_metric_info(name).format_with_reason(np.nan, intervals.reasons[name])
    show_table(table, text_columns=intervals.reasons)


def _show_user_set(source: Source) -> None:
    number = 1
    with st.sidebar:
        ecgs = import_ecgs(source, "generated 1", "Generated ECGs")
        if ecgs and len(ecgs.entries) > 1:
            number = select_gallery_number("number", f"ECG, of {len(ecgs.entries):,}", 1, len(ecgs.entries))
    if ecgs is None:
        st.info("Bring another generator's ECGs in the sidebar. They are marked as synthetic.")
        return
    recording, conditions = read_set_member(ecgs, number - 1)
    text.show_caption(recording.name)
    intervals = show_ecg(recording, "ecg", bandwidth_hz=ecgs.description.get("bandwidth_hz"), in_url=True)
    _show_adherence(conditions, intervals)


def _show_generated_ecg(preview: GenerationPreview) -> Intervals:
    recording = get_or_compute_in_session("generated", preview.key, lambda _: preview.get_recording())
    intervals = show_ecg(recording, "ecg", bandwidth_hz=preview.bandwidth_hz, in_url=True)
    _show_adherence(preview.conditions, intervals)
    if preview.is_bundled:
        text.show_notes(describe_matching_presets(preview.cond))
    return intervals


def _show_real_match(preview: GenerationPreview, heart_rate: float) -> None:
    corpus = get_session_corpus("ptbxl")
    if not corpus:
        st.caption("A real ECG with the same diagnosis needs PTB-XL.")
        show_fetch_button("ptbxl")
        return
    try:
        match = get_or_compute_in_session(
            "real match",
            (preview.key, heart_rate, len(corpus.records)),
            lambda _: find_real_match(corpus, preview.conditions, heart_rate, preview.seed),
        )
    except InputError as error:
        st.info(text.escape_markdown(error))
        return
    st.subheader(text.escape_markdown(f"Real: PTB-XL record {match.recording.name}"), anchor=False)
    text.show_caption(f"Matched on the diagnoses, and then on the heart rate. {match.describe_statements()}")
    show_ecg(match.recording, "real")


def _show_sweep(preview: GenerationPreview) -> None:
    supported_fields = get_family(preview.family).condition_fields
    labels = {field: sweep.title for field, sweep in SWEEPS.items() if field in supported_fields}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        field = select_segmented_option("The seed stays, and this changes", labels, "sweep", bind="query-params")
        lead = st.selectbox("Lead", STANDARD_LEADS, 1, key="lead", width=110, bind="query-params")
    recording, notes = get_or_compute_in_session(
        "sweep", (preview.key, field, lead), lambda _: preview.sweep_condition(field, lead)
    )
    show_ecg(recording, "sweep", measure=False)
    text.show_notes(notes)


def _show_completion(preview: GenerationPreview) -> None:
    observed_leads = st.pills(
        "Leads that the generator sees",
        INDEPENDENT_LEADS,
        selection_mode="multi",
        default=["I", "II", "V2"],
        key="seen",
        bind="query-params",
    )
    reference = read_holdout_recording(get_session_corpus("ptbxl"), preview.seed)
    series, hidden_leads, errors = get_or_compute_in_session(
        "completion",
        (preview.key, observed_leads, reference.name),
        lambda _: preview.complete_leads(reference, observed_leads),
    )
    show_metrics({"completion_error": 1 - errors["pearson_r"], "rmse_mv": errors["rmse"]})
    times_s = np.arange(COMPLETION_DURATION_S * COMPLETION_FS) / COMPLETION_FS
    segments = {name: signal[:, : len(times_s)] for name, signal in series.items()}
    show_chart(plot_lead_overlay(times_s, segments, hidden_leads, per_row=2))
    text.show_caption(
        f"The first {COMPLETION_DURATION_S} s, in mV, of a real ECG that the generator never saw: {reference.name}. "
        "It is completed without the conditions in the sidebar."
    )


def _show_batch_download(preview: GenerationPreview) -> None:
    count = st.number_input("How many", 1, 1000, 50, width=200, help="For more, use `ecgcore sample`.")
    file_format = select_segmented_option("Format", FORMAT_LABELS, "format")
    show_download_button(
        "Download as a zip", "synthetic-ecgs.zip", lambda: preview.build_batch_zip(count, file_format), type="primary"
    )


def _show_tabs(preview: GenerationPreview) -> None:
    tab, container = select_tab(_Tab, "tab", bind="query-params")
    with container:
        match tab:
            case _Tab.ECG:
                _show_generated_ecg(preview)
            case _Tab.REAL_MATCH:
                intervals = _show_generated_ecg(preview)
                _show_real_match(preview, intervals.heart_rate)
            case _Tab.SWEEP:
                _show_sweep(preview)
            case _Tab.COMPLETION:
                _show_completion(preview)
            case _Tab.BATCH:
                _show_batch_download(preview)


def main() -> None:
    """Draw the page."""
    text.show_heading(
        "Generation",
        "Synthetic ECGs for research and teaching. The address of this page reproduces the view.",
    )
    families = {family.title: family for family in list_families()}
    options = [*families, *list_data_paths("runs/*/generator.safetensors"), *USER_SOURCES]
    option = st.sidebar.selectbox("Generator", options, key="generator", bind="query-params")
    if option in USER_SOURCES:
        _show_user_set(Source(option))
        return
    with st.sidebar:
        if family := families.get(option):
            preview = select_preview(None, family)
            if family.caption:
                st.caption(family.caption)
        else:
            checkpoint = get_data_directory() / option
            preview = select_preview(checkpoint, read_checkpoint_family(checkpoint))
    _show_tabs(preview)


main()
