import json

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.numeric import compute_zscores
from ecgcore.generation.sample_sets import create_in_memory_set


def test_each_control_fails_and_held_out_ecgs_pass(generated_ecgs):
    real = create_in_memory_set("real", generated_ecgs[:120], 100, STANDARD_LEADS)
    holdout = create_in_memory_set("held out", generated_ecgs[120:180], 100, STANDARD_LEADS)
    train = create_in_memory_set("train", generated_ecgs[180:280], 100, STANDARD_LEADS)
    report = ec.score_generators(real, [holdout], train=train, controls=True)
    verdicts = report.to_frame()
    assert [set_report.is_control for set_report in report.generators.values()] == [False] + [True] * 6
    assert (verdicts == "fail").any(axis=1).tolist() == [False] + [True] * 6
    assert verdicts.loc["control: reversed", "physiology"] == "fail"
    assert verdicts.loc["control: shifted copies", "privacy"] == "fail"


def test_the_command_harmonizes_the_sets_and_reports_how(generated_ecgs, tmp_path, run):
    np.save(tmp_path / "real.npy", generated_ecgs[:60])
    np.save(tmp_path / "scaled.npy", compute_zscores(generated_ecgs[60:90]))
    run("sample", "-n", 30, "--heart-rate", 70, "--seed", 1, "-o", tmp_path / "sampled")
    paths = [tmp_path / name for name in ("real.npy", "scaled.npy", "sampled")]
    summary = json.loads(run("score", *paths, "--fs", 100, "--json", "--report", tmp_path / "report.html").out)
    assert "resampled from 500 to 100 Hz" in " ".join(summary["notes"])
    assert "scaled separately" in " ".join(summary["generators"]["scaled.npy"]["notes"])
    expected = {"adherence": "pass", "privacy": "not measured", "utility": "not measured"}
    assert summary["generators"]["sampled"]["verdicts"].items() >= expected.items()
    assert "sampled: every check" in (tmp_path / "report.html").read_text()


def test_swapped_labels_fail_adherence_and_utility(tmp_path):
    labels = ["normal", "block"] * 40
    cond = {"labels": [["NORM"], ["CLBBB"]] * 40}
    rows = []
    for seed, (name, stated_labels) in enumerate({"real": labels, "correct": labels, "swapped": labels[::-1]}.items()):
        ids = [f"{name}{index}" for index in range(80)]
        signals = ec.sample(n=80, family="simulator", cond=cond, seed=seed, fs=100)
        np.savez(tmp_path / name, signals=signals, fs=100, ids=ids)
        rows += zip(ids, stated_labels, strict=True)
    pd.DataFrame(rows, columns=["record", "label"]).to_csv(tmp_path / "labels.csv", index=False)
    report = ec.score_generators(
        tmp_path / "real.npz", [tmp_path / "correct.npz", tmp_path / "swapped.npz"], labels=tmp_path / "labels.csv"
    )
    assert report.to_frame()[["adherence", "utility"]].to_numpy().tolist() == [["pass", "pass"], ["fail", "fail"]]


def test_the_bundled_reference_rejects_another_format(generated_ecgs):
    short_set = create_in_memory_set("short", generated_ecgs[:4, :, :500], 100, STANDARD_LEADS)
    with pytest.raises(ec.InputError, match=r"got 12 lead\(s\), 5 s and 100 Hz"):
        ec.score_generators(None, [short_set])


def test_the_published_sssd_samples_score_end_to_end(link_real_data, run):
    directory = link_real_data("samples") / "recordings" / "npy_sssd_ecg"
    paths = [directory / "samples_real_22.npy", directory / "samples_synthetic_22.npy"]
    summary = json.loads(run("score", *paths, "--fs", 100, "--json").out)["generators"]["samples_synthetic_22.npy"]
    assert summary["n_compared"] == 11
    assert "pass" not in summary["verdicts"].values()
    assert next(check["value"] for check in summary["checks"] if check["metric"] == "einthoven") < 0.01


def test_too_few_ecgen_samples_get_no_distribution_verdict(link_real_data):
    directory = link_real_data("samples") / "other-tools"
    verdicts = ec.score_generators(directory / "ecgen-samples-npy", [directory / "ecgen-samples-wfdb"]).to_frame()
    assert verdicts.loc["ecgen-samples-wfdb", ["fidelity", "diversity"]].tolist() == ["inconclusive", "not measured"]


def test_ecgs_that_request_only_a_rhythm_are_counted_beside_adherence(tmp_path, run):
    run("sample", "-n", 12, "--classes", "NORM", "AF", "--fs", 100, "--seed", 3, "-o", tmp_path / "set")
    report = ec.score_generators(None, tmp_path / "set", discriminator=False).generators["set"]
    assert report.verdicts["adherence"] == "not measured"
    assert "6 ECGs request no class that can be checked" in " ".join(report.caveats)
