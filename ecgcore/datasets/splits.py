"""The train, validation and test splits of a corpus."""

from enum import StrEnum

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, StrArray
from ecgcore.stats.splits import split_subjects

DEFAULT_VAL_FRACTION = 0.15
DEFAULT_TEST_FRACTION = 0.2
# The folds that Wagner et al. 2020 recommend.
PTBXL_VAL_FOLD = 9
PTBXL_TEST_FOLD = 10


class SplitName(StrEnum):
    """The splits of a run, from the most to the least used in training."""

    TRAIN = "train"
    VAL = "val"
    TEST = "test"


def assign_fold_splits(rows: pd.DataFrame) -> StrArray:
    """Assign a `SplitName` to each row by its ``fold`` in PTB-XL."""
    conditions = [rows["fold"] == PTBXL_TEST_FOLD, rows["fold"] == PTBXL_VAL_FOLD]
    return np.select(conditions, [SplitName.TEST.value, SplitName.VAL.value], SplitName.TRAIN.value)


def assign_splits(
    rows: pd.DataFrame,
    labels: Array,
    *,
    val_fraction: float = DEFAULT_VAL_FRACTION,
    test_fraction: float = DEFAULT_TEST_FRACTION,
    seed: int = 0,
) -> StrArray:
    """Assign a `SplitName` to each row by its ``subject``, or by its ``fold`` in PTB-XL."""
    if "fold" in rows:
        return assign_fold_splits(rows)
    subjects = np.asarray(rows["subject"], str)
    return split_subjects(subjects, labels, val_fraction=val_fraction, test_fraction=test_fraction, seed=seed)
