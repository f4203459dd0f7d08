"""Sampling from any object with a ``sample(n, **options)`` method, such as a model of ecgen."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeIs

import pandas as pd

from ecgcore.core.array_types import Array, ArrayLike
from ecgcore.core.errors import InputError, wrap_read_errors
from ecgcore.core.leads import INDEPENDENT_LEADS, select_leads
from ecgcore.core.recording import Recording
from ecgcore.core.validation import to_numpy
from ecgcore.io.conversion import to_recordings
from ecgcore.io.raw_signals import RawSignals
from ecgcore.io.read_options import ReadOptions
from ecgcore.signal.filters import resample

if TYPE_CHECKING:
    from torch import Tensor, nn


class Sampler(Protocol):
    """Any object that generates a batch of ECGs, such as a model of ecgen."""

    def sample(self, n: int, /, **options: Any) -> ArrayLike:
        """Return `n` ECGs."""


def is_foreign_sampler(source: object) -> TypeIs[Sampler]:
    """Test whether `source` is a `Sampler`, and not a generator of `load_model`."""
    is_generator = hasattr(source, "generate") and hasattr(source, "vocabulary")
    is_table = isinstance(source, pd.DataFrame | pd.Series)  # Their `sample` method selects rows.
    return callable(getattr(source, "sample", None)) and not is_generator and not is_table


def get_sampler_network(sampler: Sampler) -> nn.Module | None:
    """Return `sampler` if it is a torch module."""
    from torch import nn

    return sampler if isinstance(sampler, nn.Module) else None


def convert_array(name: str, raw: RawSignals, options: ReadOptions) -> list[Recording]:
    """Convert an array by the rules for a ``.npy`` file, which infer its axes, unit and leads."""
    with wrap_read_errors(name):
        signals = to_numpy(raw.signals, "the array")
        if signals.size == 0 or signals.ndim == 0:
            raise InputError(f"expected a path, an array of ECGs or a generator; got {raw.signals!r:.80}.")
        if raw.fs is None and options.fs is None:
            raise InputError("an array has no sampling rate. Pass fs in Hz.")
        return to_recordings(replace(raw, signals=signals), name, options)


def _get_data_info(sampler: Sampler) -> dict[str, Any]:
    return dict(getattr(sampler, "data_info", None) or {})


def apply_stated_format(name: str, sampler: Sampler, options: ReadOptions) -> ReadOptions:
    """Return `options` with the rate, leads and unit that `sampler` states as attributes or in ``data_info``."""
    data_info = _get_data_info(sampler)
    if "scale" in data_info:
        data_info["units"] = "mV" if data_info["scale"] == "none" else "NU"
    values = {key: getattr(sampler, key, data_info.get(key)) for key in ("fs", "lead_names", "units")}
    stated_values: dict[str, Any] = {key: value for key, value in values.items() if value is not None}
    options = replace(options, **stated_values)
    if options.fs is None:
        raise InputError(f"{name} has no attribute fs. Pass its sampling rate as fs, in Hz.")
    return options


@contextmanager
def _use_evaluation_mode(network: nn.Module | None) -> Iterator[None]:
    import torch

    modes = {module: module.training for module in network.modules()} if network is not None else {}
    for module in modes:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training


def _to_tensor(values: ArrayLike, name: str) -> Tensor:
    import torch

    tensor = values if isinstance(values, torch.Tensor) else torch.tensor(to_numpy(values, name))
    return tensor.float() if tensor.is_floating_point() else tensor


def call_sampler(sampler: Sampler, count: int, options: Mapping[str, Any]) -> Array:
    """Call ``sampler.sample`` once, in evaluation mode, and return its result on the CPU."""
    options = dict(options)
    signature = inspect.signature(sampler.sample)
    seq_length = _get_data_info(sampler).get("seq_length")
    if seq_length and "seq_length" in signature.parameters:
        options.setdefault("seq_length", seq_length)  # An ecgen model does not default to its training length.
    network = get_sampler_network(sampler)
    if network is not None:
        options |= {key: _to_tensor(options[key], key) for key in ("obs", "obs_mask") if options.get(key) is not None}
    try:
        signature.bind(count, **options)
    except TypeError as error:
        raise InputError(f"{type(sampler).__name__}.sample{signature} cannot be called: {error}.") from error
    with _use_evaluation_mode(network):
        return to_numpy(sampler.sample(count, **options), "the result of sample()")


def call_seeded_sampler(sampler: Sampler, count: int, options: Mapping[str, Any], seed: int | None) -> Array:
    """Run `call_sampler` with `seed`: as an option, or as torch's seed for a module without that parameter."""
    import torch

    if seed is None:
        return call_sampler(sampler, count, options)
    if "seed" in inspect.signature(sampler.sample).parameters or get_sampler_network(sampler) is None:
        return call_sampler(sampler, count, {**options, "seed": seed})
    # ecgen's models draw from the global generator, whose state is restored afterwards.
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return call_sampler(sampler, count, options)


def convert_sampler_output(name: str, signals: Array, count: int, options: ReadOptions) -> list[Recording]:
    """Convert the result of `call_sampler`, with the `options` of `apply_stated_format`, to `count` recordings."""
    recordings = convert_array(name, RawSignals(signals, synthetic=True), options)
    if len(recordings) != count:
        raise InputError(f"{name}: sample({count}) must return {count} ECGs; got {len(recordings)}.")
    return recordings


def convert_recording_format(recording: Recording, fs: float | None, lead_names: tuple[str, ...]) -> Recording:
    """Resample `recording` unless `fs` is None, and select `lead_names` if it has all the independent leads."""
    if set(INDEPENDENT_LEADS) <= set(recording.lead_names):
        signal = select_leads(recording.signal, recording.lead_names, lead_names)
        recording = replace(recording, signal=signal, lead_names=lead_names)
    if fs is None or fs == recording.fs:
        return recording
    return replace(recording, signal=resample(recording.signal, recording.fs, fs), fs=float(fs))
