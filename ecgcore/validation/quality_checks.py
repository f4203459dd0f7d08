"""Cached results of `assess_quality` on clean and perturbed cases."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.cache import open_cached_arrays
from ecgcore.core.progress import Progress
from ecgcore.core.recording import Recording
from ecgcore.quality.assessment import assess_quality
from ecgcore.quality.window_scores import MIN_ACCEPTABLE_SCORE
from ecgcore.runs.cases import Cases
from ecgcore.signal.electrode_swaps import REVERSALS
from ecgcore.signal.perturbation_kinds import Perturbation
from ecgcore.signal.perturbations import create_perturber

_NO_REVERSAL = -1
# The columns of a cached array: the case's index, its score, and the index of its reversal in `REVERSALS`.
_NO_ROWS = np.empty((0, 3))


@dataclass(frozen=True, eq=False)
class QualityChecks:
    """The quality score of some cases, and the index in `REVERSALS` of the swap that was named, or -1."""

    scores: FloatArray
    reversal_indices: IntArray

    @property
    def is_acceptable(self) -> BoolArray:
        """Whether each case is acceptable."""
        return self.scores >= MIN_ACCEPTABLE_SCORE

    def take(self, indices: IntArray) -> QualityChecks:
        """Return the checks at `indices`."""
        return QualityChecks(self.scores[indices], self.reversal_indices[indices])

    def find_new_warnings(self, clean: QualityChecks) -> BoolArray:
        """Return which cases are newly unacceptable, or have a reversal that `clean` does not name."""
        is_new_reversal = (self.reversal_indices != _NO_REVERSAL) & (self.reversal_indices != clean.reversal_indices)
        return np.asarray(is_new_reversal | (clean.is_acceptable & ~self.is_acceptable))


def shuffle_case_indices(cases: Cases, seed: int) -> IntArray:
    """Return the order in which cases enter a sample. Samples that share it overlap, and so share cached checks."""
    return np.random.default_rng(seed).permutation(len(cases.rows))


def _assess_signal(signal: FloatArray, recording: Recording) -> tuple[float, int]:
    quality = assess_quality(signal, recording.fs, recording.lead_names)
    reversal = quality.electrode_reversal
    return quality.score, _NO_REVERSAL if reversal is None else REVERSALS.index(reversal)


def run_quality_checks(
    cases: Cases, requests: Mapping[Perturbation | None, IntArray], seed: int, progress: Progress
) -> dict[Perturbation | None, QualityChecks]:
    """Assess the cases whose indices `requests` has for each perturbation. The key None is the clean ECG.

    Each case is read once. The results do not depend on a model, and are cached by case and perturbation.
    """
    with open_cached_arrays(("quality checks", cases.key, seed)) as arrays:
        pending: dict[int, list[Perturbation | None]] = {}
        for perturbation, indices in requests.items():
            for index in np.setdiff1d(indices, arrays.get(repr(perturbation), _NO_ROWS)[:, 0]):
                pending.setdefault(int(index), []).append(perturbation)
        pending_indices = np.array(sorted(pending), int)
        recordings = cases.take(pending_indices).iter_recordings() if pending else ()
        for done_count, (index, recording) in enumerate(zip(pending_indices, recordings, strict=True)):
            progress(done_count / len(pending), "Checking signal quality")
            perturber = create_perturber([recording], seed)
            for perturbation in pending[index]:
                signal = recording.signal if perturbation is None else perturber.apply(perturbation)[0]
                row = (index, *_assess_signal(signal, recording))
                arrays[repr(perturbation)] = np.vstack([arrays.get(repr(perturbation), _NO_ROWS), row])

    checks = {}
    for perturbation, indices in requests.items():
        rows = arrays.get(repr(perturbation), _NO_ROWS)
        rows = rows[rows[:, 0].argsort()]
        rows = rows[np.searchsorted(rows[:, 0], indices)]
        checks[perturbation] = QualityChecks(rows[:, 1], rows[:, 2].astype(int))
    return checks
