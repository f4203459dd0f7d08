"""Whether recordings can be read, and their measurements."""

from enum import StrEnum

import streamlit as st

from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.plotting.ecg_view import load_example_recording
from ecgcore.quality.html_report import build_recording_document
from ecgcore.ui import text
from ecgcore.ui.batch_tables import select_from_measurements, select_from_verdicts
from ecgcore.ui.files import Source
from ecgcore.ui.importing import import_ecgs
from ecgcore.ui.record_quality import show_quality
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import select_segmented_option, select_tab, show_report_download


class _BatchTab(StrEnum):
    VERDICTS = "Verdicts"
    MEASUREMENTS = "Measurements"


def _show_batch(ecgs: RecordingSet) -> None:
    tab, container = select_tab(_BatchTab, "batch tab")
    with container:
        name = select_from_verdicts(ecgs) if tab == _BatchTab.VERDICTS else select_from_measurements(ecgs)
    if name:
        recording = get_or_compute_in_session("recording", (ecgs.key, name), lambda _: ecgs.get_recording(str(name)))
        st.subheader(text.escape_markdown(name), anchor=False)
        show_quality(recording, (ecgs.key, name))
        text.show_notes(recording.notes)
        text.show_decisions(recording.decisions)


def _show_single_recording(ecgs: RecordingSet) -> None:
    recording = ecgs.head[0]
    measurements = show_quality(recording, (ecgs.key, recording.name))
    with st.sidebar:
        show_report_download("quality", lambda: build_recording_document(recording, measurements))


def main() -> None:
    """Draw the page."""
    text.show_heading("Signal quality", "Can this recording be read, and if not, why not?")
    with st.sidebar:
        source = select_segmented_option("Recordings", list(Source), "quality source")
        if source == Source.EXAMPLE:
            ecgs: RecordingSet | None = get_or_compute_in_session(
                "example", None, lambda _: RecordingSet("example", [load_example_recording()])
            )
            st.caption("A real 12-lead ECG: the example that the pydicom library installs.")
        else:
            ecgs = import_ecgs(source, "quality")
    if ecgs is None:
        st.info("Bring one ECG, a Holter recording or a whole folder in the sidebar, and set an option there if asked.")
    elif len(ecgs.entries) > 1 or len(ecgs.head) > 1:
        _show_batch(ecgs)
    else:
        _show_single_recording(ecgs)


main()
