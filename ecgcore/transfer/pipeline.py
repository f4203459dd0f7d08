"""The transfer matrix: every encoder probed on every corpus, beside untrained baselines."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ecgcore.core.errors import InputError, MissingOptionError, check_choice, check_range, warn_measurement
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.loading import open_corpus
from ecgcore.datasets.preparation import InputSpec
from ecgcore.datasets.registry import CORPORA
from ecgcore.datasets.windows import Windows, prepare_windows
from ecgcore.models.checkpoints import Scaling
from ecgcore.transfer.cells import HANDCRAFTED, RANDOM_INIT, Cell, CorpusRelation, infer_corpus_relation, is_floor_row
from ecgcore.transfer.floors import Floor, build_floors
from ecgcore.transfer.input_format import (
    PROTOCOL_FS,
    build_matrix_spec,
    check_encoder_input,
    find_missing_leads,
    validate_leads,
)
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.matrix_files import PUBLIC_TARGETS_KEY
from ecgcore.transfer.omissions import attach_omissions
from ecgcore.transfer.probe import CLASSIFICATION, ProbeResult, get_task_metrics
from ecgcore.transfer.probing import (
    CurvePredictions,
    EncoderLike,
    FeatureSource,
    build_empty_cell,
    open_feature_source,
    probe_cell,
)
from ecgcore.transfer.regression import REGRESSION
from ecgcore.transfer.targets import (
    CLASSES,
    N_RESAMPLES,
    STATEMENTS,
    TargetDataset,
    UnavailableTargetError,
    build_target,
    list_outcomes,
    validate_label_fractions,
)

_MAX_BASELINE_SEED_COUNT = 50


def probe_encoder(
    extractor: EncoderLike,
    corpus: PathLike | Corpus,
    target: str | None = None,
    *,
    sampling_rate: float | None = None,
    **options: Any,
) -> ProbeResult:
    r"""Probe one encoder on one corpus, at the encoder's own rate, leads and window length.

    Parameters
    ----------
    extractor : path-like, FeatureExtractor or torch.nn.Module
        A path is a checkpoint, a run directory, an ONNX file or an npz file of embeddings.
    corpus : path-like or Corpus
        A public corpus's name, or a directory of recordings with a label table.
    target : str, optional
        Names the corpus in the result's note.
    sampling_rate : float, optional
        In Hz. The default is the encoder's rate, or 300 if it records none. A rate other than a recorded one gives a
        `MeasurementWarning`.
    **options
        The options of `open_corpus`.

    Returns
    -------
    result : ProbeResult
        Its ``score`` is the macro AUROC on the test subjects that the encoder was not trained on. Its ``note`` includes
        the notes of the file readers.

    Raises
    ------
    InputError
        If the encoder or the corpus cannot be read, or the corpus is too small to split.

    References
    ----------
    Alain and Bengio (2016). Understanding intermediate layers using linear classifier probes.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path("clinic").mkdir(exist_ok=True)
    >>> signals = np.random.default_rng(0).standard_normal((20, 1, 1000))
    >>> np.savez("clinic/ecgs.npz", signals=signals, fs=100)
    >>> rows = [f"{index},{label}" for index, label in enumerate(["SR", "AF"] * 10)]
    >>> _ = Path("clinic/labels.csv").write_text("\n".join(["record,label", *rows]))
    >>> encoder = FeatureExtractor(ResNet1dClassifier(in_channels=1, width=4), fs=100)
    >>> result = probe_encoder(encoder, "clinic")
    >>> result.task, result.n_test
    ('binary', 4)
    """
    source = open_feature_source(extractor)
    encoder = source.extractor
    fs = sampling_rate or (encoder and encoder.fs) or PROTOCOL_FS
    spec = encoder.build_input_spec(fs) if encoder else InputSpec(fs)
    notes = []
    if encoder and encoder.fs not in (None, fs):
        notes.append(f"The encoder was trained at {encoder.fs:g} Hz, and is probed at {fs:g} Hz.")
        warn_measurement(notes[0])
    elif encoder and not (encoder.fs or sampling_rate):
        notes.append(f"The encoder records no sampling rate, and is probed at {fs:g} Hz.")
    windows = prepare_windows(open_corpus(corpus, prefer_fs=fs, **options), **asdict(spec))
    result = probe_cell(source, build_target(windows)).result
    note = " ".join(filter(None, [result.note, *notes, *windows.log.public_notes]))
    if target and note:
        note = f"{target}: {note}"
    return replace(result, note=note or None)


def rename_by_source_corpus(encoders: Mapping[str, Path]) -> dict[str, Path]:
    """Rename each encoder after the corpus that it records, if no other encoder records the same."""
    extractors = [open_feature_source(path).extractor for path in encoders.values()]
    corpora = [extractor.corpus if extractor else None for extractor in extractors]
    return {
        corpus if corpus and corpora.count(corpus) == 1 and corpus not in encoders else name: encoders[name]
        for name, corpus in zip(encoders, corpora, strict=True)
    }


def _build_spec(
    sources: Collection[FeatureSource], leads: tuple[str, ...] | None, lead_count: int | None, fs: float | None
) -> InputSpec:
    """Return the input of a matrix. The default for stored embeddings alone is the input that they all record."""
    extractors = [source.extractor for source in sources if source.extractor]
    stored_specs = {source.stored.input_spec for source in sources if source.stored and source.stored.input_spec}
    if not extractors and len(stored_specs) == 1:
        stored_spec = stored_specs.pop()
        if leads is None and lead_count in (None, len(stored_spec.leads)):
            leads = stored_spec.leads
        if fs is None:
            fs = stored_spec.fs
    return build_matrix_spec(extractors, leads, lead_count, fs)


def resolve_matrix_rate(encoders: Iterable[Path], leads: Sequence[str] | None, input_channels: int | None) -> float:
    """Return the default sampling rate of a matrix of `encoders`, for a caller that opens the corpora itself."""
    sources = [open_feature_source(path) for path in encoders]
    return _build_spec(sources, validate_leads(leads, input_channels), input_channels, None).fs


def _open_targets(targets: Sequence[PathLike | Corpus], fs: float, options: dict[str, Any]) -> list[Corpus]:
    """Open the targets. Public corpora get the options only if no target is the user's."""
    is_user_target = [not isinstance(target, Corpus) and str(target) not in CORPORA for target in targets]
    if not any(is_user_target):
        is_user_target = [True] * len(targets)
    if options.get("labels") and sum(is_user_target) > 1:
        raise InputError(
            "labels (--labels) names the table of one corpus, but there are several targets. Give each a labels.csv."
        )
    corpora = [
        open_corpus(target, prefer_fs=fs, **options if takes_options else {})
        for target, takes_options in zip(targets, is_user_target, strict=True)
    ]
    if len({corpus.name for corpus in corpora}) < len(corpora):
        raise InputError("Two targets have the same name; rename a directory.")
    return corpora


def _prepare_target_windows(corpus: Corpus, spec: InputSpec, outcome: str, progress: Progress) -> Windows:
    """Prepare the windows of `corpus`, or raise `UnavailableTargetError` if it lacks the outcome or the leads."""
    if outcome not in list_outcomes(corpus):
        raise UnavailableTargetError(f"{corpus.name} has no values of {outcome!r}.")
    try:
        return prepare_windows(corpus, **asdict(spec), progress=progress)
    except MissingOptionError:
        raise
    except InputError as error:
        if missing_leads := find_missing_leads(corpus, spec.leads):
            raise UnavailableTargetError(f"{corpus.name} lacks the lead(s) {', '.join(missing_leads)}.") from error
        raise


def _probe_column(
    target: TargetDataset, sources: Mapping[str, FeatureSource], baselines: Mapping[str, Floor], progress: Progress
) -> dict[str, Cell]:
    corpus_name = target.windows.corpus.name
    cells = {}
    predictions: dict[str, list[CurvePredictions]] = {}
    for name, untrained_sources in {baseline.name: baseline.sources for baseline in baselines.values()}.items():
        progress(0.25, f"Probing untrained encoders on {corpus_name}")
        try:
            predictions[name] = [source.compute_predictions(target) for source in untrained_sources]
        except InputError:  # The cell fails in the same way, and records the cause.
            predictions[name] = []
        cells[name] = probe_cell(untrained_sources[0], target, predictions[name], is_baseline=bool(predictions[name]))
    for index, (name, source) in enumerate(sources.items()):
        progress(0.5 + index / len(sources) / 2, f"Probing {name} on {corpus_name}")
        cells[name] = probe_cell(source, target, predictions[baselines[name].name] if name in baselines else ())
    return cells


def cross_dataset_transfer(
    checkpoints: Mapping[str, EncoderLike],
    model_name: str | None = None,
    *,
    targets: Sequence[PathLike | Corpus] | None = None,
    sampling_rate: float | None = None,
    include_random_init: bool = True,
    seed: int = 42,
    keep_embeddings: str = "none",
    floor_seeds: int = 3,
    include_handcrafted: bool = False,
    input_channels: int | None = None,
    leads: str | Sequence[str] | None = None,
    outcome: str = CLASSES,
    label_fractions: Sequence[float] | None = None,
    progress: Progress = ignore_progress,
    **options: Any,
) -> TransferMatrix:
    r"""Fit a linear probe on each encoder's features for each corpus.

    Every input is 10 s, by default of one lead; for stored embeddings alone, the default leads and rate are those that
    they record. Cells are cached, so adding an encoder computes only its row.

    Parameters
    ----------
    checkpoints : mapping
        Maps a source corpus to a checkpoint, a run directory, a torch module, an ONNX file or an npz of embeddings.
    model_name : str, optional
        The architecture of checkpoints that do not record it.
    targets : sequence of path-like or Corpus, optional
        The default is the keys of `checkpoints`.
    sampling_rate : float, optional
        In Hz. The default is 300, or with several leads the encoders' rate if they record the same one. An encoder that
        records another rate, or none, gives a `MeasurementWarning`.
    include_random_init : bool, default True
        Whether to add a row of untrained encoders for each architecture. Stored embeddings get one only if they record
        the matrix's input.
    seed : int, default 42
        The seed of the first untrained encoder, and of the subsets of `label_fractions`.
    keep_embeddings : {"none", "diagonal", "all"}, default "none"
        The cells whose test features are kept. ``"diagonal"`` is the in-domain cells and the untrained rows.
    floor_seeds : int, default 3
        The number of untrained encoders. With 1, every verdict is inconclusive.
    include_handcrafted : bool, default False
        Whether to add a row for `handcrafted_features`.
    input_channels : int, optional
        The number of leads of every input. The default is 1, or the length of `leads`. Without `leads`, they are the
        ones that an encoder records, or else the standard 12 or the independent 8.
    leads : sequence of str, optional
        The leads of every input, in order. One lead is z-scored; several get each encoder's own scaling.
    outcome : str, default "classes"
        What the probes predict: each corpus's ``"classes"``, its ``"statements"`` without the rare ones, or a numeric
        column of its ``records`` such as ``"age"``. The last is a ridge regression, scored by ``mae`` and ``r2``.
    label_fractions : sequence of float, optional
        Fractions of the training subjects, such as ``(0.01, 0.1, 1)``, to also fit each probe on. The subsets are
        nested, and the test rows are the same. See `TransferMatrix.to_curve_frame` and `plot_label_curve`.
    progress : callable, optional
        Called with the completed fraction and a description.
    **options
        The options of `open_corpus`, for the targets that are paths.

    Returns
    -------
    matrix : TransferMatrix
        A cell that cannot be computed has NaN scores and a note, as on a corpus that lacks the leads or the outcome.

    Raises
    ------
    InputError
        If an encoder or a corpus cannot be read, an encoder takes another number or order of leads, no corpus has
        `outcome`, or two names collide.

    References
    ----------
    Alain and Bengio (2016). Understanding intermediate layers using linear classifier probes.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path("clinic").mkdir(exist_ok=True)
    >>> signals = np.random.default_rng(0).standard_normal((20, 1, 1000))
    >>> np.savez("clinic/ecgs.npz", signals=signals, fs=100)
    >>> rows = [f"{index},{label}" for index, label in enumerate(["SR", "AF"] * 10)]
    >>> _ = Path("clinic/labels.csv").write_text("\n".join(["record,label", *rows]))
    >>> encoder = FeatureExtractor(ResNet1dClassifier(in_channels=1, width=4), fs=100)
    >>> matrix = cross_dataset_transfer({"clinic": encoder}, sampling_rate=100, floor_seeds=1)
    >>> matrix.sources, matrix.targets
    (['random-init', 'clinic'], ['clinic'])
    """
    check_choice("keep_embeddings", keep_embeddings, ("none", "diagonal", "all"))
    check_range("floor_seeds", floor_seeds, 1, _MAX_BASELINE_SEED_COUNT, whole=True)
    if not isinstance(checkpoints, Mapping):
        raise InputError(f"checkpoints must map corpus names to encoders; got a {type(checkpoints).__name__}.")
    if isinstance(targets, str | os.PathLike | Corpus):
        targets = [targets]
    fractions = validate_label_fractions(label_fractions)
    lead_names = validate_leads(leads, input_channels)
    lead_count = len(lead_names) if lead_names else input_channels
    sources = {
        Path(name).name: open_feature_source(value, model_name, lead_count) for name, value in checkpoints.items()
    }
    if not sources or len(sources) < len(checkpoints) or HANDCRAFTED in sources or any(map(is_floor_row, sources)):
        raise InputError(
            f"checkpoints needs at least one encoder, with distinct names other than {RANDOM_INIT} and {HANDCRAFTED}."
        )
    extractors = {name: source.extractor for name, source in sources.items() if source.extractor}
    spec = _build_spec(sources.values(), lead_names, lead_count, sampling_rate)
    log = InputLog(notes=[note for name in extractors for note in check_encoder_input(name, extractors[name], spec)])
    corpora = _open_targets(targets or list(checkpoints), spec.fs, options)
    check_choice("outcome", outcome, dict.fromkeys(name for corpus in corpora for name in list_outcomes(corpus)))
    task = CLASSIFICATION if outcome in (CLASSES, STATEMENTS) else REGRESSION
    encoder_digests = {name: source.key for name, source in sources.items()}
    if include_handcrafted:
        sources[HANDCRAFTED] = FeatureSource()
    seeds = range(seed, seed + int(floor_seeds))
    baselines = build_floors(sources, spec, seeds, log) if include_random_init else {}
    rows = {baseline.name: baseline.sources[0] for baseline in baselines.values()} | sources

    cells: dict[tuple[str, str], Cell] = {}
    embeddings = {}
    class_names = {}
    for index, corpus in enumerate(corpora):
        column_progress = create_stage_progress(progress, index, len(corpora))
        try:
            windows = _prepare_target_windows(corpus, spec, outcome, create_stage_progress(column_progress, 0, 4))
            target = build_target(windows, outcome, fractions, seed)
        except UnavailableTargetError as error:
            cells |= {(name, corpus.name): build_empty_cell(task, str(error)) for name in rows}
            log.add_note(str(error))
            continue
        _, class_names[corpus.name] = target.categorize_labels()
        for name, cell in _probe_column(target, sources, baselines, column_progress).items():
            if cell.corpus_relation == CorpusRelation.UNKNOWN:
                relation = infer_corpus_relation(name, corpus.name, [other.name for other in corpora])
                cell = replace(cell, corpus_relation=relation)
            cells[name, corpus.name] = attach_omissions(cell, name, target)
            is_diagonal = name == corpus.name or cell.corpus_relation == CorpusRelation.OWN or name not in sources
            if cell.intervals and (keep_embeddings == "all" or (keep_embeddings == "diagonal" and is_diagonal)):
                embeddings[name, corpus.name] = rows[name].build_embedding(target)
        log.merge(target.windows.log, f"{corpus.name}: ")

    protocol = {
        "input_channels": len(spec.leads),
        "leads": list(spec.leads),
        "outcome": outcome,
        "label_fractions": list(fractions),
        "sampling_rate": int(spec.fs) if spec.fs % 1 == 0 else spec.fs,
        "seconds": round(spec.seconds),
        "normalisation": Scaling.ZSCORE.value if len(spec.leads) == 1 else "per encoder",
        "seed": seed,
        "floor_seeds": floor_seeds if include_random_init else 0,
        "n_resamples": N_RESAMPLES,
        "encoder_digests": encoder_digests,
        "floor_rows": {name: baseline.name for name, baseline in baselines.items()},
        PUBLIC_TARGETS_KEY: [corpus.name for corpus in corpora if corpus.is_public],
    }
    return TransferMatrix(
        cells={(name, corpus.name): cells[name, corpus.name] for name in rows for corpus in corpora},
        class_names={corpus.name: class_names.get(corpus.name, ()) for corpus in corpora},
        protocol=protocol,
        model_name=", ".join(dict.fromkeys(extractor.model_name for extractor in extractors.values())),
        metric=get_task_metrics(task)[0],
        embeddings=embeddings,
        notes=log.notes,
        decisions=tuple(log.decisions),
        redactions=log.redactions,
    )
