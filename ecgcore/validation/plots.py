"""Figures of the stress test, the risk-coverage curve, the occlusion and the response curves."""

from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.recording import Recording
from ecgcore.plotting.ecg import build_ecg_figure
from ecgcore.plotting.ecg_layout import SINGLE_COLUMN_LAYOUT, PaperStyle
from ecgcore.plotting.ecg_overlay import LeadHighlight
from ecgcore.plotting.intervals import REFERENCE_LINE_TRACE
from ecgcore.plotting.style import (
    BLUE,
    DIVERGING,
    GRAY,
    PALETTE,
    RED,
    SHADE_COLOR,
    Figure,
    build_figure,
    escape_plotly_text,
)
from ecgcore.signal.wave_segments import find_wave_segments

_MAX_BAR_COUNT = 20
_BAND_OPACITY = 0.15
# A smaller change of probability does not get the full color, so that rounding error is not drawn as an effect.
_MIN_COLOR_LIMIT = 0.05


def plot_flips(table: pd.DataFrame) -> Figure:
    """Draw the missed and the caught flips of the first rows of `StressResult.table`, with row indices as data."""
    rows = table.head(_MAX_BAR_COUNT)
    bar = {
        "type": "bar",
        "orientation": "h",
        "y": [escape_plotly_text(label) for label in rows["perturbation"]],
        "customdata": list(range(len(rows))),
        "hovertemplate": "%{y}: %{x:.1%}",
    }
    caught_fractions = rows["flipped_ecg_fraction"] - rows["missed_fraction"]
    traces = [
        bar | {"x": rows["missed_fraction"], "name": "Missed by the quality check", "marker": {"color": RED}},
        bar | {"x": caught_fractions, "name": "Caught", "marker": {"color": GRAY}},
    ]
    layout = {
        "barmode": "stack",
        "height": 130 + 24 * len(rows),
        "legend_traceorder": "normal",
        "xaxis": {"title": "ECGs with a flipped decision", "tickformat": ".0%", "rangemode": "nonnegative"},
        "yaxis": {"type": "category", "autorange": "reversed", "automargin": True},
    }
    return build_figure(traces, layout)


def plot_risk_coverage(curve: pd.DataFrame) -> Figure:
    """Draw `QualityPerformance.curve` with its interval, against the rejection of random ECGs."""
    coverage = curve["coverage"]
    band: dict[str, Any] = {"x": coverage, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    overall = [curve["error_fraction"].iloc[0]] * 2
    line: dict[str, Any] = {"mode": "lines+markers", "line": {"color": BLUE}, "name": "Lowest quality rejected first"}
    traces: list[dict[str, Any]] = [
        band | {"y": curve["error_fraction_low"], "showlegend": False},
        band | {"y": curve["error_fraction_high"], "fill": "tonexty", "fillcolor": SHADE_COLOR, "name": "95%"},
        REFERENCE_LINE_TRACE | {"x": [0, 1], "y": overall, "name": "Random rejection"},
        line | {"x": coverage, "y": curve["error_fraction"]},
    ]
    layout = {
        "xaxis": {"title": "Coverage: ECGs kept", "tickformat": ".0%", "range": [0, 1.02]},
        "yaxis": {"title": "Risk: wrong decisions", "tickformat": ".1%", "rangemode": "tozero", "automargin": True},
    }
    return build_figure(traces, layout)


def plot_occlusion(rows: pd.DataFrame) -> Figure:
    """Draw one class's rows of `Occlusion.table` as a heat map of waves by leads."""
    changes = rows.set_index(["wave", "lead"])["change"].unstack()
    changes = changes.reindex(index=rows["wave"].unique(), columns=rows["lead"].unique())
    limit = max(rows["change"].abs().max(), _MIN_COLOR_LIMIT)
    heatmap = {
        "type": "heatmap",
        "z": changes.to_numpy(),
        "x": [escape_plotly_text(lead) for lead in changes.columns],
        "y": list(changes.index),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": DIVERGING,
        "colorbar": {"title": "Change of<br>probability"},
        "text": [["" if np.isnan(value) else f"{value:z.2f}" for value in row] for row in changes.to_numpy()],
        "texttemplate": "%{text}",
        "hovertemplate": "%{x}, %{y}: %{z:.3f}<extra></extra>",
    }
    layout = {
        "height": 280,
        "xaxis": {"type": "category", "showgrid": False},
        "yaxis": {"type": "category", "autorange": "reversed", "automargin": True, "showgrid": False},
    }
    return build_figure([heatmap], layout)


def plot_occlusion_on_paper(recording: Recording, example: pd.DataFrame) -> Figure:
    """Draw `recording` with each wave of each lead colored by its change in one class's `Occlusion.examples`."""
    segments = find_wave_segments(recording)
    rows = example[example["wave"].isin(list(segments))]
    if len(recording.lead_names) == 1:
        rows = rows.assign(lead=recording.lead_names[0])
    rows = rows[rows["lead"].isin(recording.lead_names)]
    limit = max([_MIN_COLOR_LIMIT, *rows["change"].abs()])
    highlights = [
        LeadHighlight(lead, segments[wave], change / limit, f"Without {wave} in {lead}: {change:+z.3f}")
        for lead, wave, change in zip(rows["lead"], rows["wave"], rows["change"], strict=True)
    ]
    header = f"Orange: the probability falls without this wave. Blue: it rises. Full color is a change of {limit:.2f}."
    return build_ecg_figure(recording, PaperStyle(SINGLE_COLUMN_LAYOUT), header=header, highlights=highlights)


def plot_response_curves(table: pd.DataFrame, crossings: pd.DataFrame, axis_title: str) -> Figure:
    """Draw `ResponseCurves.table` as a line and a band for each class, with a marker at each of `crossings`."""
    traces: list[dict[str, Any]] = []
    for index, (name, rows) in enumerate(table.groupby("class", sort=False)):
        color = PALETTE[index % len(PALETTE)]
        common = {"name": escape_plotly_text(name), "legendgroup": str(index), "marker": {"color": color}}
        band = {
            "x": [*rows["value"], *rows["value"][::-1]],
            "y": [*rows["low"], *rows["high"][::-1]],
            "mode": "none",
            "fill": "toself",
            "fillcolor": color,
            "opacity": _BAND_OPACITY,
            "hoverinfo": "skip",
            "showlegend": False,
        }
        line = {"x": rows["value"], "y": rows["median"], "mode": "lines+markers", "hovertemplate": "%{x}: %{y:.3f}"}
        class_crossings = crossings[crossings["class"] == name]
        markers = {
            "x": class_crossings["value"],
            "y": class_crossings["threshold"],
            "mode": "markers",
            "marker": {"color": color, "symbol": "diamond", "size": 13, "line": {"color": GRAY, "width": 1}},
            "hovertemplate": "Crosses %{y:.3f} at %{x:.3~r}",
            "showlegend": False,
        }
        traces += [common | band, common | line, common | markers]
    layout = {
        "xaxis": {"title": f"{axis_title} of synthetic ECGs"},
        "yaxis": {"title": "Probability", "range": [-0.03, 1.03]},
    }
    return build_figure(traces, layout)
