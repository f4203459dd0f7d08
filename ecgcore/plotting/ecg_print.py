"""Render an ECG at true size as PDF or SVG, without a browser."""

import io
from dataclasses import replace

import numpy as np
from reportlab.graphics import renderPDF, renderSVG
from reportlab.graphics.shapes import Drawing, Group, Line, PolyLine, String
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4, landscape
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas

from ecgcore.core.array_types import FloatArray
from ecgcore.core.numeric import find_true_runs
from ecgcore.core.recording import Recording
from ecgcore.plotting.ecg_layout import (
    MAJOR_GRID_COLOR,
    MAJOR_GRID_MM,
    MINOR_GRID_COLOR,
    PULSE_MARGIN_MM,
    SYNTHETIC_LABEL,
    TRACE_COLOR,
    TRACE_WIDTH_MM,
    PaperStyle,
    compute_paper_layout,
)

_PAGE_WIDTH_PT, _PAGE_HEIGHT_PT = landscape(A4)
# With these, the grid fits on both A4 and Letter. The origin is the page's bottom left corner.
_MAX_GRID_HEIGHT_MM = 175
_GRID_LEFT_MM = 10
_GRID_TOP_MM = 188
_TRACE_LEFT_MM = _GRID_LEFT_MM + PULSE_MARGIN_MM
_MAX_NAME_LENGTH = 120  # Empirical: fits on one line.
_MIN_LAST_PAGE_FRACTION = 0.05  # Empirical: a shorter remainder does not start another page.
_HEADER_LINE_HEIGHT_MM = 4
_BOLD_FONT = "Helvetica-Bold"


def _draw_grid(group: Group, width_mm: int, height_mm: int) -> None:
    right_mm = _GRID_LEFT_MM + width_mm
    bottom_mm = _GRID_TOP_MM - height_mm
    for step_mm, color, stroke_width in ((1, MINOR_GRID_COLOR, 0.25), (MAJOR_GRID_MM, MAJOR_GRID_COLOR, 0.5)):
        stroke = {"strokeColor": HexColor(color), "strokeWidth": stroke_width}
        for x_mm in range(_GRID_LEFT_MM, right_mm + 1, step_mm):
            group.add(Line(x_mm * mm, _GRID_TOP_MM * mm, x_mm * mm, bottom_mm * mm, **stroke))
        for y_mm in range(_GRID_TOP_MM, bottom_mm - 1, -step_mm):
            group.add(Line(_GRID_LEFT_MM * mm, y_mm * mm, right_mm * mm, y_mm * mm, **stroke))


def _draw_trace(group: Group, style: PaperStyle, times_s: FloatArray, values_mv: FloatArray) -> None:
    points = np.column_stack([_TRACE_LEFT_MM + times_s * style.speed, _GRID_TOP_MM + values_mv * style.gain]) * mm
    for start, stop in find_true_runs(np.isfinite(values_mv)):
        coordinates = points[start:stop].round(2).ravel().tolist()
        group.add(PolyLine(coordinates, strokeColor=HexColor(TRACE_COLOR), strokeWidth=0.6, strokeLineJoin=1))


def _draw_text(group: Group, x_mm: float, y_mm: float, text: str, font: str = "Helvetica") -> None:
    group.add(String(x_mm * mm, y_mm * mm, text.replace("−", "-"), fontName=font, fontSize=9))


def _draw_page(recording: Recording, style: PaperStyle, header: str, footer: str, trace_width_mm: float) -> Drawing:
    paper = compute_paper_layout(recording, style, _MAX_GRID_HEIGHT_MM)
    grid_width_mm = int(np.ceil(trace_width_mm)) + PULSE_MARGIN_MM
    grid_height_mm = int(np.ceil(-paper.bottom_mv * style.gain))
    group = Group()
    _draw_grid(group, grid_width_mm, grid_height_mm)
    for strip in paper.strips:
        times_s = (strip.start_index + np.arange(len(strip.values_mv))) / recording.fs
        _draw_trace(group, style, times_s, strip.values_mv)
        label_x_mm = _TRACE_LEFT_MM + strip.start_index / recording.fs * style.speed + 1
        label_y_mm = _GRID_TOP_MM + strip.baseline_mv * style.gain + 6
        _draw_text(group, label_x_mm, label_y_mm, strip.label, _BOLD_FONT)
    if paper.pulse:
        pulse_times_s, pulse_mv = paper.pulse
        for baseline_mv in paper.baselines_mv:
            _draw_trace(group, style, pulse_times_s, pulse_mv + baseline_mv)

    line_y_mm = _GRID_TOP_MM + 3
    for line in reversed(header.split("\n")):
        _draw_text(group, _GRID_LEFT_MM, line_y_mm, line)
        line_y_mm += _HEADER_LINE_HEIGHT_MM
    footer_text = f"{paper.scale_text} · {footer}Print at 100%, not fitted to the page."
    _draw_text(group, _GRID_LEFT_MM, _GRID_TOP_MM - grid_height_mm - 5, footer_text)
    if recording.synthetic:
        synthetic_text = f"{SYNTHETIC_LABEL} · {recording.name[:_MAX_NAME_LENGTH]}".strip(" ·")
        _draw_text(group, _GRID_LEFT_MM, line_y_mm + 1, synthetic_text, _BOLD_FONT)
    # The SVG's view box is in whole points, so a fractional size would change the scale.
    width_pt = int(max(_PAGE_WIDTH_PT, (grid_width_mm + 2 * _GRID_LEFT_MM) * mm))
    return Drawing(width_pt, int(_PAGE_HEIGHT_PT), group)


def render_ecg_pdf(recording: Recording, style: PaperStyle, header: str = "") -> bytes:
    """Render landscape A4 pages, one for each 250 mm of trace."""
    buffer = io.BytesIO()
    canvas = Canvas(buffer, (_PAGE_WIDTH_PT, _PAGE_HEIGHT_PT))
    canvas.setTitle("Synthetic ECG" if recording.synthetic else "ECG")
    canvas.setViewerPreference("PrintScaling", "None")
    samples_per_page = round(TRACE_WIDTH_MM / style.speed * recording.fs)
    stop = max(recording.signal.shape[1] - int(_MIN_LAST_PAGE_FRACTION * samples_per_page), 1)
    for start in range(0, stop, samples_per_page):
        segment = replace(recording, signal=recording.signal[:, start : start + samples_per_page])
        footer = f"from {start / recording.fs:g} s · "
        renderPDF.draw(_draw_page(segment, style, header, footer, TRACE_WIDTH_MM), canvas, 0, 0)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def render_ecg_svg(recording: Recording, style: PaperStyle, header: str = "") -> str:
    """Render one SVG image that is as wide as the whole recording."""
    drawing = _draw_page(recording, style, header, "", recording.duration_s * style.speed)
    svg = str(renderSVG.drawToString(drawing))
    # ReportLab writes points without a unit. Viewers read them as pixels, which are 25% smaller.
    for attribute, size_pt in (("width", drawing.width), ("height", drawing.height)):
        svg = svg.replace(f'{attribute}="{size_pt}"', f'{attribute}="{size_pt / mm:.2f}mm"', 1)
    return svg
