"""The calibration verdict: the outcome of the tests, with the text that explains it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ecgcore.calibration.class_failures import ClassFailure
from ecgcore.calibration.diagnostics import Diagnostics
from ecgcore.calibration.evidence import FALSE_ALARM_RATE, MIN_PATIENT_COUNT, MIN_POWER, Evidence, Outcome
from ecgcore.calibration.score_tests import FAULT_LOGIT_FACTOR, FAULT_ODDS_RATIO
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.io.omissions import Omission, describe_omissions, is_pass_prevented
from ecgcore.stats.proportions import Interval

# Empirical: miscalibration is slight if the ECE exceeds the floor by less than this...
_MAX_SLIGHT_EXCESS = 0.02
# ...and the slope, the temperature and observed / expected are within [1 / ratio, ratio].
_MAX_SLIGHT_RATIO = 1.25
# Empirical: recalibration helps if it removes more than this fraction of the ECE's excess over the floor.
_MIN_IMPROVEMENT_FRACTION = 0.25
_MAX_QUOTED_CLASS_COUNT = 3  # Per test. The table by class has the others.
_RANDOM_AUROC = 0.5
_SKILL_TOLERANCE = 1e-9  # Allows for rounding errors where the exact skill is 0.
_TEST_LABELS = {
    "ece": "the ECE",
    "slope": "the slope",
    "observed_expected": "observed ÷ expected",
    "temperature": "the temperature",
}


@dataclass(frozen=True)
class Verdict:
    """The conclusion of a calibration review.

    Attributes
    ----------
    outcome : {"miscalibrated", "inconclusive", "no miscalibration shown"}
    headline, text : str
        The conclusion, and its evidence with the sample size and the classes that it omits.
    evidence : Evidence
        The p-values and the power.
    is_informative : bool
        False if neither the Brier skill nor the AUROC is significantly better than a constant prediction's.
    """

    outcome: Outcome
    headline: str
    text: str
    evidence: Evidence
    is_informative: bool = True

    @property
    def miscalibrated(self) -> bool:
        """Whether a test rejects calibration."""
        return self.outcome == Outcome.MISCALIBRATED

    @property
    def is_acceptable(self) -> bool:
        """Whether the model is informative, and shows no miscalibration on rows that could have shown one."""
        return self.is_informative and self.outcome == Outcome.NONE_SHOWN

    def to_dict(self) -> dict[str, bool | str]:
        """Return the ``verdict`` object of the JSON output."""
        return {"miscalibrated": self.miscalibrated, "headline": self.headline, "text": self.text}


def _join_test_labels(names: list[str]) -> str:
    *leading_labels, last_label = (_TEST_LABELS[name] for name in names)
    return f"{', '.join(leading_labels)} and {last_label}" if leading_labels else last_label


def _is_slight_ratio(ratio: float) -> bool:
    return 1 / _MAX_SLIGHT_RATIO <= ratio <= _MAX_SLIGHT_RATIO


def _describe_direction(evidence: Evidence) -> str:
    z_scores = {
        name: z_score for name, z_score in evidence.z_scores.items() if evidence.p_values[name] < FALSE_ALARM_RATE
    }
    findings = []
    if z_score := z_scores.get("slope", z_scores.get("temperature")):
        findings.append("underconfident" if z_score > 0 else "overconfident")
    if z_score := z_scores.get("observed_expected"):
        findings.append(f"predicting {'fewer' if z_score > 0 else 'more'} positives than occur")
    return f"; on average it is {' and '.join(findings)}" if findings else ""


def _is_slight(ece: pd.Series, ratios: Mapping[str, Interval], evidence: Evidence) -> bool:
    # With rare classes the ECE is small even if every risk is wrong by a factor of 2, so the ratios are checked too.
    rejected_ratios = [ratios[name].value for name in evidence.rejected_tests if name in ratios]
    return bool(ece["value"] - ece["floor"] < _MAX_SLIGHT_EXCESS and all(map(_is_slight_ratio, rejected_ratios)))


def _list_suspect_ratios(ratios: Mapping[str, Interval]) -> list[str]:
    """Return the ratios whose 95% interval excludes 1 and includes more than a slight miscalibration."""
    return [
        name
        for name, (_, low, high) in ratios.items()
        if (low > 1 or high < 1) and not (_is_slight_ratio(low) and _is_slight_ratio(high))
    ]


def _decide_outcome(evidence: Evidence, ratios: Mapping[str, Interval], task: str) -> tuple[Outcome, str]:
    """Return the outcome, and a sentence with its reason."""
    if evidence.outcome == Outcome.MISCALIBRATED:
        tests = _join_test_labels(evidence.rejected_tests)
        return evidence.outcome, f"The model fails the test of {tests}{_describe_direction(evidence)}."
    if evidence.patient_count < MIN_PATIENT_COUNT:
        reason = f"The tests need {MIN_PATIENT_COUNT} independent patients or rows; got {evidence.patient_count}."
        return evidence.outcome, reason
    faults = f"logits that are wrong by a factor of {FAULT_LOGIT_FACTOR:g}"
    if task != "multiclass":
        faults += f", or odds by a factor of {FAULT_ODDS_RATIO:g}"
    power = f"{math.floor(100 * evidence.power)}% power to detect {faults}"
    if evidence.outcome == Outcome.INCONCLUSIVE:
        return evidence.outcome, f"These rows have only {power}; a pass needs {MIN_POWER:.0%}."
    test_count = len(evidence.p_values)
    if suspects := _list_suspect_ratios(ratios):
        reason = f"The 95% interval of {_join_test_labels(suspects)} excludes 1, which is within chance for"
        return Outcome.INCONCLUSIVE, f"{reason} {test_count} tests but does not allow a pass."
    return evidence.outcome, f"The model passes all {test_count} tests, with {power}."


def _describe_class_failure(failure: ClassFailure) -> str:
    if failure.test == "observed_expected":
        ratio = get_metric_info(failure.test).format(failure.positive_count / failure.expected_count)
        counts = f"{failure.positive_count:,} positives, {failure.expected_count:,.1f} expected"
        return f"{_TEST_LABELS[failure.test]} {ratio}, class {failure.class_name} ({counts})"
    slope = "undefined" if failure.is_omitted_from_mean else get_metric_info(failure.test).format(failure.value)
    return f"slope {slope}, class {failure.class_name} ({failure.positive_count:,} positives)"


def _describe_estimates(
    ece: pd.Series,
    ece_scope: str,
    ratios: Mapping[str, Interval],
    diagnostics: Diagnostics,
    evidence: Evidence,
    failures: Sequence[ClassFailure],
) -> str:
    estimates = [f"ECE {ece['value']:.3f} ({ece_scope}), where a calibrated model would score {ece['floor']:.3f}"]
    for name, label in (("slope", "slope"), ("observed_expected", _TEST_LABELS["observed_expected"])):
        is_relevant = name == "slope" or name in evidence.rejected_tests
        test_failures = [failure for failure in failures if failure.test == name]
        is_mean_incomplete = any(failure.is_omitted_from_mean for failure in test_failures)
        if is_relevant and math.isfinite(ratios[name].value) and not is_mean_incomplete:
            estimates.append(f"{label} {format_with_interval(name, *ratios[name])}, {diagnostics.describe_scope(name)}")
        if is_mean_incomplete or len(diagnostics.per_class) > 1:
            estimates += map(_describe_class_failure, test_failures[:_MAX_QUOTED_CLASS_COUNT])
            if (unquoted_count := len(test_failures) - _MAX_QUOTED_CLASS_COUNT) > 0:
                estimates[-1] += f", and {unquoted_count} more failing class(es)"
    text = f"On {evidence.row_count:,} test rows: {'; '.join(estimates)}."
    if "temperature" in ratios:
        temperature = format_with_interval("temperature", *ratios["temperature"])
        text += f" On {evidence.val_row_count:,} validation rows: temperature {temperature}."
    return text


def _is_uninformative(summary: pd.DataFrame) -> bool:
    lower_limits = summary["low"]
    return bool(lower_limits["brier_skill"] <= _SKILL_TOLERANCE and not lower_limits["auroc"] > _RANDOM_AUROC)


def _describe_ece_change(before: pd.Series, after: pd.Series, change: pd.Series, is_above_floor: bool) -> str:
    value = f"{after['value']:.3f}"
    if change["low"] > 0:
        return f"raises the ECE to {value}"
    if is_above_floor and after["value"] <= after["floor_high"]:
        return f"brings the ECE to {value}, within chance of the floor"
    excess = before["value"] - before["floor"]
    if change["high"] < 0 and -change["value"] > _MIN_IMPROVEMENT_FRACTION * excess:
        return f"lowers the ECE to {value}, still above the floor" if is_above_floor else f"lowers the ECE to {value}"
    return f"barely changes the ECE ({value})"


def describe_recalibration(
    verdict: Verdict, method_label: str, before: pd.Series, after: pd.Series, change: pd.Series
) -> str:
    """Describe what a recalibration does to the primary metric, from that metric's row of each table."""
    is_above_floor = "ece" in verdict.evidence.rejected_tests
    return f"{method_label} {_describe_ece_change(before, after, change, is_above_floor)}."


def build_verdict(
    evidence: Evidence,
    diagnostics: Diagnostics,
    ece: pd.Series,
    *,
    ece_scope: str,
    task: str,
    temperature: Interval | None = None,
    failures: Sequence[ClassFailure] = (),
    omissions: Sequence[Omission] = (),
) -> Verdict:
    """Build the verdict from the tests, the intervals, and `ece`, the primary metric's row of the interval table."""
    ratios = {name: Interval(*diagnostics.summary.loc[name]) for name in ("slope", "observed_expected")}
    if temperature:
        ratios["temperature"] = temperature
    outcome, reason = _decide_outcome(evidence, ratios, task)
    if outcome == Outcome.NONE_SHOWN and is_pass_prevented(omissions):
        outcome = Outcome.INCONCLUSIVE
        reason = "No test rejects, but the tests do not cover all the rows given."
    headline = outcome.capitalize()
    are_means_complete = not any(failure.is_omitted_from_mean for failure in failures)
    if outcome == Outcome.MISCALIBRATED and are_means_complete and _is_slight(ece, ratios, evidence):
        headline = "Slightly miscalibrated"
    sentences = [
        reason,
        *describe_omissions(omissions),
        _describe_estimates(ece, ece_scope, ratios, diagnostics, evidence, failures),
    ]
    if rare_classes := diagnostics.describe_rare_classes():
        sentences.append(rare_classes)
    # A sample that is too small for a verdict cannot show a lack of skill either.
    is_informative = evidence.outcome == Outcome.INCONCLUSIVE or not _is_uninformative(diagnostics.summary)
    if not is_informative:
        headline += ", and uninformative"
        sentences.append("It does no better than always predicting the prevalence.")
    return Verdict(outcome, headline, " ".join(sentences), evidence, is_informative)
