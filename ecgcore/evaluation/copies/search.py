"""The search of a training set for each query, by whole signal and by beat, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.evaluation.copies.beat_matching import BeatIndex
from ecgcore.evaluation.copies.beat_windows import cut_beat_windows
from ecgcore.evaluation.copies.signal_matching import SignalIndex, filter_qrs_band

# The filtered samples per batch, which bound the memory: about 9,000 and 128 ECGs of 8 leads and 10 s.
_TRAIN_BATCH_SAMPLE_COUNT = 72_000_000
_QUERY_BATCH_SAMPLE_COUNT = 1_024_000
_FILTER_BATCH_SIZE = 256
# Besides its median beat, a query has this many single beats, so that each part of a splice has one.
_SINGLE_BEAT_COUNT = 3


@dataclass(frozen=True)
class MatchScores:
    """The best matches of each query in a training set.

    Attributes
    ----------
    similarities, nearest, shifts_s, stretches : ndarray of shape (n_queries,)
        As in `SignalMatch`.
    beat_nearest, beat_distances, reference_distances : ndarray of shape (n_queries, n_query_beats)
        As in `BeatMatches`. The first column is for the median beat.
    """

    similarities: FloatArray
    nearest: IntArray
    shifts_s: FloatArray
    stretches: FloatArray
    beat_nearest: IntArray
    beat_distances: FloatArray
    reference_distances: FloatArray

    def __len__(self) -> int:
        return len(self.similarities)

    def select(self, rows: slice | BoolArray) -> MatchScores:
        """Return the scores of the queries at `rows`."""
        return MatchScores(*(values[rows] for values in vars(self).values()))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join the scores of consecutive queries."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def merge(self, other: MatchScores) -> MatchScores:
        """Return the better matches of the same queries in two parts of a training set."""
        is_better = self.similarities >= other.similarities
        is_beat_better = self.beat_distances <= other.beat_distances
        return MatchScores(
            similarities=np.where(is_better, self.similarities, other.similarities),
            nearest=np.where(is_better, self.nearest, other.nearest),
            shifts_s=np.where(is_better, self.shifts_s, other.shifts_s),
            stretches=np.where(is_better, self.stretches, other.stretches),
            beat_nearest=np.where(is_beat_better, self.beat_nearest, other.beat_nearest),
            beat_distances=np.minimum(self.beat_distances, other.beat_distances),
            reference_distances=np.minimum(self.reference_distances, other.reference_distances),
        )


def _iter_filtered_batches(batches: Iterable[FloatArray], fs: float, sample_count: int) -> Iterator[FloatArray]:
    """Filter `batches`, and regroup them into batches of at least `sample_count` samples, except for the last."""
    pending: list[FloatArray] = []
    for batch in batches:
        for start in range(0, len(batch), _FILTER_BATCH_SIZE):
            pending.append(filter_qrs_band(batch[start : start + _FILTER_BATCH_SIZE], fs).astype(np.float32))
            if sum(signals.size for signals in pending) >= sample_count:
                yield np.concatenate(pending)
                pending = []
    if pending:
        yield np.concatenate(pending)


class _TrainingBatch:
    """Filtered training ECGs that start at row `offset` of their set."""

    def __init__(self, signals: FloatArray, offset: int) -> None:
        windows = cut_beat_windows(signals)
        self._signal_index = SignalIndex(signals, windows)
        self._beat_index = BeatIndex(windows)
        self._offset = offset

    def search(self, signals: FloatArray) -> MatchScores:
        windows = cut_beat_windows(signals)
        matches = self._signal_index.search(signals, windows)
        similarities, nearest, shifts_s, stretches = map(np.array, zip(*matches, strict=True))
        single_beats = windows.beats[windows.select_spaced_beats(_SINGLE_BEAT_COUNT)]
        reversed_medians = cut_beat_windows(signals[..., ::-1]).medians
        query_beats = [windows.medians, reversed_medians, *single_beats.swapaxes(0, 1)]
        beat_matches = [self._beat_index.search(beats, nearest) for beats in query_beats]
        beat_nearest, distances, reference_distances = map(np.column_stack, zip(*beat_matches, strict=True))
        return MatchScores(
            similarities=similarities,
            nearest=nearest + self._offset,
            shifts_s=shifts_s,
            stretches=stretches,
            beat_nearest=beat_nearest + self._offset,
            beat_distances=distances,
            reference_distances=reference_distances,
        )


def search_training_set(
    read_queries: Callable[[], Iterable[FloatArray]], train_batches: Iterable[FloatArray], fs: float
) -> MatchScores:
    """Match every query to a training set. `read_queries` is called once for each part of it that fits in memory."""
    scores = None
    offset = 0
    for signals in _iter_filtered_batches(train_batches, fs, _TRAIN_BATCH_SAMPLE_COUNT):
        train = _TrainingBatch(signals, offset)
        query_batches = _iter_filtered_batches(read_queries(), fs, _QUERY_BATCH_SAMPLE_COUNT)
        batch_scores = MatchScores.concatenate(map(train.search, query_batches))
        scores = batch_scores if scores is None else scores.merge(batch_scores)
        offset += len(signals)
    assert scores is not None
    return scores
