"""Distances between the distributions of two sets of features."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import InputError, check_range, warn_measurement
from ecgcore.core.validation import check_finite, to_ecg_batch, to_floats, validate_sampling_rate
from ecgcore.evaluation.metrics.neighbors import iter_distance_tiles, precision_recall, validate_feature_pair
from ecgcore.signal.features import handcrafted_features

# Bounds the memory of the median heuristic, which holds the distance of every pair.
_MAX_BANDWIDTH_ROWS = 4000
# Bounds the memory of the copy that excludes ECGs with missing samples.
_EXTRACTION_BATCH_SIZE = 4096
# Values below these fractions of their scale are float64 rounding error, and are treated as zero (empirical).
_MIN_RELATIVE_EIGENVALUE = 1e-14
_MIN_RELATIVE_FRECHET_DISTANCE = 1e-11
_MIN_RELATIVE_SQUARED_DISTANCE = 1e-12
# A feature with a smaller standard deviation is constant up to float32 rounding error.
_MIN_RELATIVE_STD = 1e-6
_MIN_ABSOLUTE_STD = 1e-10


def _compute_covariance_factor(covariance: FloatArray) -> FloatArray:
    """Return F such that ``F @ F.T`` is `covariance`, which may be singular."""
    eigenvalues, eigenvectors = np.linalg.eigh((covariance + covariance.T) / 2)
    is_nonzero = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    return np.asarray(eigenvectors * np.sqrt(np.where(is_nonzero, eigenvalues, 0)))


def _compute_sample_factor(features: FloatArray) -> FloatArray:
    """Return a factor of the sample covariance. With few rows, the centered rows are one, and need no decomposition."""
    if len(features) > features.shape[1]:
        return _compute_covariance_factor(np.atleast_2d(np.cov(features.T)))
    return np.asarray((features - features.mean(0, dtype=float)).T / np.sqrt(len(features) - 1))


def _compute_frechet_distance(mean_difference: FloatArray, factor1: FloatArray, factor2: FloatArray) -> float:
    total = np.square(mean_difference).sum() + np.square(factor1).sum() + np.square(factor2).sum()
    distance = total - 2 * np.linalg.svdvals(factor1.T @ factor2).sum()
    return float(distance) if distance > _MIN_RELATIVE_FRECHET_DISTANCE * total else 0.0


def _to_moment(values: ArrayLike, name: str, ndim: int) -> FloatArray:
    return check_finite(np.array(to_floats(values, name), float, ndmin=ndim), name)


def frechet_distance_from_moments(mu1: ArrayLike, sigma1: ArrayLike, mu2: ArrayLike, sigma2: ArrayLike) -> float:
    """Compute the squared Fréchet distance between two Gaussians.

    The distance is ``|mu1 - mu2|² + tr(sigma1 + sigma2 - 2 sqrt(sigma1 sigma2))`` [1]_. The last term is computed from
    singular values, because the matrix square root fails for singular covariances.

    Parameters
    ----------
    mu1, mu2 : array-like of shape (n_features,)
        The means.
    sigma1, sigma2 : array-like of shape (n_features, n_features)
        The covariances.

    Returns
    -------
    distance : float
        Non-negative, in the squared unit of the features.

    Raises
    ------
    InputError
        If the shapes do not match, or a value is not finite.

    References
    ----------
    .. [1] Heusel et al. (2017). GANs trained by a two time-scale update rule converge to a local Nash equilibrium.

    Examples
    --------
    >>> round(frechet_distance_from_moments([0, 0], np.eye(2), [3, 0], 4 * np.eye(2)), 6)
    11.0
    """
    mu1 = _to_moment(mu1, "mu1", 1)
    mu2 = _to_moment(mu2, "mu2", 1)
    sigma1 = _to_moment(sigma1, "sigma1", 2)
    sigma2 = _to_moment(sigma2, "sigma2", 2)
    feature_count = len(mu1)
    if not (mu1.shape == mu2.shape == (feature_count,) and sigma1.shape == sigma2.shape == (feature_count,) * 2):
        raise InputError(
            "mu1 and mu2 must have shape (n_features,), and sigma1 and sigma2 shape (n_features, n_features); "
            f"got {mu1.shape}, {mu2.shape}, {sigma1.shape} and {sigma2.shape}."
        )
    return _compute_frechet_distance(mu1 - mu2, _compute_covariance_factor(sigma1), _compute_covariance_factor(sigma2))


def frechet_distance(a: ArrayLike, b: ArrayLike) -> float:
    """Compute the squared Fréchet distance between Gaussians fitted to two sets of features.

    The estimate is biased upward for small sets, so compare only values from sets of the same size.

    Parameters
    ----------
    a : array-like of shape (n_a, n_features)
        The first set. The features are not standardized.
    b : array-like of shape (n_b, n_features)
        The second set.

    Returns
    -------
    distance : float
        Non-negative, in the squared unit of the features.

    Raises
    ------
    InputError
        If a set has fewer than 2 rows, a value is not finite, or the numbers of features differ.

    References
    ----------
    .. [1] Heusel et al. (2017). GANs trained by a two time-scale update rule converge to a local Nash equilibrium.

    Examples
    --------
    >>> features = np.random.default_rng(0).standard_normal((50, 3))
    >>> round(frechet_distance(features, features + 2), 6)
    12.0
    """
    a, b = validate_feature_pair(a, b, ("a", "b"))
    mean_difference = a.mean(0, dtype=float) - b.mean(0, dtype=float)
    return _compute_frechet_distance(mean_difference, _compute_sample_factor(a), _compute_sample_factor(b))


def calculate_fid(real_features: ArrayLike, generated_features: ArrayLike) -> float:
    """Compute `frechet_distance`, which the image literature calls the Fréchet inception distance (FID).

    Parameters
    ----------
    real_features : array-like of shape (n_real, n_features)
        Features of real samples, from any encoder.
    generated_features : array-like of shape (n_generated, n_features)
        Features of generated samples, from the same encoder.

    Returns
    -------
    distance : float
        The squared Fréchet distance.

    Raises
    ------
    InputError
        If a set has fewer than 2 rows, a value is not finite, or the numbers of features differ.

    References
    ----------
    .. [1] Heusel et al. (2017). GANs trained by a two time-scale update rule converge to a local Nash equilibrium.

    Examples
    --------
    >>> round(calculate_fid([[0], [2]], [[3], [5]]), 6)
    9.0
    """
    names = ("real_features", "generated_features")
    return frechet_distance(*validate_feature_pair(real_features, generated_features, names))


def _iter_pair_distances(first: FloatArray, second: FloatArray | None = None) -> Iterator[Tensor]:
    """Yield the squared distance of every pair once, as flat tensors."""
    for rows, columns, tile in iter_distance_tiles(first, second):
        if second is None and rows == columns:
            is_below_diagonal = np.tri(len(tile), k=-1, dtype=bool)
            if tile.is_cuda:
                yield tile[torch.from_numpy(is_below_diagonal).cuda()]
            else:  # On a CPU, NumPy selects five times as fast.
                yield torch.from_numpy(tile.numpy()[is_below_diagonal])
        else:
            yield tile.ravel()


def _compute_median_distance(tiles: Iterable[Tensor], points: FloatArray) -> float:
    """Return the median of the nonzero squared distances between `points`, or 1 if all points coincide."""
    distances = np.concatenate([tile.cpu().numpy() for tile in tiles])
    distances = distances[distances > _MIN_RELATIVE_SQUARED_DISTANCE * points.var(0).sum()]
    if len(distances) == 0:
        return 1.0
    middle = len(distances) // 2
    distances.partition(middle)
    if len(distances) % 2 == 1:
        return float(distances[middle])
    return float((distances[middle] + distances[:middle].max()) / 2)


def _compute_mean_kernel(tiles: Iterable[Tensor], scale: float) -> float:
    """Return the mean of ``exp(-distance / scale)``. The tiles are overwritten."""
    total, count = np.sum([(tile.mul_(-1 / scale).exp_().sum().item(), len(tile)) for tile in tiles], 0)
    return float(total / count)


def mmd_rbf(a: ArrayLike, b: ArrayLike, bandwidth: float | None = None) -> float:
    """Compute the unbiased squared maximum mean discrepancy (MMD) with the kernel ``exp(-d² / 2σ²)``.

    Parameters
    ----------
    a : array-like of shape (n_a, n_features)
        The first set. The features are not standardized.
    b : array-like of shape (n_b, n_features)
        The second set.
    bandwidth : float, optional
        σ, in the unit of the features. By default, 2σ² is the median nonzero squared distance in the pooled sets, of
        which a fixed random sample of at most 4,000 rows is used.

    Returns
    -------
    mmd : float
        Near 0, and possibly negative, for two samples of one distribution.

    Raises
    ------
    InputError
        If a set has fewer than 2 rows, a value is not finite, the numbers of features differ, or `bandwidth` is not
        positive.

    References
    ----------
    .. [1] Gretton et al. (2012). A kernel two-sample test.

    Examples
    --------
    >>> round(mmd_rbf([[0], [0]], [[2], [2]], bandwidth=1), 3)  # 2 - 2 exp(-2)
    1.729
    """
    a, b = validate_feature_pair(a, b, ("a", "b"))
    pair_groups: list[Iterable[Tensor]] = [_iter_pair_distances(a), _iter_pair_distances(b), _iter_pair_distances(a, b)]
    if bandwidth is not None:
        check_range("bandwidth", bandwidth, 1e-100, 1e100)
        scale = 2 * bandwidth**2
    elif len(pooled := np.vstack([a, b])) > _MAX_BANDWIDTH_ROWS:
        pooled = pooled[np.random.default_rng(0).choice(len(pooled), _MAX_BANDWIDTH_ROWS, replace=False)]
        scale = _compute_median_distance(_iter_pair_distances(pooled), pooled)
    else:
        pair_groups = [list(tiles) for tiles in pair_groups]  # Small enough to reuse for the kernel.
        scale = _compute_median_distance(chain(*pair_groups), pooled)
    within_a, within_b, between = (_compute_mean_kernel(tiles, scale) for tiles in pair_groups)
    return within_a + within_b - 2 * between


def standardize_features(real: FloatArray, fake: FloatArray) -> tuple[FloatArray, FloatArray, int]:
    """Z-score both sets by the real set, dropping its constant features. Return both sets and the dropped count."""
    mean = real.mean(0, dtype=float)
    std = real.std(0, dtype=float)
    is_varying = std > _MIN_RELATIVE_STD * np.abs(mean) + _MIN_ABSOLUTE_STD
    if not is_varying.any():
        raise InputError("Every feature is constant in the real set, so it cannot serve as a reference.")
    return (
        (real[:, is_varying] - mean[is_varying]) / std[is_varying],
        (fake[:, is_varying] - mean[is_varying]) / std[is_varying],
        int((~is_varying).sum()),
    )


def compute_feature_metrics(real: FloatArray, fake: FloatArray, k: int = 3) -> dict[str, float]:
    """Return the metrics of `distribution_metrics` for features that are already standardized."""
    return {
        "frechet_distance": frechet_distance(real, fake),
        "mmd": mmd_rbf(real, fake),
        **precision_recall(real, fake, k),
    }


def _extract_finite_features(
    batch: FloatArray, name: str, extract: Callable[[FloatArray], ArrayLike], min_count: int
) -> FloatArray:
    """Apply `extract` to the ECGs of `batch` that have no missing samples."""
    with np.errstate(invalid="ignore"):
        is_finite = np.isfinite(batch.sum((1, 2)))
    if is_finite.sum() < min_count:
        raise InputError(f"{name} must have at least {min_count} ECGs without missing samples; got {is_finite.sum()}.")
    if is_finite.all():
        return np.vstack([to_floats(extract(batch))])
    warn_measurement(f"Skipped {(~is_finite).sum()} {name} ECG(s) with missing samples.")
    features = []
    for start in range(0, len(batch), _EXTRACTION_BATCH_SIZE):
        rows = slice(start, start + _EXTRACTION_BATCH_SIZE)
        if is_finite[rows].any():
            features.append(to_floats(extract(batch[rows][is_finite[rows]])))
    return np.vstack(features)


def distribution_metrics(
    real: ArrayLike, fake: ArrayLike, fs: float, extractor: Callable[[FloatArray], ArrayLike] | None = None, k: int = 3
) -> dict[str, float]:
    """Compute the Fréchet distance, MMD, precision, recall, density and coverage of two sets of ECGs.

    The features are z-scored by the real set. ECGs with missing samples, and features that are constant in the real
    set, are dropped with a `MeasurementWarning`. Duplicate ECGs also give one.

    Parameters
    ----------
    real : array-like of shape (n_real, n_leads, n_samples)
        Real ECGs.
    fake : array-like of shape (n_fake, n_leads, n_samples)
        Generated ECGs, with the unit and the lead order of `real`.
    fs : float
        Sampling rate of both sets in Hz.
    extractor : callable, optional
        Maps a batch of ECGs to an ``(n_ecgs, n_features)`` matrix. The default is `handcrafted_features`.
    k : int, default 3
        The number of neighbors for `precision_recall`.

    Returns
    -------
    metrics : dict of str to float
        ``frechet_distance``, ``mmd``, ``precision``, ``recall``, ``density`` and ``coverage``.

    Raises
    ------
    InputError
        If the numbers of leads differ, a set has `k` or fewer usable ECGs, or every feature is constant in `real`.

    See Also
    --------
    frechet_distance, mmd_rbf, precision_recall : The definitions, with their references.
    score_generators : Compares each metric with its value for real against real.

    Examples
    --------
    >>> ecgs = np.random.default_rng(0).standard_normal((20, 2, 500))
    >>> metrics = distribution_metrics(ecgs, 3 * ecgs, fs=100, extractor=lambda batch: batch.std(-1))
    >>> metrics["precision"], metrics["coverage"]
    (0.0, 0.0)
    """
    real = to_ecg_batch(real, "real")
    fake = to_ecg_batch(fake, "fake")
    fs = validate_sampling_rate(fs)
    if real.shape[1] != fake.shape[1]:
        raise InputError(f"real and fake must have the same number of leads; got shapes {real.shape} and {fake.shape}.")
    extract = extractor or (lambda batch: handcrafted_features(batch, fs))
    real_features, fake_features = validate_feature_pair(
        _extract_finite_features(real, "real", extract, k + 1),
        _extract_finite_features(fake, "fake", extract, k + 1),
        ("extractor(real)", "extractor(fake)"),
    )
    real_features, fake_features, constant_count = standardize_features(real_features, fake_features)
    if constant_count:
        warn_measurement(f"{constant_count} feature(s) are constant in the real set and are dropped.")
    return compute_feature_metrics(real_features, fake_features, k)
