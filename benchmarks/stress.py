"""The cost of a stress test, relative to the inference that it needs."""

import time
from itertools import batched
from unittest import mock

import numpy as np
import pandas as pd
import torch

import ecgcore
from benchmarks.timing import format_slowdown, measure_alternately, use_empty_cache
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.storage import ASSETS
from ecgcore.runs.cases import open_cases
from ecgcore.stats.targets import to_probabilities
from ecgcore.validation import stress
from ecgcore.validation.flip_checks import check_flipped_cases

_CLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
_BATCH_SIZE = 32
_BARE_ROUND_COUNT = 4


def load_resnet():
    """Load an untrained default `ResNet1dClassifier` for 10 s of 12 leads at 100 Hz."""
    torch.manual_seed(0)
    config = {
        "sampling_rate": 100,
        "lead_names": list(STANDARD_LEADS),
        "sample_count": 1000,
        "layout": "channels_first",
        "units": "mV",
        "scaling": "none",
        "output": "logits",
        "task": "multilabel",
        "classes": {name: [name] for name in _CLASSES},
    }
    return ecgcore.load_classifier(ecgcore.ResNet1dClassifier(), config)


def _predict_batches(classifier, recordings):
    return np.concatenate(
        [classifier.predict_recordings(batch) for batch in batched(recordings, _BATCH_SIZE, strict=False)]
    )


def _measure_cpu_seconds(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def measure_stress_ratio(classifier, corpus, ecg_count):
    """Format the CPU time of the default stress test over that of as many predictions of ECGs in memory."""
    with use_empty_cache():
        cases = open_cases(classifier, corpus, split="test")
        cases = cases.take(np.arange(min(ecg_count, len(cases.rows))))
        recordings = list(cases.iter_recordings())
        probabilities = to_probabilities(_predict_batches(classifier, recordings), classifier.task)
        # Each class is predicted for a quarter of the ECGs, which also gives an untrained model decisions to flip.
        thresholds = pd.Series(np.quantile(probabilities, 0.75, axis=0), classifier.classes)
        results = []
        check_timings = []

        def time_checks(*args):
            check_seconds, checks = _measure_cpu_seconds(lambda: check_flipped_cases(*args))
            check_timings[-1] += check_seconds
            return checks

        def time_stress_test():
            check_timings.append(0.0)
            with use_empty_cache(), mock.patch.object(stress, "check_flipped_cases", time_checks):
                seconds, result = _measure_cpu_seconds(lambda: stress.run_stress_test(classifier, cases, thresholds))
            results.append(result)
            return seconds

        def time_bare_pass():
            timings = [
                _measure_cpu_seconds(lambda: _predict_batches(classifier, recordings))[0]
                for _ in range(_BARE_ROUND_COUNT)
            ]
            return np.median(timings)

        seconds, pass_seconds = measure_alternately(time_stress_test, time_bare_pass, round_count=2)
    table = results[-1].table
    check_seconds = np.median(check_timings[1:])  # The first is the warm-up.
    bare_seconds = pass_seconds * (1 + table["ecg_count"].sum() / len(recordings))
    return (
        f"{format_slowdown(seconds, bare_seconds)}; {len(recordings):,} ECGs at {recordings[0].fs:g} Hz, "
        f"{len(table)} perturbations, {table['checked_count'].sum():,} checks; "
        f"without the checks, {format_slowdown(seconds - check_seconds, bare_seconds)}"
    )


def benchmark_stress_test(ecg_count=400):
    """Time the stress test of the bundled 12-lead classifier and of the default ResNet on PTB-XL's test split."""
    classifiers = {
        "ptbxl-12-lead": ecgcore.load_classifier(ASSETS / "encoders" / "ptbxl-12-lead.safetensors"),
        "ResNet1dClassifier": load_resnet(),
    }
    return {name: measure_stress_ratio(classifier, "ptbxl", ecg_count) for name, classifier in classifiers.items()}
