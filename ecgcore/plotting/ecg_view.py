"""Prepare an ECG for display: segments, display filters, the measurement header, the spectrum and calipers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

import numpy as np

from ecgcore.core.array_types import IntArray
from ecgcore.core.recording import Recording
from ecgcore.io.recordings import read_recordings
from ecgcore.plotting.signals import plot_lines
from ecgcore.plotting.style import Figure
from ecgcore.signal.beat_types import BeatType
from ecgcore.signal.features import compute_welch_power
from ecgcore.signal.filters import interpolate_missing_samples, remove_baseline, remove_mains
from ecgcore.signal.intervals import Intervals, measure_intervals

STRIP_DURATION_S = 10
"""The length of a standard resting ECG."""
_MAX_SPECTRUM_FREQUENCY_HZ = 150  # The upper limit of the usual diagnostic ECG bandwidth.
_POWER_EPSILON = 1e-12  # Keeps the logarithm of a flat lead finite.
_MIN_RR_INTERVAL_S = 0.15  # 400 bpm. A shorter caliper span is not shown as a heart rate.
_MAX_HEADER_LINE_LENGTH = 130  # Empirical: fits above the paper on a laptop's screen and on a printed page.
_FIELD_SEPARATOR = " · "
# The label and the unit of each value in the header.
_HEADER_FIELDS = {
    "heart_rate": ("Rate", " bpm"),
    "pr_ms": ("PR", " ms"),
    "qrs_ms": ("QRS", " ms"),
    "qt_ms": ("QT", " ms"),
    "qtc_ms": ("QTc", " ms"),
    "axis_deg": ("Axis", "°"),
}


class DisplayFilter(StrEnum):
    """A filter that changes the drawn trace but not the measurements."""

    BASELINE = "Baseline 0.5 Hz"
    MAINS_50_HZ = "Mains 50 Hz"
    MAINS_60_HZ = "Mains 60 Hz"


@dataclass(frozen=True, eq=False)
class EcgMeasurements:
    """The intervals of an ECG, and the header, of one or more lines, that summarizes them."""

    intervals: Intervals
    header: str

    @property
    def marks(self) -> dict[str, IntArray]:
        """The sample indices of the R peaks, of each type of beat that is not dominant, and of the fiducial points."""
        r_peaks = self.intervals.r_peaks
        beat_types = self.intervals.beat_types
        peaks_by_type = {str(name): r_peaks[beat_types == name] for name in set(beat_types) - {BeatType.DOMINANT}}
        return {"r_peaks": r_peaks} | peaks_by_type | self.intervals.fiducials


@cache
def load_example_recording() -> Recording:
    """Load the 12-lead ECG that pydicom installs."""
    import pydicom.examples

    return replace(read_recordings(pydicom.examples.get_path("waveform"))[0], name="pydicom's example")


def extract_segment(recording: Recording, start_s: float, seconds: float = STRIP_DURATION_S) -> Recording:
    """Return at most `seconds` of `recording`, from `start_s`. Only the whole of it has the cart's measurements."""
    start = round(start_s * recording.fs)
    signal = recording.signal[:, start : start + round(seconds * recording.fs)]
    is_whole = signal.shape == recording.signal.shape
    return replace(recording, signal=signal, cart_measurements=recording.cart_measurements if is_whole else {})


def apply_display_filters(recording: Recording, filters: Sequence[DisplayFilter]) -> Recording:
    """Apply `filters` in order. Missing samples stay NaN."""
    if not filters:
        return recording
    signal = recording.signal
    for display_filter in filters:
        match display_filter:
            case DisplayFilter.BASELINE:
                signal = remove_baseline(signal, recording.fs)
            case DisplayFilter.MAINS_50_HZ:
                signal = remove_mains(signal, recording.fs, 50.0)
            case DisplayFilter.MAINS_60_HZ:
                signal = remove_mains(signal, recording.fs, 60.0)
    return replace(recording, signal=np.where(np.isfinite(recording.signal), signal, np.nan))


def _format_header_fields(values: Mapping[str, float], reasons: Mapping[str, str]) -> list[str]:
    """Format each value. The missing values that share a reason form one field, which ends with that reason."""
    texts_by_group: dict[str, list[str]] = {}
    for name, (label, unit) in _HEADER_FIELDS.items():
        if name in reasons:
            texts_by_group.setdefault(reasons[name], []).append(f"{label} –")
        elif name in values:
            texts_by_group[name] = [f"{label} {values[name]:z.0f}{unit}"]
    return [
        texts[0] if group in _HEADER_FIELDS else f"{', '.join(texts)} ({group})"
        for group, texts in texts_by_group.items()
    ]


def format_header(intervals: Intervals, settings: Sequence[str], cart_measurements: Mapping[str, float]) -> str:
    """Format the measurements and then `settings` in lines that fit the paper, and the cart's values below them."""
    first_field, *fields = _format_header_fields(intervals.values(), intervals.reasons)
    lines = [first_field]
    for field in [*fields, _FIELD_SEPARATOR.join(settings)]:
        extended_line = lines[-1] + _FIELD_SEPARATOR + field
        if len(extended_line) <= _MAX_HEADER_LINE_LENGTH:
            lines[-1] = extended_line
        else:
            lines.append(field)
    if cart_fields := _format_header_fields(cart_measurements, {}):
        lines.append(f"Cart: {_FIELD_SEPARATOR.join(cart_fields)}")
    return "\n".join(lines)


def measure_for_display(
    recording: Recording, filters: Sequence[DisplayFilter], bandwidth_hz: float | None = None
) -> EcgMeasurements:
    """Measure the unfiltered `recording`. The header also states `filters`, and the bandwidth up to ``fs / 2``."""
    intervals = measure_intervals(recording.signal, recording.fs, recording.lead_names)
    filter_text = ", ".join(label[0].lower() + label[1:] for label in filters)
    settings = [f"up to {min(bandwidth_hz or np.inf, recording.fs / 2):g} Hz", filter_text or "no display filter"]
    return EcgMeasurements(intervals, format_header(intervals, settings, recording.cart_measurements))


def plot_spectrum(recording: Recording) -> Figure:
    """Draw the Welch power spectral density of each lead, in dB."""
    frequencies, power = compute_welch_power(interpolate_missing_samples(recording.signal), recording.fs)
    is_in_band = frequencies <= _MAX_SPECTRUM_FREQUENCY_HZ
    power_db = 10 * np.log10(power[:, is_in_band] + _POWER_EPSILON)
    series = dict(zip(recording.lead_names, power_db, strict=True))
    return plot_lines(frequencies[is_in_band], series, "Hz", f"Power, dB of 1 {recording.units}²/Hz")


def format_caliper_reading(duration_s: float, amplitude: float, units: str) -> str:
    """Format a caliper span as a duration, an amplitude if `units` is mV, and the heart rate of that RR interval."""
    fields = [f"{1000 * duration_s:.0f} ms"]
    if units == "mV":
        fields.append(f"{amplitude:.2f} mV")
    if duration_s > _MIN_RR_INTERVAL_S:
        fields.append(f"{60 / duration_s:.0f} bpm")
    return " · ".join(fields)
