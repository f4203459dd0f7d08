"""Timing of two implementations in alternation, each with an empty result cache."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from devtools.rounding import format_ceiling, format_floor


@contextmanager
def use_empty_cache():
    """Point ``ECGCORE_CACHE`` at a temporary directory, and yield its path."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, ECGCORE_CACHE=directory):
        yield Path(directory)


def measure_seconds(function):
    """Return the wall time of one call of `function`."""
    with use_empty_cache():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start


def measure_alternately(*timers, round_count=4):
    """Return the median of the seconds that each of `timers` returns, after a warm-up call of each.

    The order is reversed after every round. `round_count` must be even, so that each order is used equally often.
    """
    if round_count < 2 or round_count % 2:
        raise ValueError(f"round_count must be even and at least 2; got {round_count}.")
    for timer in timers:
        timer()
    timings = np.empty((round_count, len(timers)))
    order = list(range(len(timers)))
    for round_index in range(round_count):
        for index in order:
            timings[round_index, index] = timers[index]()
        order.reverse()
    return np.median(timings, axis=0)


def _format_times(seconds, baseline_seconds):
    return f"{format_ceiling(seconds, '.3g')} s against {format_floor(baseline_seconds, '.3g')} s"


def format_speedup(seconds, baseline_seconds):
    """Format the ratio of `baseline_seconds` to `seconds`, rounded down, followed by both."""
    return f"{format_floor(baseline_seconds / seconds, '.1f')}× ({_format_times(seconds, baseline_seconds)})"


def format_slowdown(seconds, baseline_seconds):
    """Format the ratio of `seconds` to `baseline_seconds`, rounded up, followed by both."""
    return f"{format_ceiling(seconds / baseline_seconds, '.2f')}× ({_format_times(seconds, baseline_seconds)})"


def compare_speed(function, baseline, round_count=4):
    """Return the formatted speedup of `function` over `baseline`, from `measure_alternately`."""
    timings = measure_alternately(
        lambda: measure_seconds(function), lambda: measure_seconds(baseline), round_count=round_count
    )
    return format_speedup(*timings)
