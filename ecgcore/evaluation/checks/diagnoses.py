"""Fidelity of each diagnosis: the generated ECGs of a class against the real ECGs of that class."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.errors import format_item_list
from ecgcore.evaluation.checks.base import FAMILY_ERROR_RATE, Aspect, CheckResult
from ecgcore.evaluation.checks.context import CheckContext
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins
from ecgcore.evaluation.feature_set import FeatureSet
from ecgcore.stats.bootstrap import compute_percentile_interval

# Bounds the time of the permutations, which grows with the square of the number of ECGs.
_MAX_CLASS_SIZE = 200
# The unbiased MMD needs two ECGs per set, and real against real needs two such sets.
_MIN_GENERATED_COUNT = 2
_MIN_REAL_COUNT = 4
# The expected number of permutations above the critical value.
_TAIL_PERMUTATION_COUNT = 5
_PERMUTATION_BATCH_SIZE = 500
# A pass is conclusive only if the limit is at most this. See docs/methods.md for the power at this limit.
_MAX_CONCLUSIVE_LIMIT = 0.1


def _compute_mean_kernel(context: CheckContext, real_rows: IntArray, generated_rows: IntArray) -> FloatArray:
    """Return the mean over the feature spaces of the RBF kernel of `mmd_rbf`, with a zero diagonal."""
    kernels = []
    for space in context.draws.spaces:
        real, generated = context.draws.get_features(space)
        distances = scipy.spatial.distance.pdist(np.vstack([real[real_rows], generated[generated_rows]]), "sqeuclidean")
        scale = np.median(distances[distances > 0]) if distances.any() else 1
        kernels.append(np.exp(-distances / scale))
    return np.asarray(scipy.spatial.distance.squareform(np.mean(kernels, 0)))


def _compute_mmds(kernel: FloatArray, indicators: FloatArray) -> FloatArray:
    """Return the unbiased MMD² between the rows that each column of `indicators` selects and the other rows."""
    first_count = indicators[:, 0].sum()
    second_count = len(kernel) - first_count
    first_sums = (indicators * (kernel @ indicators)).sum(0)
    cross_sums = kernel.sum(0) @ indicators - first_sums
    second_sums = kernel.sum() - first_sums - 2 * cross_sums
    first_means = first_sums / (first_count * (first_count - 1))
    second_means = second_sums / (second_count * (second_count - 1))
    return np.asarray(first_means + second_means - 2 * cross_sums / (first_count * second_count))


def _sample_permuted_mmds(kernel: FloatArray, size: int, batch_count: int, rng: np.random.Generator) -> FloatArray:
    """Return the MMD² between `size` random rows and the others, for `batch_count` batches of permutations."""
    indicators = np.zeros((len(kernel), _PERMUTATION_BATCH_SIZE))
    indicators[:size] = 1
    return np.concatenate([_compute_mmds(kernel, rng.permuted(indicators, axis=0)) for _ in range(batch_count)])


def _sample_distinct_subjects(feature_set: FeatureSet, rows: IntArray, rng: np.random.Generator) -> IntArray:
    """Return at most `_MAX_CLASS_SIZE` of `rows`, one per subject, since a permutation test needs independent rows."""
    rows = rng.permutation(rows)
    if feature_set.subjects is not None:
        _, first_indices = np.unique(feature_set.subjects[rows], return_index=True)
        rows = rows[np.sort(first_indices)]
    return rows[:_MAX_CLASS_SIZE]


def _compare_class(
    spec: CheckSpec, context: CheckContext, real_rows: IntArray, generated_rows: IntArray, error_rate: float
) -> CheckResult:
    """Fail if the MMD² exceeds both the margin and the critical value of a permutation test at `error_rate`."""
    rng = np.random.default_rng(0)
    real_rows = _sample_distinct_subjects(context.real, real_rows, rng)
    generated_rows = _sample_distinct_subjects(context.generated, generated_rows, rng)
    if len(real_rows) < _MIN_REAL_COUNT or len(generated_rows) < _MIN_GENERATED_COUNT:
        return spec.build_result(value=np.nan, passed=None, n=len(generated_rows))
    real_count = len(real_rows)
    size = len(generated_rows)
    kernel = _compute_mean_kernel(context, real_rows, generated_rows)
    value = _compute_mmds(kernel, np.repeat([[0.0], [1.0]], [real_count, size], 0)).item()
    batch_count = math.ceil(_TAIL_PERMUTATION_COUNT / error_rate / _PERMUTATION_BATCH_SIZE)
    critical_value = np.quantile(_sample_permuted_mmds(kernel, size, batch_count, rng), 1 - error_rate, method="higher")
    baseline = _sample_permuted_mmds(kernel[:real_count, :real_count], min(size, real_count // 2), 1, rng)
    limit = max(float(critical_value), spec.compute_limit(reference=0))
    return spec.build_result(
        value=value,
        passed=spec.is_within_limit(value, limit),
        real=float(np.median(baseline)),
        real_interval=compute_percentile_interval(baseline),
        limit=limit,
        n=size,
    )


def _check_class_fidelity(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Test each class that both sets have, with a Bonferroni correction over the classes."""
    generated_rows = context.generated.find_class_rows()
    real_rows = context.real.find_class_rows()
    if not generated_rows:
        return
    classes = [name for name in generated_rows if name in real_rows]
    if unmatched_classes := [name for name in generated_rows if name not in real_rows]:
        context.notes.append(
            f"Fidelity by diagnosis omits {format_item_list(unmatched_classes)}, which no real ECG is labeled with."
        )
    for name in classes:
        result = _compare_class(spec, context, real_rows[name], generated_rows[name], FAMILY_ERROR_RATE / len(classes))
        result = replace(result, diagnosis=name)
        is_conclusive = result.limit <= _MAX_CONCLUSIVE_LIMIT
        yield result if is_conclusive else result.mark_inconclusive("too few ECGs of a diagnosis")


CHECKS = (
    CheckSpec(
        metric="class_mmd",
        aspect=Aspect.FIDELITY,
        direction=Direction.LOWER,
        margins=Margins(absolute=0.03),  # As for the MMD of the whole set.
        compute=_check_class_fidelity,
        label="MMD² by diagnosis",
        help="Between the generated and the real ECGs of one diagnosis, as the mean over the feature spaces.",
    ),
)
