import xml.etree.ElementTree as ET

import numpy as np

from ecgcore.core.recording import Recording
from ecgcore.plotting.ecg import build_ecg_figure
from ecgcore.plotting.ecg_layout import PaperStyle
from ecgcore.plotting.ecg_print import render_ecg_svg
from ecgcore.plotting.ecg_view import EcgMeasurements, extract_segment, format_caliper_reading, format_header
from ecgcore.signal.intervals import Intervals

RECORDING = Recording(np.zeros((1, 400)), 100, ("II",), cart_measurements={"heart_rate": 61})


def test_calipers_show_duration_amplitude_and_heart_rate():
    assert format_caliper_reading(0.8, 1.234, "mV") == "800 ms · 1.23 mV · 75 bpm"


def test_calipers_show_no_amplitude_for_a_signal_without_a_unit():
    assert format_caliper_reading(0.1, 1, "NU") == "100 ms"


def test_header_groups_the_values_that_share_a_reason_and_wraps():
    reasons = {"pr_ms": "no steady P wave", "axis_deg": "needs two limb leads"}
    reasons |= dict.fromkeys(("qt_ms", "qtc_ms"), "unclear T wave end")
    header = format_header(Intervals(heart_rate=135, qrs_ms=100, reasons=reasons), ["up to 250 Hz"], {"qt_ms": 320})
    assert header.splitlines() == [
        "Rate 135 bpm · PR – (no steady P wave) · QRS 100 ms · QT –, QTc – (unclear T wave end) · "
        "Axis – (needs two limb leads)",
        "up to 250 Hz",
        "Cart: QT 320 ms",
    ]
    assert build_ecg_figure(RECORDING, PaperStyle(), header=header).layout.annotations[1].text.count("<br>") == 2
    svg_texts = [element.text for element in ET.fromstring(render_ecg_svg(RECORDING, PaperStyle(), header)).iter()]
    assert set(header.splitlines()) <= set(svg_texts)


def test_only_the_whole_recording_has_the_cart_measurements():
    assert extract_segment(RECORDING, 0).cart_measurements == {"heart_rate": 61}
    assert extract_segment(RECORDING, 0, 2).cart_measurements == {}


def test_beats_that_are_not_dominant_are_marked_by_type():
    beat_types = np.array(["dominant", "ventricular", "premature supraventricular", "paced"])
    marks = EcgMeasurements(Intervals(r_peaks=np.array([50, 150, 250, 350]), beat_types=beat_types), "").marks
    traces = build_ecg_figure(RECORDING, PaperStyle(), marks=marks).data
    assert {trace.name: list(trace.x) for trace in traces[-3:]} == {
        "Ventricular": [1.5],
        "Premature": [2.5],
        "Paced": [3.5],
    }
