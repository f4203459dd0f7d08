"""The labels of generated ECGs, and the tables that hold their ground truth."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.generation.conditions import NUMERIC_RANGES, SEX_NAMES, GenerationConditions
from ecgcore.io.table_export import to_csv

LABEL_FILENAME = "labels.csv"
BEAT_FILENAME = "beats.csv"
EPISODE_FILENAME = "episodes.csv"
TABLE_FILENAMES = (LABEL_FILENAME, BEAT_FILENAME, EPISODE_FILENAME)
# A label table needs a class in every row.
_UNSPECIFIED_LABEL = "unspecified"
_NO_CLASS_LABEL = "no superclass"
_TIME_DECIMAL_COUNT = 4


def get_label_codes(conditions: GenerationConditions) -> tuple[str, ...]:
    """Return the requested superclasses and statement codes, sorted."""
    return tuple(sorted(conditions.statements | (conditions.classes or frozenset())))


def build_label_row(conditions: GenerationConditions) -> dict[str, Any]:
    """Return the ``label`` and the numeric conditions of one ECG, with NaN for those that are unspecified."""
    default_label = _UNSPECIFIED_LABEL if conditions.classes is None else _NO_CLASS_LABEL
    row: dict[str, Any] = {"label": ";".join(get_label_codes(conditions)) or default_label}
    row |= {name: getattr(conditions, name) for name in NUMERIC_RANGES}
    return row | {"sex": None if np.isnan(conditions.sex) else SEX_NAMES[int(conditions.sex)]}


def format_label_table(records: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    """Format a result of `build_label_row` for each of `records` as CSV, without the conditions that none has."""
    table = pd.DataFrame(rows).dropna(axis="columns", how="all")
    if (table["noise_level"] == GenerationConditions.noise_level).all():
        table = table.drop(columns="noise_level")
    table.insert(0, "record", records)
    return to_csv(table)


def append_beat_rows(path: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Append the beat table of each record in `tables` to the CSV file `path`. An empty file gets the header."""
    beats = pd.concat(tables, names=["record"]).reset_index("record").reset_index(drop=True)
    with path.open("ab") as file:
        file.write(to_csv(beats.round(_TIME_DECIMAL_COUNT), header=file.tell() == 0).encode())
