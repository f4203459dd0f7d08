"""A verdict covers every row given, and quotes the numbers that failed."""

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.io.predictions import build_predictions
from tests.conftest import write_corpus

ROW_COUNT = 4000
SCORED_COUNT = 2000


@pytest.fixture
def table():
    rng = np.random.default_rng(1)
    probs = 1 / (1 + np.exp(-2 * rng.standard_normal(ROW_COUNT)))
    labels = (rng.random(ROW_COUNT) < probs).astype(int)
    return pd.DataFrame({"record": range(ROW_COUNT), "label": labels, "prob": probs, "sex": ["f", "m"] * 2000})


def review_tables(directory, table):
    table[["record", "prob"]][:SCORED_COUNT].to_csv(directory / "scores.csv", index=False)
    table.drop(columns="prob").to_csv(directory / "labels.csv", index=False)
    predictions = ec.read_predictions(directory / "scores.csv", directory / "labels.csv")
    return ec.review_calibration(predictions, n_resamples=20)


def test_labels_without_scores_prevent_a_pass(tmp_path, table):
    review = review_tables(tmp_path, table)
    assert review.verdict.headline == "Inconclusive"
    assert "Left out 2,000 rows of labels.csv" in review.verdict.text
    assert "A pass needs all 4,000 rows: score them" in review.verdict.text
    assert set(ec.subgroup_table(review, "sex")["verdict"]) == {"inconclusive"}


@pytest.mark.parametrize(
    ("column", "scored_value", "unscored_value", "expected"),
    [
        ("split", "test", "train", "No miscalibration shown"),
        ("split", "test", "val", "No miscalibration shown"),
        ("strat_fold", 10, 3, "No miscalibration shown"),
        ("split", "test", "Holdout", "Inconclusive"),
        ("fold", 10, 10, "Inconclusive"),
        ("fold", 10, None, "Inconclusive"),
        ("site", "A", "B", "Inconclusive"),
    ],
)
def test_only_rows_of_another_split_may_lack_scores(tmp_path, table, column, scored_value, unscored_value, expected):
    table[column] = [scored_value] * SCORED_COUNT + [unscored_value] * (ROW_COUNT - SCORED_COUNT)
    verdict = review_tables(tmp_path, table).verdict
    assert verdict.headline == expected
    assert "Left out 2,000 rows" in verdict.text


def test_missing_scores_do_not_hide_a_failure(tmp_path, table):
    assert review_tables(tmp_path, table.assign(prob=table["prob"] / 2)).verdict.headline == "Miscalibrated"


@pytest.mark.parametrize(
    ("label", "prob", "expected"),
    [
        (0, 0.5, "0.00, class MI (0 positives, 2,000.0 expected)"),
        (0, 0.01, "0.00, class MI (0 positives, 40.0 expected)"),
        (1, 0.25, "4.00, class MI (4,000 positives, 1,000.0 expected)"),
    ],
)
def test_verdict_quotes_the_class_that_failed(table, label, prob, expected):
    labels = np.column_stack([table["label"], np.full(ROW_COUNT, label)])
    probs = np.column_stack([table["prob"], np.full(ROW_COUNT, prob)])
    predictions = build_predictions("model", labels, probs, are_logits=False, classes=("AF", "MI"), task="multilabel")
    verdict = ec.review_calibration(predictions, n_resamples=20).verdict
    assert verdict.headline.startswith("Miscalibrated")
    assert f"observed ÷ expected {expected}" in verdict.text
    assert verdict.text.partition("test rows:")[2].count("observed ÷ expected") == 1


def test_unusable_ecgs_of_an_evaluated_corpus_prevent_a_pass(single_lead_run, tmp_path):
    site = write_corpus(tmp_path / "site", seed=1)
    signals = np.load(site / "ecgs.npz")["signals"]
    signals[::2] = np.nan
    np.savez(site / "ecgs.npz", signals=signals, fs=100)
    (omission,) = ec.evaluate_run(single_lead_run, site).omissions
    assert omission.prevents_pass
    assert omission.text.startswith("Left out 30 of 60 ECGs of site")
