"""What the reader of a file format returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ecgcore.core.decisions import DecisionLog


@dataclass
class RawSignals:
    """The samples of one file, with what the file states about them. None means that it states nothing.

    Attributes
    ----------
    signals : array-like
        Numbers in the file's axis order. Only the requested part of a memory map or HDF5 dataset is loaded.
    fs : float, optional
        Sampling rate in Hz.
    lead_names : sequence of str, optional
    units : sequence of (str or None), optional
        The unit as the file spells it: one for all leads, or one for each.
    ids : sequence of str, optional
        An ID for each record.
    synthetic : bool
        Whether the file is marked as generated.
    log : DecisionLog
        The reader's own decisions and notes.
    inferred_fs : float, optional
        A rate that follows from a documented default. An option takes precedence over it.
    axes : SignalAxes, optional
        The meaning of each axis, where the format fixes it. The reader has then applied the `channels` option.
    time_axis : int, optional
        The time axis, where only that is known.
    lengths : sequence of int, optional
        The number of samples of each record, where shorter records are padded.
    cart_measurements : mapping of str to float
        The electrocardiograph's measurements of a file's only record, from `select_cart_measurements`.
    owns_signals : bool
        Whether nothing else uses `signals`, so that the recording can take over the array instead of a copy.
    """

    signals: Any
    fs: float | None = None
    lead_names: Sequence[str] | None = None
    units: Sequence[str | None] | None = None
    ids: Sequence[str] | None = None
    synthetic: bool = False
    log: DecisionLog = field(default_factory=DecisionLog)
    inferred_fs: float | None = None
    axes: SignalAxes | None = None
    time_axis: int | None = None
    lengths: Sequence[int] | None = None
    cart_measurements: Mapping[str, float] = field(default_factory=dict)
    owns_signals: bool = False


@dataclass(frozen=True)
class SignalAxes:
    """The index of each axis of an array, or None for one that it lacks. Any other axis has length 1."""

    record: int | None
    lead: int | None
    time: int

    def get_shape(self, array_shape: Sequence[int]) -> tuple[int, int, int]:
        """Return ``(n_records, n_leads, n_samples)``."""
        record_count = 1 if self.record is None else array_shape[self.record]
        lead_count = 1 if self.lead is None else array_shape[self.lead]
        return record_count, lead_count, array_shape[self.time]


LEADS_BY_TIME = SignalAxes(record=None, lead=0, time=1)
RECORDS_BY_LEADS_BY_TIME = SignalAxes(record=0, lead=1, time=2)
