import numpy as np
import pytest

import ecgcore as ec
from devtools import measurement_accuracy
from devtools.examples import create_gaussian_ecg
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.simulator.dipole import HeartParameters, simulate_ecg, synthesize_p_waves
from ecgcore.signal.analysis import MissingReason

TIME_S = np.arange(5000) / 500


def simulate_rhythm(rhythm):
    return simulate_ecg(HeartParameters(rhythm), 500, 10, np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("pr", "qrs", "qtc", "conduction"), [(150, 85, 400, "normal"), (260, 95, 470, "normal"), (170, 150, 450, "left")]
)
def test_intervals_match_simulator_parameters(pr, qrs, qtc, conduction):
    intervals = ec.measure_intervals(
        simulate_ecg(HeartParameters(Rhythm(70), pr, qrs, qtc, conduction), 500, 10, np.random.default_rng(0))[0], 500
    )
    assert (intervals.pr_ms, intervals.qrs_ms, intervals.qtc_ms) == pytest.approx((pr, qrs, qtc), abs=15)


def test_previous_t_wave_is_not_detected_as_p_wave(link_real_data):
    recording = ec.read_recordings(link_real_data("samples") / "recordings" / "wfdb" / "multiseg")[0]
    intervals = ec.measure_intervals(recording.signal[:, :5000], recording.fs, recording.lead_names)
    assert np.isfinite(intervals.qt_ms)
    assert not intervals.pr_ms + intervals.qt_ms > 60_000 / intervals.heart_rate


def test_interval_errors_on_ludb(link_real_data):
    link_real_data("ludb")
    errors_ms = measurement_accuracy.compute_ludb_errors().abs()
    assert np.isinf(errors_ms).sum().max() <= 2
    assert (errors_ms.replace(np.inf, np.nan).mean() <= [10, 9, 14]).all()


def test_interval_errors_on_the_qt_database(link_real_data):
    link_real_data("qtdb")
    assert (measurement_accuracy.compute_qtdb_errors()[["qrs_ms", "qt_ms"]].abs().mean() <= [11, 25]).all()


def test_rate_and_qrs_duration_agree_with_the_cart(link_real_data):
    link_real_data("chapman", "devices")
    errors = measurement_accuracy.compute_cart_errors()
    assert errors["heart_rate"].abs().max() <= 2.5
    assert abs(errors["qrs_ms"].mean()) <= 3


@pytest.mark.parametrize("atrial_rhythm", ["af", "flutter"])
@pytest.mark.parametrize("leads", [slice(None), slice(1, 2)], ids=["eight leads", "lead II"])
def test_no_pr_interval_without_p_waves(atrial_rhythm, leads):
    rhythm = Rhythm(75, atrial_rhythm, 0.22 if atrial_rhythm == "af" else 0.002, 0)
    intervals = ec.measure_intervals(simulate_rhythm(rhythm)[leads], 500)
    assert np.isnan([intervals.pr_ms, intervals.p_ms]).all()
    assert intervals.reasons["pr_ms"] == MissingReason.NO_STEADY_P_WAVE
    assert "p_onset" not in intervals.fiducials
    assert intervals.qrs_ms == pytest.approx(90, abs=15)


@pytest.mark.parametrize(("ventricular_rate", "atrial_rate"), [(38, 83), (45, 70), (55, 97)])
def test_no_pr_interval_in_complete_block(ventricular_rate, atrial_rate):
    ecg = simulate_rhythm(Rhythm(ventricular_rate, "none", 0.005)) + synthesize_p_waves(TIME_S, 60 / atrial_rate)
    intervals = ec.measure_intervals(ecg, 500)
    assert intervals.heart_rate == pytest.approx(ventricular_rate, abs=1)
    assert intervals.reasons["pr_ms"] == MissingReason.NO_STEADY_P_WAVE


def test_bigeminy_has_the_mean_rate_and_the_intervals_of_its_normal_beats():
    intervals = ec.measure_intervals(simulate_rhythm(Rhythm(73, pvc_fraction=0.5)), 500)
    assert intervals.heart_rate == pytest.approx(73, abs=1)
    assert (intervals.pr_ms, intervals.qrs_ms) == pytest.approx((160, 90), abs=15)
    assert intervals.qtc_ms == pytest.approx(intervals.qt_ms / (60 / intervals.heart_rate) ** (1 / 3))
    is_premature = np.diff(intervals.r_peaks) < 0.7 * 500
    assert is_premature.sum() >= 4
    assert (intervals.beat_types[1:] == np.where(is_premature, "ventricular", "dominant")).all()


def test_every_missing_value_has_a_reason():
    lead = simulate_rhythm(Rhythm(70))[1]
    for signal in (lead, lead[:1200], lead[:100], np.zeros(5000), np.exp(-0.5 * ((TIME_S % 1 - 0.5) / 0.01) ** 2)):
        intervals = ec.measure_intervals(signal, 500)
        assert (
            set(intervals.reasons) == {name for name, value in intervals.values().items() if np.isnan(value)} != set()
        )
        assert all(reason in " ".join(intervals.notes) for reason in intervals.reasons.values())


def test_long_recording_is_measured_where_it_is_readable():
    minute = create_gaussian_ecg(100, 60)[0]
    noise = np.random.default_rng(0).standard_normal(6 * len(minute))
    intervals = ec.measure_intervals(np.concatenate([minute, noise, noise]), 100)
    assert intervals.heart_rate == pytest.approx(60)
    assert intervals.qt_ms == pytest.approx(ec.measure_intervals(minute, 100).qt_ms, abs=3)
    assert "The intervals describe the 5 minutes from 0 s." in intervals.notes


def test_axis_is_measured_from_other_limb_leads_if_one_is_flat():
    ecg = select_leads(simulate_rhythm(Rhythm(70)), INDEPENDENT_LEADS, ("I", "II", "aVF"))
    expected = ec.measure_intervals(ecg, 500, ("I", "II", "aVF")).axis_deg
    ecg[1] = 0
    assert ec.measure_intervals(ecg, 500, ("I", "II", "aVF")).axis_deg == pytest.approx(expected, abs=3)


def test_intervals_do_not_depend_on_mains_interference():
    ecg = simulate_rhythm(Rhythm(70))
    expected = ec.measure_intervals(ecg, 500).values()
    assert ec.measure_intervals(ecg + np.sin(2 * np.pi * 50.03 * TIME_S), 500).values() == pytest.approx(
        expected, abs=5
    )


@pytest.mark.parametrize("fill_value", [np.nan, 0])
@pytest.mark.parametrize("has_rhythm_strip", [False, True])
def test_printout_layout_gives_the_values_of_the_whole_ecg(fill_value, has_rhythm_strip):
    ecg = select_leads(simulate_rhythm(Rhythm(72)), INDEPENDENT_LEADS, STANDARD_LEADS)
    is_printed = np.arange(12)[:, None] // 3 == TIME_S // 2.5
    is_printed[1] |= has_rhythm_strip
    intervals = ec.measure_intervals(np.where(is_printed, ecg, fill_value), 500)
    assert intervals.heart_rate == pytest.approx(72, abs=2)
    assert not abs(intervals.axis_deg - ec.measure_intervals(ecg, 500).axis_deg) > 10


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda ecg: ecg.clip(-0.2, 0.2), MissingReason.CLIPPED_LIMB_LEADS),
        (lambda ecg: ecg * (np.arange(8) > 0)[:, None], MissingReason.NO_LIMB_LEADS),
    ],
    ids=["clipped", "flat lead I"],
)
def test_no_axis_from_corrupt_limb_leads(corrupt, reason):
    ecg = select_leads(corrupt(simulate_rhythm(Rhythm(72))), INDEPENDENT_LEADS, ("I", "II", "III", "aVF"))
    assert ec.measure_intervals(ecg, 500, ("I", "II", "III", "aVF")).reasons["axis_deg"] == reason
