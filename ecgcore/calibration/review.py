"""The calibration review of one model: metrics, intervals, recalibration, diagnostics and a verdict."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.alignment import align_classes
from ecgcore.calibration.binning import validate_bin_count
from ecgcore.calibration.class_failures import find_class_failures
from ecgcore.calibration.class_scores import ClassValues
from ecgcore.calibration.curves import (
    ReliabilityCurve,
    compute_mean_reliability_curve,
    compute_net_benefit,
    compute_reliability_curve,
)
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.diagnostics import Diagnostics, compute_diagnostics
from ecgcore.calibration.evidence import collect_evidence
from ecgcore.calibration.intervals import (
    DEFAULT_RESAMPLE_COUNT,
    IntervalResult,
    compute_interval_table,
    get_primary_metric,
)
from ecgcore.calibration.labels import describe_class_mean, describe_metric_scope, format_metric_label
from ecgcore.calibration.metric_types import MetricData
from ecgcore.calibration.metrics import compute_metric
from ecgcore.calibration.prior_shift import fit_shifted_recalibration
from ecgcore.calibration.recalibration import (
    MISSING_CLASS_NOTE,
    RECALIBRATION_METHODS,
    Recalibration,
    RecalibrationMethod,
    fit_temperature_scaling,
    get_or_fit_recalibration,
    transfer_recalibration,
)
from ecgcore.calibration.verdict import Verdict, build_verdict, describe_recalibration
from ecgcore.core.array_types import Array, StrArray
from ecgcore.core.hashing import compute_digest
from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.io.predictions import Predictions, Split
from ecgcore.stats.proportions import Interval
from ecgcore.stats.targets import LabeledProbabilities

# Empirical: from this many probabilities, fewer resamples keep the review interactive.
_LARGE_INPUT_SIZE = 10**6
_LARGE_INPUT_RESAMPLE_COUNT = 200
# Empirical: Platt scaling is suggested if it leaves less than this fraction of temperature scaling's excess ECE.
_MAX_PLATT_EXCESS_FRACTION = 0.5
_DECISION_THRESHOLD = 0.5


def _get_temperature_interval(scaling: Recalibration) -> Interval:
    return Interval(*(scaling.parameters[key] for key in ("temperature", "low", "high")))


def _format_interval(table: pd.DataFrame, metric: str) -> str:
    return format_with_interval(metric, *table.loc[metric, ["value", "low", "high"]])


def _describe_multilabel_errors(labeled: LabeledProbabilities, classes: StrArray) -> pd.DataFrame:
    """Describe the largest error of each row in which a class is on the wrong side of the decision threshold."""
    errors = np.abs(labeled.probs - labeled.flags)
    rows = np.flatnonzero(errors.max(1) > _DECISION_THRESHOLD)
    class_indices = errors[rows].argmax(1)
    is_present = labeled.flags[rows, class_indices]
    names = classes[class_indices]
    columns = {
        "model said": np.where(is_present, "no " + names, names),
        "label": np.where(is_present, names, "no " + names),
        "confidence": errors[rows, class_indices],
    }
    return pd.DataFrame(columns, rows)


def _describe_top_label_errors(labeled: LabeledProbabilities, classes: StrArray) -> pd.DataFrame:
    confidence, is_correct = labeled.top_label
    rows = np.flatnonzero(~is_correct)
    columns = {
        "model said": classes[labeled.probs[rows].argmax(1)],
        "label": classes[labeled.labels[rows]],
        "confidence": confidence[rows, 0],
    }
    return pd.DataFrame(columns, rows)


@dataclass(frozen=True, eq=False)
class CalibrationReview:
    """The result of `review_calibration`.

    Attributes
    ----------
    predictions : Predictions
    n_bins, n_resamples : int
    before : DataFrame
        The table of `calibration_intervals` for the test split.
    diagnostics : Diagnostics
    verdict : Verdict
    notes : list of str
    recalibration : Recalibration or None
        None if there is nothing to fit it on. The attributes below are then None too.
    recalibrated : LabeledProbabilities or None
        The test split after recalibration.
    after : DataFrame or None
        The same table as `before`, after recalibration.
    change : DataFrame or None
        After minus before: ``value``, and the paired 95% limits ``low`` and ``high``.
    fit : Predictions or None
        The predictions whose validation split was fitted on, unless they are `predictions`.
    """

    predictions: Predictions
    n_bins: int
    n_resamples: int
    before: pd.DataFrame
    diagnostics: Diagnostics
    verdict: Verdict
    notes: list[str]
    recalibration: Recalibration | None = None
    recalibrated: LabeledProbabilities | None = None
    after: pd.DataFrame | None = None
    change: pd.DataFrame | None = None
    fit: Predictions | None = None

    @property
    def versions(self) -> dict[str, LabeledProbabilities]:
        """The test split as ``"Before"``, and as ``"After"`` if it was recalibrated."""
        versions = {"Before": self.predictions.test.outcomes}
        if self.recalibrated:
            versions["After"] = self.recalibrated
        return versions

    @property
    def input_digest(self) -> str:
        """The SHA-256 digest of the logits and labels of both splits."""
        splits = filter(None, ((self.fit or self.predictions).val, self.predictions.test))
        return compute_digest(*(array for split in splits for array in (split.logits, split.outcomes.labels)))

    @property
    def caption(self) -> str:
        """The sample size of the tables, and the meaning of their brackets."""
        test = self.predictions.test
        sample = f"{len(test.logits):,} test rows"
        unit = "rows"
        if "patient" in test.rows:
            sample += f" of {self.verdict.evidence.patient_count:,} patients"
            unit = "patients"
        return f"{sample}. In brackets, 95% intervals that resample {unit}."

    @property
    def class_caption(self) -> str:
        """The sample size and the scope of ``diagnostics.per_class``."""
        return f"Each class against the rest, on {len(self.predictions.test.logits):,} test rows before recalibration."

    def format_metric_label(self, metric: str) -> str:
        """Return the label of `metric` with its class or average, such as ``"ECE, top label"``."""
        return format_metric_label(metric, self.predictions.task, self.predictions.classes)

    def to_frame(self) -> pd.DataFrame:
        """Format the metrics as text.

        Returns
        -------
        table : DataFrame
            A row per metric with ``Before`` and ``Floor``, and ``After`` and ``Change`` if there is a recalibration.
            The primary metric is first, and each label names its class or average.
        """
        rows = {}
        for metric in dict.fromkeys([get_primary_metric(self.before), *self.before.index]):
            info = get_metric_info(metric)
            row = {
                "Before": _format_interval(self.before, metric),
                "Floor": info.format(self.before.loc[metric, "floor"]),
            }
            if self.after is not None and self.change is not None:
                row["After"] = _format_interval(self.after, metric)
                row["Change"] = _format_interval(self.change, metric)
            rows[self.format_metric_label(metric)] = row
        if self.recalibration and self.recalibration.is_temperature_scaling:
            interval = _get_temperature_interval(self.recalibration)
            rows["Temperature"] = {"Before": "1", "After": format_with_interval("temperature", *interval)}
        return pd.DataFrame.from_dict(rows, "index").fillna("").rename_axis("Metric")

    def summary(self) -> dict[str, Any]:
        """Return the review as the ``--json`` output of ``ecgcore calibrate`` has it.

        Returns
        -------
        summary : dict
            Each metric by name, and after recalibration with the suffix ``_temp`` (temperature scaling) or ``_after``.
            Then the settings, each metric's class or average in ``scopes``, ``verdict`` and its ``evidence``, the
            tables by metric, ``recalibration``, ``decisions`` and ``notes``.
        """
        predictions = self.predictions
        values = dict(self.before["value"])
        if self.recalibration and self.after is not None:
            suffix = "_temp" if self.recalibration.is_temperature_scaling else "_after"
            values |= self.after["value"].add_suffix(suffix).to_dict()
        tables = {
            "before": self.before,
            "after": self.after,
            "change": self.change,
            "summary": self.diagnostics.summary,
            "per_class": self.diagnostics.per_class,
        }
        return {
            **values,
            "temperature": self.recalibration.parameters.get("temperature") if self.recalibration else None,
            "calibration_bins": self.n_bins,
            "task": self.predictions.task,
            "n_test": len(self.predictions.test.logits),
            "scopes": {
                **{
                    name: describe_metric_scope(name, predictions.task, predictions.classes)
                    for name in self.before.index
                },
                **{name: self.diagnostics.describe_scope(name) for name in self.diagnostics.summary.index},
            },
            "verdict": self.verdict.to_dict(),
            "evidence": {"outcome": self.verdict.outcome.value, **self.verdict.evidence.to_dict()},
            **{name: table.to_dict("index") for name, table in tables.items() if table is not None},
            "recalibration": self.get_recalibration_parameters(),
            "decisions": [vars(decision) for decision in self.predictions.decisions],
            "notes": self.notes,
        }

    def get_recalibration_parameters(self) -> dict[str, Any] | None:
        """Return the recalibration's ``method`` and parameters, with classes by name; None if there is none."""
        return self.recalibration.to_dict(self.predictions.classes) if self.recalibration else None

    @property
    def views(self) -> list[int | None]:
        """What a reliability diagram can show, starting with the view of the primary metric.

        A view is a class index, or None for the top label or, in a multi-label task, the mean over classes.
        """
        labeled = self.predictions.test.outcomes
        if labeled.task == "multilabel":
            excess = self.diagnostics.per_class["ece"] - self.diagnostics.per_class["floor"]
            return [None, *np.argsort(-excess.to_numpy(), kind="stable").tolist()]
        return [1, None] if labeled.task == "binary" else [None, *labeled.evaluated_class_indices]

    def get_view_name(self, view: int | None) -> str:
        """Return the display name of one of `views`."""
        if view is not None:
            return self.predictions.classes[view]
        return "Mean of classes" if self.predictions.task == "multilabel" else "Top label"

    def describe_view_scope(self, view: int | None) -> str:
        """Name the class or the average of one of `views`, as the labels of `to_frame` do."""
        if view is None:
            return describe_metric_scope("ece", self.predictions.task, self.predictions.classes)
        return describe_class_mean([self.predictions.classes[view]])

    def compute_reliability_curves(self, view: int | None, style: str = "width") -> dict[str, ReliabilityCurve]:
        """Compute a reliability curve of `view` for each of `versions`. `style` is "width", "mass" or "smooth"."""
        group_indices = self.predictions.test.patients
        if view is None and self.predictions.task == "multilabel":
            return {
                name: compute_mean_reliability_curve(
                    labeled.probs, labeled.flags, n_bins=self.n_bins, style=style, group_indices=group_indices
                )
                for name, labeled in self.versions.items()
            }
        column = 0 if view is None else view
        curves = {}
        for name, labeled in self.versions.items():
            confidence, outcomes = labeled.top_label if view is None else (labeled.probs, labeled.flags)
            curves[name] = compute_reliability_curve(
                confidence[:, column], outcomes[:, column], n_bins=self.n_bins, style=style, group_indices=group_indices
            )
        return curves

    def compute_decision_curves(self, column: int) -> dict[str, pd.DataFrame]:
        """Compute the net benefit of the class with index `column` for each of `versions`."""
        return {
            name: compute_net_benefit(labeled.probs[:, column], labeled.flags[:, column])
            for name, labeled in self.versions.items()
        }

    def build_recalibrated_table(self) -> pd.DataFrame:
        """Return the test rows with recalibrated probabilities, and the input's row numbers, IDs and labels."""
        predictions = self.predictions
        labeled = self.recalibrated or predictions.test.outcomes
        classes = predictions.classes
        columns: dict[str, Array] = {}
        if not predictions.label_columns and labeled.labels.ndim == 2:
            columns = {f"true_{name}": labeled.labels[:, index] for index, name in enumerate(classes)}
        elif not predictions.label_columns:
            columns = {"label": np.array(classes)[labeled.labels]}
        score_columns = predictions.score_columns or {f"prob_{name}": name for name in classes}
        columns |= {column: labeled.probs[:, classes.index(name)] for column, name in score_columns.items()}
        source = predictions.test.source.drop(columns=list(columns), errors="ignore")
        return pd.concat([source, pd.DataFrame(columns)], axis=1)

    def find_confident_errors(self, count: int = 25) -> pd.DataFrame:
        """Return the `count` misclassified test rows with the highest confidence, with their IDs and attributes."""
        test = self.predictions.test
        is_multilabel = self.predictions.task == "multilabel"
        describe_errors = _describe_multilabel_errors if is_multilabel else _describe_top_label_errors
        errors = describe_errors(test.outcomes, np.array(self.predictions.classes))
        table = errors.sort_values("confidence", ascending=False, kind="stable").head(count)
        table.insert(0, "row", test.source.iloc[table.index, 0])
        return table.join(test.rows.drop(columns=table.columns, errors="ignore")).reset_index(drop=True)


def build_calibration_verdict(
    labeled: LabeledProbabilities,
    predictions: Predictions,
    intervals: IntervalResult,
    diagnostics: Diagnostics,
    val: Split | None = None,
) -> Verdict:
    """Build the verdict on `labeled`, the test rows of `predictions`. With `val`, it also tests their temperature."""
    evidence = collect_evidence(labeled, predictions.test.patients, intervals, val=val)
    temperature = None
    if val:
        temperature = _get_temperature_interval(fit_temperature_scaling(val.logits, val.outcomes.labels, val.patients))
    metric = get_primary_metric(intervals.table)
    scope = describe_metric_scope(metric, predictions.task, predictions.classes)
    ece = intervals.table.loc[metric]
    return build_verdict(
        evidence,
        diagnostics,
        ece,
        ece_scope=scope,
        task=predictions.task,
        temperature=temperature,
        failures=find_class_failures(labeled, predictions.test.patients, evidence, diagnostics),
        omissions=predictions.omissions,
    )


def _add_platt_suggestion(verdict: Verdict, predictions: Predictions, after: pd.DataFrame, n_bins: int) -> Verdict:
    """Extend the text of `verdict` if Platt scaling removes a miscalibration that temperature scaling leaves."""
    metric = get_primary_metric(after)
    scaled = after.loc[metric]
    if predictions.task == "multiclass" or scaled["value"] <= scaled["floor_high"]:
        return verdict
    platt = get_or_fit_recalibration(predictions, RecalibrationMethod.PLATT)
    if platt is None:
        return verdict
    platt_value = compute_metric(metric, platt.apply(predictions.test.outcomes, predictions.test.logits), n_bins)
    if platt_value - scaled["floor"] >= _MAX_PLATT_EXCESS_FRACTION * (scaled["value"] - scaled["floor"]):
        return verdict
    suggestion = f"Per-class Platt scaling reaches {platt_value:.3f}: one temperature cannot correct these classes."
    return replace(verdict, text=f"{verdict.text} {suggestion}")


def _collect_notes(
    predictions: Predictions, recalibration: Recalibration | None, diagnostics: Diagnostics, fit: Predictions | None
) -> list[str]:
    notes = [*predictions.notes, *(fit.notes if fit else ())]
    if recalibration:
        notes.extend(recalibration.notes)
    elif fit and fit.val:
        notes.append(MISSING_CLASS_NOTE)
    else:
        notes.append("There are no validation rows, so nothing is recalibrated.")
    if "patient" not in predictions.test.rows:
        unit = "record" if "record" in predictions.test.rows else "row"
        notes.append(f"No patient ids are given, so the intervals treat each {unit} as its own patient.")
    return notes + diagnostics.notes


def review_calibration(
    predictions: Predictions,
    *,
    method: str = "temperature",
    prevalence: ClassValues | None = None,
    fit: Predictions | None = None,
    n_bins: int = DEFAULT_BIN_COUNT,
    n_resamples: int | None = None,
    progress: Progress = ignore_progress,
) -> CalibrationReview:
    """Evaluate the calibration of a model on its test split, before and after recalibration.

    The recalibration is fitted on the validation split only. Intervals are 95% and resample patients.

    The verdict tests the ECE, the slope, the observed / expected ratio and the temperature, at a joint false-alarm rate
    of 5%. It is inconclusive if the rows are too few to show logits that are wrong by a factor of 1.5, or if
    no test rejects and some labeled rows have no scores.

    Parameters
    ----------
    predictions : Predictions
        From `read_predictions` or `evaluate_run`.
    method : {"temperature", "platt", "isotonic"}, default "temperature"
        The recalibration. Platt scaling and isotonic regression are fitted per class.
    prevalence : float, array-like of shape (n_classes,) or mapping of str to float, optional
        Shift the recalibrated logits from the prevalence of the validation split to this one.
    fit : Predictions, optional
        Fit the recalibration on its validation split instead. Classes are matched by name.
    n_bins : int, default 15
        Number of bins, from 1 to 1000.
    n_resamples : int, optional
        Number of bootstrap resamples. The default is 1000, or 200 for a million probabilities or more.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.

    Returns
    -------
    review : CalibrationReview
        Has the ``verdict``, the tables ``before``, ``after`` and ``change``, ``diagnostics`` and ``notes``.
        ``to_frame()`` formats the metrics, and ``summary()`` returns everything as a dict.

    Raises
    ------
    InputError
        If `method` is unknown, or `n_bins` or `n_resamples` is out of range.

    References
    ----------
    Guo, Pleiss, Sun and Weinberger (2017). On calibration of modern neural networks.

    Examples
    --------
    >>> rows = [("label", "prob"), *[(1, 0.6), (0, 0.4)] * 50]
    >>> np.savetxt("predictions.csv", rows, fmt="%s", delimiter=",")
    >>> review = review_calibration(read_predictions("predictions.csv"))
    >>> review.verdict.headline
    'Miscalibrated'
    >>> round(float(review.before.loc["ece", "value"]), 2)
    0.4
    """
    n_bins = validate_bin_count(n_bins)
    recalibration = fit_shifted_recalibration(fit or predictions, method, prevalence)
    if fit:
        predictions = align_classes(predictions, fit)
        recalibration = transfer_recalibration(recalibration, fit, predictions) if recalibration else None
    labeled = predictions.test.outcomes
    group_indices = predictions.test.patients
    if not n_resamples:
        n_resamples = DEFAULT_RESAMPLE_COUNT if labeled.probs.size < _LARGE_INPUT_SIZE else _LARGE_INPUT_RESAMPLE_COUNT

    progress(0, "Resampling patients")
    intervals = compute_interval_table(MetricData(labeled, n_bins), group_indices, n_resamples=n_resamples, seed=0)
    before = intervals.table
    recalibrated = None
    after = None
    change = None
    if recalibration:
        progress(1 / 3, "Resampling patients")
        recalibrated = recalibration.apply(labeled, predictions.test.logits)
        after, after_draws, _ = compute_interval_table(
            MetricData(recalibrated, n_bins), group_indices, n_resamples=n_resamples, seed=0
        )
        change = (after_draws - intervals.bootstrap).to_frame()

    progress(2 / 3, "Fitting calibration slopes")
    diagnostics = compute_diagnostics(labeled, predictions.classes, group_indices, n_bins)
    method_label = RECALIBRATION_METHODS[method]
    if recalibration and "prior_shift" in recalibration.parameters:
        method_label += " with the shift to the given prevalence"
    # The validation rows of `fit` are from another site, so their temperature is no evidence about this one.
    verdict = build_calibration_verdict(labeled, predictions, intervals, diagnostics, None if fit else predictions.val)
    if after is not None and change is not None and verdict.is_informative:
        metric = get_primary_metric(before)
        effect = describe_recalibration(
            verdict, method_label, before.loc[metric], after.loc[metric], change.loc[metric]
        )
        verdict = replace(verdict, text=f"{verdict.text} {effect}")
    if after is not None and method == RecalibrationMethod.TEMPERATURE and fit is None and prevalence is None:
        verdict = _add_platt_suggestion(verdict, predictions, after, n_bins)
    notes = _collect_notes(predictions, recalibration, diagnostics, fit)
    return CalibrationReview(
        predictions,
        n_bins,
        n_resamples,
        before,
        diagnostics,
        verdict,
        notes,
        recalibration,
        recalibrated,
        after,
        change,
        fit,
    )
