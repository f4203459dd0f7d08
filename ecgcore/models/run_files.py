"""The files of a run directory, and the record of its data that the leak guard reads.

Only `CHECKPOINT_NAME`, `RUN_METADATA_NAME` and the CSV files are free of patient data.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, IntArray, StrArray
from ecgcore.core.errors import InputError, wrap_read_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.storage import FORMAT_VERSION, PathLike, read_json, write_arrays
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.fingerprints import FINGERPRINT_DTYPE
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import Windows
from ecgcore.io.containers import load_npz
from ecgcore.io.labels import LabelTable
from ecgcore.io.predictions import Predictions, build_run_predictions
from ecgcore.io.predictions.files import RUN_METADATA_NAME
from ecgcore.io.stored_fields import check_array_version, get_array, get_field
from ecgcore.models.architectures import Classifier
from ecgcore.models.checkpoints import (
    CHECKPOINT_NAME,
    CheckpointMetadata,
    find_checkpoint,
    load_checkpoint,
)
from ecgcore.models.classifier_network import ClassifierNetwork

SPLIT_INFO_NAME = "split_info.json"
LOGITS_NAME = "logits.npz"
METRICS_NAME = "classification_metrics.csv"
HISTORY_NAME = "history.csv"
RECORDS_NAME = "training_records.npz"
VERSION_1_FILENAMES = (CHECKPOINT_NAME, RUN_METADATA_NAME, SPLIT_INFO_NAME, LOGITS_NAME, METRICS_NAME, HISTORY_NAME)


def list_version_1_files(directory: Path) -> tuple[str, ...]:
    """List the files of the run in `directory`, if ecgcore wrote one there before it kept manifests."""
    path = directory / RUN_METADATA_NAME
    return VERSION_1_FILENAMES if path.is_file() and "ecgcore_version" in read_json(path) else ()


def compute_label_file_digest(corpus_directory: Path) -> str:
    """Return a digest of the directory's files named ``labels``, or an empty string if it has none."""
    paths = sorted(path for path in corpus_directory.iterdir() if path.stem.lower() == "labels" and path.is_file())
    return compute_digest(*paths) if paths else ""


@dataclass(frozen=True, eq=False)
class TrainingRecords:
    """The records that a run used, with those of the training split first.

    Attributes
    ----------
    table : LabelTable
        Their IDs, subjects and labels. Records with annotations have no classes.
    splits : ndarray of shape (n_records,)
    fingerprints : ndarray of shape (n_records,)
    label_file_digest : str
        The result of `compute_label_file_digest` when the run was trained.
    run_key : str
        Ties the records to one checkpoint.
    """

    table: LabelTable
    splits: StrArray
    fingerprints: Array
    label_file_digest: str
    run_key: str


def _get_attribute_arrays(rows: pd.DataFrame) -> dict[str, Array]:
    arrays = {}
    if "sex" in rows:
        arrays["sex"] = rows["sex"].fillna("not given").to_numpy(str)
    if "age" in rows:
        arrays["age"] = pd.to_numeric(rows["age"], errors="coerce").to_numpy(np.float32)
    return arrays


def write_training_records(path: Path, windows: Windows, splits: StrArray, run_key: str) -> None:
    """Write the records of `windows`, whose windows are assigned to `splits`."""
    record_splits = windows.select_record_values(splits)
    order = np.concatenate([np.flatnonzero(record_splits == name) for name in SplitName])
    corpus = windows.corpus.select_records(order)
    arrays = {
        "format_version": FORMAT_VERSION,
        "record": corpus.records["record"].to_numpy(str),
        "subject": corpus.records["subject"].to_numpy(str),
        "classes": np.array(() if corpus.labels is None else corpus.classes, str),
        "labels": np.zeros((len(order), 0), np.int8) if corpus.labels is None else corpus.labels,
        "split": record_splits[order],
        "fingerprint": windows.fingerprints[order],
        "label_file_digest": compute_label_file_digest(corpus.directory),
        "run_key": run_key,
    }
    write_arrays(path, arrays | _get_attribute_arrays(corpus.records), compress=False)


def _read_training_records(path: Path) -> TrainingRecords:
    arrays = load_npz(path)
    check_array_version(arrays)
    splits = get_array(arrays, "split", "U", (None,))
    classes = tuple(get_array(arrays, "classes", "U", (None,)).tolist())
    is_multilabel = np.ndim(arrays.get("labels", 0)) == 2
    labels = get_array(arrays, "labels", "iu", (len(splits), len(classes)) if is_multilabel else splits.shape)
    fingerprints = get_array(arrays, "fingerprint", "V", splits.shape)
    has_valid_labels = np.isin(labels, range(2 if is_multilabel else len(classes))).all()
    if (
        not (splits.size and np.isin(splits, list(SplitName)).all() and has_valid_labels)
        or fingerprints.dtype != FINGERPRINT_DTYPE
    ):
        raise InputError("its splits, labels or fingerprints are invalid.")
    columns = ["record", "subject", *(name for name in ("age", "sex") if name in arrays)]
    rows = pd.DataFrame(
        {name: get_array(arrays, name, "f" if name == "age" else "U", splits.shape) for name in columns}
    )
    digests = [str(get_array(arrays, name, "U", ())) for name in ("label_file_digest", "run_key")]
    return TrainingRecords(LabelTable(rows, labels, classes), splits, fingerprints, *digests)


def format_label_sets(labeled: Corpus | LabelTable, row_count: int) -> StrArray:
    """Return each row's classes as text that depends on neither the order nor the letter case of the classes."""
    if labeled.labels is None:
        return np.full(row_count, "")
    names = np.array([name.casefold() for name in labeled.classes], str)
    if labeled.labels.ndim == 1:
        return np.asarray(names[labeled.labels])
    return np.array([";".join(sorted(names[row])) for row in labeled.labels.astype(bool)])


def compute_split_arrays(
    model: Classifier, metadata: CheckpointMetadata, windows: Windows, rows: IntArray
) -> dict[str, Array]:
    """Return the logits, labels, IDs and attributes of the windows at `rows`.

    If labels belong to whole records, the result has a row for each record, with the mean logits of its windows.
    """
    logits = ClassifierNetwork.from_checkpoint(model, metadata).get_or_compute_logits(windows, rows)
    if windows.corpus.labels is not None:
        records = windows.rows["record"].to_numpy(str)[rows]
        _, first_indices, record_codes = np.unique(records, return_index=True, return_inverse=True)
        logits = pd.DataFrame(logits).groupby(record_codes).mean().to_numpy(np.float32)
        rows = rows[first_indices]
    return {
        "logits": logits,
        "labels": windows.labels[rows].astype(np.int16),
        "patient": windows.subjects[rows],
        "record": windows.rows["record"].to_numpy(str)[rows],
    } | _get_attribute_arrays(windows.rows.iloc[rows])


@dataclass(frozen=True, eq=False)
class Run:
    """A checkpoint, with those files beside it that belong to the same training."""

    checkpoint: Path
    model: Classifier
    metadata: CheckpointMetadata

    @classmethod
    def load(cls, path: PathLike) -> Run:
        """Load a run directory, or a checkpoint with or without one."""
        checkpoint = find_checkpoint(path)
        return cls(checkpoint, *load_checkpoint(checkpoint))

    @cached_property
    def records(self) -> TrainingRecords | None:
        """The run's records, or None if the file is absent or belongs to another checkpoint."""
        path = self.checkpoint.with_name(RECORDS_NAME)
        if not path.is_file():
            return None
        with wrap_read_errors(path.name):
            records = _read_training_records(path)
        return records if records.run_key == self.metadata.run_key else None

    @cached_property
    def subject_splits(self) -> dict[str, str]:
        """The split of each subject in ``split_info.json``; empty unless it has the checkpoint's training subjects."""
        path = self.checkpoint.with_name(SPLIT_INFO_NAME)
        if self.metadata.training_subjects is None or not path.is_file():
            return {}
        content = read_json(path)
        with wrap_read_errors(path.name):
            subjects = {name: get_field(content, f"{name}_groups", list, str) for name in SplitName}
        if set(subjects[SplitName.TRAIN]) != set(self.metadata.training_subjects):
            return {}
        return {subject: name.value for name in SplitName for subject in subjects[name]}

    def _find_file(self, name: str) -> Path | None:
        path = self.checkpoint.with_name(name)
        return path if (self.records or self.subject_splits) and path.is_file() else None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The content of ``run_metadata.json``; empty if there is none."""
        path = self._find_file(RUN_METADATA_NAME)
        return read_json(path) if path else {}

    @cached_property
    def predictions(self) -> Predictions | None:
        """The validation and test predictions that the run stored."""
        if not (path := self._find_file(LOGITS_NAME)):
            return None
        with wrap_read_errors(path.name):
            predictions = build_run_predictions(self.metadata.model, load_npz(path), self.metadata.task)
            if predictions.classes != self.metadata.classes or not {"record", "patient"} <= set(predictions.test.rows):
                raise InputError("it lacks the checkpoint's classes, or the record and patient IDs.")
        return predictions
