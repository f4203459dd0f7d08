"""The stress test: how a classifier's results change under recording faults, and which changes go unnoticed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.core.leads import validate_lead_names
from ecgcore.core.progress import Progress, create_range_progress, ignore_progress
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.cases import Cases
from ecgcore.runs.prediction import predict_logits
from ecgcore.signal.artifacts import ArtifactKind
from ecgcore.signal.electrode_swaps import REVERSALS
from ecgcore.signal.perturbation_kinds import DistortionKind, Perturbation, Severity
from ecgcore.signal.perturbations import validate_seed
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.decisions import apply_threshold
from ecgcore.stats.proportions import Interval, estimate_paired_difference
from ecgcore.validation.flip_checks import FlipChecks, check_flipped_cases
from ecgcore.validation.paired_metrics import (
    METRIC_NAMES,
    MIN_INTERVAL_COUNT,
    DecisionClasses,
    Estimate,
    average_estimates,
    compute_fraction_interval,
    estimate_class_metrics,
    select_decision_classes,
    to_interval_columns,
)
from ecgcore.validation.stress_inference import MODEL_FAILURE_PREFIX, predict_perturbed_logits
from ecgcore.validation.stress_result import CLASS_COLUMNS, TABLE_COLUMNS, StressResult, format_headline

_DEFAULT_SNRS_DB = (18, 6, 0)
_DEFAULT_ARTIFACTS = tuple(kind for kind in ArtifactKind if kind is not ArtifactKind.MAINS_60)
_DEFAULT_DISTORTIONS: dict[str, Sequence[Severity]] = {
    DistortionKind.GAIN: (0.5, 2),
    DistortionKind.CLIPPING: (0.7, 0.3),
    DistortionKind.SAMPLING_RATE: (100, 50),
    DistortionKind.LOW_PASS: (40,),
}
# Above the rounding error of float32 inference.
_MAX_CONSTANT_RANGE = 1e-6
# The first cases are predicted again, unperturbed. Batch size changes a float16 model's output by less than this.
_REPEATED_CASE_COUNT = 8
_MAX_REPEAT_DIFFERENCE = 0.01
_INFERENCE_PROGRESS_RANGE = (0.02, 0.85)


def list_default_perturbations(lead_names: Sequence[str]) -> list[Perturbation]:
    """List noise at three SNRs, each reversal, each of `lead_names` flat, and the gain and bandwidth faults."""
    severities: dict[str, Sequence[Severity]] = {
        **dict.fromkeys(_DEFAULT_ARTIFACTS, _DEFAULT_SNRS_DB),
        DistortionKind.ELECTRODE_REVERSAL: REVERSALS,
        DistortionKind.FLAT_LEAD: lead_names,
        **_DEFAULT_DISTORTIONS,
    }
    return [Perturbation(kind, severity) for kind, values in severities.items() for severity in values]


def _validate_perturbations(items: Iterable[Perturbation | tuple[str, Severity]]) -> list[Perturbation]:
    perturbations = []
    for item in items:
        if isinstance(item, Perturbation):
            perturbations.append(item)
        elif isinstance(item, tuple | list) and len(item) == 2:
            perturbations.append(Perturbation(*item))
        else:
            raise InputError(f"perturbations must hold (kind, severity) pairs; got {item!r}.")
    if not perturbations:
        raise InputError("perturbations is empty. Pass None for the default set.")
    return list(dict.fromkeys(perturbations))


@dataclass(frozen=True, eq=False)
class _Baseline:
    """The unperturbed results. `probabilities` has the shape (n_cases, n_classes)."""

    classes: DecisionClasses
    probabilities: FloatArray
    patient_indices: IntArray

    def find_flips(self, perturbed: FloatArray) -> BoolArray:
        """Return which decisions differ. A row of NaN has no flip."""
        thresholds = self.classes.thresholds
        return np.asarray(
            (apply_threshold(perturbed, thresholds) != apply_threshold(self.probabilities, thresholds))
            & ~np.isnan(perturbed)
        )

    def estimate_metrics(self, probabilities: FloatArray, rows: IntArray) -> dict[int, dict[str, Estimate]]:
        """Estimate the metrics of each labeled class on `rows`, by the index of the class."""
        return {
            int(index): estimate_class_metrics(
                self.classes.indicators[rows, index], probabilities[rows, index], self.classes.thresholds[index]
            )
            for index in np.flatnonzero(self.classes.is_labeled)
        }


def _build_change_columns(
    before: Sequence[dict[str, Estimate]], after: Sequence[dict[str, Estimate]], patient_indices: IntArray | None
) -> dict[str, float]:
    """Average the metrics of some classes, and return their paired changes; with intervals if there are patients."""
    columns: dict[str, float] = {}
    for name in METRIC_NAMES if before else ():
        clean = average_estimates([metrics[name] for metrics in before])
        change = average_estimates([metrics[name] for metrics in after]) - clean
        interval = Interval(change.value, np.nan, np.nan)
        if patient_indices is not None:
            interval = change.compute_interval(patient_indices)
        columns |= {f"clean_{name}": clean.value} | to_interval_columns(f"{name}_change", interval)
    return columns


def _compare_decisions(baseline: _Baseline, perturbed: FloatArray, rows: IntArray, index: int) -> dict[str, float]:
    """Return the changes of sensitivity and specificity of class `index`, with intervals that hold for few flips."""
    columns: dict[str, float] = {}
    threshold = baseline.classes.thresholds[index]
    for name, label in (("sensitivity_change", True), ("specificity_change", False)):
        label_rows = rows[baseline.classes.indicators[rows, index] == label]
        was_correct = apply_threshold(baseline.probabilities[label_rows, index], threshold) == label
        is_correct = apply_threshold(perturbed[label_rows, index], threshold) == label
        change = estimate_paired_difference(was_correct, is_correct, baseline.patient_indices[label_rows])
        columns |= to_interval_columns(name, change)
    return columns


def _find_worst_class(class_rows: Sequence[dict[str, Any]]) -> str:
    """Return the class with the largest loss of AUROC, sensitivity or specificity, or "" if none has a loss.

    A class with too few ECGs for an interval comes last, since one ECG can decide its metrics.
    """
    losses = [
        (np.isnan(row["auroc_change_low"]), row[name], row["class"])
        for row in class_rows
        for name in ("auroc_change", "sensitivity_change", "specificity_change")
        if row.get(name, 0) < 0
    ]
    return str(min(losses)[2]) if losses else ""


def _compare_predictions(baseline: _Baseline, perturbed: FloatArray) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the macro columns, and the columns of each class, on the rows that the perturbation applies to."""
    rows = np.flatnonzero(~np.isnan(perturbed).any(1))
    patient_indices = baseline.patient_indices[rows]
    flips = baseline.find_flips(perturbed)[rows]
    before = baseline.estimate_metrics(baseline.probabilities, rows)
    after = baseline.estimate_metrics(perturbed, rows)
    class_rows = []
    has_any_interval = False
    for index, name in enumerate(baseline.classes.names):
        class_row: dict[str, Any] = {"class": name}
        class_row |= to_interval_columns("flip_fraction", compute_fraction_interval(flips[:, index], patient_indices))
        if index in before:
            positive_count = int(baseline.classes.indicators[rows, index].sum())
            has_interval = min(positive_count, len(rows) - positive_count) >= MIN_INTERVAL_COUNT
            has_any_interval |= has_interval
            class_row["positive_count"] = positive_count
            class_row |= _build_change_columns(
                [before[index]], [after[index]], patient_indices if has_interval else None
            )
            class_row |= _compare_decisions(baseline, perturbed, rows, index)
        class_rows.append(class_row)
    macro_row = {
        "ecg_count": len(rows),
        "worst_class": _find_worst_class(class_rows),
        **to_interval_columns("flip_fraction", compute_fraction_interval(flips, patient_indices)),
        **to_interval_columns("flipped_ecg_fraction", compute_fraction_interval(flips.any(1), patient_indices)),
        **_build_change_columns([*before.values()], [*after.values()], patient_indices if has_any_interval else None),
    }
    return macro_row, class_rows


def _describe_example(baseline: _Baseline, perturbed: FloatArray, candidates: IntArray) -> dict[str, Any]:
    """Describe the flip with the largest change among `candidates`; without any, the largest change of all cases."""
    changes = np.abs(perturbed - baseline.probabilities)
    if len(candidates):
        changes = np.where(baseline.find_flips(perturbed), changes, np.nan)
    else:
        candidates = np.arange(len(perturbed))
    candidate_index, class_index = divmod(int(np.nanargmax(changes[candidates])), changes.shape[1])
    case_index = int(candidates[candidate_index])
    return {
        "example_index": case_index,
        "example_class": baseline.classes.names[class_index],
        "example_before": baseline.probabilities[case_index, class_index],
        "example_after": perturbed[case_index, class_index],
        "example_threshold": min(baseline.classes.thresholds[class_index], 1),
    }


def _describe_checks(baseline: _Baseline, perturbed: FloatArray, checks: FlipChecks) -> dict[str, Any]:
    caught = compute_fraction_interval(checks.is_caught, baseline.patient_indices[checks.case_indices])
    missed_indices = checks.case_indices[~checks.is_caught]
    return {
        "checked_count": len(checks.case_indices),
        **to_interval_columns("caught_fraction", caught),
        "missed_fraction": checks.missed_fraction,
        **_describe_example(baseline, perturbed, missed_indices if len(missed_indices) else checks.case_indices),
    }


def _list_model_warnings(baseline: _Baseline, repeated: FloatArray) -> list[str]:
    """List the reasons why few flips would not mean that the model is robust, or many that it is fragile."""
    probabilities = baseline.probabilities
    is_constant = (np.ptp(probabilities, axis=0) <= _MAX_CONSTANT_RANGE) & (len(probabilities) > 1)
    if is_constant.all():
        return [
            "The model ignores its input: every ECG gets the same output, so unchanged decisions are not robustness."
        ]
    warnings = []
    repeat_difference = np.abs(repeated - probabilities[: len(repeated)]).max()
    if repeat_difference > _MAX_REPEAT_DIFFERENCE:
        warnings.append(
            f"The model's output for the same ECG varies by up to {repeat_difference:.2f} between calls, so decisions "
            "also flip without a perturbation. It is random, or depends on the other ECGs of its batch."
        )
    metrics = baseline.estimate_metrics(probabilities, np.arange(len(probabilities)))
    if metrics:
        estimate = average_estimates([class_metrics["auroc"] for class_metrics in metrics.values()])
        auroc, low, _ = estimate.compute_interval(baseline.patient_indices)
        if low <= 0.5:
            warnings.append(
                f"The model is not shown to be better than chance on the unperturbed ECGs (AUROC {auroc:.2f}), so a "
                "small change is not robustness."
            )
    decisions = apply_threshold(probabilities, baseline.classes.thresholds)
    if uniform_names := np.array(baseline.classes.names)[(decisions == decisions[0]).all(0)].tolist():
        warnings.append(
            f"Every unperturbed ECG gets the same decision for {format_item_list(uniform_names)}, so few flips there "
            "are not robustness."
        )
    return warnings


def run_stress_test(
    classifier: LoadedClassifier,
    cases: Cases,
    thresholds: pd.Series,
    *,
    perturbations: Iterable[Perturbation | tuple[str, Severity]] | None = None,
    progress: Progress = ignore_progress,
    seed: int = 0,
) -> StressResult:
    """Measure how each perturbation changes a classifier's metrics and decisions.

    Each ECG is perturbed with all its leads at its own sampling rate, before the classifier prepares it.

    Parameters
    ----------
    classifier : LoadedClassifier
        The model.
    cases : Cases
        The ECGs. Without labels, only the flips are measured.
    thresholds : Series
        The frozen threshold of each class, on the classifier's own probability scale.
    perturbations : iterable of (str, float or str), optional
        Pairs of a `kind` and a `severity` of `perturb_signals`. By default, `list_default_perturbations` of the leads
        of the first case.
    progress : callable, optional
        Called with the completed fraction and a message.
    seed : int, default 0
        Seed of the noise, and of the sample of flipped ECGs that get a quality check.

    Returns
    -------
    result : StressResult

    Raises
    ------
    InputError
        If `cases` is empty, `thresholds` does not match the classes, or a perturbation is invalid.
    """
    seed = validate_seed(seed)
    if cases.rows.empty:
        raise InputError("cases is empty, so there is nothing to perturb.")
    classes = select_decision_classes(classifier, cases, thresholds)
    if perturbations is None:
        first = cases.read(0)
        perturbations = list_default_perturbations(validate_lead_names(first.lead_names, len(first.signal)))
    selected = _validate_perturbations(perturbations)
    inference_start, inference_stop = _INFERENCE_PROGRESS_RANGE
    clean_logits = predict_logits(classifier, cases, progress=create_range_progress(progress, 0, inference_start))
    patient_indices = encode_groups(cases.rows["patient"], len(cases.rows))
    baseline = _Baseline(classes, classes.to_probabilities(clean_logits), patient_indices)
    identity = Perturbation(DistortionKind.GAIN, 1)
    first_cases = cases.take(np.arange(min(_REPEATED_CASE_COUNT, len(cases.rows))))
    repeated = predict_perturbed_logits(classifier, first_cases, [identity], seed, ignore_progress)[identity]
    inference_progress = create_range_progress(progress, inference_start, inference_stop)
    results = predict_perturbed_logits(classifier, cases, selected, seed, inference_progress)

    flips = {}
    for perturbation, result in results.items():
        perturbed = classes.to_probabilities(result.logits)
        flips[perturbation] = np.where(np.isnan(perturbed).any(1), np.nan, baseline.find_flips(perturbed).any(1))
    checks = check_flipped_cases(cases, flips, seed, create_range_progress(progress, inference_stop, 1))

    rows = []
    class_rows = []
    skipped_rows = []
    for perturbation, result in results.items():
        label = {"perturbation": perturbation.label}
        perturbed = classes.to_probabilities(result.logits)
        skipped_count = int(np.isnan(perturbed).any(1).sum())
        if skipped_count:
            skipped_rows.append((perturbation.label, skipped_count, result.reason))
        if skipped_count == len(perturbed):
            continue
        row, new_class_rows = _compare_predictions(baseline, perturbed)
        row |= _describe_checks(baseline, perturbed, checks[perturbation])
        rows.append(label | {"kind": perturbation.kind, "severity": perturbation.severity_text} | row)
        class_rows += [label | class_row for class_row in new_class_rows]

    table = pd.DataFrame(rows, columns=TABLE_COLUMNS)
    table = table.sort_values(["missed_fraction", "flip_fraction"], ascending=False, ignore_index=True)
    class_table = pd.DataFrame(class_rows, columns=CLASS_COLUMNS)
    warnings = _list_model_warnings(baseline, classes.to_probabilities(repeated.logits))
    if failed_labels := [label for label, _, reason in skipped_rows if reason.startswith(MODEL_FAILURE_PREFIX)]:
        warnings.append(f"The model fails or gives no finite output under: {format_item_list(failed_labels)}.")
    return StressResult(
        table=table,
        class_table=class_table,
        not_applicable=pd.DataFrame(skipped_rows, columns=["perturbation", "ecg_count", "reason"]),
        headline=" ".join([*warnings, format_headline(table, class_table)]),
        warnings=warnings,
        notes=classes.notes,
        case_count=len(cases.rows),
        seed=seed,
    )
