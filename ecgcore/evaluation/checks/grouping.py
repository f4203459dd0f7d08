"""Groups of ECGs that must stay on one side of a split: those of one subject, and near-duplicates."""

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.evaluation.metrics.neighbors import compute_squared_radii, iter_distance_tiles

# ECGs are near-duplicates within this fraction of the real set's median nearest-neighbor distance (empirical).
_MAX_RELATIVE_DISTANCE = 0.35
# Exceeds the rounding error of a squared distance between equal standardized rows.
_SQUARED_DISTANCE_TOLERANCE = 1e-6


def find_groups(features: FloatArray, subject_indices: IntArray, real_count: int) -> IntArray:
    """Return each row's connected component, where rows are linked by their subject or as near-duplicates.

    The first `real_count` rows of the standardized `features` are real, and set the scale of the distances.
    """
    median_squared_distance = float(compute_squared_radii(features[:real_count], 1).median())
    max_squared_distance = _MAX_RELATIVE_DISTANCE**2 * median_squared_distance + _SQUARED_DISTANCE_TOLERANCE
    row_count = len(features)
    _, first_rows, inverse_indices = np.unique(subject_indices, return_index=True, return_inverse=True)
    edges = [np.stack([np.arange(row_count), first_rows[inverse_indices]])]
    for rows, columns, tile in iter_distance_tiles(features):
        is_near = (tile <= max_squared_distance).cpu().numpy()
        # One edge per row and per column of a tile bounds the memory for a set of duplicates.
        near_rows = np.flatnonzero(is_near.any(1))
        near_columns = np.flatnonzero(is_near.any(0))
        edges.append(np.stack([rows.start + near_rows, columns.start + is_near.argmax(1)[near_rows]]))
        edges.append(np.stack([rows.start + is_near.argmax(0)[near_columns], columns.start + near_columns]))
    sources, targets = np.hstack(edges)
    graph = scipy.sparse.coo_array((np.ones(len(sources)), (sources, targets)), (row_count, row_count))
    _, group_indices = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return np.asarray(group_indices, np.intp)


def permute_groups(group_indices: IntArray, rng: np.random.Generator) -> IntArray:
    """Return a random order of the rows in which those of each group are adjacent."""
    return np.argsort(rng.permutation(group_indices.max() + 1)[group_indices], kind="stable")


def rank_groups(group_indices: IntArray, real_count: int, rng: np.random.Generator) -> FloatArray:
    """Return a random value in [0, 1) for each row, which is equal within a group and evenly spaced within a set.

    The rows from `real_count` on are generated. A group with rows of both sets is spaced with the real ones.
    """
    ranks = np.zeros(group_indices.max() + 1)
    real_groups = np.unique(group_indices[:real_count])
    for groups in (real_groups, np.setdiff1d(group_indices, real_groups)):
        ranks[groups] = (rng.permutation(len(groups)) + 0.5) / max(len(groups), 1)
    return ranks[group_indices]
