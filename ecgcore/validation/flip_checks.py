"""Which flipped decisions the quality check catches, estimated on bounded samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.numeric import compute_nanmean
from ecgcore.core.progress import Progress
from ecgcore.runs.cases import Cases
from ecgcore.signal.perturbation_kinds import Perturbation
from ecgcore.validation.quality_checks import run_quality_checks, shuffle_case_indices

# A check costs about 15 inferences of a small model, so only the perturbations that lead the table get a large sample.
_INITIAL_SAMPLE_SIZE = 8
_LEADING_SAMPLE_SIZE = 40
_LEADING_COUNT = 3


@dataclass(frozen=True, eq=False)
class FlipChecks:
    """A sample of the cases with a flip, whether each is caught, and the fraction of all cases with a missed flip."""

    case_indices: IntArray
    is_caught: BoolArray
    missed_fraction: float


def _check_samples(
    cases: Cases, flips: Mapping[Perturbation, FloatArray], sample_size: int, seed: int, progress: Progress
) -> dict[Perturbation, FlipChecks]:
    order = shuffle_case_indices(cases, seed)
    samples: dict[Perturbation | None, IntArray] = {
        perturbation: order[has_flip[order] == 1][:sample_size] for perturbation, has_flip in flips.items()
    }
    samples[None] = np.unique(np.concatenate(list(samples.values())))
    quality = run_quality_checks(cases, samples, seed, progress)
    checks = {}
    for perturbation, has_flip in flips.items():
        indices = samples[perturbation]
        is_caught = quality[perturbation].find_new_warnings(quality[None].take(np.searchsorted(samples[None], indices)))
        missed_fraction = float(compute_nanmean(has_flip) * (1 - is_caught.mean())) if len(indices) else 0.0
        checks[perturbation] = FlipChecks(indices, is_caught, missed_fraction)
    return checks


def check_flipped_cases(
    cases: Cases, flips: Mapping[Perturbation, FloatArray], seed: int, progress: Progress
) -> dict[Perturbation, FlipChecks]:
    """Check a sample of each perturbation's flipped cases.

    `flips` has for each case 1 if a decision flips, 0 if none does, and NaN if the perturbation does not apply. The
    samples of the largest missed fractions are enlarged, until the leading perturbations all have a large sample.
    """
    checks = _check_samples(cases, flips, _INITIAL_SAMPLE_SIZE, seed, progress)
    enlarged: set[Perturbation] = set()
    while True:
        ranking = sorted(checks, key=lambda item: (-checks[item].missed_fraction, -np.nansum(flips[item])))
        pending = {item: flips[item] for item in ranking[:_LEADING_COUNT] if item not in enlarged}
        if not pending:
            return checks
        checks |= _check_samples(cases, pending, _LEADING_SAMPLE_SIZE, seed, lambda _, task: progress(1, task))
        enlarged.update(pending)
