"""Amplitudes of simulated ECGs whose waves are known."""

import numpy as np
import pytest

from devtools.examples import create_gaussian_ecg
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.core.recording import Recording
from ecgcore.quality.measurements import measure_recording

# P, Q, R, S and T of `create_gaussian_ecg`. The tail of the R wave reduces the S wave.
EXPECTED_MV = np.array([0.12, 0, 0.998, -0.19, 0.3])
GAINS = np.array([0.6, 1, -1, 0.8, 1.2, 2, 1.5, 1])


def create_eight_leads(fs=500, bpm=60):
    return GAINS[:, None] * create_gaussian_ecg(fs, bpm=bpm)[0]


def measure_amplitudes(signal, fs=500, units="mV"):
    return measure_recording(Recording(signal, fs, INDEPENDENT_LEADS, units)).amplitudes


@pytest.mark.parametrize(("fs", "bpm"), [(250, 73), (500, 40), (1000, 97)])
def test_amplitudes_ignore_offset_wander_and_mains(fs, bpm):
    times_s = np.arange(10 * fs) / fs
    interference = 3 + 0.5 * np.sin(2 * np.pi * 0.15 * times_s) + 0.1 * np.sin(2 * np.pi * 50 * times_s)
    table = measure_amplitudes(create_eight_leads(fs, bpm) + interference, fs).to_frame()
    assert tuple(table.index) == STANDARD_LEADS
    for lead, gain in {"II": 1, "V4": 2, "III": 0.4, "aVF": 0.7}.items():
        assert table.loc[lead].to_numpy() == pytest.approx([*gain * EXPECTED_MV, 0], abs=0.03)
    assert table.loc["V1"].to_numpy() == pytest.approx([-0.12, -0.998, 0.19, 0, -0.3, 0], abs=0.03)


def test_st_level_is_the_elevation_after_the_j_point():
    _, peaks = create_gaussian_ecg()
    delays_s = (np.arange(5000) - peaks[:, None]) / 500
    plateau = np.interp(delays_s, [0.02, 0.05, 0.25, 0.35], [0, 1, 1, 0]).sum(0)
    signal = create_eight_leads()
    signal[3] += 0.2 * plateau
    signal[7] -= 0.1 * plateau
    st_mv = measure_amplitudes(signal).to_frame()["st_mv"]
    assert st_mv[["V2", "V6", "V3"]].to_numpy() == pytest.approx([0.2, -0.1, 0], abs=0.02)


def test_unusable_leads_and_those_derived_from_them_are_nan_with_a_reason():
    signal = create_eight_leads()
    signal[0] = 0.5
    signal[3] = np.nan
    signal[4] = np.random.default_rng(0).standard_normal(5000)
    signal[5] = signal[5].clip(max=0.8)
    amplitudes = measure_amplitudes(signal)
    assert amplitudes.lead_reasons == {
        "I": "flat or missing lead",
        "V2": "flat or missing lead",
        "V3": "noisy lead",
        "V4": "clipped lead",
    } | dict.fromkeys(("III", "aVR", "aVL", "aVF"), "derived from an unusable lead")
    assert list(amplitudes.to_frame().dropna(how="all").index) == ["II", "V1", "V5", "V6"]


def test_a_signal_without_a_unit_has_no_amplitudes():
    amplitudes = measure_amplitudes(create_eight_leads(), units="NU")
    assert np.isnan(amplitudes.values).all()
    assert set(amplitudes.wave_reasons.values()) == {"no physical unit"}
