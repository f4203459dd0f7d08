import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

import ecgcore as ec
from devtools.examples import create_calibrated_predictions
from ecgcore.io.predictions import build_predictions
from ecgcore.stats.targets import TASKS


def review_probabilities(labels, probs):
    return ec.review_calibration(build_predictions("model", labels, probs, are_logits=False), n_resamples=200)


def review_logits(labels, logits, method):
    """Review the odd rows, with a recalibration that is fitted on the even rows."""
    predictions = build_predictions("model", labels, logits, are_logits=True, is_val=np.arange(len(labels)) % 2 == 0)
    return ec.review_calibration(predictions, n_resamples=200, method=method)


def test_calibrated_sample_is_acceptable_despite_its_ece():
    review = review_probabilities(*create_calibrated_predictions("multiclass", 200)[:2])
    assert 0.05 < review.before.loc["ece", "floor"] < 0.11
    assert review.verdict.is_acceptable


def test_predicting_the_prevalence_is_calibrated_but_not_acceptable():
    review = review_probabilities(np.arange(1000) % 5 == 0, np.full(1000, 0.2))
    assert review.diagnostics.summary.loc[["brier_skill", "auroc"], "value"].tolist() == pytest.approx([0, 0.5])
    assert review.verdict.headline == "No miscalibration shown, and uninformative"
    assert not review.verdict.is_acceptable


def test_halved_risk_of_a_rare_class_is_not_slight():
    rng = np.random.default_rng(0)
    risk = rng.beta(0.3, 12, 20_000)
    review = review_probabilities(rng.random(len(risk)) < risk, risk / 2)
    assert review.before.loc["positive_class_ece", "value"] < 0.02
    assert review.verdict.headline == "Miscalibrated"
    assert not review.verdict.is_acceptable


def test_verdict_suggests_platt_scaling_for_a_logit_offset():
    labels, _, logits = create_calibrated_predictions("multilabel", 6000)
    scaled = review_logits(labels, logits + 1.5, "temperature")
    platt = review_logits(labels, logits + 1.5, "platt")
    assert platt.after.loc["ece", "value"] < 0.25 * scaled.after.loc["ece", "value"]
    assert "Platt" in scaled.verdict.text


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["temperature", "platt", "isotonic"])
def test_recalibration_corrects_overconfidence(task, method):
    labels, _, logits = create_calibrated_predictions(task, 4000)
    review = review_logits(labels, 3 * logits, method)
    assert "overconfident" in review.verdict.text
    assert review.change.loc["ece", "high"] < 0


def test_class_without_positives_has_an_ece_but_no_auroc():
    labels, probs, _ = create_calibrated_predictions("multilabel")
    labels[:, 0] = 0
    review = review_probabilities(labels, probs)
    absent_class = review.diagnostics.per_class.iloc[0]
    assert absent_class[["auroc", "slope", "observed_expected"]].isna().all()
    assert absent_class["ece"] > 0.3
    expected_auroc = sklearn_metrics.roc_auc_score(labels[:, 1:], probs[:, 1:])
    assert review.diagnostics.summary.loc["auroc", "value"] == pytest.approx(expected_auroc)
    assert any("absent" in note for note in review.notes)


def test_confident_errors_are_sorted_by_confidence():
    review = review_probabilities(np.array([[1, 0], [1, 1], [0, 0]]), np.array([[0.9, 0.7], [0.8, 0.1], [0.2, 0.3]]))
    expected = [[2, "no Class 1", "Class 1", 0.9], [1, "Class 1", "no Class 1", 0.7]]
    assert review.find_confident_errors().to_numpy().tolist() == expected


def test_deepecgkit_run_gets_its_recorded_temperature(link_real_data):
    directory = link_real_data("samples") / "other-tools" / "deepecg-runs" / "kanres-af-classification-seed42"
    summary = ec.review_calibration(ec.read_predictions(directory)).summary()
    expected = pd.read_csv(directory / "classification_metrics.csv").iloc[0]
    names = ["temperature", "ece", "ece_temp", "brier_temp"]
    assert [summary[name] for name in names] == pytest.approx(expected[names].tolist(), abs=1e-3)
