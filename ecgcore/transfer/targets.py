"""A column of a transfer matrix: a corpus's fixed split, the outcome to predict, and subsets of its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, BoolArray, FloatArray, IntArray, StrArray
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import Windows
from ecgcore.stats.bootstrap import encode_groups, iter_bootstrap_weights
from ecgcore.stats.targets import infer_task
from ecgcore.transfer.regression import REGRESSION

CLASSES = "classes"
STATEMENTS = "statements"
N_RESAMPLES = 400
DEFAULT_LABEL_FRACTIONS = (0.01, 0.1, 1.0)
MIN_STATEMENT_SUBJECTS = 10
"""The training subjects that a statement needs with it, and without it. Part of the probing protocol."""
_SPLIT_SEED = 42
_INDEX_COLUMNS = ("record", "subject", "row", "fold")


class UnavailableTargetError(InputError):
    """A corpus lacks the leads or the outcome of a matrix. The message becomes a note, so it names no record."""


@dataclass(frozen=True, eq=False)
class TargetDataset:
    """The windows of a corpus with their split and their outcome.

    Attributes
    ----------
    windows : Windows
    rows : dict of SplitName to ndarray
        The indices of the training and test windows. They do not depend on the outcome, so outcomes share features.
    labels : ndarray of shape (n_windows,) or (n_windows, n_classes)
        Class indices, indicators, or the values of a continuous outcome.
    classes : tuple of str
        Empty for a continuous outcome.
    is_labeled : ndarray of shape (n_windows,)
        Whether the window's outcome is known.
    fractions : tuple of float, default (1.0,)
        The ascending fractions of the training subjects that a probe is fitted on. The last is 1.
    seed : int, default 0
        Orders the training subjects for `fractions`.
    """

    windows: Windows
    rows: dict[SplitName, IntArray]
    labels: Array
    classes: tuple[str, ...]
    is_labeled: BoolArray
    fractions: tuple[float, ...] = (1.0,)
    seed: int = 0

    @property
    def task(self) -> str:
        """``"regression"``, or the kind of classification."""
        return infer_task(self.labels, len(self.classes)) if self.classes else REGRESSION

    def get_labels(self, split: SplitName) -> Array:
        """Return the labels of every window of `split`."""
        return np.asarray(self.labels[self.rows[split]])

    def get_subjects(self, split: SplitName) -> StrArray:
        """Return the subject of every window of `split`."""
        return np.asarray(self.windows.subjects[self.rows[split]])

    def get_labeled_mask(self, split: SplitName) -> BoolArray:
        """Return a mask of the windows of `split` whose outcome is known."""
        return self.is_labeled[self.rows[split]]

    def select_training_rows(self, fraction: float) -> BoolArray:
        """Return a mask of the labeled training windows of `fraction` of the subjects. Smaller ones are subsets."""
        subjects = self.get_subjects(SplitName.TRAIN)
        is_labeled = self.get_labeled_mask(SplitName.TRAIN)
        shuffled_subjects = np.random.default_rng(self.seed).permutation(np.unique(subjects[is_labeled]))
        subject_count = max(round(fraction * len(shuffled_subjects)), 1)
        return is_labeled & np.isin(subjects, shuffled_subjects[:subject_count])

    def categorize_labels(self) -> tuple[Array, tuple[str, ...]]:
        """Return each window's label and the class names. A continuous outcome is cut at its training quartiles."""
        if self.classes:
            return self.labels, self.classes
        values = self.get_labels(SplitName.TRAIN)[self.get_labeled_mask(SplitName.TRAIN)]
        edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75]))
        inner_names = (f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges))
        return np.digitize(self.labels, edges), (f"Below {edges[0]:.4g}", *inner_names, f"From {edges[-1]:.4g}")


def compute_bootstrap_weights(subjects: Array) -> FloatArray:
    """Return weights for the rows of `subjects`: ones, then resamples by subject that every cell shares."""
    subject_indices = encode_groups(subjects, len(subjects))
    resamples = (
        counts[subject_indices] for counts in iter_bootstrap_weights(subject_indices.max() + 1, N_RESAMPLES, 0)
    )
    return np.hstack([np.ones((len(subject_indices), 1)), *resamples])


def validate_label_fractions(label_fractions: Sequence[float] | None) -> tuple[float, ...]:
    """Return the distinct fractions in ascending order, with 1 as the last."""
    if label_fractions is None:
        return (1.0,)
    message = (
        "label_fractions (--label-fractions) must be numbers above 0 and at most 1, with one or more below 1; "
        f"got {label_fractions!r}."
    )
    try:
        fractions = np.asarray(label_fractions, float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    if not ((fractions > 0) & (fractions <= 1)).all() or not (fractions < 1).any():
        raise InputError(message)
    return tuple(sorted({*fractions.tolist(), 1.0}))


def list_outcomes(corpus: Corpus) -> list[str]:
    """List what a probe can predict in `corpus`: its classes, its statements, and each numeric attribute."""
    attributes = corpus.records.drop(columns=list(_INDEX_COLUMNS), errors="ignore").dropna(axis=1, how="all")
    return [CLASSES, *attributes.filter([STATEMENTS]), *attributes.select_dtypes("number")]


def _count_subjects(subjects: StrArray, indicators: BoolArray) -> IntArray:
    """Count for each column of `indicators` the subjects that have it in any row."""
    return np.asarray(pd.DataFrame(indicators).groupby(subjects).any().sum())


def _label_statements(target: TargetDataset) -> TargetDataset:
    """Label the windows with their records' statements, and note how many are too rare to probe."""
    windows = target.windows
    is_labeled = windows.rows[STATEMENTS].notna().to_numpy()
    if any(isinstance(codes, str) for codes in windows.rows[STATEMENTS]):
        raise InputError(f"records[{STATEMENTS!r}] of {windows.corpus.name} must hold tuples of codes; got a string.")
    statement_sets = [
        set(codes) if has_codes else set()
        for codes, has_codes in zip(windows.rows[STATEMENTS], is_labeled, strict=True)
    ]
    names = np.array(sorted(set().union(*statement_sets)), str)
    indicators = np.array([[name in codes for name in names.tolist()] for codes in statement_sets], bool)
    train_rows, test_rows = (rows[is_labeled[rows]] for rows in target.rows.values())
    is_frequent = np.ones(len(names), bool)
    for rows, min_count in ((train_rows, MIN_STATEMENT_SUBJECTS), (test_rows, 1)):
        for values in (indicators[rows], ~indicators[rows]):
            is_frequent &= _count_subjects(windows.subjects[rows], values) >= min_count
    requirement = f"{MIN_STATEMENT_SUBJECTS} training subjects and 1 test subject with it, and as many without"
    if not is_frequent.any():
        raise UnavailableTargetError(
            f"None of the {len(names):,} statements of {windows.corpus.name} has {requirement}."
        )
    if rare_count := np.count_nonzero(~is_frequent):
        windows.log.add_note(
            f"{rare_count:,} of {len(names):,} statements are left out, because each needs {requirement}: "
            f"{format_item_list(names[~is_frequent], 12)}."
        )
    classes = tuple(names[is_frequent].tolist())
    labels = indicators[:, is_frequent].astype(np.int8)
    if len(classes) == 1:
        return replace(target, labels=labels[:, 0], classes=(f"Not {classes[0]}", *classes), is_labeled=is_labeled)
    return replace(target, labels=labels, classes=classes, is_labeled=is_labeled)


def build_target(
    windows: Windows, outcome: str = CLASSES, fractions: tuple[float, ...] = (1.0,), seed: int = 0
) -> TargetDataset:
    """Split `windows`, and label them with `outcome`, one of `list_outcomes`. Exclusions go to ``windows.log``."""
    corpus_name = windows.corpus.name
    splits = windows.split(seed=_SPLIT_SEED)
    rows: dict[SplitName, IntArray] = {
        name: np.flatnonzero(splits == name) for name in (SplitName.TRAIN, SplitName.TEST)
    }
    if not all(map(len, rows.values())):
        raise InputError(f"{corpus_name} has too few records for both a training and a test split.")
    target = TargetDataset(windows, rows, windows.labels, windows.classes, np.ones(len(splits), bool), fractions, seed)
    if outcome == STATEMENTS:
        target = _label_statements(target)
    elif outcome != CLASSES:
        values = windows.rows[outcome].to_numpy(float, na_value=np.nan)
        target = replace(target, labels=values, classes=(), is_labeled=np.isfinite(values))
    train_mask, test_mask = map(target.get_labeled_mask, rows)
    if not (train_mask.any() and test_mask.any()):
        raise UnavailableTargetError(f"The training or the test split of {corpus_name} has no value of {outcome!r}.")
    if not (train_mask.all() and test_mask.all()):
        windows.log.add_note(
            f"{np.count_nonzero(~train_mask):,} of {len(train_mask):,} training windows and "
            f"{np.count_nonzero(~test_mask):,} of {len(test_mask):,} test windows have no value of {outcome!r}, "
            "and are left out."
        )
    return target
