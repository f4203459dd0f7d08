import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import ecgcore as ec
from tests.evaluation.helpers import generate_features

# Both sets span two tiles.
REAL = generate_features(900)
FAKE = generate_features(800, seed=1) + 0.3


def test_tiled_precision_recall_matches_scipy_distances():
    distances = cdist(REAL, FAKE)
    is_in_real_ball = distances <= np.sort(cdist(REAL, REAL))[:, 3:4]
    is_in_fake_ball = distances <= np.sort(cdist(FAKE, FAKE))[:, 3]
    expected = {
        "precision": is_in_real_ball.any(0).mean(),
        "recall": is_in_fake_ball.any(1).mean(),
        "density": is_in_real_ball.sum(0).mean() / 3,
        "coverage": is_in_real_ball.any(1).mean(),
    }
    assert ec.precision_recall(REAL, FAKE) == pytest.approx(expected)


def test_tiled_nearest_distances_match_scipy():
    assert ec.nearest_neighbour_distances(REAL, FAKE) == pytest.approx(cdist(REAL, FAKE).min(1))


@given(st.integers(0, 10**6), st.integers(5, 40), st.integers(1, 50))
def test_precision_recall_gives_the_same_fractions_in_any_row_order(seed, row_count, feature_count):
    real = generate_features(row_count, feature_count, seed)
    fake = generate_features(row_count + 3, feature_count, seed + 1)
    metrics = ec.precision_recall(real, fake)
    assert metrics == ec.precision_recall(real[::-1], fake[::-1])
    assert all(0 <= metrics[name] <= 1 for name in ("precision", "recall", "coverage"))


def test_different_feature_counts_are_rejected():
    with pytest.raises(ec.InputError, match=r"real and fake .* got shapes \(900, 6\) and \(800, 4\)"):
        ec.precision_recall(REAL, FAKE[:, :4])


def test_duplicate_rows_give_a_warning():
    with pytest.warns(ec.MeasurementWarning, match=r"fake has 63 duplicate row\(s\) among 64"):
        ec.precision_recall(REAL[:64], np.repeat(REAL[:1], 64, 0))


def test_distribution_metrics_warn_about_duplicate_ecgs():
    ecgs = np.random.default_rng(0).standard_normal((8, 2, 50))
    with pytest.warns(ec.MeasurementWarning, match="real has 8 duplicate"):
        ec.distribution_metrics(np.concatenate([ecgs, ecgs]), ecgs, 100, extractor=lambda batch: batch.std(-1))
