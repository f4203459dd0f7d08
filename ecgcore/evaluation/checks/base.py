"""The result of one check, and the verdict of each aspect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np

# The probability that a correct set fails any diagnosis of one check. An aspect has many checks, and all of them
# together must stay below 5%.
FAMILY_ERROR_RATE = 0.01


class Aspect(StrEnum):
    """A property of a generated set that receives one verdict."""

    FIDELITY = "fidelity"
    DIVERSITY = "diversity"
    PHYSIOLOGY = "physiology"
    ADHERENCE = "adherence"
    PRIVACY = "privacy"
    UTILITY = "utility"


class Verdict(StrEnum):
    """The outcome of one check, or of all checks of an aspect."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    NOT_MEASURED = "not measured"


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """One metric of a generated set. The field names are the JSON keys, and a number that does not apply is NaN.

    Attributes
    ----------
    aspect : Aspect
    metric : str
    value : float
    passed : bool or None
        None if the value does not contribute to the verdict.
    space : str
        The feature space, or empty for a metric that has none.
    low, high : float
        The 95% interval of `value`.
    real, real_low, real_high : float
        The same metric for real against real, and its 95% interval.
    limit : float
        The worst value that passes.
    is_conclusive : bool
        False if the sample could not have shown a failure, or if the check did not cover every ECG.
    n : int
        The number of generated ECGs that `value` is computed from; 0 if it is not recorded.
    diagnosis : str
        The class that the result is for, or empty for the whole set.
    reason : str
        Why the check is not conclusive.
    """

    aspect: Aspect
    metric: str
    value: float
    passed: bool | None
    space: str = ""
    low: float = np.nan
    high: float = np.nan
    real: float = np.nan
    real_low: float = np.nan
    real_high: float = np.nan
    limit: float = np.nan
    is_conclusive: bool = True
    n: int = 0
    diagnosis: str = ""
    reason: str = ""

    def mark_inconclusive(self, reason: str) -> Self:
        """Return a copy that is not conclusive, because of `reason`."""
        return replace(self, is_conclusive=False, reason=reason)

    @property
    def verdict(self) -> Verdict:
        """The outcome of this check. A failure stands even if the check is not conclusive."""
        if self.passed is None:
            return Verdict.NOT_MEASURED
        if not self.passed:
            return Verdict.FAIL
        return Verdict.PASS if self.is_conclusive else Verdict.INCONCLUSIVE

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Build a result from its JSON object, in which null stands for NaN in every field except `passed`."""
        fields = {key: value for key, value in content.items() if value is not None}
        return cls(**{"value": np.nan, "passed": None, **fields, "aspect": Aspect(content["aspect"])})


def compute_verdicts(checks: Sequence[CheckResult]) -> dict[Aspect, Verdict]:
    """Return the verdict of each aspect: the first of fail, inconclusive and pass that one of its checks has.

    A check that is neither measured nor conclusive left out part of the input, so its aspect does not pass.
    """
    precedence = [Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS, Verdict.NOT_MEASURED]
    verdicts = {}
    for aspect in Aspect:
        aspect_checks = [check for check in checks if check.aspect == aspect]
        verdict = min((check.verdict for check in aspect_checks), key=precedence.index, default=Verdict.NOT_MEASURED)
        is_partial = verdict == Verdict.PASS and not all(check.is_conclusive for check in aspect_checks)
        verdicts[aspect] = Verdict.INCONCLUSIVE if is_partial else verdict
    return verdicts
