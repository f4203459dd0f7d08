"""Text for the estimates in the tables of the stress test, the quality curve and the occlusion."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ecgcore.core.metric_registry import format_with_interval

type Row = Mapping[Any, Any]


def _get_interval(row: Row, name: str) -> list[float]:
    """Return the value and its limits. A column of NaN comes back from JSON as None."""
    values = [row[name], row[f"{name}_low"], row[f"{name}_high"]]
    return [math.nan if value is None else value for value in values]


def format_estimate(row: Row, name: str) -> str:
    """Format the column `name` of `row` with its interval, to three decimal places."""
    return format_with_interval("auroc", *_get_interval(row, name))


def format_percentage(row: Row, name: str) -> str:
    """Format the fraction in the column `name` of `row` with its interval, in percent."""
    value, low, high = _get_interval(row, name)
    if math.isnan(value):
        return "–"
    return f"{value:.1%}" if math.isnan(low) else f"{value:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def format_columns(table: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return the columns in `labels` under their labels. A column with an interval becomes text."""
    rows = table.to_dict("records")
    columns = {}
    for name, label in labels.items():
        if f"{name}_low" in table:
            format_cell = format_percentage if name.endswith("_fraction") else format_estimate
            columns[label] = [format_cell(row, name) for row in rows]
        else:
            columns[label] = table[name].tolist()
    return pd.DataFrame(columns)
