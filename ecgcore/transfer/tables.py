"""The cells of a transfer matrix as tables of numbers and of text."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from ecgcore.core.metric_registry import format_with_interval, get_metric_info
from ecgcore.transfer.cells import Cell, Cells, is_floor_row, list_sources, list_targets
from ecgcore.transfer.lift import LiftVerdict
from ecgcore.transfer.summary import get_comparison_phrase, get_metric_name

NO_FLOOR_ROW = "none"
"""The entry of a CSV file's ``floor`` column for a source without a floor."""


def format_fraction(fraction: float) -> str:
    """Format a label fraction as a percentage."""
    return f"{100 * fraction:g}%"


def iter_curve_points(cells: Cells, fractions: Sequence[float]) -> Iterator[tuple[str, str, float, Cell]]:
    """Yield the source, the target, the fraction and the cell of each point of each label curve."""
    for target, source, fraction in product(list_targets(cells), list_sources(cells), fractions):
        yield source, target, fraction, cells[source, target].get_curve_point(fraction)


def build_value_frame(cells: Cells, metric: str, *, lift: bool) -> pd.DataFrame:
    """Return the score or the lift, with a row for each source and a column for each target."""
    sources = list_sources(cells)
    targets = list_targets(cells)
    values = [[cells[source, target].get_estimate(metric, lift=lift).value for target in targets] for source in sources]
    return pd.DataFrame(values, pd.Index(sources, name="source"), targets)


def build_curve_frame(cells: Cells, fractions: Sequence[float], metric: str) -> pd.DataFrame:
    """Return the table of `TransferMatrix.to_curve_frame`."""
    rows = [
        {
            "source": source,
            "target": target,
            "label_fraction": fraction,
            "n_train_subjects": cell.n_train_subjects or 0,
            **dict(zip(("score", "low", "high"), cell.get_estimate(metric), strict=True)),
            "floor": np.mean(cell.floor.get(metric, [np.nan])),
            "lift": cell.get_estimate(metric, lift=True).value,
        }
        for source, target, fraction, cell in iter_curve_points(cells, fractions)
    ]
    return pd.DataFrame(rows)


def build_export_frame(
    cells: Cells, fractions: Sequence[float], metrics: Sequence[str], floor_rows: Mapping[str, str], *, lift: bool
) -> pd.DataFrame:
    """Stack `build_value_frame` for each metric and fraction, with columns that name both and each row's floor."""
    frames = []
    for metric, fraction in product(metrics, fractions or [1.0]):
        points = {key: cell.get_curve_point(fraction) for key, cell in cells.items()}
        frame = build_value_frame(points, metric, lift=lift)
        columns = {
            "metric": f"{metric} lift" if lift else metric,
            "label_fraction": fraction,
            "floor": ["" if is_floor_row(name) else floor_rows.get(name, NO_FLOOR_ROW) for name in frame.index],
        }
        frames.append(pd.concat([pd.DataFrame(columns, frame.index), frame], axis=1))
    return pd.concat(frames)


def _describe_scores(source: str, cell: Cell, metric: str) -> dict[str, str]:
    verdict = cell.get_verdict(metric)
    has_verdict = not is_floor_row(source) and verdict != LiftVerdict.NO_SCORE
    return {
        "Test windows": f"{cell.result.n_test:,}",
        get_metric_name(metric): format_with_interval(metric, *cell.get_estimate(metric)),
        "Lift": format_with_interval("lift", *cell.get_estimate(metric, lift=True)),
        f"{get_comparison_phrase(metric).capitalize()} the floor": verdict.value if has_verdict else "",
        "Note": cell.result.note or "",
    }


def describe_cells(cells: Cells, metric: str) -> pd.DataFrame:
    """Return the table of `TransferMatrix.details`."""
    rows = [
        {"Source": source, "Target": target} | _describe_scores(source, cell, metric)
        for (source, target), cell in cells.items()
    ]
    return pd.DataFrame(rows)


def describe_curve_points(cells: Cells, fractions: Sequence[float], metric: str, target: str | None) -> pd.DataFrame:
    """Return the table of `TransferMatrix.describe_curves`."""
    rows = [
        {"Source": source, "Target": name, "Labels": format_fraction(fraction), "Subjects": cell.n_train_subjects or 0}
        | _describe_scores(source, cell, metric)
        for source, name, fraction, cell in iter_curve_points(cells, fractions)
        if target in (None, name)
    ]
    return pd.DataFrame(rows)


def describe_cell(cell: Cell, metric: str) -> str:
    """Describe a cell's sample sizes, floor and lift."""
    text = f"The probe is fitted on {cell.result.n_train:,} windows and scored on {cell.result.n_test:,}."
    if floor_scores := cell.floor.get(metric):
        score_range = get_metric_info(metric).format_range(min(floor_scores), max(floor_scores))
        text += (
            f" Untrained encoders score {score_range} over {len(floor_scores)} seeds, "
            "of which the matrix shows the first."
        )
    if metric in cell.lift:
        text += f" The lift over their mean is {format_with_interval('lift', *cell.lift[metric])}."
    if cell.get_verdict(metric) == LiftVerdict.NO_FLOOR and not floor_scores:
        text += " It has no floor, and so no verdict."
    return text
