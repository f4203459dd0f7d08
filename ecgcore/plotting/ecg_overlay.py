"""Colored segments of single leads on ECG paper."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import IntArray
from ecgcore.plotting.ecg_layout import PaperLayout, PaperStyle
from ecgcore.plotting.style import BLUE, RED, Trace, escape_plotly_text

# The corners of a box about the baseline, within the least space that a row has. NaN separates the boxes.
_BOX_Y_MM = np.array([-5, 8, 8, -5, -5, np.nan])
_BOX_BOUND_INDICES = [0, 0, 1, 1, 0, 0]
_MAX_OPACITY = 0.65


@dataclass(frozen=True, eq=False)
class LeadHighlight:
    """Segments of one lead.

    Attributes
    ----------
    lead : str
    segments : ndarray of shape (n_segments, 2)
        The first and last sample of each segment.
    intensity : float
        From -1 (orange) through 0 (transparent) to 1 (blue).
    text : str
        Shown on hover.
    """

    lead: str
    segments: IntArray
    intensity: float
    text: str


def build_highlight_traces(
    paper: PaperLayout, fs: float, style: PaperStyle, highlights: Iterable[LeadHighlight]
) -> list[Trace]:
    """Build a filled trace for each highlight and each strip that shows its lead."""
    traces = []
    for highlight in highlights:
        for strip in paper.strips:
            if strip.label != highlight.lead:
                continue
            segments = highlight.segments.clip(strip.start_index, strip.start_index + len(strip.values_mv))
            segments = segments[segments[:, 1] > segments[:, 0]]
            trace = {
                "x": segments[:, _BOX_BOUND_INDICES].ravel() / fs,
                "y": np.tile(strip.baseline_mv + _BOX_Y_MM / style.gain, len(segments)),
                "mode": "none",
                "fill": "toself",
                "fillcolor": RED if highlight.intensity < 0 else BLUE,
                "opacity": _MAX_OPACITY * min(abs(highlight.intensity), 1),
                "text": escape_plotly_text(highlight.text),
                "hoveron": "fills",
                "hoverinfo": "text",
                "showlegend": False,
            }
            traces.append(trace)
    return traces
