"""The classes that cause a score test over several classes to reject."""

import math
from dataclasses import dataclass

from ecgcore.calibration.diagnostics import Diagnostics
from ecgcore.calibration.evidence import Evidence
from ecgcore.calibration.score_tests import run_ratio_test, run_slope_test
from ecgcore.core.array_types import IntArray
from ecgcore.stats.targets import LabeledProbabilities

_MIN_EXPECTED_COUNT = 1e-12  # Avoids a division by 0.
_SCORE_TESTS = {"slope": run_slope_test, "observed_expected": run_ratio_test}


@dataclass(frozen=True)
class ClassFailure:
    """One class's part in a rejected test. `value` is NaN if the mean over classes omits the class."""

    test: str
    class_name: str
    value: float
    positive_count: int
    expected_count: float

    @property
    def is_omitted_from_mean(self) -> bool:
        """Whether the test includes the class and `Diagnostics.summary` does not."""
        return math.isnan(self.value)


def find_class_failures(
    labeled: LabeledProbabilities, group_indices: IntArray, evidence: Evidence, diagnostics: Diagnostics
) -> list[ClassFailure]:
    """Return, for each rejected score test, the classes that reject it alone, in ascending order of p-value."""
    class_indices = dict(zip(diagnostics.per_class.index, labeled.evaluated_class_indices, strict=True))
    failures = []
    for test in (name for name in evidence.rejected_tests if name in _SCORE_TESTS):
        p_values = {}
        for name, index in class_indices.items():
            labels = labeled.flags[:, [index]].astype(int)
            single_class = LabeledProbabilities("multilabel", labels, labeled.probs[:, [index]])
            p_values[name] = _SCORE_TESTS[test](single_class, group_indices).p_value
        failures += [
            ClassFailure(
                test,
                name,
                float(diagnostics.per_class.loc[name, test]),
                int(diagnostics.per_class.loc[name, "positives"]),
                max(float(labeled.probs[:, class_indices[name]].sum()), _MIN_EXPECTED_COUNT),
            )
            for name in sorted(p_values, key=p_values.__getitem__)
            if p_values[name] < evidence.level
        ]
    return failures
