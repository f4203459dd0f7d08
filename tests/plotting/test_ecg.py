import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS

SIGNAL = ec.sample(n=1, family="simulator", seed=0)[0]


@pytest.mark.parametrize(("speed", "gain"), [(25, 10), (50, 5), (25, 20)])
def test_a_millimetre_is_square_at_every_speed_and_gain(speed, gain):
    layout = ec.plot_ecg(SIGNAL, 500, speed=speed, gain=gain).layout
    assert (layout.xaxis.minor.dtick, layout.yaxis.minor.dtick) == (1 / speed, 1 / gain)
    assert layout.yaxis.scaleanchor == "x"
    assert layout.yaxis.dtick * layout.yaxis.scaleratio == pytest.approx(layout.xaxis.dtick)


def test_three_by_four_shows_each_lead_at_its_own_time_in_true_millivolts():
    traces = ec.plot_ecg(SIGNAL, 500, layout="3x4").data
    v2 = next(trace for trace in traces if trace.name == "V2")
    assert v2.x0 == 5
    assert np.ptp(np.array(v2.y) - SIGNAL[7, 2500:3750]) < 1e-5
    assert [len(trace.y) for trace in traces if trace.name == "II"] == [1250, 5000]


def test_cabrera_order_inverts_avr():
    third = ec.plot_ecg(SIGNAL, 500, cabrera=True).data[2]
    assert third.name == "−aVR"
    assert np.ptp(np.array(third.y) + SIGNAL[3]) < 1e-5


def test_printing_is_at_true_size_and_marked(tmp_path):
    for suffix in ("svg", "pdf", "html"):
        ec.plot_ecg(
            SIGNAL,
            500,
            STANDARD_LEADS,
            layout="3x4",
            synthetic=True,
            header="<a href='x'>",
            save_path=tmp_path / f"x.{suffix}",
        )
    root = ET.parse(tmp_path / "x.svg").getroot()
    mm_per_unit = float(root.get("width").removesuffix("mm")) / float(root.get("viewBox").split()[2])
    lines = [
        np.array(re.findall(r"[-\d.]+", line.get("points")), float).reshape(-1, 2)
        for line in root.findall(".//{*}polyline")
    ]
    assert np.ptp(lines[-1][:, 1]) * mm_per_unit == pytest.approx(10, abs=0.02)
    assert max(np.ptp(line[:, 0]) for line in lines) * mm_per_unit == pytest.approx(250, abs=0.2)
    assert "SYNTHETIC" in "".join(root.itertext())
    assert b"Synthetic ECG" in (tmp_path / "x.pdf").read_bytes()
    assert '"showSendToCloud": false' in (tmp_path / "x.html").read_text()


def test_lead_names_are_escaped():
    figure = ec.plot_ecg(SIGNAL[0], 500, ["<a href='x'>y</a>"])
    assert figure.data[0].name == "&lt;a href='x'&gt;y&lt;/a&gt;"
    assert "<a" not in figure.to_json().replace(r"\u003c", "<")


def test_eight_leads_are_drawn_as_twelve_unless_they_have_no_unit():
    eight_leads = SIGNAL[[0, 1, 6, 7, 8, 9, 10, 11]]
    traces = ec.plot_ecg(eight_leads, 500).data
    assert tuple(trace.name for trace in traces[:12]) == STANDARD_LEADS
    assert np.ptp(np.array(traces[2].y) - (SIGNAL[1] - SIGNAL[0])) < 1e-5
    assert "III" not in [trace.name for trace in ec.plot_ecg(eight_leads, 500, units="NU").data]
