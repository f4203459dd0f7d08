import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ecgcore as ec
from devtools.examples import create_calibrated_predictions
from devtools.verdict_rates.calibration import SCENARIOS, simulate_outcome_rates
from ecgcore.calibration.evidence import Outcome
from ecgcore.calibration.html_report import build_calibration_document
from ecgcore.calibration.plots import plot_review_reliability
from ecgcore.calibration.subgroups import describe_subgroup_table, format_subgroup_table
from ecgcore.core.storage import ASSETS
from ecgcore.io.predictions import build_predictions
from ecgcore.stats.targets import TASKS


def review_logits(labels, logits, **options):
    return ec.review_calibration(build_predictions("model", labels, logits, are_logits=True, **options), n_resamples=20)


def review_run(name):
    return ec.review_calibration(ec.read_predictions(ASSETS / "runs" / name), n_resamples=20)


@pytest.mark.parametrize(
    ("run_name", "scope"),
    [
        ("ptbxl-resnet1d-seed2", "mean of 5 classes"),
        ("af-against-rest-crnn-seed1", "class AF"),
        ("af-classification-xresnet-seed1", "top label"),
    ],
)
def test_default_diagram_shows_the_first_row_of_the_table(run_name, scope):
    review = review_run(run_name)
    first_row = review.to_frame().iloc[0]
    legend = [trace.name for trace in plot_review_reliability(review, review.views[0]).data]
    assert first_row.name == f"ECE, {scope}"
    for version in ("Before", "After"):
        assert f"{version}: ECE {first_row[version].split()[0]} ({scope})" in legend
    assert f"ECE {first_row['Before'].split()[0]} ({scope})" in review.verdict.text


def test_binary_brier_scores_have_different_labels():
    review = review_run("af-against-rest-crnn-seed1")
    assert review.to_frame().loc["Brier score, sum of 2 classes", "Before"].startswith("0.052")
    assert review.diagnostics.label_class_table().loc["AF", "class_brier"] == pytest.approx(0.026, abs=5e-4)
    assert "Class Brier score" in build_calibration_document(review).to_html()


def test_opposite_class_errors_do_not_cancel_in_the_mean_view():
    labels = np.column_stack([np.arange(100) < 30, np.arange(100) < 70])
    review = review_logits(labels, np.zeros((100, 2)), task="multilabel")
    curve = review.compute_reliability_curves(None)["Before"]
    assert curve.points["observed"].tolist() == [0.5]
    assert curve.class_points["observed"].tolist() == [0.3, 0.7]
    assert curve.error == pytest.approx(0.2)


def test_underconfidence_is_found_although_the_ece_is_within_chance():
    outcomes = []
    for seed in range(30):
        labels, _, logits = create_calibrated_predictions("binary", 600, seed)
        review = review_logits(labels, logits / 1.6, is_val=np.arange(600) < 300)
        if "ece" not in review.verdict.evidence.rejected_tests:
            outcomes.append((review.verdict.headline, "underconfident" in review.verdict.text))
    assert len(outcomes) >= 5
    assert set(outcomes) == {("Miscalibrated", True)}


@pytest.mark.parametrize("task", TASKS)
def test_small_sample_is_inconclusive(task):
    labels, _, logits = create_calibrated_predictions(task, 25)
    verdict = review_logits(labels, logits).verdict
    assert verdict.headline == "Inconclusive"
    assert not verdict.is_acceptable
    assert "25 test rows" in verdict.text


def test_many_rows_of_few_patients_are_inconclusive():
    labels, _, logits = create_calibrated_predictions("binary", 3000)
    verdict = review_logits(labels, logits, rows=pd.DataFrame({"patient": (np.arange(3000) % 3).astype(str)})).verdict
    assert verdict.outcome == Outcome.INCONCLUSIVE


def test_verdict_names_the_classes_that_it_cannot_judge():
    labels, _, logits = create_calibrated_predictions("multilabel")
    labels[:, 0] = 0
    logits[:, 0] = -12
    text = review_logits(labels, logits).verdict.text
    assert "under 10 positives: Class 0" in text
    assert "mean of 3 classes" in text


@pytest.mark.parametrize("title", ["binary, 500 rows", "rare outcome, 30 patients with 40 rows"])
def test_false_alarms_are_rare(title):
    assert simulate_outcome_rates(SCENARIOS[title], 1.0, 60, seed=0)[Outcome.MISCALIBRATED] <= 0.1


def test_planted_overconfidence_is_found():
    assert simulate_outcome_rates(SCENARIOS["binary, 500 rows"], 1.5, 20, seed=0)[Outcome.MISCALIBRATED] >= 0.9


def test_site_has_the_verdict_of_its_own_review():
    predictions = ec.read_predictions(ASSETS / "runs" / "ptbxl-resnet1d-seed2")
    row = ec.review_sites(predictions, {"A": predictions}, n_resamples=20).calibration.iloc[0]
    assert row["verdict"] == ec.review_calibration(predictions, fit=predictions, n_resamples=20).verdict.headline
    assert row["rows"] == len(predictions.test.logits)
    assert row["scope"].startswith("ECE: mean of 5 classes")


def test_subgroups_are_compared_on_the_same_classes():
    labels, probs, logits = create_calibrated_predictions("multilabel", 604)
    sites = np.array(["A"] * 300 + ["B"] * 300 + ["C"] * 4)
    labels[sites == "B", 0] = 0
    review = review_logits(labels, logits, rows=pd.DataFrame({"site": sites}))
    table = ec.subgroup_table(review, "site")
    for site in "AB":
        row = table.loc[site]
        assert row["auroc"] == pytest.approx(roc_auc_score(labels[sites == site, 1:], probs[sites == site, 1:]))
        assert row["auroc_low"] < row["auroc"] < row["auroc_high"] <= 1
        assert list(row["positives"].values()) == labels[sites == site].sum(0).tolist()
    assert np.isnan(table.loc["C", "auroc"])
    assert table.loc["C", "verdict"] == "inconclusive"
    assert "AUROC, mean of 3 classes" in format_subgroup_table(review, table)
    assert "omits Class 0" in describe_subgroup_table(review, table)
    assert "No AUROC for C" in describe_subgroup_table(review, table)
    class_rows = ec.review_operating_points(review.predictions).tabulate_subgroups("site")
    assert class_rows.groupby("subgroup")["auroc"].count().to_dict() == {"A": 4, "B": 3, "C": 0}


@pytest.mark.parametrize(("column", "dtype"), [("site", int), ("site", float), ("origin", int)])
def test_numeric_codes_are_separate_subgroups(column, dtype):
    labels, _, logits = create_calibrated_predictions("binary", 400)
    review = review_logits(labels, logits, rows=pd.DataFrame({column: (np.arange(400) % 20 + 1).astype(dtype)}))
    assert set(ec.subgroup_table(review, column).index) == set(map(str, range(1, 21)))
