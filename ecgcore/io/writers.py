"""Writing ECGs to files. Every format marks a generated ECG as synthetic."""

import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError
from ecgcore.core.recording import SYNTHETIC_COMMENT, Recording
from ecgcore.core.scratch import ScratchDirectory
from ecgcore.io.table_export import to_csv

# WFDB format 16 holds ±32,767. The gain is a power of ten that keeps the peak below that, at 0.1 µV or coarser.
_MAX_DIGITAL_VALUE = 32_000
_MAX_ADC_GAIN = 10_000
# The peak of a stream is not known in advance. This gain holds ±32 mV in steps of 1 µV.
_STREAM_ADC_GAIN = 1000
_RHYTHM_CHANGE_SYMBOL = "+"


def format_recording_csv(recording: Recording) -> str:
    """Format a recording as CSV with a time column, and the unit in each lead's header."""
    columns = [f"{lead} [{recording.units}]" for lead in recording.lead_names]
    frame = pd.DataFrame(recording.signal.T.astype(float).round(6), columns=columns)
    frame.insert(0, "time [s]", (np.arange(len(frame)) / recording.fs).round(7))
    comment = f"# {SYNTHETIC_COMMENT}\n" if recording.synthetic else ""
    return comment + to_csv(frame)


def write_sample_csv(recording: Recording, path: Path) -> None:
    """Write a generated ECG as CSV: a comment that marks it as synthetic, the lead names, and a row per sample."""
    header = f"# {SYNTHETIC_COMMENT}\n" + to_csv(pd.DataFrame(columns=list(recording.lead_names))).strip()
    np.savetxt(path, recording.signal.T, "%.6f", ",", header=header, comments="", encoding="utf-8")


def write_wfdb(recording: Recording, stem: Path) -> None:
    """Write a recording as ``stem.hea`` and ``stem.dat``, in WFDB format 16. NaN becomes a gap."""
    import wfdb

    if np.isinf(recording.signal).any():
        raise InputError(f"{recording.name} contains an infinite value, which WFDB cannot store.")
    peak = np.abs(np.nan_to_num(recording.signal)).max(initial=1e-3)
    gain = float(min(10.0 ** np.floor(np.log10(_MAX_DIGITAL_VALUE / peak)), _MAX_ADC_GAIN))
    lead_count = len(recording.lead_names)
    wfdb.write_signals(
        stem,
        recording.signal.T.astype(float),
        fs=recording.fs,
        kind="physical",
        formats="16",
        channel_names=[name.encode("ascii", "replace").decode() for name in recording.lead_names],
        units=[recording.units] * lead_count,
        adc_gain=[gain] * lead_count,
        baseline=[0] * lead_count,
        comments=[SYNTHETIC_COMMENT] if recording.synthetic else [],
    )


def write_wfdb_blocks(blocks: Iterable[FloatArray], stem: Path, fs: float, lead_names: Sequence[str]) -> None:
    """Write a generated ECG as one WFDB record, from consecutive `blocks` of shape (n_leads, n_samples) in mV.

    The wfdb library writes a single-segment record only from an array in memory.
    """
    signal_path = stem.with_suffix(".dat")
    sums = np.zeros(len(lead_names), np.int64)
    frame_count = 0
    with signal_path.open("wb") as file:
        for block in blocks:
            values = np.rint(block.T * _STREAM_ADC_GAIN)
            if not (np.abs(values) <= _MAX_DIGITAL_VALUE).all():
                limit_mv = _MAX_DIGITAL_VALUE / _STREAM_ADC_GAIN
                raise InputError(f"{stem.name} exceeds the WFDB range of ±{limit_mv:g} mV. Use the npy format.")
            frames = np.ascontiguousarray(values, "<i2")
            file.write(frames.data)
            sums += frames.sum(0, np.int64)
            frame_count += len(frames)
    first_frame = np.fromfile(signal_path, "<i2", len(lead_names))
    lines = [f"{stem.name} {len(lead_names)} {fs:.12g} {frame_count}"]
    for lead, first_value, checksum in zip(lead_names, first_frame, sums.astype(np.int16), strict=True):
        lines.append(f"{signal_path.name} 16 {_STREAM_ADC_GAIN}(0)/mV 16 0 {first_value} {checksum} 0 {lead}")
    stem.with_suffix(".hea").write_text("\n".join([*lines, f"# {SYNTHETIC_COMMENT}", ""]), "ascii")


def write_wfdb_annotations(
    stem: Path, fs: float, beats: pd.DataFrame, rhythm_notes: Mapping[int, str] | None = None
) -> None:
    """Write ``stem.atr``: the ``sample`` and ``type`` of `beats`, and a rhythm change at each key of `rhythm_notes`."""
    import wfdb

    rhythm_notes = rhythm_notes or {}
    samples = np.array([*rhythm_notes, *beats["sample"]], np.int64)
    symbols = np.array([_RHYTHM_CHANGE_SYMBOL] * len(rhythm_notes) + beats["type"].tolist(), str)
    notes = np.array([*rhythm_notes.values()] + [""] * len(beats), str)
    order = samples.argsort(kind="stable")
    annotation = wfdb.Annotation(
        stem.name, "atr", samples[order], symbols[order].tolist(), aux_note=notes[order].tolist(), fs=fs
    )
    wfdb.write_annotations(stem.with_suffix(".atr"), annotation)


def create_zip_archive(directory: Path) -> bytes:
    """Return a zip archive of the visible files in `directory`."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted(directory.glob("[!.]*")):
            archive.write(path, path.name)
    return content.getvalue()


def build_wfdb_zip(recording: Recording) -> bytes:
    """Return a zip archive of a recording's WFDB files."""
    with ScratchDirectory() as directory:
        write_wfdb(recording, directory / ("synthetic_ecg" if recording.synthetic else "ecg"))
        return create_zip_archive(directory)
