"""Excerpts that cover the whole length of each ECG of a set, in one format."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.datasets.chunks import read_chunk
from ecgcore.datasets.harmonization import AmplitudeScaling, SignalFormat, find_common_format
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.copies.signal_matching import SEARCH_FS
from ecgcore.signal.filters import interpolate_missing_samples

# A shorter remainder at the end of a recording holds no complete beat window.
_MIN_REMAINDER_S = 0.75


def find_search_format(*sets: RecordingSet | None) -> SignalFormat:
    """Return the common format of `sets`, without a unit, and at the search's sampling rate or less."""
    common_format, _ = find_common_format([ecgs for ecgs in sets if ecgs])
    return replace(common_format, fs=min(common_format.fs, SEARCH_FS), scaling=AmplitudeScaling.PER_ECG)


def cut_excerpt(recording: Recording, start_s: float, search_format: SignalFormat) -> Recording:
    """Return an excerpt of the format's duration. Gaps are interpolated, and a short one repeats its last sample."""
    start = round(start_s * recording.fs)
    length = int(np.ceil((search_format.seconds + 1 / search_format.fs) * recording.fs))
    signal = interpolate_missing_samples(recording.signal[:, start : start + length])
    return replace(recording, signal=np.pad(signal, ((0, 0), (0, length - signal.shape[1])), "edge"))


class ExcerptReader:
    """Reads a set in excerpts, and records where those of the latest pass come from.

    Attributes
    ----------
    names : list of str
        The ECG of each excerpt.
    starts_s : list of float
        The start of each excerpt in its ECG.
    skipped_count : int
        The number of files that cannot be read, and of ECGs that cannot be converted.
    """

    def __init__(self, ecgs: RecordingSet, search_format: SignalFormat) -> None:
        self._ecgs = ecgs
        self._format = search_format
        self.names: list[str] = []
        self.starts_s: list[float] = []
        self.skipped_count = 0

    def _list_starts(self, recording: Recording) -> list[float]:
        last_start_s = max(recording.duration_s - self._format.seconds, 0)
        starts_s = np.arange(0, max(recording.duration_s - _MIN_REMAINDER_S, _MIN_REMAINDER_S), self._format.seconds)
        return [min(float(start_s), last_start_s) for start_s in starts_s]

    def iter_batches(self, progress: Progress = ignore_progress) -> Iterator[FloatArray]:
        """Yield the excerpts of each chunk of the set, as an array of shape (n_excerpts, n_leads, n_samples)."""
        self.names = []
        self.starts_s = []
        self.skipped_count = 0
        for index, chunk in enumerate(self._ecgs.chunks):
            progress(index / len(self._ecgs.chunks), "Searching for copies")
            recordings = read_chunk(chunk)
            self.skipped_count += len(recordings.problems)
            batches = []
            for recording in recordings:
                starts_s = self._list_starts(recording)
                batch, _, _ = self._format.fit([cut_excerpt(recording, start_s, self._format) for start_s in starts_s])
                if len(batch) < len(starts_s):
                    self.skipped_count += 1
                    continue
                self.names += [recording.name] * len(batch)
                self.starts_s += starts_s
                batches.append(batch)
            if batches:
                yield self._format.apply_scaling(np.concatenate(batches))
        if not self.names:
            leads = ", ".join(self._format.leads)
            raise InputError(f"{self._ecgs.name} has no ECG that can be read with the leads {leads}.")


def read_random_excerpts(ecgs: RecordingSet | None, search_format: SignalFormat, max_count: int) -> FloatArray:
    """Return the first excerpt of at most `max_count` ECGs, from files in random order."""
    batches = [np.empty((0, len(search_format.leads), search_format.sample_count), np.float32)]
    if ecgs is not None:
        order = np.random.default_rng(0).permutation(len(ecgs.items))
        reader = ExcerptReader(replace(ecgs, items=[ecgs.items[index] for index in order]), search_format)
        for batch in reader.iter_batches():
            batches.append(batch[np.equal(reader.starts_s[-len(batch) :], 0)])
            if sum(map(len, batches)) >= max_count:
                break
    return np.concatenate(batches)[:max_count]
