"""Fidelity and diversity: distances between the feature distributions of the two sets."""

from ecgcore.core.array_types import FloatArray
from ecgcore.evaluation.checks.base import Aspect
from ecgcore.evaluation.checks.draws import NEIGHBOR_COUNT
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins, compare_features
from ecgcore.evaluation.metrics.distribution import frechet_distance, mmd_rbf
from ecgcore.evaluation.metrics.neighbors import compute_neighbor_metrics, compute_squared_radii

# Avoids division by zero for a real set of duplicates.
_MIN_REAL_DISTANCE = 1e-9


def _compute_neighbor_metrics(real: FloatArray, other: FloatArray) -> dict[str, float]:
    return compute_neighbor_metrics(real, other, min(NEIGHBOR_COUNT, len(real) - 1))


def _compute_median_neighbor_distance(features: FloatArray) -> float:
    return float(compute_squared_radii(features, 1).median().sqrt())


def _compute_neighbor_distance_ratio(real: FloatArray, other: FloatArray) -> float:
    return _compute_median_neighbor_distance(other) / max(_compute_median_neighbor_distance(real), _MIN_REAL_DISTANCE)


# The margins are empirical.
CHECKS = (
    CheckSpec(
        metric="frechet_distance",
        aspect=Aspect.FIDELITY,
        direction=Direction.LOWER,
        margins=Margins(relative=0.5),
        compute=compare_features(frechet_distance),
    ),
    CheckSpec(
        metric="mmd",
        aspect=Aspect.FIDELITY,
        direction=Direction.LOWER,
        margins=Margins(absolute=0.03),
        compute=compare_features(mmd_rbf),
    ),
    CheckSpec(
        metric="precision",
        aspect=Aspect.FIDELITY,
        direction=Direction.HIGHER,
        margins=Margins(relative=0.2),
        compute=compare_features(_compute_neighbor_metrics),
    ),
    CheckSpec(
        metric="density",
        aspect=Aspect.FIDELITY,
        direction=Direction.HIGHER,
        margins=None,
        compute=compare_features(_compute_neighbor_metrics),
    ),
    CheckSpec(
        metric="recall",
        aspect=Aspect.DIVERSITY,
        direction=Direction.HIGHER,
        margins=Margins(relative=0.2),
        compute=compare_features(_compute_neighbor_metrics),
    ),
    CheckSpec(
        metric="coverage",
        aspect=Aspect.DIVERSITY,
        direction=Direction.HIGHER,
        margins=Margins(relative=0.25),
        compute=compare_features(_compute_neighbor_metrics),
    ),
    CheckSpec(
        metric="spread",
        aspect=Aspect.DIVERSITY,
        direction=Direction.HIGHER,
        # Small draws widen the margin; min_limit still fails a set of near-duplicates.
        margins=Margins(absolute=0.35, min_limit=0.25),
        compute=compare_features(_compute_neighbor_distance_ratio),
    ),
)
