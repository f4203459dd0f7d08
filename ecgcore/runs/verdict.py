"""The verdict on which model is better, from the variation between seeds."""

import math
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
import scipy

from ecgcore.core.errors import format_item_list
from ecgcore.core.metric_registry import format_with_interval, get_metric_info, get_metric_range

_FALSE_ALARM_RATE = 0.05  # Conventional. All pairs of models share it, since the data selects the leading model.
MIN_SEED_COUNT = 3  # With two seeds, the variance of a difference has one degree of freedom.
# A convention of this package: a smaller difference in a bounded metric, such as the AUROC, does not matter.
EQUIVALENCE_MARGIN = 0.01
_ROUNDING_ERROR = 1e-12
# The columns that identify a run's test set, from the coarsest, and what a difference in each means.
_TEST_SET_DIFFERENCES = {
    "test_set": "other test rows",
    "test_record_digest": "other test records",
    "test_label_digest": "other test labels",
}


class RunOutcome(StrEnum):
    """How the leading model compares with the others."""

    BETTER = "better"
    EQUIVALENT = "equivalent"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class SeedComparison:
    """The leading model against one other.

    Attributes
    ----------
    model : str
        The other model.
    outcome : {"better", "equivalent", "inconclusive"}
    difference, low, high : float
        The leading model's mean minus the other's, with limits that hold at 95% over all pairs of models. If the
        metric has a target, as the temperature has, it is the difference in the distance from the target.
    is_paired : bool
        Whether both models have the same seeds. Otherwise the interval is Welch's, so that it uses every run.
    """

    model: str
    outcome: RunOutcome
    difference: float
    low: float
    high: float
    is_paired: bool


@dataclass(frozen=True)
class RunVerdict:
    """The conclusion on the models of one corpus.

    Attributes
    ----------
    outcome : {"better", "equivalent", "inconclusive"}
        The first two need that outcome against every other model.
    headline, text : str
        The conclusion, and its evidence with the omitted models.
    metric : str
    leading_model : str or None
        The compared model with the best mean.
    comparisons : tuple of SeedComparison
    omitted_models : dict of str to str
        The reason that each model is not compared.
    """

    outcome: RunOutcome
    headline: str
    text: str
    metric: str
    leading_model: str | None
    comparisons: tuple[SeedComparison, ...]
    omitted_models: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name."""
        return asdict(self)


def _estimate_difference(first: pd.Series, second: pd.Series, level: float) -> tuple[float, float, bool]:
    """Return the difference of the means of two series by seed, its margin of error, and whether it is paired."""
    is_paired = not first.index.hasnans and set(first.index) == set(second.index)
    samples = [first - second.reindex(first.index)] if is_paired else [first, second]
    variances = np.array([sample.var() / len(sample) for sample in samples])
    difference = float(first.mean() - second.mean())
    if variances.sum() < _ROUNDING_ERROR**2:
        return difference, 0.0, is_paired
    # Welch-Satterthwaite, which gives n - 1 for one sample.
    degrees_of_freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(sample) - 1 for sample in samples])
    margin = scipy.special.stdtrit(degrees_of_freedom, 1 - level / 2) * np.sqrt(variances.sum())
    return difference, float(margin), is_paired


def _compare_with_leader(model: str, leading: pd.Series, other: pd.Series, metric: str, level: float) -> SeedComparison:
    difference, margin, is_paired = _estimate_difference(leading, other, level)
    min_value, max_value = get_metric_range(metric)
    max_difference = max_value - min_value
    outcome = RunOutcome.INCONCLUSIVE
    if abs(difference) > margin + _ROUNDING_ERROR:
        outcome = RunOutcome.BETTER
    elif math.isfinite(max_difference) and abs(difference) + margin < EQUIVALENCE_MARGIN:
        outcome = RunOutcome.EQUIVALENT
    low = max(difference - margin, -max_difference)
    high = min(difference + margin, max_difference)
    return SeedComparison(model, outcome, difference, low, high, is_paired)


def _find_test_set_difference(first: pd.DataFrame, second: pd.DataFrame) -> str | None:
    """Name what differs between the test sets of two models' runs, over all seeds or within one seed."""
    pairs = first.dropna(subset="seed").merge(second.dropna(subset="seed"), on="seed")
    for column, difference in _TEST_SET_DIFFERENCES.items():
        if column in first and (
            set(first[column]) != set(second[column]) or (pairs[f"{column}_x"] != pairs[f"{column}_y"]).any()
        ):
            return difference
    return None


def _select_models(runs: pd.DataFrame, metric: str) -> tuple[dict[str, pd.Series], dict[str, str]]:
    """Return the values by seed of each comparable model, best first, and the reason for omitting each other model."""
    info = get_metric_info(metric)
    values = {}
    omitted_models = {}
    for model, model_runs in runs.groupby("model"):
        seed_values = model_runs.set_index("seed")[metric].astype(float)
        if not np.isfinite(seed_values).all():
            omitted_models[model] = f"{info.label} is undefined in a run"
        elif len(seed_values) < MIN_SEED_COUNT:
            omitted_models[model] = f"{len(seed_values)} of the {MIN_SEED_COUNT} seeds needed"
        else:
            values[model] = seed_values.map(info.get_sort_key) if info.better.isdigit() else seed_values
    models = sorted(values, key=lambda model: values[model].mean(), reverse=info.better == "higher")
    for model in models[1:]:
        if difference := _find_test_set_difference(runs[runs["model"] == models[0]], runs[runs["model"] == model]):
            omitted_models[model] = f"{difference} than {models[0]}"
    return {model: values[model] for model in models if model not in omitted_models}, omitted_models


def _describe_comparison(comparison: SeedComparison, values: dict[str, pd.Series], metric: str) -> str:
    leading_model = next(iter(values))
    interval = format_with_interval(metric, comparison.difference, comparison.low, comparison.high)
    seed_count = len(values[leading_model])
    seeds = f"{seed_count} paired seeds"
    if not comparison.is_paired:
        seeds = f"{seed_count} and {len(values[comparison.model])} unpaired seeds"
    conclusion = {
        RunOutcome.BETTER: "which excludes 0",
        RunOutcome.EQUIVALENT: f"which is within ±{EQUIVALENCE_MARGIN:g}",
        RunOutcome.INCONCLUSIVE: "which more seeds must narrow",
    }[comparison.outcome]
    return f"{leading_model} minus {comparison.model} is {interval} over {seeds}, {conclusion}."


def describe_omitted_models(omitted_models: dict[str, str]) -> str:
    """Format `RunVerdict.omitted_models` as a sentence."""
    reasons = [f"{model} ({reason})" for model, reason in omitted_models.items()]
    return f"Not compared: {format_item_list(reasons, 8)}."


def judge_runs(runs: pd.DataFrame, metric: str) -> RunVerdict:
    """Compare the model with the best mean `metric` with each other one. `runs` are one corpus's, of `collect_runs`."""
    label = get_metric_info(metric).label
    values, omitted_models = _select_models(runs, metric)
    leading_model = next(iter(values), None)
    comparisons = []
    if leading_model is not None:
        level = _FALSE_ALARM_RATE / max(math.comb(len(values), 2), 1)
        comparisons = [
            _compare_with_leader(model, values[leading_model], seed_values, metric, level)
            for model, seed_values in values.items()
            if model != leading_model
        ]
    outcomes = {comparison.outcome for comparison in comparisons}
    outcome = outcomes.pop() if len(outcomes) == 1 and not omitted_models else RunOutcome.INCONCLUSIVE
    headline = {
        RunOutcome.BETTER: f"{leading_model} has the better {label}",
        RunOutcome.EQUIVALENT: f"No model differs from {leading_model} by {EQUIVALENCE_MARGIN:g} in {label}",
        RunOutcome.INCONCLUSIVE: f"Inconclusive on {label}",
    }[outcome]
    sentences = [_describe_comparison(comparison, values, metric) for comparison in comparisons]
    if comparisons:
        sentences.append("This covers the variation between seeds, not that between test sets.")
        if "test_label_digest" in runs and (runs["test_label_digest"] == "").any():
            sentences.append("Runs without logits.npz are assumed to have the same test records and labels.")
    if omitted_models:
        sentences.append(describe_omitted_models(omitted_models))
    return RunVerdict(outcome, headline, " ".join(sentences), metric, leading_model, tuple(comparisons), omitted_models)
