"""The table of checks, and the loop over it."""

from collections.abc import Collection, Iterable

from ecgcore.core.metric_registry import METRICS, Metric
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.evaluation.checks import (
    adherence,
    diagnoses,
    distribution,
    physiology,
    privacy,
    two_sample,
    utility,
    validity,
)
from ecgcore.evaluation.checks.base import Aspect, CheckResult
from ecgcore.evaluation.checks.context import CheckContext
from ecgcore.evaluation.checks.spec import CheckSpec
from ecgcore.evaluation.feature_set import FeatureSpace

CHECKS: dict[str, CheckSpec] = {}
"""Every check by its metric."""


def register_checks(specs: Iterable[CheckSpec]) -> None:
    """Add `specs` to `CHECKS`, and their labels to the metric registry that tables and figures read."""
    for spec in specs:
        if spec.metric in CHECKS:
            raise ValueError(f"A check with metric={spec.metric!r} is already registered.")
        metric = Metric(spec.label, spec.direction.value, spec.help, spec.digits)
        # The example report can have added the same entry already.
        if bool(spec.label) == (spec.metric in METRICS) and METRICS.get(spec.metric) != metric:
            raise ValueError(f"Metric {spec.metric!r} needs either a label or an entry in METRICS, but not both.")
        CHECKS[spec.metric] = spec
        if spec.label:
            METRICS[spec.metric] = metric


register_checks(validity.CHECKS)
register_checks(distribution.CHECKS)
register_checks(two_sample.CHECKS)
register_checks(diagnoses.CHECKS)
register_checks(physiology.CHECKS)
register_checks(adherence.CHECKS)
register_checks(utility.CHECKS)
register_checks(privacy.CHECKS)


def run_checks(
    context: CheckContext, progress: Progress = ignore_progress, aspects: Collection[Aspect] = tuple(Aspect)
) -> list[CheckResult]:
    """Run each check of `aspects` whose inputs are available, and return the results by aspect and feature space.

    If generated ECGs were skipped, no result is conclusive.
    """
    aspects = list(dict.fromkeys(spec.aspect for spec in CHECKS.values() if spec.aspect in aspects))
    spaces = ["", *FeatureSpace]
    results: list[CheckResult] = []
    for index, aspect in enumerate(aspects):
        context.progress = create_stage_progress(progress, index, len(aspects))
        context.progress(0, f"Checking the {aspect} of {context.generated.name}")
        aspect_results: list[CheckResult] = []
        for spec in CHECKS.values():
            if spec.aspect == aspect and all(map(context.has_input, spec.required_inputs)):
                aspect_results += spec.compute(spec, context)
        results += sorted(aspect_results, key=lambda result: spaces.index(result.space))
    generated = context.generated
    if generated.skipped_count:
        reason = f"{generated.skipped_count:,} of {generated.total_count:,} ECGs are invalid and were not checked"
        return [result.mark_inconclusive(reason) for result in results]
    return results
