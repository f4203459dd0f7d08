"""Extraction of a set's measurements and encoder features, one chunk at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, StrArray
from ecgcore.core.cache import get_or_compute_arrays
from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.leads import INDEPENDENT_LEADS, compute_limb_residuals, find_rhythm_lead
from ecgcore.core.numeric import compute_nanmean
from ecgcore.core.parallel import map_chunks
from ecgcore.core.progress import Progress
from ecgcore.core.storage import ASSETS
from ecgcore.datasets.chunks import Chunk, read_chunk
from ecgcore.datasets.harmonization import SignalFormat, SkipReason
from ecgcore.datasets.preparation import InputSpec, extract_windows
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.feature_set import BEAT_POINTS_MS, MEASURES, FeatureSet, Profile, find_independent_leads
from ecgcore.io.label_join import UNMATCHED
from ecgcore.models.devices import get_max_gpu_workers
from ecgcore.signal.features import compute_waveform_features, compute_welch_power
from ecgcore.signal.intervals import measure_intervals
from ecgcore.signal.median_beat import BEAT_TIME_MS
from ecgcore.transfer.embedding import open_encoder

TWELVE_LEAD_ENCODER_PATH = ASSETS / "encoders" / "ptbxl-12-lead.safetensors"
SINGLE_LEAD_ENCODER_PATH = ASSETS / "encoders" / "kanres-ptbxl.safetensors"
# The windows before and after the R peak that the time-reversal test compares. They start outside the QRS complex, and
# end at a fraction of the RR interval, within bounds, to exclude the adjacent beats (empirical).
_WINDOW_START_MS = 90
_WINDOW_END_RR_FRACTION = 0.45
_MIN_WINDOW_END_MS = 120
_MAX_WINDOW_END_MS = 380
# Keeps the logarithm of a flat lead's spectrum finite.
_MIN_POWER = 1e-12
_UNREADABLE_REASON = "cannot be read"


def get_default_encoder_path(signal_format: SignalFormat) -> Path:
    """Return the bundled encoder for the leads of `signal_format`."""
    return TWELVE_LEAD_ENCODER_PATH if set(INDEPENDENT_LEADS) <= set(signal_format.leads) else SINGLE_LEAD_ENCODER_PATH


def prepare_network_input(
    batch: FloatArray, signal_format: SignalFormat, leads: tuple[str, ...], fs: float
) -> FloatArray:
    """Convert each ECG of `batch`, at its full length, for a bundled network that takes `leads` at `fs` Hz."""
    windows, _ = extract_windows(
        batch, signal_format.fs, signal_format.leads, InputSpec(fs, signal_format.seconds, leads)
    )
    return windows[:, 0]


def _resolve_input_spec(
    signal_format: SignalFormat, encoder_path: Path, encoder_rate: float | None
) -> tuple[InputSpec, list[str]]:
    """Check `signal_format` against the encoder, and return the encoder's input with notes on the conversion."""
    encoder = open_encoder(encoder_path)
    spec = encoder.build_input_spec(encoder.resolve_sampling_rate(encoder_rate, "encoder_rate"), signal_format.seconds)
    if encoder_path in (TWELVE_LEAD_ENCODER_PATH, SINGLE_LEAD_ENCODER_PATH):
        # These encoders pool over time, and the comparison of two z-scored sets has its own note.
        return InputSpec(spec.fs, signal_format.seconds, spec.leads), []
    if encoder.needs_millivolts and signal_format.units != "mV":
        raise MissingOptionError(
            "The encoder requires mV, but a set has no unit or is normalized. "
            "Pass units (--units), or omit encoder (--encoder).",
            "units",
        )
    zero_ecg = np.zeros((len(signal_format.leads), signal_format.sample_count))
    _, notes = extract_windows(zero_ecg, signal_format.fs, signal_format.leads, spec)
    return spec, [f"Encoder input: {note}" for note in notes]


def _is_time_reversed(median_beat: FloatArray, heart_rate: float) -> bool:
    """Return whether the variance before the QRS complex exceeds that after it, where the T wave is expected."""
    end_ms = max(min(_MAX_WINDOW_END_MS, _WINDOW_END_RR_FRACTION * 60_000 / heart_rate), _MIN_WINDOW_END_MS)
    is_in_window = (np.abs(BEAT_TIME_MS) > _WINDOW_START_MS) & (np.abs(BEAT_TIME_MS) < end_ms)
    before = median_beat[:, is_in_window & (BEAT_TIME_MS < 0)]
    after = median_beat[:, is_in_window & (BEAT_TIME_MS > 0)]
    return bool(before.var(1).sum() > after.var(1).sum())


def _measure_batch(batch: FloatArray, fs: float, lead_names: Sequence[str]) -> dict[str, FloatArray]:
    """Return the fields of `Profile` that need neither the encoder nor the unscaled leads."""
    lead_indices = find_independent_leads(lead_names)
    independent_names = [lead_names[index] for index in lead_indices]
    point_indices = np.searchsorted(BEAT_TIME_MS, BEAT_POINTS_MS)
    measures = np.full((len(batch), len(MEASURES)), np.nan)
    beats = np.zeros((len(batch), len(lead_indices), len(point_indices)))
    is_reversed = np.zeros(len(batch))
    for row, ecg in enumerate(batch[:, lead_indices]):
        intervals = measure_intervals(ecg, fs, independent_names)
        measures[row] = [getattr(intervals, name) for name in MEASURES]
        if (median_beat := intervals.median_beat) is not None:
            beats[row] = median_beat[:, point_indices] - np.median(median_beat, axis=1, keepdims=True)
            is_reversed[row] = _is_time_reversed(median_beat, intervals.heart_rate)
    _, power = compute_welch_power(batch[:, find_rhythm_lead(lead_names)], fs)
    arrays = {
        "waveform": compute_waveform_features(batch, fs),
        "measures": measures,
        "beats": beats,
        "reversed": is_reversed,
        "log_spectrum": np.log10(power + _MIN_POWER),
    }
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def _extract_chunk(
    signal_format: SignalFormat, encoder_path: Path, spec: InputSpec, is_generated: bool, chunk: Chunk
) -> tuple[dict[str, FloatArray], list[str], Counter[str]]:
    """Return the `Profile` fields and the names of a chunk's usable ECGs, and the skipped count by reason."""
    recordings = read_chunk(chunk)
    encoder = open_encoder(encoder_path)
    candidates = [item for item in recordings if not is_generated or np.isfinite(item.signal).all()]
    batch, names, skip_counts = signal_format.fit(candidates)
    skip_counts[SkipReason.NOT_FINITE] += len(recordings) - len(candidates)
    skip_counts[_UNREADABLE_REASON] += len(recordings.problems)
    if not names:
        return {}, names, skip_counts

    def compute_arrays() -> dict[str, FloatArray]:
        scaled = signal_format.apply_scaling(batch)
        # Einthoven's law applies to the leads before they are scaled.
        residuals = np.reshape(list(compute_limb_residuals(batch, signal_format.leads).values()), (-1, len(batch)))
        windows, _ = extract_windows(scaled, signal_format.fs, signal_format.leads, spec)
        features = encoder(windows.reshape(-1, *windows.shape[2:])).reshape(*windows.shape[:2], -1)
        return _measure_batch(scaled, signal_format.fs, signal_format.leads) | {
            "einthoven": compute_nanmean(residuals, 0),
            "embedding": features.mean(1),
        }

    key = ("profile", batch, signal_format, encoder.content_key, spec)
    return get_or_compute_arrays(key, compute_arrays), names, skip_counts


class NoUsableEcgError(InputError):
    """Every ECG of a set was skipped. `notes` has the reasons."""

    def __init__(self, name: str, skipped_count: int, notes: list[str]) -> None:
        super().__init__(f"{name} has no usable ECG. {' '.join(notes)}")
        self.skipped_count = skipped_count
        self.notes = notes


def _read_labels(ecgs: RecordingSet, names: list[str]) -> tuple[pd.DataFrame | None, StrArray | None]:
    """Return the class indicators and the subject of each of `names`, or None without a label table."""
    if ecgs.table is None:
        return None, None
    indicators, _ = ecgs.get_labels(names)
    rows = ecgs.find_label_rows(names)
    subject_column = "subject" if "subject" in ecgs.table.rows else "record"
    return indicators, np.where(rows == UNMATCHED, names, ecgs.table.rows[subject_column].to_numpy(str)[rows])


def extract_feature_set(
    ecgs: RecordingSet,
    signal_format: SignalFormat,
    encoder_path: Path,
    progress: Progress,
    scheduler: str | None = None,
    encoder_rate: float | None = None,
    *,
    is_generated: bool = False,
) -> FeatureSet:
    """Measure and embed every usable ECG of a set.

    `encoder_rate` is for an encoder that records no sampling rate. With `is_generated`, a NaN makes an ECG unusable
    even outside the compared leads and duration.
    """
    spec, encoder_notes = _resolve_input_spec(signal_format, encoder_path, encoder_rate)
    extract_chunk = partial(_extract_chunk, signal_format, encoder_path, spec, is_generated)
    results = map_chunks(
        extract_chunk, ecgs.chunks, f"Measuring {ecgs.name}", progress, scheduler, get_max_gpu_workers()
    )
    chunk_arrays, chunk_names, skip_counts = zip(*results, strict=True)
    names = [name for names_in_chunk in chunk_names for name in names_in_chunk]
    counts = sum(skip_counts, Counter[str]())
    # An unreadable file is one problem, but can hold many ECGs.
    counts[_UNREADABLE_REASON] += max(len(ecgs.entries) - len(names) - counts.total(), 0)
    notes = [f"{ecgs.name}: skipped {count:,} ECG(s) that {reason}." for reason, count in counts.items() if count]
    nonempty_arrays = [arrays for arrays in chunk_arrays if arrays]
    if not nonempty_arrays:
        raise NoUsableEcgError(ecgs.name, counts.total(), notes)
    # Popping each key frees its chunks before the next is concatenated.
    fields = {key: np.concatenate([arrays.pop(key) for arrays in nonempty_arrays]) for key in list(nonempty_arrays[0])}
    indicators, subjects = _read_labels(ecgs, names)
    return FeatureSet(
        ecgs.name,
        Profile(**fields),
        names,
        notes + encoder_notes,
        ecgs,
        ecgs.costs,
        counts.total(),
        indicators,
        subjects,
    )
