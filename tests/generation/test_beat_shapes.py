import numpy as np
import pytest

from devtools.generator_checks.control import compute_absolute_errors, measure_controls
from devtools.generator_checks.patterns import count_matches
from ecgcore import load_model, measure_intervals, sample
from ecgcore.generation.annotations import Patient
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.flow import template_measurement
from ecgcore.generation.flow.pattern_criteria import CONTROL_NAMES, CRITERIA

FS = 500
MAX_ERRORS = np.array([8, 6, 12, 10])
SINUS = {"rhythm": "sinus", "heart_rate": 65, "noise_level": 0.3}


@pytest.mark.parametrize("fs", [500, 100])
@pytest.mark.parametrize(
    ("heart_rate", "expected"), [(60, (300, 170, 550, 150)), (60, (120, 80, 360, -100)), (105, (150, 130, 420, -45))]
)
def test_controls_are_met_together_at_the_ends_of_their_ranges(heart_rate, expected, fs):
    cond = dict(zip(CONTROL_NAMES, expected, strict=True)) | SINUS | {"heart_rate": heart_rate}
    errors = compute_absolute_errors(measure_controls(sample(n=7, cond=cond, fs=fs, seed=0), fs), np.array(expected))
    assert (np.median(errors, 0) <= MAX_ERRORS).all()


@pytest.mark.parametrize(("name", "value"), [("pr_ms", 260), ("qrs_ms", 140), ("qtc_ms", 510), ("axis_deg", -70)])
def test_one_control_changes_neither_the_others_nor_the_chest_amplitudes(name, value):
    before = sample(n=7, cond=SINUS | {"labels": ["STTC"]}, seed=1)
    after = sample(n=7, cond=SINUS | {"labels": ["STTC"], name: value}, seed=1)
    changes = np.median(compute_absolute_errors(measure_controls(after, FS), measure_controls(before, FS)), 0)
    assert (changes > MAX_ERRORS).tolist() == [item == name for item in CONTROL_NAMES]
    assert np.median(np.abs(np.ptp(after[:, 6:], axis=2) / np.ptp(before[:, 6:], axis=2) - 1)) < 0.05


@pytest.mark.parametrize("code", CRITERIA)
def test_pattern_meets_its_criterion(code):
    assert count_matches(code, sample(n=8, cond=SINUS | {"labels": [code]}, seed=2), FS) >= 7


@pytest.mark.parametrize("code", [code for code in CRITERIA if code != "NORM"])
def test_normal_ecgs_do_not_meet_an_abnormal_criterion(code):
    assert count_matches(code, sample(n=4, cond=SINUS | {"labels": ["NORM"]}, seed=3), FS) <= 1


def test_st_elevation_stays_in_its_leads_with_another_axis():
    ecgs = sample(n=4, cond=SINUS | {"labels": ["STE_INF"], "axis_deg": -60}, seed=4)
    assert count_matches("STE_INF", ecgs, FS) == 4
    assert np.median(measure_controls(ecgs, FS)[:, -1]) == pytest.approx(-60, abs=10)


def test_resampled_ecg_does_not_depend_on_its_batch():
    cond = {"labels": ["IMI", "LVH"]}
    np.testing.assert_allclose(sample(n=8, cond=cond, seed=5)[:3], sample(n=3, cond=cond, seed=5), atol=5e-3)


def test_episode_pattern_overrides_the_interval_of_its_patient():
    conditions = GenerationConditions(heart_rate=60, classes=frozenset({"NORM"}), qtc_ms=400)
    episodes = [GenerationConditions(60, statements=frozenset(codes), noise_level=0) for codes in ([], ["LNGQT"])]
    seed, *seeds = np.random.SeedSequence(6).spawn(3)
    ecgs = load_model().generate_annotated(episodes, seeds, SamplerConfig(), Patient(conditions=conditions, seed=seed))
    qtc_ms = [measure_intervals(ecg, FS).qtc_ms for ecg in ecgs.signals]
    assert qtc_ms[0] == pytest.approx(400, abs=12)
    assert qtc_ms[1] > 460


def test_superclass_request_does_not_run_the_delineator(monkeypatch):
    beat_counts = []
    delineate_beats = template_measurement.delineate_beats

    def count_beats(beats, rr_s):
        beat_counts.append(len(beats))
        return delineate_beats(beats, rr_s)

    monkeypatch.setattr(template_measurement, "delineate_beats", count_beats)
    sample(n=3, cond={"labels": ["NORM"]}, seed=0)
    assert not beat_counts
    sample(n=3, cond={"labels": ["NORM"], "qrs_ms": 110}, seed=0)
    assert beat_counts[0] == 3


def test_lbbb_has_the_qrs_width_of_real_ecgs():
    qrs_ms = measure_controls(sample(n=40, cond={"labels": ["CLBBB"]}, fs=100, seed=7), 100)[:, 1]
    assert np.nanmedian(qrs_ms) == pytest.approx(156, abs=8)
