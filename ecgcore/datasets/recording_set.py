"""A named set of ECGs that is read in chunks, with its labels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest, compute_stat_digest
from ecgcore.core.recording import Recording
from ecgcore.datasets.chunks import Chunk, read_chunk, split_into_chunks
from ecgcore.datasets.loading import open_corpus
from ecgcore.datasets.splits import SplitName, assign_splits
from ecgcore.io.label_join import UNMATCHED, join_by_id
from ecgcore.io.labels import LabelTable
from ecgcore.io.recordings import RecordingSource
from ecgcore.io.tables import TABLE_SUFFIXES, get_suffix
from ecgcore.stats.targets import to_indicator_matrix

# Listing the ECGs in a table means parsing it, so a set of more files is taken to have one ECG per table.
_MAX_PARSED_TABLES = 20
_HEAD_SIZE = 16


@dataclass(frozen=True, eq=False)
class RecordingSet:
    """A named set of ECGs.

    Attributes
    ----------
    name : str
    items : sequence of RecordingSource or Recording
    table : LabelTable, optional
        The labels, or the conditions that a generator was asked for.
    description : mapping
        The set's ``samples.json``.
    costs : mapping
        The set's ``benchmark.json``.
    notes : tuple of str
        The files that were skipped, with the reasons.
    """

    name: str
    items: Sequence[RecordingSource | Recording]
    table: LabelTable | None = None
    description: Mapping[str, Any] = field(default_factory=dict)
    costs: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def list_files(self) -> list[Path]:
        """Return every file that reading the set depends on."""
        return [path for item in self.items if isinstance(item, RecordingSource) for path in item.list_files()]

    @cached_property
    def key(self) -> str:
        """A cache key that covers the ECGs, their labels and the read options."""
        parts: list[object] = [self.name, compute_stat_digest(self.list_files())]
        for item in self.items:
            if isinstance(item, Recording):
                parts += [item.signal, item.fs, item.lead_names, item.units, item.name]
                parts += item.cart_measurements.items()
            else:
                parts += [item.options, item.rows]
        if self.table is not None:
            parts += [self.table.labels, self.table.classes, self.table.rows.to_numpy(object)]
        return compute_digest(*parts)

    @cached_property
    def chunks(self) -> list[Chunk]:
        """The items in chunks of bounded size."""
        return split_into_chunks(self.items)

    @cached_property
    def entries(self) -> dict[str, RecordingSource | Recording]:
        """Each ECG by its name, without decoding more than is needed to list them."""
        entries: dict[str, RecordingSource | Recording] = {}
        for item in self.items:
            names = self._list_names(item)
            if isinstance(item, Recording) or len(names) == 1:
                entries[names[0]] = item
            else:
                first_row = item.rows[0] if item.rows else 0
                entries |= {name: replace(item, rows=(row, row + 1)) for row, name in enumerate(names, first_row)}
        return entries

    def _list_names(self, item: RecordingSource | Recording) -> list[str]:
        if isinstance(item, RecordingSource):
            is_unparsed_table = len(self.items) > _MAX_PARSED_TABLES and get_suffix(item.path) in TABLE_SUFFIXES
            with suppress(InputError):  # Reading the file reports the error.
                return [item.name] if is_unparsed_table else item.list_names()
        return [item.name]

    def get_recording(self, name: str) -> Recording:
        """Read the ECG called `name`."""
        if name not in self.entries:
            raise InputError(f"{name} is one of several ECGs in a table; open that file on its own to see it.")
        entry = self.entries[name]
        return entry.read()[0] if isinstance(entry, RecordingSource) else entry

    @cached_property
    def head(self) -> list[Recording]:
        """The first few ECGs that can be read."""
        for start in range(0, len(self.items), _HEAD_SIZE):
            if recordings := read_chunk(split_into_chunks(self.items[start : start + _HEAD_SIZE])[0]):
                return recordings[:_HEAD_SIZE]
        first = self.items[0]
        return first.read() if isinstance(first, RecordingSource) else [first]  # Raises the first file's own error.

    def find_label_rows(self, names: Sequence[str]) -> Array:
        """Return the row of each of `names` in `table`, or `UNMATCHED`."""
        if self.table is None:
            return np.full(len(names), UNMATCHED)
        # The whole set is joined, since a subset could hide that an ID is ambiguous.
        all_names = pd.Index(dict.fromkeys([*self.entries, *names]))
        return np.asarray(join_by_id(list(all_names), self.table).rows[all_names.get_indexer(names)])

    def get_labels(self, names: Sequence[str]) -> tuple[pd.DataFrame, Array]:
        """Return the class indicators and the requested heart rate of each of `names`, with NaN where unknown."""
        if self.table is None:
            return pd.DataFrame(index=range(len(names))), np.full(len(names), np.nan)
        rows = self.find_label_rows(names)
        details = self.table.rows.reset_index(drop=True).reindex(rows, columns=["heart_rate", "labelled"])
        is_labeled = (rows != UNMATCHED) & details["labelled"].ne(False).to_numpy()
        indicators = to_indicator_matrix(self.table.labels, len(self.table.classes))[rows]
        frame = pd.DataFrame(np.where(is_labeled[:, None], indicators, np.nan), columns=list(self.table.classes))
        return frame, details["heart_rate"].to_numpy(float)


def open_corpus_set(name: str, split: str | None = None) -> RecordingSet:
    """Open the records of a corpus: all, its ``"test"`` split, or for ``"train"`` those that a generator trains on."""
    corpus = open_corpus(name)
    if split:
        labels = np.zeros(len(corpus.records), int) if corpus.labels is None else corpus.labels
        splits = assign_splits(corpus.records, labels)
        # Without official folds the validation subjects depend on the seed, so any of them may have been trained on.
        includes_validation = split == SplitName.TRAIN and "fold" not in corpus.records
        corpus = corpus.select_records(
            np.flatnonzero(splits != SplitName.TEST if includes_validation else splits == split)
        )
    table = None if corpus.labels is None else LabelTable(corpus.records, corpus.labels, corpus.classes)
    return RecordingSet(name, corpus.list_sources(), table, notes=tuple(corpus.notes))
