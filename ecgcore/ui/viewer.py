"""The ECG viewer that every page uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from ecgcore.core.hashing import compute_digest, compute_stat_digest
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.recording import Recording
from ecgcore.core.storage import get_data_directory, resolve_child_path
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.loading import compute_corpus_digest, open_corpus
from ecgcore.datasets.registry import format_credits, is_corpus_present
from ecgcore.io.writers import build_wfdb_zip, format_recording_csv
from ecgcore.plotting.ecg import build_ecg_figure
from ecgcore.plotting.ecg_layout import (
    GAINS_MM_PER_MV,
    ROW_COUNTS_BY_LAYOUT,
    SINGLE_COLUMN_LAYOUT,
    SPEEDS_MM_PER_S,
    STANDARD_GAIN_MM_PER_MV,
    PaperStyle,
    list_drawn_leads,
)
from ecgcore.plotting.ecg_view import (
    DisplayFilter,
    EcgMeasurements,
    apply_display_filters,
    extract_segment,
    format_caliper_reading,
    measure_for_display,
)
from ecgcore.plotting.signals import plot_lead_overlay
from ecgcore.plotting.style import PLOTLY_CONFIG, Figure, render_figure_html
from ecgcore.signal.intervals import Intervals
from ecgcore.signal.median_beat import BEAT_TIME_MS
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.text import show_caption
from ecgcore.ui.widgets import select_segmented_option, show_chart, show_download_button

_CONFIG = PLOTLY_CONFIG | {"modeBarButtonsToRemove": ["lasso2d", "autoScale2d"]}


@dataclass(frozen=True)
class _DisplayOptions:
    style: PaperStyle
    filters: list[DisplayFilter]
    show_marks: bool
    show_median_beat: bool


def _show_exports(
    recording: Recording, filtered: Recording, style: PaperStyle, header: str, figure: Figure, key: str
) -> None:
    def render_printout(kind: str) -> str | bytes:
        from ecgcore.plotting.ecg_print import render_ecg_pdf, render_ecg_svg

        return render_ecg_pdf(filtered, style, header) if kind == "pdf" else render_ecg_svg(filtered, style, header)

    stem = "synthetic-ecg" if recording.synthetic else "ecg"
    files = {
        "PDF, to print at true size": ("pdf", lambda: render_printout("pdf")),
        "SVG": ("svg", lambda: render_printout("svg")),
        "HTML": ("html", lambda: render_figure_html(figure, standalone=True)),
        "CSV, unfiltered": ("csv", lambda: format_recording_csv(recording)),
        "WFDB, unfiltered": ("zip", lambda: build_wfdb_zip(recording)),
    }
    for label, (suffix, content) in files.items():
        show_download_button(label, f"{stem}.{suffix}", content, key=f"{key} {suffix}", type="tertiary")


def _select_display_options(recording: Recording, key: str, *, show_marks: bool, in_url: bool) -> _DisplayOptions:
    binding: dict[str, Any] = {"bind": "query-params" if in_url else None}
    unlabeled = binding | {"label_visibility": "collapsed"}
    layout = SINGLE_COLUMN_LAYOUT
    if len(list_drawn_leads(recording)) == len(STANDARD_LEADS):
        layout = select_segmented_option("Layout", list(ROW_COUNTS_BY_LAYOUT), f"{key}_layout", **unlabeled)
    speed_labels = {speed: f"{speed} mm/s" for speed in SPEEDS_MM_PER_S}
    speed = select_segmented_option("Speed", speed_labels, f"{key}_speed", **unlabeled)
    gain_labels = {
        gain: f"{gain} mm/mV" if recording.units == "mV" else f"× {gain / STANDARD_GAIN_MM_PER_MV}"
        for gain in GAINS_MM_PER_MV
    }
    gain = select_segmented_option("Gain", gain_labels, f"{key}_gain", default=STANDARD_GAIN_MM_PER_MV, **unlabeled)
    with st.popover("Display"):
        filters = st.pills("Filters", list(DisplayFilter), selection_mode="multi", key=f"{key}_filters", **binding)
        show_marks = st.toggle("Beats and fiducial marks", show_marks, f"{key}_marks", **binding)
        show_median_beat = st.toggle("Median beat", key=f"{key}_median", **binding)
        cabrera = st.toggle("Cabrera order", key=f"{key}_cabrera", **binding)
    return _DisplayOptions(PaperStyle(layout, speed, gain, cabrera), filters, show_marks, show_median_beat)


def _show_paper_with_calipers(figure: Figure, key: str, ecg_digest: str, units: str) -> None:
    caption_placeholder = st.empty()
    event = st.plotly_chart(figure, config=_CONFIG, key=f"{key} paper", on_select="rerun", selection_mode="box")
    boxes = event.selection["box"]
    # The selection outlives a change of ECG, so it is stored with the digest of the ECG that it was made on.
    state_key = f"{key} calipers"
    if state_key not in st.session_state or st.session_state[state_key]["boxes"] != boxes:
        st.session_state[state_key] = {"boxes": boxes, "digest": ecg_digest}
    if not boxes or st.session_state[state_key]["digest"] != ecg_digest:
        caption_placeholder.caption("Drag across the paper to measure")
        return
    left, right = boxes[-1]["x"]
    bottom, top = boxes[-1]["y"]
    reading = format_caliper_reading(abs(right - left), abs(top - bottom), units)
    caption_placeholder.caption(f":primary[**Calipers: {reading}**]")


@st.fragment
def show_ecg(
    recording: Recording,
    key: str,
    *,
    bandwidth_hz: float | None = None,
    show_marks: bool = False,
    shaded_s: Iterable[Sequence[float]] = (),
    in_url: bool = False,
    show_exports: bool = True,
    measure: bool = True,
) -> Intervals:
    """Draw an ECG on paper below its controls, and return its measurements.

    `in_url` binds the controls to query parameters. Pass ``measure=False`` if the rows are not the leads of one ECG.
    """
    with st.container(horizontal=True, vertical_alignment="center"):
        options = _select_display_options(recording, key, show_marks=show_marks, in_url=in_url)
        export_popover = st.popover("Save") if show_exports else None
    digest = compute_digest(recording.signal, recording.fs, recording.lead_names, recording.units)
    filtered = apply_display_filters(recording, options.filters)
    measurements = EcgMeasurements(Intervals(), "")
    if measure:
        measurements = get_or_compute_in_session(
            f"{key} measurements",
            (digest, options.filters, bandwidth_hz, dict(recording.cart_measurements)),
            lambda _: measure_for_display(recording, options.filters, bandwidth_hz),
        )
    marks = measurements.marks if options.show_marks else None
    figure = build_ecg_figure(filtered, options.style, header=measurements.header, marks=marks, shaded_s=shaded_s)
    _show_paper_with_calipers(figure, key, digest, recording.units)
    if export_popover:
        with export_popover:
            _show_exports(recording, filtered, options.style, measurements.header, figure, key)
    median_beat = measurements.intervals.median_beat
    if options.show_median_beat and median_beat is not None:
        st.caption(f"Median beat in {recording.units}, against ms from the R peak.")
        show_chart(plot_lead_overlay(BEAT_TIME_MS, {"Median beat": median_beat}, recording.lead_names))
    return measurements.intervals


def get_session_corpus(name: str) -> Corpus | None:
    """Open a public corpus or a labeled directory of the data directory, once for each state of its files."""
    directory = resolve_child_path(get_data_directory(), name)
    if is_corpus_present(name):
        # A download adds files, which changes their directories. Checking each file would take seconds.
        key = compute_stat_digest(
            [parent for parent, _, _ in directory.walk(follow_symlinks=True)] + sorted(directory.glob("*.csv"))
        )
    elif any(directory.glob("labels.*")):
        key = compute_corpus_digest(directory)
    else:
        return None
    return get_or_compute_in_session("opened corpus", (name, key), lambda _: open_corpus(directory))


def show_record(corpus_name: str, record: str, key: str, start_s: float = 0, corpus: Corpus | None = None) -> None:
    """Show 10 s of a record of `corpus`, or else of the corpus of that name in the data directory."""
    if corpus := corpus or get_session_corpus(corpus_name):
        show_caption(
            f"Record {record} of {format_credits([corpus.public_name or '']) or corpus_name}, from {start_s:g} s."
        )
        show_ecg(extract_segment(corpus.find(record), start_s), key)
    else:
        show_caption(f"This is record {record}. Its ECG opens here once {corpus_name} is in the data folder; see Home.")
