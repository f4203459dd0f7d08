"""DICOM waveform objects (PS3.3 A.34 and C.10.9)."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import DecisionLog
from ecgcore.core.errors import InputError, wrap_library_errors
from ecgcore.core.leads import CHEST_LEADS, normalize_lead_name
from ecgcore.core.numeric import find_true_runs
from ecgcore.core.recording import MILLIVOLTS_PER_UNIT, parse_unit
from ecgcore.core.validation import check_memory_limit, validate_sampling_rate
from ecgcore.io.channels import select_ecg_channels
from ecgcore.io.formats.dicom_annotations import read_dicom_measurements
from ecgcore.io.raw_signals import LEADS_BY_TIME, RawSignals
from ecgcore.io.read_options import ReadOptions

# The MDC and SCPECG coding schemes number the leads alike (CID 3001).
_LEAD_CODE = re.compile(r"(?:2:|5\.6\.3-9-)(\d+)")
_LEADS_BY_CODE = {1: "I", 2: "II", 61: "III", 62: "aVR", 63: "aVL", 64: "aVF", 65: "-aVR"}
_LEADS_BY_CODE |= dict(enumerate(CHEST_LEADS, 3))
# Longer than the isoelectric segments of a beat.
_MIN_AMBIGUOUS_PADDING_S = 1.0
_MEDIAN_BEAT_LABEL = re.compile(r"median|average|representative|template", re.IGNORECASE)


@dataclass(frozen=True)
class _MultiplexGroup:
    """Channels that were sampled together. `signals` has shape (n_channels, n_samples)."""

    number: int
    signals: Array
    fs: float
    offset_s: float
    names: list[str]
    units: list[str | None]
    is_derived: bool

    @property
    def end_s(self) -> float:
        return float(self.offset_s + self.signals.shape[1] / self.fs)


def _get_channel_name(channel: Any) -> str:
    source = channel.ChannelSourceSequence[0]
    code = _LEAD_CODE.fullmatch(str(source.get("CodeValue")))
    if code and int(code[1]) in _LEADS_BY_CODE:
        return _LEADS_BY_CODE[int(code[1])]
    return normalize_lead_name(str(source.get("CodeMeaning") or channel.get("ChannelLabel") or ""))


def _find_padding(stored_values: Array, padding_value: int, fs: float) -> Array:
    """Return which of the values, of shape (n_samples, n_channels), stand for missing samples."""
    is_padding = np.asarray(stored_values == padding_value)
    other_values = stored_values[~is_padding]
    # Some writers declare 0, which is also an ordinary sample. Only a long run of such a value is padding.
    if other_values.size and other_values.min() <= padding_value <= other_values.max():
        for is_channel_padding in is_padding.T:
            for start, stop in find_true_runs(is_channel_padding):
                is_channel_padding[start:stop] = stop - start >= _MIN_AMBIGUOUS_PADDING_S * fs
    return is_padding


def _read_group(dataset: Any, index: int) -> _MultiplexGroup:
    from pydicom.waveforms.numpy_handler import multiplex_array

    item = dataset.WaveformSequence[index]
    signals = multiplex_array(dataset, index, as_raw=False)
    if padding := item.get("WaveformPaddingValue"):
        stored_values = multiplex_array(dataset, index, as_raw=True)
        padding_value = np.frombuffer(padding, stored_values.dtype, count=1)[0]
        signals[_find_padding(stored_values, padding_value, float(item.SamplingFrequency))] = np.nan
    channels = item.ChannelDefinitionSequence
    unit_codes = [channel.get("ChannelSensitivityUnitsSequence") for channel in channels]
    label = str(item.get("MultiplexGroupLabel"))
    return _MultiplexGroup(
        number=index + 1,
        signals=signals.T.astype(np.float32),
        fs=float(item.SamplingFrequency),
        offset_s=float(item.get("MultiplexGroupTimeOffset") or 0) / 1000,
        names=[_get_channel_name(channel) for channel in channels],
        units=[str(codes[0].CodeValue) if codes else "counts" for codes in unit_codes],
        is_derived=item.get("WaveformOriginality") == "DERIVED" or bool(_MEDIAN_BEAT_LABEL.search(label)),
    )


def _select_groups(groups: list[_MultiplexGroup], log: DecisionLog) -> list[_MultiplexGroup]:
    """Return the groups that add leads or time to the longest one, in the file's order."""
    has_original = not all(group.is_derived for group in groups)
    selected: list[_MultiplexGroup] = []
    for group in sorted(groups, key=lambda group: group.offset_s - group.end_s):
        covering_groups = [
            other for other in selected if other.offset_s <= group.offset_s and group.end_s <= other.end_s
        ]
        if group.is_derived and has_original:
            log.add_skipped(f"waveform group {group.number}", "it is derived, as median beats are")
        elif any(set(group.names) <= set(other.names) for other in covering_groups):
            log.add_skipped(f"waveform group {group.number}", "another group has the same leads at that time")
        else:
            selected.append(group)
    return sorted(selected, key=lambda group: group.number)


def _merge_groups(groups: list[_MultiplexGroup], options: ReadOptions, log: DecisionLog) -> RawSignals:
    """Put the ECG channels of all groups on one time axis, with NaN where a lead was not recorded."""
    # The key tells apart the channels of one group that have the same name.
    channels_by_key: dict[tuple[str, int], list[tuple[_MultiplexGroup, int]]] = {}
    for group in groups:
        for index, name in enumerate(group.names):
            channels_by_key.setdefault((name, group.names[:index].count(name)), []).append((group, index))
    names = [name for name, _ in channels_by_key]
    leads = list(channels_by_key.values())
    rates = [max(group.fs for group, _ in channels) for channels in leads]
    indices = select_ecg_channels(names, rates, options, log)
    fs = rates[indices[0]]

    used_groups = [group for index in indices for group, _ in leads[index] if group.fs == fs]
    start_s = min(group.offset_s for group in used_groups)
    duration_s = max(group.end_s for group in used_groups) - start_s
    check_memory_limit((len(indices), duration_s, fs), "The signal")
    sample_count = max(round((group.offset_s - start_s) * fs) + group.signals.shape[1] for group in used_groups)
    signals = np.full((len(indices), sample_count), np.nan, np.float32)
    units = []
    for signal, lead_index in zip(signals, indices, strict=True):
        first_group, first_index = leads[lead_index][0]
        units.append(first_group.units[first_index])
        for group, index in sorted(leads[lead_index], key=lambda channel: channel[0].signals.shape[1]):
            if group.fs != fs:
                log.add_skipped(f"{names[lead_index]} in waveform group {group.number}", f"sampled below {fs:g} Hz")
                continue
            start = round((group.offset_s - start_s) * fs)
            scale = _get_millivolts(group.units[index]) / _get_millivolts(units[-1])
            signal[start : start + group.signals.shape[1]] = scale * group.signals[index]
    if np.isnan(signals).any():
        log.add_note("Padding, and the times at which a lead was not recorded, are gaps.")
    return RawSignals(signals, fs, [names[index] for index in indices], units, log=log, axes=LEADS_BY_TIME)


def _get_millivolts(unit: str | None) -> float:
    return MILLIVOLTS_PER_UNIT.get(parse_unit(unit) or "NU", 1.0)


def read_dicom(path: Path, options: ReadOptions) -> RawSignals:
    """Read the ECG channels of every original multiplex group as one recording."""
    import pydicom

    with wrap_library_errors("DICOM"), np.errstate(all="ignore"):
        dataset = pydicom.dcmread(path)
        groups = [_read_group(dataset, index) for index in range(len(dataset.get("WaveformSequence") or ()))]
        cart_measurements = read_dicom_measurements(dataset)
    if not groups:
        raise InputError("the DICOM file has no waveform; it may be an image or a report.")
    for group in groups:
        is_finite = math.isfinite(group.fs) and math.isfinite(group.offset_s)
        if not is_finite or group.fs <= 0 or len(group.names) != len(group.signals):
            raise InputError(f"waveform group {group.number} has an invalid rate, time offset or channel count.")
    validate_sampling_rate(max(group.fs for group in groups))
    log = DecisionLog()
    with np.errstate(over="ignore", invalid="ignore"):
        raw = _merge_groups(_select_groups(groups, log), options, log)
    raw.cart_measurements = cart_measurements
    return raw
