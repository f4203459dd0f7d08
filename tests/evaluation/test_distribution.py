import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

import ecgcore as ec
from ecgcore.evaluation.feature_set import FeatureSpace
from ecgcore.evaluation.metrics.distribution import standardize_features
from tests.evaluation.helpers import generate_features


def test_frechet_distance_with_singular_covariances():
    features = generate_features(5, 40)
    assert ec.frechet_distance(features, features) == 0
    assert ec.calculate_fid(features, features + 2) == pytest.approx(40 * 2**2)


def test_frechet_distance_of_diagonal_gaussians():
    distance = ec.frechet_distance_from_moments([0, 0], np.diag([4, 0]), [3, 0], np.diag([1, 9]))
    assert distance == pytest.approx(9 + 1 + 9)


@pytest.mark.parametrize("space", FeatureSpace)
@pytest.mark.parametrize("size", [16, 64, 256])
def test_frechet_distance_equals_that_of_the_moments(reference_profile, space, size):
    features = reference_profile.get_features(space)
    real, other, _ = standardize_features(features[:size], features[-size:])
    expected = ec.frechet_distance_from_moments(real.mean(0), np.cov(real.T), other.mean(0), np.cov(other.T))
    assert ec.frechet_distance(real, other) == pytest.approx(expected, rel=1e-6)


def test_tiled_mmd_matches_scipy_distances():
    a = generate_features(900)
    b = generate_features(800, seed=1) + 0.3
    scale = np.median(pdist(np.vstack([a, b]), "sqeuclidean"))
    within = sum(np.exp(-pdist(features, "sqeuclidean") / scale).mean() for features in (a, b))
    assert ec.mmd_rbf(a, b) == pytest.approx(within - 2 * np.exp(-cdist(a, b, "sqeuclidean") / scale).mean())


@pytest.mark.parametrize(("distance", "minimum"), [(ec.frechet_distance, 0), (ec.mmd_rbf, -2)])
@given(seed=st.integers(0, 10**6), row_count=st.integers(5, 40), feature_count=st.integers(1, 50))
def test_distance_is_symmetric_in_any_row_order(distance, minimum, seed, row_count, feature_count):
    a = generate_features(row_count, feature_count, seed)
    b = generate_features(row_count + 3, feature_count, seed + 1)
    assert minimum <= distance(a, b) == pytest.approx(distance(b[::-1], a[::-1]))


def test_constant_features_and_incomplete_ecgs_are_dropped_with_warnings(generated_ecgs):
    real = generated_ecgs[:40].copy()
    real[:, 11] = 0
    fake = generated_ecgs[40:80].copy()
    fake[3, 0, 5] = np.nan
    with (
        pytest.warns(ec.MeasurementWarning, match="Skipped 1 fake ECG"),
        pytest.warns(ec.MeasurementWarning, match="constant in the real set"),
    ):
        metrics = ec.distribution_metrics(real, fake, 100)
    assert metrics["frechet_distance"] < 1000
