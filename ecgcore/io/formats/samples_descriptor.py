"""``samples.json``, which describes the generated ECGs beside it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ecgcore.core.errors import InputError, wrap_read_errors
from ecgcore.core.storage import parse_versioned_json
from ecgcore.io.raw_signals import RawSignals

SAMPLES_DESCRIPTOR = "samples.json"
SAMPLE_FILENAME = re.compile(r"samples\.npy|sample_(?P<number>[0-9]+)\.(csv|hea)")
_GROUND_TRUTH_FILENAME = re.compile(r"(labels|beats|episodes)\.csv|sample_[0-9]+\.atr")
_FORMATS_BY_SUFFIX = {".npy": "npy", ".csv": "csv", ".hea": "wfdb"}
# Every ECG of a directory has the same descriptor, which can hold a condition for each of them.
_parse_descriptor = lru_cache(maxsize=1)(parse_versioned_json)


def _read_descriptor(path: Path) -> Mapping[str, Any]:
    with wrap_read_errors(path.name):
        return _parse_descriptor(path.read_bytes())


def _is_described(descriptor: Mapping[str, Any], suffix: str, digits: str | None) -> bool:
    """Test whether the ``format`` and ``n`` of `descriptor` include the file with this suffix and number."""
    file_format = _FORMATS_BY_SUFFIX[suffix]
    if "fs" not in descriptor or descriptor.get("format", file_format) != file_format:
        return False
    ecg_count = descriptor.get("n")
    if digits is None or not isinstance(ecg_count, int):
        return True
    # ecgcore, whose descriptor has a notice, always pads the number to this width. ecgen can write fewer digits.
    digit_count = max(len(str(ecg_count)), 2)
    has_valid_width = len(digits) == digit_count if "notice" in descriptor else len(digits) <= digit_count
    return has_valid_width and 1 <= int(digits) <= ecg_count


def is_ground_truth_file(path: Path) -> bool:
    """Test whether `path` holds the labels, beats or episodes of the generated ECGs beside it."""
    return bool(_GROUND_TRUTH_FILENAME.fullmatch(path.name)) and path.with_name(SAMPLES_DESCRIPTOR).is_file()


def find_samples_descriptor(path: Path) -> Path | None:
    """Return the ``samples.json`` beside `path` if it describes that file, or if it is too corrupt to tell."""
    match = SAMPLE_FILENAME.fullmatch(path.name)
    descriptor_path = path.with_name(SAMPLES_DESCRIPTOR)
    if not match or not descriptor_path.is_file():
        return None
    try:
        descriptor = _read_descriptor(descriptor_path)
    except InputError:
        return descriptor_path  # `apply_samples_descriptor` reports the cause.
    return descriptor_path if _is_described(descriptor, path.suffix, match["number"]) else None


def apply_samples_descriptor(raw: RawSignals, path: Path) -> None:
    """Mark `raw` as synthetic, and fill in the rate, lead names and unit that its own file does not state."""
    descriptor = _read_descriptor(path)
    fs = descriptor.get("fs")
    lead_names = descriptor.get("lead_names")
    unit = descriptor.get("units")
    for key, value, value_type in (("fs", fs, int | float), ("lead_names", lead_names, list), ("units", unit, str)):
        if value is not None and not isinstance(value, value_type):
            raise InputError(f"{path.name} has an invalid value for {key}.")
    raw.fs = raw.fs or fs
    if lead_names and not raw.lead_names:
        raw.lead_names = [str(name) for name in lead_names]
    # A WFDB header says mV by default, even for values without a unit.
    if unit == "NU" or not any(raw.units or ()):
        raw.units = [unit]
    raw.synthetic = True
