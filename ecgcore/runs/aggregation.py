"""The metrics of runs, and their means over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.evaluator import compute_classification_scores, compute_scaling_report
from ecgcore.calibration.recalibration import get_or_fit_recalibration
from ecgcore.core.errors import InputError, check_choice
from ecgcore.core.metric_registry import format_with_interval, get_metric_info, get_metric_range
from ecgcore.core.storage import PathLike, get_runs_directory, to_path
from ecgcore.io.predictions import Predictions
from ecgcore.io.table_export import escape_latex, format_booktabs_table
from ecgcore.runs.collection import collect_runs
from ecgcore.runs.verdict import RunVerdict, describe_omitted_models, judge_runs
from ecgcore.stats.bootstrap import compute_student_interval
from ecgcore.stats.classification_metrics import predict_indicators

DEFAULT_METRICS = ("auroc", "f1", "ece", "ece_temp", "brier")
_SYMMETRY_TOLERANCE = 1e-9  # An interval that is less symmetric was clipped, so ± would misstate it.


@dataclass(frozen=True, eq=False)
class RunSummary:
    """The result of `aggregate_runs`.

    Attributes
    ----------
    tables : dict of str to DataFrame
        For each corpus, a row per model with ``n_seeds``, and ``METRIC``, ``METRIC_low`` and ``METRIC_high`` for each
        metric. The limits are NaN for one seed, and clipped to the metric's range.
    runs : DataFrame
        A row per run with its metrics, ``corpus``, ``model``, ``seed``, ``path``, ``task``, ``test_set``,
        ``test_record_digest``, ``test_label_digest`` and ``scope``.
    metrics : tuple of str
        The aggregated metrics. The first determines the order of the models.
    notes : tuple of str
        The runs that were skipped and the means that are undefined, with the reasons.
    verdicts : dict of str to RunVerdict
        For each corpus with several models, which one is better in the first metric.
    """

    tables: dict[str, pd.DataFrame]
    runs: pd.DataFrame
    metrics: tuple[str, ...]
    notes: tuple[str, ...]
    verdicts: dict[str, RunVerdict]

    def describe_table(self, corpus: str) -> str:
        """State the sample size of the table of `corpus`, and the class or the average of its metrics."""
        runs = self.runs[self.runs["corpus"] == corpus]
        test_sets = " or ".join(runs["test_set"].unique())
        scopes = " ".join(runs["scope"].unique())
        return f"Means over seeds on {test_sets}, with 95% Student-t intervals. {scopes}".strip()

    def format_latex(self, corpus: str) -> str:
        """Return the LaTeX booktabs table of `corpus`, with its verdict in the caption."""
        caption = f"{corpus}. {self.describe_table(corpus)}"
        if verdict := self.verdicts.get(corpus):
            caption += f" {verdict.headline}."
            if verdict.omitted_models:
                caption += f" {describe_omitted_models(verdict.omitted_models)}"
        return _format_latex_table(self.tables[corpus], self.metrics, caption)

    def to_latex(self) -> str:
        """Return a LaTeX booktabs table for each corpus."""
        return "\n".join(map(self.format_latex, self.tables))

    def to_dict(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Return the ``--json`` output: the rows of each table by model. A table's first row has its ``verdict``."""
        tables = {corpus: table.to_dict("index") for corpus, table in self.tables.items()}
        for corpus, verdict in self.verdicts.items():
            next(iter(tables[corpus].values()))["verdict"] = verdict.to_dict()
        return tables


def compute_run_metrics(predictions: Predictions, n_bins: int = DEFAULT_BIN_COUNT) -> dict[str, float]:
    """Compute the row of ``classification_metrics.csv`` from the test split of `predictions`."""
    labeled = predictions.test.outcomes
    scores = compute_classification_scores(labeled, predict_indicators(labeled))
    scaling = get_or_fit_recalibration(predictions)
    scaled = scaling.apply(labeled, predictions.test.logits) if scaling else None
    temperature = scaling.parameters["temperature"] if scaling else np.nan
    report = compute_scaling_report(labeled, scaled, temperature, n_bins)
    return {name: float(values[0]) for name, values in scores.items()} | report


def _list_interval_columns(metric: str) -> list[str]:
    return [metric, f"{metric}_low", f"{metric}_high"]


def _estimate_mean(runs: pd.DataFrame, metric: str) -> tuple[float, float, float]:
    """Return the mean of `metric` over `runs`, and the limits of its t interval within the metric's range."""
    values = runs[metric].to_numpy(float)
    # A metric is typically undefined for the worst runs, so the mean of the others would be optimistic.
    if not np.isfinite(values).all():
        return np.nan, np.nan, np.nan
    mean, *limits = compute_student_interval(values)
    min_value, max_value = get_metric_range(metric)
    if metric.removesuffix("_temp") == "brier" and (runs["task"] == "multilabel").all():
        max_value = 1.0
    # Values outside the range show that the metric is on another scale, such as percent.
    if values.min() < min_value or values.max() > max_value:
        return mean, limits[0], limits[1]
    low, high = np.clip(limits, min_value, max_value)
    return mean, low, high


def _average_corpus_runs(runs: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    rows = {}
    for model, model_runs in runs.groupby("model"):
        row: dict[str, float] = {"n_seeds": len(model_runs)}
        for metric in metrics:
            row.update(zip(_list_interval_columns(metric), _estimate_mean(model_runs, metric), strict=True))
        rows[model] = row
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("model")
    get_sort_key = get_metric_info(metrics[0]).get_sort_key
    return table.sort_values(metrics[0], key=lambda values: values.map(get_sort_key))


def _average_over_seeds(runs: pd.DataFrame, metrics: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Compute `RunSummary.tables` from the table of `collect_runs`."""
    available_metrics = runs.select_dtypes("number").columns.drop("seed", errors="ignore")
    for metric in metrics:
        check_choice("Each of metrics", metric, available_metrics)
    return {corpus: _average_corpus_runs(corpus_runs, metrics) for corpus, corpus_runs in runs.groupby("corpus")}


def _describe_undefined_means(runs: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    """Return a note on each model and metric that has no mean because only some of the runs have a value."""
    notes = []
    for (corpus, model), model_runs in runs.groupby(["corpus", "model"]):
        for metric in metrics:
            undefined_count = np.count_nonzero(~np.isfinite(model_runs[metric].to_numpy(float)))
            if 0 < undefined_count < len(model_runs):
                notes.append(
                    f"{model} on {corpus} has no mean {get_metric_info(metric).label}: it is undefined or missing in "
                    f"{undefined_count} of {len(model_runs)} runs."
                )
    return notes


def summarize_runs(runs: pd.DataFrame, metrics: Sequence[str], notes: Sequence[str]) -> RunSummary:
    """Average and judge the result of `collect_runs`."""
    tables = _average_over_seeds(runs, metrics)
    verdicts = {
        corpus: judge_runs(runs[runs["corpus"] == corpus], metrics[0])
        for corpus, table in tables.items()
        if len(table) > 1
    }
    return RunSummary(tables, runs, tuple(metrics), (*notes, *_describe_undefined_means(runs, metrics)), verdicts)


def aggregate_runs(runs_directory: PathLike | None = None, metrics: str | Sequence[str] | None = None) -> RunSummary:
    """Average the test metrics of runs over their seeds, with 95% Student-t intervals.

    Runs of one architecture that differ in any recorded setting other than the seed are separate models.
    Runs on different classes, records or labels get separate tables, even if their corpora have the same name. A mean
    is NaN unless every run of the model has a value.

    The verdict compares the best model with each other one by a t test that pairs their seeds. It is inconclusive with
    fewer than three seeds.

    Parameters
    ----------
    runs_directory : path-like, optional
        Searched recursively for run directories of ecgcore or deepecgkit. The default is ``runs`` in the data
        directory.
    metrics : str or sequence of str, optional
        Columns of ``classification_metrics.csv``. Models are sorted by the first, best first. The default is those of
        ``auroc``, ``f1``, ``ece``, ``ece_temp`` and ``brier`` that the runs have.

    Returns
    -------
    summary : RunSummary
        ``tables`` has a DataFrame per corpus, ``runs`` a row per run, and ``verdicts`` says which model is better.
        ``notes`` lists the skipped runs, and ``to_latex()`` formats the tables.

    Raises
    ------
    InputError
        If `runs_directory` contains no finished run, or no run has one of `metrics`.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> summary = aggregate_runs(ASSETS / "runs", metrics=["auroc", "ece"])
    >>> table = summary.tables["ptbxl"]
    >>> int(table.loc["xresnet", "n_seeds"])
    3
    >>> list(table.columns)
    ['n_seeds', 'auroc', 'auroc_low', 'auroc_high', 'ece', 'ece_low', 'ece_high']
    """
    directory = get_runs_directory() if runs_directory is None else to_path(runs_directory, "runs_directory")
    runs, notes = collect_runs(directory)
    if isinstance(metrics, str):
        metrics = [metrics]
    if metrics is None or len(metrics) == 0:
        metrics = [name for name in DEFAULT_METRICS if name in runs]
    metrics = tuple(map(str, metrics))
    if not metrics:
        raise InputError(f"The runs have none of {', '.join(DEFAULT_METRICS)}. Pass metrics (--metrics).")
    return summarize_runs(runs, metrics, notes)


def format_aggregate_table(table: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Format one of `RunSummary.tables` as text, with each interval in its metric's cell."""
    columns = {"Seeds": table["n_seeds"]}
    for metric in metrics:
        intervals = table[_list_interval_columns(metric)].to_numpy()
        columns[get_metric_info(metric).label] = [format_with_interval(metric, *interval) for interval in intervals]
    return pd.DataFrame(columns)


def _format_latex_cell(mean: float, low: float, high: float) -> str:
    if pd.isna(mean):
        return "--"
    if pd.isna(high):
        return f"{mean:.3f}"
    if math.isclose(high - mean, mean - low, abs_tol=_SYMMETRY_TOLERANCE):
        return rf"{mean:.3f} $\pm$ {high - mean:.3f}"
    return f"{mean:.3f} ({low:.3f} to {high:.3f})"


def _format_latex_table(table: pd.DataFrame, metrics: Sequence[str], caption: str) -> str:
    header = ["Model", "Seeds", *(escape_latex(get_metric_info(metric).label) for metric in metrics)]
    rows = []
    for model, row in table.iterrows():
        cells = [_format_latex_cell(*row[_list_interval_columns(metric)]) for metric in metrics]
        rows.append([escape_latex(model), f"{row['n_seeds']:.0f}", *cells])
    return format_booktabs_table(header, [rows], escape_latex(caption))
