"""Speed on CUDA against the same machine's CPU."""

import os
from collections import defaultdict
from unittest import mock

import numpy as np
import torch

import ecgcore
from benchmarks.scale import format_cost, measure_commands
from benchmarks.timing import compare_speed
from devtools.rounding import format_ceiling
from ecgcore.models.architectures import ARCHITECTURES, build_classifier
from ecgcore.models.classification import Augmentation, train_classifier
from ecgcore.models.devices import select_device
from ecgcore.models.training import TrainingConfig

_CLASS_COUNT = 5


def _compare_with_cpu(function, round_count=4):
    """Format the speedup on CUDA, and the maximum absolute difference if `function` returns a result."""
    outputs = {}

    def run_on_cuda():
        outputs["cuda"] = function()

    def run_on_cpu():
        with mock.patch("torch.cuda.is_available", return_value=False):
            outputs["cpu"] = function()

    speedup = compare_speed(run_on_cuda, run_on_cpu, round_count)
    if outputs["cpu"] is None:
        return speedup
    max_error = np.abs(np.subtract(outputs["cuda"], outputs["cpu"])).max()
    return f"{speedup}; outputs within {format_ceiling(max_error, '.0e')}"


def _train_one_epoch(architecture, signals, labels, crop):
    model = build_classifier(architecture, n_leads=signals.shape[1], n_classes=_CLASS_COUNT).to(select_device())
    train_classifier(
        model,
        signals,
        labels,
        TrainingConfig(epochs=1),
        train_rows=np.arange(len(signals)),
        scaling="zscore",
        augmentation=Augmentation(crop),
    )


def benchmark_functions():
    """Time embedding, training, sampling and the pairwise distances."""
    rng = np.random.default_rng(0)
    single_lead_ecgs = rng.standard_normal((2048, 1, 3000), np.float32)
    labels = rng.integers(_CLASS_COUNT, size=2048)
    results = {}
    for architecture in ARCHITECTURES:
        model = build_classifier(architecture, n_leads=1, n_classes=_CLASS_COUNT)
        results[f"embedding 2,048 × 1 × 3,000, {architecture}"] = _compare_with_cpu(
            lambda: ecgcore.FeatureExtractor(model)(single_lead_ecgs)
        )
        results[f"an epoch of 2,048 × 1 × 3,000, {architecture}"] = _compare_with_cpu(
            lambda: _train_one_epoch(architecture, single_lead_ecgs, labels, crop=0.85), round_count=2
        )
    twelve_lead_ecgs = rng.standard_normal((2048, 12, 1000), np.float32)
    results["an epoch of 2,048 × 12 × 1,000, xresnet"] = _compare_with_cpu(
        lambda: _train_one_epoch("xresnet", twelve_lead_ecgs, labels, crop=0.256)
    )
    results["512 ECGs of 12 × 5,000"] = _compare_with_cpu(
        lambda: ecgcore.sample(n=512, seed=1, device=select_device().type)
    )
    for row_count, round_count in ((500, 6), (30_000, 2)):
        real, generated = rng.standard_normal((2, row_count, 151))
        shape = f"{row_count:,} + {row_count:,} × 151"
        results[f"precision and recall, {shape}"] = _compare_with_cpu(
            lambda: list(ecgcore.precision_recall(real, generated).values()), round_count
        )
        results[f"MMD, {shape}"] = _compare_with_cpu(lambda: ecgcore.mmd_rbf(real, generated), round_count)
    return results


def benchmark_commands(ecg_count=10_000):
    """Measure each command's time, and the peak GPU memory of all its processes."""
    initial_free_bytes, _ = torch.cuda.mem_get_info()

    def get_gpu_bytes(_process):
        return initial_free_bytes - torch.cuda.mem_get_info()[0]

    environments = {"CUDA": {}, "CPU": {"CUDA_VISIBLE_DEVICES": ""}}
    costs = defaultdict(list)

    def measure_device(device):
        with mock.patch.dict(os.environ, environments[device]):
            return measure_commands(ecg_count, ("embed", "score"), get_gpu_bytes)

    for device in environments:  # The warm-up.
        measure_device(device)
    for device in (*environments, *reversed(environments)):
        for label, cost in measure_device(device).items():
            costs[f"{label}, {device}"].append(cost)
    return {label: f"{format_cost(*np.median(costs[label], axis=0))} of GPU memory" for label in sorted(costs)}
