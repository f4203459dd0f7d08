import json

import numpy as np
import pytest
from scipy import stats

import ecgcore as ec
from devtools.verdict_rates.runs import simulate_verdict_rates
from ecgcore.core.storage import ASSETS
from tests.runs.test_aggregation import write_run


def write_models(directory, **aurocs_by_model):
    for model, aurocs in aurocs_by_model.items():
        for seed, auroc in enumerate(aurocs):
            write_run(directory / f"{model}{seed}", auroc, model=model, seed=seed)


def judge_models(directory, **aurocs_by_model):
    write_models(directory, **aurocs_by_model)
    return ec.aggregate_runs(directory).verdicts["clinic"]


def test_pairing_shows_a_difference_although_the_intervals_overlap(tmp_path):
    first = [0.80, 0.851, 0.902]
    second = [0.78, 0.83, 0.88]
    verdict = judge_models(tmp_path, gru=first, lstm=second)
    (comparison,) = verdict.comparisons
    assert verdict.headline == "gru has the better AUROC"
    assert (comparison.low, comparison.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


def test_different_seeds_get_the_welch_interval_of_every_run(tmp_path):
    first = [0.90, 0.91, 0.92]
    second = [0.80, 0.84, 0.81, 0.7]
    (comparison,) = judge_models(tmp_path, gru=first, lstm=second).comparisons
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert not comparison.is_paired
    assert (comparison.low, comparison.high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gru", "lstm", "expected"),
    [
        ([0.9, 0.901], [0.6, 0.601], "inconclusive"),
        ([0.9, 0.8, 0.85], [0.8, 0.88, 0.84], "inconclusive"),
        ([0.9, 0.901, 0.902], [0.901, 0.9, 0.901], "equivalent"),
        ([0.9, 0.9, 0.9], [0.9, 0.9, 0.9], "equivalent"),
    ],
)
def test_best_mean_alone_is_not_better(tmp_path, gru, lstm, expected):
    assert judge_models(tmp_path, gru=gru, lstm=lstm).outcome == expected


def test_model_with_one_seed_is_named_and_prevents_a_winner(tmp_path):
    verdict = judge_models(tmp_path, gru=[0.9, 0.91, 0.92], lstm=[0.7, 0.711, 0.72], crnn=[0.95])
    assert verdict.outcome == "inconclusive"
    assert verdict.comparisons[0].outcome == "better"
    assert "Not compared: crnn (1 of the 3 seeds needed)" in verdict.text


def test_models_with_different_test_splits_are_not_compared(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"a{seed}", 0.9, seed=seed, test_split=0.1)
        write_run(tmp_path / f"b{seed}", 0.7, seed=seed, test_split=0.2)
    verdict = ec.aggregate_runs(tmp_path).verdicts["clinic"]
    assert verdict.outcome == "inconclusive"
    assert "other test rows" in verdict.text


def test_command_prints_the_verdict_with_the_sample_size(run):
    output = run("aggregate", "--runs-dir", ASSETS / "runs").out
    assert "Inconclusive on AUROC" in output
    assert "1,251 test rows" in output
    tables = json.loads(run("aggregate", "--runs-dir", ASSETS / "runs", "--json").out)
    assert tables["ptbxl"]["xresnet"]["verdict"]["outcome"] == "inconclusive"


def test_clipped_interval_is_not_written_as_plus_minus(tmp_path):
    write_models(tmp_path, gru=[0.68, 0.98])
    assert "0.830 (0.000 to 1.000)" in ec.aggregate_runs(tmp_path).to_latex()


def test_provenance_does_not_split_an_experiment(tmp_path):
    for seed in range(3):
        provenance = {"started_at": seed, "environment": {"host": seed}, "best_epoch": seed, "split_seed": seed}
        write_run(tmp_path / str(seed), 0.7, seed=seed, seconds=[10, 10.0, 10][seed], **provenance)
    assert ec.aggregate_runs(tmp_path).tables["clinic"]["n_seeds"].to_dict() == {"gru": 3}


def test_nested_setting_separates_runs_with_the_same_seed(tmp_path):
    for units in ("mV", "uV"):
        write_run(tmp_path / units, 0.7, seed=1, corpus_options={"units": units})
    expected = {"gru (corpus_options.units mV)", "gru (corpus_options.units uV)"}
    assert set(ec.aggregate_runs(tmp_path).tables["clinic"].index) == expected


def test_runs_without_a_recorded_seed_are_not_repetitions(tmp_path):
    for index, auroc in enumerate([0.7, 0.8]):
        write_run(tmp_path / str(index), auroc)
    assert ec.aggregate_runs(tmp_path).tables["clinic"].loc["gru", "n_seeds"] == 2


def test_false_alarms_are_rare_and_a_gain_is_found():
    rates = simulate_verdict_rates((5, 5), 200, seed=0)
    assert rates["false alarms"] <= 0.09
    assert rates["power"] >= 0.9


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"test_labels": [1, 0, 1]}, "other test labels"),
        ({"test_record": ["a", "b", "d"]}, "other test records"),
        ({"test_record": ["c", "b", "a"], "test_labels": [1, 1, 0]}, None),
        ({"classes": ["af", "SR"], "test_labels": [1, 0, 0]}, None),
    ],
)
def test_test_sets_are_compared_by_content(tmp_path, changes, expected):
    write_models(tmp_path, gru=[0.9, 0.91, 0.92], lstm=[0.7, 0.711, 0.72])
    arrays = {"classes": ["SR", "AF"], "test_record": ["a", "b", "c"], "test_labels": [0, 1, 1]}
    for directory in tmp_path.glob("*[0-2]"):
        np.savez(directory / "logits.npz", **(arrays | changes if directory.name == "lstm1" else arrays))
    summary = ec.aggregate_runs(tmp_path)
    verdict = summary.verdicts["clinic"]
    assert verdict.outcome == ("inconclusive" if expected else "better")
    if expected:
        assert f"lstm ({expected} than gru)" in verdict.text
        assert expected in summary.to_latex()
