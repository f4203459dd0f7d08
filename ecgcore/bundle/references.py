"""Reference annotations of public corpora, and their split into training and test records."""

import re
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import wfdb

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray, StrArray
from ecgcore.core.recording import Recording
from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.loading import open_corpus
from ecgcore.io.recordings import read_recordings
from ecgcore.signal.beat_morphology import align_with_template
from ecgcore.signal.r_peaks import find_beats
from ecgcore.signal.waveforms import WAVEFORM_FS

# Records 118 and 119 are excluded, because the noise stress test records derive from them.
MITDB_TRAINING_RECORDS = (
    101, 104, 106, 107, 108, 109, 112, 114, 115, 116, 122, 124, 201, 202, 203, 205, 207, 208, 209, 215, 220, 223, 230,
)  # fmt: skip
CHAPMAN_CART_TABLE = "devices/chapman/cart_measurements.csv"
# Fold 9 is for choosing thresholds, and fold 10 for testing.
PTBXL_TRAINING_FOLDS = range(1, 9)
# In the corpora without an official split, every fourth record is a test record.
_TEST_RECORD_PERIOD = 4
# Leads I, II, V2 and V5 among the independent leads. They suffice to detect the beats.
_DETECTION_LEAD_INDICES = [0, 1, 3, 6]
_MIN_BEAT_COUNT = 4
# The rest of each noise record is for testing.
_NOISE_TRAINING_FRACTION = 0.4
# The WFDB annotation symbols that mark a beat.
_BEAT_SYMBOLS = list("NLRBAaJSVrFejnE/fQ?")
# Parentheses mark a wave's onset and offset. A biphasic T wave has two peaks, and its onset may be unmarked.
_DELINEATED_BEAT = re.compile(r"(?P<p>\(p+\))?(?P<qrs>\([NABQV]\))(?P<t>\(?t+\))?")
# From a QRS complex to the peaks of its P and T waves. Empirical.
_MAX_P_DISTANCE_S = 0.4
_MAX_T_DISTANCE_S = 0.6
# A boundary is absent from a lead unless more than this fraction of the beats have it. Empirical.
_MIN_ANNOTATED_FRACTION = 0.4


def read_beat_symbols(header: Path, sample_count: int) -> tuple[IntArray, StrArray]:
    """Read the sample index and the WFDB symbol of each annotated beat before `sample_count`."""
    annotations = wfdb.read_annotations(header.with_suffix(""), annotator="atr")
    is_beat = np.isin(annotations.symbol, _BEAT_SYMBOLS) & (annotations.sample < sample_count)
    return annotations.sample[is_beat], np.array(annotations.symbol)[is_beat]


def read_annotated_beats(header: Path) -> tuple[Recording, IntArray]:
    """Read a WFDB record and the sample indices of its beat annotations."""
    recording = read_recordings(header)[0]
    beats, _ = read_beat_symbols(header, recording.signal.shape[1])
    return recording, beats


def read_fibrillation_mask(header: Path, sample_count: int) -> BoolArray:
    """Return a mask of the samples that are annotated as ventricular flutter or fibrillation."""
    annotations = wfdb.read_annotations(header.with_suffix(""), annotator="atr")
    mask = np.zeros(sample_count, bool)
    for sample, symbol in zip(annotations.sample, annotations.symbol, strict=True):
        if symbol in ("[", "]"):
            mask[sample:] = symbol == "["
    return mask


def list_headers(corpus: str, *, training: bool) -> list[Path]:
    """List the training or test headers of a corpus that has no official split."""
    headers = sorted((get_data_directory() / corpus).rglob("*.hea"))
    return [header for index, header in enumerate(headers, 1) if (index % _TEST_RECORD_PERIOD != 0) == training]


def iter_ptbxl_records(folds: Container[int]) -> Iterator[tuple[Recording, frozenset[str]]]:
    """Yield each PTB-XL record of `folds` at 100 Hz, with its SCP statements."""
    corpus = open_corpus("ptbxl")
    corpus = corpus.select_records(np.flatnonzero([fold in folds for fold in corpus.records["fold"]]))
    for source, statements in zip(corpus.list_sources(), corpus.records["statements"], strict=True):
        yield source.read()[0], frozenset(statements)


def load_recorded_noise(kind: str, *, training: bool) -> FloatArray:
    """Load ``[2, T]`` at 360 Hz of baseline wander (``bw``), electrode motion (``em``) or muscle noise (``ma``)."""
    noise = read_recordings(get_data_directory() / "nstdb" / f"{kind}.hea")[0].signal
    split_index = int(_NOISE_TRAINING_FRACTION * noise.shape[1])
    return noise[:, :split_index] if training else noise[:, split_index:]


def list_ludb_headers(*, training: bool) -> list[Path]:
    """List LUDB's training or test headers. Every fourth record is a test record."""
    headers = sorted((get_data_directory() / "ludb" / "data").glob("*.hea"))
    return [header for header in headers if (int(header.stem) % 4 != 0) == training]


def read_wave_boundaries(header: Path, annotator: str, fs: float) -> FloatArray:
    """Read the P onset and offset, QRS onset and offset and T offset of each beat, in seconds; NaN if absent.

    `annotator` is a lead's name in LUDB, and ``q1c`` in the QT Database. The result has shape (n_beats, 5).
    """
    annotations = wfdb.read_annotations(header.with_suffix(""), annotator=annotator.lower())
    symbols = "".join(annotations.symbol)
    times_s = annotations.sample / fs
    rows = []
    for match in _DELINEATED_BEAT.finditer(symbols):
        onset_s, offset_s = times_s[[match.start("qrs"), match.end("qrs") - 1]]
        row = [np.nan, np.nan, onset_s, offset_s, np.nan]
        if match["p"] and onset_s - times_s[match.start("p") + 1] < _MAX_P_DISTANCE_S:
            row[:2] = times_s[[match.start("p"), match.end("p") - 1]]
        if match["t"] and times_s[match.end("t") - 2] - offset_s < _MAX_T_DISTANCE_S:
            row[4] = times_s[match.end("t") - 1]
        rows.append(row)
    return np.reshape(rows, (-1, 5))


def compute_median_boundaries(boundaries: FloatArray) -> FloatArray:
    """Return the median of each column, or NaN for a boundary that most rows lack."""
    medians = np.full(boundaries.shape[1], np.nan)
    is_annotated = np.isfinite(boundaries).sum(0) > _MIN_ANNOTATED_FRACTION * len(boundaries)
    medians[is_annotated] = np.nanmedian(boundaries[:, is_annotated], 0)
    return medians


def read_chapman_measurements() -> pd.DataFrame:
    """Read the cart's ``rhythm``, ``heart_rate``, ``qrs_ms`` and ``qt_ms``, indexed by Chapman record."""
    return pd.read_csv(get_data_directory() / CHAPMAN_CART_TABLE, index_col="record")


def find_dominant_peaks(waveform: FloatArray) -> IntArray:
    """Return the aligned peaks of the dominant beats in a waveform of the independent leads; none under four beats."""
    peaks = find_beats(waveform[_DETECTION_LEAD_INDICES], WAVEFORM_FS).peaks
    if len(peaks) < _MIN_BEAT_COUNT:
        return peaks[:0]
    alignment = align_with_template(waveform, peaks)
    return np.asarray(alignment.peaks[alignment.is_dominant])
