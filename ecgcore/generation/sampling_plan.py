"""Validating a request for generated ECGs, and splitting it into chunks."""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.cache import get_implementation_digest
from ecgcore.core.errors import InputError, check_choice, check_range
from ecgcore.core.hashing import compute_digest
from ecgcore.core.leads import (
    INDEPENDENT_LEADS,
    STANDARD_LEADS,
    build_lead_matrix,
    get_default_lead_names,
    select_leads,
)
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike, to_json
from ecgcore.core.validation import check_memory_limit, to_boolean_mask, to_ecg_batch, validate_sampling_rate
from ecgcore.generation.base import Generator, SamplerConfig, supports_annotations
from ecgcore.generation.conditions import GenerationConditions, expand_conditions, parse_conditions
from ecgcore.generation.registry import list_families, load_model
from ecgcore.generation.request_checks import check_requests
from ecgcore.signal.filters import resample

MAX_ECG_COUNT = 10**7
DEFAULT_DURATION_S = 10
DEFAULT_FS = 500
# Fixed, so that no setting changes even the last bit of a seed's result.
_ECGS_PER_CHUNK = 128
_MAX_SAMPLES_PER_LEAD_AND_CHUNK = 5000 * _ECGS_PER_CHUNK


class SampledBatch(NamedTuple):
    """ECGs of shape (n_ecgs, n_leads, n_samples) in mV, with the conditions and the beat table of each."""

    signals: FloatArray
    conditions: list[GenerationConditions]
    annotations: list[pd.DataFrame] | None


@dataclass(frozen=True, eq=False)
class SamplingChunk:
    """Consecutive ECGs of one seed, with everything that a worker needs to generate them."""

    checkpoint: PathLike | Generator | None
    family: str | None
    device: str | None
    config: SamplerConfig
    seed: int
    start: int
    conditions: list[dict[str, Any]]
    lead_names: tuple[str, ...]
    observed: FloatArray | None = None

    def parse_conditions(self) -> list[GenerationConditions]:
        """Return the parsed conditions of each ECG."""
        vocabulary = load_model(self.checkpoint, self.family, self.device).vocabulary
        return [parse_conditions(item, vocabulary) for item in self.conditions]

    def create_seeds(self) -> list[np.random.SeedSequence]:
        """Return the seed of each ECG."""
        return [np.random.SeedSequence(self.seed, spawn_key=(self.start + row,)) for row in range(len(self.conditions))]

    def run_annotated(self) -> SampledBatch:
        """Generate the ECGs of `run` with their conditions, and with their beats if the generator knows them."""
        generator = load_model(self.checkpoint, self.family, self.device)
        conditions = self.parse_conditions()
        if self.observed is not None or not supports_annotations(generator):
            return SampledBatch(self.run(), conditions, None)
        ecgs, annotations = generator.generate_annotated(conditions, self.create_seeds(), self.config)
        return SampledBatch(select_leads(ecgs, INDEPENDENT_LEADS, self.lead_names), conditions, annotations)

    def run(self, out: FloatArray | None = None) -> FloatArray:
        """Generate the ECGs, as an array of shape (n_ecgs, n_leads, n_samples) in mV; into `out` if given."""
        generator = load_model(self.checkpoint, self.family, self.device)
        conditions = self.parse_conditions()
        seeds = self.create_seeds()
        if self.observed is None:
            ecgs = generator.generate(conditions, seeds, self.config)
            return select_leads(ecgs, INDEPENDENT_LEADS, self.lead_names, out)
        observed_leads = get_default_lead_names(self.observed.shape[1])
        lead_matrix = build_lead_matrix(INDEPENDENT_LEADS, observed_leads)
        completed = generator.inpaint(conditions, seeds, self.config, self.observed, lead_matrix)
        completed = select_leads(completed, INDEPENDENT_LEADS, self.lead_names, out)
        observed = select_leads(self.observed, observed_leads, self.lead_names)
        np.copyto(completed, observed, where=~np.isnan(observed))
        return completed

    def warm_up(self) -> None:
        """Generate and discard the first ECG, which triggers the generator's lazy imports and JIT compilation."""
        observed = None if self.observed is None else self.observed[:1]
        replace(self, conditions=self.conditions[:1], observed=observed).run()


@dataclass(frozen=True, eq=False)
class SamplingPlan:
    """A validated request for a set of ECGs.

    Attributes
    ----------
    chunks : list of SamplingChunk
    shape : tuple of int
        (n_ecgs, n_leads, n_samples).
    metadata : dict
        What ``samples.json`` records of the request.
    inputs : tuple of Path
        The generator's checkpoint, if it has one.
    uses_gpu : bool
        Whether the generator's family can run on a GPU.
    has_annotations : bool
        Whether the ECGs come with their beats. Completed ECGs do not.
    """

    chunks: list[SamplingChunk]
    shape: tuple[int, int, int]
    metadata: dict[str, Any]
    inputs: tuple[Path, ...]
    uses_gpu: bool
    has_annotations: bool

    @property
    def lead_names(self) -> tuple[str, ...]:
        """The leads of the output."""
        return self.chunks[0].lead_names

    @property
    def fs(self) -> float:
        """The sampling rate of the output in Hz."""
        return self.chunks[0].config.fs

    @property
    def max_workers(self) -> int | None:
        """The number of workers that fit on the GPU, or None if the generator runs on none."""
        if not self.uses_gpu:
            return None
        from ecgcore.models.devices import get_max_gpu_workers

        return get_max_gpu_workers(self.chunks[0].device)

    def compute_key(self) -> str:
        """Return a digest of everything that determines the ECGs: settings, weights, observed samples and code."""
        observed = [chunk.observed for chunk in self.chunks]
        return compute_digest(to_json(self.metadata), self.shape, get_implementation_digest(), *self.inputs, *observed)


def build_partial_ecg(recordings: list[Recording], fs: float) -> FloatArray:
    """Return the one recording as an array of shape (1, 12, n_samples) at `fs`, with NaN for what it lacks."""
    if len(recordings) != 1:
        raise InputError(f"--complete requires a file with one ECG; got {len(recordings):,}.")
    recording = recordings[0]
    present_leads = [lead for lead in STANDARD_LEADS if lead in recording.lead_names]
    if recording.units != "mV" or not present_leads:
        raise InputError(
            f"{recording.name} must have a physical unit (--units) and standard lead names (--lead-names); got "
            f"{recording.units} and {', '.join(recording.lead_names)}."
        )
    observed = select_leads(recording.signal, recording.lead_names, present_leads)
    observed = resample(observed, recording.fs, validate_sampling_rate(fs))
    signal = np.full((1, len(STANDARD_LEADS), observed.shape[1]), np.nan, np.float32)
    signal[0, np.isin(STANDARD_LEADS, present_leads)] = observed
    if not np.isnan(signal).any():
        raise InputError(f"{recording.name} has all 12 leads and no gap, so there is nothing to complete.")
    return signal


def _mask_unobserved(obs: ArrayLike | None, obs_mask: ArrayLike | None, n: int) -> FloatArray:
    """Return `obs` with shape (n, n_leads, n_samples), and NaN where nothing was observed."""
    if obs is None:
        raise InputError("obs_mask requires obs.")
    signals = to_ecg_batch(obs, "obs").astype(np.float32)
    if signals.shape[1] not in (len(INDEPENDENT_LEADS), len(STANDARD_LEADS)) or len(signals) not in (1, n):
        raise InputError(
            f"obs must hold 1 or n = {n} ECGs of the 12 standard or the 8 independent leads; got shape {signals.shape}."
        )
    check_memory_limit((n, *signals.shape[1:]), f"{n:,} completed ECGs")
    if obs_mask is None and not np.isnan(signals).any():
        raise InputError("obs requires obs_mask (1 = observed), or NaN where samples are missing.")
    mask = ~np.isnan(signals) if obs_mask is None else np.atleast_1d(to_boolean_mask(obs_mask, "obs_mask"))
    is_per_lead = mask.ndim in (1, 2) and mask.shape[-1] == signals.shape[1]
    try:
        mask = np.broadcast_to(mask[..., None] if is_per_lead else mask, (n, *signals.shape[1:]))
    except ValueError as error:
        raise InputError(f"obs_mask of shape {mask.shape} does not fit obs of shape {signals.shape}.") from error
    is_invalid = (mask & ~np.isfinite(signals)).any((1, 2))
    if is_invalid.any():
        raise InputError(f"obs has a NaN at an observed sample of ECG {is_invalid.argmax()}.")
    return np.where(mask, signals, np.float32("nan"))


def _build_sampler_config(
    generator: Generator, fs: float, observed: FloatArray | None, options: Mapping[str, Any]
) -> SamplerConfig:
    """Apply `options`, refusing any that would have no effect."""
    if observed is not None and "inpaint" not in generator.sampler_options:
        alternatives = " or ".join(family.name for family in list_families() if family.supports_inpainting)
        raise InputError(
            f"The {generator.family} family cannot complete ECGs (obs, --complete). Use the {alternatives} family."
        )
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        check_choice(f"A sampler option of the {generator.family} family", name, generator.sampler_options)
    if observed is None and "inpaint" in options:
        raise InputError("inpaint has no effect without obs.")
    sample_count = round(DEFAULT_DURATION_S * validate_sampling_rate(fs)) if observed is None else observed.shape[2]
    config = replace(SamplerConfig(fs, sample_count), **options)
    if observed is not None and config.seq_length != sample_count:
        raise InputError(f"seq_length is {config.seq_length}, but obs has {sample_count} samples.")
    return config


def create_sampling_plan(
    checkpoint: PathLike | Generator | None = None,
    n: int = 16,
    *,
    family: str | None = None,
    cond: Mapping[str, Any] | None = None,
    obs: ArrayLike | None = None,
    obs_mask: ArrayLike | None = None,
    seed: int | None = None,
    device: str | None = None,
    derive_12: bool = True,
    fs: float = DEFAULT_FS,
    **options: Any,
) -> SamplingPlan:
    """Validate the arguments of `sample`, and split the request into chunks."""
    check_range("n", n, 1, MAX_ECG_COUNT, whole=True)
    n = int(n)
    seed = secrets.randbits(32) if seed is None else seed
    check_range("seed", seed, 0, 2**64, whole=True)
    observed = None if obs is None and obs_mask is None else _mask_unobserved(obs, obs_mask, n)
    generator = load_model(checkpoint, family, device)
    config = _build_sampler_config(generator, fs, observed, options)
    conditions = expand_conditions(cond, n, generator.condition_fields)
    check_requests(conditions, generator, observed, config)

    lead_names = STANDARD_LEADS if derive_12 else INDEPENDENT_LEADS
    chunk_size = int(np.clip(_MAX_SAMPLES_PER_LEAD_AND_CHUNK // config.seq_length, 1, _ECGS_PER_CHUNK))
    chunks = []
    for start in range(0, n, chunk_size):
        rows = slice(start, start + chunk_size)
        chunk = SamplingChunk(checkpoint, family, device, config, int(seed), start, conditions[rows], lead_names)
        chunks.append(chunk if observed is None else replace(chunk, observed=observed[rows]))
    metadata: dict[str, Any] = {
        "checkpoint": generator.name,
        "family": generator.family,
        "cond": cond,
        "seed": seed,
        "sampler": {
            name: value for name, value in asdict(config).items() if name in ("fs", *generator.sampler_options)
        },
        "bandwidth_hz": min(generator.bandwidth_hz, fs / 2),
    }
    if observed is not None:
        observed_leads = np.array(get_default_lead_names(observed.shape[1]))
        metadata["completed_leads"] = observed_leads[np.isnan(observed).all((0, 2))].tolist()
    inputs = (generator.path,) if generator.path else ()
    # A loaded generator that the caller passes need not belong to a registered family.
    uses_gpu = generator.family in {item.name for item in list_families() if item.uses_gpu}
    has_annotations = observed is None and supports_annotations(generator)
    shape = (n, len(lead_names), int(config.seq_length))
    return SamplingPlan(chunks, shape, metadata, inputs, uses_gpu, has_annotations)
