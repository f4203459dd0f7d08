"""Progress callbacks."""

from collections.abc import Callable

type Progress = Callable[[float, str], None]
"""Called with the fraction done and a description of the task."""


def ignore_progress(fraction: float, task: str) -> None:
    """Discard a progress update. This is the default `Progress` callback."""


def create_stage_progress(progress: Progress, index: int, count: int) -> Progress:
    """Return the progress callback of stage `index` among `count` stages of equal length."""
    return lambda fraction, task: progress((index + fraction) / count, task)


def create_range_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return the progress callback of a stage that covers the fractions from `start` to `stop`."""
    return lambda fraction, task: progress(start + fraction * (stop - start), task)
