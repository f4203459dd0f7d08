"""The heat map of a transfer matrix."""

from itertools import product

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import PathLike
from ecgcore.datasets.registry import get_corpus_title
from ecgcore.plotting.style import DIVERGING, SEQUENTIAL, Figure, Trace, build_figure, escape_plotly_text
from ecgcore.transfer.cells import HANDCRAFTED, RANDOM_INIT, Cell, is_floor_row
from ecgcore.transfer.lift import LiftVerdict
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.summary import get_comparison_phrase

_GRAY = "#D9DBDF"
_TEXT_COLOR = "#16181D"
_RANDOM_CLASSIFIER_SCORE = 0.5
# Keeps the color scale from collapsing when every lift is zero.
_MIN_LIFT_LIMIT = 0.01
# Above these positions on each color scale, white text has the better contrast (empirical).
_DARK_DIVERGING_POSITION = 0.85
_DARK_SEQUENTIAL_POSITION = 0.72
_HEADER_HEIGHT_PX = 90
_ROW_HEIGHT_PX = 78


def get_source_title(source: str) -> str:
    """Return the display name of a row or column."""
    return {RANDOM_INIT: "Untrained", HANDCRAFTED: "Handcrafted"}.get(source, get_corpus_title(source))


def _format_cell_text(source: str, cell: Cell, metric: str, *, lift: bool) -> str:
    value, low, high = cell.get_estimate(metric, lift=lift)
    if np.isnan(value):
        lines = ["floor" if lift and cell.floor else "–"]
    else:
        lines = [f"<b>{value:+.3f}</b>" if lift else f"<b>{value:.3f}</b>"]
    if np.isfinite([low, high]).all():
        lines.append(f"{low:.2f} to {high:.2f}")
    verdict = cell.get_verdict(metric)
    if verdict == LiftVerdict.NOT_ABOVE:
        lines.append(f"<i>not {get_comparison_phrase(metric)}<br>the floor</i>")
    elif verdict in (LiftVerdict.INCONCLUSIVE, LiftVerdict.NO_FLOOR) and not is_floor_row(source):
        lines.append(f"<i>{verdict}</i>")
    return "<br>".join(lines)


def _compute_color_range(values: FloatArray, metric: str, *, lift: bool) -> tuple[float, float]:
    finite_values = values[np.isfinite(values)]
    if lift:
        limit = float(np.abs(finite_values).max(initial=_MIN_LIFT_LIMIT))
        return -limit, limit
    if metric == "mae":
        return 0, float(finite_values.max(initial=0)) or 1
    if metric == "r2":
        return 0, 1
    return float(finite_values.min(initial=_RANDOM_CLASSIFIER_SCORE)), 1


def _build_text_trace(texts: list[str], is_dark: BoolArray) -> Trace:
    """Build the cells' text on transparent markers, which report the clicks that a heat map does not."""
    row_indices, column_indices = np.indices(is_dark.shape).reshape(2, -1)
    return {
        "x": column_indices,
        "y": row_indices,
        "text": texts,
        "mode": "markers+text",
        "textfont": {"color": np.where(is_dark.ravel(), "white", _TEXT_COLOR).tolist()},
        "marker": {"size": 70, "symbol": "square", "color": "rgba(0,0,0,0)"},
        "hoverinfo": "none",
        "showlegend": False,
        "unselected": {"marker": {"opacity": 1}},
    }


def _build_axis(names: list[str], title: str) -> dict[str, object]:
    return {
        "title": title,
        "tickvals": list(range(len(names))),
        "ticktext": [escape_plotly_text(get_source_title(name)) for name in names],
        "showgrid": False,
        "zeroline": False,
        "fixedrange": True,
        "automargin": True,
    }


def plot_transfer_matrix(
    matrix: TransferMatrix, metric: str | None = None, *, lift: bool = False, save_path: PathLike | None = None
) -> Figure:
    """Plot a transfer matrix as a heat map, with each cell's value and 95% interval.

    A cell that is not clearly above the untrained baseline is gray, and is labeled with its verdict. Darker is better.

    Parameters
    ----------
    matrix : TransferMatrix
        From `cross_dataset_transfer` or `read_transfer_matrix`.
    metric : {"auroc_macro", "accuracy", "balanced_accuracy", "f1_macro", "mae", "r2"}, optional
        One of ``matrix.metrics``. The default is ``matrix.metric``.
    lift : bool, default False
        Whether to plot the gain over the untrained baseline instead of the score.
    save_path : path-like, optional
        A file to write the figure to, in the format of its suffix.

    Returns
    -------
    figure : plotly.graph_objects.Figure

    Raises
    ------
    InputError
        If `metric` is unknown.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> matrix = read_transfer_matrix(ASSETS / "matrices" / "kanres.json")
    >>> plot_transfer_matrix(matrix, lift=True).layout.xaxis.title.text
    'Probed on'
    """
    metric = metric or matrix.metric
    values = matrix.to_frame(metric, lift=lift).to_numpy()
    row_count, column_count = values.shape
    keys = list(product(matrix.sources, matrix.targets))
    cells = [matrix.cells[key] for key in keys]
    texts = [_format_cell_text(source, matrix.cells[source, target], metric, lift=lift) for source, target in keys]
    is_at_baseline = np.reshape([cell.exceeds_baseline(metric) is False for cell in cells], values.shape)
    low, high = _compute_color_range(values, metric, lift=lift)
    is_reversed = not lift and get_metric_info(metric).better == "lower"
    positions = (np.nan_to_num(values) - low) / (high - low)
    if is_reversed:
        positions = 1 - positions
    dark_position = _DARK_DIVERGING_POSITION if lift else _DARK_SEQUENTIAL_POSITION
    is_dark = ~is_at_baseline & ~np.isnan(values) & (positions > dark_position)

    heatmap_style = {"type": "heatmap", "xgap": 3, "ygap": 3, "hoverinfo": "skip"}
    gray_trace: Trace = heatmap_style | {
        "z": np.where(is_at_baseline | np.isnan(values), 1, np.nan),
        "colorscale": [[0, _GRAY], [1, _GRAY]],
        "showscale": False,
    }
    value_trace: Trace = heatmap_style | {
        "z": np.where(is_at_baseline, np.nan, values),
        "zmin": low,
        "zmax": high,
        "colorscale": DIVERGING if lift else SEQUENTIAL,
        "reversescale": is_reversed,
        "colorbar": {"title": "Lift" if lift else get_metric_info(metric).label, "thickness": 12},
    }
    layout = {
        "xaxis": _build_axis(matrix.targets, "Probed on") | {"side": "top", "range": [-0.5, column_count - 0.5]},
        "yaxis": _build_axis(matrix.sources, "Features learned from") | {"range": [row_count - 0.5, -0.5]},
        "height": _HEADER_HEIGHT_PX + _ROW_HEIGHT_PX * row_count,
        "margin": {"l": 10, "r": 10, "t": 70, "b": 10},
    }
    return build_figure([gray_trace, value_trace, _build_text_trace(texts, is_dark)], layout, save_path)
