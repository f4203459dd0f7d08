"""Bootstrap intervals of the calibration metrics, and their floors: the values of a calibrated model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ecgcore.calibration.binning import compute_std_inflation, simulate_sign_flip_ece, validate_bin_count
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.metric_table import CALIBRATION_METRICS, list_task_metrics
from ecgcore.calibration.metric_types import GroupSums, MetricData, NullModel, Resamples
from ecgcore.core.array_types import ArrayLike, FloatArray, IntArray
from ecgcore.stats.bootstrap import compute_percentile_interval, encode_groups, iter_bootstrap_weights
from ecgcore.stats.class_matching import ClassOptions
from ecgcore.stats.tails import estimate_upper_tail
from ecgcore.stats.targets import validate_predictions

DEFAULT_RESAMPLE_COUNT = 1000
_FLOOR_QUANTILE = 0.95  # A one-sided test at the 5% level.


@dataclass(frozen=True)
class BootstrapResult:
    """Metrics with their bootstrap draws. Results with the same seed and groups are paired, and can be subtracted."""

    values: dict[str, float]
    draws: dict[str, FloatArray]

    def __sub__(self, other: BootstrapResult) -> BootstrapResult:
        return BootstrapResult(
            {name: value - other.values[name] for name, value in self.values.items()},
            {name: draws - other.draws[name] for name, draws in self.draws.items()},
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a row per metric with its ``value`` and the 95% limits ``low`` and ``high``."""
        rows = {}
        for name, value in self.values.items():
            draws = self.draws[name]
            if CALIBRATION_METRICS[name].is_binned:
                # Resampling adds noise, which biases a binned error upward.
                draws = draws - np.median(draws) + value
            rows[name] = (value, *compute_percentile_interval(draws))
        return pd.DataFrame.from_dict(rows, "index", columns=["value", "low", "high"]).rename_axis("metric")


class IntervalResult(NamedTuple):
    """The table of `calibration_intervals`, its draws, and the one-sided p-value of the primary metric."""

    table: pd.DataFrame
    bootstrap: BootstrapResult
    p_value: float


def bootstrap_metrics(data: MetricData, group_indices: IntArray, *, n_resamples: int, seed: int) -> BootstrapResult:
    """Compute every metric of the task with its cluster-bootstrap draws. The draws are NaN if there is one group."""
    # A generic bootstrap recomputes a metric from the rows of each resample, and measured 9 times slower. These
    # metrics are functions of sums over groups, so a batch of resamples is one sparse matrix product.
    metrics = list_task_metrics(data.labeled.task)
    groups = GroupSums(data, group_indices)
    group_count = len(groups.sizes)
    batches: dict[str, list[FloatArray]] = {metric.name: [] for metric in metrics}
    for weights in iter_bootstrap_weights(group_count, n_resamples, seed):
        resamples = Resamples(groups, weights)
        for metric in metrics:
            batches[metric.name].append(metric.bootstrap(resamples))
    draws = {name: np.concatenate(metric_batches) for name, metric_batches in batches.items()}
    if group_count == 1:
        draws = {name: np.full_like(values, np.nan) for name, values in draws.items()}
    return BootstrapResult({metric.name: metric.compute(data) for metric in metrics}, draws)


def simulate_null_metrics(data: MetricData, group_indices: IntArray, *, seed: int) -> dict[str, FloatArray]:
    """Return each metric's null distribution: its values for a calibrated model with these confidences and groups."""
    std_inflation = compute_std_inflation(*data.labeled.confidences_and_outcomes, data.n_bins, group_indices)
    null = NullModel(data, std_inflation, np.random.default_rng(seed))
    return {metric.name: metric.null_distribution(null) for metric in list_task_metrics(data.labeled.task)}


def get_primary_metric(table: pd.DataFrame) -> str:
    """Return the name of the metric in `table` that the tables lead with and the verdict tests.

    The top-label ECE can be 0 for a miscalibrated risk, so a binary task uses the positive-class ECE.
    """
    return "positive_class_ece" if "positive_class_ece" in table.index else "ece"


def compute_ece_p_value(
    data: MetricData, group_indices: IntArray, value: float, null_draws: FloatArray, *, seed: int
) -> float:
    """Return the p-value of the primary metric, from its `null_draws` of `simulate_null_metrics`.

    If a group has several rows, those draws are too narrow in the tail. The p-value is then the larger of that with an
    uncentered design effect and that of a sign-flip test.
    """
    if group_indices.max() + 1 == len(group_indices):
        return estimate_upper_tail(value, null_draws)
    binned = data.positive_class_bins if data.labeled.task == "binary" else data.uniform_bins
    applied_inflation = compute_std_inflation(*data.labeled.confidences_and_outcomes, data.n_bins, group_indices)
    inflation = compute_std_inflation(binned.confidence, binned.outcomes, data.n_bins, group_indices, center=False)
    p_value = estimate_upper_tail(value, null_draws * max(inflation / applied_inflation, 1))
    residuals = binned.outcomes - binned.confidence
    rng = np.random.default_rng(seed)
    flipped_draws = simulate_sign_flip_ece(binned.bin_indices, residuals, data.n_bins, group_indices, rng)
    return max(p_value, estimate_upper_tail(value, flipped_draws))


def compute_interval_table(data: MetricData, group_indices: IntArray, *, n_resamples: int, seed: int) -> IntervalResult:
    """Bootstrap each metric, and compare it with its null distribution."""
    result = bootstrap_metrics(data, group_indices, n_resamples=n_resamples, seed=seed)
    null_draws = simulate_null_metrics(data, group_indices, seed=seed)
    table = result.to_frame().clip(lower=0)
    table["floor"] = [draws.mean() for draws in null_draws.values()]
    table["floor_high"] = [
        np.quantile(draws, _FLOOR_QUANTILE) if len(draws) > 1 else np.nan for draws in null_draws.values()
    ]
    metric = get_primary_metric(table)
    p_value = compute_ece_p_value(data, group_indices, result.values[metric], null_draws[metric], seed=seed)
    return IntervalResult(table, result, p_value)


def calibration_intervals(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    n_bins: int = DEFAULT_BIN_COUNT,
    seed: int = 0,
    task: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
) -> pd.DataFrame:
    """Compute each calibration metric with a 95% cluster-bootstrap interval.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities in [0, 1]. One column is the probability of the positive class.
    groups : array-like of shape (n_samples,), optional
        The unit of resampling, such as a patient ID. By default each row is its own group.
    n_resamples : int, default 1000
        Number of bootstrap resamples.
    n_bins : int, default 15
        Number of bins, from 1 to 1000.
    seed : int, default 0
        Seeds the resamples and the simulation of the floor.
    task, class_names, positive_label, label_base : optional
        The task, and how labels map to columns. See `resolve_task_shape`.

    Returns
    -------
    intervals : DataFrame
        A row per metric with ``value``, ``low``, ``high``, ``floor`` and ``floor_high``. The last two are the mean
        and the 95th percentile of the metric for a calibrated model with these confidences; ``floor_high`` is NaN for
        the Brier score and the log loss. The interval of a binned error shows its sampling variability and excludes 0
        even for a calibrated model, so compare ``value`` with ``floor_high``.

    Raises
    ------
    InputError
        If an argument is invalid, or the labels cannot be matched to the columns of `y_prob`.

    Examples
    --------
    >>> intervals = calibration_intervals([1, 0] * 50, [0.75, 0.25] * 50)
    >>> float(intervals.loc["ece", "value"])
    0.25
    >>> bool(intervals.loc["ece", "value"] > intervals.loc["ece", "floor_high"])
    True
    """
    labeled = validate_predictions(y_true, y_prob, task, ClassOptions(class_names, positive_label, label_base))
    group_indices = encode_groups(groups, len(labeled.probs))
    data = MetricData(labeled, validate_bin_count(n_bins))
    return compute_interval_table(data, group_indices, n_resamples=n_resamples, seed=seed).table
