import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ecgcore as ec
from devtools.examples import create_gaussian_ecg
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.quality.assessment import QualityReason
from ecgcore.signal.artifacts import ArtifactKind
from ecgcore.signal.hrv import compute_heart_rate_variability


@pytest.fixture(scope="module")
def twelve_lead_ecg():
    return ec.sample(n=1, family="simulator", cond={"heart_rate": 60}, seed=1)[0]


@pytest.mark.parametrize("fill_value", [np.nan, 0])
def test_no_rr_interval_spans_a_gap(fill_value):
    signal = create_gaussian_ecg(seconds=60)[0]
    signal[10_000:20_000] = fill_value
    quality = ec.assess_quality(signal, 500)
    assert len(quality.beats.peaks) == 40
    assert np.nanmax(quality.beats.rr_s) == pytest.approx(1)
    assert f"{QualityReason.GAP}." in quality.reasons
    assert quality.bad_stretches_s[0] == pytest.approx([20, 40], abs=0.5)
    assert compute_heart_rate_variability(quality.analysis)[0]["rmssd_ms"] < 1


@pytest.mark.parametrize(
    ("reason", "corrupt"),
    [
        ("Flat lead", lambda ecg: ecg * (np.arange(12) != 8)[:, None]),
        ("Clipping", lambda ecg: ecg.clip(-0.4, 0.4)),
        ("Baseline wander", lambda ecg: ec.perturb_signals(ecg, 500, ArtifactKind.BASELINE_WANDER, -6)),
        ("Mains", lambda ecg: ec.perturb_signals(ecg, 500, ArtifactKind.MAINS, 3)),
        ("Muscle noise", lambda ecg: ec.perturb_signals(ecg, 500, ArtifactKind.MUSCLE_NOISE, 3)),
        ("swapped", lambda ecg: np.vstack([-ecg[:1], ecg[[2, 1, 4, 3, 5]], ecg[6:]])),
    ],
)
def test_each_defect_has_its_reason(twelve_lead_ecg, reason, corrupt):
    assert ec.assess_quality(twelve_lead_ecg, 500, STANDARD_LEADS).reasons == []
    assert reason in " ".join(ec.assess_quality(corrupt(twelve_lead_ecg), 500, STANDARD_LEADS).reasons)


@pytest.mark.parametrize("kind", ArtifactKind)
@pytest.mark.parametrize("leads", [slice(1, 2), slice(6, 12)], ids=["one lead", "six leads"])
@settings(max_examples=2, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_more_of_an_artifact_never_raises_the_snr_or_the_score(kind, leads, seed):
    ecg = ec.sample(n=1, family="simulator", fs=250, seed=seed)[0, leads]
    results = [
        ec.assess_quality(ec.perturb_signals(ecg, 250, kind, snr_db, seed=seed), 250) for snr_db in range(24, -19, -6)
    ]
    # Below -12 dB the beats are lost, and a lead has an SNR near that limit or NaN, depending on the noise sample.
    snrs_db = np.fmax([result.per_lead["snr"] for result in results], -12)
    # The tolerances are the estimates' own scatter.
    assert (snrs_db - np.minimum.accumulate(snrs_db)).max() <= 1
    scores = np.array([result.score for result in results])
    assert (scores - np.minimum.accumulate(scores)).max() <= 0.01


@pytest.mark.parametrize("fs", [100, 360, 500])
@pytest.mark.parametrize("mains_hz", [50, 60, 150])
def test_mains_that_is_locked_to_the_beats_lowers_the_snr_and_the_score(fs, mains_hz):
    signal, _ = create_gaussian_ecg(fs)
    hum = np.cos(2 * np.pi * mains_hz * np.arange(len(signal)) / fs)
    expected_db = 10 * np.log10(signal.var() / hum.var())
    assert ec.signal_to_noise_ratio(signal + hum, fs) == pytest.approx(expected_db, abs=1)
    assert not ec.assess_quality(signal + hum, fs).acceptable


def test_window_has_its_own_reasons_and_indices():
    signal = create_gaussian_ecg(seconds=60)[0][None]
    signal[:, 10_000:15_000] = ec.perturb_signals(signal[:, 10_000:15_000], 500, ArtifactKind.MAINS, -12)
    quality = ec.assess_quality(signal, 500)
    assert quality.reasons[-1] == "1 of 6 stretches of 10 s cannot be read: 20–30 s."
    assert quality.find_window(25) == 2
    noisy, clean = quality.assess_windows(2, 3), quality.assess_windows(4, 5)
    assert (noisy.acceptable, noisy.reasons) == (False, [f"{QualityReason.MAINS}."])
    assert noisy.per_lead["snr"] == pytest.approx([-12], abs=1)
    assert (clean.acceptable, clean.reasons) == (True, [])


@pytest.mark.parametrize("kind", [ArtifactKind.WHITE_NOISE, ArtifactKind.MUSCLE_NOISE])
def test_broadband_noise_as_strong_as_the_ecg_in_every_lead_is_unacceptable(twelve_lead_ecg, kind):
    verdicts = [ec.assess_quality(ec.perturb_signals(twelve_lead_ecg, 500, kind, snr_db), 500) for snr_db in (12, 0)]
    assert [verdict.acceptable for verdict in verdicts] == [True, False]
