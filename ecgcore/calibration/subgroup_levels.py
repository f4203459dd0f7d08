"""The attributes of the test rows, and the subgroups that they form."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ecgcore.core.errors import InputError, format_item_list
from ecgcore.datasets.physionet import read_ptbxl_table
from ecgcore.datasets.registry import get_corpus_directory
from ecgcore.io.label_columns import parse_ages
from ecgcore.io.predictions import Predictions, Split
from ecgcore.io.predictions.columns import to_text
from ecgcore.io.predictions.names import split_words
from ecgcore.io.table_columns import normalize_column_name

_AGE_BANDS = {"under 40": 40, "40 to 59": 60, "60 to 74": 75, "75 and over": np.inf}
_MAX_SUBGROUP_COUNT = 30  # More do not fit one chart.
_MAX_UNBANDED_AGES = 6  # So few distinct ages are already bands.
_MAX_UNBINNED_FRACTIONS = 12  # So few distinct fractions are settings, such as filter cut-offs.
_QUANTILE_COUNT = 4
_MISSING_LEVEL = "not given"
_CODE_WORDS = frozenset(
    {
        *("site", "hospital", "center", "centre", "clinic", "institution", "facility", "ward", "department", "region"),
        *("location", "device", "machine", "cart", "nurse", "code", "id", "fold", "zip"),
    }
)


def add_ptbxl_attributes(predictions: Predictions) -> Predictions:
    """Add patient, age and sex from PTB-XL's table to predictions whose record IDs are its ``ecg_id``."""
    if "record" not in predictions.test.rows:
        raise InputError("The predictions have no record IDs to look up in PTB-XL.")
    directory = get_corpus_directory("ptbxl")
    if not (directory / "ptbxl_database.csv").is_file():
        raise InputError("ptbxl_database.csv is not in the data directory. Fetch PTB-XL first; a sample includes it.")
    metadata = read_ptbxl_table(directory).rename(columns={"subject": "patient"}).set_index("record")

    def add_metadata(split: Split) -> Split:
        if metadata.index.get_indexer(split.rows["record"]).max() < 0:
            raise InputError(f"The record IDs {format_item_list(split.rows['record'], 3)} are not PTB-XL's.")
        missing_columns = [name for name in ("patient", "age", "sex") if name not in split.rows]
        rows = split.rows.join(metadata[missing_columns], on="record")
        # Later versions of PTB-XL dropped a few records; each of those counts as a separate patient.
        return replace(split, rows=rows.assign(patient=rows["patient"].fillna("record " + rows["record"])))

    val = add_metadata(predictions.val) if predictions.val else None
    return replace(
        predictions, test=add_metadata(predictions.test), val=val, run={**predictions.run, "corpus": "ptbxl"}
    )


def list_subgroup_columns(predictions: Predictions) -> list[str]:
    """Return the attribute columns of the test rows."""
    return [name for name in predictions.test.rows.columns if name not in ("record", "patient")]


def list_default_subgroups(predictions: Predictions) -> list[str]:
    """Return the sex and age columns that can form subgroups."""
    return [
        name
        for name in list_subgroup_columns(predictions)
        if normalize_column_name(name) in ("sex", "gender", "age")
        and len(_assign_levels(predictions.test.rows[name]).categories) <= _MAX_SUBGROUP_COUNT
    ]


def _assign_levels(values: pd.Series) -> pd.Categorical:
    """Group an attribute: ages into bands, measurements into quartiles, and codes or text by value."""
    words = split_words(str(values.name))
    is_numeric = pd.api.types.is_numeric_dtype(values)
    ages = pd.Series(parse_ages(values)) if "age" in words else pd.Series()
    if ages.nunique() > _MAX_UNBANDED_AGES:
        levels = pd.cut(ages, [-np.inf, *_AGE_BANDS.values()], right=False, labels=list(_AGE_BANDS))
    elif is_numeric and _is_measurement(values, words):
        levels = pd.qcut(values, _QUANTILE_COUNT, duplicates="drop").cat.rename_categories(str)
    else:
        text = to_text(values).str.strip()
        levels = text.groupby(text.str.lower()).transform("first").astype("category")  # "F" and "f" are one group.
    categories = levels.cat.categories.union([_MISSING_LEVEL], sort=False)
    return pd.Categorical(levels.cat.set_categories(categories).fillna(_MISSING_LEVEL)).remove_unused_categories()


def _is_measurement(values: pd.Series, name_words: list[str]) -> bool:
    """Test whether numbers measure a quantity. Integers are codes unless there are too many to list."""
    if _CODE_WORDS.intersection(name_words):
        return False
    is_integer = bool((values.dropna() % 1 == 0).all())
    return bool(values.nunique() > (_MAX_SUBGROUP_COUNT if is_integer else _MAX_UNBINNED_FRACTIONS))


def find_subgroup_levels(predictions: Predictions, column: str) -> tuple[str, pd.Categorical]:
    """Return the name of the attribute that matches `column`, and the subgroup of each test row."""
    columns = list_subgroup_columns(predictions)
    name = next((name for name in columns if normalize_column_name(name) == normalize_column_name(column)), None)
    if name is None:
        raise InputError(
            f"There is no subgroup column {column!r}. Available columns: {format_item_list(columns, 12) or 'none'}."
        )
    levels = _assign_levels(predictions.test.rows[name])
    if len(levels.categories) > _MAX_SUBGROUP_COUNT:
        raise InputError(
            f"Column {column!r} has {len(levels.categories):,} different values; the limit is {_MAX_SUBGROUP_COUNT}."
        )
    return name, levels
