"""A generated ECG has the finding of each of its labels, or the request is refused."""

import re

import numpy as np
import pytest

from devtools.generator_checks.control import measure_controls
from devtools.generator_checks.patterns import count_matches
from ecgcore import InputError, sample, sample_recordings, write_long_recordings
from ecgcore.generation.conditions import Vocabulary, parse_conditions
from ecgcore.generation.flow import latent_sampling
from ecgcore.generation.flow.checkpoint import read_vocabulary

FS = 500


@pytest.mark.parametrize(
    ("code", "axis_deg"), [("IMI", 45), ("IMI", 80), ("CRBBB", -120), ("CLBBB", 60), ("ISC_", 120)]
)
def test_pattern_meets_its_criterion_at_a_requested_axis(code, axis_deg):
    ecgs = sample(n=6, cond={"labels": [code], "axis_deg": axis_deg, "noise_level": 0.3}, seed=1)
    assert count_matches(code, ecgs, FS) >= 5
    assert np.median(measure_controls(ecgs, FS)[:, -1]) == pytest.approx(axis_deg, abs=8)


def test_axis_that_contradicts_a_criterion_is_refused():
    with pytest.raises(InputError, match=r"\(CLBBB\) requires axis_deg from -75 to 60"):
        sample(n=1, cond={"report": "LBBB, right axis deviation"})


def test_criterion_that_no_attempt_meets_is_refused(monkeypatch):
    monkeypatch.setattr(latent_sampling, "_MAX_ATTEMPT_COUNT", 1)
    with pytest.raises(InputError, match=r"None of 1 attempts at .*\(IMI\).*qrs_ms=80"):
        sample(n=8, cond={"labels": ["IMI", "LVH"], "qrs_ms": 80}, seed=1)


def test_condition_that_no_episode_uses_is_refused(tmp_path):
    cond = {"heart_rate": 120, "qrs_ms": 130, "report": "LBBB"}
    with pytest.raises(InputError, match=r"No episode .*\(CLBBB\), heart_rate=120, qrs_ms=130"):
        write_long_recordings(tmp_path, schedule=[{"duration": 20, "rhythm": "vt"}], cond=cond)


def test_normal_patient_is_accepted_with_only_abnormal_rhythms(tmp_path):
    schedule = [{"duration": 5, "rhythm": "af"}]
    write_long_recordings(tmp_path, schedule=schedule, cond={"report": "normal ECG"}, fs=100, seed=0)
    assert "AFIB" in (tmp_path / "episodes.csv").read_text()


def test_normal_in_words_meets_the_criterion_and_the_code_is_a_superclass():
    assert count_matches("NORM", sample(n=12, cond={"report": "normal ECG"}, seed=1), FS) == 12
    assert parse_conditions({"report": "normal ECG"}, read_vocabulary()).statements == {"SINUS"}
    assert not parse_conditions({"labels": ["NORM"]}, read_vocabulary()).statements


def read_min_length(cond):
    with pytest.raises(InputError, match="requires seq_length of at least") as error:
        sample(n=1, cond=cond, fs=100, seq_length=200)
    return int(re.search(r"at least (\d+)", str(error.value))[1])


@pytest.mark.parametrize(
    ("report", "pattern"),
    [
        ("couplets", "NVVN"),
        ("PVCs", ".V."),
        ("PACs", ".A."),
        ("bigeminy", "VNV"),
        ("trigeminy", "VNNV"),
        ("PVCs and PACs", "A.+V|V.+A"),
    ],
)
def test_shortest_accepted_ecg_has_its_ectopic_beats(report, pattern):
    cond = {"report": report, "heart_rate": 60}
    for recording in sample_recordings(n=6, cond=cond, fs=100, seq_length=read_min_length(cond), seed=1):
        assert re.search(pattern, "".join(recording.annotations["type"]))


@pytest.mark.parametrize("report", ["Mobitz I", "Mobitz II"])
def test_shortest_accepted_ecg_has_a_blocked_beat(report):
    cond = {"report": report, "heart_rate": 60}
    for recording in sample_recordings(n=6, cond=cond, fs=100, seq_length=read_min_length(cond), seed=1):
        rr_s = np.diff(recording.annotations["time_s"])
        assert rr_s.max() > 1.4 * rr_s.min()


@pytest.mark.parametrize(
    ("report", "column", "low", "high"), [("incomplete RBBB", 1, 0, 119), ("bifascicular block", 3, -90, -30)]
)
def test_unset_value_is_within_the_range_of_its_code(report, column, low, high):
    values = measure_controls(sample(n=40, cond={"report": report, "noise_level": 0.3}, seed=1), FS)[:, column]
    assert low <= np.nanmin(values)
    assert np.nanmax(values) <= high


def test_ventricular_beat_follows_a_requested_t_wave():
    ecgs = sample(n=8, cond={"rhythm": "bigeminy", "qtc_ms": 520}, seed=1)
    assert np.nanmean(np.abs(measure_controls(ecgs, FS)[:, 2] - 520)) < 15
    with pytest.raises(InputError, match="for the T wave to end before the premature beat"):
        sample(n=1, cond={"rhythm": "bigeminy", "qtc_ms": 520, "heart_rate": 100})


def test_junctional_tachycardia_is_a_junctional_rhythm_above_100_bpm():
    conditions = parse_conditions({"report": "junctional tachycardia"}, read_vocabulary())
    assert (conditions.statements, conditions.heart_rate) == ({"JUNCT"}, 115)


def test_generator_without_statements_refuses_a_rhythm_with_the_cause():
    with pytest.raises(InputError, match="trained without statement codes"):
        parse_conditions({"rhythm": "sinus"}, Vocabulary(("NORM",), {}))
