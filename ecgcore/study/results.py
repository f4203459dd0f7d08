"""The statistics of a reading study."""

from dataclasses import dataclass

import pandas as pd

from ecgcore.core.numeric import divide_or_nan
from ecgcore.study.accuracy import AccuracyEstimate, estimate_accuracy, has_both_kinds
from ecgcore.study.verdict import StudyOutcome, decide_outcome, format_count


@dataclass(frozen=True)
class StudyResults:
    """How well readers tell generated ECGs from real ones.

    Attributes
    ----------
    readers : DataFrame
        Per reader, the ``answers`` count, the ``accuracy``, the ``balanced_accuracy`` with its 95% interval (``low``,
        ``high``), and the ``sensitivity`` and ``specificity`` for generated ECGs. The last row covers all readers.
    agreement : float
        Fleiss's kappa over the ECGs with answers from at least two readers.
    misclassified : DataFrame
        The ECGs with a wrong answer, by descending fraction of wrong answers (``fooled``) and mean confidence.
    outcome : StudyOutcome
    summary : str
        The overall accuracy with its sample size, the reasons for `outcome`, and the answers that are left out.
    """

    readers: pd.DataFrame
    agreement: float
    misclassified: pd.DataFrame
    outcome: StudyOutcome
    summary: str

    @property
    def is_distinguishable(self) -> bool:
        """Whether the interval of the overall balanced accuracy excludes 0.5."""
        return self.outcome == StudyOutcome.TOLD_APART

    @property
    def verdict(self) -> tuple[str, str]:
        """A headline, and `summary`."""
        return self.outcome.value, self.summary


def _compute_reader_metrics(answers: pd.DataFrame, estimate: AccuracyEstimate) -> dict[str, float]:
    is_correct = answers["generated"] == answers["said_generated"]
    interval = estimate.compute_interval()
    return {
        "answers": len(is_correct),
        "accuracy": is_correct.mean(),
        "balanced_accuracy": interval.value,
        "low": interval.low,
        "high": interval.high,
        "sensitivity": is_correct[answers["generated"]].mean(),
        "specificity": is_correct[~answers["generated"]].mean(),
    }


def _describe_accuracy(answers: pd.DataFrame, estimate: AccuracyEstimate) -> str:
    accuracy = (answers["generated"] == answers["said_generated"]).mean()
    text = f"{accuracy:.0%} of {format_count(len(answers), 'answer')} are right."
    if estimate.reader_count == 0:
        return text
    value, low, high = estimate.compute_interval()
    scope = ", which applies to this reader only" if estimate.reader_count == 1 else ""
    return (
        f"{text} The balanced accuracy of {format_count(estimate.reader_count, 'reader')} on "
        f"{estimate.ecg_count:,} ECGs is {value:.0%}, with a 95% interval of {low:.0%} to {high:.0%}{scope}."
    )


def _describe_omissions(answers: pd.DataFrame, estimate: AccuracyEstimate, ecg_count: int) -> list[str]:
    sentences = []
    reader_count = answers["reader"].nunique()
    if missing_count := reader_count * ecg_count - len(answers):
        sentences.append(f"Missing answers: {missing_count:,} of {reader_count * ecg_count:,}.")
    if excluded_count := (~has_both_kinds(answers)).sum():
        sentences.append(
            f"The balanced accuracy leaves out {format_count(excluded_count, 'answer')} of "
            f"{format_count(reader_count - estimate.reader_count, 'reader')} who saw only one kind of ECG."
        )
    return sentences


def _compute_fleiss_kappa(answers: pd.DataFrame) -> float:
    votes = answers.groupby("number")["said_generated"].agg(["sum", "count"]).query("count > 1")
    generated_counts = votes["sum"].to_numpy(float)
    reader_counts = votes["count"].to_numpy(float)
    disagreements = 2 * generated_counts * (reader_counts - generated_counts) / (reader_counts * (reader_counts - 1))
    observed_disagreement = divide_or_nan(disagreements.sum(), len(votes))
    generated_fraction = divide_or_nan(generated_counts.sum(), reader_counts.sum())
    expected_disagreement = 2 * generated_fraction * (1 - generated_fraction)
    return float(1 - divide_or_nan(observed_disagreement, expected_disagreement))


def _rank_misclassified_items(answers: pd.DataFrame) -> pd.DataFrame:
    graded_answers = answers.assign(is_wrong=answers["generated"] != answers["said_generated"])
    items = graded_answers.groupby(["number", "name", "diagnosis", "generated"]).agg(
        fooled=("is_wrong", "mean"), readers=("is_wrong", "size"), confidence=("confidence", "mean")
    )
    return items.query("fooled > 0").sort_values(["fooled", "confidence"], ascending=False).reset_index()


def compute_study_results(answers: pd.DataFrame, ecg_count: int | None = None) -> StudyResults:
    """Compute the statistics of a study.

    Parameters
    ----------
    answers : DataFrame
        The nonempty table that `StudyStore.get_answers` returns.
    ecg_count : int, optional
        The size of the study. The default is the number of ECGs in `answers`.

    Returns
    -------
    results : StudyResults
    """
    ecg_count = ecg_count or answers["number"].nunique()
    tables = dict(list(answers.groupby("reader")))
    estimates = {reader: estimate_accuracy(table) for reader, table in tables.items()}
    rows = {reader: _compute_reader_metrics(table, estimates[reader]) for reader, table in tables.items()}
    overall = estimate_accuracy(answers)
    if len(rows) > 1:
        rows["All readers"] = _compute_reader_metrics(answers, overall)
    outcome, reasons = decide_outcome(overall, estimates.values(), ecg_count - overall.ecg_count)
    sentences = [_describe_accuracy(answers, overall), *reasons, *_describe_omissions(answers, overall, ecg_count)]
    return StudyResults(
        pd.DataFrame.from_dict(rows, "index").rename_axis("reader"),
        _compute_fleiss_kappa(answers),
        _rank_misclassified_items(answers),
        outcome,
        " ".join(sentences),
    )
