"""Writing generated ECGs to an output directory."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import InputError, check_choice, check_range
from ecgcore.core.hashing import compute_digest
from ecgcore.core.leads import validate_lead_names
from ecgcore.core.outputs import StagedResult, open_result
from ecgcore.core.parallel import map_chunks
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import SYNTHETIC_COMMENT, Recording
from ecgcore.core.storage import PathLike, read_json, to_json, to_versioned_json, write_file
from ecgcore.core.validation import to_ecg_batch, validate_sampling_rate
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.ground_truth import (
    BEAT_FILENAME,
    LABEL_FILENAME,
    TABLE_FILENAMES,
    append_beat_rows,
    build_label_row,
    format_label_table,
)
from ecgcore.generation.sampling_plan import MAX_ECG_COUNT, SampledBatch, SamplingChunk, SamplingPlan
from ecgcore.io.writers import write_sample_csv, write_wfdb, write_wfdb_annotations, write_wfdb_blocks

_RESULT_NAME = "samples"
_ARRAY_FILENAME = "samples.npy"
_DESCRIPTOR_FILENAME = "samples.json"
_SAMPLE_BYTES = np.dtype(np.float32).itemsize
_STATE_FILENAME = "progress.json"
_SUFFIXES_PER_ECG: dict[str | None, tuple[str, ...]] = {"npy": (), "csv": (".csv",), "wfdb": (".hea", ".dat"), None: ()}


@dataclass(frozen=True)
class SampleFiles:
    """The files of a set of generated ECGs.

    Attributes
    ----------
    shape : tuple of int
        (n_ecgs, n_leads, n_samples).
    lead_names : tuple of str
    fs : float
        Sampling rate in Hz.
    format : {"npy", "csv", "wfdb"} or None
        None writes no signal files.
    plot_count : int
        The number of ECGs that are also written as HTML.
    units : str
    table_filenames : tuple of str
        The tables of ground truth. With the beat table, each WFDB record also has an annotation file.
    """

    shape: tuple[int, ...]
    lead_names: tuple[str, ...]
    fs: float
    format: str | None
    plot_count: int = 0
    units: str = "mV"
    table_filenames: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("format", self.format, _SUFFIXES_PER_ECG)
        check_range("plot", self.plot_count, 0, MAX_ECG_COUNT, whole=True)

    @classmethod
    def from_plan(cls, plan: SamplingPlan, format: str | None, plot_count: int) -> Self:
        """Describe the files of `plan`, with its ground truth."""
        table_filenames = (LABEL_FILENAME, BEAT_FILENAME) if plan.has_annotations else (LABEL_FILENAME,)
        return cls(plan.shape, plan.lead_names, float(plan.fs), format, plot_count, table_filenames=table_filenames)

    def get_record_id(self, index: int) -> str:
        """Return the ID of an ECG in the tables of ground truth, which is the name that the readers give it."""
        if self.format != "npy":
            return self.get_stem(index)
        stem = Path(_ARRAY_FILENAME).stem
        return f"{stem}:{index}" if self.shape[0] > 1 else stem

    def get_stem(self, index: int) -> str:
        """Return the name, without a suffix, of the files of one ECG."""
        digit_count = max(len(str(self.shape[0])), 2)
        return f"sample_{index + 1:0{digit_count}}"

    def list_signal_filenames(self, ecg_count: int) -> Iterator[str]:
        """Yield the names of the files that hold the first `ecg_count` ECGs."""
        if self.format == "npy":
            yield _ARRAY_FILENAME
        suffixes = _SUFFIXES_PER_ECG[self.format]
        if self.format == "wfdb" and BEAT_FILENAME in self.table_filenames:
            suffixes += (".atr",)
        for suffix in suffixes:
            yield from (self.get_stem(index) + suffix for index in range(ecg_count))
        yield from (f"{self.get_stem(index)}.html" for index in range(min(self.plot_count, ecg_count)))

    def open_result(
        self, output_dir: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] = (), resumable: bool = False
    ) -> AbstractContextManager[StagedResult]:
        """Reserve these files in `output_dir`, as `ecgcore.core.outputs.open_result` does."""
        return open_result(
            output_dir,
            _RESULT_NAME,
            filenames=[_DESCRIPTOR_FILENAME, *self.table_filenames, *self.list_signal_filenames(self.shape[0])],
            overwrite=overwrite,
            inputs=inputs,
            resumable=resumable,
            list_described_files=_list_described_files,
        )

    def write_batch(self, batch: FloatArray, start: int, directory: Path) -> None:
        """Write the ECGs from index `start` on. Writing a batch again is harmless, so a killed job can resume."""
        if self.format == "npy":
            with self._open_array(directory / _ARRAY_FILENAME, start) as file:
                file.write(np.ascontiguousarray(batch, "<f4").data)
        for index, signal in enumerate(batch, start):
            stem = directory / self.get_stem(index)
            recording = Recording(signal, self.fs, self.lead_names, self.units, f"samples[{index}]", synthetic=True)
            if self.format == "wfdb":
                write_wfdb(recording, stem)
            if self.format == "csv":
                write_sample_csv(recording, stem.with_suffix(".csv"))
            if index < self.plot_count:
                from ecgcore.plotting.ecg import plot_ecg

                path = stem.with_suffix(".html")
                plot_ecg(signal, self.fs, self.lead_names, units=self.units, synthetic=True, save_path=path)

    @contextmanager
    def _open_array(self, path: Path, index: int) -> Iterator[BinaryIO]:
        """Open the npy file at the first byte of ECG `index`. Index 0 creates the file."""
        # Not through a memory map, which ends the process with SIGBUS on a full disk.
        with path.open("r+b") if index else path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": self.shape})
            file.seek(index * self.shape[1] * self.shape[2] * _SAMPLE_BYTES, os.SEEK_CUR)
            yield file

    def write_annotated_batch(self, batch: SampledBatch, start: int, directory: Path) -> None:
        """Write the ECGs from index `start` on, and append their beats to the beat table."""
        self.write_batch(batch.signals, start, directory)
        if batch.annotations is None:
            return
        tables = dict(enumerate(batch.annotations, start))
        append_beat_rows(directory / BEAT_FILENAME, {self.get_record_id(index): tables[index] for index in tables})
        if self.format == "wfdb":
            for index, beats in tables.items():
                write_wfdb_annotations(directory / self.get_stem(index), self.fs, beats)

    def write_labels(self, conditions: Iterable[GenerationConditions], directory: Path) -> None:
        """Write the label table, from the conditions of every ECG."""
        rows = list(map(cache(build_label_row), conditions))
        records = [self.get_record_id(index) for index in range(len(rows))]
        write_file(directory / LABEL_FILENAME, format_label_table(records, rows))

    def write_blocks(self, blocks: Iterable[FloatArray], index: int, directory: Path) -> None:
        """Write ECG `index`, as npy or WFDB, from consecutive `blocks` of shape (n_leads, n_block_samples)."""
        if self.format == "wfdb":
            write_wfdb_blocks(blocks, directory / self.get_stem(index), self.fs, self.lead_names)
            return
        sample_count = self.shape[2]
        with self._open_array(directory / _ARRAY_FILENAME, index) as file:
            offset = file.tell()
            for block in blocks:
                for lead_index, values in enumerate(np.ascontiguousarray(block, "<f4")):
                    file.seek(offset + lead_index * sample_count * _SAMPLE_BYTES)
                    file.write(values.data)
                offset += block.shape[1] * _SAMPLE_BYTES

    def has_written(self, ecg_count: int, directory: Path) -> bool:
        """Test whether `directory` still holds the first `ecg_count` ECGs."""
        if not all((directory / name).is_file() for name in self.list_signal_filenames(ecg_count)):
            return False
        signal_bytes = ecg_count * self.shape[1] * self.shape[2] * _SAMPLE_BYTES
        return self.format != "npy" or (directory / _ARRAY_FILENAME).stat().st_size > signal_bytes

    def write_descriptor(self, directory: Path, metadata: Mapping[str, Any]) -> None:
        """Write ``samples.json``, which includes `metadata`."""
        descriptor = {
            "synthetic": True,
            "notice": SYNTHETIC_COMMENT,
            "n": self.shape[0],
            "shape": self.shape,
            "lead_names": self.lead_names,
            "fs": self.fs,
            "units": self.units,
            "format": self.format,
            "tables": self.table_filenames,
            "checkpoint": None,
            "cond": None,
            "seed": None,
        }
        write_file(directory / _DESCRIPTOR_FILENAME, to_versioned_json(descriptor | dict(metadata)))


def _list_described_files(directory: Path) -> list[str]:
    """List the files that the ``samples.json`` in `directory` describes, if ecgcore wrote it."""
    descriptor = read_json(directory / _DESCRIPTOR_FILENAME)
    if descriptor.get("notice") != SYNTHETIC_COMMENT or "format_version" not in descriptor:
        return []
    ecg_count = descriptor.get("n", 0)
    check_range("n", ecg_count, 1, MAX_ECG_COUNT, whole=True)
    tables = tuple(name for name in TABLE_FILENAMES if name in str(descriptor.get("tables")))
    files = SampleFiles((ecg_count,), (), 0, descriptor.get("format"), plot_count=ecg_count, table_filenames=tables)
    return [_DESCRIPTOR_FILENAME, *tables, *files.list_signal_filenames(ecg_count)]


def write_samples(
    samples: ArrayLike,
    output_dir: PathLike,
    lead_names: Sequence[str],
    fs: float,
    format: str | None = "npy",
    *,
    units: str = "mV",
    plot: int = 0,
    overwrite: bool = False,
    **metadata: Any,
) -> Path:
    """Write generated ECGs, marked as synthetic, with a ``samples.json`` that describes them.

    Parameters
    ----------
    samples : array-like of shape (n_ecgs, n_leads, n_samples)
        The ECGs, in `units`.
    output_dir : path-like
        Created if necessary. Files that ecgcore did not write are never replaced or deleted.
    lead_names : sequence of str
        The name of each lead.
    fs : float
        Sampling rate in Hz.
    format : {"npy", "csv", "wfdb"} or None, default "npy"
        ``samples.npy``, a CSV file or a WFDB record for each ECG, or no signal files.
    units : str, default "mV"
        The unit of `samples`; ``"NU"`` if they have none.
    plot : int, default 0
        The number of ECGs to write as interactive HTML too.
    overwrite : bool, default False
        Whether to replace samples that ecgcore wrote to `output_dir` earlier.
    **metadata
        Stored in ``samples.json``, such as ``checkpoint``, ``cond`` and ``seed``.

    Returns
    -------
    output_dir : Path

    Raises
    ------
    InputError
        If an argument is invalid, or the files cannot be written. Earlier samples then stay as they were.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     output_dir = write_samples(np.zeros((2, 1, 500)), directory, ["II"], fs=100, format="csv")
    ...     sorted(path.name for path in output_dir.glob("sample*"))
    ['sample_01.csv', 'sample_02.csv', 'samples.json']
    """
    batch = to_ecg_batch(samples, "samples")
    lead_names = validate_lead_names(lead_names, batch.shape[1])
    files = SampleFiles(batch.shape, lead_names, validate_sampling_rate(fs), format, plot, units)
    try:
        to_json(metadata)
    except TypeError as error:
        raise InputError(f"The keyword arguments must be serializable as JSON: {error}.") from error
    with files.open_result(output_dir, overwrite=overwrite) as result:
        files.write_batch(batch, 0, result.directory)
        files.write_descriptor(result.directory, metadata)
    return result.destination


def _read_state(result: StagedResult) -> dict[str, Any]:
    with suppress(InputError):
        return read_json(result.state_directory / _STATE_FILENAME)
    return {}


def _get_beat_table_size(result: StagedResult) -> int:
    path = result.directory / BEAT_FILENAME
    return path.stat().st_size if path.is_file() else 0


def _restore_progress(files: SampleFiles, result: StagedResult) -> int:
    """Return the number of ECGs that an interrupted job finished, and delete the beats of any later ones."""
    state = _read_state(result)
    ecg_count = int(state.get("ecg_count", 0))
    beat_table_size = int(state.get("beat_table_size", 0))
    if not files.has_written(ecg_count, result.directory) or _get_beat_table_size(result) < beat_table_size:
        ecg_count = 0
        beat_table_size = 0
    with suppress(FileNotFoundError):
        os.truncate(result.directory / BEAT_FILENAME, beat_table_size)
    return ecg_count


def read_unfinished_seed(output_dir: PathLike) -> int | None:
    """Return the seed of an interrupted job in `output_dir`, or None if there is none."""
    return _read_state(StagedResult(Path(output_dir).expanduser(), _RESULT_NAME)).get("seed")


def write_sampling_plan(
    plan: SamplingPlan,
    output_dir: PathLike,
    format: str | None = "npy",
    *,
    plot: int = 0,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
    progress: Progress = ignore_progress,
    scheduler: str | None = None,
) -> int:
    """Generate the ECGs of `plan` chunk by chunk, straight to disk, resuming an interrupted job with the same plan.

    The parameters are those of `write_samples` and `map_chunks`. `inputs` are files that must not be replaced.

    Returns
    -------
    resumed_count : int
        The number of ECGs that the interrupted job had already written.
    """
    files = SampleFiles.from_plan(plan, format, plot)
    with files.open_result(output_dir, overwrite=overwrite, inputs=[*inputs, *plan.inputs], resumable=True) as result:
        result.resume(compute_digest(plan.compute_key(), files))
        resumed_count = _restore_progress(files, result)
        chunks = [chunk for chunk in plan.chunks if chunk.start >= resumed_count]
        batches = map_chunks(SamplingChunk.run_annotated, chunks, "Generating", progress, scheduler, plan.max_workers)
        for chunk, batch in zip(chunks, batches, strict=True):
            files.write_annotated_batch(batch, chunk.start, result.directory)
            state = {
                "seed": plan.metadata["seed"],
                "ecg_count": chunk.start + len(batch.signals),
                "beat_table_size": _get_beat_table_size(result),
            }
            write_file(result.state_directory / _STATE_FILENAME, to_versioned_json(state))
        files.write_labels((item for chunk in plan.chunks for item in chunk.parse_conditions()), result.directory)
        files.write_descriptor(result.directory, plan.metadata)
    return resumed_count
