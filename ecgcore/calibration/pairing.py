"""Joining the test rows of two models by record ID and class name."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ecgcore.calibration.alignment import align_classes
from ecgcore.core.array_types import IntArray
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.io.predictions import Predictions, Split
from ecgcore.io.predictions.keys import get_id_keys
from ecgcore.stats.targets import list_default_classes


@dataclass(frozen=True, eq=False)
class PairedPredictions:
    """Two predictions with the same classes, test rows and labels.

    Attributes
    ----------
    first, second : Predictions
    group_indices : ndarray of shape (n_rows,)
        The patient of each test row.
    unmatched_counts : dict of str to int
        The numbers of test rows that only the ``first`` or only the ``second`` input has.
    notes : list of str
    """

    first: Predictions
    second: Predictions
    group_indices: IntArray
    unmatched_counts: dict[str, int]
    notes: list[str]


def _match_records(first: Predictions, second: Predictions) -> tuple[IntArray, IntArray]:
    """Return the indices of the shared records or windows in each input, in the sorted order of their IDs."""
    keys = [pd.Index(get_id_keys(item.test.rows["record"])) for item in (first, second)]
    if all("start_s" in item.test.rows for item in (first, second)):
        starts_s = [pd.to_numeric(item.test.rows["start_s"], errors="coerce").astype(float) for item in (first, second)]
        keys = [pd.MultiIndex.from_arrays(levels) for levels in zip(keys, starts_s, strict=True)]
    if keys[0].is_unique and keys[1].is_unique:
        shared_keys = keys[0].intersection(keys[1]).sort_values()
        if shared_keys.empty:
            raise InputError(f"{first.name} and {second.name} have no record ID in common among their test rows.")
        return keys[0].get_indexer(shared_keys), keys[1].get_indexer(shared_keys)
    if keys[0].equals(keys[1]):  # The windows of the same records, in the same order.
        return np.arange(len(keys[0])), np.arange(len(keys[1]))
    repeated_ids = keys[0][keys[0].duplicated()].union(keys[1][keys[1].duplicated()]).unique()
    raise InputError(
        f"The record IDs {format_item_list(repeated_ids, 3)} are repeated, so the rows of {first.name} and "
        f"{second.name} cannot be paired. Give each row its own record ID."
    )


def _check_same_labels(first: Predictions, second: Predictions, has_records: bool) -> None:
    is_different = (first.test.outcomes.flags != second.test.outcomes.flags).any(1)
    if not is_different.any():
        return
    location = "Without record IDs in both, rows are paired by position"
    if has_records:
        location = f"The record IDs are {format_item_list(first.test.rows['record'][is_different], 3)}"
    raise InputError(
        f"The labels of {first.name} and {second.name} disagree in {is_different.sum():,} rows. {location}."
    )


def _get_shared_groups(first: Split, second: Split) -> IntArray:
    if "patient" not in first.rows:
        return second.patients if "patient" in second.rows or "record" not in first.rows else first.patients
    if "patient" in second.rows and (pd.factorize(first.patients)[0] != pd.factorize(second.patients)[0]).any():
        raise InputError("The two inputs assign the paired rows to different patients.")
    return first.patients


def pair_predictions(first: Predictions, second: Predictions) -> PairedPredictions:
    """Keep the classes and the test rows that both inputs have. Raise `InputError` if their labels disagree."""
    if first.task == second.task == "binary" and list_default_classes("binary", 2) in (first.classes, second.classes):
        # Unnamed classes match any. The comparison of the labels below confirms the match.
        second = replace(second, classes=first.classes)
    second = align_classes(second, first)
    first = align_classes(first, second)
    notes = [f"{item.name}: {note}" for item in (first, second) for note in item.notes]
    row_counts = {"first": len(first.test.logits), "second": len(second.test.logits)}
    has_records = "record" in first.test.rows and "record" in second.test.rows
    if has_records:
        first_indices, second_indices = _match_records(first, second)
        first = replace(first, test=first.test.take(first_indices))
        second = replace(second, test=second.test.take(second_indices))
    elif row_counts["first"] == row_counts["second"]:
        notes.append("An input has no record IDs, so the rows are paired by position. Their labels agree.")
    else:
        raise InputError(
            f"{first.name} has {row_counts['first']:,} test rows and {second.name} has {row_counts['second']:,}. "
            "Add a record column to both, so that the rows can be paired."
        )
    _check_same_labels(first, second, has_records)
    unmatched_counts = {name: count - len(first.test.logits) for name, count in row_counts.items()}
    notes += [
        f"{count:,} test rows of the {name} input have no match in the other, and are excluded."
        for name, count in unmatched_counts.items()
        if count
    ]
    if "patient" not in first.test.rows and "patient" not in second.test.rows:
        notes.append("There are no patient IDs, so the intervals treat each record as its own patient.")
    return PairedPredictions(first, second, _get_shared_groups(first.test, second.test), unmatched_counts, notes)
