"""Preparing a corpus for a classifier: read as its run read it, and checked by the leak guard."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.core.array_types import StrArray
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, format_flag, wrap_read_errors
from ecgcore.core.progress import Progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.any_corpus import open_any_corpus, resolve_data_path
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.diagnoses import list_equivalent_labels
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.splits import DEFAULT_TEST_FRACTION, DEFAULT_VAL_FRACTION, SplitName, assign_fold_splits
from ecgcore.datasets.windows import Windows, prepare_windows
from ecgcore.io.labels import LabelTable
from ecgcore.io.predictions.files import RUN_METADATA_NAME
from ecgcore.io.stored_fields import get_field
from ecgcore.models.leak_guard import RunOverlap, find_run_overlap, match_subject_ids
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.models.run_files import Run, compute_label_file_digest
from ecgcore.runs.training import DEFAULT_SEED, assign_splits

OTHER_SPLIT_REASON = "in another split"
_WINDOW_RULE = (
    "a longer record gets the mean logits of its consecutive whole windows; a shorter one is padded by repeating it"
)
_SPLIT_DEFAULTS = {"seed": DEFAULT_SEED, "val_split": DEFAULT_VAL_FRACTION, "test_split": DEFAULT_TEST_FRACTION}


def drop_none_values(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def _find_run_labels(run: Run, directory: Path) -> LabelTable | Path | None:
    """Return the table that the run took from ``--labels``, unless `directory` has a table that the run never saw."""
    if not (path := get_field(run.settings, "labels", str | None)):
        return None
    label_file_digest = compute_label_file_digest(directory)
    if run.records:
        return run.records.table if label_file_digest in ("", run.records.label_file_digest) else None
    # Format version 1 stores the table's path, and nothing about the directory's own table.
    return Path(path) if not label_file_digest or directory.name == run.metadata.corpus else None


def _get_run_options(run: Run, directory: Path) -> dict[str, Any]:
    """Return the options of `open_corpus` that the run was trained with."""
    with wrap_read_errors(RUN_METADATA_NAME):
        options = {
            "fs": get_field(run.settings, "file_rate", int | float | None),
            **(get_field(run.settings, "corpus_options", dict | None) or {}),
            "labels": _find_run_labels(run, directory),
        }
    return drop_none_values(options)


def add_contradiction_notes(run: Run, options: dict[str, Any], log: InputLog) -> None:
    """Note each of `options` that differs from the setting that the run recorded."""
    recorded = run.settings | {"fs": run.settings.get("file_rate")}
    for name, value in options.items():
        if name in ("fs", *_SPLIT_DEFAULTS) and recorded.get(name) not in (None, value):
            log.add_note(f"{format_flag(name)} {value} contradicts the run's record of {recorded[name]}.")


def get_run_splits(run: Run, windows: Windows, overlap: RunOverlap, split_options: dict[str, Any]) -> StrArray:
    """Return the splits of the run's own corpus: as recorded, or else rebuilt from the settings."""
    with wrap_read_errors(RUN_METADATA_NAME):
        settings = {
            name: get_field(_SPLIT_DEFAULTS | run.settings, name, type(default))
            for name, default in _SPLIT_DEFAULTS.items()
        }
    is_changed = settings | split_options != settings
    if overlap.has_recorded_splits and not is_changed:
        windows.log.add_decision("split", "as the run recorded", DecisionSource.FILE)
        return overlap.splits
    source = DecisionSource.OPTION if is_changed else DecisionSource.DEFAULT
    windows.log.add_decision("split", "rebuilt from the subjects present", source)
    return assign_splits(windows, **settings | split_options)


def _select_folds(corpus: Corpus, split_names: Collection[str]) -> Corpus:
    """Exclude the official folds outside `split_names`, so that their signals are not read."""
    if "fold" not in corpus.records:
        return corpus
    is_selected = np.isin(assign_fold_splits(corpus.records), list(split_names))
    if not is_selected.any():
        raise InputError(f"{corpus.name} has no {' or '.join(split_names)} row.")
    return corpus.exclude_records(~is_selected, OTHER_SPLIT_REASON)


def _prepare_with_run_options(
    classifier: LoadedClassifier,
    data: PathLike | Corpus,
    options: dict[str, Any],
    progress: Progress,
    split_names: Collection[str],
) -> tuple[Windows, RunOverlap]:
    """Prepare `data` with the run's options if that yields the run's own data, and otherwise without them."""
    run = classifier.run
    location, scratch = (data, data.scratch) if isinstance(data, Corpus) else resolve_data_path(data)
    labels = [label for class_labels in classifier.config.classes.values() for label in class_labels]
    uses_codes = any(label.isdigit() or list_equivalent_labels(label) for label in labels)

    def prepare_with_options(corpus_options: dict[str, Any]) -> tuple[Windows, RunOverlap]:
        corpus_options = {"prefer_fs": classifier.spec.fs, **corpus_options}
        corpus = replace(open_any_corpus(location, keep_all_codes=uses_codes, **corpus_options), scratch=scratch)
        windows = prepare_windows(_select_folds(corpus, split_names), **asdict(classifier.spec), progress=progress)
        return windows, find_run_overlap(windows, run) if run else match_subject_ids(windows, None, None)

    run_options = _get_run_options(run, location) if run and isinstance(location, Path) and location.is_dir() else {}
    inherited_flags = ", ".join(format_flag(name) for name in run_options if name not in options)
    if inherited_flags:
        with suppress(InputError):
            windows, overlap = prepare_with_options(run_options | options)
            if overlap.is_run_corpus:
                windows.log.add_decision("options taken from the run", inherited_flags, DecisionSource.FILE)
                return windows, overlap
    try:
        return prepare_with_options(options)
    except MissingOptionError as error:
        if error.option not in run_options.keys() - options.keys():
            raise
        message = f"{error} The run's {format_flag(error.option)} applies only to its own records with their labels."
        raise MissingOptionError(message, error.option) from error


def prepare_corpus(
    classifier: LoadedClassifier,
    data: PathLike | Corpus,
    options: dict[str, Any],
    progress: Progress,
    split_names: Collection[str] = tuple(SplitName),
) -> tuple[Windows, RunOverlap]:
    """Cut `data` into the classifier's windows, log how, and find those of subjects that its run used.

    `options` are those of `open_corpus`. Official folds outside `split_names` are not read.
    """
    options = drop_none_values(options)
    windows, overlap = _prepare_with_run_options(classifier, data, options, progress, split_names)
    if classifier.config.needs_millivolts:
        windows.check_millivolts()
    log = windows.log
    log.add_decision("model input", windows.spec, DecisionSource.FILE if classifier.run else DecisionSource.OPTION)
    if windows.corpus.labels is not None:
        log.add_decision("windows", _WINDOW_RULE, DecisionSource.DEFAULT)
    log.extend(notes=[*classifier.notes, *overlap.notes])
    if classifier.run and overlap.is_run_corpus:
        add_contradiction_notes(classifier.run, options, log)
    return windows, overlap
