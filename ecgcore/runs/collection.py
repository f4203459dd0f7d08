"""Reading run directories, and deciding which runs are repetitions of one experiment."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.labels import describe_task_scopes
from ecgcore.core.array_types import Array
from ecgcore.core.errors import InputError, format_item_list, wrap_library_errors, wrap_read_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.storage import read_json
from ecgcore.io.predictions import find_runs
from ecgcore.io.predictions.files import RUN_METADATA_NAME
from ecgcore.io.predictions.runs import read_run_metrics
from ecgcore.io.stored_fields import get_field
from ecgcore.runs.settings import extract_settings
from ecgcore.stats.targets import TASKS

_DISPLAYED_DIGEST_LENGTH = 6


@dataclass(frozen=True)
class _TestSet:
    """The identity of a run's test rows. A digest is empty if its array is not stored."""

    row_count: int | None = None
    record_digest: str = ""
    label_digest: str = ""


@dataclass(frozen=True)
class _RunDescription:
    """The metrics of one run, and the metadata that identifies its experiment."""

    path: Path
    metrics: dict[str, float]
    model: str
    seed: object
    settings: dict[str, str]
    corpus: str
    positive_class: str
    classes: tuple[str, ...]
    label_digest: str
    task: str
    test_set: _TestSet

    @property
    def task_key(self) -> tuple[str, str]:
        """The corpus name and the positive class, whose letter case does not affect training."""
        return self.corpus, self.positive_class.casefold()

    @property
    def class_key(self) -> frozenset[str]:
        """The classes, regardless of order and letter case."""
        return frozenset(name.casefold() for name in self.classes)


def _compute_test_set(arrays: Mapping[str, Array]) -> _TestSet:
    """Digest the test rows, regardless of the order of the classes and of rows that have record IDs."""
    labels = arrays["test_labels"]
    row_count = len(labels)
    classes = [str(name).casefold() for name in np.ravel(arrays.get("classes", ()))]
    if labels.ndim == 1 and classes:
        labels = labels[:, None] == np.arange(len(classes))
    if labels.shape[1:] == (len(classes),):
        labels = labels[:, np.argsort(classes)]
    label_rows = labels.astype(float).tolist()
    ids = [arrays[key].astype(str).tolist() for key in ("test_record", "test_start_s") if key in arrays]
    if not ids:
        return _TestSet(row_count, "", compute_digest(label_rows))
    row_keys = list(zip(*ids, strict=True))
    return _TestSet(
        row_count, compute_digest(sorted(row_keys)), compute_digest(sorted(zip(row_keys, label_rows, strict=True)))
    )


def _read_test_set(run_directory: Path) -> _TestSet:
    """Identify the stored test rows. The result is empty if they are absent or unreadable."""
    try:
        with wrap_library_errors("npz"), np.load(run_directory / "logits.npz") as arrays:
            return _compute_test_set(arrays)
    except InputError, OSError:
        return _TestSet()


def _get_task(metadata: dict[str, Any], class_count: int) -> str:
    if metadata.get("task") in TASKS:
        return str(metadata["task"])
    if metadata.get("multi_label"):
        return "multilabel"
    # deepecgkit averages the two classes of a binary task, as it does any others.
    return "multiclass" if class_count else ""


def _read_run_description(run_directory: Path) -> _RunDescription:
    metadata = read_json(run_directory / RUN_METADATA_NAME)
    corpus = metadata.get("corpus") or metadata.get("dataset")
    if not isinstance(corpus, str) or not isinstance(metadata.get("model"), str):
        raise InputError(f"{RUN_METADATA_NAME} must name the model and the corpus.")
    classes = get_field(metadata, "classes", list | None) or get_field(metadata, "class_names", list | None) or ()
    metrics = read_run_metrics(run_directory)
    # The number of bins is a setting of the stored ECE.
    configuration = metadata | {"calibration_bins": metrics.get("calibration_bins")}
    return _RunDescription(
        path=run_directory,
        metrics=metrics,
        model=metadata["model"],
        seed=metadata.get("seed"),
        settings=extract_settings(configuration, metadata.get("seed")),
        corpus=corpus,
        positive_class=str(metadata.get("positive_class") or ""),
        classes=tuple(map(str, classes)),
        label_digest=get_field(metadata, "label_digest", str | None) or "",
        task=_get_task(metadata, len(classes)),
        test_set=_read_test_set(run_directory),
    )


def _format_name(name: str, qualifiers: list[str]) -> str:
    return f"{name} ({', '.join(qualifiers)})" if qualifiers else name


def _format_corpus_name(run: _RunDescription, runs: list[_RunDescription]) -> str:
    """Return the corpus name, with the properties of the data that vary among the runs with that name."""
    same_task_runs = [other for other in runs if other.task_key == run.task_key]
    same_class_runs = [other for other in same_task_runs if other.class_key == run.class_key]
    qualifiers = []
    if run.positive_class:
        qualifiers.append(f"{same_task_runs[0].positive_class} against the rest")
    if len(same_class_runs) < len(same_task_runs) and run.classes:
        qualifiers.append(f"classes {', '.join(same_class_runs[0].classes)}")
    # Runs of format version 1 and of deepecgkit have no digest.
    label_digests = {other.label_digest for other in same_class_runs if other.label_digest}
    if len(label_digests) > 1 and run.label_digest:
        qualifiers.append(f"data {run.label_digest[:_DISPLAYED_DIGEST_LENGTH]}")
    return _format_name(run.corpus, qualifiers)


def _format_model_name(run: _RunDescription, corpus_runs: list[_RunDescription]) -> str:
    """Return the model name, with the settings that vary among the runs of that model in `corpus_runs`."""
    peers = [other for other in corpus_runs if other.model == run.model]
    qualifiers = [
        f"{key} {value}"
        for key, value in sorted(run.settings.items())
        if any(peer.settings.get(key) != value for peer in peers)
    ]
    return _format_name(run.model, qualifiers)


def _describe_test_set(run: _RunDescription) -> str:
    """Return text that differs between runs on one corpus whose test rows are known to differ."""
    if run.test_set.row_count is not None:
        return f"{run.test_set.row_count:,} test rows"
    if "test_split" in run.settings:
        return f"a test fraction of {run.settings['test_split']}"
    return "the test rows"


def _build_run_table(runs: list[_RunDescription]) -> pd.DataFrame:
    corpus_names = [_format_corpus_name(run, runs) for run in runs]
    rows = []
    for run, corpus_name in zip(runs, corpus_names, strict=True):
        corpus_runs = [other for other, name in zip(runs, corpus_names, strict=True) if name == corpus_name]
        model_name = _format_model_name(run, corpus_runs)
        identity = {"corpus": corpus_name, "model": model_name, "seed": run.seed, "path": str(run.path)}
        scope = describe_task_scopes(run.task, run.classes) if run.task and run.classes else ""
        test_set = {
            "test_set": _describe_test_set(run),
            "test_record_digest": run.test_set.record_digest,
            "test_label_digest": run.test_set.label_digest,
        }
        rows.append(run.metrics | identity | {"task": run.task} | test_set | {"scope": scope})
    return pd.DataFrame(rows)


def collect_runs(directory: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return a row per finished run below `directory`, and a note on each run that is skipped."""
    runs = []
    notes = []
    for run_directory in find_runs(directory):
        try:
            with wrap_read_errors(run_directory.name):
                runs.append(_read_run_description(run_directory))
        except InputError as error:
            notes.append(str(error))
    if not runs:
        raise InputError(" ".join([f"Directory {directory.name} contains no finished run.", *notes[:1]]))
    table = _build_run_table(runs)
    # Without a recorded seed, only a run with the same metrics is a repetition.
    has_same_metrics = table.drop(columns="path").duplicated()
    is_duplicate = table.duplicated(["corpus", "model", "seed"]) & (table["seed"].notna() | has_same_metrics)
    if is_duplicate.any():
        names = [Path(path).name for path in table.loc[is_duplicate, "path"]]
        notes.append(
            f"Skipped {len(names)} run(s) with the configuration and seed of another run: {format_item_list(names)}."
        )
    return table[~is_duplicate], notes
