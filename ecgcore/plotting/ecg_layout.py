"""The positions of leads and calibration pulses on ECG paper, shared by the screen and print renderers."""

from dataclasses import dataclass, replace

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import check_choice
from ecgcore.core.leads import INDEPENDENT_LEADS, REGISTERED_LEAD_ORDERS, STANDARD_LEADS, find_rhythm_lead, select_leads
from ecgcore.core.recording import Recording

SINGLE_COLUMN_LAYOUT = "12 × 1"
ROW_COUNTS_BY_LAYOUT = {"3 × 4": 3, "6 × 2": 6, SINGLE_COLUMN_LAYOUT: 12}
SPEEDS_MM_PER_S = (25, 50)
GAINS_MM_PER_MV = (5, 10, 20)
STANDARD_GAIN_MM_PER_MV = 10
MAJOR_GRID_MM = 5
TRACE_WIDTH_MM = 250
"""10 s at the standard 25 mm/s."""
PULSE_MARGIN_MM = 10
"""The left margin, which contains the calibration pulses."""
PAPER_COLOR = "#FFFAF8"
MAJOR_GRID_COLOR = "#EDB3AC"
MINOR_GRID_COLOR = "#F9E2DE"
TRACE_COLOR = "#16181D"
SYNTHETIC_LABEL = "SYNTHETIC: not from a patient"

_PULSE_X_MM = np.array([-9, -7.5, -7.5, -2.5, -2.5, -1])
_PULSE_Y_MV = np.array([0, 0, 1, 1, 0, 0])
# Empirical limits of the distance that a row reserves above and below its baseline.
_LABEL_HEIGHT_MM = 10
_TOP_PADDING_MM = 2
_MIN_EXTENT_BELOW_MM = 6
_MAX_EXTENT_MM = 45
_UNITLESS_PEAK_TO_PEAK_MV = 1.5  # Empirical: a signal with no unit is drawn at the size of a typical QRS complex.


@dataclass(frozen=True)
class PaperStyle:
    """The lead layout, the speed in mm/s, the gain in mm/mV, and whether the limb leads are in Cabrera order."""

    layout: str = "3 × 4"
    speed: int = 25
    gain: int = STANDARD_GAIN_MM_PER_MV
    cabrera: bool = False

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, ROW_COUNTS_BY_LAYOUT)
        check_choice("speed", self.speed, SPEEDS_MM_PER_S)
        check_choice("gain", self.gain, GAINS_MM_PER_MV)


@dataclass(frozen=True)
class Strip:
    """The segment of one lead that is drawn. Its `values_mv` include the offset `baseline_mv` of its row."""

    label: str
    start_index: int
    values_mv: FloatArray
    baseline_mv: float = 0.0


@dataclass(frozen=True)
class PaperLayout:
    """An ECG in paper coordinates: x is in seconds, and y is in mV from 0 at the top edge down to `bottom_mv`.

    `pulse` has the x and y coordinates of a calibration pulse on a baseline of 0. It is None for a signal with no unit.
    """

    strips: list[Strip]
    baselines_mv: list[float]
    bottom_mv: float
    pulse: tuple[FloatArray, FloatArray] | None
    scale_text: str


def list_drawn_leads(recording: Recording) -> tuple[str, ...]:
    """Return the 12 standard leads for the 8 independent ones, and otherwise the recording's own.

    Leads without a unit may each have their own scale, so nothing is derived from them.
    """
    is_derivable = set(recording.lead_names) == set(INDEPENDENT_LEADS) and recording.units == "mV"
    return STANDARD_LEADS if is_derivable else recording.lead_names


def _order_leads(recording: Recording, *, cabrera: bool) -> dict[str, FloatArray]:
    """Return the leads by label, in display order. Any set but the 12 standard leads keeps its order."""
    leads = dict(zip(recording.lead_names, recording.signal, strict=True))
    if set(leads) != set(STANDARD_LEADS):
        return leads
    ordered_leads = {}
    for name in REGISTERED_LEAD_ORDERS["Cabrera"] if cabrera else STANDARD_LEADS:
        if name.startswith("-"):
            ordered_leads[name.replace("-", "−")] = -leads[name.removeprefix("-")]
        else:
            ordered_leads[name] = leads[name]
    return ordered_leads


def _subtract_median(values: FloatArray) -> FloatArray:
    is_finite = np.isfinite(values)
    median = np.median(values[is_finite]) if is_finite.any() else 0
    return np.where(is_finite, values - median, np.nan)


def _split_into_rows(recording: Recording, style: PaperStyle) -> list[list[Strip]]:
    """Fill the grid column by column, and add a rhythm strip if there are several columns."""
    lead_count, sample_count = recording.signal.shape
    row_count = ROW_COUNTS_BY_LAYOUT[style.layout] if lead_count == len(STANDARD_LEADS) else lead_count
    column_edges = np.linspace(0, sample_count, lead_count // row_count + 1).astype(int)
    rows: list[list[Strip]] = [[] for _ in range(row_count)]
    for index, (label, values) in enumerate(_order_leads(recording, cabrera=style.cabrera).items()):
        column_index, row_index = divmod(index, row_count)
        start, stop = column_edges[column_index : column_index + 2]
        rows[row_index].append(Strip(label, int(start), _subtract_median(values[start:stop])))
    if row_count < lead_count:
        rhythm_index = find_rhythm_lead(recording.lead_names)
        rows.append([Strip(recording.lead_names[rhythm_index], 0, _subtract_median(recording.signal[rhythm_index]))])
    return rows


def _compute_row_spacing_mm(row_values: list[FloatArray], scale: float, gain: int, max_height_mm: float) -> FloatArray:
    """Return the n_rows + 1 distances between the top edge, each baseline and the bottom edge."""
    min_above_mm = max(gain, _LABEL_HEIGHT_MM) + _TOP_PADDING_MM  # The calibration pulse is `gain` mm high.
    above_mm = np.clip([values.max() * scale * gain for values in row_values], min_above_mm, _MAX_EXTENT_MM)
    below_mm = np.clip([-values.min() * scale * gain for values in row_values], _MIN_EXTENT_BELOW_MM, _MAX_EXTENT_MM)
    spacing_mm: FloatArray = MAJOR_GRID_MM * np.ceil((np.append(above_mm, 0) + np.append(0, below_mm)) / MAJOR_GRID_MM)
    if spacing_mm.sum() > max_height_mm:
        step_mm = MAJOR_GRID_MM / 2
        spacing_mm = np.maximum(step_mm * np.floor(spacing_mm * max_height_mm / spacing_mm.sum() / step_mm), step_mm)
    return spacing_mm


def compute_paper_layout(recording: Recording, style: PaperStyle, max_height_mm: float = np.inf) -> PaperLayout:
    """Position the leads on the paper.

    Rows are spaced by their amplitudes, with baselines on the 5 mm grid. If they exceed `max_height_mm`, the spacing
    shrinks in steps of 2.5 mm and the gain stays the same.
    """
    lead_names = list_drawn_leads(recording)
    derived_text = ""
    if lead_names != recording.lead_names:
        signal = select_leads(recording.signal.astype(float), recording.lead_names, lead_names)
        recording = replace(recording, signal=signal, lead_names=lead_names)
        derived_text = " · III, aVR, aVL, aVF derived"
    rows = _split_into_rows(recording, style)
    row_values = [np.nan_to_num(np.concatenate([strip.values_mv for strip in row])) for row in rows]
    if recording.units == "mV":
        scale = 1.0
        pulse = (_PULSE_X_MM / style.speed, _PULSE_Y_MV)
        gain_text = f"{style.gain} mm/mV"
    else:
        peak_to_peak = float(np.median([np.ptp(values) for values in row_values]))
        scale = _UNITLESS_PEAK_TO_PEAK_MV / peak_to_peak if peak_to_peak else 1.0
        pulse = None
        gain_text = "NU, amplitude not calibrated"
    spacing_mm = _compute_row_spacing_mm(row_values, scale, style.gain, max_height_mm)
    *baselines_mv, bottom_mv = -np.cumsum(spacing_mm) / style.gain
    strips = [
        replace(strip, values_mv=strip.values_mv * scale + baseline_mv, baseline_mv=baseline_mv)
        for row, baseline_mv in zip(rows, baselines_mv, strict=True)
        for strip in row
    ]
    return PaperLayout(strips, baselines_mv, bottom_mv, pulse, f"{style.speed} mm/s · {gain_text}{derived_text}")
