"""Generating one long recording as a stream of blocks, from segments of one patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.generation.annotations import Patient
from ecgcore.generation.base import Generator, SamplerConfig
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.schedule import Episode
from ecgcore.generation.splicing import Segment, blend_joint, locate_cuts, match_gaps

# Bounds the memory. The other durations are empirical.
_MAX_BLOCK_DURATION_S = 300
# A segment's outermost beats are not used, since they lack the context of its rhythm.
_EDGE_DURATION_S = 6
# A joint is searched within this many seconds, which hold a whole cycle of every rhythm.
_SEARCH_DURATION_S = 12
# Separates the seeds of the segments from the few that a generator spawns from the patient's seed.
_SEGMENT_SPAWN_KEY = 2**16


class RecordingBlock(NamedTuple):
    """Consecutive samples of a recording, of shape (8, n_samples), from the sample `start` on.

    The times of `beats` count from the start of the recording. `conditions` has the heart rate that was drawn.
    """

    signal: FloatArray
    beats: pd.DataFrame
    start: int
    episode_index: int
    conditions: GenerationConditions


@dataclass(frozen=True, eq=False)
class _Cursor:
    """A segment whose sample `entry` becomes the sample `start` of the recording."""

    segment: Segment
    entry: int
    start: int
    episode_index: int
    conditions: GenerationConditions

    def extract_block(self, cut: int) -> RecordingBlock:
        """Return the block that ends at the segment's sample `cut`."""
        signal = self.segment.signal[:, self.entry : cut]
        beats = self.segment.select_beats(self.entry, cut, self.start)
        return RecordingBlock(signal, beats, self.start, self.episode_index, self.conditions)


@dataclass(frozen=True, eq=False)
class RecordingStream:
    """The blocks of one recording of `patient`, whose seed also determines every segment."""

    generator: Generator
    config: SamplerConfig
    patient: Patient
    episodes: Sequence[Episode]

    def _to_samples(self, duration_s: float) -> int:
        return round(duration_s * self.config.fs)

    def _start_segment(self, episode_index: int, conditions: GenerationConditions, start: int) -> _Cursor:
        """Generate a segment that fills one block, or the rest of its episode, from about the sample `start` on."""
        duration_s = min(self.episodes[episode_index].stop_s - start / self.config.fs, _MAX_BLOCK_DURATION_S)
        margin_s = 2 * (_EDGE_DURATION_S + _SEARCH_DURATION_S)
        config = replace(self.config, seq_length=self._to_samples(duration_s + margin_s))
        seed = np.random.SeedSequence(
            self.patient.seed.entropy, spawn_key=(*self.patient.seed.spawn_key, _SEGMENT_SPAWN_KEY, start)
        )
        signals, annotations = self.generator.generate_annotated([conditions], [seed], config, self.patient)
        segment = Segment(signals[0], annotations[0], config.fs)
        if np.isnan(conditions.heart_rate):  # The later segments of the episode keep the rate that was drawn.
            conditions = replace(conditions, heart_rate=float(60 / segment.rr_s.mean()))
        return _Cursor(segment, self._to_samples(_EDGE_DURATION_S), start, episode_index, conditions)

    def _find_entry_gaps(self, cursor: _Cursor) -> IntArray:
        return cursor.segment.find_gaps(cursor.entry, cursor.entry + self._to_samples(_SEARCH_DURATION_S))

    def _continue_episode(self, cursor: _Cursor) -> tuple[int, _Cursor, int]:
        """Return the gap that ends a full block, the next segment of the same rhythm, and the gap that starts it."""
        block_length = self._to_samples(_MAX_BLOCK_DURATION_S)
        following = self._start_segment(cursor.episode_index, cursor.conditions, cursor.start + block_length)
        stop = cursor.entry + block_length
        gaps = cursor.segment.find_gaps(stop - self._to_samples(_SEARCH_DURATION_S), stop)
        gap, following_gap = match_gaps(cursor.segment, gaps, following.segment, self._find_entry_gaps(following))
        return gap, following, following_gap

    def _change_episode(self, cursor: _Cursor, stop: int) -> tuple[int, _Cursor, int]:
        """Return the gap nearest to the recording's sample `stop`, the next episode's segment, and its first gap."""
        index = cursor.episode_index + 1
        following = self._start_segment(index, self.episodes[index].conditions, stop)
        gaps = np.flatnonzero(cursor.segment.times_s[:-1] * self.config.fs > cursor.entry)
        distances = np.abs(cursor.segment.cut_samples[gaps] - cursor.entry + cursor.start - stop)
        # A gap of the median length is not the pause after an ectopic beat or a blocked P wave.
        following_gaps = self._find_entry_gaps(following)
        median_index = following.segment.rr_s[following_gaps].argsort()[(len(following_gaps) - 1) // 2]
        return int(gaps[distances.argmin()]), following, int(following_gaps[median_index])

    def __iter__(self) -> Iterator[RecordingBlock]:
        total_count = self._to_samples(self.episodes[-1].stop_s)
        cursor = self._start_segment(0, self.episodes[0].conditions, 0)
        while True:
            stop = self._to_samples(self.episodes[cursor.episode_index].stop_s)
            if stop - cursor.start > self._to_samples(_MAX_BLOCK_DURATION_S + _EDGE_DURATION_S):
                gap, following, following_gap = self._continue_episode(cursor)
            elif stop < total_count:
                gap, following, following_gap = self._change_episode(cursor, stop)
            else:
                break
            cut, entry = locate_cuts(cursor.segment, gap, following.segment, following_gap)
            start = cursor.start + cut - cursor.entry
            if start >= total_count:  # A pause spans the whole last episode.
                break
            blend_joint(cursor.segment, cut, following.segment, entry)
            yield cursor.extract_block(cut)
            cursor = replace(following, entry=entry, start=start)
        yield cursor.extract_block(cursor.entry + total_count - cursor.start)
