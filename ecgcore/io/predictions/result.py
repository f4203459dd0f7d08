"""A model's predictions on validation and test rows, whatever file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.io.omissions import Omission
from ecgcore.io.predictions.keys import get_id_keys
from ecgcore.io.predictions.names import SOURCE_ROW_COLUMN
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.class_matching import INDEX_LABELS
from ecgcore.stats.splits import split_subjects_in_half
from ecgcore.stats.targets import (
    LabeledProbabilities,
    compute_saturated_fraction,
    list_default_classes,
    resolve_labels,
    to_logits,
    to_probabilities,
    validate_predictions,
    validate_scores,
)

_ID_COLUMNS = ("patient", "record")


@dataclass(frozen=True, eq=False)
class Split:
    """The rows of one split.

    Attributes
    ----------
    outcomes : LabeledProbabilities
    logits : ndarray of shape (n_rows, n_columns)
    rows : DataFrame
        ``record`` and ``patient`` as text where known, and the subgroup columns.
    source : DataFrame
        ``source_row``, the data row of the scores from 1, and the input's ID, attribute and label columns as they
        are named and spelled there.
    """

    outcomes: LabeledProbabilities
    logits: Array
    rows: pd.DataFrame
    source: pd.DataFrame

    @property
    def patients(self) -> Array:
        """Index of each row's unit of resampling: its patient, else its record, else the row."""
        column = next((name for name in _ID_COLUMNS if name in self.rows), None)
        return encode_groups(self.rows[column] if column else None, len(self.logits))

    def take(self, mask: Array) -> Split:
        """Return the rows that `mask` or an index array selects, without the ID columns that only other rows have."""
        rows = self.rows.iloc[mask].reset_index(drop=True)
        rows = rows.drop(columns=[name for name in _ID_COLUMNS if name in rows and rows[name].isna().all()])
        return Split(self.outcomes.take(mask), self.logits[mask], rows, self.source.iloc[mask].reset_index(drop=True))


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's predictions on test rows, and optionally on validation rows.

    Attributes
    ----------
    name : str
    classes : tuple of str
        In the order of the probability columns. The second class of a binary task is the positive one.
    test, val : Split
    temperature : float or None
        A temperature that was fitted on validation rows that are not available.
    run : mapping
        ``model``, ``corpus`` and ``seed``, for a run directory.
    notes : tuple of str
    decisions : tuple of Decision
        How the input was read.
    input_paths : tuple of Path
        The files that were read.
    label_columns : tuple of str
        The columns of `Split.source` that hold the labels, if any do.
    score_columns : mapping of str to str
        The class of each probability column of an exported table. If empty, each class has ``prob_<class>``.
    omissions : tuple of Omission
        The rows and classes of the input that no split has. The verdict states them.

    Examples
    --------
    >>> import pandas as pd
    >>> pd.DataFrame({"label": ["AF", "Normal"], "prob_AF": [0.9, 0.2]}).to_csv("table.csv", index=False)
    >>> predictions = read_predictions("table.csv")
    >>> predictions.task, predictions.classes
    ('binary', ('Normal', 'AF'))
    """

    name: str
    classes: tuple[str, ...]
    test: Split
    val: Split | None = None
    temperature: float | None = None
    run: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    decisions: tuple[Decision, ...] = ()
    input_paths: tuple[Path, ...] = ()
    label_columns: tuple[str, ...] = ()
    score_columns: Mapping[str, str] = field(default_factory=dict)
    omissions: tuple[Omission, ...] = ()

    def __post_init__(self) -> None:
        for column in _ID_COLUMNS:
            if self.val and column in self.val.rows and column in self.test.rows:
                codes, ids = pd.concat([get_id_keys(split.rows[column]) for split in (self.val, self.test)]).factorize()
                val_codes, test_codes = np.split(codes, [len(self.val.rows)])
                shared_ids = ids[np.unique(test_codes[np.isin(test_codes, val_codes)])]
                if len(shared_ids):
                    raise InputError(
                        f"{len(shared_ids)} {column} IDs occur in both the validation and the test split: "
                        f"{format_item_list(shared_ids)}. The splits must be disjoint."
                    )

    @property
    def task(self) -> str:
        """``"binary"``, ``"multiclass"`` or ``"multilabel"``."""
        return self.test.outcomes.task

    @property
    def evaluated_classes(self) -> tuple[str, ...]:
        """Every class, or only the positive class of a binary task."""
        return self.classes[self.test.outcomes.evaluated_class_indices.start :]

    def split_by_patient(self) -> Predictions:
        """Move half of the test patients to the validation split, for predictions that have none."""
        is_val = split_subjects_in_half(self.test.patients)
        unit = next((name for name in _ID_COLUMNS if name in self.test.rows), "row")
        note = (
            f"There was one split only, so it is halved by {unit}: {is_val.sum():,} rows fit, "
            f"{(~is_val).sum():,} are reported."
        )
        return replace(
            self, val=self.test.take(is_val), test=self.test.take(~is_val), temperature=None, notes=(*self.notes, note)
        )


def _convert_scores(
    labels: Array, scores: Array, are_logits: bool, task: str | None
) -> tuple[LabeledProbabilities, Array, list[str]]:
    """Return the probabilities, the logits and any notes."""
    if are_logits:
        logits = validate_scores(scores, "The logits")
        task, labels = resolve_labels(labels, logits, task, exclusive=True, options=INDEX_LABELS)
        return LabeledProbabilities(task, labels, to_probabilities(logits, task)), logits, []
    labeled = validate_predictions(labels, scores, task, INDEX_LABELS)
    notes = []
    if fraction := compute_saturated_fraction(labeled.probs):
        notes.append(
            f"Logits are rebuilt from probabilities; {fraction:.1%} of the rows have a class "
            "saturated within 1e-7 of 0 or 1."
        )
    return labeled, to_logits(labeled.probs, labeled.task), notes


def build_predictions(
    name: str,
    labels: Array,
    scores: Array,
    *,
    are_logits: bool,
    classes: tuple[str, ...] | None = None,
    rows: pd.DataFrame | None = None,
    source: pd.DataFrame | None = None,
    is_val: Array | None = None,
    task: str | None = None,
) -> Predictions:
    """Build predictions from the rows of all splits, which then share one task and one class order.

    `labels` are column indices from 0, or indicators. `rows` and `source` are described in `Split`.
    """
    labeled, logits, notes = _convert_scores(labels, scores, are_logits, task)
    class_count = labeled.probs.shape[1]
    if classes and len(classes) == 1 and class_count == 2:
        classes = (f"Not {classes[0]}", classes[0])
    if classes and len(classes) != class_count:
        raise InputError(f"There are {len(classes)} class names for {class_count} columns of scores.")
    if not classes:
        classes = list_default_classes(labeled.task, class_count)
    rows = pd.DataFrame(index=range(len(logits))) if rows is None else rows.reset_index(drop=True)
    is_val = np.zeros(len(logits), bool) if is_val is None else is_val
    if source is None:
        source = rows.copy()
        source.insert(0, SOURCE_ROW_COLUMN, np.where(is_val, is_val.cumsum(), (~is_val).cumsum()))
    all_rows = Split(labeled, logits, rows, source)
    if is_val.all():
        notes.append("There are validation rows only, so they are the ones reported.")
    if is_val.all() or not is_val.any():
        return Predictions(name, classes, all_rows, notes=tuple(notes))
    test = all_rows.take(~is_val)
    val = all_rows.take(is_val)
    for column in _ID_COLUMNS:
        if (column in test.rows) != (column in val.rows):
            notes.append(f"Only one split has {column} IDs, so the splits cannot be checked for overlap by {column}.")
    return Predictions(name, classes, test, val, notes=tuple(notes))
