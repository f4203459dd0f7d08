"""Reliability diagrams and decision curves."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ecgcore.calibration.curves import CurveStyle, ReliabilityCurve, compute_reliability_curve
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.review import CalibrationReview
from ecgcore.core.array_types import ArrayLike
from ecgcore.core.storage import PathLike
from ecgcore.plotting.intervals import REFERENCE_LINE_TRACE
from ecgcore.plotting.style import GRAY, PALETTE, SHADE_COLOR, SYMBOLS, Figure, Trace, build_figure, escape_plotly_text
from ecgcore.stats.class_matching import ClassOptions
from ecgcore.stats.targets import validate_predictions

_ERROR_LABELS: dict[str, str] = {
    CurveStyle.UNIFORM: "ECE",
    CurveStyle.QUANTILE: "adaptive ECE",
    CurveStyle.SMOOTH: "smooth ECE",
}
_PROBABILITY_RANGE = (-0.02, 1.02)  # Padded, so that markers at 0 and 1 are not clipped.
_POINT_HOVER_TEMPLATE = "Said %{x:.3f}, observed %{y:.3f}<br>%{customdata:,.0f} predictions<extra></extra>"
_BAR_WIDTH = 0.012
_MIN_BENEFIT_RANGE = 1e-3  # Keeps the axis range from collapsing for a class without positives.


def _build_band_trace(points: pd.DataFrame) -> Trace:
    return {
        "x": [*points["confidence"], *points["confidence"][::-1]],
        "y": [*points["band_high"], *points["band_low"][::-1]],
        "fill": "toself",
        "fillcolor": SHADE_COLOR,
        "mode": "lines",
        "line": {"width": 0},
        "name": "A calibrated model, 95%",
        "hoverinfo": "skip",
    }


def _build_class_trace(class_points: pd.DataFrame, name: str) -> Trace:
    return {
        "x": class_points["confidence"].tolist(),
        "y": class_points["observed"].tolist(),
        "customdata": class_points["count"].tolist(),
        "name": f"{escape_plotly_text(name)}: bins of single classes",
        "mode": "markers",
        "marker": {"size": 4, "color": PALETTE[0], "opacity": 0.4},
        "hovertemplate": _POINT_HOVER_TEMPLATE,
    }


def _build_curve_trace(name: str, curve: ReliabilityCurve, index: int, show_intervals: bool, scope: str) -> Trace:
    scope_suffix = f" ({escape_plotly_text(scope)})" if scope else ""
    points = curve.points
    is_smooth = curve.style == CurveStyle.SMOOTH
    return {
        "x": points["confidence"].tolist(),
        "y": points["observed"].tolist(),
        "customdata": points["count"].tolist(),
        "legendgroup": str(index),
        "name": f"{escape_plotly_text(name)}: {_ERROR_LABELS[curve.style]} {curve.error:.3f}{scope_suffix}",
        "mode": "lines" if is_smooth else "lines+markers",
        "line": {"color": PALETTE[index % len(PALETTE)], "width": 2},
        "marker": {"size": 8, "symbol": SYMBOLS[index % len(SYMBOLS)]},
        "error_y": {
            "array": (points["high"] - points["observed"]).clip(0),
            "arrayminus": (points["observed"] - points["low"]).clip(0),
            "visible": show_intervals and not is_smooth,
            "thickness": 1,
            "width": 0,
        },
        "hovertemplate": _POINT_HOVER_TEMPLATE,
    }


def _build_count_trace(curve: ReliabilityCurve, index: int) -> Trace:
    color = PALETTE[index % len(PALETTE)]
    trace: Trace = {
        "x": curve.points["confidence"].tolist(),
        "y": curve.points["count"].tolist(),
        "legendgroup": str(index),
        "yaxis": "y2",
        "showlegend": False,
        "name": "Rows",
    }
    if curve.style == CurveStyle.SMOOTH:
        return trace | {"mode": "lines", "line": {"color": color}}
    offset = -_BAR_WIDTH if index % 2 == 0 else 0.0
    return trace | {"type": "bar", "width": _BAR_WIDTH, "offset": offset, "marker": {"color": color}}


def plot_reliability_curves(
    curves: Mapping[str, ReliabilityCurve],
    *,
    top_label: bool,
    row_count: int,
    scope: str = "",
    band: bool = True,
    save_path: PathLike | None = None,
) -> Figure:
    """Plot `curves` above their bin counts. `band` adds error bars, and the calibrated band of the first curve.

    `scope` names the class or the average of the errors in the legend.
    """
    first_name, first_curve = next(iter(curves.items()))
    traces = [_build_band_trace(first_curve.points)] if band else []
    traces.append(REFERENCE_LINE_TRACE | {"x": [0, 1], "y": [0, 1], "showlegend": False, "name": "Perfect"})
    for index, (name, curve) in enumerate(curves.items()):
        traces.append(_build_curve_trace(name, curve, index, show_intervals=band, scope=scope))
        traces.append(_build_count_trace(curve, index))
    if first_curve.class_points is not None:
        traces.append(_build_class_trace(first_curve.class_points, first_name))
    x_title = "Confidence in the top label" if top_label else "Predicted probability"
    y_title = "Share correct" if top_label else "Share positive"
    layout = {
        "height": 560,
        "barmode": "overlay",
        "xaxis": {
            "title": f"{x_title} ({row_count:,} rows)",
            "range": _PROBABILITY_RANGE,
            "anchor": "y2",
            "dtick": 0.2,
        },
        "yaxis": {"title": y_title, "range": _PROBABILITY_RANGE, "domain": [0.22, 1]},
        "yaxis2": {"title": "Count", "domain": [0, 0.16], "type": "log", "dtick": 1},
    }
    return build_figure(traces, layout, save_path)


def plot_review_reliability(review: CalibrationReview, view: int | None, style: str = CurveStyle.UNIFORM) -> Figure:
    """Plot one of `review.views`, before and after the recalibration."""
    return plot_reliability_curves(
        review.compute_reliability_curves(view, style),
        top_label=view is None and review.predictions.task != "multilabel",
        row_count=len(review.predictions.test.logits),
        scope=review.describe_view_scope(view),
    )


def plot_calibration_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    n_bins: int = DEFAULT_BIN_COUNT,
    *,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
    task: str | None = None,
    save_path: PathLike | None = None,
) -> Figure:
    """Plot the reliability diagram over the bins of the ECE: of the top label, or of each class if multi-label.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities in [0, 1]. One column is the probability of the positive class.
    n_bins : int, default 15
        Number of bins, from 1 to 1000.
    task, class_names, positive_label, label_base : optional
        The task, and how labels map to columns. See `resolve_task_shape`.
    save_path : path-like, optional
        An HTML, JSON, PNG, PDF or SVG file to write.

    Returns
    -------
    figure : plotly.graph_objects.Figure
        Observed frequency against confidence, above the row count of each bin.

    Raises
    ------
    InputError
        If an argument is invalid, or the labels cannot be matched to the columns of `y_prob`.

    Examples
    --------
    >>> figure = plot_calibration_curve([1, 0], [0.75, 0.25])
    >>> figure.data[2].name
    'Top label: ECE 0.250'
    """
    labeled = validate_predictions(y_true, y_prob, task, ClassOptions(class_names, positive_label, label_base))
    confidence, outcomes = labeled.confidences_and_outcomes
    is_multilabel = labeled.task == "multilabel"
    names = ["Top label"]
    if is_multilabel:
        default_names = [f"Class {index}" for index in range(outcomes.shape[1])]
        names = default_names if class_names is None else list(class_names)[-outcomes.shape[1] :]
    curves = {
        name: compute_reliability_curve(confidence[:, index], outcomes[:, index], n_bins=n_bins)
        for index, name in enumerate(names)
    }
    return plot_reliability_curves(
        curves, top_label=not is_multilabel, row_count=len(outcomes), band=len(curves) == 1, save_path=save_path
    )


def plot_decision_curves(curves: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot tables of `compute_net_benefit` for the same outcomes, with the treat-all and treat-none references."""
    first_curve = next(iter(curves.values()))
    traces: list[Trace] = [
        *(
            {"x": curve["threshold"], "y": curve["model"], "name": name, "mode": "lines"}
            for name, curve in curves.items()
        ),
        REFERENCE_LINE_TRACE
        | {"x": first_curve["threshold"], "y": first_curve["treat_all"], "name": "Act on everyone"},
        {"x": [0, 1], "y": [0, 0], "name": "Act on no one", "mode": "lines", "line": {"color": GRAY, "width": 1}},
    ]
    max_benefit = max(first_curve["treat_all"].max(), first_curve["model"].max(), _MIN_BENEFIT_RANGE)
    layout = {
        "xaxis": {"title": "Risk at which one would act"},
        "yaxis": {"title": "Net benefit", "range": [-0.25 * max_benefit, 1.1 * max_benefit]},
    }
    return build_figure(traces, layout, None)
