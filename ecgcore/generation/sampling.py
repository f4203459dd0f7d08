"""Generating ECGs in memory."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import InputError, check_range
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike
from ecgcore.core.validation import check_memory_limit, validate_sampling_rate
from ecgcore.generation.base import Generator, SamplerConfig
from ecgcore.generation.foreign_samplers import (
    Sampler,
    apply_stated_format,
    call_seeded_sampler,
    convert_recording_format,
    convert_sampler_output,
    is_foreign_sampler,
)
from ecgcore.generation.ground_truth import get_label_codes
from ecgcore.generation.output_directory import SampleFiles, write_samples
from ecgcore.generation.sampling_plan import (
    DEFAULT_DURATION_S,
    DEFAULT_FS,
    MAX_ECG_COUNT,
    SampledBatch,
    SamplingChunk,
    SamplingPlan,
    create_sampling_plan,
)
from ecgcore.io.read_options import ReadOptions

_THREAD_COUNT = 2


@dataclass(frozen=True, eq=False)
class _Request:
    """The arguments of `sample` that determine the ECGs. `arguments` are those that reach the generator."""

    count: int
    arguments: Mapping[str, Any]
    family: str | None
    seed: int | None
    batch_size: int | None
    device: str | None
    derive_12: bool
    fs: float | None

    def __post_init__(self) -> None:
        check_range("n", self.count, 1, MAX_ECG_COUNT, whole=True)
        if self.batch_size is not None:
            check_range("batch_size", self.batch_size, 1, MAX_ECG_COUNT, whole=True)

    @property
    def lead_names(self) -> tuple[str, ...]:
        """The leads of the output."""
        return STANDARD_LEADS if self.derive_12 else INDEPENDENT_LEADS

    def create_plan(self, checkpoint: PathLike | Generator | None) -> SamplingPlan:
        """Return the plan, if its ECGs fit in memory."""
        fs = DEFAULT_FS if self.fs is None else self.fs
        seq_length = self.arguments.get("seq_length") or round(DEFAULT_DURATION_S * validate_sampling_rate(fs))
        config = SamplerConfig(fs, seq_length)
        shape = (self.count, len(self.lead_names), config.seq_length)
        check_memory_limit(shape, f"{self.count:,} ECGs (`ecgcore sample` writes any number to disk)")
        return create_sampling_plan(
            checkpoint,
            self.count,
            family=self.family,
            seed=self.seed,
            device=self.device,
            derive_12=self.derive_12,
            fs=fs,
            **self.arguments,
        )


@dataclass(frozen=True)
class _Output:
    """The arguments of `sample` that determine the files."""

    directory: PathLike | None
    format: str | None
    plot_count: int
    overwrite: bool


def sample(
    checkpoint: PathLike | Generator | Sampler | None = None,
    n: int = 16,
    *,
    family: str | None = None,
    cond: Mapping[str, Any] | None = None,
    obs: ArrayLike | None = None,
    obs_mask: ArrayLike | None = None,
    guidance: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    derive_12: bool = True,
    fs: float | None = None,
    output_dir: PathLike | None = None,
    format: str | None = "npy",
    plot: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> FloatArray:
    """Generate synthetic ECGs, or complete partly observed ones.

    Parameters
    ----------
    checkpoint : path-like, Generator or object with a ``sample`` method, optional
        The generator, as in `load_model`. By default, the bundled one, which is trained on PTB-XL. Any other object,
        such as a model of ecgen, is called once as ``sample(n, **options)``, with those of `cond`, `obs`, `obs_mask`,
        `guidance`, `steps` and `options` that are given. It states its format in the attributes ``fs``,
        ``lead_names`` and ``units``, or in ecgen's ``data_info``; ECGs without a unit stay so.
    n : int, default 16
        The number of ECGs.
    family : {"flow", "simulator"}, optional
        As in `load_model`.
    cond : mapping, optional
        Each value applies to all ECGs, or is a sequence of `n` values, in which None and NaN mean unspecified.

        - ``heart_rate``: from 30 to 200 bpm.
        - ``rhythm``: a name or abbreviation, such as ``"sinus"``, ``"af"``, ``"bigeminy"``, ``"svt"`` or ``"vt"``.
        - ``labels``: a list of PTB-XL superclasses or statement codes, or `n` such lists.
        - ``report``: diagnoses as text, such as ``"AF with LBBB at 90 bpm"``.
        - ``age``: from 0 to 120 years. Not for the simulator.
        - ``sex``: ``"male"`` or ``"female"``. Not for the simulator.
        - ``pr_ms``: the PR interval, from 120 to 300 ms. Not for the simulator, like the next four.
        - ``qrs_ms``: the QRS duration, from 80 to 170 ms.
        - ``qtc_ms``: the QT interval with Fridericia's correction, from 360 to 550 ms.
        - ``axis_deg``: the frontal QRS axis, from -180 to 180 degrees.
        - ``noise_level``: from 0 for a clean ECG to 1 (default) for the noise of the training corpus.
    obs : array-like of shape (n_leads, n_samples) or (n, n_leads, n_samples), optional
        ECGs to complete, in mV at `fs`, with the 12 standard or the 8 independent leads. The observed samples are
        returned unchanged. Not for the simulator.
    obs_mask : array-like of bool, optional
        True where `obs` is observed: of shape (n_leads,) or (n, n_leads), or broadcastable to `obs`. By default,
        wherever `obs` is not NaN.
    guidance : float, optional
        The strength of classifier-free guidance on the diagnoses, from 0 to 10; 1 is none. By default 1.45, or 1.3
        with statement codes, or 1 with `obs`.
    steps : int, optional
        The number of solver steps, from 1 to 1,000; by default 4.
    seed : int, optional
        Each ECG depends on the seed and its index, and on `n` only by rounding error. By default, a random seed.
    batch_size : int, optional
        Validated, and has no effect: the ECGs are generated in chunks of a fixed size.
    device : str, optional
        As in `load_model`.
    derive_12 : bool, default True
        Whether to return the 12 standard leads rather than I, II and V1 to V6.
    fs : float, optional
        Sampling rate, from 50 to 2,000 Hz. By default 500 Hz, or the rate that an object with a ``sample`` method
        states.
    output_dir : path-like, optional
        If given, the ECGs are also written there, as by `write_samples`, with the ground truth of `sample_recordings`:
        ``labels.csv``, ``beats.csv`` and, for WFDB, an ``.atr`` file for each record.
    format : {"npy", "csv", "wfdb"} or None, default "npy"
        As in `write_samples`.
    plot : int, default 0
        As in `write_samples`.
    overwrite : bool, default False
        As in `write_samples`.
    **options
        Further sampler options. The simulator accepts only ``seq_length``, and neither `guidance` nor `steps`.

        - ``seq_length``: the number of samples, for 2 to 600 s; by default 10 s, or the length of `obs`.
        - ``solver``: ``"midpoint"`` (default) or ``"euler"``.
        - ``eta``: the strength of Langevin noise, from 0 (default) to 1.
        - ``temperature``: a factor on the initial noise, from 0 to 3; by default 1.
        - ``inpaint``: ``"blend"`` (default) matches a filled gap to the baseline at its edges; ``"replace"`` does not.

    Returns
    -------
    samples : ndarray of shape (n, n_leads, seq_length)
        In mV, as float32.

    Raises
    ------
    InputError
        If an argument is invalid, the generator does not support a condition or an option, `obs` has no two
        consecutive beats, or the result would exceed 4 GB.

    References
    ----------
    .. [1] Lipman et al. (2023). Flow matching for generative modeling.

    Examples
    --------
    >>> ecgs = sample(n=2, family="simulator", cond={"heart_rate": [60, 90]}, fs=100, seed=0)
    >>> ecgs.shape
    (2, 12, 1000)
    >>> heart_rate(ecgs, fs=100).round(-1)
    array([60., 90.])
    """
    arguments = {"cond": cond, "obs": obs, "obs_mask": obs_mask, "guidance": guidance, "steps": steps, **options}
    request = _Request(n, arguments, family, seed, batch_size, device, derive_12, fs)
    output = _Output(output_dir, format, plot, overwrite)
    if is_foreign_sampler(checkpoint):
        return _stack_signals(_sample_foreign_recordings(checkpoint, request, output))
    plan = request.create_plan(checkpoint)
    files = SampleFiles.from_plan(plan, format, plot)
    return _run_plan(plan) if output_dir is None else _run_annotated_plan(plan, files, output).signals


def sample_recordings(
    checkpoint: PathLike | Generator | Sampler | None = None,
    n: int = 16,
    *,
    family: str | None = None,
    cond: Mapping[str, Any] | None = None,
    obs: ArrayLike | None = None,
    obs_mask: ArrayLike | None = None,
    guidance: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    derive_12: bool = True,
    fs: float | None = None,
    output_dir: PathLike | None = None,
    format: str | None = "npy",
    plot: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> list[Recording]:
    """Generate the ECGs of `sample` as recordings, with their ground truth.

    Parameters
    ----------
    checkpoint, n, family, cond, obs, obs_mask, guidance, steps, seed, batch_size, device, derive_12, fs
        As in `sample`.
    output_dir, format, plot, overwrite, **options
        As in `sample`.

    Returns
    -------
    recordings : list of Recording
        The signals equal those of `sample`. ``labels`` has the requested diagnosis codes; a diagnosis that was not
        requested can apply too. ``annotations`` has a row for each beat:

        - ``time_s``, ``sample``: the R peak, in seconds and as an index.
        - ``type``: a WFDB symbol, such as ``N`` (normal), ``V`` (ventricular) or ``A`` (atrial premature).
        - ``p_onset_s``, ``p_offset_s``, ``qrs_onset_s``, ``qrs_offset_s``, ``t_offset_s``: the wave boundaries in
          seconds, or NaN if the beat has no such wave. Those of the outermost beats can lie outside the ECG.

        ``annotations`` is None for a completed ECG, and for a generator that does not state its beats, such as an
        object with a ``sample`` method.

    Raises
    ------
    InputError
        As `sample` does.

    Examples
    --------
    >>> [recording] = sample_recordings(n=1, cond={"report": "AF at 90 bpm"}, seed=0)
    >>> recording.labels
    ('AFIB',)
    >>> round(60 / float(recording.annotations["time_s"].diff().mean()), -1)
    90.0
    """
    arguments = {"cond": cond, "obs": obs, "obs_mask": obs_mask, "guidance": guidance, "steps": steps, **options}
    request = _Request(n, arguments, family, seed, batch_size, device, derive_12, fs)
    output = _Output(output_dir, format, plot, overwrite)
    if is_foreign_sampler(checkpoint):
        return _sample_foreign_recordings(checkpoint, request, output)
    plan = request.create_plan(checkpoint)
    files = SampleFiles.from_plan(plan, format, plot)
    batch = _run_annotated_plan(plan, files, output)
    return [
        Recording(
            signal,
            files.fs,
            files.lead_names,
            name=files.get_stem(index),
            synthetic=True,
            annotations=None if batch.annotations is None else batch.annotations[index],
            labels=get_label_codes(batch.conditions[index]),
        )
        for index, signal in enumerate(batch.signals)
    ]


def _stack_signals(recordings: list[Recording]) -> FloatArray:
    return np.stack([recording.signal for recording in recordings], dtype=np.float32)


def _sample_foreign_recordings(sampler: Sampler, request: _Request, output: _Output) -> list[Recording]:
    name = type(sampler).__name__
    for option, value in (("family", request.family), ("device", request.device)):
        if value is not None:
            raise InputError(f"{option} does not apply to a loaded {name}; got {value!r}.")
    options = {key: value for key, value in request.arguments.items() if value is not None}
    count = int(request.count)
    read_options = apply_stated_format(name, sampler, ReadOptions(fs=request.fs))
    signals = call_seeded_sampler(sampler, count, options, request.seed)
    recordings = [
        convert_recording_format(recording, request.fs, request.lead_names)
        for recording in convert_sampler_output(name, signals, count, read_options)
    ]
    if output.directory is not None:
        first = recordings[0]
        write_samples(
            _stack_signals(recordings),
            output.directory,
            first.lead_names,
            first.fs,
            output.format,
            units=first.units,
            plot=output.plot_count,
            overwrite=output.overwrite,
            checkpoint=name,
            cond=options.get("cond"),
            seed=request.seed,
        )
    return recordings


def _generate_annotated_batch(plan: SamplingPlan) -> SampledBatch:
    signals = np.empty(plan.shape, np.float32)
    conditions = []
    annotations = []
    for chunk in plan.chunks:
        batch = chunk.run_annotated()
        signals[chunk.start : chunk.start + len(batch.signals)] = batch.signals
        conditions += batch.conditions
        annotations += batch.annotations or []
    return SampledBatch(signals, conditions, annotations if plan.has_annotations else None)


def _run_annotated_plan(plan: SamplingPlan, files: SampleFiles, output: _Output) -> SampledBatch:
    if output.directory is None:
        return _generate_annotated_batch(plan)
    with files.open_result(output.directory, overwrite=output.overwrite, inputs=plan.inputs) as result:
        batch = _generate_annotated_batch(plan)
        files.write_annotated_batch(batch, 0, result.directory)
        files.write_labels(batch.conditions, result.directory)
        files.write_descriptor(result.directory, plan.metadata)
    return batch


def _share_torch_threads() -> None:
    """Limit the calling thread to its part of torch's threads. Unlike `torch.set_num_threads`, no other is affected."""
    import torch

    threadpool_limits(max(torch.get_num_threads() // _THREAD_COUNT, 1), "openmp")


def _run_plan(plan: SamplingPlan) -> FloatArray:
    if len(plan.chunks) == 1:
        return plan.chunks[0].run(np.empty(plan.shape, np.float32))
    samples = np.empty(plan.shape, np.float32)

    def run_chunk(chunk: SamplingChunk) -> None:
        chunk.run(samples[chunk.start : chunk.start + len(chunk.conditions)])

    # Concurrent first imports can deadlock, so they must finish before the threads start.
    plan.chunks[0].warm_up()
    # One chunk's network runs while another chunk's beats are synthesized.
    with ThreadPoolExecutor(_THREAD_COUNT, initializer=_share_torch_threads if plan.uses_gpu else None) as pool:
        list(pool.map(run_chunk, plan.chunks))
    return samples
