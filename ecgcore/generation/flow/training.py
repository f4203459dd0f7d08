"""Training the flow generator on a corpus."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, IntArray, StrArray
from ecgcore.core.errors import InputError
from ecgcore.core.file_results import open_file_result
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.loading import open_corpus
from ecgcore.datasets.physionet import read_ptbxl_superclasses
from ecgcore.datasets.preparation import InputSpec, extract_windows
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import Windows, prepare_windows
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import GenerationConditions, Vocabulary, parse_sex
from ecgcore.generation.diagnosis_terms import SINUS_CODES
from ecgcore.generation.flow.beat_templates import TEMPLATE_FS
from ecgcore.generation.flow.codec import Codec
from ecgcore.generation.flow.decomposition import TRAINING_DURATION_S, TRAINING_FS, decompose_ecg
from ecgcore.generation.flow.generator import FlowGenerator
from ecgcore.generation.flow.loss import Examples, fit_flow
from ecgcore.generation.flow.refiner_training import fit_refiner
from ecgcore.io.recordings import RecordingSource
from ecgcore.io.weights import read_description
from ecgcore.models.devices import select_device
from ecgcore.models.resuming import resume_training
from ecgcore.models.training import TrainingConfig
from ecgcore.stats.targets import to_indicator_matrix

LABEL_CLASSIFIER_FOLD = 8
"""The PTB-XL fold that is withheld from the generator, to train the classifier that scores its labels."""
_MIN_ECG_COUNT = 40
# The band above 50 Hz is fitted on at most this many ECGs, which must be sampled fast enough to have it.
_MAX_HIGH_RATE_COUNT = 1500
_MIN_HIGH_RATE_FS = 300
_NO_P_WAVE_CODES = {"AFIB", "AFLT"}
_ECTOPY_CODES = {"PVC", "PAC", "BIGU", "TRIGU"}
_NETWORK_DEPTH = 4
_BATCH_SIZE = 256
# The refiner trains on this many generated ECGs per real one. The maximum bounds their memory, at 1.3 GB.
_PARTS_PER_EXAMPLE = 2
_MAX_PART_COUNT = 20_000
# Longer training did not lower a new discriminator's AUROC on PTB-XL.
_MAX_REFINER_STEP_COUNT = 4000


def _build_vocabulary(corpus: Corpus) -> Vocabulary:
    if "statements" not in corpus.records:
        return Vocabulary(corpus.classes, {})
    superclasses = read_ptbxl_superclasses(corpus.directory)
    statements = {code: name for code, name in superclasses.items() if code not in corpus.classes}
    return Vocabulary(corpus.classes, statements | {"SINUS": None})


def _read_high_rate_window(windows: Windows, row: int) -> FloatArray | None:
    record = windows.rows.iloc[row]
    corpus = windows.corpus
    if "path_500" not in record:
        recording = corpus.read(windows.record_indices[row])
    elif pd.isna(record["path_500"]):
        return None
    else:
        recording = RecordingSource(
            corpus.directory / record["path_500"], record["record"], corpus.read_options
        ).read()[0]
    if recording.fs < _MIN_HIGH_RATE_FS:
        return None
    spec = InputSpec(TEMPLATE_FS, TRAINING_DURATION_S, INDEPENDENT_LEADS)
    high_rate_windows, _ = extract_windows(recording.signal, recording.fs, recording.lead_names, spec)
    return np.asarray(high_rate_windows[min(int(record["start_s"] // TRAINING_DURATION_S), len(high_rate_windows) - 1)])


def _decompose_windows(windows: Windows, rows: IntArray, progress: Progress) -> Examples:
    """Return the components and the conditions of each window at `rows` that has a measurable rhythm."""
    classes = np.array(windows.classes)
    indicators = to_indicator_matrix(windows.labels, len(classes))
    components = []
    conditions = []
    high_rate_count = 0
    for done_count, (row, record) in enumerate(zip(rows, windows.rows.iloc[rows].to_dict("records"), strict=True)):
        progress(done_count / len(rows), "Decomposing ECGs")
        codes = set(record.get("statements", ()))
        high_rate_window = _read_high_rate_window(windows, row) if high_rate_count < _MAX_HIGH_RATE_COUNT else None
        if high_rate_window is not None:
            high_rate_count += 1
        ecg = decompose_ecg(windows.signals[row], high_rate_window, has_p_waves=not codes & _NO_P_WAVE_CODES)
        if ecg is None:
            continue
        if codes & set(SINUS_CODES) and not codes & _ECTOPY_CODES:
            codes.add("SINUS")
        heart_rate = 60 / np.exp(ecg.dynamics.log_rr)
        age = float(pd.to_numeric(record.get("age", np.nan), errors="coerce"))
        labels = frozenset(classes[indicators[row]])
        components.append(ecg)
        conditions.append(GenerationConditions(heart_rate, labels, frozenset(codes), age, parse_sex(record.get("sex"))))
    return Examples(components, conditions)


def _build_examples(windows: Windows, splits: StrArray, progress: Progress) -> tuple[Examples, Examples]:
    training = _decompose_windows(windows, np.flatnonzero(splits == SplitName.TRAIN), progress)
    validation = _decompose_windows(windows, np.flatnonzero(splits == SplitName.VAL), progress)
    training_count = len(training.components)
    validation_count = len(validation.components)
    if training_count < _MIN_ECG_COUNT or validation_count == 0:
        raise InputError(
            f"Training requires {_MIN_ECG_COUNT} training ECGs and 1 validation ECG with a measurable rhythm; "
            f"{windows.corpus.name} has {training_count} and {validation_count}."
        )
    if skipped_count := np.count_nonzero(splits != SplitName.TEST) - training_count - validation_count:
        windows.log.add_skipped(f"{skipped_count:,} window(s)", "no clear rhythm")
    return training, validation


def _synthesize_training_parts(
    generator: FlowGenerator, examples: Examples, seed: int, progress: Progress
) -> FloatArray:
    """Return the centered beat trains and noise of ECGs with the classes of `examples`, as `fit_refiner` takes them."""
    conditions = [GenerationConditions(classes=item.classes) for item in examples.conditions] * _PARTS_PER_EXAMPLE
    conditions = conditions[:: len(conditions) // _MAX_PART_COUNT + 1]
    seeds = np.random.SeedSequence(seed).spawn(len(conditions))
    config = SamplerConfig(TRAINING_FS, TRAINING_FS * TRAINING_DURATION_S)
    parts = np.empty((len(conditions), 2, len(INDEPENDENT_LEADS), config.seq_length), np.float32)
    for start in range(0, len(conditions), _BATCH_SIZE):
        progress(start / len(conditions), "Generating ECGs for the refiner")
        rows = slice(start, start + _BATCH_SIZE)
        batch = generator.synthesize_parts(conditions[rows], seeds[rows], config)
        parts[rows] = np.stack([batch.beat_trains, batch.noise], 1)
    parts -= parts.mean(-1, keepdims=True)
    return parts


def _read_refiner_targets(windows: Windows, splits: StrArray) -> FloatArray:
    """Return the centered training ECGs, except for paced ones, whose spikes the refiner must not imitate."""
    rows = np.flatnonzero(splits == SplitName.TRAIN)
    if "statements" in windows.rows:
        rows = rows[["PACE" not in codes for codes in windows.rows["statements"].iloc[rows]]]
    signals = windows.signals[rows[:: len(rows) // _MAX_PART_COUNT + 1]]
    return np.asarray(signals - signals.mean(-1, keepdims=True), np.float32)


def train_generator(
    corpus: PathLike | Corpus,
    path: PathLike,
    *,
    epochs: int = 250,
    width: int = 512,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    show_log: Callable[[InputLog], None] | None = None,
    **options: Any,
) -> dict[str, float]:
    """Train the flow generator on 12-lead ECGs in mV, and write its checkpoint.

    After an interruption, the same call resumes from the last finished epoch if the data and settings are unchanged.

    Parameters
    ----------
    corpus : path-like or Corpus
        As in `open_corpus`.
    path : path-like
        The safetensors file to write.
    epochs : int, default 250
        The number of epochs. The weights of the one with the lowest validation loss are written. The
        refiner then trains for as many steps as the flow did, and at most 4,000.
    width : int, default 512
        The number of hidden units in each layer.
    seed : int, default 0
        Seed of the split, the initial weights and the batches.
    device : str, optional
        The torch device; by default, a GPU if there is one.
    overwrite : bool, default False
        Whether to replace an earlier generator at `path`.
    progress : callable, optional
        Called with the completed fraction and a message.
    show_log : callable, optional
        Called with the decisions and notes before the training starts.
    **options
        The options of `open_corpus`.

    Returns
    -------
    summary : dict of str to float
        ``n_ecgs`` and the losses of the best epoch.
    """
    path = Path(path).expanduser()
    config = TrainingConfig(
        epochs,
        lr=1.5e-3,
        batch_size=_BATCH_SIZE,
        weight_decay=0.25,
        early_stopping_epochs=epochs,
        seed=seed,
        max_gradient_norm=0.2,
    )
    with open_file_result(
        path,
        overwrite=overwrite,
        inputs=[options.get("labels")],
        is_earlier_result=lambda file: read_description(file).get("kind") == "generator",
        resumable=True,
    ) as result:
        corpus = open_corpus(corpus, **options)
        windows = prepare_windows(
            corpus, fs=TRAINING_FS, seconds=TRAINING_DURATION_S, leads=INDEPENDENT_LEADS, progress=progress
        )
        windows.check_millivolts()
        splits = windows.split(seed=seed)
        if "fold" in windows.rows:
            splits[windows.rows["fold"] == LABEL_CLASSIFIER_FOLD] = SplitName.TEST.value
        training, validation = _build_examples(windows, splits, progress)
        refiner_step_count = min(epochs * math.ceil(len(training.components) / _BATCH_SIZE), _MAX_REFINER_STEP_COUNT)
        metadata = {
            "corpus": corpus.name,
            "n_ecgs": len(training.components),
            "width": width,
            "depth": _NETWORK_DEPTH,
            "epochs": epochs,
            "refiner_steps": refiner_step_count,
            "seed": seed,
            "n_ecgs_above_50_hz": sum(item.high_band is not None for item in training.components),
        }
        vocabulary = _build_vocabulary(corpus)
        generator = FlowGenerator(Codec.fit(training.components), vocabulary, metadata, seed=seed)
        generator.get_network().to(select_device(device))
        attributes = windows.rows.filter(["age", "sex", "statements"]).to_csv()
        data_key = (windows.key, windows.fingerprints, windows.labels, splits, attributes, vocabulary)
        state_path = resume_training(result, windows.log, metadata, *data_key)
        if show_log:
            show_log(windows.log)
        history = fit_flow(generator, training, validation, config, state_path, progress)
        parts = _synthesize_training_parts(generator, training, seed, progress)
        targets = _read_refiner_targets(windows, splits)
        refiner_state_path = state_path.with_suffix(".refiner")
        fit_refiner(generator.refiner, targets, parts, refiner_step_count, seed, refiner_state_path, progress)
        generator.save(result.directory / path.name)
    return {"n_ecgs": len(training.components)} | min(history, key=lambda losses: losses["val_loss"])
