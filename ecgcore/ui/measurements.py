"""One recording's measurements: its values beside the cart's, its amplitudes and its beats."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from ecgcore.quality.cohort import build_single_row_table
from ecgcore.quality.measurements import RecordingMeasurements
from ecgcore.signal.beat_table import build_beat_table
from ecgcore.ui import text
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import show_csv_download, show_table

BEAT_TABLE_CAPTION = (
    "An artefact and a beat in a noisy stretch have no intervals, and only a dominant beat with a steady P wave has a "
    "PR interval. Any other dash is a wave that is unclear or cut off, or an RR interval after a gap."
)


def _show_table_heading(title: str) -> DeltaGenerator:
    """Show `title` in a row, and return that row for the table's buttons."""
    container = st.container(horizontal=True, vertical_alignment="center")
    container.subheader(title, anchor=False)
    return container


def show_recording_measurements(name: str, measurements: RecordingMeasurements, cache_key: object) -> None:
    """Show the tables of the recording `name`. `cache_key` must change whenever the recording does."""
    values = measurements.build_value_table()
    amplitudes = measurements.build_amplitude_table()
    with _show_table_heading("Intervals"):
        show_csv_download("Values", "values.csv", values)
        row = build_single_row_table(name, measurements)
        show_csv_download("As one row", "ecg.csv", row, help="With the columns of `ecgcore measure`.")
    show_table(values, text_columns=values.columns, height="content")
    text.show_notes(measurements.scope_notes)
    if measurements.cart_measurements:
        st.caption("The difference is ecgcore minus the cart. A cart's QTc has its own formula, often Bazett's.")

    with _show_table_heading("Amplitudes"):
        show_csv_download("Amplitudes", "amplitudes.csv", amplitudes)
    show_table(amplitudes, text_columns=["missing_reasons"], height="content")
    st.caption("On the median dominant beat, relative to the level just before the QRS. ST is at J + 60 ms.")

    analysis = measurements.quality.analysis
    beats = get_or_compute_in_session("beats", cache_key, lambda progress: build_beat_table(analysis, progress))
    with _show_table_heading("Beats"):
        st.caption(", ".join(f"{count:,} {beat_type}" for beat_type, count in beats["type"].value_counts().items()))
        show_csv_download("Beats", "beats.csv", beats)
    show_table(beats)
    st.caption(BEAT_TABLE_CAPTION)
