"""Every measurement of one recording, as a row of the cohort table and as tables for display."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ecgcore.core.leads import validate_lead_names
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.recording import CART_MEASUREMENT_NAMES, Recording
from ecgcore.core.validation import to_single_ecg, validate_sampling_rate
from ecgcore.quality.assessment import QualityAssessment, compute_quality
from ecgcore.quality.batch import summarize_verdict
from ecgcore.quality.batch_runner import Row
from ecgcore.signal.amplitudes import AMPLITUDE_NAMES, Amplitudes, compute_amplitudes
from ecgcore.signal.analysis import analyze_ecg
from ecgcore.signal.beat_types import BeatType
from ecgcore.signal.clipping import MAX_CLIPPED_FRACTION
from ecgcore.signal.dominant_beat import compute_dominant_beat
from ecgcore.signal.hrv import HRV_NAMES, compute_heart_rate_variability
from ecgcore.signal.intervals import Intervals, compute_intervals, format_missing_reasons

CART_COLUMNS = {name: f"cart_{name}" for name in CART_MEASUREMENT_NAMES}
BEAT_COUNT_COLUMNS = {
    BeatType.DOMINANT: "n_dominant",
    BeatType.PREMATURE_SUPRAVENTRICULAR: "n_premature_supraventricular",
    BeatType.VENTRICULAR: "n_ventricular",
    BeatType.PACED: "n_paced",
    BeatType.ARTIFACT: "n_artefact",
}
_CART_ONLY_REASON = "only the cart measures it"


def _format_amplitude_column(name: str, lead: str) -> str:
    """Return the column of the amplitude `name` in `lead`, as ``r_V5_mv`` for ``r_mv`` and ``V5``."""
    return f"{name.removesuffix('_mv')}_{lead}_mv"


def _format_column_reasons(reasons: Mapping[str, str]) -> str:
    """Group the columns by their reason, as in ``pr_ms, p_ms: no steady P wave; axis_deg: indeterminate``."""
    columns_by_reason: dict[str, list[str]] = {}
    for column, reason in reasons.items():
        columns_by_reason.setdefault(reason, []).append(column)
    return "; ".join(f"{', '.join(columns)}: {reason}" for reason, columns in columns_by_reason.items())


@dataclass(frozen=True, eq=False)
class RecordingMeasurements:
    """The result of `measure_recording`.

    Attributes
    ----------
    quality : QualityAssessment
    intervals : Intervals
    amplitudes : Amplitudes
    variability : dict of str to float
        ``sdnn_ms``, ``rmssd_ms`` and ``pnn50``.
    reasons : dict of str to str
        For the name of each interval and variability index that is NaN, the reason.
    cart_measurements : mapping of str to float
        The values that the file stores.
    """

    quality: QualityAssessment
    intervals: Intervals
    amplitudes: Amplitudes
    variability: dict[str, float]
    reasons: dict[str, str]
    cart_measurements: Mapping[str, float]

    @property
    def scope_notes(self) -> list[str]:
        """Which beats and which part of the recording the intervals and amplitudes describe."""
        missing_notes = format_missing_reasons(self.intervals.reasons)
        return [note for note in self.intervals.notes if note not in missing_notes]

    def count_beats(self) -> dict[str, int]:
        """Return ``n_beats``, which excludes artifacts, and the count of each type."""
        analysis = self.quality.analysis
        counts = {name: int(np.sum(analysis.beats.types == item)) for item, name in BEAT_COUNT_COLUMNS.items()}
        return {"n_beats": int(analysis.is_heartbeat.sum())} | counts

    def _format_reasons(self) -> str:
        reasons = dict(self.reasons)
        for name, reason in self.amplitudes.wave_reasons.items():
            reasons[_format_amplitude_column(name, "*")] = reason
        for lead, reason in self.amplitudes.lead_reasons.items():
            reasons[_format_amplitude_column("*", lead)] = reason
        return _format_column_reasons(reasons)

    def to_row(self) -> Row:
        """Return the columns of `measure_recordings` that do not describe the file."""
        cart_values = {CART_COLUMNS[name]: float(value) for name, value in self.cart_measurements.items()}
        amplitudes = {
            _format_amplitude_column(name, lead): value
            for lead, values in zip(self.amplitudes.lead_names, self.amplitudes.values.tolist(), strict=True)
            for name, value in zip(AMPLITUDE_NAMES, values, strict=True)
        }
        return {
            **self.intervals.values(),
            **self.count_beats(),
            **self.variability,
            **summarize_verdict(self.quality),
            "missing_reasons": self._format_reasons(),
            "measurement_notes": " ".join(self.scope_notes),
            **cart_values,
            **amplitudes,
            "leads": " ".join(self.quality.lead_names),
        }

    def build_value_table(self) -> pd.DataFrame:
        """Tabulate each value as text, with the reason beside a dash, and the cart's value and the difference."""
        values = self.intervals.values() | self.variability
        reasons = dict.fromkeys(self.cart_measurements, _CART_ONLY_REASON) | self.reasons
        rows = []
        for name in dict.fromkeys([*values, *self.cart_measurements]):
            metric = get_metric_info(name)
            value = values.get(name, np.nan)
            row = {"Measurement": metric.label, "ecgcore": metric.format_with_reason(value, reasons.get(name))}
            if name in self.cart_measurements:
                difference = value - self.cart_measurements[name]
                if name == "axis_deg":
                    difference = (difference + 180) % 360 - 180
                row["Cart"] = metric.format(self.cart_measurements[name])
                row["Difference"] = "" if np.isnan(difference) else metric.format(difference)
            rows.append(row)
        return pd.DataFrame(rows).fillna("")

    def build_amplitude_table(self) -> pd.DataFrame:
        """Tabulate the amplitudes by lead, with ``missing_reasons`` if any is NaN."""
        table = self.amplitudes.to_frame()
        wave_reasons = self.amplitudes.wave_reasons
        wave_text = _format_column_reasons({name.split("_")[0].upper(): text for name, text in wave_reasons.items()})
        reasons = [str(self.amplitudes.lead_reasons.get(lead, wave_text)) for lead in table.index]
        return table.assign(missing_reasons=reasons) if any(reasons) else table


def measure_recording(recording: Recording, progress: Progress = ignore_progress) -> RecordingMeasurements:
    """Analyze `recording` once, and derive its quality and every measurement from that analysis."""
    ecg = to_single_ecg(recording.signal)
    lead_names = validate_lead_names(recording.lead_names, len(ecg))
    analysis = analyze_ecg(ecg, validate_sampling_rate(recording.fs), lead_names, create_stage_progress(progress, 0, 2))
    beat = compute_dominant_beat(analysis)
    quality = compute_quality(analysis, beat, create_stage_progress(progress, 1, 2))
    intervals = compute_intervals(analysis, beat)
    clipped_fractions = zip(lead_names, quality.per_lead["clipped_share"], strict=True)
    clipped_leads = [lead for lead, fraction in clipped_fractions if fraction > MAX_CLIPPED_FRACTION]
    amplitudes = compute_amplitudes(analysis, beat, intervals, recording.units, clipped_leads)
    variability, variability_reason = compute_heart_rate_variability(analysis)
    reasons = dict(intervals.reasons)
    if variability_reason:
        reasons |= dict.fromkeys(HRV_NAMES, str(variability_reason))
    return RecordingMeasurements(quality, intervals, amplitudes, variability, reasons, recording.cart_measurements)
