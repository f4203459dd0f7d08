import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics

import ecgcore as ec
from devtools.examples import create_prediction_table
from ecgcore.plotting.html_report import Document, Section

CLASSES = ("AF", "RBBB", "LVH")


def create_site_table(seed, row_count=240):
    """Return overconfident multi-label predictions, with IDs that depend on `seed`."""
    rng = np.random.default_rng(seed)
    ids = 1000 * seed + np.arange(row_count)
    table = pd.DataFrame({"record": ids, "patient": ids // 2, "sex": np.where(ids % 3, "F", "M"), "age": 20 + ids % 60})
    for name in CLASSES:
        logits = rng.normal(-1, 2, row_count)
        table[f"true_{name}"] = (rng.random(row_count) < expit(logits)).astype(int)
        table[f"prob_{name}"] = expit(2 * logits)
    return table


@pytest.fixture
def write_table(tmp_path):
    def write_csv(name, table):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        return tmp_path / f"{name}.csv"

    return write_csv


@pytest.fixture
def fit(write_table):
    table = create_site_table(1)
    return ec.read_predictions(write_table("fit", table.assign(split=np.where(table.index < 160, "val", "test"))))


@pytest.mark.parametrize("method", ["temperature", "platt", "isotonic"])
def test_site_with_a_reordered_subset_of_classes_gets_the_frozen_fit(fit, write_table, method):
    table = create_site_table(2)
    full = ec.read_predictions(write_table("full", table))
    subset = ec.read_predictions(write_table("subset", table[["prob_LVH", "true_LVH", "prob_RBBB", "true_RBBB"]]))
    options = {"method": method, "prevalence": {"LVH": 0.05}, "n_resamples": 20}
    review = ec.review_sites(fit, {"full": full, "subset": subset}, **options)
    assert review.thresholds.tolist() == ec.select_thresholds(fit.val.outcomes.labels, fit.val.outcomes.probs).tolist()
    points = review.operating_points.set_index(["site", "class"])[["tp", "fp", "ppv"]]
    pd.testing.assert_frame_equal(points.loc["subset"], points.loc["full"].iloc[1:])
    full_probs, subset_probs = (ec.review_calibration(site, fit=fit, **options).recalibrated for site in (full, subset))
    np.testing.assert_allclose(subset_probs.probs, full_probs.probs[:, 1:])
    after = review.calibration.set_index(["site", "stage"]).loc[("subset", "after")]
    assert after["brier"] == pytest.approx(np.mean((subset_probs.probs - subset_probs.labels) ** 2))
    cohort = review.cohorts.iloc[0]
    assert cohort[["ecgs", "patients", "sex_male", "positives_AF"]].tolist() == [240, 120, 80, table["true_AF"].sum()]
    assert review.subgroups.groupby("attribute")[["tp", "fp", "tn", "fn"]].sum().sum(axis=1).tolist() == [720, 720]


def test_binary_site_of_a_multilabel_model_is_matched_by_its_positive_class(fit, write_table):
    table = create_site_table(2)
    site = ec.read_predictions(write_table("af", table[["true_RBBB", "prob_RBBB"]]))
    review = ec.review_sites(fit, {"one": site}, n_resamples=20)
    is_predicted = table["prob_RBBB"] >= review.thresholds["RBBB"]
    assert review.operating_points["tp"].tolist() == [(is_predicted & table["true_RBBB"]).sum()]
    assert review.calibration["stage"].tolist() == ["before", "after"]


def test_prior_shift_changes_only_the_log_odds_of_its_class(fit):
    plain = ec.review_calibration(fit, n_resamples=20).recalibrated.probs
    low, high = (
        ec.review_calibration(fit, prevalence={"AF": value}, n_resamples=20).recalibrated.probs for value in (0.02, 0.2)
    )
    np.testing.assert_allclose(logit(high[:, 0]) - logit(low[:, 0]), logit(0.2) - logit(0.02), atol=1e-6)
    np.testing.assert_allclose(low[:, 1:], plain[:, 1:], atol=1e-6)


def test_prior_shift_removes_the_prior_of_balanced_training(write_table):
    rng = np.random.default_rng(0)
    labels = (rng.random(6000) < 0.1).astype(int)
    table = pd.DataFrame({"label": labels, "logit": 2 * rng.normal(2 * labels - 1), "split": ["val", "test"] * 3000})
    review = ec.review_calibration(ec.read_predictions(write_table("table", table)), prevalence=0.1, n_resamples=20)
    assert review.recalibrated.probs[:, 1].mean() == pytest.approx(0.1, abs=0.01)


def test_windows_are_paired_by_their_start(write_table):
    table = pd.DataFrame({"record": np.arange(40) // 10, "start_s": np.arange(40) % 10 * 10, "label": [0, 1] * 20})
    table["prob"] = np.random.default_rng(0).random(40)
    comparison = ec.compare_models(write_table("first", table), write_table("second", table[:0:-1]))
    assert comparison.pair.unmatched_counts == {"first": 1, "second": 0}
    assert not comparison.to_frame()["Better"].any()


def test_multiclass_prior_shift_needs_a_distribution(write_table):
    predictions = ec.read_predictions(write_table("table", create_prediction_table(120)))
    review = ec.review_calibration(predictions, prevalence=0.1, n_resamples=20)
    assert any("must sum to 1" in note for note in review.notes)
    shifted = ec.review_calibration(predictions, prevalence={"AF": 0.01}, n_resamples=20).recalibrated.probs
    index = predictions.classes.index("AF")
    assert (shifted[:, index] < review.recalibrated.probs[:, index]).all()
    np.testing.assert_allclose(shifted.sum(1), 1)


def test_calibrate_selects_thresholds_on_validation_rows_only(write_table, run):
    table = create_prediction_table(120)
    relabeled = table.assign(label=table["label"].where(table["split"] == "val", np.roll(table["label"], 1)))
    first, second = (
        json.loads(run("calibrate", write_table(name, frame), "--threshold", "f1", "--by", "sex", "--json").out)
        for name, frame in (("a", table), ("b", relabeled))
    )
    assert first["operating_points"]["AF"]["threshold"] == second["operating_points"]["AF"]["threshold"]
    assert sum(sum(row.values()) for row in first["confusion_matrix"].values()) == 60
    assert len(first["subgroup_operating_points"]["sex"]) == 6
    path = write_table("one", table.drop(columns="split"))
    assert "needs validation rows" in run("calibrate", path, "--threshold", "youden", status=1).err


def test_fit_on_reports_one_site_or_several(write_table, tmp_path, run):
    fit, first, second = (write_table(name, create_site_table(seed)) for seed, name in enumerate("fab", 1))
    single = json.loads(run("calibrate", first, "--fit-on", fit, "--prevalence", "AF=0.1", "--json").out)
    labeled = ec.read_predictions(fit).test.outcomes
    assert single["operating_points"]["AF"]["threshold"] == ec.select_thresholds(labeled.labels, labeled.probs)[0]
    assert single["operating_points"]["AF"]["prevalence"] == 0.1
    assert list(single["recalibration"]["prior_shift"]) == ["AF"]
    report = tmp_path / "sites.html"
    several = json.loads(run("calibrate", first, second, "--fit-on", fit, "--json", "--report", report).out)
    assert [cohort["site"] for cohort in several["cohorts"]] == ["a", "b"]
    assert several["recalibration"]["temperature"] == single["temperature"]
    assert r"\toprule" in report.read_text()


def test_fit_on_keeps_a_multilabel_task_at_a_site_with_one_label_per_row(write_table, run):
    site = pd.DataFrame({"true_AF": [1, 0] * 10, "true_RBBB": [0, 1] * 10, "logit_AF": 1.0, "logit_RBBB": 2.0})
    site = site.assign(true_LVH=0, logit_LVH=3.0)
    arguments = ("--fit-on", write_table("fit", create_site_table(1)), "--threshold", "0.5", "--json")
    summary = json.loads(run("calibrate", write_table("site", site), *arguments).out)
    assert summary["operating_points"]["AF"]["tp"] == 10


def test_comparison_matches_an_unnamed_binary_class_and_a_subset_of_classes(write_table):
    table = create_site_table(1)
    named = write_table("named", table[["record", "true_AF", "prob_AF"]])
    unnamed = write_table("unnamed", table[["record"]].assign(label=table["true_AF"], prob=table["prob_AF"]))
    assert (ec.compare_models(named, unnamed, n_resamples=20).table["difference"] == 0).all()
    subset = ec.compare_models(write_table("all", table), named, threshold={"AF": 0.2, "LVH": 0.3}, n_resamples=20)
    assert subset.thresholds.to_dict("index") == {"AF": {"first": 0.2, "second": 0.2}}
    assert any("RBBB, LVH: excluded" in note for note in subset.notes)


def test_fit_on_refuses_shared_patients(write_table, run):
    fit = write_table("fit", create_site_table(1))
    site = write_table("site", create_site_table(2).replace({"patient": {1000: 500}}))
    assert "1 patient IDs occur both" in run("calibrate", site, "--fit-on", fit, status=1).err
    anonymous = write_table("anonymous", create_site_table(1).drop(columns=["record", "patient"]))
    assert "the same rows" in run("calibrate", anonymous, "--fit-on", anonymous, status=1).err


def test_comparison_joins_by_record_and_class_name(write_table, tmp_path, run):
    first = create_site_table(1)
    second = first.assign(prob_AF=create_site_table(2)["prob_AF"]).iloc[10:]
    paths = (write_table("a", first), write_table("b", second.iloc[::-1, ::-1]))
    summary = json.loads(run("compare", *paths, "--json", "--report", tmp_path / "report.html").out)
    assert (summary["n_paired"], summary["n_unmatched"]) == (230, {"first": 10, "second": 0})
    table = pd.DataFrame(summary["differences"]).set_index(["class", "metric"])
    scorers = {
        "auroc": metrics.roc_auc_score,
        "auprc": metrics.average_precision_score,
        "sensitivity": lambda labels, probs: metrics.recall_score(labels, probs >= 0.5),
    }
    for metric, scorer in scorers.items():
        expected = scorer(second["true_AF"], second["prob_AF"]) - scorer(second["true_AF"], first["prob_AF"][10:])
        assert table.loc[("AF", metric), "difference"] == pytest.approx(expected)
    assert table.loc[("AF", "auroc"), "high"] < 0 < table.loc[("All classes", "brier"), "low"]
    assert (table.loc["RBBB", "difference"] == 0).all()
    assert table.loc[("RBBB", "sensitivity"), "high"] > 0
    assert "Paired differences" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda table: table.assign(true_AF=1 - table["true_AF"]), "disagree in 240 rows"),
        (lambda table: table.assign(record=table["record"] + 5000), "no record ID in common"),
        (lambda table: table.assign(record=table["patient"]), "are repeated"),
        (lambda table: table.assign(patient=table["record"] // 3), "different patients"),
        (lambda table: table.drop(columns="record")[1:], "Add a record column"),
        (lambda table: table.rename(columns=lambda name: name.replace("_", "_x")), "share no class"),
    ],
)
def test_comparison_refuses_rows_that_cannot_be_paired(write_table, modify, message):
    table = create_site_table(1)
    with pytest.raises(ec.InputError, match=message):
        ec.compare_models(write_table("a", table), write_table("b", modify(table)))


def test_latex_source_is_optional_and_escaped():
    sections = [Section("50% & more", table=pd.DataFrame({"a_b": [r"</pre>\input{x}"], "auroc": [np.nan]}))]
    assert "<details>" not in Document("Title", [], sections, "", {}, {}).to_html()
    html = Document("Title", [], sections, "", {}, {}, include_latex=True).to_html()
    assert r"\caption{50\% \&amp; more}" in html
    assert r"\textless{}/pre\textgreater{}\textbackslash{}input\{x\} &amp; -- \\" in html
