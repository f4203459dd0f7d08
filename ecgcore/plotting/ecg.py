"""An interactive figure of an ECG on standard paper, whose grid stays square at any zoom."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ecgcore.core.array_types import ArrayLike, IntArray
from ecgcore.core.leads import validate_lead_names
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike, write_file
from ecgcore.core.validation import to_single_ecg, validate_sampling_rate
from ecgcore.plotting.ecg_layout import (
    MAJOR_GRID_COLOR,
    MAJOR_GRID_MM,
    MINOR_GRID_COLOR,
    PAPER_COLOR,
    PULSE_MARGIN_MM,
    SYNTHETIC_LABEL,
    TRACE_COLOR,
    TRACE_WIDTH_MM,
    PaperLayout,
    PaperStyle,
    compute_paper_layout,
)
from ecgcore.plotting.ecg_overlay import LeadHighlight, build_highlight_traces
from ecgcore.plotting.style import (
    BLUE,
    GREEN,
    LEGEND_ON_TOP,
    ORANGE,
    PINK,
    RED,
    SKY_BLUE,
    YELLOW,
    Figure,
    Layout,
    Trace,
    build_figure,
    escape_plotly_text,
)
from ecgcore.signal.beat_types import BeatType

MAX_FULL_VIEW_DURATION_S = 10.5
"""A recording up to 5% longer than the standard 10 s is shown whole."""
_NOMINAL_WIDTH_PX = 1100  # The height is chosen so that the paper fills a figure of this width.
_HEADER_LINE_HEIGHT_PX = 17
_LABEL_COLOR = "#1F4E79"
_FIDUCIAL_MARKER = {"symbol": "line-ns-open", "size": 13, "line": {"width": 1.5}}
_BEAT_TYPE_MARKER = {"size": 11, "opacity": 0.85, "line": {"width": 1, "color": TRACE_COLOR}}
_MARK_STYLES: dict[str, tuple[str, Trace]] = {
    "r_peaks": ("R peak", _FIDUCIAL_MARKER | {"color": RED, "symbol": "circle-open", "size": 8}),
    BeatType.VENTRICULAR: ("Ventricular", _BEAT_TYPE_MARKER | {"color": RED, "symbol": "triangle-down"}),
    BeatType.PREMATURE_SUPRAVENTRICULAR: ("Premature", _BEAT_TYPE_MARKER | {"color": SKY_BLUE, "symbol": "diamond"}),
    BeatType.PACED: ("Paced", _BEAT_TYPE_MARKER | {"color": YELLOW, "symbol": "square"}),
    "p_onset": ("P onset", _FIDUCIAL_MARKER | {"color": GREEN}),
    "qrs_onset": ("QRS onset", _FIDUCIAL_MARKER | {"color": BLUE}),
    "qrs_offset": ("QRS end", _FIDUCIAL_MARKER | {"color": ORANGE}),
    "t_offset": ("T end", _FIDUCIAL_MARKER | {"color": PINK}),
}
_SIGNAL_TRACE: Trace = {
    "mode": "lines",
    "line": {"color": TRACE_COLOR, "width": 1.15},
    "showlegend": False,
    "hoverinfo": "skip",
}
_SHADED_SEGMENT: Layout = {
    "type": "rect",
    "yref": "y domain",
    "y0": 0,
    "y1": 1,
    "fillcolor": "rgba(230,159,0,0.2)",
    "line": {"width": 0},
}


def _build_signal_traces(paper: PaperLayout, fs: float) -> list[Trace]:
    """Build a trace for each strip, and one for all calibration pulses."""
    traces = []
    for strip in paper.strips:
        coordinates = {"x0": strip.start_index / fs, "dx": 1 / fs, "y": strip.values_mv.astype(np.float32)}
        traces.append(_SIGNAL_TRACE | coordinates | {"name": escape_plotly_text(strip.label)})
    if paper.pulse:
        times_s, values_mv = paper.pulse
        # NaN breaks the line between the rows.
        x = np.tile(np.append(times_s, np.nan), len(paper.baselines_mv))
        y = np.add.outer(paper.baselines_mv, np.append(values_mv, np.nan)).ravel()
        traces.append(_SIGNAL_TRACE | {"x": x, "y": y, "name": "1 mV"})
    return traces


def _build_label_trace(paper: PaperLayout, fs: float, style: PaperStyle) -> Trace:
    # Plotly reports a box selection, which the calipers read, only if a trace has markers. These are transparent.
    return {
        "x": [strip.start_index / fs + 1 / style.speed for strip in paper.strips],
        "y": [strip.baseline_mv + 7 / style.gain for strip in paper.strips],
        "text": [f"<b>{escape_plotly_text(strip.label)}</b>" for strip in paper.strips],
        "mode": "text+markers",
        "marker": {"opacity": 0, "size": 1},
        "textposition": "top right",
        "textfont": {"color": _LABEL_COLOR, "size": 13},
        "unselected": {"textfont": {"color": _LABEL_COLOR}},
        "showlegend": False,
        "hoverinfo": "skip",
        "name": "labels",
    }


def _build_mark_trace(paper: PaperLayout, fs: float, mark_name: str, sample_indices: IntArray) -> Trace:
    times_s = []
    values_mv = []
    for strip in paper.strips:
        stop_index = strip.start_index + len(strip.values_mv)
        indices = sample_indices[(sample_indices >= strip.start_index) & (sample_indices < stop_index)]
        times_s.append(indices / fs)
        values_mv.append(strip.values_mv[indices - strip.start_index])
    label, marker = _MARK_STYLES[mark_name]
    return {
        "x": np.concatenate(times_s),
        "y": np.concatenate(values_mv),
        "mode": "markers",
        "name": label,
        "marker": marker,
        "hoverinfo": "name",
    }


def _build_annotations(scale_text: str, header: str, *, is_synthetic: bool) -> list[Layout]:
    corner = {"xref": "x domain", "yref": "y domain", "showarrow": False, "x": 0, "y": 0, "xanchor": "left"}
    annotations = [corner | {"yanchor": "top", "text": scale_text}]
    if header:
        text = {"text": escape_plotly_text(header).replace("\n", "<br>"), "font": {"size": 13}, "align": "left"}
        annotations.append(corner | text | {"y": 1, "yanchor": "bottom", "yshift": 4})
    if is_synthetic:
        text = {"text": f"<b>{SYNTHETIC_LABEL}</b>", "font": {"color": "#A33F00"}, "bgcolor": PAPER_COLOR}
        annotations.append(corner | text | {"x": 1, "yanchor": "bottom", "xanchor": "right"})
    return annotations


def _build_grid_axis(units_per_mm: float, limits: list[float]) -> Layout:
    return {
        "range": limits,
        "constrain": "domain",
        "tick0": 0,
        "dtick": MAJOR_GRID_MM * units_per_mm,
        "showticklabels": False,
        "zeroline": False,
        "showgrid": True,
        "gridcolor": MAJOR_GRID_COLOR,
        "minor": {"showgrid": True, "dtick": units_per_mm, "gridcolor": MINOR_GRID_COLOR},
    }


def _build_grid_layout(paper: PaperLayout, style: PaperStyle, duration_s: float, header: str) -> Layout:
    extra_header_px = _HEADER_LINE_HEIGHT_PX * header.count("\n")
    visible_s = duration_s if duration_s <= MAX_FULL_VIEW_DURATION_S else TRACE_WIDTH_MM / style.speed
    px_per_mm = _NOMINAL_WIDTH_PX / (max(visible_s * style.speed, TRACE_WIDTH_MM) + PULSE_MARGIN_MM)
    square_aspect = {"scaleanchor": "x", "scaleratio": style.gain / style.speed, "constraintoward": "top"}
    return {
        "xaxis": _build_grid_axis(1 / style.speed, [-PULSE_MARGIN_MM / style.speed, visible_s]),
        "yaxis": _build_grid_axis(1 / style.gain, [paper.bottom_mv, 0]) | square_aspect,
        "height": int(-paper.bottom_mv * style.gain * px_per_mm) + 55 + extra_header_px,
        "margin": {"l": 2, "r": 2, "t": 26 + extra_header_px, "b": 28, "pad": 0},
        "plot_bgcolor": PAPER_COLOR,
    }


def build_ecg_figure(
    recording: Recording,
    style: PaperStyle,
    *,
    header: str = "",
    marks: Mapping[str, IntArray] | None = None,
    shaded_s: Iterable[Sequence[float]] = (),
    highlights: Iterable[LeadHighlight] = (),
    save_path: PathLike | None = None,
) -> Figure:
    """Draw `recording` on ECG paper.

    `header` may have several lines. `marks` maps ``r_peaks``, beat types and the names of fiducial points to sample
    indices. `shaded_s` has the start and end, in seconds, of each segment to shade. `highlights` color segments of
    single leads.
    """
    marks = marks or {}
    paper = compute_paper_layout(recording, style)
    traces = [
        *build_highlight_traces(paper, recording.fs, style, highlights),
        *_build_signal_traces(paper, recording.fs),
        _build_label_trace(paper, recording.fs, style),
        *(_build_mark_trace(paper, recording.fs, name, marks[name]) for name in _MARK_STYLES if name in marks),
    ]
    layout = _build_grid_layout(paper, style, recording.duration_s, header) | {
        # By default a nearly horizontal drag selects the full height, which the calipers would report.
        "selectdirection": "d",
        "annotations": _build_annotations(paper.scale_text, header, is_synthetic=recording.synthetic),
        "shapes": [_SHADED_SEGMENT | {"x0": start_s, "x1": end_s} for start_s, end_s in shaded_s],
        "legend": LEGEND_ON_TOP | {"y": 0, "yanchor": "top", "x": 1, "xanchor": "right"},
        "showlegend": bool(marks),
        "uirevision": str(style),
    }
    return build_figure(traces, layout, save_path)


def plot_ecg(
    signal: ArrayLike,
    fs: float,
    lead_names: Sequence[str] | None = None,
    *,
    units: str = "mV",
    layout: str = "12 × 1",
    speed: int = 25,
    gain: int = 10,
    cabrera: bool = False,
    synthetic: bool = False,
    header: str = "",
    save_path: PathLike | None = None,
) -> Figure:
    """Draw one ECG on standard paper, with a 1 mm grid and 1 mV calibration pulses.

    Parameters
    ----------
    signal : array-like of shape (n_leads, n_samples) or (n_samples,)
        The ECG, in `units`. NaN samples are drawn as gaps.
    fs : float
        Sampling rate in Hz.
    lead_names : sequence of str, optional
        One name for each lead. By default 12 or 8 leads have the standard names, and others are ``ch1``, ``ch2``, etc.
    units : {"mV", "NU"}, default "mV"
        A signal with no unit (NU) is scaled to fit and has no calibration pulse.
    layout : {"12 × 1", "6 × 2", "3 × 4"}, default "12 × 1"
        Rows × columns of a 12-lead ECG; ``"3x4"`` is also accepted. Each column shows a consecutive time segment, and
        layouts with several columns add a rhythm strip. The 8 leads I, II and V1–V6, in mV, are drawn as 12, with the
        other limb leads derived. Any other number of leads is drawn in one column.
    speed : {25, 50}, default 25
        Paper speed in mm/s.
    gain : {5, 10, 20}, default 10
        Gain in mm/mV.
    cabrera : bool, default False
        Whether to order the limb leads of a standard 12-lead ECG as aVL, I, −aVR, II, aVF, III.
    synthetic : bool, default False
        Whether to label the ECG as synthetic.
    header : str, default ""
        Plain text above the paper.
    save_path : path-like, optional
        A file to write: ``.html`` or ``.json``, or ``.pdf`` or ``.svg`` at true size.

    Returns
    -------
    figure : plotly.graph_objects.Figure

    Raises
    ------
    InputError
        If `signal` is not one ECG, `lead_names` has another length, or `fs`, `layout`, `speed`, `gain` or the suffix of
        `save_path` is invalid.

    Examples
    --------
    >>> signal = np.zeros((12, 1000))
    >>> figure = plot_ecg(signal, fs=100, layout="3x4", cabrera=True)
    >>> [(trace.name, trace.x0) for trace in figure.data[:4]]
    [('aVL', 0.0), ('II', 2.5), ('V1', 5.0), ('V4', 7.5)]
    """
    ecg = to_single_ecg(signal)
    recording = Recording(
        ecg, validate_sampling_rate(fs), validate_lead_names(lead_names, len(ecg)), units, synthetic=synthetic
    )
    style = PaperStyle(layout.replace("x", " × "), speed, gain, cabrera)
    if save_path is not None and (suffix := Path(save_path).suffix.lower()) in (".pdf", ".svg"):
        from ecgcore.plotting.ecg_print import render_ecg_pdf, render_ecg_svg

        render = render_ecg_pdf if suffix == ".pdf" else render_ecg_svg
        write_file(save_path, render(recording, style, header))
        return build_ecg_figure(recording, style, header=header)
    return build_ecg_figure(recording, style, header=header, save_path=save_path)
