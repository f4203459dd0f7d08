"""The verdict of a reading study, and the size that it needs."""

from collections.abc import Collection
from enum import StrEnum
from itertools import product

from ecgcore.stats.proportions import Interval
from ecgcore.study.accuracy import ALPHA, AccuracyEstimate

GUESSING_ACCURACY = 0.5
"""The expected balanced accuracy of a reader who cannot tell the kinds apart, whatever their preferred answer."""
DETECTABLE_ACCURACY = 0.7
"""The accuracy that a study must be able to tell from guessing. Part of the study protocol."""
MIN_EFFECTIVE_SIZE = 54
"""From this many independent answers on, the exact binomial test has a power of 80% at `DETECTABLE_ACCURACY`."""
MAX_ECG_COUNT = 400
"""The size of the largest study that the page creates."""
# The grid on which the required size is searched.
_ECG_COUNT_STEP = 10
_MAX_ADDED_READER_COUNT = 100


class StudyOutcome(StrEnum):
    """The headline of a study's verdict."""

    TOLD_APART = "The two kinds are told apart"
    NOT_TOLD_APART = "Not shown to differ from guessing"
    INCONCLUSIVE = "The study is inconclusive"


def _excludes_guessing(interval: Interval) -> bool:
    return interval.low > GUESSING_ACCURACY or interval.high < GUESSING_ACCURACY


def _has_enough_power(estimate: AccuracyEstimate) -> bool:
    return round(estimate.effective_size) >= MIN_EFFECTIVE_SIZE


def find_required_size(estimate: AccuracyEstimate) -> tuple[int, int]:
    """Return the ECG and reader counts that reach `MIN_EFFECTIVE_SIZE`. Readers are added only if ECGs do not."""
    if estimate.reader_count == 0:
        return MIN_EFFECTIVE_SIZE, 1
    first_ecg_count = (estimate.ecg_count // _ECG_COUNT_STEP + 1) * _ECG_COUNT_STEP
    ecg_counts = range(first_ecg_count, MAX_ECG_COUNT + 1, _ECG_COUNT_STEP) or [estimate.ecg_count]
    reader_counts = range(estimate.reader_count, estimate.reader_count + _MAX_ADDED_READER_COUNT + 1)
    for reader_count, ecg_count in product(reader_counts, ecg_counts):
        if _has_enough_power(estimate.extrapolate_design(ecg_count, reader_count)):
            break
    return ecg_count, reader_count


def format_count(number: int, noun: str) -> str:
    """Format `number` with `noun`, in the plural unless it is 1."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def decide_outcome(
    overall: AccuracyEstimate, by_reader: Collection[AccuracyEstimate], unscored_ecg_count: int
) -> tuple[StudyOutcome, list[str]]:
    """Return the outcome, and sentences with its reasons. `unscored_ecg_count` ECGs have no answer in `overall`."""
    if _excludes_guessing(overall.compute_interval()):
        is_reversed = overall.value < GUESSING_ACCURACY
        return StudyOutcome.TOLD_APART, ["The readers mistake each kind for the other."] if is_reversed else []
    reasons = []
    if not _has_enough_power(overall):
        ecg_count, reader_count = find_required_size(overall)
        reasons.append(
            f"The study is too small to tell an accuracy of {DETECTABLE_ACCURACY:.0%} from guessing, which needs "
            f"about {ecg_count:,} ECGs with {format_count(reader_count, 'reader')}."
        )
    bonferroni_alpha = ALPHA / len(by_reader)
    if distinguishing_count := sum(_excludes_guessing(one.compute_interval(bonferroni_alpha)) for one in by_reader):
        reasons.append(
            f"The accuracy of {distinguishing_count} of {len(by_reader)} readers differs from guessing, but the mean "
            "of readers in general is not shown to."
        )
    if unscored_ecg_count:
        reasons.append("The answers do not cover every ECG.")
    return StudyOutcome.INCONCLUSIVE if reasons else StudyOutcome.NOT_TOLD_APART, reasons
