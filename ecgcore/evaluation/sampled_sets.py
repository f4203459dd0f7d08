"""Sets from arrays in memory, and from generators that are sampled and timed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from ecgcore.core.array_types import ArrayLike
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.core.validation import to_numpy
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.builtin_sets import build_default_conditions
from ecgcore.generation.base import Generator
from ecgcore.generation.foreign_samplers import (
    Sampler,
    apply_stated_format,
    call_sampler,
    convert_array,
    convert_sampler_output,
    get_sampler_network,
)
from ecgcore.generation.requested_conditions import build_requested_table
from ecgcore.generation.sample_sets import create_in_memory_set
from ecgcore.generation.sampling import sample
from ecgcore.io.raw_signals import RawSignals
from ecgcore.io.read_options import ReadOptions
from ecgcore.models.benchmark import build_timing_results, measure_weights


@dataclass(frozen=True)
class SamplingRequest:
    """The number of ECGs to draw from a generator, its options, and the rate in Hz for ecgcore's generators."""

    count: int
    fs: float
    options: Mapping[str, Any] = field(default_factory=dict)


def open_array_set(name: str, raw: RawSignals, options: ReadOptions) -> RecordingSet:
    """Open an array as a set, by the rules of `convert_array`."""
    return RecordingSet(name, convert_array(name, raw, options))


def _time_sampling(
    draw: Callable[[], ArrayLike], count: int, network: nn.Module | None
) -> tuple[ArrayLike, dict[str, float]]:
    """Return the result of `draw` on the CPU, and the costs of that call."""
    start_time = time.perf_counter()
    signals = to_numpy(draw(), "the result of sample()")  # The copy waits for a GPU.
    costs = build_timing_results(time.perf_counter() - start_time, count)
    return signals, costs if network is None else measure_weights(network) | costs


def sample_foreign_set(name: str, sampler: Sampler, request: SamplingRequest, options: ReadOptions) -> RecordingSet:
    """Call ``sampler.sample`` once. The rate, leads and unit that `sampler` states replace those of `options`."""
    options = apply_stated_format(name, sampler, options)
    signals, costs = _time_sampling(
        lambda: call_sampler(sampler, request.count, request.options), request.count, get_sampler_network(sampler)
    )
    ecgs = RecordingSet(name, convert_sampler_output(name, to_numpy(signals), request.count, options))
    return replace(ecgs, table=build_requested_table(list(ecgs.entries), request.options.get("cond")), costs=costs)


def sample_generator_set(name: str, generator: Generator, request: SamplingRequest) -> RecordingSet:
    """Sample a generator from `load_model`, by default with a fixed seed and `build_default_conditions`."""
    cond = build_default_conditions(generator.condition_fields, generator.vocabulary, request.count)
    options = {"cond": cond, "seed": 0, "fs": request.fs, **request.options}
    sample(generator, 1, seed=0)  # Excludes the imports of the first call from the time.
    signals, costs = _time_sampling(
        lambda: sample(generator, request.count, **options), request.count, generator.get_network()
    )
    lead_names = STANDARD_LEADS if options.get("derive_12", True) else INDEPENDENT_LEADS
    return replace(
        create_in_memory_set(name, to_numpy(signals), options["fs"], lead_names, cond=options["cond"]), costs=costs
    )
