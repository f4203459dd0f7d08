"""A table with a row for each of any number of recordings, computed in chunks that are cached and run in parallel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.cache import get_or_compute_arrays
from ecgcore.core.decisions import Decision, merge_decisions
from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest
from ecgcore.core.parallel import map_chunks
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording, Recordings
from ecgcore.datasets.chunks import Chunk, read_chunk, split_into_chunks
from ecgcore.io.recordings import RecordingSource, RecordingSources
from ecgcore.signal.waveforms import check_amplitude_limit

type Row = dict[str, object]
type BeatWriter = Callable[[pd.DataFrame], object]

FILE_COLUMNS = ("fs", "n_leads", "duration_s", "units", "notes", "digest")
_MAX_PROBLEMS_IN_ERROR = 3


@dataclass(frozen=True)
class BatchTask:
    """What to compute for each recording.

    Attributes
    ----------
    description : str
        The progress message. It is part of the cache key, so it must differ between tasks.
    name_column : str
        The column of the recordings' names.
    summarize : callable
        Returns a recording's row, and its table of beats or None. It must be picklable.
    """

    description: str
    name_column: str
    summarize: Callable[[Recording], tuple[Row, pd.DataFrame | None]]


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The result of `run_batch`.

    Attributes
    ----------
    table : DataFrame
        A row for each recording: its name, the task's columns and `FILE_COLUMNS`.
    problems : list of str
        A message for each file that cannot be read.
    notes : list of str
        The files that were skipped, with the reasons.
    decisions : tuple of Decision
        How the files were read.
    """

    table: pd.DataFrame
    problems: list[str]
    notes: list[str]
    decisions: tuple[Decision, ...]

    def append_problems(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows`, followed by a row for each unreadable file that has only a message in ``problem``."""
        if not self.problems:
            return rows
        # The nullable type keeps integers from becoming floats beside the empty cells.
        rows = rows.astype(dict.fromkeys(rows.select_dtypes("integer"), "Int64"))
        return pd.concat([rows, pd.DataFrame({"problem": self.problems})], ignore_index=True)


def _encode_table(table: pd.DataFrame, prefix: str) -> dict[str, Array]:
    """Convert `table` to arrays that need no pickle. The keys are numbered, since a column name can be users' text."""
    arrays = {f"{prefix}_columns": table.columns.to_numpy(str)}
    for index, (_, column) in enumerate(table.items()):
        if pd.api.types.is_numeric_dtype(column):
            arrays[f"{prefix}_{index}"] = column.to_numpy()
        else:
            codes, categories = pd.factorize(column)
            arrays[f"{prefix}_{index}"] = codes
            arrays[f"{prefix}_{index}_categories"] = np.array(list(categories), str)
    return arrays


def _decode_table(arrays: dict[str, Array], prefix: str) -> pd.DataFrame:
    columns = {}
    for index, name in enumerate(arrays[f"{prefix}_columns"].tolist()):
        columns[name] = arrays[f"{prefix}_{index}"]
        if (categories := arrays.get(f"{prefix}_{index}_categories")) is not None:
            columns[name] = pd.array(categories, "str").take(columns[name], allow_fill=True)
    return pd.DataFrame(columns)


def _summarize_recordings(task: BatchTask, recordings: Iterable[Recording]) -> dict[str, Array]:
    rows, beat_tables = zip(*map(task.summarize, recordings), strict=True)
    arrays = _encode_table(pd.DataFrame(rows), "rows")
    if beat_tables[0] is not None:
        arrays["beat_counts"] = np.array([len(table) for table in beat_tables])
        arrays |= _encode_table(pd.concat(beat_tables), "beats")
    return arrays


def _read_measurable_recordings(chunk: Chunk) -> Recordings:
    recordings = read_chunk(chunk)
    measurable = Recordings(problems=recordings.problems)
    for recording in recordings:
        try:
            check_amplitude_limit(recording.signal)
        except InputError as error:
            measurable.problems.append(f"{recording.name} cannot be measured. {error}")
        else:
            measurable.append(recording)
    return measurable


def _process_chunk(task: BatchTask, chunk: Chunk) -> tuple[BatchResult, pd.DataFrame | None]:
    recordings = _read_measurable_recordings(chunk)
    if not recordings:
        return BatchResult(pd.DataFrame(), recordings.problems, [], ()), None

    # Each chunk is cached by its content, which is also how a killed job resumes.
    digests = [compute_digest(recording.signal, recording.fs, recording.lead_names) for recording in recordings]
    metadata = [(recording.units, dict(recording.cart_measurements)) for recording in recordings]
    arrays = get_or_compute_arrays(
        (task.description, digests, metadata), lambda: _summarize_recordings(task, recordings)
    )
    names = pd.Series([recording.name for recording in recordings], name=task.name_column)
    file_rows = [
        (
            recording.fs,
            len(recording.lead_names),
            recording.duration_s,
            recording.units,
            " ".join(recording.notes),
            digest,
        )
        for recording, digest in zip(recordings, digests, strict=True)
    ]
    table = pd.concat([names, _decode_table(arrays, "rows"), pd.DataFrame(file_rows, columns=FILE_COLUMNS)], axis=1)
    beats = None
    if "beat_counts" in arrays:
        beats = _decode_table(arrays, "beats")
        beats.insert(0, task.name_column, names.repeat(arrays["beat_counts"]).array)
    decisions = dict.fromkeys(decision for recording in recordings for decision in recording.decisions)
    return BatchResult(table, recordings.problems, [], tuple(decisions)), beats


def run_batch(
    task: BatchTask,
    items: Sequence[RecordingSource | Recording],
    progress: Progress = ignore_progress,
    scheduler: str | None = None,
    problems: Sequence[str] = (),
    write_beats: BeatWriter | None = None,
) -> BatchResult:
    """Run `task` on every recording of `items`, and add the files that cannot be read to `problems`.

    `write_beats` receives the beats of each chunk, in order. They are not kept.

    Raises
    ------
    InputError
        If no file can be read.
    """
    results = []
    chunks = split_into_chunks(items)
    for result, beats in map_chunks(partial(_process_chunk, task), chunks, task.description, progress, scheduler):
        results.append(result)
        if write_beats and beats is not None:
            write_beats(beats)
    all_problems = list(dict.fromkeys([*problems, *(problem for result in results for problem in result.problems)]))
    tables = [result.table for result in results if not result.table.empty]
    if not tables:
        raise InputError(" ".join(all_problems[:_MAX_PROBLEMS_IN_ERROR]))
    notes = items.notes if isinstance(items, RecordingSources) else []
    decisions = merge_decisions(decision for result in results for decision in result.decisions)
    return BatchResult(pd.concat(tables, ignore_index=True), all_problems, notes, decisions)
