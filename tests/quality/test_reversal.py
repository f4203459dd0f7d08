import numpy as np
import pytest

import ecgcore as ec
from devtools.examples import create_gaussian_ecg
from ecgcore.bundle.references import list_headers
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.numeric import compute_zscores
from ecgcore.plotting.ecg_view import load_example_recording

ELECTRODES = ("RA", "LA", "LL", "V1", "V2", "V3", "V4", "V5", "V6")


def swap_electrodes(ecg, *reversals):
    """Recompute the 12 leads from the electrodes' potentials, independently of the matrices under test."""
    lead_i, lead_ii = ecg[:2]
    potentials = dict(zip(ELECTRODES, [0 * lead_i, lead_i, lead_ii, *(ecg[6:] + (lead_i + lead_ii) / 3)], strict=True))
    for reversal in reversals:
        first, second = reversal.split("-")
        potentials[first], potentials[second] = potentials[second], potentials[first]
    right, left, foot, *chest = potentials.values()
    bipolar = [left - right, foot - right, foot - left]
    augmented = [right - (left + foot) / 2, left - (right + foot) / 2, foot - (left + right) / 2]
    return np.array([*bipolar, *augmented, *(chest - (right + left + foot) / 3)])


@pytest.fixture(scope="module")
def example():
    return load_example_recording()


@pytest.mark.parametrize("reversal", ["LA-RA", "LA-LL", "RA-LL", "V1-V2", "V2-V3", "V1-V5"])
def test_reversal_is_named_and_does_not_change_the_verdict(example, reversal):
    assert ec.assess_quality(example.signal, example.fs).electrode_reversal is None
    quality = ec.assess_quality(swap_electrodes(example.signal, reversal), example.fs)
    assert quality.electrode_reversal == reversal
    assert reversal in quality.reasons[-1]
    assert quality.acceptable


def test_limb_and_chest_reversals_are_both_listed(example):
    quality = ec.assess_quality(swap_electrodes(example.signal, "LA-RA", "V1-V3"), example.fs)
    assert quality.electrode_reversal == "LA-RA"
    assert "V1-V3" in quality.reasons[-1]


def test_lead_order_follows_the_names(example):
    ecg = swap_electrodes(example.signal, "RA-LL")
    assert ec.assess_quality(ecg[::-1], example.fs, STANDARD_LEADS[::-1]).electrode_reversal == "RA-LL"


def test_limb_electrodes_are_checked_without_a_chest_lead(example):
    ecg = swap_electrodes(example.signal, "LA-RA")
    ecg[8] = 0
    quality = ec.assess_quality(ecg, example.fs)
    assert quality.electrode_reversal == "LA-RA"
    assert "chest electrodes were not checked" in quality.notes[-1]


def test_leads_without_directions_are_not_checked(example):
    copies = np.outer(np.linspace(-1, 1, 12), create_gaussian_ecg(example.fs)[0])
    for ecg in (copies, compute_zscores(example.signal)):
        quality = ec.assess_quality(ecg, example.fs)
        assert quality.electrode_reversal is None
        assert "were not checked" in quality.notes[-1]


def test_reversals_in_records_not_trained_on(link_real_data):
    link_real_data("chapman")
    ecgs = [ec.read_recordings(header)[0].signal for header in list_headers("chapman", training=False)[:30]]
    for reversals, expected in {(): None, ("RA-LL",): "RA-LL", ("V3-V4",): "V3-V4"}.items():
        results = [ec.assess_quality(swap_electrodes(ecg, *reversals), 500).electrode_reversal for ecg in ecgs]
        assert results.count(expected) >= 21
