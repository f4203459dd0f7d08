"""Sets from the built-in generators, and the costs of generating them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.storage import ASSETS, PathLike
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.datasets.registry import SUPERCLASSES
from ecgcore.generation.conditions import Vocabulary
from ecgcore.generation.registry import get_family, load_model
from ecgcore.generation.sample_sets import create_in_memory_set
from ecgcore.generation.sampling import sample
from ecgcore.io.containers import load_npz
from ecgcore.models.benchmark import ModelBenchmark

_DEFAULT_SET_SIZE = 400
_SAMPLING_RATE = 500
_BENCHMARK_BATCH_SIZE = 16
# Its validation labels are those of PTB-XL fold 9.
_LABEL_SOURCE_PATH = ASSETS / "runs" / "ptbxl-xresnet-seed1" / "logits.npz"
# Every fourth ECG requests a heart rate from a clipped normal distribution of resting rates (empirical).
_RATE_REQUEST_STEP = 4
_RATE_MEAN_BPM = 73
_RATE_STD_BPM = 12
_RATE_RANGE_BPM = (45, 130)


class _SamplerModule(nn.Module):
    """A whole generator as a module, so that a benchmark also times the work outside its network."""

    def __init__(self, checkpoint: PathLike | None, family: str | None) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.family = family
        self.network = load_model(checkpoint, family).get_network()  # Registers the parameters that are counted.

    def forward(self, batch: Tensor) -> None:
        sample(self.checkpoint, len(batch), family=self.family, seed=0)


def measure_generator_costs(checkpoint: PathLike | None = None, family: str | None = None) -> dict[str, float]:
    """Return the parameter count, latency, throughput and memory of a generator, as `ModelBenchmark` names them."""
    benchmark = ModelBenchmark(_SamplerModule(checkpoint, family))
    benchmark.count_parameters()
    benchmark.measure_inference_time([_BENCHMARK_BATCH_SIZE], n_runs=3, warmup=1)
    benchmark.measure_memory_usage([_BENCHMARK_BATCH_SIZE])
    return {name: value for name, value in benchmark.results.items() if name != "trainable_parameters"}


def build_default_conditions(condition_fields: Collection[str], vocabulary: Vocabulary, n: int) -> dict[str, Any]:
    """Return a fixed ``cond`` for `n` ECGs, with those of `condition_fields` that the adherence checks measure.

    Every fourth ECG has a requested heart rate. If `vocabulary` has PTB-XL's superclasses, they are requested with
    their frequencies in fold 9.
    """
    rng = np.random.default_rng(0)
    rates = rng.normal(_RATE_MEAN_BPM, _RATE_STD_BPM, n).clip(*_RATE_RANGE_BPM).round()
    cond: dict[str, Any] = {"heart_rate": np.where(np.arange(n) % _RATE_REQUEST_STEP == 0, rates, np.nan)}
    if set(SUPERCLASSES) <= set(vocabulary.classes):
        indicators = rng.choice(load_npz(_LABEL_SOURCE_PATH)["val_labels"], n)
        cond["labels"] = [np.array(SUPERCLASSES)[row == 1].tolist() for row in indicators]
    return {name: values for name, values in cond.items() if name in condition_fields}


def generate_builtin_set(family: str, n: int = _DEFAULT_SET_SIZE) -> RecordingSet:
    """Generate a fixed set of `n` ECGs from the default generator of `family`, with `build_default_conditions`."""
    generator_family = get_family(family)
    cond = build_default_conditions(generator_family.condition_fields, generator_family.read_vocabulary(None), n)
    signals = sample(n=n, family=family, cond=cond, seed=0)
    ecgs = create_in_memory_set(generator_family.set_title.lower(), signals, _SAMPLING_RATE, STANDARD_LEADS, cond=cond)
    return replace(ecgs, costs=measure_generator_costs(family=family))
