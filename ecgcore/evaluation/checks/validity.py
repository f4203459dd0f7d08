"""Fidelity: the generated ECGs that no other check can use."""

from collections.abc import Iterator

import numpy as np

from ecgcore.evaluation.checks.base import Aspect, CheckResult
from ecgcore.evaluation.checks.context import CheckContext
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins
from ecgcore.evaluation.feature_set import FeatureSet
from ecgcore.stats.bootstrap import compute_wilson_interval


def _estimate_invalid_fraction(feature_set: FeatureSet) -> tuple[float, tuple[float, float]]:
    low, high = compute_wilson_interval(np.array(feature_set.skipped_count), np.array(feature_set.total_count))
    return feature_set.skipped_count / feature_set.total_count, (float(low), float(high))


def check_invalid_fraction(spec: CheckSpec, real: FeatureSet, generated: FeatureSet) -> CheckResult:
    """Compare the fraction of skipped ECGs with that of the real set, whose durations can also vary."""
    fraction, interval = _estimate_invalid_fraction(generated)
    real_fraction, real_interval = _estimate_invalid_fraction(real)
    real_std = np.sqrt(real_fraction * (1 - real_fraction) / generated.total_count)
    limit = spec.compute_limit(real_fraction, float(real_std))
    return spec.build_result(
        value=fraction,
        passed=spec.is_within_limit(fraction, limit),
        interval=interval,
        real=real_fraction,
        real_interval=real_interval,
        limit=limit,
        n=generated.total_count,
    )


def _check_validity(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    yield check_invalid_fraction(spec, context.real, context.generated)


VALIDITY_CHECK = CheckSpec(
    metric="invalid_fraction",
    aspect=Aspect.FIDELITY,
    direction=Direction.LOWER,
    margins=Margins(absolute=0.01),  # Empirical.
    compute=_check_validity,
    label="Invalid ECGs",
    help="The fraction of ECGs that are unreadable, not finite, too short, or lack a lead or the unit.",
)
CHECKS = (VALIDITY_CHECK,)
