from itertools import combinations

import numpy as np
import pytest

import ecgcore as ec
from ecgcore.signal.artifacts import ArtifactKind
from ecgcore.signal.electrode_swaps import LIMB_REVERSALS
from ecgcore.signal.filters import remove_baseline

PERTURBATIONS = [
    *((kind.value, 6) for kind in ArtifactKind),
    ("electrode_reversal", "LA-RA"),
    ("electrode_reversal", "V1-V2"),
    ("flat_lead", "V1"),
    ("gain", 2),
    ("clipping", 0.5),
    ("sampling_rate", 128),
    ("low_pass", 40),
    *((kind, None) for kind in ("noise_only", "time_reversal", "time_shift", "lead_shuffle")),
]


@pytest.fixture(scope="module")
def ecgs():
    signals = ec.sample(n=3, family="simulator", fs=250, seed=1)
    signals.flags.writeable = False
    return signals


@pytest.mark.parametrize(("kind", "severity"), PERTURBATIONS)
def test_result_is_a_new_array_that_does_not_depend_on_the_batch(ecgs, kind, severity):
    perturbed = ec.perturb_signals(ecgs, 250, kind, severity, seed=3)
    assert (perturbed.shape, perturbed.dtype) == (ecgs.shape, ecgs.dtype)
    assert not np.shares_memory(perturbed, ecgs)
    assert not np.allclose(perturbed, ecgs)
    np.testing.assert_array_equal(ec.perturb_signals(ecgs[2], 250, kind, severity, seed=3), perturbed[2])


@pytest.mark.parametrize(("kind", "severity"), PERTURBATIONS)
def test_gap_does_not_spread(ecgs, kind, severity):
    ecg = ecgs[0].copy()
    ecg[1, 100:150] = np.nan
    assert np.isnan(ec.perturb_signals(ecg, 250, kind, severity)).sum() == 50


@pytest.mark.parametrize("kind", ArtifactKind)
def test_noise_has_the_requested_snr_and_differs_by_seed_and_ecg(ecgs, kind):
    noise = ec.perturb_signals(ecgs, 250, kind, 12) - ecgs
    np.testing.assert_allclose(20 * np.log10(remove_baseline(ecgs, 250).std(-1) / noise.std(-1)), 12, atol=0.01)
    assert not np.allclose(noise, ec.perturb_signals(ecgs, 250, kind, 12, seed=1) - ecgs, atol=1e-3)
    assert not np.allclose(noise[0, 0] / noise[0, 0].std(), noise[1, 0] / noise[1, 0].std(), atol=1e-3)


def compute_limb_leads(potentials):
    right_arm, left_arm, left_leg = (potentials[name] for name in ("RA", "LA", "LL"))
    return {
        "I": left_arm - right_arm,
        "II": left_leg - right_arm,
        "III": left_leg - left_arm,
        "aVR": right_arm - (left_arm + left_leg) / 2,
        "aVL": left_arm - (right_arm + left_leg) / 2,
        "aVF": left_leg - (right_arm + left_arm) / 2,
    }


@pytest.mark.parametrize("reversal", LIMB_REVERSALS)
def test_reversal_of_any_limb_leads_equals_swapping_the_electrode_potentials(reversal):
    potentials = dict(zip(("RA", "LA", "LL"), np.random.default_rng(0).normal(size=(3, 20)), strict=True))
    first, second = reversal.split("-")
    leads = compute_limb_leads(potentials)
    expected = compute_limb_leads(potentials | {first: potentials[second], second: potentials[first]})
    for names in (names for size in (2, 3, 6) for names in combinations(leads, size)):
        ecg = [leads[name] for name in names]
        swapped = ec.perturb_signals(ecg, 100, "electrode_reversal", reversal, lead_names=names)
        np.testing.assert_allclose(swapped, [expected[name] for name in names], atol=1e-6)


def test_single_lead_is_inverted_by_swapping_its_own_electrodes(ecgs):
    swapped = ec.perturb_signals(ecgs[0, 1], 250, "electrode_reversal", "LL-RA", lead_names=["MLII"])
    np.testing.assert_array_equal(swapped, -ecgs[0, 1])


@pytest.mark.parametrize(("kind", "severity"), [("low_pass", 40), ("sampling_rate", 80)])
def test_bandwidth_limit_removes_only_high_frequencies(kind, severity):
    low, high = np.sin(2 * np.pi * np.outer([5, 90], np.arange(2000) / 500))
    np.testing.assert_allclose(ec.perturb_signals(low + high, 500, kind, severity)[200:-200], low[200:-200], atol=0.01)


def test_clipping_is_relative_to_the_mean_and_the_peak():
    np.testing.assert_allclose(ec.perturb_signals([10, 14, 10, 6, 9, 11], 100, "clipping", 0.5), [10, 12, 10, 8, 9, 11])


@pytest.mark.parametrize(
    ("kind", "severity", "lead", "message"),
    [
        ("hum", 6, "II", "one of muscle_noise, baseline_wander, .*low_pass"),
        ("mains", 6, "II", "needs fs above 100 Hz"),
        ("low_pass", 40, "II", "cutoff below"),
        ("sampling_rate", 80, "II", "higher fs"),
        ("flat_lead", "V1", "II", "no lead 'V1'"),
        ("flat_lead", 0, "II", "lead name"),
        ("electrode_reversal", "LA-RA", "II", "second limb lead"),
        ("electrode_reversal", "LA-RA", "aVF", "that it changes"),
        ("electrode_reversal", "LA-RA", "ch1", "that it changes"),
        ("electrode_reversal", "V1-V2", "V1", "both leads"),
        ("electrode_reversal", "V1-V1", "V1", "one of LA-RA"),
        ("gain", np.nan, "II", "must be a number"),
        ("white_noise", "6", "II", "must be a number"),
        ("time_shift", 1, "II", "must be None"),
        ("lead_shuffle", None, "II", "at least 2 leads"),
    ],
)
def test_invalid_or_inapplicable_perturbation_is_refused(kind, severity, lead, message):
    with pytest.raises(ec.InputError, match=message):
        ec.perturb_signals(np.arange(800), 80, kind, severity, lead_names=[lead])
