"""Adherence: whether generated ECGs meet the conditions that were requested."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.errors import format_item_list
from ecgcore.core.numeric import compute_nanmean
from ecgcore.core.storage import ASSETS, read_json
from ecgcore.evaluation.checks.base import FAMILY_ERROR_RATE, Aspect, CheckResult
from ecgcore.evaluation.checks.classifier import (
    MIN_TRAINING_SIZE,
    RESAMPLE_COUNT,
    AurocEstimate,
    estimate_auroc,
    has_power_against_chance,
    train_and_predict,
)
from ecgcore.evaluation.checks.context import CheckContext, Input
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins
from ecgcore.evaluation.checks.waveforms import LabeledWaveforms, limit_sampling_rate, read_waveforms
from ecgcore.evaluation.feature_extraction import prepare_network_input
from ecgcore.models.checkpoints import load_checkpoint
from ecgcore.models.classification import predict_logits
from ecgcore.stats.bootstrap import compute_percentile_interval, compute_wilson_interval, iter_bootstrap_weights
from ecgcore.stats.proportions import Interval
from ecgcore.stats.ranking import estimate_areas
from ecgcore.stats.reconstruction import reconstruction_metrics
from ecgcore.stats.splits import split_subjects_in_half

LABEL_CLASSIFIER_PATH = ASSETS / "encoders" / "ptbxl-judge.safetensors"
# Bounds the memory of the completion check.
_MAX_COMPLETION_COUNT = 500
# The observed leads of a completed ECG equal the real ones, up to resampling and quantization (empirical).
_OBSERVED_LEAD_TOLERANCE_MV = 0.02
# A pass of a heart-rate check is conclusive only if its interval excludes this multiple of the limit.
_FAULT_LIMIT_RATIO = 3
# The half-width of a 95% interval in standard errors.
_Z_95 = 1.96


class _Predictions(NamedTuple):
    """A classifier's ``(n_ecgs, n_classes)`` scores of the generated ECGs, and its AUROCs on real ECGs."""

    classes: list[str]
    scores: FloatArray
    real_auroc: AurocEstimate
    real_class_aurocs: list[Interval]


def _estimate_class_auroc(is_positive: BoolArray, scores: FloatArray) -> Interval:
    return estimate_areas(is_positive, scores, np.arange(len(scores)))["auroc"]


def _mark_wide_interval(result: CheckResult) -> CheckResult:
    if result.high < _FAULT_LIMIT_RATIO * result.limit:
        return result
    return result.mark_inconclusive(f"too few requested heart rates to exclude {_FAULT_LIMIT_RATIO} times the limit")


def _compute_rate_errors(context: CheckContext) -> FloatArray:
    """Return the absolute error in bpm of each ECG with a requested rate; NaN where no rate is measurable."""
    is_requested = np.isfinite(context.requested_rates)
    return np.abs(context.generated.profile.heart_rates[is_requested] - context.requested_rates[is_requested])


def _check_unmeasured_rates(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    is_unmeasured = np.isnan(_compute_rate_errors(context))
    fraction = float(is_unmeasured.mean())
    low, high = compute_wilson_interval(np.array(is_unmeasured.sum()), np.array(len(is_unmeasured)))
    limit = spec.compute_limit(reference=0)
    result = spec.build_result(
        value=fraction,
        passed=spec.is_within_limit(fraction, limit),
        interval=(float(low), float(high)),
        limit=limit,
        n=len(is_unmeasured),
    )
    yield _mark_wide_interval(result)


def _check_rate_error(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    errors = _compute_rate_errors(context)
    finite_errors = errors[np.isfinite(errors)]
    count = len(finite_errors)
    if count == 0:
        return
    mean_error = float(compute_nanmean(errors))
    resamples = [finite_errors @ weights / count for weights in iter_bootstrap_weights(count, RESAMPLE_COUNT, 0)]
    limit = spec.compute_limit(reference=0)
    result = spec.build_result(
        value=mean_error,
        passed=spec.is_within_limit(mean_error, limit),
        interval=compute_percentile_interval(np.concatenate(resamples)),
        limit=limit,
        n=count,
    )
    yield _mark_wide_interval(result)


def _check_completion(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Compare completed leads with the true ones, if the generated set is the real set with leads inpainted."""
    real = context.real
    generated = context.generated
    if real.ecgs is None or generated.ecgs is None or len(real.names) != len(generated.names):
        return
    completed_leads = generated.ecgs.description.get("completed_leads") or ()
    is_completed = np.array([lead in completed_leads for lead in context.signal_format.leads])
    if not is_completed.any():
        return
    rows = np.random.default_rng(0).permutation(len(real.names))[:_MAX_COMPLETION_COUNT]
    completed = read_waveforms(generated, context.signal_format, rows)
    original = read_waveforms(real, context.signal_format, rows)
    if np.allclose(completed[:, ~is_completed], original[:, ~is_completed], atol=_OBSERVED_LEAD_TOLERANCE_MV):
        correlation = reconstruction_metrics(completed, original, is_completed)["pearson_r"]
        yield spec.build_result(value=1 - correlation, passed=None, n=len(rows))


def _predict_with_bundled_classifier(
    context: CheckContext, generated: LabeledWaveforms, classes: list[str]
) -> _Predictions | None:
    """Return None unless the bundled classifier supports the classes, the unit and the leads."""
    model, metadata = load_checkpoint(LABEL_CLASSIFIER_PATH)
    signal_format = limit_sampling_rate(context.signal_format)
    has_classes = set(classes) <= set(metadata.classes)
    has_leads = set(metadata.leads) <= set(signal_format.leads)
    if not (has_classes and has_leads and signal_format.units == "mV"):
        return None
    signals = prepare_network_input(generated.signals, signal_format, metadata.leads, metadata.fs)
    logits = predict_logits(model, signals, scaling=metadata.scaling)
    class_indices = [metadata.classes.index(name) for name in classes]
    real_aurocs = read_json(LABEL_CLASSIFIER_PATH.with_suffix(".json"))["auroc"]
    context.notes.append(
        "Label adherence uses a classifier trained on PTB-XL fold 8, which the bundled generator was not trained on."
    )
    class_aurocs = [Interval(real_aurocs[name], np.nan, np.nan) for name in classes]
    macro_auroc = AurocEstimate(float(np.mean([real_aurocs[name] for name in classes])))
    return _Predictions(classes, logits[:, class_indices], macro_auroc, class_aurocs)


def _predict_with_trained_classifier(
    context: CheckContext, generated: LabeledWaveforms, classes: list[str]
) -> _Predictions | None:
    """Train on half of the real subjects and test on the others. Return None if too few have labels for `classes`."""
    real = context.labeled_real
    if real is None or not set(classes) <= set(real.indicators) or real.subject_count < 2 * MIN_TRAINING_SIZE:
        return None
    is_train = split_subjects_in_half(real.subjects)
    indicators = real.indicators[classes].to_numpy()
    test_signals = np.concatenate([generated.signals, real.signals[~is_train]])
    scores = train_and_predict(real.signals[is_train], indicators[is_train], test_signals, context.progress)
    generated_scores, real_scores = np.split(scores, [len(generated.signals)])
    test_indicators = indicators[~is_train]
    class_aurocs = list(map(_estimate_class_auroc, test_indicators.T == 1, real_scores.T, strict=True))
    return _Predictions(classes, generated_scores, estimate_auroc(test_indicators, real_scores), class_aurocs)


def _predict_labels(context: CheckContext) -> _Predictions | None:
    """Return None, with a note, if no classifier can score the requested labels."""
    generated = context.labeled_generated
    assert generated is not None
    classes = generated.list_varying_classes()
    if not classes:
        context.notes.append("Label adherence is not measured, because the requested classes do not vary.")
        return None
    predictions = _predict_with_bundled_classifier(context, generated, classes)
    if predictions is None:
        predictions = _predict_with_trained_classifier(context, generated, classes)
    if predictions is None:
        context.notes.append(f"Label adherence needs {2 * MIN_TRAINING_SIZE} real ECGs with the same labels.")
    else:
        context.notes.append(f"The label AUROC is the mean over {format_item_list(classes)}.")
    return predictions


def _compute_chance_error(is_positive: BoolArray) -> float:
    """Return the standard error of the AUROC of random scores, which follows from the Mann-Whitney variance."""
    return float(np.sqrt((len(is_positive) + 1) / (12 * is_positive.sum() * (~is_positive).sum())))


def _check_labels(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Fail if the whole interval of the macro AUROC is below that on real ECGs by more than the margin."""
    generated = context.labeled_generated
    assert generated is not None
    predictions = context.get_or_compute(_predict_labels)
    assert context.generated.indicators is not None
    omission = ""
    if unlabeled_count := int(context.generated.indicators.isna().any(axis=1).sum()):
        omission = f"{unlabeled_count:,} ECGs request no class that can be checked, such as a rhythm alone"
    if predictions is None:
        result = spec.build_result(value=np.nan, passed=None, n=len(generated.signals))
        yield result.mark_inconclusive(omission or "the requested labels could not be checked")
        return
    indicators = generated.indicators[predictions.classes].to_numpy()
    auroc = estimate_auroc(indicators, predictions.scores)
    _, high = auroc.interval
    limit = spec.compute_limit(predictions.real_auroc.value) - (high - auroc.value)
    result = spec.build_result(
        value=auroc.value,
        passed=spec.is_within_limit(auroc.value, limit),
        interval=auroc.interval,
        real=predictions.real_auroc.value,
        real_interval=predictions.real_auroc.interval,
        limit=limit,
        n=len(indicators),
    )
    # The mean of the classes' standard errors is an upper bound on that of their mean.
    chance_error = float(np.mean([_compute_chance_error(column == 1) for column in indicators.T]))
    is_conclusive = has_power_against_chance(limit, chance_error)
    reason = omission or ("" if is_conclusive else "ignored labels could also have passed")
    yield result.mark_inconclusive(reason) if reason else result


def _check_class_labels(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Apply the rule of `_check_labels` to each class, with a Bonferroni correction over the classes."""
    generated = context.labeled_generated
    predictions = context.get_or_compute(_predict_labels)
    if generated is None or predictions is None:
        return
    z_score = scipy.stats.norm.isf(FAMILY_ERROR_RATE / len(predictions.classes))
    for name, scores, real in zip(
        predictions.classes, predictions.scores.T, predictions.real_class_aurocs, strict=True
    ):
        is_positive = generated.indicators[name].to_numpy() == 1
        auroc = _estimate_class_auroc(is_positive, scores)
        # The bundled classifier's AUROC has no interval.
        real_error = np.nan_to_num(real.value - real.low) / _Z_95
        limit = spec.compute_limit(real.value) - z_score * np.hypot((auroc.high - auroc.value) / _Z_95, real_error)
        result = spec.build_result(
            value=auroc.value,
            passed=spec.is_within_limit(auroc.value, limit),
            interval=(auroc.low, auroc.high),
            real=real.value,
            real_interval=(real.low, real.high),
            limit=float(limit),
            n=int(is_positive.sum()),
        )
        # The interval of an AUROC at chance is wider than the observed one, and would lower the limit further.
        chance_error = _compute_chance_error(is_positive)
        chance_limit = spec.compute_limit(real.value) - z_score * np.hypot(chance_error, real_error)
        if not has_power_against_chance(chance_limit, chance_error):
            result = result.mark_inconclusive("too few ECGs of a diagnosis")
        yield replace(result, diagnosis=name)
    for name in generated.indicators.columns[generated.indicators.all()]:
        result = spec.build_result(value=np.nan, passed=None, n=len(generated.signals))
        yield replace(result, diagnosis=name).mark_inconclusive("a diagnosis is requested for every ECG")


# The margins are empirical.
CHECKS = (
    CheckSpec(
        metric="rate_unmeasured",
        aspect=Aspect.ADHERENCE,
        required_inputs=(Input.REQUESTED_RATES,),
        direction=Direction.LOWER,
        margins=Margins(absolute=0.05),
        compute=_check_unmeasured_rates,
    ),
    CheckSpec(
        metric="rate_error",
        aspect=Aspect.ADHERENCE,
        required_inputs=(Input.REQUESTED_RATES,),
        direction=Direction.LOWER,
        margins=Margins(absolute=5),
        compute=_check_rate_error,
    ),
    CheckSpec(
        metric="completion_error",
        aspect=Aspect.ADHERENCE,
        required_inputs=(Input.REAL_WAVEFORMS,),
        direction=Direction.LOWER,
        margins=None,
        compute=_check_completion,
    ),
    CheckSpec(
        metric="label_auroc",
        aspect=Aspect.ADHERENCE,
        required_inputs=(Input.GENERATED_LABELS,),
        direction=Direction.HIGHER,
        margins=Margins(absolute=0.05),
        compute=_check_labels,
    ),
    CheckSpec(
        metric="class_auroc",
        aspect=Aspect.ADHERENCE,
        required_inputs=(Input.GENERATED_LABELS,),
        direction=Direction.HIGHER,
        margins=Margins(absolute=0.05),
        compute=_check_class_labels,
        label="Label AUROC by diagnosis",
        help="How well a classifier of real ECGs detects one requested diagnosis among the other generated ECGs.",
    ),
)
