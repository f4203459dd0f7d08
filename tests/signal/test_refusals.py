"""Signals that have no heart rate and no intervals, and the reason that each one gets."""

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import ecgcore as ec
from devtools import measurement_accuracy
from devtools.examples import create_gaussian_ecg
from ecgcore.bundle.references import list_headers
from ecgcore.signal.analysis import MissingReason
from ecgcore.signal.artifacts import ArtifactKind
from ecgcore.signal.filters import resample

TIME_S = np.arange(5000) / 500
PERIODIC_SIGNALS = {
    "square": lambda phase: phase < 0.5,
    "calibration pulse": lambda phase: phase < 0.2,
    "short pulse": lambda phase: phase < 0.07,
    "impulse": lambda phase: np.diff(phase, prepend=0) < 0,
    "sine": lambda phase: np.sin(2 * np.pi * phase),
    "decaying pulse": lambda phase: np.exp(-phase / 0.06),
    "sawtooth": lambda phase: phase,
    "triangle": lambda phase: np.abs(phase - 0.5),
}


def assert_is_refused(signal, fs):
    """Check that no function measures `signal`, and return the reason for the rate and the quality reasons."""
    intervals = ec.measure_intervals(signal, fs)
    assert np.isnan(list(intervals.values().values())).all()
    with pytest.warns(ec.MeasurementWarning, match=intervals.reasons["heart_rate"]):
        assert np.isnan(ec.heart_rate(signal, fs))
    quality = ec.assess_quality(signal, fs)
    assert (quality.acceptable, quality.score) == (False, 0)
    return intervals.reasons["heart_rate"], " ".join(quality.reasons)


@pytest.mark.parametrize("shape", PERIODIC_SIGNALS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(frequency_hz=st.floats(0.6, 2), fs=st.sampled_from([100, 250, 500]), gain=st.sampled_from([-1, 0.1, 1000]))
def test_periodic_signal_that_is_no_ecg_is_refused(shape, frequency_hz, fs, gain):
    phase = (frequency_hz * np.arange(10 * fs) / fs + 0.3) % 1
    noise = 0.002 * np.random.default_rng(0).standard_normal(len(phase))
    _, reasons = assert_is_refused(gain * (PERIODIC_SIGNALS[shape](phase) + noise), fs)
    assert "ventricular" not in reasons


def test_ventricular_flutter_is_named_and_not_blamed_on_the_recording():
    reason, quality_reasons = assert_is_refused(np.sin(2 * np.pi * 3.5 * TIME_S), 500)
    assert reason == MissingReason.VENTRICULAR_FIBRILLATION
    assert quality_reasons == "Possible ventricular flutter or fibrillation."


def test_flutter_within_a_long_recording_is_located():
    sinus, _ = create_gaussian_ecg(seconds=40)
    quality = ec.assess_quality(np.concatenate([sinus, np.sin(2 * np.pi * 3.5 * TIME_S), sinus]), 500)
    assert quality.verdict[0] == "Possible ventricular flutter or fibrillation: 40–50 s"
    assert quality.heart_rate == pytest.approx(60)


def test_rate_above_the_supported_range_is_not_undercounted():
    # At six times its sampling rate, an ECG of 75 bpm is that of a mouse.
    reason, quality_reasons = assert_is_refused(create_gaussian_ecg(200, 60, 75)[0], 1200)
    assert reason == MissingReason.TOO_FAST
    assert "noise" not in quality_reasons.lower()


@pytest.mark.parametrize("kind", [ArtifactKind.WHITE_NOISE, ArtifactKind.ELECTRODE_MOVEMENT, ArtifactKind.MUSCLE_NOISE])
@pytest.mark.parametrize("seed", range(3))
def test_ecg_far_below_the_noise_has_no_intervals(kind, seed):
    signal = ec.perturb_signals(create_gaussian_ecg()[0][None], 500, kind, -12, seed=seed)
    assert ec.measure_intervals(signal, 500).offsets_ms == {}
    quality = ec.assess_quality(signal, 500)
    assert not quality.acceptable
    assert quality.reasons


def test_colored_noise_is_refused():
    noise = scipy.signal.lfilter([1], [1, -0.95], np.random.default_rng(0).standard_normal((12, 5000)))
    assert assert_is_refused(noise, 500)[0] == MissingReason.NO_BEATS


def test_recorded_fibrillation_is_named(link_real_data):
    link_real_data("cudb")
    windows = list(
        measurement_accuracy.iter_annotated_windows(list_headers("cudb", training=False), is_fibrillation=True)
    )
    assert np.mean([ec.assess_quality(*window).may_be_fibrillation for window in windows]) >= 0.75
    assert np.mean([bool(ec.measure_intervals(*window).offsets_ms) for window in windows]) <= 0.05


def test_p_waves_alone_are_no_heartbeats():
    p_waves = np.exp(-0.5 * ((TIME_S % 0.8 - 0.4) / 0.022) ** 2) + 0.02 * np.random.default_rng(0).standard_normal(5000)
    assert assert_is_refused(p_waves, 500)[0] == MissingReason.NO_BEATS


def test_ventricular_standstill_is_named_and_its_p_waves_are_not_counted():
    p_waves = 0.12 * np.exp(-0.5 * ((TIME_S % 1 - 0.34) / 0.02) ** 2)
    signal = np.where(TIME_S < 3, create_gaussian_ecg()[0], p_waves)
    signal += 0.004 * np.random.default_rng(0).standard_normal(5000)
    intervals = ec.measure_intervals(signal, 500)
    assert intervals.r_peaks == pytest.approx([250, 750, 1250], abs=2)
    assert intervals.notes[-1].startswith("The longest pause is 7.5 s")
    assert "as in a pause or asystole: 2–10 s." in " ".join(ec.assess_quality(signal, 500).reasons)


def test_noise_between_beats_is_no_pause():
    signal = np.where(TIME_S < 4, create_gaussian_ecg()[0], 0.5 * np.random.default_rng(0).standard_normal(5000))
    assert "pause" not in " ".join(ec.assess_quality(signal, 500).reasons)


def test_low_sampling_rate_gives_a_rate_but_no_intervals():
    intervals = ec.measure_intervals(resample(create_gaussian_ecg()[0], 500, 50), 50)
    assert intervals.heart_rate == pytest.approx(60, abs=0.5)
    assert intervals.reasons["qrs_ms"] == MissingReason.LOW_SAMPLING_RATE


def test_fill_value_is_rejected_and_does_not_stop_a_batch(tmp_path):
    signals = np.tile(create_gaussian_ecg()[0], (2, 1, 1)).astype(np.float32)
    signals[1, 0, 2000] = 1e30
    with pytest.raises(ec.InputError, match=r"magnitude 1e\+30.*replace it by NaN"):
        ec.assess_quality(signals[1], 500)
    np.save(tmp_path / "ecgs.npy", signals)
    with pytest.warns(ec.MeasurementWarning, match="ecgs:1"):
        assert ec.measure_recordings(tmp_path / "ecgs.npy", fs=500)["record"].tolist() == ["ecgs:0"]
