"""Writing recordings of up to 24 hours in bounded memory."""

import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError, check_choice
from ecgcore.core.leads import INDEPENDENT_LEADS, select_leads
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.storage import PathLike, write_file
from ecgcore.generation.annotations import Patient
from ecgcore.generation.base import Generator
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.ground_truth import (
    BEAT_FILENAME,
    EPISODE_FILENAME,
    LABEL_FILENAME,
    append_beat_rows,
    build_label_row,
    get_label_codes,
)
from ecgcore.generation.output_directory import SampleFiles
from ecgcore.generation.recording_stream import RecordingBlock, RecordingStream
from ecgcore.generation.registry import load_model
from ecgcore.generation.sampling_plan import DEFAULT_FS, create_sampling_plan
from ecgcore.generation.schedule import (
    Episode,
    ScheduleSource,
    build_episodes,
    get_rhythm_note,
    parse_duration,
    read_schedule,
)
from ecgcore.io.table_export import to_csv
from ecgcore.io.writers import write_wfdb_annotations

_BYTES_PER_SAMPLE = {"wfdb": 2, "npy": 4}


@dataclass(eq=False)
class _RecordWriter:
    """Writes the signal and the beats of recording `index`, and collects its episodes."""

    files: SampleFiles
    index: int
    directory: Path
    progress: Progress
    episode_rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    _beat_tables: list[pd.DataFrame] = field(default_factory=list)
    _rhythm_notes: dict[int, str] = field(default_factory=dict)

    def _add_episode(self, block: RecordingBlock) -> None:
        label_row = build_label_row(block.conditions)
        self.episode_rows[block.episode_index] = {
            "record": self.files.get_record_id(self.index),
            "start_s": block.start / self.files.fs,
            "stop_s": math.nan,
            "label": label_row["label"],
            "heart_rate": round(label_row["heart_rate"], 1),
            "noise_level": label_row["noise_level"],
        }
        note = get_rhythm_note(block.conditions)
        if note and note != next(reversed(self._rhythm_notes.values()), None):
            self._rhythm_notes[block.start] = note

    def _iter_signals(self, blocks: Iterable[RecordingBlock]) -> Iterator[FloatArray]:
        """Yield the signal of each block, and record its ground truth."""
        for block in blocks:
            if block.episode_index not in self.episode_rows:
                self._add_episode(block)
            stop = block.start + block.signal.shape[1]
            self.episode_rows[block.episode_index]["stop_s"] = stop / self.files.fs
            append_beat_rows(self.directory / BEAT_FILENAME, {self.files.get_record_id(self.index): block.beats})
            self._beat_tables.append(block.beats[["sample", "type"]].copy())
            yield select_leads(block.signal, INDEPENDENT_LEADS, self.files.lead_names)
            self.progress(stop / self.files.shape[2], "Generating")

    def write(self, blocks: Iterable[RecordingBlock]) -> None:
        """Write the recording that consists of `blocks`."""
        self.files.write_blocks(self._iter_signals(blocks), self.index, self.directory)
        if self.files.format == "wfdb":
            stem = self.directory / self.files.get_stem(self.index)
            write_wfdb_annotations(stem, self.files.fs, pd.concat(self._beat_tables), self._rhythm_notes)


def _check_free_space(files: SampleFiles, directory: Path) -> None:
    required_bytes = math.prod(files.shape) * _BYTES_PER_SAMPLE[str(files.format)]
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"{files.shape[0]:,} recording(s) need {required_bytes / 2**30:,.1f} GB, "
            f"but {directory} has {free_bytes / 2**30:,.1f} GB free."
        )


def _get_constant_conditions(episodes: list[Episode]) -> GenerationConditions | None:
    """Return the conditions for a recording's row in the label table, or None if its labels change."""
    if len({get_label_codes(episode.conditions) for episode in episodes}) > 1:
        return None
    first = episodes[0].conditions
    if len(episodes) == 1:
        return first
    return replace(first, heart_rate=math.nan, noise_level=math.nan)


def write_long_recordings(
    output_dir: PathLike,
    duration: float | str | None = None,
    schedule: ScheduleSource | None = None,
    *,
    n: int = 1,
    checkpoint: PathLike | Generator | None = None,
    family: str | None = None,
    cond: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    derive_12: bool = True,
    fs: float = DEFAULT_FS,
    format: str = "wfdb",
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **options: Any,
) -> Path:
    """Generate recordings of up to 24 hours, and stream them to disk with their ground truth.

    Besides the signals and ``samples.json``, it writes ``beats.csv``, with the ``annotations`` of `sample_recordings`;
    ``episodes.csv``, with the start, end, label, heart rate and noise level of each episode; and ``labels.csv`` if no
    recording's labels change. A WFDB record also has an ``.atr`` file with its beats and rhythm changes.

    Parameters
    ----------
    output_dir : path-like
        As in `write_samples`.
    duration : float or str, optional
        In seconds, or as in ``"30 min"``, ``"24 h"`` or ``"1:30:00"``; from 3 s to 24 hours. A shorter `schedule` is
        repeated. By default, the duration of `schedule`.
    schedule : list of mapping, or path-like, optional
        The episodes in order, or a JSON file or a table of them. Each has a ``duration`` (or ``duration_s``), and any
        of ``rhythm``, ``labels``, ``report``, ``heart_rate`` and ``noise_level``, as in the `cond` of `sample`. Its
        diagnoses can be rhythms, WPW, long QT and ST elevation. An episode starts between the two beats that are
        nearest to its scheduled time.
    n : int, default 1
        The number of recordings, each of another patient.
    checkpoint, family, seed, device, derive_12, fs
        As in `sample`.
    cond : mapping, optional
        As in `sample`. It describes the patient. Its rhythm, by default sinus, and its heart rate apply to the episodes
        that state no rhythm, and its noise level to those that state none.
    format : {"wfdb", "npy"}, default "wfdb"
        A WFDB record for each recording, in steps of 1 µV, or one ``samples.npy``.
    overwrite : bool, default False
        As in `write_samples`.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.
    **options
        The sampler options of `sample`, except ``seq_length``.

    Returns
    -------
    output_dir : Path

    Raises
    ------
    InputError
        If an argument or an episode is invalid, the duration exceeds 24 hours, or the disk lacks the space.

    Examples
    --------
    >>> import pandas as pd
    >>> schedule = [{"duration": "1 min", "heart_rate": 60}, {"duration": 30, "rhythm": "af", "noise_level": 0.2}]
    >>> output_dir = write_long_recordings("holter", "3 min", schedule, fs=100, seed=0)
    >>> pd.read_csv(output_dir / "episodes.csv")["label"].tolist()
    ['SINUS', 'AFIB', 'SINUS', 'AFIB']
    """
    check_choice("The format of a long recording", format, _BYTES_PER_SAMPLE)
    if duration is None and schedule is None:
        raise InputError("A long recording requires duration or schedule.")
    for name in ("seq_length", "obs", "obs_mask"):
        if options.get(name) is not None:
            raise InputError(f"{name} does not apply to a long recording (duration, schedule).")
    duration_s = None if duration is None else parse_duration(duration)
    rows = [{"duration": duration_s}] if schedule is None else read_schedule(schedule)
    plan = create_sampling_plan(
        checkpoint, n, family=family, cond=cond, seed=seed, device=device, derive_12=derive_12, fs=fs, **options
    )
    generator = load_model(checkpoint, family, device)
    if not plan.has_annotations:
        raise InputError(f"The {generator.family} family does not state its beats, which a long recording requires.")
    patients = [
        Patient(*pair)
        for chunk in plan.chunks
        for pair in zip(chunk.parse_conditions(), chunk.create_seeds(), strict=True)
    ]
    episodes_by_conditions = {
        conditions: build_episodes(rows, duration_s, conditions, generator)
        for conditions in dict.fromkeys(patient.conditions for patient in patients)
    }
    schedules = [episodes_by_conditions[patient.conditions] for patient in patients]
    label_conditions = list(filter(None, map(_get_constant_conditions, schedules)))
    has_labels = len(label_conditions) == len(patients)

    sample_count = round(schedules[0][-1].stop_s * plan.fs)
    tables = (BEAT_FILENAME, EPISODE_FILENAME, *([LABEL_FILENAME] if has_labels else []))
    shape = (*plan.shape[:2], sample_count)
    files = SampleFiles(shape, plan.lead_names, float(plan.fs), format, table_filenames=tables)
    inputs = [*plan.inputs, *([schedule] if isinstance(schedule, str | os.PathLike) else [])]
    with files.open_result(output_dir, overwrite=overwrite, inputs=inputs) as result:
        _check_free_space(files, result.destination)
        episode_rows: list[dict[str, Any]] = []
        for index, (patient, episodes) in enumerate(zip(patients, schedules, strict=True)):
            writer = _RecordWriter(
                files, index, result.directory, create_stage_progress(progress, index, len(patients))
            )
            writer.write(RecordingStream(generator, plan.chunks[0].config, patient, episodes))
            episode_rows += writer.episode_rows.values()
        write_file(result.directory / EPISODE_FILENAME, to_csv(pd.DataFrame(episode_rows)))
        if has_labels:
            files.write_labels(label_conditions, result.directory)
        sampler = plan.metadata["sampler"] | {"seq_length": sample_count}
        metadata = plan.metadata | {"sampler": sampler, "schedule": None if schedule is None else rows}
        files.write_descriptor(result.directory, metadata)
    return result.destination
