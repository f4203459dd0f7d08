"""The HTML reports of signal quality and of measurements."""

import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.core.hashing import compute_digest
from ecgcore.core.recording import Recording
from ecgcore.plotting.ecg import build_ecg_figure
from ecgcore.plotting.ecg_layout import PaperStyle
from ecgcore.plotting.ecg_view import extract_segment, measure_for_display, plot_spectrum
from ecgcore.plotting.html_report import MAX_TABLE_ROWS, Document, Section
from ecgcore.plotting.signals import plot_timeline
from ecgcore.quality.assessment import QualityAssessment
from ecgcore.quality.batch import Screening, plot_quality_histograms
from ecgcore.quality.batch_runner import BatchResult
from ecgcore.quality.cohort import SUMMARY_COLUMNS, SUMMARY_MEASUREMENTS, Cohort
from ecgcore.quality.measurements import RecordingMeasurements
from ecgcore.quality.reasons import QualityReason
from ecgcore.quality.window_scores import MIN_ACCEPTABLE_SCORE

_METHOD_TEXT = (
    "Each 10 s is scored by a logistic model of the leads' SNR, beat clarity and flatness, fitted to the labels of the "
    "PhysioNet/CinC Challenges of 2011 (Silva et al. 2011) and 2017 (Clifford et al. 2017). The SNR is the power that "
    "repeats from beat to beat over the rest above 0.5 Hz. A row's indices are medians over its leads."
)
_MEASUREMENT_METHOD_TEXT = (
    "Each beat is typed, and a neural network locates the wave boundaries on the median of the dominant beats. There "
    "is a PR interval only if P waves keep a steady distance from the QRS complexes. The heart rate is the mean over "
    "the readable stretches, and QTc uses Fridericia's formula."
)


def _build_batch_document(
    title: str, result: BatchResult, headline: str, sections: list[Section], methods: str
) -> Document:
    problem_text = f"{len(result.problems):,} file(s) cannot be read." if result.problems else ""
    return Document(
        title,
        [(headline, problem_text)],
        sections,
        methods,
        {"acceptable from a score of": MIN_ACCEPTABLE_SCORE},
        {"all signals, in order": compute_digest(result.table["digest"].to_numpy(str))},
        [*result.problems, *result.notes],
        result.decisions,
    )


def _build_row_section(title: str, rows: pd.DataFrame, total_count: int) -> Section:
    """List the first of `rows`, which a filter may have selected from `total_count` rows."""
    listed_rows = rows.head(MAX_TABLE_ROWS)
    text = f"{len(listed_rows):,} of {total_count:,} are listed."
    if len(rows) < total_count:
        text += f" The filter selects {len(rows):,}."
    return Section(title, text, table=listed_rows)


def build_quality_document(screening: Screening, rows: pd.DataFrame | None = None) -> Document:
    """Build the report on a set of recordings. It lists `rows`, by default all that `select_rows` returns."""
    table = screening.table
    rows = screening.select_rows() if rows is None else rows
    rows = rows.drop(columns="digest").fillna({"electrode_reversal": ""})
    sections = [Section("Distributions", figure=plot_quality_histograms(table))] if len(table) > 1 else []
    sections.append(_build_row_section("Recordings, worst first", rows, len(table)))
    return _build_batch_document("Signal quality", screening, screening.headline, sections, _METHOD_TEXT)


def build_cohort_document(cohort: Cohort, rows: pd.DataFrame | None = None) -> Document:
    """Build the report on the measurements of a set of recordings. It lists `rows`, by default all."""
    table = cohort.table
    rows = table if rows is None else rows
    sections = [_build_row_section("Recordings", rows[list(SUMMARY_COLUMNS)], len(table))]
    if len(table) > 1:
        sections.insert(0, Section("Distributions", figure=plot_quality_histograms(table, SUMMARY_MEASUREMENTS)))
    return _build_batch_document("Measurements", cohort, cohort.headline, sections, _MEASUREMENT_METHOD_TEXT)


def _merge_overlapping_ranges(ranges_s: FloatArray) -> list[list[float]]:
    merged: list[list[float]] = []
    for start_s, end_s in sorted(ranges_s.tolist()):
        if merged and start_s <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end_s)
        else:
            merged.append([start_s, end_s])
    return merged


def _build_stretch_section(quality: QualityAssessment) -> Section:
    """List the times of the gaps and of the unacceptable stretches, with the reasons of their own windows."""
    stretches_s = _merge_overlapping_ranges(quality.bad_stretches_s)
    rows = []
    for start_s, end_s in stretches_s[:MAX_TABLE_ROWS]:
        last_window = quality.find_window(end_s - 1 / quality.analysis.fs)
        verdict = quality.assess_windows(quality.find_window(start_s), last_window + 1)
        reasons = " ".join(verdict.reasons) or f"{QualityReason.GAP}."
        rows.append(
            {"From, s": f"{start_s:,.1f}", "To, s": f"{end_s:,.1f}", "score": verdict.score, "Reasons": reasons}
        )
    return Section(
        "Stretches that cannot be read", f"{len(rows):,} of {len(stretches_s):,} are listed.", table=pd.DataFrame(rows)
    )


def build_recording_document(recording: Recording, measurements: RecordingMeasurements) -> Document:
    """Build the report on one recording."""
    quality = measurements.quality
    strip = extract_segment(recording, 0)
    display = measure_for_display(strip, [])
    sections = []
    if len(quality.window_scores) > 1:
        timeline = plot_timeline(quality.window_bounds_s[:, 0], quality.window_scores, MIN_ACCEPTABLE_SCORE)
        sections.append(Section("Timeline", figure=timeline))
    if len(quality.bad_stretches_s):
        sections.append(_build_stretch_section(quality))
    sections += [
        Section(
            "The first 10 s", figure=build_ecg_figure(strip, PaperStyle(), header=display.header, marks=display.marks)
        ),
        Section("Each lead", table=quality.to_frame()),
        Section("Measurements", " ".join(measurements.scope_notes), table=measurements.build_value_table()),
        Section("Amplitudes", table=measurements.build_amplitude_table()),
        Section("Spectrum of the first 10 s", figure=plot_spectrum(strip)),
    ]
    settings = {"sampling rate, Hz": recording.fs, "unit": recording.units, "seconds": recording.duration_s}
    digests = {recording.name: compute_digest(recording.signal, recording.fs, recording.lead_names)}
    return Document(
        f"Signal quality of {recording.name}",
        [quality.verdict],
        sections,
        f"{_METHOD_TEXT} {_MEASUREMENT_METHOD_TEXT}",
        settings,
        digests,
        [*recording.notes, *quality.notes],
        recording.decisions,
    )
