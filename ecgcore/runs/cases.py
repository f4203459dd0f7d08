"""The rows of a corpus that a classifier can score, with their splits and their labels in its classes."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import ArrayLike, BoolArray, IntArray, StrArray
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, check_choice
from ecgcore.core.hashing import compute_digest
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import Windows
from ecgcore.models.leak_guard import UNSEEN, RunOverlap
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.class_matching import AMBIGUOUS_CLASS_REASON, ClassMatch, find_labeled_classes, match_classes
from ecgcore.runs.corpus_preparation import OTHER_SPLIT_REASON, get_run_splits, prepare_corpus
from ecgcore.stats.splits import split_subjects_in_half

ALL_SPLITS = "all"
_ATTRIBUTE_COLUMNS = ("age", "sex", "heart_rate")
_TRAINING_SUBJECT_REASON = "subject that the model was trained on"
_NOT_SELECTED_REASON = "not selected"


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows that a classifier can score: records, or windows where annotations label each window.

    Attributes
    ----------
    rows : DataFrame
        ``record``, ``patient`` and ``split``; ``age`` and ``sex`` where known; ``start_s`` if the rows are windows.
    indicators : ndarray of shape (n_rows, n_classes), or None
        None if the corpus has no label of any class.
    is_class_labeled : ndarray of shape (n_classes,)
        False where the corpus cannot say, which is not the same as negative.
    exclusions : dict of str to int
        The number of rows that are left out, by reason.
    windows : Windows
        The model's input for these rows and others.
    window_starts, window_counts : ndarray of shape (n_rows,)
        The consecutive windows of each row.
    unlabeled_reason : str
        Why `indicators` is None.
    """

    rows: pd.DataFrame
    indicators: BoolArray | None
    is_class_labeled: BoolArray
    exclusions: dict[str, int]
    windows: Windows
    window_starts: IntArray
    window_counts: IntArray
    unlabeled_reason: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def name(self) -> str:
        """The corpus's display name."""
        return self.windows.corpus.name

    @property
    def log(self) -> InputLog:
        """How the corpus was read, labeled and split."""
        return self.windows.log

    @property
    def is_public(self) -> bool:
        """Whether the IDs may be published."""
        return self.windows.corpus.is_public

    @cached_property
    def key(self) -> str:
        """A digest of the rows, their labels and their recordings with all leads."""
        return compute_digest(
            self.windows.source_key,
            self.window_starts,
            self.rows.to_numpy(object),
            self.indicators,
            self.is_class_labeled,
        )

    @property
    def window_indices(self) -> IntArray:
        """The indices of the windows of all rows, in row order."""
        offsets = self.window_counts.cumsum() - self.window_counts
        shifts = np.repeat(self.window_starts - offsets, self.window_counts)
        return np.asarray(shifts + np.arange(len(shifts)))

    def take(self, indices: ArrayLike, reason: str = _NOT_SELECTED_REASON) -> Cases:
        """Return the rows at `indices` or a mask, and count the others as excluded for `reason`."""
        selection = np.asarray(indices)
        row_indices = np.arange(len(self))[selection if selection.size else slice(0)]
        exclusions = Counter(self.exclusions) + Counter({reason: len(self) - len(np.unique(row_indices))})
        return replace(
            self,
            rows=self.rows.iloc[row_indices].reset_index(drop=True),
            indicators=None if self.indicators is None else self.indicators[row_indices],
            exclusions=dict(exclusions),
            window_starts=self.window_starts[row_indices],
            window_counts=self.window_counts[row_indices],
        )

    def _crop_recording(self, recording: Recording, index: int) -> Recording:
        if "start_s" not in self.rows:
            return recording
        start = round(self.rows["start_s"].iat[index] * recording.fs)
        stop = start + round(self.windows.spec.seconds * recording.fs)
        return replace(recording, signal=recording.signal[:, start:stop].copy())

    def read(self, index: int) -> Recording:
        """Read the ECG of row `index`, with all its leads at its own sampling rate."""
        record_index = self.windows.record_indices[self.window_starts[index]]
        return self._crop_recording(self.windows.corpus.read(record_index), index)

    def iter_recordings(self) -> Iterator[Recording]:
        """Yield the result of `read` for each row. Rows in the corpus's order read each file once."""
        record_indices = self.windows.record_indices[self.window_starts]
        if (np.diff(record_indices) < 0).any():
            yield from map(self.read, range(len(self)))
            return
        unique_indices, first_rows, row_counts = np.unique(record_indices, return_index=True, return_counts=True)
        for index, recording in self.windows.corpus.select_records(unique_indices).iter_recordings():
            if isinstance(recording, InputError):
                raise recording
            for row in range(first_rows[index], first_rows[index] + row_counts[index]):
                yield self._crop_recording(recording, row)


def _split_other_corpus(windows: Windows) -> StrArray:
    """Split a corpus independently of the model and the labels, so that models are compared on the same rows."""
    if "fold" in windows.rows:
        windows.log.add_decision("split", "the official folds: 9 for validation, 10 for testing", DecisionSource.FILE)
        return windows.split()
    if len(set(windows.subjects)) < 2:
        return np.full(len(windows.rows), SplitName.TEST.value)
    windows.log.add_decision("split", "half of the patients for validation, half for testing", DecisionSource.DEFAULT)
    return np.where(split_subjects_in_half(windows.subjects), SplitName.VAL.value, SplitName.TEST.value)


def _assign_case_splits(classifier: LoadedClassifier, windows: Windows, overlap: RunOverlap) -> StrArray:
    """Return each window's split. A subject is never in a later split than the one in which the run used it."""
    is_own_corpus = classifier.run is not None and overlap.is_run_corpus
    if classifier.run and is_own_corpus and (overlap.has_recorded_splits or "fold" not in windows.rows):
        splits = get_run_splits(classifier.run, windows, overlap, {})
    else:
        splits = _split_other_corpus(windows)
    splits = splits.astype(f"U{len(UNSEEN)}")
    is_moved = (overlap.splits == SplitName.VAL) & (splits == SplitName.TEST)
    is_trained = overlap.splits == SplitName.TRAIN
    is_reported = is_trained & (splits != SplitName.TRAIN) if is_own_corpus else is_trained
    if count := len(set(windows.subjects[is_reported])):
        windows.log.add_note(f"{count:,} subject(s) that the model was trained on are in neither val nor test.")
    if count := len(set(windows.subjects[is_moved])):
        windows.log.add_note(f"{count:,} subject(s) that the model was validated on are moved from test to val.")
    splits[is_moved] = SplitName.VAL.value
    splits[is_trained] = SplitName.TRAIN.value
    return splits


def _match_labels(classifier: LoadedClassifier, windows: Windows) -> tuple[ClassMatch | None, str]:
    """Return the labels in the model's classes, or None and the reason."""
    try:
        return match_classes(windows, classifier), ""
    except InputError as error:
        if windows.classes:
            windows.log.add_note(f"No labels are used. {error}")
        return None, str(error)


def _build_rows(windows: Windows, window_starts: IntArray, splits: StrArray) -> pd.DataFrame:
    source = windows.rows.iloc[window_starts].reset_index(drop=True)
    rows = source[["record", "subject"]].astype("str").rename(columns={"subject": "patient"})
    rows["split"] = splits[window_starts]
    if windows.corpus.labels is None:
        rows["start_s"] = source["start_s"]
    return rows.join(source.filter(_ATTRIBUTE_COLUMNS).dropna(axis="columns", how="all"))


def open_cases(
    classifier: LoadedClassifier,
    corpus: PathLike | Corpus,
    *,
    split: str | Collection[str] = ALL_SPLITS,
    progress: Progress = ignore_progress,
    **corpus_options: Any,
) -> Cases:
    """Open the rows of a corpus for a classifier, in the corpus's order.

    Parameters
    ----------
    classifier : LoadedClassifier
        Determines the windows, the classes and the subjects that the leak guard checks.
    corpus : path-like or Corpus
        A public corpus's name, or a file, directory or zip archive with or without labels.
    split : {"all", "train", "val", "test"} or collection of str, default "all"
        A run's own corpus has the run's splits, and PTB-XL its folds. Any other is halved by patient into ``"val"``
        and ``"test"``, and its ``"train"`` rows are those of subjects that the run was trained on.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.
    **corpus_options
        The options of `open_corpus`. None values are ignored.

    Returns
    -------
    cases : Cases

    Raises
    ------
    InputError
        If the corpus cannot be read, does not suit the model's input, or has no row in `split`.
    """
    requested_splits = [split] if isinstance(split, str) else list(split)
    for name in requested_splits:
        check_choice("split", name, (ALL_SPLITS, *SplitName))
    split_names = list(SplitName) if ALL_SPLITS in requested_splits else requested_splits
    windows, overlap = prepare_corpus(classifier, corpus, corpus_options, progress, split_names)
    splits = _assign_case_splits(classifier, windows, overlap)
    match, unlabeled_reason = _match_labels(classifier, windows)

    window_starts = np.arange(len(windows.rows))
    if windows.corpus.labels is not None:
        window_starts = np.flatnonzero(np.diff(windows.record_indices, prepend=-1))
    window_counts = np.diff(window_starts, append=len(windows.rows))
    rows = _build_rows(windows, window_starts, splits)
    is_class_labeled = np.zeros(len(classifier.classes), bool)
    exclusions = {reason: count for reason, count in windows.corpus.exclusions.items() if count}
    cases = Cases(rows, None, is_class_labeled, exclusions, windows, window_starts, window_counts, unlabeled_reason)
    if match:
        is_class_labeled = find_labeled_classes(windows, classifier, match, is_run_corpus=overlap.is_run_corpus)
        cases = replace(cases, indicators=match.indicators[window_starts], is_class_labeled=is_class_labeled)
        cases = cases.take(match.is_usable[window_starts], AMBIGUOUS_CLASS_REASON)
    if SplitName.TRAIN not in split_names and not overlap.is_run_corpus:
        cases = cases.take(overlap.splits[cases.window_starts] != SplitName.TRAIN, _TRAINING_SUBJECT_REASON)
    cases = cases.take(cases.rows["split"].isin(split_names).to_numpy(), OTHER_SPLIT_REASON)
    if not len(cases):
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in cases.exclusions.items())
        raise InputError(f"{cases.name} has no {' or '.join(split_names)} row. Excluded rows: {counts}.")
    return cases
