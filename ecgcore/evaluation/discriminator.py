"""Classifier two-sample tests (Lopez-Paz and Oquab 2017): a network on waveforms, and ridge on features."""

from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.cache import get_or_compute_array
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.models.architectures import build_classifier
from ecgcore.models.classification import predict_logits
from ecgcore.models.devices import select_device
from ecgcore.models.training import TrainingConfig, train_model

# The full protocol, which the model card reports. The sizes are per set.
FULL_TRAIN_SIZE = 3000
FULL_TEST_SIZE = 800
_FULL_STEP_COUNT = 1500
_FULL_WIDTH = 32
_FULL_CROP_COUNT = 64
_PEAK_LEARNING_RATE = 2e-3
_CROP_DURATION_S = 2.5
_MIN_RESOLUTION_MV = 0.001
# Smaller training sets get a narrower network and smaller batches, so that they take seconds (empirical).
_MIN_WIDTH = 8
_MIN_CROP_COUNT = 16
_MIN_STEP_COUNT = 200
# Twice the 10 µV that coarse recorders resolve. Larger steps are a defect, which the discriminator may detect.
_MAX_RESOLUTION_MV = 0.02
_RESOLUTION_TEST_SIZE = 64

_FOLD_COUNT = 5
# The ridge penalty per standardized feature (empirical).
_RIDGE_PENALTY = 0.3
# Standardized features are clipped, so that an outlier cannot dominate the fit (empirical).
_MAX_ABS_Z_SCORE = 4


class DiscriminatorScores(NamedTuple):
    """The scores of ECGs that the classifier was not trained on. A higher score means "generated"."""

    real: FloatArray
    generated: FloatArray


class DiscriminatorConfig(NamedTuple):
    """The width of the network, its number of training steps, and the crops per set in each step."""

    width: int
    step_count: int
    crop_count: int


def scale_discriminator(train_size: int) -> DiscriminatorConfig:
    """Return the settings for `train_size` ECGs per set. From `FULL_TRAIN_SIZE` on, they are the full protocol."""
    fraction = min(train_size / FULL_TRAIN_SIZE, 1)
    return DiscriminatorConfig(
        width=_MIN_WIDTH * int(np.interp(fraction, [0, 1], [_MIN_WIDTH, _FULL_WIDTH]) / _MIN_WIDTH + 0.5),
        step_count=round(np.interp(fraction, [0, 1], [_MIN_STEP_COUNT, _FULL_STEP_COUNT])),
        crop_count=round(np.interp(fraction, [0, 1], [_MIN_CROP_COUNT, _FULL_CROP_COUNT])),
    )


def _estimate_resolution(signals: FloatArray) -> float:
    """Return the quantization step in mV, rounded to 0.01 µV and at least 1 µV."""
    steps = np.diff(np.sort(signals[:_RESOLUTION_TEST_SIZE]))
    min_steps = np.where(steps > 0, steps, np.inf).min(-1)
    resolution = round(float(np.median(min_steps)), 5)
    return resolution if _MIN_RESOLUTION_MV < resolution <= _MAX_RESOLUTION_MV else _MIN_RESOLUTION_MV


def _quantize_and_center(signals: FloatArray, resolution: float) -> FloatArray:
    quantized = np.round(signals / resolution) * resolution
    return np.asarray(quantized - quantized.mean(-1, keepdims=True), np.float32)


def _train_network(
    real: FloatArray, generated: FloatArray, fs: float, architecture: str, seed: int, progress: Progress
) -> nn.Module:
    config = scale_discriminator(min(len(real), len(generated)))
    _, lead_count, sample_count = real.shape
    crop_length = min(round(_CROP_DURATION_S * fs), sample_count)
    device = select_device(None)
    model = build_classifier(architecture, n_leads=lead_count, n_classes=1, width=config.width, seed=seed)
    model.to(device).to(memory_format=torch.channels_last)
    targets = torch.tensor([0.0, 1.0], device=device).repeat_interleave(config.crop_count)

    def sample_crops(signals: FloatArray, rng: np.random.Generator) -> FloatArray:
        rows = rng.integers(len(signals), size=config.crop_count)
        starts = rng.integers(sample_count - crop_length + 1, size=config.crop_count)
        return np.lib.stride_tricks.sliding_window_view(signals, crop_length, -1)[rows, :, starts]

    def compute_batch_loss(_: IntArray, rng: np.random.Generator) -> Tensor:
        batch = torch.from_numpy(np.concatenate([sample_crops(real, rng), sample_crops(generated, rng)]))
        return nn.functional.binary_cross_entropy_with_logits(model(batch.to(device))[:, 0].float(), targets)

    # The crops are drawn with replacement, so the loop runs one epoch with one row per step.
    training_config = TrainingConfig(epochs=1, lr=_PEAK_LEARNING_RATE, batch_size=1, seed=seed)
    train_model(
        model,
        compute_batch_loss,
        config.step_count,
        training_config,
        progress=lambda fraction, _: progress(fraction, "Training the discriminator"),
    )
    return model


def compute_discriminator_scores(
    real_train: FloatArray,
    generated_train: FloatArray,
    real_test: FloatArray,
    generated_test: FloatArray,
    fs: float,
    *,
    architecture: str = "resnet1d",
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> DiscriminatorScores:
    """Train a `ResNet1dClassifier` on crops to separate two sets, and score whole test ECGs.

    Both sets are rounded to the coarser of their resolutions, at least 1 µV, and each lead is centered. With 3,000
    training ECGs per set, the network has width 32 and takes 1,500 AdamW steps on a one-cycle schedule (peak 2e-3),
    each on 64 real and 64 generated crops of 2.5 s. See `scale_discriminator` for fewer. The result is cached on disk.

    Parameters
    ----------
    real_train, generated_train, real_test, generated_test : ndarray of shape (n_ecgs, n_leads, n_samples)
        The independent leads in mV. No subject may be in both a training and a test set.
    fs : float
        Sampling rate in Hz; 100 in the full protocol.
    architecture : str, default "resnet1d"
        Another of `ARCHITECTURES` gives an independent check.
    seed : int, default 0
        Seeds the initial weights and the crops.
    progress : callable, optional
        Called with the completed fraction and a description.

    Returns
    -------
    scores : DiscriminatorScores
        The logits of `real_test` and `generated_test`.
    """
    sets = (real_train, generated_train, real_test, generated_test)

    def compute_logits() -> FloatArray:
        resolution = max(_estimate_resolution(real_train), _estimate_resolution(generated_train))
        real, generated, *test_sets = (_quantize_and_center(signals, resolution) for signals in sets)
        model = _train_network(real, generated, fs, architecture, seed, progress)
        return predict_logits(model, np.concatenate(test_sets))[:, 0]

    logits = get_or_compute_array(("discriminator", *sets, fs, architecture, seed), compute_logits)
    return DiscriminatorScores(*np.split(logits, [len(real_test)]))


def _expand_features(features: FloatArray) -> FloatArray:
    """Return the z-scores and their absolute values, from which a linear classifier can detect a change in variance."""
    z_scores = _standardize_columns(features).clip(-_MAX_ABS_Z_SCORE, _MAX_ABS_Z_SCORE)
    return _standardize_columns(np.hstack([z_scores, np.abs(z_scores)]))


def _standardize_columns(features: FloatArray) -> FloatArray:
    varying = features[:, np.ptp(features, axis=0) > 0].astype(float)
    return np.asarray((varying - varying.mean(0)) / varying.std(0))


def _fit_ridge(features: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the ridge weights, from the smaller of the primal and the dual system."""
    row_count, feature_count = features.shape
    penalty = _RIDGE_PENALTY * feature_count * np.eye(min(row_count, feature_count))
    if row_count < feature_count:
        return np.asarray(features.T @ scipy.linalg.solve(features @ features.T + penalty, targets, assume_a="pos"))
    return np.asarray(scipy.linalg.solve(features.T @ features + penalty, features.T @ targets, assume_a="pos"))


def compute_feature_scores(
    real: FloatArray, generated: FloatArray, real_ranks: FloatArray, generated_ranks: FloatArray
) -> DiscriminatorScores:
    """Score every row with a ridge classifier that is trained on the other four of five folds.

    Parameters
    ----------
    real, generated : ndarray of shape (n_ecgs, n_features)
        The features, which need not be standardized.
    real_ranks, generated_ranks : ndarray of shape (n_ecgs,)
        Values in [0, 1) that select the fold. Rows with equal values share a fold.

    Returns
    -------
    scores : DiscriminatorScores
    """
    features = _expand_features(np.vstack([real, generated]))
    targets = np.repeat([-1.0, 1.0], [len(real), len(generated)])
    fold_indices = (_FOLD_COUNT * np.concatenate([real_ranks, generated_ranks])).astype(int)
    scores = np.zeros(len(features))
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        train_targets = targets[~is_test]
        if features.size and len(train_targets):
            # Without an intercept, the class balance of a fold cannot shift its scores.
            weights = _fit_ridge(features[~is_test], train_targets - train_targets.mean())
            scores[is_test] = features[is_test] @ weights
    return DiscriminatorScores(*np.split(scores, [len(real)]))
