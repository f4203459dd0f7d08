"""The evaluation of generated sets: extract the features, then run the table of checks."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.core.errors import InputError, check_range
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.harmonization import (
    AmplitudeScaling,
    SignalFormat,
    find_common_format,
    find_common_scaling,
    infer_scaling,
)
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.loading import parse_corpus_options
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.checks.context import CheckContext
from ecgcore.evaluation.checks.draws import MIN_COMPARISON_SIZE, BaselineCache, Draws
from ecgcore.evaluation.checks.privacy import search_copies
from ecgcore.evaluation.checks.registry import run_checks
from ecgcore.evaluation.checks.two_sample import list_detected_ecgs
from ecgcore.evaluation.checks.validity import VALIDITY_CHECK, check_invalid_fraction
from ecgcore.evaluation.feature_extraction import NoUsableEcgError, extract_feature_set, get_default_encoder_path
from ecgcore.evaluation.feature_set import FeatureSet
from ecgcore.evaluation.input_sets import (
    GeneratedSets,
    SetLike,
    assign_labels,
    log_input_set,
    open_generated_sets,
    open_input_set,
)
from ecgcore.evaluation.negative_controls import iter_control_sets
from ecgcore.evaluation.results import REFERENCE_FORMAT, GeneratorReport, SetReport, load_bundled_reference
from ecgcore.evaluation.sampled_sets import SamplingRequest
from ecgcore.generation.sampling_plan import MAX_ECG_COUNT
from ecgcore.io.labels import read_label_table

# One sample at the reference's 100 Hz.
_DURATION_TOLERANCE_S = 0.01
# The highest rate that ecgcore's generators are sampled at, which is their native one, and the lowest they allow.
_GENERATOR_RATE_RANGE_HZ = (50, 500)
# Bounds the time and the memory of a generator's single call.
_MAX_DEFAULT_SAMPLE_COUNT = 1000
_ZSCORE_REASONS: dict[str, str] = {
    AmplitudeScaling.PER_ECG: "has no physical unit",
    AmplitudeScaling.PER_LEAD: "has leads that were scaled separately, which breaks Einthoven's law",
}


@dataclass(frozen=True)
class _Job:
    generated: RecordingSet
    train: RecordingSet | None
    is_control: bool = False


@dataclass(frozen=True, kw_only=True)
class _Evaluator:
    """Evaluates generated sets against one real set, whose features and baselines it computes once per scaling."""

    real: RecordingSet | None
    signal_format: SignalFormat
    encoder_path: Path
    encoder_rate: float | None
    is_utility_enabled: bool
    is_discriminator_enabled: bool
    scheduler: str | None
    _references: dict[str, tuple[FeatureSet, BaselineCache]] = field(default_factory=dict, init=False)

    def resolve_format(self, generated: RecordingSet) -> tuple[SignalFormat, list[str]]:
        """Return the format with a scaling that `generated` and the real set both allow, and notes on z-scoring."""
        scalings = {ecgs.name: infer_scaling(ecgs) for ecgs in (self.real, generated) if ecgs}
        common_scaling = find_common_scaling(scalings.values())
        if self.real is None and common_scaling != AmplitudeScaling.MILLIVOLTS:
            raise InputError(
                f"{generated.name} is not in mV, which the bundled reference requires. "
                "Pass units (--units), or pass real ECGs."
            )
        notes = [
            f"{name} {_ZSCORE_REASONS[scaling]}; both sets are z-scored {common_scaling}, so amplitudes are not "
            "compared."
            for name, scaling in scalings.items()
            if scaling in _ZSCORE_REASONS
        ]
        return replace(self.signal_format, scaling=common_scaling), notes

    def _extract_features(self, ecgs: RecordingSet, signal_format: SignalFormat, progress: Progress) -> FeatureSet:
        return extract_feature_set(
            ecgs,
            signal_format,
            self.encoder_path,
            progress,
            self.scheduler,
            self.encoder_rate,
            is_generated=ecgs is not self.real,
        )

    def _get_reference(self, signal_format: SignalFormat, progress: Progress) -> tuple[FeatureSet, BaselineCache]:
        if signal_format.scaling not in self._references:
            real = self._extract_features(self.real, signal_format, progress) if self.real else load_bundled_reference()
            self._references[signal_format.scaling] = (real, {})
        return self._references[signal_format.scaling]

    def evaluate(self, job: _Job, progress: Progress) -> SetReport:
        """Run every applicable check on one generated set."""
        signal_format, scaling_notes = self.resolve_format(job.generated)
        extraction_progress = create_stage_progress(progress, 0, 2)
        real, baseline_cache = self._get_reference(signal_format, create_stage_progress(extraction_progress, 0, 2))
        try:
            generated = self._extract_features(
                job.generated, signal_format, create_stage_progress(extraction_progress, 1, 2)
            )
        except NoUsableEcgError as error:
            ecgs = job.generated
            empty_profile = real.profile.select(np.empty(0, np.intp))
            generated = FeatureSet(ecgs.name, empty_profile, [], error.notes, ecgs, ecgs.costs, error.skipped_count)
        notes = [*scaling_notes, *real.notes, *generated.notes]
        if generated.skipped_count and len(generated.names) < MIN_COMPARISON_SIZE:
            result = check_invalid_fraction(VALIDITY_CHECK, real, generated)
            checks = [result.mark_inconclusive("too few valid ECGs for any other check")]
            return SetReport(
                generated=generated, real=real, form=signal_format, checks=checks, n_compared=0, notes=notes
            )
        draws = Draws(real.profile, generated.profile, baseline_cache, real.subjects)
        context = CheckContext(
            real=real,
            generated=generated,
            signal_format=signal_format,
            draws=draws,
            train=job.train,
            is_utility_enabled=self.is_utility_enabled,
            is_discriminator_enabled=self.is_discriminator_enabled,
        )
        checks = run_checks(context, create_stage_progress(progress, 1, 2))
        return SetReport(
            generated=generated,
            real=real,
            form=signal_format,
            checks=checks,
            n_compared=draws.size,
            notes=[*notes, *draws.notes, *context.notes],
            detected=list_detected_ecgs(context, checks),
            copies=context.get_or_compute(search_copies).matches if job.train else None,
            train=job.train,
            is_control=job.is_control,
        )


def _check_reference_compatibility(signal_format: SignalFormat, encoder: PathLike | None) -> None:
    if encoder:
        raise InputError(
            "The bundled reference has only the bundled encoder's features. Pass real ECGs to use encoder (--encoder)."
        )
    has_leads = set(INDEPENDENT_LEADS) <= set(signal_format.leads)
    is_long_enough = signal_format.seconds >= REFERENCE_FORMAT.seconds - _DURATION_TOLERANCE_S
    if not (has_leads and is_long_enough and signal_format.fs >= REFERENCE_FORMAT.fs):
        raise InputError(
            f"The bundled reference requires 12 leads, at least 10 s and at least 100 Hz; got "
            f"{len(signal_format.leads)} lead(s), {signal_format.seconds:g} s and {signal_format.fs:g} Hz. "
            "Pass real ECGs to compare other formats."
        )


def _create_sampling_request(
    real: RecordingSet | None, count: int | None, options: Mapping[str, Any] | None
) -> SamplingRequest:
    """Match the size and the sampling rate of the real set, so that a generator's ECGs need no resampling."""
    if count is None:
        count = min(len(real.entries), _MAX_DEFAULT_SAMPLE_COUNT) if real else _MAX_DEFAULT_SAMPLE_COUNT
    else:
        check_range("sample_count", count, MIN_COMPARISON_SIZE, MAX_ECG_COUNT, whole=True)
    fs = np.clip(real.head[0].fs if real else REFERENCE_FORMAT.fs, *_GENERATOR_RATE_RANGE_HZ)
    return SamplingRequest(int(count), float(fs), options or {})


def score_generators(
    real: SetLike | None,
    generated: GeneratedSets,
    *,
    train: SetLike | None = None,
    labels: PathLike | None = None,
    encoder: PathLike | None = None,
    encoder_rate: float | None = None,
    controls: bool = False,
    utility: bool = True,
    discriminator: bool = True,
    sample_count: int | None = None,
    sample_options: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
    scheduler: str | None = None,
    **options: Any,
) -> GeneratorReport:
    """Evaluate generated sets for fidelity, diversity, physiology, adherence, privacy and utility.

    The sets are converted to a common sampling rate, duration, unit and lead order. Each distribution metric is
    compared with its value between two disjoint real subsets of the same size. An aspect whose inputs are missing has
    the verdict ``"not measured"``. One that did not fail is ``"inconclusive"`` if the sets are too small to have shown
    a failure, or if any generated ECG had to be skipped.

    Parameters
    ----------
    real : path-like, array-like of shape (n_ecgs, n_leads, n_samples), or None
        A file, a directory, a zip archive, an array, a list of recordings, or the name of a corpus, whose test split is
        used. An array is read like a ``.npy`` file, and needs ``fs``. None selects the bundled features of PTB-XL fold
        10, which require 12-lead ECGs in mV of at least 10 s and 100 Hz.
    generated : path-like, array-like or generator, or a sequence or a mapping of them
        The sets to evaluate; the keys of a mapping name them. The ``cond`` in a set's ``samples.json`` enables the
        adherence checks. A generator is the result of `load_model`, or any object with a method ``sample(n,
        **options)`` that returns an array; its attributes ``fs``, ``lead_names`` and ``units`` replace those options.
        Its sampling time is reported in ``costs``.
    train : path-like or array-like, optional
        The generator's training ECGs, which enable the privacy check. A corpus name selects its training split.
    labels : path-like, optional
        A label table for the sets that have no labels, joined by record ID.
    encoder : path-like, optional
        The checkpoint that computes the encoder features. The default is a bundled PTB-XL classifier.
    encoder_rate : float, optional
        The encoder's sampling rate in Hz, if its checkpoint records none.
    controls : bool, default False
        Whether to also evaluate corrupted copies of the real set, which must fail. Ignored if `real` is None.
    utility : bool, default True
        Whether to train classifiers for the utility check, which needs labels for both sets.
    discriminator : bool, default True
        Whether to train classifiers to separate each set from the real one. The network takes seconds for a few hundred
        ECGs per set, and up to eight minutes on one core for 3,800 or more.
    sample_count : int, optional
        The number of ECGs to draw from each generator. By default as many as are real, and at most 1,000.
    sample_options : mapping, optional
        Keyword arguments for each generator's ``sample``. Its ``cond`` enables the adherence checks.
    progress : callable, optional
        Called with the fraction done and a description of the task.
    scheduler : str, optional
        Address of a Dask scheduler that extracts the features.
    **options
        The read options and label table options of `open_corpus`, such as ``fs``, ``units`` and ``lead_names``.

    Returns
    -------
    report : GeneratorReport
        ``report.to_frame()`` has a verdict per set and aspect, ``report.generators[name].to_frame()`` has every check
        of a set, and ``report.summary()`` has the content of the JSON output.

    Raises
    ------
    InputError
        If a set cannot be read, the sets have no common format, there are fewer than 4 real or 2 generated ECGs, or
        `labels` applies to no set.

    See Also
    --------
    distribution_metrics, find_copies, tstr : The methods, with their references.

    Examples
    --------
    >>> real = sample(n=8, family="simulator", fs=100, seed=0)[:, :1]
    >>> report = score_generators(real, {"flat": np.zeros((4, 1, 1000))}, fs=100, units="mV")
    >>> report.to_frame().loc["flat", ["physiology", "privacy"]].tolist()
    ['fail', 'not measured']
    """
    read_options, label_options = parse_corpus_options(options)
    table = read_label_table(Path(labels), label_options) if labels else None
    log = InputLog()
    with ExitStack() as stack:
        real_set = None
        if real is not None:
            real_set = assign_labels(open_input_set(real, "real", "test", read_options, stack), table, log)
        train_set = open_input_set(train, "train", "train", read_options, stack) if train is not None else None
        request = _create_sampling_request(real_set, sample_count, sample_options)
        generated_sets = open_generated_sets(generated, request, read_options, stack)
        generated_sets = [assign_labels(ecgs, table, log) for ecgs in generated_sets]
        if labels and not any(ecgs and ecgs.table is table for ecgs in (real_set, *generated_sets)):
            raise InputError(
                f"{Path(labels).name} is not used: its IDs name no ECG of a set that lacks labels. "
                "Check record_column (--record-column)."
            )

        all_sets = [ecgs for ecgs in (real_set, *generated_sets, train_set) if ecgs]
        signal_format, format_notes = find_common_format(all_sets)
        for ecgs in all_sets:
            log_input_set(ecgs, log)
        if real_set is None:
            _check_reference_compatibility(signal_format, encoder)
            signal_format = REFERENCE_FORMAT
            format_notes.append(
                "The sets are converted to 100 Hz and 10 s. The reference holds features only: utility, the "
                "controls and a calibrated copy threshold need real waveforms."
            )

        if not discriminator:
            format_notes.append("The discriminator is switched off, so fidelity rests on the distances alone.")

        evaluator = _Evaluator(
            real=real_set,
            signal_format=signal_format,
            encoder_path=Path(encoder) if encoder else get_default_encoder_path(signal_format),
            encoder_rate=encoder_rate,
            is_utility_enabled=utility,
            is_discriminator_enabled=discriminator,
            scheduler=scheduler,
        )
        jobs = [_Job(ecgs, train_set) for ecgs in generated_sets]
        if controls and real_set:
            real_format, _ = evaluator.resolve_format(real_set)
            control_sets = iter_control_sets(real_set, train_set, real_format)
            jobs += [_Job(ecgs, control_train, is_control=True) for ecgs, control_train in control_sets]
        reports = {
            job.generated.name: evaluator.evaluate(job, create_stage_progress(progress, index, len(jobs)))
            for index, job in enumerate(jobs)
        }
    return GeneratorReport(reports, signal_format, format_notes + log.notes, tuple(log.decisions), log.redactions)
