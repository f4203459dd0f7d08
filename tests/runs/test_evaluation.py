"""Which rows ``evaluate`` scores, with which settings, on the run's own corpus and on others."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.cli import main
from ecgcore.core.errors import MissingOptionError
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.datasets.fingerprints import NO_MATCH, compute_fingerprint, match_fingerprints
from ecgcore.runs.aggregation import compute_run_metrics
from ecgcore.runs.evaluation import evaluate_run
from ecgcore.runs.training import train_run
from ecgcore.signal.filters import resample
from tests.conftest import ROOT, write_corpus
from tests.sites import (
    TRAIN,
    build_label_table,
    copy_directory,
    get_scored_rows,
    read_split_records,
    simulate_signals,
    write_site,
)


def train_module_run(tmp_path_factory, *arguments):
    root = tmp_path_factory.mktemp("trained")
    site = write_site(root / "clinic")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ECGCORE_CACHE", str(root / "cache"))
        assert main([*map(str, (*TRAIN, "-d", site, "--fs", 100, "-o", root / "run", *arguments))]) == 0
    return root / "run"


@pytest.fixture(scope="module")
def twelve_lead_run(tmp_path_factory):
    """A 12-lead run in mV, trained with ``--fs 100`` on the site of seed 0."""
    return train_module_run(tmp_path_factory)


@pytest.fixture(scope="module")
def overlapping_run(tmp_path_factory):
    """A run whose training split overlaps the probe's test split."""
    return train_module_run(tmp_path_factory, "--leads", "single", "--test-split", 0.05)


@pytest.fixture
def version_1_run(tmp_path):
    with zipfile.ZipFile(ROOT / "tests" / "stored" / "version-1.zip") as archive:
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored" / "run"


COPIES = {
    "identical": {},
    "new pseudonyms": {"table": build_label_table("NEW")},
    "shuffled table": {"table": build_label_table().sample(frac=1, random_state=0)},
    "rounded": {"signals": simulate_signals(0).astype(np.float64).round(3)},
    "transposed": {"signals": simulate_signals(0).swapaxes(1, 2)},
    "microvolts": {"signals": np.rint(simulate_signals(0) * 1000).astype(np.int16), "units": "uV"},
}


@pytest.mark.parametrize("variant", COPIES)
def test_a_copy_gets_the_runs_rate_and_test_split(twelve_lead_run, tmp_path, variant):
    predictions = evaluate_run(twelve_lead_run, write_site(tmp_path / "renamed", **COPIES[variant]))
    assert get_scored_rows(predictions) == read_split_records(twelve_lead_run, "test").tolist()


def test_reordered_records_keep_their_split(twelve_lead_run, tmp_path):
    table = build_label_table("NEW").assign(record=np.arange(60)[::-1])
    predictions = evaluate_run(
        twelve_lead_run, write_site(tmp_path / "site", signals=simulate_signals(0)[::-1], table=table)
    )
    assert get_scored_rows(predictions) == sorted(59 - read_split_records(twelve_lead_run, "test"))


def test_a_subset_is_scored_on_its_part_of_the_test_split(twelve_lead_run, tmp_path):
    predictions = evaluate_run(twelve_lead_run, write_site(tmp_path / "site", table=build_label_table()[14:50]))
    assert get_scored_rows(predictions) == [
        row for row in read_split_records(twelve_lead_run, "test") if 14 <= row < 50
    ]


def test_a_superset_is_scored_on_the_test_split_and_the_new_patients(twelve_lead_run, tmp_path):
    table = pd.concat([build_label_table(), build_label_table("NEW").assign(record=range(60, 120))])
    table.iloc[-1, 1] = build_label_table()["patient"][read_split_records(twelve_lead_run, "train")[0]]
    signals = np.concatenate([simulate_signals(0), simulate_signals(1)])
    predictions = evaluate_run(twelve_lead_run, write_site(tmp_path / "site", signals=signals, table=table), fs=100)
    assert get_scored_rows(predictions) == [*read_split_records(twelve_lead_run, "test"), *range(60, 119)]


def test_a_resampled_copy_is_guarded_but_does_not_get_the_runs_rate(twelve_lead_run, tmp_path):
    site = write_site(tmp_path / "site", signals=resample(simulate_signals(0), 100, 200))
    with pytest.raises(MissingOptionError, match="applies only to its own records"):
        evaluate_run(twelve_lead_run, site)
    assert (
        get_scored_rows(evaluate_run(twelve_lead_run, site, fs=200))
        == read_split_records(twelve_lead_run, "test").tolist()
    )


@pytest.mark.parametrize(
    "changes", [{"seed": 1}, {"table": build_label_table().assign(label=["fast"] * 30 + ["slow"] * 30)}]
)
def test_another_corpus_of_the_same_name_needs_its_own_rate(twelve_lead_run, tmp_path, changes):
    with pytest.raises(MissingOptionError, match="--fs"):
        evaluate_run(twelve_lead_run, write_site(tmp_path / "clinic", **changes))


def test_another_site_is_scored_whole_with_the_runs_temperature(twelve_lead_run, tmp_path, run):
    site = write_site(tmp_path / "clinic", seed=1)
    output = run("evaluate", "--checkpoint", twelve_lead_run, "-d", site, "--fs", 100, "--json")
    summary = json.loads(output.out)
    assert summary["n_test"] == 60
    assert summary["temperature"] == pytest.approx(
        pd.read_csv(twelve_lead_run / "classification_metrics.csv")["temperature"][0]
    )
    assert "not recognized as the run's own corpus" in output.err


def test_the_runs_label_table_applies_to_its_own_corpus_only(tmp_path, run):
    site = write_site(tmp_path / "a", fs=100)
    (site / "labels.csv").rename(tmp_path / "old.csv")
    run(*TRAIN, "-d", site, "--labels", tmp_path / "old.csv", "-o", tmp_path / "run")
    (tmp_path / "old.csv").unlink()
    assert len(evaluate_run(tmp_path / "run", site).test.logits) == 12
    other = write_site(
        tmp_path / "b", seed=1, table=build_label_table().assign(label=["slow"] * 5 + ["fast"] * 55), fs=100
    )
    assert np.bincount(evaluate_run(tmp_path / "run", other).test.outcomes.labels).tolist() == [55, 5]


def test_the_runs_unit_does_not_apply_to_a_copy_in_millivolts(tmp_path, run):
    site = write_site(tmp_path / "a", signals=simulate_signals(0) * 1000, fs=100)
    run(*TRAIN, "-d", site, "--units", "uV", "-o", tmp_path / "run")
    expected = evaluate_run(tmp_path / "run", site).test.logits
    assert evaluate_run(tmp_path / "run", write_site(tmp_path / "b", fs=100)).test.logits == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("file_metadata", [{}, {"units": "mV"}])
@pytest.mark.parametrize("command", ["evaluate", "embed"])
def test_microvolts_are_refused_for_a_model_that_reads_millivolts(
    twelve_lead_run, tmp_path, run, command, file_metadata
):
    site = write_site(tmp_path / "site", signals=simulate_signals(1) * 1000, fs=100, **file_metadata)
    output_path = tmp_path / ("out.npz" if command == "embed" else "out.csv")
    arguments = (command, "--checkpoint", twelve_lead_run, "-d", site, "-o", output_path)
    assert "(--units)" in run(*arguments, status=1).err
    assert not output_path.exists()


@pytest.mark.parametrize("command", [("evaluate", "--no-calibration"), ("embed", "-o", "e.npz", "--overwrite")])
def test_reader_notes_and_decisions_survive_the_cache(twelve_lead_run, tmp_path, run, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    site = write_site(tmp_path / "site", signals=simulate_signals(1)[:, np.argsort(STANDARD_LEADS)], fs=100)
    for _ in range(2):
        messages = run(*command, "--checkpoint", twelve_lead_run, "-d", site).err
        assert "Einthoven" in messages
        assert "sampling rate: 100 Hz (file)" in messages


def test_classes_are_matched_by_name(twelve_lead_run, tmp_path):
    table = build_label_table()[:30].assign(label="SLOW")
    predictions = evaluate_run(twelve_lead_run, write_site(tmp_path / "site", seed=1, table=table, fs=100))
    assert {predictions.classes[label] for label in predictions.test.outcomes.labels} == {"slow"}


def test_a_class_that_the_model_does_not_predict_is_refused(twelve_lead_run, tmp_path):
    table = build_label_table().replace("fast", "tachycardia")
    with pytest.raises(ec.InputError, match="predicts exactly one of fast, slow"):
        evaluate_run(twelve_lead_run, write_site(tmp_path / "site", seed=1, table=table, fs=100))


def test_a_multilabel_model_is_scored_on_the_shared_classes_in_its_own_order(tmp_path):
    rows = np.arange(60)
    table = build_label_table().drop(columns="label").assign(slow=rows < 30, even=rows % 2 == 0, early=rows < 10)
    site = write_site(tmp_path / "a", table=table, fs=100)
    metrics = train_run("resnet1d", site, tmp_path / "run", width=4, epochs=1)
    other = write_site(tmp_path / "b", seed=1, table=table[["record", "early", "slow"]], fs=100)
    predictions = evaluate_run(tmp_path / "run", other)
    assert predictions.classes == ("slow", "early")
    assert predictions.test.outcomes.labels.sum(0).tolist() == [30, 10]
    assert compute_run_metrics(predictions)["temperature"] == pytest.approx(metrics["temperature"])


def test_a_split_option_is_refused_on_another_corpus(twelve_lead_run, tmp_path):
    with pytest.raises(ec.InputError, match="--seed applies only to the run's own corpus"):
        evaluate_run(twelve_lead_run, write_site(tmp_path / "site", seed=1, fs=100), seed=3)


@pytest.mark.parametrize("option", [("-o", "x.csv"), ("--report", "x.html"), ("--by", "sex")])
def test_no_calibration_refuses_the_options_that_it_would_ignore(run, option):
    assert option[0] in run("evaluate", "--checkpoint", "run", "-d", "site", "--no-calibration", *option, status=1).err


def test_a_checkpoint_alone_keeps_its_temperature_and_says_that_it_is_unguarded(twelve_lead_run, tmp_path):
    shutil.copy(twelve_lead_run / "model.safetensors", tmp_path)
    predictions = evaluate_run(tmp_path / "model.safetensors", write_site(tmp_path / "clinic", fs=100))
    assert any("leak guard cannot run" in note for note in predictions.notes)
    assert predictions.temperature == pytest.approx(
        pd.read_csv(twelve_lead_run / "classification_metrics.csv")["temperature"][0]
    )


def test_the_records_of_another_run_are_not_trusted(twelve_lead_run, overlapping_run, tmp_path):
    mixed = copy_directory(twelve_lead_run, tmp_path / "run")
    shutil.copy(overlapping_run / "model.safetensors", mixed)
    assert "leak guard cannot run" in ec.probe_encoder(mixed, write_site(tmp_path / "clinic", fs=100)).note


def test_the_probe_leaves_the_same_subjects_out_of_a_renamed_copy(overlapping_run, tmp_path):
    original, copy = (
        ec.probe_encoder(overlapping_run, write_site(tmp_path / name), fs=100) for name in ("clinic", "v2")
    )
    assert original.n_test == copy.n_test < 24
    assert "trained on are left out" in copy.note


def test_the_probe_ignores_ids_that_collide_between_sites(overlapping_run, tmp_path):
    assert ec.probe_encoder(overlapping_run, write_site(tmp_path / "clinic", seed=1), fs=100).n_test == 24


def test_a_version_1_run_recognizes_a_renamed_copy(version_1_run, tmp_path):
    corpus = write_corpus(tmp_path / "renamed", record_count=80)
    # The signals that the run was trained on, which today's simulator does not reproduce.
    with np.load(ROOT / "tests" / "stored" / "version-1-lead-ii.npz") as arrays:
        np.savez(corpus / "ecgs.npz", signals=arrays["microvolts"][:, None] / 1000, fs=100)
    predictions = evaluate_run(version_1_run, corpus)
    assert set(predictions.test.rows["record"]) == set(ec.read_predictions(version_1_run).test.rows["record"])


def test_a_version_1_run_scores_all_of_another_corpus_of_its_name(version_1_run, tmp_path):
    assert (
        len(evaluate_run(version_1_run, write_corpus(tmp_path / "clinic", seed=5, record_count=80)).test.logits) == 80
    )


def test_a_version_1_checkpoint_alone_is_guarded_by_its_ids(version_1_run, tmp_path):
    shutil.copy(version_1_run / "model.safetensors", tmp_path)
    predictions = evaluate_run(tmp_path / "model.safetensors", write_corpus(tmp_path / "renamed", record_count=80))
    training_subjects = json.loads((version_1_run / "split_info.json").read_text())["train_groups"]
    assert set(predictions.test.rows["patient"]) == set(map(str, range(40))) - set(training_subjects)


def test_fingerprints_survive_reordered_leads_and_never_match_flat_lines():
    signals = np.concatenate([simulate_signals(0)[:3], np.zeros((1, 12, 1000))])
    references, queries = (
        np.array([compute_fingerprint(ec.Recording(signal, 100, STANDARD_LEADS)) for signal in batch])
        for batch in (signals, signals[:, ::-1])
    )
    assert match_fingerprints(queries, references).tolist() == [0, 1, 2, NO_MATCH]


@pytest.mark.parametrize("command", [("evaluate", "--no-calibration"), ("embed", "-o", "e.npz")])
@pytest.mark.parametrize("scale", [1000, 0.001])
def test_minority_in_another_unit_is_noted(run, twelve_lead_run, tmp_path, monkeypatch, command, scale):
    monkeypatch.chdir(tmp_path)
    signals = simulate_signals(1).copy()
    signals[40:] *= scale
    site = write_site(tmp_path / "site", signals=signals, fs=100, units="mV")
    assert "20 of 60 recordings have a peak-to-peak" in run(*command, "--checkpoint", twelve_lead_run, "-d", site).err


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_scores_of_a_used_split_are_noted_as_optimistic(twelve_lead_run, split):
    predictions = evaluate_run(twelve_lead_run, twelve_lead_run.with_name("clinic"), split=split)
    assert any("optimistic" in note for note in predictions.notes) == (split != "test")


def test_copies_across_splits_are_noted(run, twelve_lead_run, tmp_path):
    signals = simulate_signals(0).copy()
    test_rows = read_split_records(twelve_lead_run, "test")
    signals[test_rows[0]] = signals[read_split_records(twelve_lead_run, "train")[0]]
    site = write_site(tmp_path / "site", signals=signals, fs=100)
    expected = "1 validation or test record(s) have the signal of a training record"
    assert expected in run(*TRAIN, "-d", site, "-o", tmp_path / "run").err
    predictions = evaluate_run(tmp_path / "run", site)
    assert any(note.startswith("1 held-out subject(s) have a copy") for note in predictions.notes)
    assert get_scored_rows(predictions) == list(test_rows[2:])


def test_id_collisions_are_noted_beside_copied_records(twelve_lead_run, tmp_path):
    signals = simulate_signals(1).copy()
    training_rows = read_split_records(twelve_lead_run, "train")
    signals[training_rows[0]] = simulate_signals(0)[training_rows[0]]
    predictions = evaluate_run(twelve_lead_run, write_site(tmp_path / "site", signals=signals, fs=100))
    expected = f"{len(training_rows) // 2 - 1} subject ID(s) equal those of training subjects"
    assert any(note.startswith(expected) for note in predictions.notes)


def test_skipped_file_is_noted_once_and_named_outside_the_report(run, twelve_lead_run, tmp_path):
    site = write_site(tmp_path / "site", seed=1, fs=100)
    (site / "MRN0007.pdf").write_text("referral")
    output = run("evaluate", "--checkpoint", twelve_lead_run, "-d", site, "--report", tmp_path / "r.html").err
    assert (output.count("Skipped 1 file(s)"), output.count("MRN0007.pdf")) == (1, 1)
    assert "MRN0007" not in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("name", ["labels.csv", "Labels.CSV"])
def test_output_is_never_the_label_table(run, twelve_lead_run, tmp_path, name):
    site = write_site(tmp_path / "site", seed=1, fs=100)
    result = run("evaluate", "--checkpoint", twelve_lead_run, "-d", site, "-o", site / name, "--overwrite", status=1)
    assert "corpus's label table" in result.err


def test_output_is_never_a_file_of_the_run(run, twelve_lead_run):
    arguments = (
        "--checkpoint",
        twelve_lead_run,
        "-d",
        twelve_lead_run.with_name("clinic"),
        "-o",
        twelve_lead_run / "history.csv",
    )
    assert "also an input" in run("evaluate", *arguments, "--overwrite", status=1).err


def test_embeddings_need_the_npz_suffix(run, twelve_lead_run, tmp_path):
    arguments = (
        "--checkpoint",
        twelve_lead_run,
        "-d",
        twelve_lead_run.with_name("clinic"),
        "-o",
        tmp_path / "features.csv",
    )
    assert "must end in .npz" in run("embed", *arguments, status=1).err
