import json

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.validation.example import EXAMPLE_MODEL_PATH
from ecgcore.validation.response_result import SWEEPS, ResponseCurves
from tests.validation.test_pipeline import CONFIG


def predict_from_heart_rate(batch):
    return np.nan_to_num(ec.heart_rate(batch, fs=100) - 95)[:, None] / 10


@pytest.mark.filterwarnings("ignore::ecgcore.core.errors.MeasurementWarning")
def test_crossing_recovers_a_planted_decision_boundary():
    curves = ec.compute_response_curves(predict_from_heart_rate, "heart_rate", [110, 70, 90, 100], CONFIG, n_seeds=3)
    assert curves.probabilities.shape == (4, 3, 1)
    assert curves.crossings.to_numpy().tolist() == [["LBBB", 0.5, pytest.approx(95, abs=1), "rises"]]


def test_each_crossing_is_interpolated_at_its_own_threshold():
    probabilities = np.array([[0.1, 0.9, 0.2], [0.5, 0.9, 0.9], [0.1, 0.9, 0.2]])[:, None]
    thresholds = pd.Series({"A": 0.2, "B": 0.5, "C": np.nan})
    curves = ResponseCurves("qrs_ms", np.array([80.0, 120, 160]), probabilities, thresholds, {})
    assert curves.format_table()["Crossing"].tolist() == ["rises at 90 ms, falls at 150 ms", "none: always above", ""]


@pytest.mark.parametrize("condition", SWEEPS)
def test_default_range_can_be_generated_and_changes_the_ecgs(condition):
    values = SWEEPS[condition].values
    curves = ec.compute_response_curves(EXAMPLE_MODEL_PATH, condition, [values[0], values[-1]], n_seeds=1)
    assert not np.array_equal(*curves.probabilities)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"condition": "weight"}, "condition must be one of"),
        ({"condition": "age", "values": [50]}, "2 distinct"),
        ({"condition": "age", "cond": {"age": 50}}, "swept"),
        ({"condition": "qrs_ms", "values": [100, 400]}, "qrs_ms"),
        ({"condition": "age", "threshold": {"MI": 0.5}}, "got 'MI'"),
    ],
)
def test_invalid_sweep_is_refused(arguments, message):
    with pytest.raises(ec.InputError, match=message):
        ec.compute_response_curves(EXAMPLE_MODEL_PATH, **arguments)


def test_command_reports_the_curves_at_the_frozen_thresholds(corpus, tmp_path, run):
    arguments = ("-d", corpus, "--units", "mV", "--sweep", "noise_level", "--json", "--report", tmp_path / "r.html")
    summary = json.loads(run("validate", "--checkpoint", EXAMPLE_MODEL_PATH, *arguments).out)
    assert list(summary["responses"]) == ["noise_level"]
    assert {row["class"] for row in summary["responses"]["noise_level"]["curves"]} >= {"CLBBB"}
    report = (tmp_path / "r.html").read_text()
    assert "Response to the noise level" in report
    assert "The ECGs are synthetic" in report


def test_qrs_sweep_narrows_a_bundle_branch_pattern_below_its_definition():
    curves = ec.compute_response_curves(EXAMPLE_MODEL_PATH, "qrs_ms", [80, 160], cond={"report": "LBBB"}, n_seeds=4)
    assert ["CLBBB", "rises"] in curves.crossings[["class", "direction"]].to_numpy().tolist()
