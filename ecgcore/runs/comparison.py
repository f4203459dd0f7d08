"""Paired comparison of two models on the same rows."""

import numpy as np
import pandas as pd

from ecgcore.calibration.binning import validate_bin_count
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.evaluator import compute_classification_scores
from ecgcore.calibration.intervals import bootstrap_metrics
from ecgcore.calibration.metric_types import MetricData
from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.errors import InputError
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.io.predictions import Predictions
from ecgcore.stats.bootstrap import compute_percentile_interval, iter_bootstrap_weights
from ecgcore.stats.classification_metrics import predict_indicators
from ecgcore.stats.targets import LabeledProbabilities

_COMPARED_SCORES = ("auroc", "f1")


def _is_same_test_split(first: Predictions, second: Predictions) -> bool:
    first_records = first.test.rows.get("record", pd.Series())
    second_records = second.test.rows.get("record", pd.Series())
    return (
        first.classes == second.classes
        and first_records.equals(second_records)
        and np.array_equal(first.test.outcomes.labels, second.test.outcomes.labels)
    )


def _bootstrap_scores(
    labeled: LabeledProbabilities, group_indices: IntArray, n_resamples: int
) -> tuple[dict[str, float], dict[str, FloatArray]]:
    """Return the values of `_COMPARED_SCORES`, and their draws. The seed is fixed, so two calls are paired."""
    predicted = predict_indicators(labeled)
    scores = compute_classification_scores(labeled, predicted)
    batches = [
        compute_classification_scores(labeled, predicted, weights[group_indices])
        for weights in iter_bootstrap_weights(int(group_indices.max()) + 1, n_resamples, 0)
    ]
    values = {name: float(scores[name][0]) for name in _COMPARED_SCORES}
    draws = {name: np.concatenate([batch[name] for batch in batches]) for name in _COMPARED_SCORES}
    return values, draws


def compare_models(
    first: Predictions, second: Predictions, *, n_bins: int = DEFAULT_BIN_COUNT, n_resamples: int = 500
) -> pd.DataFrame:
    """Compare two models by a paired bootstrap over patients.

    Returns
    -------
    table : DataFrame
        A row per metric with ``first``, ``second``, and the ``difference`` second - first with its 95% limits ``low``
        and ``high``.

    Raises
    ------
    InputError
        If the test splits differ in their classes, records or labels.
    """
    if not _is_same_test_split(first, second):
        raise InputError("A paired comparison needs both models' predictions for the same test rows and classes.")
    n_bins = validate_bin_count(n_bins)
    group_indices = first.test.patients
    first_result, second_result = (
        bootstrap_metrics(MetricData(predictions.test.outcomes, n_bins), group_indices, n_resamples=n_resamples, seed=0)
        for predictions in (first, second)
    )
    table = (second_result - first_result).to_frame().rename(columns={"value": "difference"})
    table.insert(0, "first", pd.Series(first_result.values))
    table.insert(1, "second", pd.Series(second_result.values))

    first_values, first_draws = _bootstrap_scores(first.test.outcomes, group_indices, n_resamples)
    second_values, second_draws = _bootstrap_scores(second.test.outcomes, group_indices, n_resamples)
    for name in _COMPARED_SCORES:
        low, high = compute_percentile_interval(second_draws[name] - first_draws[name])
        table.loc[name] = (first_values[name], second_values[name], second_values[name] - first_values[name], low, high)
    return table


def _describe_better_model(name: str, row: pd.Series) -> str:
    is_significant = row["low"] > 0 or row["high"] < 0
    if not is_significant:
        return "inconclusive"
    get_sort_key = get_metric_info(name).get_sort_key
    return "first" if get_sort_key(row["first"]) <= get_sort_key(row["second"]) else "second"


def format_comparison_table(table: pd.DataFrame) -> pd.DataFrame:
    """Format the result of `compare_models` as text, and name the better model where the interval excludes 0."""
    rows = {}
    for name, row in table.iterrows():
        info = get_metric_info(name)
        rows[info.label] = {
            "First": info.format(row["first"]),
            "Second": info.format(row["second"]),
            "Second less first": format_with_interval(name, row["difference"], row["low"], row["high"]),
            "Better": _describe_better_model(name, row),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("Metric")
