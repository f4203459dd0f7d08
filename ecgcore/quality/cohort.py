"""The measurements of any number of recordings: a row for each ECG, and a row for each beat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

import pandas as pd

from ecgcore.core.errors import InputError, format_item_list, warn_measurement
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike, to_path
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import RecordingSource
from ecgcore.quality.batch import format_fibrillation_count, open_sources
from ecgcore.quality.batch_runner import FILE_COLUMNS, BatchResult, BatchTask, BeatWriter, Row, run_batch
from ecgcore.quality.measurements import CART_COLUMNS, RecordingMeasurements, measure_recording
from ecgcore.signal.beat_table import build_beat_table

type Paths = PathLike | Sequence[PathLike]

SUMMARY_MEASUREMENTS = ("heart_rate", "pr_ms", "qrs_ms", "qt_ms", "qtc_ms", "axis_deg")
SUMMARY_COLUMNS = ("record", *SUMMARY_MEASUREMENTS, "missing_reasons", "acceptable", "reasons")


@dataclass(frozen=True, eq=False)
class Cohort(BatchResult):
    """The measurements of a set of recordings. `measure_recordings` describes `table`."""

    @property
    def headline(self) -> str:
        """The numbers of ECGs, of those with intervals and of acceptable ones, in words."""
        table = self.table
        counts = f"{table['qrs_ms'].count():,} with intervals, {table['acceptable'].sum():,} acceptable"
        return f"{len(table):,} ECG(s): {counts}{format_fibrillation_count(table)}"

    def select_rows(self, query: str) -> pd.DataFrame:
        """Return the rows whose name or reasons contain `query`, in any letter case."""
        texts = self.table["record"] + " " + self.table["reasons"] + " " + self.table["missing_reasons"]
        return self.table[texts.str.contains(query, case=False, regex=False)]


def _summarize_ecg(recording: Recording) -> tuple[Row, None]:
    return measure_recording(recording).to_row(), None


def _summarize_ecg_and_beats(recording: Recording) -> tuple[Row, pd.DataFrame]:
    measurements = measure_recording(recording)
    return measurements.to_row(), build_beat_table(measurements.quality.analysis)


_ECG_TASK = BatchTask("Measuring ECGs", "record", _summarize_ecg)
_BEAT_TASK = BatchTask("Measuring ECGs and beats", "record", _summarize_ecg_and_beats)


def _order_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Group the columns that only some files have, which concatenation appends in the order of their appearance."""
    cart_columns = [name for name in CART_COLUMNS.values() if name in table]
    amplitude_columns = [name for name in table.columns if name.endswith("_mv")]
    last_columns = [*cart_columns, *amplitude_columns, "leads", *(name for name in FILE_COLUMNS if name in table)]
    return table[[*table.columns.drop(last_columns), *last_columns]]


def build_single_row_table(name: str, measurements: RecordingMeasurements) -> pd.DataFrame:
    """Return the row of the recording `name` in the table of ECGs, without the columns that describe its file."""
    return _order_columns(pd.DataFrame([{"record": name} | measurements.to_row()]))


def measure_cohort(
    items: Sequence[RecordingSource | Recording],
    progress: Progress = ignore_progress,
    scheduler: str | None = None,
    problems: Sequence[str] = (),
    write_beats: BeatWriter | None = None,
) -> Cohort:
    """Measure every recording of `items`, as `run_batch` does. Only `write_beats` needs each beat delineated."""
    result = run_batch(_BEAT_TASK if write_beats else _ECG_TASK, items, progress, scheduler, problems, write_beats)
    return Cohort(**vars(replace(result, table=_order_columns(result.table))))


def measure_cohort_beats(
    items: Sequence[RecordingSource | Recording], progress: Progress = ignore_progress
) -> pd.DataFrame:
    """Return the table of beats of every recording of `items`."""
    beat_tables: list[pd.DataFrame] = []
    measure_cohort(items, progress, write_beats=beat_tables.append)
    return pd.concat(beat_tables, ignore_index=True)


@overload
def measure_recordings(path: Paths, *, beats: Literal[False] = False, **options: Any) -> pd.DataFrame: ...


@overload
def measure_recordings(path: Paths, *, beats: Literal[True], **options: Any) -> tuple[pd.DataFrame, pd.DataFrame]: ...


def measure_recordings(
    path: Paths,
    *,
    beats: bool = False,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    **read_options: Any,
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """Measure every ECG in files, directories or zip archives.

    The files are read in chunks, which run in parallel and are cached, so an interrupted call resumes. They may differ
    in their leads, sampling rates and lengths.

    Parameters
    ----------
    path : path-like or sequence of path-like
        A file, a directory, a zip archive or a WFDB record name, or several.
    beats : bool, default False
        Whether to also delineate each beat, and return the pair ``(ecgs, beats)``.
    scheduler : str, optional
        Address of a Dask scheduler whose workers can read the same paths.
    progress : callable, optional
        Called with the completed fraction and a message.
    **read_options
        The options of `read_recordings`, such as ``fs``, ``units`` and ``lead_names``.

    Returns
    -------
    ecgs : DataFrame
        A row for each ECG: its name as ``record``; the values of `measure_intervals`; ``n_beats`` and the count of
        each beat type; ``sdnn_ms``, ``rmssd_ms`` and ``pnn50`` of the normal-to-normal intervals; ``acceptable``,
        ``score``, ``reasons`` and ``electrode_reversal`` of `assess_quality`; the cart's own values as ``cart_*``, if
        a file has them; and each lead's P, Q, R, S and T amplitudes and ST level at J + 60 ms, as in ``r_V5_mv``. A
        value that cannot be measured is NaN, and ``missing_reasons`` says why. ``attrs["problems"]`` lists the files
        that cannot be read, and ``attrs["notes"]`` those that are not recordings.
    beats : DataFrame
        Only with ``beats=True``. A row for each beat: ``record``, the ``sample`` and ``time_s`` of its R peak, its
        ``type``, ``rr_ms``, ``p_ms``, ``pr_ms``, ``qrs_ms``, ``qt_ms``, and the time of each wave boundary in seconds.

    Raises
    ------
    InputError
        If no file can be read, or an option is invalid.

    Warns
    -----
    MeasurementWarning
        If some files cannot be read.

    Examples
    --------
    >>> np.save("ecgs.npy", sample(n=2, family="simulator", cond={"heart_rate": [60, 90]}, seed=0))
    >>> ecgs = measure_recordings("ecgs.npy", fs=500)
    >>> ecgs["record"].tolist(), ecgs["heart_rate"].round(-1).tolist()
    (['ecgs:0', 'ecgs:1'], [60.0, 90.0])
    >>> ecgs, beats = measure_recordings("ecgs.npy", fs=500, beats=True)
    >>> list(beats.columns[:5])
    ['record', 'sample', 'time_s', 'type', 'rr_ms']
    """
    items = path if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    paths = [to_path(item, "path") for item in items]
    if not paths:
        raise InputError("path must name at least one file or directory; got an empty sequence.")
    beat_tables: list[pd.DataFrame] = []
    with open_sources(paths, ReadOptions(**read_options)) as (sources, problems):
        cohort = measure_cohort(sources, progress, scheduler, problems, beat_tables.append if beats else None)
    if cohort.problems:
        problem_text = format_item_list([problem.removesuffix(".") for problem in cohort.problems])
        warn_measurement(f"{len(cohort.problems):,} file(s) cannot be read; see attrs['problems']: {problem_text}.")
    cohort.table.attrs = {"problems": cohort.problems, "notes": cohort.notes}
    return (cohort.table, pd.concat(beat_tables, ignore_index=True)) if beats else cohort.table
