"""The bundled generator against PTB-XL patients outside its training set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

import ecgcore
from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.datasets.registry import SUPERCLASSES
from ecgcore.datasets.windows import prepare_windows
from ecgcore.evaluation.checks.adherence import LABEL_CLASSIFIER_PATH
from ecgcore.evaluation.checks.classifier import estimate_auroc
from ecgcore.evaluation.copies.membership import compute_membership_scores
from ecgcore.evaluation.metrics.distribution import compute_feature_metrics, standardize_features
from ecgcore.models.checkpoints import load_checkpoint
from ecgcore.models.classification import predict_logits
from ecgcore.signal.filters import remove_baseline

_CORPUS_FS = 100
_MEASUREMENT_FS = 500
_TRAINING_FOLDS = range(1, 8)
_TEST_FOLD = 10
# The sample sizes that docs/model-card.md reports.
_DRAW_COUNT = 10
_DRAW_SIZE = 600
_TRAINING_SIZE = 4000
_UTILITY_SEED_COUNT = 3
_HEART_RATE_COUNT = 500
_COMPLETION_SIZE = 300
_COMPLETION_DRAW_COUNT = 8


@dataclass(frozen=True)
class _EvaluationSets:
    train: FloatArray
    train_labels: IntArray
    real: FloatArray
    labels: IntArray
    generated: FloatArray
    """One ECG for each row of `labels`."""


def sample_for_labels(labels, seed):
    """Generate a 12-lead ECG at 100 Hz for each row of superclass indicators."""
    class_names = [np.array(SUPERCLASSES)[row == 1].tolist() for row in labels]
    return ecgcore.sample(n=len(labels), seed=seed, fs=_CORPUS_FS, cond={"labels": class_names})


def _load_evaluation_sets():
    windows = prepare_windows(ecgcore.open_corpus("ptbxl"), fs=_CORPUS_FS, leads=STANDARD_LEADS)
    train_indices = np.flatnonzero(windows.rows["fold"].isin(_TRAINING_FOLDS))
    test_indices = np.flatnonzero(windows.rows["fold"] == _TEST_FOLD)
    return _EvaluationSets(
        train=windows.signals[train_indices],
        train_labels=windows.labels[train_indices],
        real=windows.signals[test_indices],
        labels=windows.labels[test_indices],
        generated=sample_for_labels(windows.labels[test_indices], seed=1),
    )


def _compare_features(reference, other):
    reference, other, _ = standardize_features(reference, other)
    return compute_feature_metrics(reference, other)


def _measure_distribution(sets):
    real = ecgcore.handcrafted_features(sets.real, _CORPUS_FS)
    generated = ecgcore.handcrafted_features(sets.generated, _CORPUS_FS)
    rng = np.random.default_rng(0)
    generated_draws = []
    baseline_draws = []
    for _ in range(_DRAW_COUNT):
        reference, other_real, _ = np.split(real[rng.permutation(len(real))], [_DRAW_SIZE, 2 * _DRAW_SIZE])
        generated_draws.append(_compare_features(reference, generated[rng.permutation(len(generated))[:_DRAW_SIZE]]))
        baseline_draws.append(_compare_features(reference, other_real))
    ratios = pd.DataFrame(generated_draws).median() / pd.DataFrame(baseline_draws).median()
    results = {f"{name} ÷ real against real": ratios[name] for name in ("frechet_distance", "precision", "recall")}
    return results | {"Einthoven residual": ecgcore.einthoven_residual(sets.generated, STANDARD_LEADS)["mean"]}


def _measure_heart_rate_adherence():
    requested_rates = np.random.default_rng(0).uniform(30, 200, _HEART_RATE_COUNT)
    ecgs = ecgcore.sample(n=_HEART_RATE_COUNT, seed=2, fs=_MEASUREMENT_FS, cond={"heart_rate": requested_rates})
    adherence = ecgcore.adherence(requested_rates, ecgcore.heart_rate(ecgs, _MEASUREMENT_FS))
    return {
        "heart-rate error, bpm": adherence["mae"],
        f"heart rates not measured, of {_HEART_RATE_COUNT}": _HEART_RATE_COUNT - adherence["n_valid"],
    }


def _measure_label_adherence(sets):
    classifier, metadata = load_checkpoint(LABEL_CLASSIFIER_PATH)

    def compute_auroc(ecgs):
        logits = predict_logits(classifier, ecgs, scaling=metadata.scaling)
        return ecgcore.label_metrics(logits, sets.labels)["macro_auroc"]

    return {"label AUROC": compute_auroc(sets.generated), "label AUROC on real ECGs": compute_auroc(sets.real)}


def _measure_utility(sets):
    """Return TSTR ÷ TRTR over seeds, each of which draws its own training ECGs and initial weights."""
    scores = []
    for seed in range(_UTILITY_SEED_COUNT):
        indices = np.random.default_rng(seed).permutation(len(sets.train))[:_TRAINING_SIZE]
        labels = sets.train_labels[indices]
        settings = {"width": 16, "epochs": 12, "lr": 3e-3, "seed": seed}
        training_sets = (sample_for_labels(labels, seed=3 + seed), sets.train[indices])
        scores.append(
            [ecgcore.tstr(ecgs, labels, sets.real, sets.labels, **settings)["macro_auroc"] for ecgs in training_sets]
        )
    tstr, trtr = np.transpose(scores)
    ratios = tstr / trtr
    low, high = scipy.stats.ttest_1samp(ratios, 1).confidence_interval()
    return {
        "TSTR": tstr.mean(),
        "TRTR": trtr.mean(),
        f"TSTR ÷ TRTR, mean of {_UTILITY_SEED_COUNT} seeds": f"{ratios.mean():.4f} ({low:.4f} to {high:.4f})",
    }


def _measure_privacy(sets):
    threshold_ecgs, holdout_ecgs = np.split(sets.real, [len(sets.real) // 2])
    rng = np.random.default_rng(0)
    member_indices = rng.permutation(len(sets.train))[: len(sets.real)]
    generated = sample_for_labels(rng.permutation(sets.train_labels)[:_TRAINING_SIZE], seed=8)
    matches = ecgcore.find_copies(np.concatenate([generated, holdout_ecgs]), sets.train, threshold_ecgs, _CORPUS_FS)
    results = {}
    for name, labels in {
        "generated": matches["match"][: len(generated)],
        "held-out real": matches["match"][len(generated) :],
    }.items():
        counts = f"{(labels == 'copy').sum()} and {(labels == 'near match').sum()} of {len(labels):,}"
        results[f"copies and near matches among {name}"] = counts
    estimate = estimate_auroc(
        *compute_membership_scores(sets.train[member_indices], sets.real, [generated], _CORPUS_FS)
    )
    low, high = estimate.interval
    return results | {"membership-inference AUROC": f"{estimate.value:.3f} ({low:.3f} to {high:.3f})"}


def _complete_by_regression(train, ecgs, is_observed):
    """Predict every lead of `ecgs` from the observed leads, with a least-squares map fitted on `train`."""
    samples = (train - train.mean(2, keepdims=True)).swapaxes(1, 2).reshape(-1, train.shape[1])
    weights = np.linalg.lstsq(samples[:, is_observed], samples, rcond=None)[0]
    return weights.T @ ecgs[:, is_observed]


def _measure_completion(sets):
    is_observed = np.isin(INDEPENDENT_LEADS, ("I", "II", "V2"))
    train = select_leads(sets.train[:_TRAINING_SIZE], STANDARD_LEADS, INDEPENDENT_LEADS)
    expected = select_leads(sets.real[:_COMPLETION_SIZE], STANDARD_LEADS, INDEPENDENT_LEADS)
    expected = expected[np.isfinite(ecgcore.heart_rate(expected[:, is_observed], _CORPUS_FS))]
    draws = [
        ecgcore.sample(n=len(expected), seed=seed, fs=_CORPUS_FS, obs=expected, obs_mask=is_observed, derive_12=False)
        for seed in range(_COMPLETION_DRAW_COUNT)
    ]
    unfiltered = [np.mean(draws, axis=0), _complete_by_regression(train, expected, is_observed), expected]
    filtered = [remove_baseline(ecgs, _CORPUS_FS) for ecgs in unfiltered]
    results = {}
    for band, (completed, linear, reference) in {"unfiltered": unfiltered, "above 0.5 Hz": filtered}.items():
        error = 1 - ecgcore.reconstruction_metrics(completed, reference, ~is_observed)["pearson_r"]
        linear_error = 1 - ecgcore.reconstruction_metrics(linear, reference, ~is_observed)["pearson_r"]
        results[f"completion, 1 − r, {band}"] = error
        results[f"linear map, 1 − r, {band}"] = linear_error
        results[f"relative error reduction, {band}"] = 1 - error / linear_error
    return results


def benchmark_generator():
    """Measure the generator's figures in the model card."""
    sets = _load_evaluation_sets()
    return (
        _measure_distribution(sets)
        | _measure_heart_rate_adherence()
        | _measure_label_adherence(sets)
        | _measure_utility(sets)
        | _measure_privacy(sets)
        | _measure_completion(sets)
    )
