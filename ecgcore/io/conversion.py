"""Converting the raw signals of any format to recordings: rate, unit, lead names and record names."""

import math
from dataclasses import replace

import numpy as np

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision, DecisionLog, DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.leads import (
    INDEPENDENT_LEADS,
    STANDARD_LEADS,
    compute_limb_residuals,
    get_default_lead_names,
    infer_lead_order,
    is_einthoven_consistent,
    is_lead_name,
    is_other_channel,
    validate_lead_names,
)
from ecgcore.core.recording import MILLIVOLTS_PER_UNIT, Recording
from ecgcore.core.validation import validate_sampling_rate
from ecgcore.io.amplitude import UNIT_DECISION, UNITS_HINT, find_unit_outliers, infer_unit, resolve_stated_units
from ecgcore.io.axes import load_records, resolve_axes
from ecgcore.io.channels import find_requested_channels, log_skipped_channels
from ecgcore.io.raw_signals import RawSignals, SignalAxes
from ecgcore.io.read_options import ReadOptions, format_rate, is_same_rate

MAX_LEADS = 256
# The unit and the lead order are inferred from records spread over the file, so every chunk of it is read alike.
_MAX_SAMPLE_RECORDS = 16
_MAX_SAMPLE_VALUES = 2**24
_MAX_EXCERPT_LENGTH = 20_000
# A record of a stack that is in another unit is so in every lead, so checking some leads is enough, and faster.
_STACK_LEAD_STEP = 6


def list_record_names(raw: RawSignals, axes: SignalAxes, name: str, rows: slice = slice(None)) -> list[str]:
    """Return `name` for a single record, and otherwise ``name:ID``, with the row number if there are no IDs."""
    record_count = axes.get_shape(raw.signals.shape)[0]
    if record_count == 1:
        return [name][rows]
    ids = raw.ids if raw.ids and _has_valid_ids(raw, record_count) else range(record_count)
    return [f"{name}:{record_id}" for record_id in ids[rows]]


def _has_valid_ids(raw: RawSignals, record_count: int) -> bool:
    return raw.ids is not None and len(raw.ids) == len(set(raw.ids)) == record_count


def _resolve_rate(raw: RawSignals, options: ReadOptions, log: DecisionLog) -> float:
    fs = log.resolve_setting(
        "sampling rate",
        file_value=raw.fs,
        option_value=options.fs,
        override=options.override,
        format_value=format_rate,
        is_equal=is_same_rate,
    )
    if fs is None and raw.inferred_fs is None:
        raise MissingOptionError(
            "the file has no sampling rate, and a rate is never guessed. Pass fs (--fs) in Hz.", "fs"
        )
    if fs is None:
        fs = validate_sampling_rate(raw.inferred_fs)
        log.add_decision("sampling rate", format_rate(fs), DecisionSource.DEFAULT)
    elif raw.inferred_fs is not None and not is_same_rate(fs, raw.inferred_fs):
        log.add_note(f"The file suggests {format_rate(raw.inferred_fs)} without stating it; {format_rate(fs)} is used.")
    return validate_sampling_rate(fs)


def _find_time_channels(sample: Array) -> list[int]:
    """Return the indices of the channels that rise at every sample, as a clock or a sample counter does."""
    values = sample[0, :, :_MAX_EXCERPT_LENGTH]
    is_time = (values[:, 1:] > values[:, :-1]).all(axis=1)
    return np.flatnonzero(is_time).tolist()


def _select_leads(raw: RawSignals, options: ReadOptions, log: DecisionLog, sample: Array) -> list[int]:
    """Return the indices of the leads to keep from an array whose reader has not selected any."""
    lead_count = sample.shape[1]
    names = list(raw.lead_names or ())
    if not names and len(options.lead_names or ()) == lead_count:
        names = list(options.lead_names or ())
    if options.channels:
        names = names or list(get_default_lead_names(lead_count))
        indices = find_requested_channels(names, names, options.channels, log)
    elif names:
        indices = [index for index, name in enumerate(names) if not is_other_channel(name)] or list(range(lead_count))
    else:
        time_indices = _find_time_channels(sample)
        indices = [index for index in range(lead_count) if index not in time_indices] or list(range(lead_count))
        time_labels = [f"channel {index + 1}" for index in time_indices if index not in indices]
        log_skipped_channels(time_labels, "the values only rise, like a clock", log)
    skipped_names = [name for index, name in enumerate(names) if index not in indices]
    log_skipped_channels(skipped_names, "not in channels" if options.channels else "not an ECG channel", log)
    return indices


def _select_lead_metadata(
    raw: RawSignals, options: ReadOptions, indices: list[int], lead_count: int
) -> tuple[RawSignals, ReadOptions]:
    """Return `raw` and `options` with the names and units of the leads `indices` only."""
    if len(options.lead_names or ()) == lead_count:
        options = replace(options, lead_names=tuple(np.array(options.lead_names)[indices]))
    if raw.lead_names:
        raw = replace(raw, lead_names=[raw.lead_names[index] for index in indices])
    elif options.channels and not options.lead_names:
        options = replace(options, lead_names=tuple(np.array(get_default_lead_names(lead_count))[indices]))
    if raw.units and len(raw.units) == lead_count:
        raw = replace(raw, units=[raw.units[index] for index in indices])
    return raw, options


def _infer_lead_names(excerpt: Array, log: DecisionLog) -> tuple[str, ...]:
    names = get_default_lead_names(excerpt.shape[1])
    if names == INDEPENDENT_LEADS:
        log.add_note(f"The leads are not named; they are read as {', '.join(names)}.")
    elif names == STANDARD_LEADS:
        order = infer_lead_order(excerpt)
        if order is None:
            log.add_note("The leads are not named, and Einthoven's law fits no known order; the standard is assumed.")
        elif order != names:
            log.add_note(f"The leads are not named; Einthoven's law holds for the order {', '.join(order)}.")
            names = order
    log.add_decision("lead names", ", ".join(names), DecisionSource.DEFAULT)
    return names


def _resolve_lead_names(raw: RawSignals, options: ReadOptions, excerpt: Array, log: DecisionLog) -> tuple[str, ...]:
    lead_count = excerpt.shape[1]
    file_names = validate_lead_names(raw.lead_names, lead_count) if raw.lead_names else None
    option_names = validate_lead_names(options.lead_names, len(options.lead_names)) if options.lead_names else None
    # Placeholders such as ch1 and ECG2 do not state which leads these are.
    if option_names and not any(map(is_lead_name, raw.lead_names or ())):
        file_names = None
    names = log.resolve_setting(
        "lead names",
        file_value=file_names,
        option_value=option_names,
        override=options.override,
        format_value=", ".join,
    )
    if names is None:
        return _infer_lead_names(excerpt, log)
    if len(names) != lead_count:
        raise MissingOptionError(
            f"lead_names (--lead-names) has {len(names)} names for {lead_count} leads. If each is a separate ECG, pass "
            "orientation (--orientation).",
            "lead_names",
        )
    has_limb_leads = lead_count == len(STANDARD_LEADS) and compute_limb_residuals(excerpt[:1, :, :2], names)
    if has_limb_leads and not is_einthoven_consistent(excerpt, names) and (order := infer_lead_order(excerpt)):
        log.add_note(
            f"Einthoven's law fails for the order {', '.join(names)} and holds for {', '.join(order)}. If the names "
            "are wrong, pass lead_names (--lead-names) and override (--override)."
        )
    return names


def _load_sample(raw: RawSignals, axes: SignalAxes) -> Array:
    record_count, lead_count, sample_count = axes.get_shape(raw.signals.shape)
    sample_size = max(1, min(_MAX_SAMPLE_RECORDS, _MAX_SAMPLE_VALUES // (lead_count * sample_count)))
    return load_records(raw, axes, slice(None, None, math.ceil(record_count / sample_size)))


def _mark_unitless(recording: Recording) -> Recording:
    """Return a recording whose values are not in the millivolts that the rest of its file suggests."""
    notes = [note for note in recording.notes if not note.startswith("No unit")]
    notes.append(f"No unit is stated and the values are not all in the range of mV, so they are NU. {UNITS_HINT}")
    decisions = [decision for decision in recording.decisions if decision.name != UNIT_DECISION]
    decisions.append(Decision(UNIT_DECISION, "NU", DecisionSource.DEFAULT))
    return replace(recording, units="NU", notes=tuple(notes), decisions=tuple(decisions))


def to_recordings(raw: RawSignals, name: str, options: ReadOptions, rows: slice = slice(None)) -> list[Recording]:
    """Convert the records `rows` of a file to recordings, in mV wherever the unit is known.

    Raises
    ------
    InputError
        If the signal is invalid or too large. `MissingOptionError` if an option would resolve it.
    """
    log = raw.log
    axes = resolve_axes(raw, options, log)
    record_count, lead_count, _ = axes.get_shape(raw.signals.shape)
    if lead_count > MAX_LEADS:
        raise MissingOptionError(
            f"the signal would have {lead_count:,} leads; the limit is {MAX_LEADS}. Check orientation (--orientation).",
            "orientation",
        )
    if raw.lead_names and len(raw.lead_names) != lead_count:
        if not (options.override and options.lead_names):
            raise InputError(f"the file has {len(raw.lead_names)} lead names for {lead_count} leads.")
        raw = replace(raw, lead_names=None)
    if raw.ids and record_count > 1 and not _has_valid_ids(raw, record_count):
        log.add_skipped("the IDs", "they are not one distinct value for each record, so row numbers are used")
    fs = _resolve_rate(raw, options, log)

    batch = load_records(raw, axes, rows)
    sample = batch if record_count == 1 else _load_sample(raw, axes)
    if raw.axes is None and (indices := _select_leads(raw, options, log, sample)) != list(range(lead_count)):
        raw, options = _select_lead_metadata(raw, options, indices, lead_count)
        batch = batch[:, indices]
        sample = sample[:, indices]
    decimation = math.ceil(sample.shape[-1] / _MAX_EXCERPT_LENGTH)
    excerpt = np.nan_to_num(sample[..., ::decimation], posinf=0, neginf=0).astype(np.float64)

    stated_units = resolve_stated_units(raw, options, log, batch.shape[1])
    units = stated_units or [infer_unit(sample, excerpt, log)]
    scales = np.array([MILLIVOLTS_PER_UNIT.get(unit, 1.0) for unit in units], np.float32)[:, None]
    if (scales != 1).any():
        with np.errstate(over="ignore", invalid="ignore"):
            batch *= scales
        excerpt *= scales
    lead_names = _resolve_lead_names(raw, options, excerpt, log)

    unit = "NU" if "NU" in units else "mV"
    if stated_units and unit == "mV" and find_unit_outliers(excerpt).all():
        log.add_note(
            "In the given unit, the amplitude is far outside that of an ECG. If the unit is wrong, pass units "
            "(--units) and override (--override)."
        )
    notes = tuple(log.notes)
    decisions = tuple(log.decisions)
    lengths = raw.lengths[rows] if raw.lengths else [batch.shape[-1]] * len(batch)
    recordings = [
        Recording(
            signal[:, :length],
            fs,
            lead_names,
            unit,
            record_name,
            notes,
            raw.synthetic,
            decisions,
            dict(raw.cart_measurements),
        )
        for signal, length, record_name in zip(batch, lengths, list_record_names(raw, axes, name, rows), strict=True)
    ]
    if stated_units is None and unit == "mV":
        lead_step = 1 if record_count == 1 else _STACK_LEAD_STEP
        for index in np.flatnonzero(find_unit_outliers(batch[:, ::lead_step])):
            recordings[index] = _mark_unitless(recordings[index])
    return recordings
