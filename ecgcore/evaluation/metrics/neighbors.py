"""Pairwise distances and nearest-neighbor metrics, computed in tiles so that memory stays bounded."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import InputError, check_range, warn_measurement
from ecgcore.core.validation import to_feature_matrix, to_floats

# The rows and columns of a tile: small enough for a CPU's cache, and large enough to saturate a GPU (empirical).
_TILE_SIZES = {"cpu": 768, "cuda": 4096}
# The number of float64 values of the first matrix that are on the device at once (64 MiB).
_MAX_BAND_VALUES = 2**23
# Rounding error must not move a point that lies on the boundary of a ball outside it.
_RELATIVE_TIE_TOLERANCE = 1e-9
_ABSOLUTE_TIE_TOLERANCE = 1e-300


def validate_feature_pair(
    first: ArrayLike, second: ArrayLike, names: tuple[str, str], min_row_count: int = 2
) -> tuple[FloatArray, FloatArray]:
    """Convert two sets to finite feature matrices of equal width. `names` are their names in error messages."""
    first = to_feature_matrix(first, names[0])
    second = to_feature_matrix(second, names[1])
    subject = " and ".join(names)
    shapes = f"got shapes {first.shape} and {second.shape}"
    if first.shape[1] != second.shape[1]:
        raise InputError(f"{subject} must have the same number of features; {shapes}.")
    if min(len(first), len(second)) < min_row_count:
        raise InputError(f"{subject} must each have at least {min_row_count} rows; {shapes}.")
    return first, second


def flatten_samples(samples: ArrayLike, name: str) -> FloatArray:
    """Convert `samples` to a float matrix with one row per entry of the first axis."""
    values = np.atleast_1d(to_floats(samples, name))
    return values.reshape(len(values), -1)


def _get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")  # MPS has no float64.


def iter_distance_tiles(first: FloatArray, second: FloatArray | None = None) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield the row slice, the column slice and the values of each tile of the squared Euclidean distance matrix.

    Without `second`, the distances are within `first`. Only the tiles on and above the diagonal are then yielded, and
    the diagonal itself is infinite.
    """
    center = first.mean(0, dtype=np.float64)
    device = _get_device()
    tile_size = _TILE_SIZES[device.type]

    def augment_points(points: FloatArray, *, as_columns: bool) -> Tensor:
        # |x - y|² = [x, |x|², 1] · [-2y, 1, |y|²], so a tile is a single matrix product.
        centered = points - center
        squared_norms = np.einsum("nd,nd->n", centered, centered)
        ones = np.ones(len(centered))
        columns = [-2 * centered, ones, squared_norms] if as_columns else [centered, squared_norms, ones]
        return torch.from_numpy(np.column_stack(columns)).to(device)

    is_symmetric = second is None
    column_points = first if second is None else second
    band_size = max(_MAX_BAND_VALUES // (first.shape[1] * tile_size), 1) * tile_size
    for band_start in range(0, len(first), band_size):
        left = augment_points(first[band_start : band_start + band_size], as_columns=False)
        band_stop = band_start + len(left)
        for column in range(band_start if is_symmetric else 0, len(column_points), tile_size):
            right = augment_points(column_points[column : column + tile_size], as_columns=True)
            row_stop = min(band_stop, column + 1) if is_symmetric else band_stop
            for row in range(band_start, row_stop, tile_size):
                tile = (left[row - band_start : row - band_start + tile_size] @ right.T).clamp_min_(0)
                if is_symmetric and row == column:
                    tile.fill_diagonal_(torch.inf)
                yield slice(row, row + len(tile)), slice(column, column + len(right)), tile


def _update_nearest(nearest: Tensor, distances: Tensor) -> None:
    """Merge each row of `distances` into the sorted k smallest distances in that row of `nearest`, in place."""
    # Later tiles rarely hold a nearer point, and a minimum is much cheaper than a selection.
    improved_rows = (distances.amin(1) < nearest[:, -1]).nonzero()[:, 0]
    candidates = torch.cat([nearest[improved_rows], distances[improved_rows]], 1)
    nearest[improved_rows] = candidates.topk(nearest.shape[1], largest=False).values


def compute_squared_radii(points: FloatArray, k: int) -> Tensor:
    """Return the squared distance from each row of `points` to its `k`-th nearest other row."""
    nearest = torch.full((len(points), k), torch.inf, dtype=torch.float64, device=_get_device())
    for rows, columns, tile in iter_distance_tiles(points):
        _update_nearest(nearest[rows], tile)
        if rows != columns:
            _update_nearest(nearest[columns], tile.T)
    return nearest[:, -1]


def count_duplicate_rows(features: FloatArray) -> int:
    """Return the number of rows that equal an earlier row."""
    return len(features) - len({row.tobytes() for row in features + 0.0})  # The sum turns -0.0 into 0.0.


def precision_recall(real: ArrayLike, fake: ArrayLike, k: int = 3) -> dict[str, float]:
    """Compute precision, recall, density and coverage of generated features.

    Each point has a ball that extends to its `k`-th nearest neighbor in the same set.

    Parameters
    ----------
    real : array-like of shape (n_real, n_features)
        Features of real samples. They are not standardized.
    fake : array-like of shape (n_fake, n_features)
        Features of generated samples.
    k : int, default 3
        The number of neighbors, from 1 to 500.

    Returns
    -------
    metrics : dict of str to float
        ``precision`` is the fraction of generated points in a real ball, and ``recall`` the fraction of real points in
        a generated ball [1]_. ``density`` is the mean number of real balls that contain a generated point, divided by
        `k`, and ``coverage`` the fraction of real balls that contain one [2]_.

    Raises
    ------
    InputError
        If a set has `k` rows or fewer, a value is not finite, or the numbers of features differ.

    Warns
    -----
    MeasurementWarning
        If a set has duplicate rows, which shrink its balls and are counted repeatedly.

    References
    ----------
    .. [1] Kynkäänniemi et al. (2019). Improved precision and recall metric for assessing generative models.
    .. [2] Naeem et al. (2020). Reliable fidelity and diversity metrics for generative models.

    Examples
    --------
    >>> precision_recall([[0], [1], [10], [11]], [[0.25], [0.75]], k=1)
    {'precision': 1.0, 'recall': 0.5, 'density': 2.0, 'coverage': 0.5}
    """
    check_range("k", k, 1, 500, whole=True)
    real, fake = validate_feature_pair(real, fake, ("real", "fake"), k + 1)
    for name, features in {"real": real, "fake": fake}.items():
        if duplicate_count := count_duplicate_rows(features):
            warn_measurement(
                f"{name} has {duplicate_count:,} duplicate row(s) among {len(features):,}. Duplicates distort "
                "precision, recall, density and coverage."
            )
    return compute_neighbor_metrics(real, fake, k)


def compute_neighbor_metrics(real: FloatArray, fake: FloatArray, k: int) -> dict[str, float]:
    """Return the metrics of `precision_recall` for validated features, without a warning."""
    tolerance = _RELATIVE_TIE_TOLERANCE * float(real.var(0).sum()) + _ABSOLUTE_TIE_TOLERANCE
    real_radii = compute_squared_radii(real, k) * (1 + _RELATIVE_TIE_TOLERANCE) + tolerance
    fake_radii = compute_squared_radii(fake, k) * (1 + _RELATIVE_TIE_TOLERANCE) + tolerance
    ball_counts = torch.zeros(len(fake), dtype=torch.int64, device=real_radii.device)
    is_covered = torch.zeros(len(real), dtype=torch.bool, device=real_radii.device)
    is_recalled = torch.zeros_like(is_covered)
    for rows, columns, tile in iter_distance_tiles(real, fake):
        contains_fake = tile.amin(1) <= real_radii[rows]
        is_covered[rows] |= contains_fake
        ball_counts[columns] += (tile[contains_fake] <= real_radii[rows][contains_fake, None]).sum(0)
        is_recalled[rows] |= tile.sub_(fake_radii[columns]).amin(1) <= 0
    return {
        "precision": int((ball_counts > 0).sum()) / len(fake),
        "recall": int(is_recalled.sum()) / len(real),
        "density": int(ball_counts.sum()) / (len(fake) * k),
        "coverage": int(is_covered.sum()) / len(real),
    }


def nearest_neighbour_distances(query: ArrayLike, reference: ArrayLike) -> FloatArray:
    """Compute the Euclidean distance from each query to its nearest reference sample.

    Parameters
    ----------
    query : array-like of shape (n_queries, ...)
        Signals or features. Each sample is flattened.
    reference : array-like of shape (n_references, ...)
        Samples with as many values each as those of `query`.

    Returns
    -------
    distances : ndarray of shape (n_queries,)
        In the unit of the samples. An exact copy has the distance 0.

    Raises
    ------
    InputError
        If a value is not finite, or the sizes of the samples differ.

    Examples
    --------
    >>> nearest_neighbour_distances([[0, 0], [3, 4]], [[0, 0], [9, 9]])
    array([0., 5.])
    """
    queries, references = validate_feature_pair(
        flatten_samples(query, "query"), flatten_samples(reference, "reference"), ("query", "reference"), 1
    )
    min_distances = np.full(len(queries), np.inf)
    nearest_indices = np.zeros(len(queries), int)
    for rows, columns, tile in iter_distance_tiles(queries, references):
        distances, indices = (tensor.cpu().numpy() for tensor in tile.min(1))
        is_nearer = distances < min_distances[rows]
        nearest_indices[rows] = np.where(is_nearer, indices + columns.start, nearest_indices[rows])
        min_distances[rows] = np.minimum(distances, min_distances[rows])
    # The tiles have cancellation error, so the distance to the nearest sample is recomputed directly.
    pairs = zip(queries, nearest_indices, strict=True)
    return np.array([np.linalg.norm(values.astype(float) - references[index]) for values, index in pairs])
