"""The hypothesis tests behind a calibration verdict, and the rule that turns them into an outcome."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ecgcore.calibration.intervals import IntervalResult
from ecgcore.calibration.score_tests import estimate_power, run_ratio_test, run_slope_test, run_temperature_test
from ecgcore.core.array_types import IntArray
from ecgcore.io.predictions import Split
from ecgcore.stats.targets import LabeledProbabilities

# Conventional. The tests of one verdict share the false-alarm rate equally (Bonferroni).
FALSE_ALARM_RATE = 0.05
MIN_POWER = 0.8
# Empirical: fewer patients do not determine the correlation between a patient's rows.
MIN_PATIENT_COUNT = 10


class Outcome(StrEnum):
    """The result of the tests of calibration."""

    MISCALIBRATED = "miscalibrated"
    INCONCLUSIVE = "inconclusive"
    NONE_SHOWN = "no miscalibration shown"


@dataclass(frozen=True)
class Evidence:
    """The tests of one sample.

    Attributes
    ----------
    p_values : dict of str to float
        Of ``ece`` (the primary metric), ``slope``, ``observed_expected`` and, with validation rows, ``temperature``.
    z_scores : dict of str to float
        Of the same tests, without ``ece``.
    level : float
        A test rejects calibration if its p-value is below this.
    power : float
        The estimated probability that the test rows would show the stated fault that is hardest to detect.
    row_count, patient_count, val_row_count : int
    """

    p_values: dict[str, float]
    z_scores: dict[str, float]
    level: float
    power: float
    row_count: int
    patient_count: int
    val_row_count: int

    @property
    def rejected_tests(self) -> list[str]:
        """The tests that reject calibration. With too few patients, none is valid."""
        if self.patient_count < MIN_PATIENT_COUNT:
            return []
        return [name for name, p_value in self.p_values.items() if p_value < self.level]

    @property
    def outcome(self) -> Outcome:
        """Miscalibrated if a test rejects, and otherwise inconclusive unless the sample could have shown a fault."""
        if self.rejected_tests:
            return Outcome.MISCALIBRATED
        if self.patient_count < MIN_PATIENT_COUNT or self.power < MIN_POWER:
            return Outcome.INCONCLUSIVE
        return Outcome.NONE_SHOWN

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name."""
        return dict(vars(self))


def collect_evidence(
    labeled: LabeledProbabilities,
    group_indices: IntArray,
    intervals: IntervalResult,
    *,
    val: Split | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> Evidence:
    """Test the ECE, slope and observed / expected ratio of `labeled`, and the temperature of `val`."""
    test_row_tests = {
        "slope": run_slope_test(labeled, group_indices),
        "observed_expected": run_ratio_test(labeled, group_indices),
    }
    tests = dict(test_row_tests)
    if val:
        tests["temperature"] = run_temperature_test(val.outcomes, val.patients)
    p_values = {"ece": intervals.p_value}
    p_values |= {name: test.p_value for name, test in tests.items()}
    level = false_alarm_rate / len(p_values)
    return Evidence(
        p_values=p_values,
        z_scores={name: test.z_score for name, test in tests.items()},
        level=level,
        power=estimate_power(labeled, list(test_row_tests.values()), level),
        row_count=len(group_indices),
        patient_count=int(group_indices.max()) + 1,
        val_row_count=len(val.logits) if val else 0,
    )
