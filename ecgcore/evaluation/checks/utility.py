"""Utility: training on generated ECGs and testing on real ones (TSTR; Esteban et al. 2017)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.errors import format_item_list
from ecgcore.core.progress import create_stage_progress
from ecgcore.evaluation.checks.base import Aspect, CheckResult
from ecgcore.evaluation.checks.classifier import (
    MIN_TRAINING_SIZE,
    AurocEstimate,
    estimate_auroc,
    has_power_against_chance,
    train_and_predict,
)
from ecgcore.evaluation.checks.context import CheckContext, Input
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins
from ecgcore.evaluation.checks.waveforms import LabeledWaveforms
from ecgcore.stats.bootstrap import compute_percentile_interval
from ecgcore.stats.splits import split_subjects_in_half

# Unless the interval of the real-trained classifier is above this, any generated set would pass (empirical).
_MIN_REAL_AUROC = 0.55
_CLASSIFIER_COUNT = 3
_REQUIRED_INPUTS = (Input.UTILITY_ENABLED, Input.REAL_WAVEFORMS, Input.GENERATED_LABELS)


class _TestAurocs(NamedTuple):
    """The AUROC on held-out real subjects, by training set, and the size of the real and the generated one."""

    real: AurocEstimate
    generated: AurocEstimate
    combined: AurocEstimate
    train_size: int


def _compare_training_sets(
    context: CheckContext, real: LabeledWaveforms, generated: LabeledWaveforms, classes: list[str]
) -> _TestAurocs | None:
    rng = np.random.default_rng(0)
    is_train = split_subjects_in_half(real.subjects)
    train_size = min(int(is_train.sum()), len(generated.signals))
    real_indices = rng.permutation(np.flatnonzero(is_train))[:train_size]
    generated_indices = rng.permutation(len(generated.signals))[:train_size]
    real_indicators = real.indicators[classes].to_numpy()
    generated_indicators = generated.indicators[classes].to_numpy()
    signals = np.concatenate([real.signals[real_indices], generated.signals[generated_indices]])
    indicators = np.concatenate([real_indicators[real_indices], generated_indicators[generated_indices]])
    test_signals = real.signals[~is_train]

    def evaluate_training_set(train_signals: FloatArray, train_indicators: IntArray, stage: int) -> AurocEstimate:
        progress = create_stage_progress(context.progress, stage, _CLASSIFIER_COUNT)
        scores = train_and_predict(train_signals, train_indicators, test_signals, progress)
        return estimate_auroc(real_indicators[~is_train], scores)

    real_auroc = evaluate_training_set(signals[:train_size], indicators[:train_size], stage=0)
    real_low, _ = real_auroc.interval
    if not real_low > _MIN_REAL_AUROC:
        context.notes.append(
            "Utility is not measured, because a classifier trained on the real ECGs does not reach an AUROC clearly "
            f"above {_MIN_REAL_AUROC}."
        )
        return None
    context.notes.append(
        f"Each classifier is trained on {train_size:,} ECGs and tested on {len(test_signals):,} real ones. Its AUROC "
        f"is the mean over {format_item_list(classes)}."
    )
    return _TestAurocs(
        real=real_auroc,
        generated=evaluate_training_set(signals[train_size:], indicators[train_size:], stage=1),
        combined=evaluate_training_set(signals, indicators, stage=2),
        train_size=train_size,
    )


def _estimate_test_aurocs(context: CheckContext) -> _TestAurocs | None:
    """Train on equally many real and generated ECGs, and on both. Return None, with a note, if that is not possible."""
    real = context.labeled_real
    generated = context.labeled_generated
    if real is not None and generated is not None:
        classes = [name for name in real.list_varying_classes() if name in generated.indicators]
        if classes and min(real.subject_count // 2, len(generated.signals)) >= MIN_TRAINING_SIZE:
            return _compare_training_sets(context, real, generated, classes)
    context.notes.append(
        f"Utility needs {2 * MIN_TRAINING_SIZE} real and {MIN_TRAINING_SIZE} generated ECGs with the same labels."
    )
    return None


def _check_tstr(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Fail if the whole interval of the paired difference between the AUROC and its limit is negative."""
    aurocs = context.get_or_compute(_estimate_test_aurocs)
    if aurocs is None:
        return
    assert spec.margins is not None
    min_ratio = 1 - spec.margins.relative
    _, high = compute_percentile_interval(aurocs.generated.resamples - min_ratio * aurocs.real.resamples)
    limit = aurocs.generated.value - high
    result = spec.build_result(
        value=aurocs.generated.value,
        passed=high >= 0,
        interval=aurocs.generated.interval,
        real=aurocs.real.value,
        real_interval=aurocs.real.interval,
        limit=limit,
        n=aurocs.train_size,
    )
    is_conclusive = has_power_against_chance(limit, float(np.nanstd(aurocs.generated.resamples)))
    yield result if is_conclusive else result.mark_inconclusive("a classifier at chance could also have passed")


def _check_augmentation(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    aurocs = context.get_or_compute(_estimate_test_aurocs)
    if aurocs is not None:
        yield spec.build_result(
            value=aurocs.combined.value,
            passed=None,
            interval=aurocs.combined.interval,
            real=aurocs.real.value,
            real_interval=aurocs.real.interval,
            n=aurocs.train_size,
        )


CHECKS = (
    CheckSpec(
        metric="tstr",
        aspect=Aspect.UTILITY,
        required_inputs=_REQUIRED_INPUTS,
        direction=Direction.HIGHER,
        margins=Margins(relative=0.1),  # Empirical.
        compute=_check_tstr,
    ),
    CheckSpec(
        metric="augmented",
        aspect=Aspect.UTILITY,
        required_inputs=_REQUIRED_INPUTS,
        direction=Direction.HIGHER,
        margins=None,
        compute=_check_augmentation,
    ),
)
