"""Fidelity: whether a classifier can separate the generated ECGs from real ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.progress import Progress, create_stage_progress
from ecgcore.evaluation.checks.base import Aspect, CheckResult
from ecgcore.evaluation.checks.classifier import CHANCE_AUROC
from ecgcore.evaluation.checks.context import CheckContext, Input
from ecgcore.evaluation.checks.grouping import find_groups, permute_groups, rank_groups
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins
from ecgcore.evaluation.checks.waveforms import limit_sampling_rate, read_waveforms
from ecgcore.evaluation.discriminator import (
    FULL_TEST_SIZE,
    FULL_TRAIN_SIZE,
    DiscriminatorScores,
    compute_discriminator_scores,
    compute_feature_scores,
)
from ecgcore.evaluation.feature_set import FeatureSet, FeatureSpace, Profile, find_independent_leads
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.proportions import UNDEFINED, Interval
from ecgcore.stats.ranking import estimate_areas

# A pass is conclusive only if its interval excludes this AUROC, which is halfway to perfect separation.
_FAULT_AUROC = 0.75
# In cross-validation, each of two ECGs trains the classifier that scores the other, which doubles the variance.
_CROSS_VALIDATION_WIDTH_RATIO = np.sqrt(2)
_MAX_SET_SIZE = FULL_TRAIN_SIZE + FULL_TEST_SIZE
# The network's test ECGs per set: enough for an interval of about ±0.1, and more in proportion to a larger set.
_MIN_TEST_SIZE = 60
# With fewer ECGs per set, too few remain to train the network (empirical).
_MIN_NETWORK_SET_SIZE = 150
# A resampling filter alters the spectrum above this fraction of the Nyquist frequency, and the ends of a signal.
_PASSBAND_FRACTION = 0.7
_EDGE_DURATION_S = 0.2
# Keeps the logarithm of a flat lead's standard deviation finite.
_MIN_STD = 1e-6
# Limits the size of the JSON output and the report.
_MAX_LISTED_ECG_COUNT = 20


class _Sample(NamedTuple):
    """Rows of the pooled sets, as one side of a two-sample test."""

    rows: IntArray
    group_indices: IntArray
    ranks: FloatArray

    def select(self, indices: IntArray) -> _Sample:
        return _Sample(self.rows[indices], self.group_indices[indices], self.ranks[indices])


@dataclass(frozen=True)
class _Design:
    """The samples of the two tests. Their rows index the pool: `real_rows` of the real set, then `generated_rows`."""

    real_rows: IntArray
    generated_rows: IntArray
    features: FloatArray
    comparison: tuple[_Sample, _Sample]
    baseline: tuple[_Sample, _Sample]


class _TestResult(NamedTuple):
    auroc: Interval
    scores: DiscriminatorScores
    generated: _Sample


@dataclass(frozen=True)
class TwoSampleTest:
    """The result of one classifier.

    Attributes
    ----------
    auroc, real_auroc : Interval
        For real against generated, and for real against real.
    test_count : int
        The number of generated ECGs that were scored.
    detected : DataFrame
        The ``name`` and ``discriminator_score`` of the generated ECGs that score highest, and ``real_percentile``:
        the percentage of the scored real ECGs with a lower score.
    """

    auroc: Interval
    real_auroc: Interval
    test_count: int
    detected: pd.DataFrame


def _select_invariant_features(profile: Profile) -> FloatArray:
    """Return the features that depend on neither an offset nor a resampling filter."""
    passband_size = round(_PASSBAND_FRACTION * profile.log_spectrum.shape[1])
    return np.column_stack(
        [
            np.nan_to_num(profile.measures),
            np.log(profile.lead_stds + _MIN_STD),
            profile.lead_correlations,
            profile.log_spectrum[:, :passband_size],
            profile.get_features(FeatureSpace.BEAT_SHAPE),
            profile.embedding,
        ]
    )


def _get_subject_indices(feature_set: FeatureSet, rows: IntArray) -> IntArray:
    return encode_groups(None if feature_set.subjects is None else feature_set.subjects[rows], len(rows))


def _create_design(context: CheckContext) -> _Design:
    rng = np.random.default_rng(0)
    real, generated = context.real, context.generated
    size = min(len(real.names), len(generated.names), _MAX_SET_SIZE)
    real_rows = rng.permutation(len(real.names))[: 2 * size]
    generated_rows = rng.permutation(len(generated.names))[:size]
    real_count = len(real_rows)
    profiles = (real.profile.select(real_rows), generated.profile.select(generated_rows))
    subject_indices = np.concatenate(
        [_get_subject_indices(real, real_rows), real_count + _get_subject_indices(generated, generated_rows)]
    )
    real_features, generated_features = context.draws.get_features(FeatureSpace.HANDCRAFTED)
    pooled_features = np.vstack([real_features[real_rows], generated_features[generated_rows]])
    group_indices = find_groups(pooled_features, subject_indices, real_count)

    def create_pair(first_rows: IntArray, second_rows: IntArray) -> tuple[_Sample, _Sample]:
        ranks = rank_groups(group_indices[np.concatenate([first_rows, second_rows])], len(first_rows), rng)
        first_ranks, second_ranks = np.split(ranks, [len(first_rows)])
        return (
            _Sample(first_rows, group_indices[first_rows], first_ranks),
            _Sample(second_rows, group_indices[second_rows], second_ranks),
        )

    # The two real samples have different subjects.
    real_order = permute_groups(group_indices[:real_count], rng)
    half_size = real_count // 2
    return _Design(
        real_rows,
        generated_rows,
        np.vstack([_select_invariant_features(profile) for profile in profiles]),
        comparison=create_pair(np.arange(size), real_count + np.arange(size)),
        baseline=create_pair(real_order[:half_size], real_order[half_size : 2 * half_size]),
    )


def _evaluate_scores(scores: DiscriminatorScores, real: _Sample, generated: _Sample) -> _TestResult:
    is_generated = np.repeat([False, True], [len(real.rows), len(generated.rows)])
    group_indices = np.concatenate([real.group_indices, generated.group_indices])
    return _TestResult(estimate_areas(is_generated, np.concatenate(scores), group_indices)["auroc"], scores, generated)


def _run_tests(context: CheckContext, run_test: Callable[[_Sample, _Sample, Progress], _TestResult]) -> TwoSampleTest:
    """Apply `run_test` to real against generated, and to real against real."""
    design = context.get_or_compute(_create_design)
    result = run_test(*design.comparison, create_stage_progress(context.progress, 0, 2))
    baseline = run_test(*design.baseline, create_stage_progress(context.progress, 1, 2))
    order = np.argsort(-result.scores.generated, kind="stable")[:_MAX_LISTED_ECG_COUNT]
    scores = result.scores.generated[order].astype(float)
    rows = design.generated_rows[result.generated.rows[order] - len(design.real_rows)]
    lower_counts = np.searchsorted(np.sort(result.scores.real), scores)
    detected = {
        "name": [context.generated.names[row] for row in rows],
        "discriminator_score": scores,
        "real_percentile": 100 * lower_counts / max(len(result.scores.real), 1),
    }
    return TwoSampleTest(result.auroc, baseline.auroc, len(result.generated.rows), pd.DataFrame(detected))


def _describe_sizes(design: _Design) -> str:
    size = len(design.generated_rows)
    baseline_size = len(design.baseline[0].rows)
    return f"{size:,} ECGs per set" + ("" if size == baseline_size else f" ({baseline_size:,} for real against real)")


def run_feature_test(context: CheckContext) -> TwoSampleTest:
    """Cross-validate the ridge classifier on the features."""
    design = context.get_or_compute(_create_design)
    context.notes.append(f"The feature classifier is cross-validated on {_describe_sizes(design)}.")

    def run_test(real: _Sample, generated: _Sample, _: Progress) -> _TestResult:
        features = design.features
        scores = compute_feature_scores(features[real.rows], features[generated.rows], real.ranks, generated.ranks)
        result = _evaluate_scores(scores, real, generated)
        value = result.auroc.value
        low, high = np.clip(value + _CROSS_VALIDATION_WIDTH_RATIO * (np.array(result.auroc[1:]) - value), 0, 1)
        return result._replace(auroc=Interval(value, float(low), float(high)))

    return _run_tests(context, run_test)


def _remove_resampling_artifacts(signals: FloatArray, fs: float) -> FloatArray:
    edge_size = round(_EDGE_DURATION_S * fs)
    coefficients = scipy.fft.dct(signals[..., edge_size:-edge_size])
    coefficients[..., round(_PASSBAND_FRACTION * coefficients.shape[-1]) :] = 0
    return np.asarray(scipy.fft.idct(coefficients))


def _read_pooled_waveforms(context: CheckContext, design: _Design) -> FloatArray:
    signal_format = limit_sampling_rate(context.signal_format)
    lead_indices = find_independent_leads(signal_format.leads)
    sides = [(context.real, design.real_rows), (context.generated, design.generated_rows)]
    signals = np.concatenate([read_waveforms(side, signal_format, rows)[:, lead_indices] for side, rows in sides])
    source_rates = {recording.fs for side, _ in sides if side.ecgs for recording in side.ecgs.head}
    if len(source_rates) == 1:
        return signals
    cutoff_hz = _PASSBAND_FRACTION * signal_format.fs / 2
    context.notes.append(f"The sets' sampling rates differ, so the discriminator sees them below {cutoff_hz:g} Hz.")
    return _remove_resampling_artifacts(signals, signal_format.fs)


def run_waveform_test(context: CheckContext) -> TwoSampleTest | None:
    """Train and test the network on the waveforms. Return None, with a note, if the sets do not allow it."""
    design = context.get_or_compute(_create_design)
    if context.real.ecgs is None or len(design.generated_rows) < _MIN_NETWORK_SET_SIZE:
        context.notes.append(
            f"The waveform discriminator needs the waveforms of {_MIN_NETWORK_SET_SIZE} real and "
            f"{_MIN_NETWORK_SET_SIZE} generated ECGs, so only the feature classifier is used."
        )
        return None
    signals = _read_pooled_waveforms(context, design)
    fs = limit_sampling_rate(context.signal_format).fs
    context.notes.append(f"The waveform discriminator splits {_describe_sizes(design)} into training and test ECGs.")

    def run_test(real: _Sample, generated: _Sample, progress: Progress) -> _TestResult:
        test_fraction = max(FULL_TEST_SIZE / _MAX_SET_SIZE, min(_MIN_TEST_SIZE / len(real.rows), 0.5))
        train = [side.select(np.flatnonzero(side.ranks >= test_fraction)) for side in (real, generated)]
        test = [side.select(np.flatnonzero(side.ranks < test_fraction)) for side in (real, generated)]
        if not all(len(side.rows) for side in (*train, *test)):  # A set of duplicates is one group.
            no_rows = np.empty(0, np.intp)
            return _TestResult(UNDEFINED, DiscriminatorScores(np.empty(0), np.empty(0)), generated.select(no_rows))
        real_train, generated_train, real_test, generated_test = (signals[side.rows] for side in (*train, *test))
        scores = compute_discriminator_scores(
            real_train, generated_train, real_test, generated_test, fs, progress=progress
        )
        return _evaluate_scores(scores, *test)

    return _run_tests(context, run_test)


def _build_result(spec: CheckSpec, test: TwoSampleTest) -> CheckResult:
    """Fail if the whole interval of the AUROC is above chance by more than the margin."""
    auroc = test.auroc
    limit = spec.compute_limit(CHANCE_AUROC) + auroc.value - auroc.low
    result = spec.build_result(
        value=auroc.value,
        passed=spec.is_within_limit(auroc.value, limit),
        interval=(auroc.low, auroc.high),
        real=test.real_auroc.value,
        real_interval=(test.real_auroc.low, test.real_auroc.high),
        limit=limit,
        n=test.test_count,
    )
    if auroc.high < _FAULT_AUROC:
        return result
    return result.mark_inconclusive(f"too few distinct ECGs to exclude a discriminator AUROC of {_FAULT_AUROC}")


def _check_features(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    yield _build_result(spec, context.get_or_compute(run_feature_test))


def _check_waveforms(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    if test := context.get_or_compute(run_waveform_test):
        yield _build_result(spec, test)


def list_detected_ecgs(context: CheckContext, checks: list[CheckResult]) -> pd.DataFrame | None:
    """Return `TwoSampleTest.detected` of the classifier in `checks` with the higher AUROC, with its ``metric``."""
    tests = {_FEATURE_CHECK.metric: run_feature_test, _WAVEFORM_CHECK.metric: run_waveform_test}
    results = [check for check in checks if check.metric in tests and np.isfinite(check.value)]
    if not results:
        return None
    metric = max(results, key=lambda check: check.value).metric
    test = context.get_or_compute(tests[metric])
    assert test is not None
    return test.detected.assign(metric=metric)


_WAVEFORM_CHECK = CheckSpec(
    metric="discriminator_auroc",
    aspect=Aspect.FIDELITY,
    required_inputs=(Input.DISCRIMINATOR_ENABLED,),
    direction=Direction.LOWER,
    margins=Margins(absolute=0.05),  # Empirical.
    compute=_check_waveforms,
    label="Discriminator AUROC, waveforms",
    help="How well a network that is trained on both sets separates their held-out ECGs; 0.5 is chance.",
)
_FEATURE_CHECK = replace(
    _WAVEFORM_CHECK,
    metric="feature_discriminator_auroc",
    compute=_check_features,
    label="Discriminator AUROC, features",
    help="How well a cross-validated linear classifier separates the sets by their features; 0.5 is chance.",
)
CHECKS = (_WAVEFORM_CHECK, _FEATURE_CHECK)
