import numpy as np
import pytest

import ecgcore as ec
from ecgcore.generation.flow.checkpoint import read_vocabulary
from ecgcore.generation.request_checks import select_compatible_codes

LIMB_LEAD_MASK = np.arange(12) < 6


@pytest.fixture(scope="module")
def observed_ecg():
    return ec.sample(n=1, family="simulator", fs=100, seed=0)


@pytest.mark.parametrize(
    ("cond", "message"),
    [
        ({"report": "LBBB, QRS 150 ms"}, "simulator family cannot set qrs_ms"),
        ({"report": "left axis deviation"}, "simulator family cannot set axis_deg"),
        ({"report": "woman with AF"}, "simulator family cannot set sex"),
        ({"report": "inferior MI"}, r"does not offer Inferior infarction \(IMI\)"),
        ({"labels": ["NORM", "CD"]}, r"\(NORM\) conflicts with .*\(CD\)"),
    ],
)
def test_simulator_refuses_what_it_cannot_draw(cond, message):
    with pytest.raises(ec.InputError, match=message):
        ec.sample(n=1, family="simulator", cond=cond, fs=100)


@pytest.mark.parametrize(("report", "low", "high"), [("sinus tachycardia", 101, 200), ("sinus bradycardia", 30, 59)])
def test_simulator_heart_rate_follows_the_diagnosis(report, low, high):
    heart_rates = ec.heart_rate(ec.sample(n=4, family="simulator", cond={"report": report}, fs=100, seed=0), 100)
    assert low <= heart_rates.min() < heart_rates.max() <= high


@pytest.mark.parametrize(
    ("cond", "name"),
    [
        ({"heart_rate": 90}, "heart_rate"),
        ({"noise_level": 0}, "noise_level"),
        ({"report": "wide QRS"}, "qrs_ms"),
        ({"rhythm": "af"}, "AFIB"),
        ({"labels": ["STE_ANT"]}, "STE_ANT"),
    ],
)
def test_completion_refuses_what_the_observed_leads_determine(observed_ecg, cond, name):
    with pytest.raises(ec.InputError, match=f"cannot request .*{name}.* together with obs"):
        ec.sample(n=1, obs=observed_ecg, obs_mask=LIMB_LEAD_MASK, cond=cond, fs=100)


@pytest.mark.parametrize("obs_mask", [np.ones(12, bool), np.arange(12) > 2, np.arange(1000) < 600])
def test_completion_without_a_hidden_independent_lead_refuses_labels(observed_ecg, obs_mask):
    with pytest.raises(ec.InputError, match="has no effect on ECG 0 of obs"):
        ec.sample(n=1, obs=observed_ecg, obs_mask=obs_mask, cond={"labels": ["MI"]}, fs=100)


def test_completion_applies_a_learned_label_to_the_hidden_leads(observed_ecg):
    options = {"n": 1, "obs": observed_ecg, "obs_mask": LIMB_LEAD_MASK, "fs": 100, "seed": 0}
    difference_mv = ec.sample(cond={"labels": ["ASMI"]}, **options) - ec.sample(**options)
    assert np.abs(difference_mv[0, ~LIMB_LEAD_MASK]).max() > 0.1


@pytest.mark.parametrize(
    ("codes", "heart_rate", "expected"),
    [(["1AVB", "AFIB", "CD"], 80, ["CD", "AFIB"]), (["ABQRS", "NORM", "SBRAD", "unknown"], 62, ["NORM"])],
)
def test_statements_of_a_real_ecg_are_reduced_to_a_valid_request(codes, heart_rate, expected):
    assert select_compatible_codes(codes, heart_rate, read_vocabulary()) == expected
