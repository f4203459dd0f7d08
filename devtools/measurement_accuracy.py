"""Accuracy of the intervals, the beat types and the rhythm checks, on records that no network was trained on.

Each function returns a dict from label to result.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ecgcore
from devtools.rounding import format_ceiling, format_floor, format_signed_error
from ecgcore.bundle import references
from ecgcore.core.array_types import FloatArray
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.core.recording import Recording
from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.loading import open_corpus
from ecgcore.signal.beat_types import BeatType
from ecgcore.signal.boundaries import compute_durations_ms
from ecgcore.signal.electrode_swaps import LIMB_REVERSALS, build_reversal_matrix
from ecgcore.signal.intervals import Intervals
from ecgcore.signal.waveforms import WINDOW_S, split_into_windows

PTBXL_TEST_FOLDS = (10,)
_MATCH_TOLERANCE_S = 0.15
_ADJACENT_CHEST_REVERSALS = tuple(f"V{number}-V{number + 1}" for number in range(1, 6))
_INTERVAL_LABELS = {"pr_ms": "PR", "qrs_ms": "QRS", "qt_ms": "QT"}
_SINUS_STATEMENTS = {"SR", "SBRAD", "STACH", "SARRH"}
_CHAPMAN_RHYTHMS = {"AFIB": "AF", "AF": "flutter"}


def _format_fraction(flags: Iterable[bool]) -> str:
    values = list(flags)
    return f"{np.mean(values):.1%} ({sum(values):,} of {len(values):,})"


def _measure_recording(recording: Recording) -> Intervals:
    return ecgcore.measure_intervals(recording.signal, recording.fs, recording.lead_names)


def _list_mitdb_test_headers() -> list[Path]:
    headers = sorted((get_data_directory() / "mitdb").glob("???.hea"))
    return [header for header in headers if int(header.stem) not in references.MITDB_TRAINING_RECORDS]


def _compute_annotated_errors(intervals: Intervals, boundaries_s: FloatArray) -> dict[str, float]:
    """Return the error against the median annotated duration: NaN if not annotated, and infinite if not measured."""
    durations_ms = compute_durations_ms(1000 * boundaries_s)
    expected_ms = references.compute_median_boundaries(
        np.column_stack([durations_ms[name] for name in _INTERVAL_LABELS])
    )
    measured_ms = np.nan_to_num([getattr(intervals, name) for name in _INTERVAL_LABELS], nan=np.inf)
    return dict(zip(_INTERVAL_LABELS, measured_ms - expected_ms, strict=True))


def compute_ludb_errors() -> pd.DataFrame:
    """Return the interval errors in ms on lead II of each test record of LUDB."""
    rows = []
    for header in references.list_ludb_headers(training=False):
        recording = ecgcore.read_recordings(header)[0]
        boundaries_s = references.read_wave_boundaries(header, "II", recording.fs)
        rows.append(
            _compute_annotated_errors(ecgcore.measure_intervals(recording.signal[1], recording.fs), boundaries_s)
        )
    return pd.DataFrame(rows)


def compute_qtdb_errors(*, training: bool = False) -> pd.DataFrame:
    """Return the interval errors in ms on both leads of each test record of the QT Database."""
    rows = []
    for header in references.list_headers("qtdb", training=training):
        recording = ecgcore.read_recordings(header)[0]
        boundaries_s = references.read_wave_boundaries(header, "q1c", recording.fs)
        rows.append(_compute_annotated_errors(_measure_recording(recording), boundaries_s))
    return pd.DataFrame(rows)


def _iter_chapman_test_records() -> Iterator[tuple[Recording, pd.Series]]:
    measurements = references.read_chapman_measurements()
    for header in references.list_headers("chapman", training=False):
        if header.stem in measurements.index:
            yield ecgcore.read_recordings(header)[0], measurements.loc[header.stem]


def compute_cart_errors() -> pd.DataFrame:
    """Return the differences from the cart's values on the test records of Chapman."""
    names = ["heart_rate", "qrs_ms", "qt_ms"]
    rows = [
        pd.Series(_measure_recording(recording).values())[names].fillna(np.inf) - cart[names].astype(float)
        for recording, cart in _iter_chapman_test_records()
    ]
    return pd.DataFrame(rows)


def measure_interval_accuracy() -> dict[str, str]:
    """Measure the errors of the intervals against cardiologists' annotations and against a cart."""
    tables = {
        "LUDB lead II": compute_ludb_errors(),
        "QT Database": compute_qtdb_errors(),
        "Chapman": compute_cart_errors(),
    }
    results = {}
    for corpus, table in tables.items():
        for name, column in table.items():
            errors = column[np.isfinite(column)]
            results[f"{corpus}, {_INTERVAL_LABELS.get(str(name), name)}"] = (
                f"mean absolute error {format_ceiling(errors.abs().mean(), '.1f')}, "
                f"bias {format_signed_error(errors.mean(), '.1f')}; "
                f"measured in {len(errors)} of {column.count()}"
            )
    return results


def _get_ptbxl_rhythm(statements: frozenset[str]) -> str | None:
    for statement, rhythm in {"3AVB": "complete block", "AFLT": "flutter", "AFIB": "AF"}.items():
        if statement in statements:
            return rhythm
    if statements & {"PACE", "2AVB"}:
        return None
    if "1AVB" in statements:
        return "first-degree block"
    return "sinus rhythm" if statements & _SINUS_STATEMENTS else None


def measure_pr_coverage() -> dict[str, str]:
    """Measure how often a PR interval is reported in each rhythm, from 12 leads and from lead II."""
    ptbxl = references.iter_ptbxl_records(PTBXL_TEST_FOLDS)
    records = [(recording, "PTB-XL", _get_ptbxl_rhythm(statements)) for recording, statements in ptbxl]
    for recording, cart in _iter_chapman_test_records():
        records.append((recording, "Chapman", _CHAPMAN_RHYTHMS.get(cart["rhythm"], "sinus rhythm")))
    # No LUDB record trains the conduction network.
    for header in sorted((get_data_directory() / "ludb").rglob("*.hea")):
        for diagnosis, rhythm in {"III degree AV": "complete block", "Atrial flutter": "flutter"}.items():
            if diagnosis in header.read_text():
                records.append((ecgcore.read_recordings(header)[0], "LUDB", rhythm))
    flags = defaultdict(list)
    for recording, corpus, rhythm in records:
        if rhythm:
            lead_ii = ecgcore.measure_intervals(recording.signal[1], recording.fs)
            flags[f"{rhythm}, {corpus}"].append(np.isfinite([_measure_recording(recording).pr_ms, lead_ii.pr_ms]))
    return {
        f"PR reported in {name}": f"{_format_fraction(np.array(rows)[:, 0])}; lead II {np.array(rows)[:, 1].mean():.1%}"
        for name, rows in sorted(flags.items())
    }


def count_ventricular_matches(header: Path) -> tuple[int, int, int]:
    """Return the true positive, false positive and false negative ventricular beats of a record.

    As in ANSI/AAMI EC57, fusion and unclassifiable beats count for nothing, and missed or false detections count.
    """
    recording = ecgcore.read_recordings(header)[0]
    samples, symbols = references.read_beat_symbols(header, recording.signal.shape[1])
    intervals = _measure_recording(recording)
    peaks = intervals.r_peaks[intervals.beat_types == BeatType.VENTRICULAR]
    nearest = np.searchsorted((samples[1:] + samples[:-1]) / 2, peaks)
    is_matched = np.abs(samples[nearest] - peaks) <= _MATCH_TOLERANCE_S * recording.fs
    is_ventricular = np.isin(symbols, ["V", "E"])
    true_count = len(np.unique(nearest[is_matched & is_ventricular[nearest]]))
    ignored_count = np.count_nonzero(is_matched & np.isin(symbols[nearest], ["F", "Q"]))
    return true_count, len(peaks) - true_count - ignored_count, is_ventricular.sum() - true_count


def measure_ventricular_beat_accuracy() -> dict[str, str]:
    """Measure the sensitivity, precision and F1 score for ventricular beats."""
    corpora = {
        "MIT-BIH": _list_mitdb_test_headers(),
        "cpsc2021": sorted((get_data_directory() / "cpsc2021").glob("*.hea")),
    }
    results = {}
    for corpus, headers in corpora.items():
        true, false, missed = np.sum([count_ventricular_matches(header) for header in headers], 0)
        results[f"{corpus}, {len(headers)} records, {true + missed:,} ventricular beats"] = (
            f"F1 {format_floor(2 * true / (2 * true + false + missed), '.3f')}, "
            f"sensitivity {format_floor(true / (true + missed), '.3f')}, "
            f"precision {format_floor(true / (true + false), '.3f')}"
        )
    return results


def iter_annotated_windows(headers: Iterable[Path], *, is_fibrillation: bool) -> Iterator[tuple[FloatArray, float]]:
    """Yield the 10 s windows that are wholly inside, or wholly outside, ventricular flutter or fibrillation."""
    for header in headers:
        recording = ecgcore.read_recordings(header)[0]
        mask = references.read_fibrillation_mask(header, recording.signal.shape[1])
        for window in split_into_windows(len(mask), recording.fs):
            if (mask[window] == is_fibrillation).all():
                yield recording.signal[:, window], recording.fs


def _iter_noise_windows() -> Iterator[tuple[FloatArray, float]]:
    fs = 360
    for kind in ("em", "ma", "bw"):
        for lead in references.load_recorded_noise(kind, training=False):
            yield from ((lead[window], fs) for window in split_into_windows(len(lead), fs))


def _iter_noisy_handheld_records() -> Iterator[tuple[FloatArray, float]]:
    corpus = open_corpus("af-classification")
    for index in range(1, len(corpus.records), 2):
        if corpus.labels[index] == corpus.classes.index("Noisy"):
            recording = corpus.read(index)
            yield recording.signal[:, : round(WINDOW_S * recording.fs)], recording.fs


def measure_fibrillation_accuracy() -> dict[str, str]:
    """Measure how often ventricular flutter or fibrillation is named, in 10 s windows with and without it."""
    cudb = references.list_headers("cudb", training=False)
    episodes = list(iter_annotated_windows(cudb, is_fibrillation=True))
    cinc2011 = (ecgcore.read_recordings(header)[0] for header in references.list_headers("cinc2011", training=False))
    groups = {
        "CUDB, flutter or fibrillation": episodes,
        "CUDB, other rhythms": iter_annotated_windows(cudb, is_fibrillation=False),
        "MIT-BIH": iter_annotated_windows(_list_mitdb_test_headers(), is_fibrillation=False),
        "PTB-XL": (
            (recording.signal, recording.fs) for recording, _ in references.iter_ptbxl_records(PTBXL_TEST_FOLDS)
        ),
        "CinC 2011": ((recording.signal, recording.fs) for recording in cinc2011),
        "CinC 2017, noisy records": _iter_noisy_handheld_records(),
        "recorded noise": _iter_noise_windows(),
    }
    results = {
        f"named in {name}": _format_fraction(ecgcore.assess_quality(*window).may_be_fibrillation for window in windows)
        for name, windows in groups.items()
    }
    has_intervals = (bool(ecgcore.measure_intervals(*window).offsets_ms) for window in episodes)
    return results | {"intervals reported in CUDB, flutter or fibrillation": _format_fraction(has_intervals)}


def swap_electrodes(recording: Recording, reversal: str | None) -> FloatArray:
    """Return the 12 standard leads as they would be recorded with the electrodes `reversal` swapped."""
    leads = build_reversal_matrix(reversal) @ select_leads(recording.signal, recording.lead_names, INDEPENDENT_LEADS)
    return select_leads(leads, INDEPENDENT_LEADS, STANDARD_LEADS)


def measure_reversal_accuracy() -> dict[str, str]:
    """Measure how often a simulated swap is named in sinus rhythm, and how often any unchanged ECG is flagged."""
    ptbxl = list(references.iter_ptbxl_records(PTBXL_TEST_FOLDS))
    sinus = [recording for recording, statements in ptbxl if "SR" in statements]
    unchanged = {"PTB-XL": [item for item, _ in ptbxl], "Chapman": [item for item, _ in _iter_chapman_test_records()]}

    def find_reversal(recording: Recording, reversal: str | None) -> str | None:
        return ecgcore.assess_quality(swap_electrodes(recording, reversal), recording.fs).electrode_reversal

    results = {
        f"flagged in unchanged {corpus}": _format_fraction(find_reversal(item, None) is not None for item in recordings)
        for corpus, recordings in unchanged.items()
    }
    for name in LIMB_REVERSALS:
        results[f"{name} named"] = _format_fraction(find_reversal(recording, name) == name for recording in sinus)
    swaps = zip(sinus, np.resize(_ADJACENT_CHEST_REVERSALS, len(sinus)), strict=True)
    return results | {
        "adjacent chest leads named": _format_fraction(find_reversal(item, name) == name for item, name in swaps)
    }
