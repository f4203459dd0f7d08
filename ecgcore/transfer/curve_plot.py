"""The scores of a transfer matrix against the fraction of the labels."""

import numpy as np
import pandas as pd

from ecgcore.core.errors import check_choice
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import PathLike
from ecgcore.plotting.style import GRAY, PALETTE, SHADE_COLOR, SYMBOLS, Figure, Trace, build_figure, escape_plotly_text
from ecgcore.transfer.cells import is_floor_row
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.plots import get_source_title
from ecgcore.transfer.tables import format_fraction

CURVE_CAPTION = (
    "Each probe is fitted on nested subsets of the training subjects, and scored on the same test rows. Bars are 95% "
    "intervals that resample test subjects; they omit the variation between subsets. The dashed line is the mean of "
    "the untrained encoders, and its band is their range."
)
_SOURCE_COLORS = [color for color in PALETTE if color != GRAY]


def _build_floor_traces(matrix: TransferMatrix, source: str, target: str, metric: str) -> list[Trace]:
    fractions = matrix.label_fractions
    points = map(matrix.cells[source, target].get_curve_point, fractions)
    seed_scores = [point.floor.get(metric, [np.nan]) for point in points]
    band_style = {"x": fractions, "mode": "lines", "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    return [
        band_style | {"y": list(map(np.min, seed_scores))},
        band_style | {"y": list(map(np.max, seed_scores)), "fill": "tonexty", "fillcolor": SHADE_COLOR},
        {
            "x": fractions,
            "y": list(map(np.mean, seed_scores)),
            "name": escape_plotly_text(get_source_title(source)),
            "mode": "lines+markers",
            "line": {"color": GRAY, "dash": "dash"},
        },
    ]


def _build_source_trace(source: str, points: pd.DataFrame, style_index: int) -> Trace:
    return {
        "x": points["label_fraction"].tolist(),
        "y": points["score"].tolist(),
        "error_y": {
            "array": (points["high"] - points["score"]).tolist(),
            "arrayminus": (points["score"] - points["low"]).tolist(),
            "thickness": 1,
        },
        "name": escape_plotly_text(get_source_title(source)),
        "mode": "lines+markers",
        "line": {"color": _SOURCE_COLORS[style_index % len(_SOURCE_COLORS)]},
        "marker": {"symbol": SYMBOLS[style_index % len(SYMBOLS)], "size": 8},
    }


def plot_label_curve(
    matrix: TransferMatrix, target: str, metric: str | None = None, *, save_path: PathLike | None = None
) -> Figure:
    r"""Plot each source's score on one corpus against the fraction of its training subjects, beside the floor.

    Parameters
    ----------
    matrix : TransferMatrix
        A matrix that was computed with ``label_fractions``.
    target : str
        The name of a column.
    metric : str, optional
        One of ``matrix.metrics``. The default is ``matrix.metric``.
    save_path : path-like, optional
        A ``.html`` or ``.json`` file to write.

    Returns
    -------
    figure : plotly.graph_objects.Figure
        A line with 95% intervals for each source, and the mean and range of the untrained seeds in gray.

    Raises
    ------
    InputError
        If `metric` is unknown, or `target` has no curve.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path("clinic").mkdir(exist_ok=True)
    >>> signals = np.random.default_rng(0).standard_normal((20, 1, 1000))
    >>> np.savez("clinic/ecgs.npz", signals=signals, fs=100)
    >>> rows = [f"{index},{label}" for index, label in enumerate(["SR", "AF"] * 10)]
    >>> _ = Path("clinic/labels.csv").write_text("\n".join(["record,label", *rows]))
    >>> encoder = FeatureExtractor(ResNet1dClassifier(in_channels=1, width=4), fs=100)
    >>> matrix = cross_dataset_transfer({"clinic": encoder}, sampling_rate=100, floor_seeds=1, label_fractions=[0.5])
    >>> plot_label_curve(matrix, "clinic").data[-1].x
    (0.5, 1.0)
    """
    metric = matrix.resolve_metric(metric)
    points = matrix.to_curve_frame(metric)
    check_choice("target", target, matrix.curve_targets)
    points = points[points["target"] == target]
    baseline_rows = [source for source in matrix.sources if is_floor_row(source)]
    traces = [trace for source in baseline_rows for trace in _build_floor_traces(matrix, source, target, metric)]
    other_rows = [source for source in matrix.sources if source not in baseline_rows]
    for index, source in enumerate(other_rows):
        traces.append(_build_source_trace(source, points[points["source"] == source], index))
    subject_counts = points.groupby("label_fraction")["n_train_subjects"].max()
    layout = {
        "xaxis": {
            "title": "Training subjects",
            "type": "log",
            "tickvals": matrix.label_fractions,
            "ticktext": [f"{format_fraction(fraction)} ({count:,})" for fraction, count in subject_counts.items()],
        },
        "yaxis": {"title": get_metric_info(metric).label},
        "showlegend": True,
        "height": 360,
    }
    return build_figure(traces, layout, save_path)
