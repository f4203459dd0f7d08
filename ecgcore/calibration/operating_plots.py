"""ROC curves, precision-recall curves and confusion matrices."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np
import pandas as pd

from ecgcore.calibration.class_scores import ClassScores
from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray
from ecgcore.core.errors import format_item_list, warn_measurement
from ecgcore.core.storage import PathLike
from ecgcore.plotting.intervals import REFERENCE_LINE_TRACE
from ecgcore.plotting.style import PALETTE, SEQUENTIAL, Figure, Trace, build_figure, escape_plotly_text
from ecgcore.stats.class_matching import ClassOptions
from ecgcore.stats.decisions import apply_threshold
from ecgcore.stats.ranking import AREA_ESTIMATORS, count_by_threshold, has_both_outcomes

_AXIS_RANGE = (-0.02, 1.02)  # Padded, so that a curve along an edge is not clipped.
_GRID_SIZE = 500  # One point is kept in each cell of this grid, which is about as fine as a figure's pixels.

type CurveInput = tuple[BoolArray, FloatArray, float]
"""The labels and probabilities of one curve, and the threshold to mark or NaN."""


class CurveType(StrEnum):
    """A curve, by the name of its area."""

    ROC = "auroc"
    PRECISION_RECALL = "auprc"


_AXIS_TITLES = {
    CurveType.ROC: ("1 − specificity", "Sensitivity"),
    CurveType.PRECISION_RECALL: ("Recall (sensitivity)", "Precision (PPV)"),
}


def _build_curve_traces(name: str, curve: CurveInput, curve_type: CurveType, color: str) -> list[Trace]:
    is_positive, probs, threshold = curve
    counts = count_by_threshold(is_positive, probs)
    is_roc = curve_type is CurveType.ROC
    x = np.append(0, 1 - counts.specificity if is_roc else counts.sensitivity)
    y = np.append(0, counts.sensitivity) if is_roc else np.append(counts.precision[0], counts.precision)
    thresholds = np.append(counts.thresholds[0], counts.thresholds)
    cells = np.floor(np.column_stack([x, y]) * _GRID_SIZE)
    is_drawn = np.diff(cells, axis=0, prepend=-1).any(1)
    is_drawn[-1] = True
    area, _ = AREA_ESTIMATORS[curve_type](is_positive, probs)
    label = escape_plotly_text(name)
    shared = {"legendgroup": label, "hovertemplate": "%{x:.3f}, %{y:.3f} at threshold %{customdata:.3g}<extra></extra>"}
    line = {
        "x": x[is_drawn].tolist(),
        "y": y[is_drawn].tolist(),
        "customdata": thresholds[is_drawn].tolist(),
        "name": f"{label}: {curve_type.upper()} {area:.3f}",
        "mode": "lines",
        "line": {"color": color, "width": 2, "shape": "linear" if is_roc else "vh"},
    }
    index = np.count_nonzero(apply_threshold(counts.thresholds, threshold))
    if index == 0:
        return [shared | line]
    point = {"x": [x[index]], "y": [y[index]], "customdata": [threshold], "mode": "markers", "showlegend": False}
    return [shared | line, shared | point | {"marker": {"color": color, "size": 11}}]


def plot_threshold_curves(
    curves: Mapping[str, CurveInput], curve_type: CurveType, save_path: PathLike | None = None
) -> Figure:
    """Plot each of `curves` that has both outcomes, with a marker at its threshold."""
    traces = []
    for index, (name, curve) in enumerate(curves.items()):
        if has_both_outcomes(curve[0]):
            traces += _build_curve_traces(name, curve, curve_type, PALETTE[index % len(PALETTE)])
    if curve_type is CurveType.ROC:
        traces.append(REFERENCE_LINE_TRACE | {"x": [0, 1], "y": [0, 1], "showlegend": False, "name": "Chance"})
    x_title, y_title = _AXIS_TITLES[curve_type]
    layout = {
        "showlegend": True,
        "xaxis": {"title": x_title, "range": _AXIS_RANGE},
        "yaxis": {"title": y_title, "range": _AXIS_RANGE},
    }
    return build_figure(traces, layout, save_path)


def list_class_curves(scores: ClassScores, thresholds: pd.Series | None = None) -> dict[str, CurveInput]:
    """Return the curve of each class, with its entry of `thresholds`."""
    return {
        name: (scores.indicators[:, index], scores.probs[:, index], np.nan if thresholds is None else thresholds[name])
        for index, name in enumerate(scores.classes)
    }


def plot_confusion_matrix(counts: pd.DataFrame, column_title: str) -> Figure:
    """Plot `counts`, which has a row per label. The color is the fraction of the row."""
    trace = {
        "type": "heatmap",
        "x": [escape_plotly_text(name) for name in counts.columns],
        "y": [escape_plotly_text(name) for name in counts.index],
        "z": counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy().tolist(),
        "text": counts.to_numpy().tolist(),
        "texttemplate": "%{text:,}",
        "hovertemplate": "%{z:.1%} of the rows labeled %{y}<extra></extra>",
        "colorscale": SEQUENTIAL,
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
    }
    layout = {
        "xaxis": {"title": column_title, "type": "category"},
        "yaxis": {"title": "Label", "type": "category", "autorange": "reversed", "automargin": True},
    }
    return build_figure([trace], layout)


def _plot_class_curves(scores: ClassScores, curve_type: CurveType, save_path: PathLike | None) -> Figure:
    curves = list_class_curves(scores)
    if omitted := [name for name, (is_positive, _, _) in curves.items() if not has_both_outcomes(is_positive)]:
        warn_measurement(f"{format_item_list(omitted)}: y_true lacks positives or negatives, so there is no curve.")
    return plot_threshold_curves(curves, curve_type, save_path)


def plot_roc_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    task: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
    save_path: PathLike | None = None,
) -> Figure:
    """Plot the ROC curve of each class against the rest.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities in [0, 1]. One column is the probability of the positive class.
    task, class_names, positive_label, label_base : optional
        The task, and how labels map to columns. See `resolve_task_shape`.
    save_path : path-like, optional
        An HTML or JSON file to write.

    Returns
    -------
    figure : plotly.graph_objects.Figure
        Sensitivity against 1 - specificity, with each AUROC in the legend.

    Raises
    ------
    InputError
        If an argument is invalid, or the labels cannot be matched to the columns of `y_prob`.

    Warns
    -----
    MeasurementWarning
        If a class lacks positives or negatives. It has no curve.

    Examples
    --------
    >>> plot_roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).data[0].name
    'Positive: AUROC 0.750'
    """
    options = ClassOptions(class_names, positive_label, label_base)
    scores = ClassScores.from_arrays(y_true, y_prob, None, task, options)
    return _plot_class_curves(scores, CurveType.ROC, save_path)


def plot_precision_recall_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    task: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
    save_path: PathLike | None = None,
) -> Figure:
    """Plot the precision-recall curve of each class against the rest.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities in [0, 1]. One column is the probability of the positive class.
    task, class_names, positive_label, label_base : optional
        The task, and how labels map to columns. See `resolve_task_shape`.
    save_path : path-like, optional
        An HTML or JSON file to write.

    Returns
    -------
    figure : plotly.graph_objects.Figure
        Precision against recall, with each AUPRC (average precision) in the legend.

    Raises
    ------
    InputError
        If an argument is invalid, or the labels cannot be matched to the columns of `y_prob`.

    Warns
    -----
    MeasurementWarning
        If a class lacks positives or negatives. It has no curve.

    Examples
    --------
    >>> plot_precision_recall_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).data[0].name
    'Positive: AUPRC 0.833'
    """
    options = ClassOptions(class_names, positive_label, label_base)
    scores = ClassScores.from_arrays(y_true, y_prob, None, task, options)
    return _plot_class_curves(scores, CurveType.PRECISION_RECALL, save_path)
