"""A corpus: its records, their subjects and their labels."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision
from ecgcore.core.errors import InputError
from ecgcore.core.recording import Recording
from ecgcore.core.scratch import ScratchDirectory
from ecgcore.datasets.input_log import InputLog
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import RecordingSource

# Reading a multi-record file in parts of this many values bounds memory at 64 MB.
_MAX_PART_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Corpus:
    """Labeled records in one directory. Signals are read on demand.

    Attributes
    ----------
    name : str
        A display name. It does not identify the corpus.
    directory : Path
    classes : tuple of str
    records : DataFrame
        ``record``, ``subject`` and ``path``. Where known, also ``row``, ``fold``, ``age``, ``sex``, ``statements``
        and ``snomed_codes``.
    labels : ndarray of shape (n_records,) or (n_records, n_classes), or None
        Class indices or indicators. None if annotations label each window.
    log : InputLog
    read_options : ReadOptions
    public_name : str, optional
        The public corpus whose layout, record names and sampling rate the directory has.
    is_public : bool, default False
        Whether it is that corpus's own directory in the data directory, so that its IDs may be published.
    exclusions : mapping of str to int
        The number of records that were found but are not in `records`, by reason.
    scratch : ScratchDirectory, optional
        Holds the files of an extracted archive for as long as the corpus exists.
    """

    name: str
    directory: Path
    classes: tuple[str, ...]
    records: pd.DataFrame
    labels: Array | None
    log: InputLog = field(default_factory=InputLog)
    read_options: ReadOptions = ReadOptions()
    public_name: str | None = None
    is_public: bool = False
    exclusions: Mapping[str, int] = field(default_factory=dict)
    scratch: ScratchDirectory | None = None

    @property
    def notes(self) -> list[str]:
        """The files and rows that are skipped, with the reasons."""
        return self.log.notes

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """How the labels were read and joined to the records."""
        return tuple(self.log.decisions)

    def _build_sources(self, records: pd.DataFrame) -> list[RecordingSource]:
        paths = [self.directory / path for path in records["path"].tolist()]
        if "row" not in records:
            return [
                RecordingSource(*item, self.read_options)
                for item in zip(paths, records["record"].tolist(), strict=True)
            ]
        items = zip(paths, records["source_name"].tolist(), records["row"].tolist(), strict=True)
        return [RecordingSource(path, name, self.read_options, (row, row + 1)) for path, name, row in items]

    def list_sources(self) -> list[RecordingSource]:
        """Return one source for each record."""
        return self._build_sources(self.records)

    def group_by_file(self) -> list[tuple[RecordingSource, dict[int, int]]]:
        """Return each whole file, with a map from its rows to the indices of their records."""
        files = []
        for _, group in groupby(enumerate(self.list_sources()), key=lambda item: item[1].path):
            members = list(group)
            indices = {source.rows[0] if source.rows else 0: index for index, source in members}
            files.append((replace(members[0][1], rows=None), indices))
        return files

    def iter_recordings(self) -> Iterator[tuple[int, Recording | InputError]]:
        """Yield each record's index with its recording or its read error, reading each file once."""
        for source, indices in self.group_by_file():
            for part in source.split_rows(_MAX_PART_VALUES) if "row" in self.records else [source]:
                rows = [row for row in range(*part.rows) if row in indices] if part.rows else list(indices)
                first_row = part.rows[0] if part.rows else 0
                try:
                    recordings = part.read() if rows else []
                except InputError as error:
                    yield from ((indices[row], error) for row in rows)
                else:
                    yield from ((indices[row], recordings[row - first_row]) for row in rows)

    def read(self, index: int) -> Recording:
        """Read the record at `index`."""
        return self._build_sources(self.records.iloc[[index]])[0].read()[0]

    def read_first_valid(self) -> Recording:
        """Read the first record that is readable; raise the last record's error if none is."""
        for index in range(len(self.records) - 1):
            with suppress(InputError):
                return self.read(index)
        return self.read(len(self.records) - 1)

    def find(self, record: str) -> Recording:
        """Read the record whose ID is `record`."""
        indices = np.flatnonzero(self.records["record"] == record)
        if len(indices) == 0:
            raise InputError(f"Record {record} is not in this copy of {self.name}.")
        return self.read(int(indices[0]))

    def select_records(self, indices: Array) -> Corpus:
        """Return the corpus with only the records at `indices`."""
        records = self.records.iloc[indices].reset_index(drop=True)
        return replace(self, records=records, labels=None if self.labels is None else self.labels[indices])

    def exclude_records(self, is_excluded: Array, reason: str) -> Corpus:
        """Return the corpus without the records of the mask `is_excluded`, which `exclusions` counts for `reason`."""
        exclusions = Counter(self.exclusions) + Counter({reason: int(np.count_nonzero(is_excluded))})
        return replace(self.select_records(np.flatnonzero(~is_excluded)), exclusions=dict(exclusions))
