"""A transfer matrix as a LaTeX table."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from ecgcore.io.table_export import escape_latex, format_booktabs_table
from ecgcore.stats.proportions import UNDEFINED
from ecgcore.transfer.cells import Cell, Cells, is_floor_row
from ecgcore.transfer.lift import LiftVerdict
from ecgcore.transfer.summary import describe_cell_omissions, format_test_sizes, get_comparison_phrase, get_metric_name
from ecgcore.transfer.tables import build_value_frame, format_fraction, iter_curve_points

# The symbol of each verdict that is marked, and its explanation in the caption.
_VERDICT_MARKS = {
    LiftVerdict.NOT_ABOVE: (r"$^\dagger$", "Not clearly {comparison} untrained encoders over several seeds."),
    LiftVerdict.INCONCLUSIVE: (r"$^\ddagger$", "The comparison with untrained encoders is inconclusive."),
    LiftVerdict.NO_FLOOR: (r"$^\ast$", "No paired floor of untrained encoders with the same input, and so no verdict."),
}


def _format_entry(value: float, cell: Cell | None, verdict: LiftVerdict | None, metric: str, *, lift: bool) -> str:
    text = "--" if pd.isna(value) else f"{value:z.3f}"
    if verdict in _VERDICT_MARKS:
        text += _VERDICT_MARKS[verdict][0]
    _, low, high = cell.get_estimate(metric, lift=lift) if cell else UNDEFINED
    if not np.isfinite([low, high]).all():
        return text
    separator = " to " if low < 0 else "--"
    digits = 3 if lift else 2
    return rf"{text} {{\scriptsize ({low:.{digits}f}{separator}{high:.{digits}f})}}"


def _describe_cells(cells: Cells, verdicts: Collection[LiftVerdict], metric: str) -> list[str]:
    """Return the caption's sentences on the sample sizes, the intervals and the marks."""
    sentences = []
    if scored_cells := [cell for cell in cells.values() if cell.intervals]:
        sizes = format_test_sizes(scored_cells)
        sentences.append(rf"In brackets, 95\% intervals that resample the subjects of {sizes} test windows.")
    sentences += map(escape_latex, describe_cell_omissions(cells))
    return sentences + [
        mark + explanation.format(comparison=get_comparison_phrase(metric))
        for verdict, (mark, explanation) in _VERDICT_MARKS.items()
        if verdict in verdicts
    ]


def transfer_matrix_table(
    frame: pd.DataFrame,
    metric: str = "auroc_macro",
    baseline_row: str | None = "random-init",
    *,
    cells: Mapping[tuple[str, str], Cell] | None = None,
    column_meaning: str = "the corpus probed",
    description: str = "",
    lift: bool = False,
) -> str:
    """Format a transfer matrix as a booktabs table.

    Nothing is in bold: the columns are different tasks, and most differences are within noise.

    Parameters
    ----------
    frame : DataFrame
        A row for each source and a column for each target, as from `TransferMatrix.to_frame`.
    metric : str, default "auroc_macro"
        The metric that `frame` contains, for the caption and the intervals.
    baseline_row : str or None, default "random-init"
        The row that is set apart at the top.
    cells : mapping, optional
        ``TransferMatrix.cells``, to add the intervals and mark the verdicts.
    column_meaning : str, default "the corpus probed"
        Plain text that completes "a column is" in the caption.
    description : str, default ""
        Plain text that is added to the caption.
    lift : bool, default False
        Whether `frame` contains the lifts of `metric` instead of its scores.

    Returns
    -------
    latex : str
        A table that needs the ``booktabs`` package.

    Examples
    --------
    >>> import pandas as pd
    >>> "0.910" in transfer_matrix_table(pd.DataFrame({"ptbxl": [0.91]}, index=["mitdb"]))
    True
    """
    cells = cells or {}
    verdicts = {key: cell.get_verdict(metric) for key, cell in cells.items() if not is_floor_row(key[0])}
    rows = {
        source: [
            escape_latex(source),
            *(
                _format_entry(value, cells.get((source, target)), verdicts.get((source, target)), metric, lift=lift)
                for target, value in values.items()
            ),
        ]
        for source, values in frame.iterrows()
        if not (lift and is_floor_row(str(source)))
    }
    baseline_rows = [rows.pop(baseline_row)] if baseline_row in rows else []
    label = escape_latex(get_metric_name(metric)).replace("²", "$^2$")
    quantity = f"Lift in {label}" if lift else label
    reference = ", over the mean of untrained encoders; positive is better" if lift else ""
    sentences = [
        f"{quantity} of a linear probe on held-out subjects{reference}.",
        f"A row is the corpus that a frozen encoder learned from; a column is {escape_latex(column_meaning)}.",
        escape_latex(description),
        "The first row is one untrained encoder." if baseline_rows else "",
        *_describe_cells(cells, verdicts.values(), metric),
    ]
    header = ["Source", *map(escape_latex, frame.columns)]
    return format_booktabs_table(header, [baseline_rows, list(rows.values())], " ".join(filter(None, sentences)))


def format_curve_table(
    cells: Cells, fractions: Sequence[float], target: str, metric: str, *, description: str, lift: bool
) -> str:
    """Format the label curves on `target` as `transfer_matrix_table` does, with a column for each fraction."""
    points = {
        (source, format_fraction(fraction)): cell
        for source, name, fraction, cell in iter_curve_points(cells, fractions)
        if name == target
    }
    return transfer_matrix_table(
        build_value_frame(points, metric, lift=lift),
        metric,
        cells=points,
        column_meaning=f"the fraction of the training subjects of {target} that the probe is fitted on",
        description=description,
        lift=lift,
    )
