"""One recording's quality: its verdict, its timeline and its trace."""

from enum import StrEnum

import streamlit as st

from ecgcore.core.recording import Recording
from ecgcore.plotting.ecg import MAX_FULL_VIEW_DURATION_S
from ecgcore.plotting.ecg_view import STRIP_DURATION_S, extract_segment, plot_spectrum
from ecgcore.plotting.signals import plot_timeline
from ecgcore.quality.assessment import QualityAssessment, QualityVerdict, assess_quality
from ecgcore.quality.measurements import RecordingMeasurements, measure_recording
from ecgcore.quality.reasons import format_time_ranges
from ecgcore.quality.window_scores import MIN_ACCEPTABLE_SCORE
from ecgcore.signal.perturbation_kinds import ARTIFACT_LABELS, Perturbation
from ecgcore.signal.perturbations import perturb_recording
from ecgcore.ui import text
from ecgcore.ui.measurements import show_recording_measurements
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.viewer import show_ecg
from ecgcore.ui.widgets import select_chart_point, select_tab, show_chart, show_metrics, show_table


class _Tab(StrEnum):
    TRACE = "Trace"
    MEASUREMENTS = "Measurements"
    SPECTRUM = "Spectrum"
    VARIABILITY = "Heart-rate variability"
    NOISE = "What would noise do?"


def _select_strip_start(recording: Recording, quality: QualityAssessment, cache_key: object) -> float:
    """Draw the timeline and the slider, and return the strip's start in seconds."""
    max_start_s = float(max(round(recording.duration_s - STRIP_DURATION_S), 1))
    slider_key = f"strip {cache_key}"
    point = select_chart_point(
        plot_timeline(quality.window_bounds_s[:, 0], quality.window_scores, MIN_ACCEPTABLE_SCORE),
        f"timeline {cache_key}",
    )
    if point and st.session_state.get(f"{slider_key} point") != point:
        st.session_state[f"{slider_key} point"] = point
        st.session_state[slider_key] = min(float(point["customdata"]), max_start_s)
    label = "The strip starts at, s. Click the timeline to jump there."
    return st.slider(label, 0.0, max_start_s, step=1.0, format="%.0f", key=slider_key)


def _show_verdict(quality: QualityVerdict, prefix: str = "") -> None:
    """Show a verdict. A possible ventricular fibrillation is a warning, however readable the rest is."""
    headline, reasons = quality.verdict
    text.show_verdict(quality.acceptable and not quality.may_be_fibrillation, prefix + headline, reasons)


def _show_variability(measurements: RecordingMeasurements) -> None:
    values = {"heart_rate": measurements.intervals.heart_rate} | measurements.variability
    show_metrics(values, measurements.reasons)
    st.caption(
        "From the normal-to-normal intervals of the whole recording. Intervals next to a premature, ventricular or "
        "paced beat, and those in noisy stretches or in an irregular rhythm without P waves, are excluded. The usual "
        "reference values need five minutes or more."
    )


def _show_lead_indices(quality: QualityAssessment, stretch: QualityVerdict | None) -> None:
    if stretch is None:
        show_table(quality.to_frame(), height="content")
        return
    st.caption("The indices of this stretch. The SNR and the muscle noise need heartbeats.")
    show_table(stretch.to_frame(), height="content")
    with st.expander("The indices of the whole recording"):
        show_table(quality.to_frame(), height="content")


def _show_with_artifact(strip: Recording) -> None:
    kind_column, level_column = st.columns(2)
    kind = kind_column.selectbox("Artefact", list(ARTIFACT_LABELS), format_func=ARTIFACT_LABELS.__getitem__)
    snr_db = level_column.slider("Signal over artefact, dB", -12, 30, 6)
    with text.catch_input_errors():
        noisy_strip = perturb_recording(strip, Perturbation(kind, snr_db))
        noisy_quality = assess_quality(noisy_strip.signal, noisy_strip.fs, noisy_strip.lead_names)
        _show_verdict(noisy_quality)
        show_ecg(noisy_strip, "noisy", show_marks=True, show_exports=False)
        show_table(noisy_quality.to_frame(), height="content")


def show_quality(recording: Recording, cache_key: object) -> RecordingMeasurements:
    """Assess, measure and show a recording. `cache_key` must change whenever the recording does."""
    measurements = get_or_compute_in_session(
        "quality", cache_key, lambda progress: measure_recording(recording, progress)
    )
    quality = measurements.quality
    _show_verdict(quality)
    is_whole = recording.duration_s <= MAX_FULL_VIEW_DURATION_S
    start_s = 0 if is_whole else _select_strip_start(recording, quality, cache_key)
    strip = extract_segment(recording, start_s, MAX_FULL_VIEW_DURATION_S if is_whole else STRIP_DURATION_S)
    stretch = None
    if len(quality.window_scores) > 1:
        window_index = quality.find_window(start_s + strip.duration_s / 2)
        stretch = quality.assess_windows(window_index, window_index + 1)
        _show_verdict(stretch, f"{format_time_ranges(quality.window_bounds_s[[window_index]])}: ")
    tab, container = select_tab(_Tab, "quality tab")
    with container:
        match tab:
            case _Tab.TRACE:
                show_ecg(
                    strip,
                    "quality",
                    show_marks=True,
                    shaded_s=quality.find_unacceptable_segments(start_s, strip.duration_s),
                )
                _show_lead_indices(quality, stretch)
            case _Tab.MEASUREMENTS:
                show_recording_measurements(recording.name, measurements, cache_key)
            case _Tab.SPECTRUM:
                show_chart(plot_spectrum(strip))
            case _Tab.VARIABILITY:
                _show_variability(measurements)
            case _Tab.NOISE:
                _show_with_artifact(strip)
    text.show_notes(quality.notes)
    return measurements
