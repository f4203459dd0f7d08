"""Scoring a checkpoint on its own corpus or on another."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.recalibration import get_or_fit_recalibration
from ecgcore.core.array_types import BoolArray, IntArray
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, check_choice, format_flag
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.storage import PathLike, to_path
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import Windows
from ecgcore.io.omissions import Omission, list_record_omissions
from ecgcore.io.predictions import Predictions, build_run_predictions
from ecgcore.models.devices import select_device
from ecgcore.models.leak_guard import RunOverlap
from ecgcore.models.loaded_classifier import ClassifierSource, LoadedClassifier, load_classifier
from ecgcore.models.model_config import ConfigSource
from ecgcore.models.run_files import Run, compute_split_arrays
from ecgcore.runs.cases import open_cases
from ecgcore.runs.class_matching import find_labeled_classes, match_classes, to_task_labels
from ecgcore.runs.corpus_preparation import (
    OTHER_SPLIT_REASON,
    add_contradiction_notes,
    drop_none_values,
    get_run_splits,
    prepare_corpus,
)
from ecgcore.runs.prediction import build_case_predictions


def _select_rows(windows: Windows, overlap: RunOverlap, is_candidate: BoolArray, split: str) -> IntArray:
    """Return the candidate rows, without the subjects that the run used in an earlier split than `split`."""
    reasons = {SplitName.TRAIN: "was trained on", SplitName.VAL: "was validated and calibrated on"}
    for name in list(SplitName)[: list(SplitName).index(SplitName(split))]:
        is_leaked = is_candidate & (overlap.splits == name)
        if is_leaked.any():
            subject_count = len(set(windows.subjects[is_leaked]))
            windows.log.add_note(f"{subject_count:,} subject(s) that the model {reasons[name]} are left out.")
        is_candidate = is_candidate & ~is_leaked
    if not is_candidate.any():
        raise InputError(
            f"{windows.corpus.name} has no {split} row to score: the run used every subject of it in another split."
        )
    return np.flatnonzero(is_candidate)


def _select_split_rows(
    run: Run, windows: Windows, overlap: RunOverlap, is_usable: BoolArray, split: str, split_options: dict[str, Any]
) -> dict[SplitName, IntArray]:
    """Return the rows to report, and the rows that fit the temperature if the run has stored none."""
    if not overlap.is_run_corpus:
        flags = [format_flag(name) for name in split_options]
        if split != SplitName.TEST:
            flags.append(f"--split {split}")
        if flags:
            raise InputError(
                f"{', '.join(flags)} applies only to the run's own corpus, and {windows.corpus.name} is not recognized "
                "as that. Omit it to score every row that the run did not use."
            )
        windows.log.add_decision("corpus", "not the run's own", DecisionSource.FILE)
        windows.log.add_note(
            f"{windows.corpus.name} is not recognized as the run's own corpus, so every row that the run is not known "
            "to have used is scored. The run's own temperature applies; none is fitted on this corpus."
        )
        return {SplitName.TEST: _select_rows(windows, overlap, is_usable, split)}
    windows.log.add_decision("corpus", "the run's own", DecisionSource.FILE)
    if split != SplitName.TEST:
        windows.log.add_decision("scored split", split, DecisionSource.OPTION)
        windows.log.add_note(f"The run was fitted or tuned on its {split} split, so these scores are optimistic.")
    splits = get_run_splits(run, windows, overlap, split_options)
    rows = {SplitName.TEST: _select_rows(windows, overlap, is_usable & (splits == split), split)}
    if not (run.predictions or run.metadata.temperature) and split != SplitName.VAL:
        rows[SplitName.VAL] = _select_rows(windows, overlap, is_usable & (splits == SplitName.VAL), SplitName.VAL)
    return rows


def _add_run_calibration(predictions: Predictions, run: Run, log: InputLog) -> Predictions:
    """Give `predictions` the run's stored validation rows, or failing that its temperature."""
    stored = run.predictions
    if stored and stored.val and stored.classes == predictions.classes:
        log.add_decision("recalibration", "fitted on the run's stored validation rows", DecisionSource.FILE)
        # The IDs are replaced, since those of another site may equal them.
        rows = pd.DataFrame({"patient": [f"run validation {index:09}" for index in stored.val.patients]})
        return replace(predictions, val=replace(stored.val, rows=rows))
    recalibration = get_or_fit_recalibration(stored) if stored else None
    temperature = recalibration.parameters["temperature"] if recalibration else run.metadata.temperature
    if temperature is None:
        log.add_note("The checkpoint records no temperature and is not in its run directory, so none is applied.")
    return replace(predictions, temperature=temperature)


def _build_predictions(
    run: Run, windows: Windows, rows: dict[SplitName, IntArray], is_scored: BoolArray
) -> Predictions:
    arrays = {"classes": np.array(windows.classes)[is_scored]}
    run.model.to(select_device())
    for name, indices in rows.items():
        split_arrays = compute_split_arrays(run.model, run.metadata, windows, indices)
        if not is_scored.all():
            split_arrays |= {key: split_arrays[key][:, is_scored] for key in ("logits", "labels")}
        arrays |= {f"{name}_{key}": array for key, array in split_arrays.items()}
    return build_run_predictions(run.metadata.model, arrays, run.metadata.task)


def _list_omissions(corpus: Corpus) -> tuple[Omission, ...]:
    """Describe the records of `corpus` that cannot be scored. Those of other splits are not missing."""
    exclusions = dict(corpus.exclusions)
    used_count = len(corpus.records) + exclusions.pop(OTHER_SPLIT_REASON, 0)
    return tuple(list_record_omissions(corpus.name, used_count, exclusions, is_public=corpus.is_public))


def _evaluate_other_model(
    classifier: LoadedClassifier, corpus: PathLike, split: str, options: dict[str, Any], progress: Progress
) -> tuple[Predictions, InputLog]:
    """Score a model without a run on `split`, with the corpus's validation rows for recalibration."""
    cases = open_cases(classifier, corpus, split=(split, SplitName.VAL), progress=progress, **options)
    is_scored = (cases.rows["split"] == split).to_numpy()
    if not is_scored.any():
        raise InputError(f"{cases.name} has no {split} row.")
    predictions = build_case_predictions(classifier, cases.take(is_scored), cases.take(~is_scored), progress)
    return replace(predictions, omissions=_list_omissions(cases.windows.corpus)), cases.log


def evaluate_run(
    checkpoint: ClassifierSource,
    corpus: PathLike,
    *,
    config: ConfigSource | None = None,
    split: str = "test",
    seed: int | None = None,
    val_split: float | None = None,
    test_split: float | None = None,
    progress: Progress = ignore_progress,
    show_log: Callable[[InputLog], None] | None = None,
    **options: Any,
) -> Predictions:
    """Compute a checkpoint's predictions on the rows of a corpus that its run did not use.

    The run's own corpus, recognized by its signals and labels, is read and split as the run did. On any other corpus
    none of the run's options apply, and every subject outside its training and validation splits is scored. A model
    without a run is scored on the corpus's test split and recalibrated on its validation split; see `predict_corpus`.

    Parameters
    ----------
    checkpoint : path-like, torch.nn.Module, callable or LoadedClassifier
        A run directory or its checkpoint, or any other model that `load_classifier` takes.
    corpus : path-like
        A public corpus's name, or a directory of recordings with a label table. See `open_corpus`.
    config : path-like or mapping, optional
        What the model does not record, or other labels for a run's classes. See `load_classifier`.
    split : {"test", "val", "train"}, default "test"
        The split of the run's own corpus to score.
    seed : int, optional
        Seed with which to select the validation subjects of the run's own corpus. The default is the run's.
    val_split, test_split : float, optional
        Fractions with which to rebuild those splits. The defaults are the run's.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.
    show_log : callable, optional
        Called with the decisions and notes, including the file names that the result omits.
    **options
        The options of `open_corpus`, such as ``labels``, ``fs`` and ``units``. None values are ignored.

    Returns
    -------
    predictions : Predictions
        The scored rows are its ``test`` split. It has the run's validation rows or temperature, unless `split` is
        ``"val"``. `review_calibration` computes its calibration metrics, and `label_metrics` its classification scores.

    Raises
    ------
    InputError
        If the checkpoint or the corpus cannot be read, their classes or units do not match, no unused row remains, or
        a split option is passed with another corpus than the run's.

    Examples
    --------
    >>> import pathlib
    >>> pathlib.Path("clinic").mkdir()
    >>> np.savez("clinic/ecgs.npz", signals=sample(n=20, family="simulator", fs=100, seed=0), fs=100)
    >>> rows = [("record", "label"), *enumerate(["A", "B"] * 10)]
    >>> np.savetxt("clinic/labels.csv", rows, fmt="%s", delimiter=",")
    >>> _ = train_run("resnet1d", "clinic", "runs/first", width=4, epochs=1)
    >>> predictions = evaluate_run("runs/first", "clinic")
    >>> predictions.test.logits.shape
    (4, 2)
    >>> review_calibration(predictions).summary()["n_test"]
    4
    """
    check_choice("split", split, SplitName)
    to_path(corpus, "corpus")  # Validates the type.
    classifier = load_classifier(checkpoint, config)
    split_options = drop_none_values({"seed": seed, "val_split": val_split, "test_split": test_split})
    run = classifier.run
    if run is None:
        if split_options:
            raise InputError(f"{', '.join(map(format_flag, split_options))} applies only to an ecgcore run.")
        predictions, log = _evaluate_other_model(classifier, corpus, split, options, progress)
        if show_log:
            show_log(log)
        return predictions

    windows, overlap = prepare_corpus(classifier, corpus, options, progress)
    log = windows.log
    if overlap.is_run_corpus:
        add_contradiction_notes(run, split_options, log)
    match = match_classes(windows, classifier)
    is_scored = find_labeled_classes(windows, classifier, match, is_run_corpus=overlap.is_run_corpus)
    windows = replace(windows, labels=to_task_labels(match.indicators, classifier.task), classes=classifier.classes)
    rows = _select_split_rows(run, windows, overlap, match.is_usable, split, split_options)
    predictions = _build_predictions(run, windows, rows, is_scored)
    if not predictions.val and split != SplitName.VAL:
        predictions = _add_run_calibration(predictions, run, log)
    if show_log:
        show_log(log)
    return replace(
        predictions,
        notes=(*log.public_notes, *predictions.notes),
        decisions=tuple(log.decisions),
        omissions=_list_omissions(windows.corpus),
    )
