"""The definition of a check, and the rule that compares a statistic with its value for real against real."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.evaluation.checks.base import Aspect, CheckResult
from ecgcore.evaluation.checks.context import CheckContext, Input
from ecgcore.evaluation.checks.draws import MIN_CONCLUSIVE_SIZE, DrawValues, Statistic, StatisticValue
from ecgcore.evaluation.feature_set import Profile
from ecgcore.stats.bootstrap import compute_percentile_interval

# A margin is at least this many standard deviations of real against real. Empirical; docs/methods.md has the
# resulting false-alarm rate.
_MIN_MARGIN_STDS = 4
# Small draws reuse a few real ECGs, which also standardize the features, so they understate the variation (empirical).
_SMALL_DRAW_STD_RATIO = 1.5

type ComputeFunction = Callable[[CheckSpec, CheckContext], Iterable[CheckResult]]


class Direction(StrEnum):
    """The side of its limit on which a value passes."""

    LOWER = "lower"
    HIGHER = "higher"


@dataclass(frozen=True, kw_only=True)
class Margins:
    """How much worse than its reference value a metric may be. The wider margin applies.

    Attributes
    ----------
    relative : float
        As a fraction of the reference value.
    absolute : float
        In the unit of the metric.
    min_limit : float
        A lower bound on the resulting limit.
    """

    relative: float = 0.0
    absolute: float = 0.0
    min_limit: float = -np.inf


@dataclass(frozen=True, kw_only=True)
class CheckSpec:
    """One row of the table of checks.

    Attributes
    ----------
    metric : str
        The key of the metric in results and JSON.
    aspect : Aspect
    required_inputs : tuple of Input
        The check is skipped unless all are available.
    direction : Direction
    margins : Margins or None
        None if the metric has no verdict, or if `compute` derives the limit from the data.
    compute : callable
        Called with this spec and a `CheckContext`; yields any number of results. See `compare_profiles` and
        `compare_features` for the standard rule.
    label, help : str
        The display name and its explanation. Omit them for a metric that `core.metric_registry` describes.
    digits : int
        The decimal digits that are displayed, if `label` is set.
    """

    metric: str
    aspect: Aspect
    required_inputs: tuple[Input, ...] = ()
    direction: Direction
    margins: Margins | None
    compute: ComputeFunction
    label: str = ""
    help: str = ""
    digits: int = 3

    def compute_limit(self, reference: float, reference_std: float = 0.0) -> float:
        """Return the worst value that passes, given the `reference` value and its standard deviation, or NaN."""
        if self.margins is None:
            return np.nan
        margin = max(_MIN_MARGIN_STDS * reference_std, self.margins.relative * abs(reference), self.margins.absolute)
        limit = reference + margin if self.direction == Direction.LOWER else reference - margin
        return max(limit, self.margins.min_limit) if np.isfinite(limit) else np.nan

    def is_within_limit(self, value: float, limit: float) -> bool | None:
        """Return whether `value` passes, or None unless both `value` and `limit` are finite."""
        if not (np.isfinite(value) and np.isfinite(limit)):
            return None
        return bool(value <= limit if self.direction == Direction.LOWER else value >= limit)

    def build_result(
        self,
        *,
        value: float,
        passed: bool | None,
        interval: tuple[float, float] = (np.nan, np.nan),
        real: float = np.nan,
        real_interval: tuple[float, float] = (np.nan, np.nan),
        limit: float = np.nan,
        n: int = 0,
    ) -> CheckResult:
        """Build a `CheckResult` with the metric and the aspect of this check."""
        return CheckResult(
            aspect=self.aspect,
            metric=self.metric,
            value=value,
            passed=passed,
            low=interval[0],
            high=interval[1],
            real=real,
            real_low=real_interval[0],
            real_high=real_interval[1],
            limit=limit,
            n=n,
        )


def _select_metric(values: list[StatisticValue], metric: str) -> FloatArray:
    return np.array([value[metric] if isinstance(value, Mapping) else value for value in values], float)


def _summarize_draws(spec: CheckSpec, values: DrawValues, size: int) -> CheckResult:
    generated = _select_metric(values.generated, spec.metric)
    baseline = _select_metric(values.baseline, spec.metric)
    value = float(np.median(generated))
    real = float(np.median(baseline))
    std_ratio = _SMALL_DRAW_STD_RATIO if size < MIN_CONCLUSIVE_SIZE else 1
    limit = spec.compute_limit(real, std_ratio * float(baseline.std()))
    result = spec.build_result(
        value=value,
        passed=spec.is_within_limit(value, limit),
        interval=compute_percentile_interval(generated),
        real=real,
        real_interval=compute_percentile_interval(baseline),
        limit=limit,
        n=size,
    )
    if spec.margins is not None and size < MIN_CONCLUSIVE_SIZE:
        return result.mark_inconclusive(f"{size} ECGs per side, and a pass needs {MIN_CONCLUSIVE_SIZE}")
    return result


def compare_profiles(statistic: Statistic[Profile]) -> ComputeFunction:
    """Return a compute function that compares the median of `statistic` over the draws with real against real.

    The function yields one result, or none if the median is not finite.
    """

    def compute(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
        result = _summarize_draws(spec, context.draws.evaluate_on_profiles(statistic), context.draws.size)
        if np.isfinite(result.value):
            yield result

    return compute


def compare_features(statistic: Statistic[FloatArray]) -> ComputeFunction:
    """Return a compute function that applies the rule of `compare_profiles` in each feature space."""

    def compute(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
        for space in context.draws.spaces:
            result = _summarize_draws(spec, context.draws.evaluate_on_features(statistic, space), context.draws.size)
            if np.isfinite(result.value):
                passed = result.passed if context.draws.has_enough_neighbors else None
                yield replace(result, space=space.value, passed=passed)

    return compute
