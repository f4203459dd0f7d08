import numpy as np
import pytest

import ecgcore as ec
from devtools import measurement_accuracy
from devtools.examples import create_gaussian_ecg
from ecgcore.core.leads import get_default_lead_names
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.simulator.dipole import HeartParameters, simulate_ecg
from ecgcore.signal.analysis import MissingReason, analyze_ecg
from ecgcore.signal.beat_table import build_beat_table
from ecgcore.signal.filters import resample
from ecgcore.signal.hrv import compute_heart_rate_variability


def analyze_signal(signal, fs):
    signal = np.atleast_2d(signal)
    return analyze_ecg(signal, fs, get_default_lead_names(len(signal)))


def analyze_rhythm(rhythm, duration_s=30):
    return analyze_signal(simulate_ecg(HeartParameters(rhythm), 250, duration_s, np.random.default_rng(0))[0], 250)


@pytest.mark.parametrize(
    ("rhythm", "ectopic_type", "qrs_ms"),
    [(Rhythm(pvc_fraction=0.15), "ventricular", 150), (Rhythm(pac_fraction=0.15), "premature supraventricular", 90)],
)
def test_ectopic_beats_are_typed_and_delineated_and_leave_the_variability_unchanged(rhythm, ectopic_type, qrs_ms):
    analysis = analyze_rhythm(rhythm)
    beats = build_beat_table(analysis)
    is_premature = beats["rr_ms"] < 800
    assert is_premature.sum() >= 3
    assert (beats["type"] == np.where(is_premature, ectopic_type, "dominant")).all()
    assert beats["qrs_ms"][is_premature].median() == pytest.approx(qrs_ms, abs=20)
    assert beats["pr_ms"][is_premature].isna().all()
    assert beats["pr_ms"].median() == pytest.approx(160, abs=15)
    assert compute_heart_rate_variability(analysis)[0]["sdnn_ms"] < 45


def test_atrial_fibrillation_has_no_premature_beats_and_no_variability():
    analysis = analyze_rhythm(Rhythm(90, "af", 0.22, 0))
    assert set(analysis.beats.types) == {"dominant"}
    indices, reason = compute_heart_rate_variability(analysis)
    assert np.isnan(list(indices.values())).all()
    assert reason == MissingReason.IRREGULAR_RHYTHM


def test_wave_that_the_recording_cuts_has_no_boundary():
    signal, _ = create_gaussian_ecg(seconds=9.3, first_peak_s=0.1)
    beats = build_beat_table(analyze_signal(signal, 500))
    assert beats["pr_ms"].isna().tolist() == [True] + [False] * 9
    assert beats["qt_ms"].isna().tolist() == [False] * 9 + [True]


def test_heart_rate_is_the_mean_unless_the_median_is_requested():
    peaks = np.cumsum([250, 600] * 6)
    signal = create_gaussian_ecg(seconds=1)[0]
    signal = sum(np.roll(np.pad(signal, (0, 5000)), peak - 250) for peak in peaks)
    assert ec.heart_rate(signal, 500) == pytest.approx(60 * 500 / np.diff(peaks).mean())
    assert ec.heart_rate(signal, 500, statistic="median") == pytest.approx(50)
    assert ec.measure_intervals(signal, 500).heart_rate == pytest.approx(ec.heart_rate(signal, 500)[0])
    with pytest.raises(ec.InputError, match="statistic must be one of mean, median"):
        ec.heart_rate(signal, 500, statistic="mode")


def test_variability_matches_the_annotated_normal_beats(link_real_data):
    recording = ec.read_recordings(link_real_data("mitdb") / "119.hea")[0]
    indices, _ = compute_heart_rate_variability(analyze_signal(recording.signal, recording.fs))
    assert (indices["sdnn_ms"], indices["rmssd_ms"]) == pytest.approx((41, 34), abs=2)


def test_recorded_noise_has_no_rate_and_no_variability(link_real_data):
    recording = ec.read_recordings(link_real_data("nstdb") / "ma.hea")[0]
    analysis = analyze_signal(recording.signal, recording.fs)
    assert np.isnan([analysis.heart_rate, *compute_heart_rate_variability(analysis)[0].values()]).all()


def test_ventricular_beats_of_patients_not_trained_on(link_real_data):
    directory = link_real_data("mitdb")
    counts = [measurement_accuracy.count_ventricular_matches(directory / f"{name}.hea") for name in (200, 221, 233)]
    true_count, false_count, missed_count = np.sum(counts, 0)
    assert 2 * true_count / (2 * true_count + false_count + missed_count) >= 0.95


@pytest.mark.parametrize("fs", [250, 1000])
def test_beats_after_a_spike_are_paced_and_have_no_pr_interval(fs):
    heart = HeartParameters(Rhythm(70), qrs_ms=150, conduction="left")
    ecg, beat_times_s = simulate_ecg(heart, fs, 10, np.random.default_rng(0))
    assert set(ec.measure_intervals(ecg, fs).beat_types) == {"dominant"}
    ecg[:, np.rint((beat_times_s - 0.08) * fs).astype(int)] += 1.5
    intervals = ec.measure_intervals(ecg, fs)
    assert set(intervals.beat_types) == {"paced"}
    assert intervals.reasons["pr_ms"] == MissingReason.PACED_RHYTHM
    assert intervals.heart_rate == pytest.approx(70, abs=1)


def test_beats_have_no_intervals_at_a_low_sampling_rate():
    beats = build_beat_table(analyze_signal(resample(create_gaussian_ecg()[0], 500, 50), 50))
    assert beats["rr_ms"].median() == pytest.approx(1000)
    assert beats[["pr_ms", "qrs_ms", "qt_ms"]].isna().all(axis=None)
