import numpy as np
import pytest

import ecgcore as ec
from ecgcore.transfer.probe import compute_probe_probabilities
from tests.stats.helpers import create_clusters

FEATURES, LABELS = create_clusters()
TEST_FEATURES, _ = create_clusters(seed=1)


def test_scaler_is_not_fitted_on_test_rows():
    expected = compute_probe_probabilities(FEATURES, LABELS, TEST_FEATURES, 3)
    with_outliers = compute_probe_probabilities(FEATURES, LABELS, np.vstack([TEST_FEATURES, 1e6 * TEST_FEATURES]), 3)
    assert with_outliers[: len(expected)] == pytest.approx(expected)


def test_pipeline_has_the_documented_steps():
    assert list(ec.build_probe().named_steps) == ["scaler", "probe"]


def test_score_is_invariant_to_label_names_and_feature_scale():
    expected = ec.linear_probe(FEATURES, LABELS, TEST_FEATURES, LABELS).score
    result = ec.linear_probe(1e4 * FEATURES, LABELS - 1, 1e4 * TEST_FEATURES, LABELS - 1)
    assert result.score == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("ages", [np.arange(30, 60), np.arange(20, 90, 10), np.arange(25.0), np.arange(7) + 0.5])
def test_ages_are_refused_as_classes(ages):
    ages = np.tile(ages, 5)
    with pytest.raises(ec.InputError, match="task='regression'"):
        ec.linear_probe(ages, ages, ages, ages)


@pytest.mark.parametrize("classes", [np.arange(9), np.array([164889003, 426783006, 59118001])])
def test_class_indices_and_codes_need_no_task(classes):
    features = np.tile(np.eye(len(classes)), (3, 1))
    labels = np.tile(classes, 3)
    assert ec.linear_probe(features, labels, features, labels).score == 1


def test_one_training_class_gives_nan_with_a_note():
    result = ec.linear_probe(FEATURES, np.zeros_like(LABELS), FEATURES, LABELS)
    assert np.isnan(result.score)
    assert "training rows lack an outcome" in result.note


def test_label_without_training_positives_is_excluded_from_the_score():
    train_labels = np.c_[LABELS == 0, np.zeros_like(LABELS)]
    result = ec.linear_probe(FEATURES, train_labels, FEATURES, np.c_[LABELS == 0, LABELS == 1])
    assert result.score == result.per_class["0"]["auroc"]
    assert result.score > 0.8
    assert "training rows lack an outcome for 1" in result.note
