import json
import shutil

import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.core.storage import ASSETS
from tests.conftest import write_corpus


def write_run(directory, auroc, **metadata):
    directory.mkdir(parents=True)
    (directory / "run_metadata.json").write_text(json.dumps({"model": "gru", "corpus": "clinic"} | metadata))
    (directory / "classification_metrics.csv").write_text(f"auroc,f1\n{auroc},0.5\n")


def test_intervals_are_student_t_within_the_range_of_the_metric(data_directory):
    for seed, auroc in enumerate([0.7, 0.8, 0.9]):
        write_run(data_directory / "runs" / str(seed), auroc, seed=seed)
    row = ec.aggregate_runs(metrics="auroc").tables["clinic"].loc["gru"]
    assert row.tolist() == pytest.approx([3, 0.8, 0.5516, 1.0], abs=1e-4)


def test_best_model_is_first():
    assert ec.aggregate_runs(str(ASSETS / "runs"), "auroc").tables["ptbxl"]["auroc"].is_monotonic_decreasing


def test_latex_has_a_table_per_corpus():
    assert ec.aggregate_runs(ASSETS / "runs").to_latex().count(r"\toprule") == 3


def test_duplicate_run_is_skipped_with_a_note(tmp_path):
    for name in ("original", "copy"):
        shutil.copytree(ASSETS / "runs" / "ptbxl-xresnet-seed1", tmp_path / name)
    summary = ec.aggregate_runs(tmp_path)
    assert len(summary.runs) == 1
    assert "Skipped 1 run(s)" in summary.notes[0]


def test_directory_without_runs_is_rejected(tmp_path):
    with pytest.raises(ec.InputError, match="no finished run"):
        ec.aggregate_runs(tmp_path)


def test_command_writes_csv_latex_and_report(tmp_path, run):
    outputs = ("--output-dir", tmp_path, "--emit-latex", "--report", tmp_path / "report.html")
    run("aggregate", "--runs-dir", ASSETS / "runs", "--metrics", "ece", *outputs)
    assert pd.read_csv(tmp_path / "ptbxl.csv")["ece"].is_monotonic_increasing
    assert r"\toprule" in (tmp_path / "ptbxl.tex").read_text()
    assert "Inconclusive on ECE" in (tmp_path / "report.html").read_text()


def test_metric_that_is_undefined_in_some_seeds_has_no_mean(tmp_path):
    for seed, auroc in enumerate(["", "", 0.9]):
        write_run(tmp_path / str(seed), auroc, seed=seed)
    summary = ec.aggregate_runs(tmp_path, pd.Index(["auroc", "f1"]))
    row = summary.tables["clinic"].loc["gru"]
    assert pd.isna(row["auroc"])
    assert row["f1"] == 0.5
    assert summary.notes == ("gru on clinic has no mean AUROC: it is undefined or missing in 2 of 3 runs.",)


@pytest.mark.parametrize(
    "setting", ["lr", "learning_rate", "batch_size", "crop", "test_split", "normalization", "dropout"]
)
def test_runs_with_different_settings_are_different_models(tmp_path, setting):
    write_run(tmp_path / "first", 0.7, seed=1, **{setting: 1})
    write_run(tmp_path / "second", 0.9, seed=2, **{setting: 2})
    table = ec.aggregate_runs(tmp_path).tables["clinic"]
    assert table["auroc"].to_dict() == {f"gru ({setting} 2)": 0.9, f"gru ({setting} 1)": 0.7}


def test_runs_with_different_classes_get_separate_tables(tmp_path):
    write_run(tmp_path / "first", 1.0, seed=1, classes=["A", "B"])
    write_run(tmp_path / "second", 0.5, seed=2, classes=["A", "B", "C"])
    assert set(ec.aggregate_runs(tmp_path).tables) == {"clinic (classes A, B)", "clinic (classes A, B, C)"}


def test_letter_case_of_the_positive_class_does_not_split_an_experiment(tmp_path):
    for seed, name in enumerate(["NORM", "norm"]):
        write_run(tmp_path / str(seed), 0.7, seed=seed, positive_class=name, classes=[f"Not {name}", name])
    assert ec.aggregate_runs(tmp_path).tables["clinic (NORM against the rest)"]["n_seeds"].tolist() == [2]


def test_different_corpora_with_the_same_name_get_separate_tables(tmp_path):
    first_corpus = write_corpus(tmp_path / "first" / "data", record_count=24)
    second_corpus = write_corpus(tmp_path / "second" / "data", record_count=28)
    for seed, corpus in enumerate([first_corpus, first_corpus, second_corpus]):
        ec.train_run("resnet1d", corpus, tmp_path / "runs" / str(seed), seed=seed, width=2, epochs=1)
    tables = ec.aggregate_runs(tmp_path / "runs").tables
    assert sorted(table["n_seeds"].item() for table in tables.values()) == [1, 2]


def test_list_of_directories_is_rejected(tmp_path):
    with pytest.raises(ec.InputError, match="runs_directory must be one path"):
        ec.aggregate_runs([tmp_path])
