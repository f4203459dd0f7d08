"""Determining which axes of an array are records, leads and time."""

import numpy as np

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import DecisionLog, DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.leads import STANDARD_LEADS, is_einthoven_consistent
from ecgcore.core.numeric import compute_nanmean, divide_or_nan
from ecgcore.core.validation import check_memory_limit
from ecgcore.io.raw_signals import RawSignals, SignalAxes
from ecgcore.io.read_options import Orientation, ReadOptions

# The usual maximum is 15: the 12 standard leads and the Frank leads.
MAX_DEFAULT_LEAD_COUNT = 16
# One heartbeat at 100 Hz. A shorter axis is taken for time only if no axis is longer.
MIN_TIME_AXIS_LENGTH = 64
# From here on, rows that obey Einthoven's law could be two 12-lead ECGs.
_MIN_AMBIGUOUS_LEAD_COUNT = 24
# `_measure_roughness` gives about 0.1 to 0.6 along an ECG at 100 Hz or more, and 1 across independent records.
_MAX_TIME_ROUGHNESS = 0.75
_ROUGHNESS_LAG = 10
_PROBE_LENGTH = 1024
_PROBE_WIDTH = 8
_ORIENTATION_HINT = f"Pass orientation (--orientation) as one of {', '.join(Orientation)}."


def load_records(raw: RawSignals, axes: SignalAxes, rows: slice = slice(None), samples: slice = slice(None)) -> Array:
    """Load the records `rows` as float32 of shape (n_records, n_leads, n_samples), which the caller may modify."""
    record_count, lead_count, sample_count = axes.get_shape(raw.signals.shape)
    shape = (len(range(record_count)[rows]), lead_count, len(range(sample_count)[samples]))
    check_memory_limit(shape, "The signal")
    slices = {axes.record: rows, axes.lead: slice(None), axes.time: samples}
    values = raw.signals[tuple(slices.get(axis, slice(1)) for axis in range(raw.signals.ndim))]
    present_axes = [axis for axis in slices if axis is not None]
    values = np.moveaxis(np.asarray(values), present_axes, range(len(present_axes)))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(values, np.float32, order="C", copy=None if raw.owns_signals else True).reshape(shape)


def _measure_roughness(raw: RawSignals, axis: int) -> float:
    """Return the mean change between neighbors on `axis`, relative to that over a longer lag; NaN for a constant."""
    slices = []
    for index, length in enumerate(raw.signals.shape):
        width = min(length, _PROBE_LENGTH if index == axis else _PROBE_WIDTH)
        start = (length - width) // 2  # The ends are often padded.
        slices.append(slice(start, start + width))
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.moveaxis(np.asarray(raw.signals[tuple(slices)], np.float64), axis, 0)
        short_change = compute_nanmean(np.abs(values[1:] - values[:-1]))
        long_change = compute_nanmean(np.abs(values[_ROUGHNESS_LAG:] - values[:-_ROUGHNESS_LAG]))
        return float(divide_or_nan(short_change, long_change))


def _find_time_axis(raw: RawSignals, axes: list[int]) -> int:
    shape = raw.signals.shape
    # The longer of the last two axes, which is the last one on a tie.
    conventional_axis = max(reversed(axes[-2:]), key=shape.__getitem__)
    candidates = [axis for axis in axes if shape[axis] >= MIN_TIME_AXIS_LENGTH]
    if len(candidates) <= 1:
        return candidates[0] if candidates else conventional_axis
    is_conventional = conventional_axis in candidates and (len(axes) == 3 or conventional_axis == axes[-1])
    if is_conventional and _measure_roughness(raw, conventional_axis) < _MAX_TIME_ROUGHNESS:
        return conventional_axis
    smooth_axes = [axis for axis in candidates if _measure_roughness(raw, axis) < _MAX_TIME_ROUGHNESS]
    if len(smooth_axes) == 1:
        return smooth_axes[0]
    if is_conventional:
        return conventional_axis
    raise MissingOptionError(f"either axis of the shape {shape} could be time. {_ORIENTATION_HINT}", "orientation")


def _is_lead_axis(raw: RawSignals, options: ReadOptions, axis: int, time_axis: int) -> bool:
    """Test whether the only axis besides time holds leads rather than one-lead records."""
    length = raw.signals.shape[axis]
    lead_names = raw.lead_names or options.lead_names or ()
    if len(lead_names) == length:
        return True
    if len(raw.ids or ()) == length or len(raw.lead_names or ()) == 1:
        return False
    if length <= MAX_DEFAULT_LEAD_COUNT or options.channels:
        return True
    if length >= _MIN_AMBIGUOUS_LEAD_COUNT:
        return False
    head = load_records(raw, SignalAxes(None, axis, time_axis), samples=slice(_PROBE_LENGTH))
    return is_einthoven_consistent(np.nan_to_num(head[:, : len(STANDARD_LEADS)], posinf=0, neginf=0), STANDARD_LEADS)


def _infer_axes(raw: RawSignals, options: ReadOptions, axes: list[int]) -> SignalAxes:
    shape = raw.signals.shape
    time_axis = _find_time_axis(raw, axes) if raw.time_axis is None else raw.time_axis
    other_axes = [axis for axis in axes if axis != time_axis]
    if not other_axes:
        return SignalAxes(None, None, time_axis)
    if len(other_axes) == 1:
        if _is_lead_axis(raw, options, other_axes[0], time_axis):
            return SignalAxes(None, other_axes[0], time_axis)
        return SignalAxes(other_axes[0], None, time_axis)

    first_axis, second_axis = other_axes
    name_count = len(raw.lead_names or options.lead_names or ())
    if name_count in (shape[first_axis], shape[second_axis]):
        is_lead_first = shape[second_axis] != name_count
    elif time_axis == axes[0]:  # MATLAB's convention: time, leads, records.
        is_lead_first = shape[first_axis] <= MAX_DEFAULT_LEAD_COUNT or shape[first_axis] <= shape[second_axis]
    else:
        is_lead_first = shape[first_axis] == len(STANDARD_LEADS) and shape[second_axis] > MAX_DEFAULT_LEAD_COUNT
    if is_lead_first:
        return SignalAxes(second_axis, first_axis, time_axis)
    return SignalAxes(first_axis, second_axis, time_axis)


def _apply_orientation(orientation: Orientation, axes: list[int], shape: tuple[int, ...]) -> SignalAxes:
    if len(axes) == 1:
        return SignalAxes(None, None, axes[0])
    other_axis, time_axis = axes[-2:]
    if orientation in (Orientation.TIME_LEADS, Orientation.TIME_RECORDS):
        time_axis, other_axis = axes[-2:]
    first_axis = axes[0] if len(axes) == 3 else None
    if orientation in (Orientation.LEADS_TIME, Orientation.TIME_LEADS):
        return SignalAxes(first_axis, other_axis, time_axis)
    if first_axis is not None and shape[other_axis] == 1:
        return SignalAxes(first_axis, other_axis, time_axis)
    return SignalAxes(other_axis, first_axis, time_axis)


def resolve_axes(raw: RawSignals, options: ReadOptions, log: DecisionLog) -> SignalAxes:
    """Determine the axes from the format, else from `options.orientation`, else from the shape and the values.

    Raises
    ------
    InputError
        If the array is empty, is not numeric or has too many axes. `MissingOptionError` if time is ambiguous.
    """
    shape = raw.signals.shape
    axes = list(range(len(shape)))
    while len(axes) > 3 and (singleton_axes := [axis for axis in axes if shape[axis] == 1]):
        axes.remove(singleton_axes[-1])
    if not 1 <= len(axes) <= 3 or 0 in shape or raw.signals.dtype.kind not in "fiu":
        type_name = raw.signals.dtype.name
        raise InputError(f"the signal must be a numeric array with 1 to 3 axes; got shape {shape} of type {type_name}.")
    if raw.axes is not None:
        return raw.axes

    if options.orientation:
        signal_axes = _apply_orientation(Orientation(options.orientation), axes, shape)
    else:
        signal_axes = _infer_axes(raw, options, axes)
    if len(axes) > 1:
        names = {signal_axes.record: "records", signal_axes.lead: "leads", signal_axes.time: "time"}
        source = DecisionSource.OPTION if options.orientation else DecisionSource.DEFAULT
        log.add_decision("orientation", " × ".join(names[axis] for axis in axes), source)
    if len(axes) == 2 and signal_axes.record is not None and not (options.orientation or raw.ids or raw.lead_names):
        log.add_note(
            f"The shape {shape} is read as {shape[signal_axes.record]:,} one-lead ECGs. If these are the leads of one "
            "ECG, pass orientation (--orientation) as leads-time or time-leads."
        )
    return signal_axes
