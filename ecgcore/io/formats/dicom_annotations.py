"""The cart's measurements among the waveform annotations of a DICOM object (PS3.3 C.10.10)."""

from typing import Any

import numpy as np

from ecgcore.io.cart_measurements import parse_milliseconds, parse_number, select_cart_measurements

# Codes of the SCPECG, MDC and LOINC schemes, which do not overlap. A file's first code in a tuple is used.
_CODES_BY_NAME = {
    "heart_rate": ("5.10.2.5-1", "2:16016", "2:16770", "8867-4"),
    "rr_ms": ("5.10.2.1-3", "2:16168", "2:16000"),
    "pr_ms": ("5.13.5-7", "2:15872"),
    "qrs_ms": ("5.13.5-9", "2:16156"),
    "qt_ms": ("5.13.5-11", "2:16160"),
    "qtc_ms": ("5.10.2.5-5", "2:15876", "2:16164", "2:15880", "2:15892"),
    "axis_deg": ("5.10.3-13", "2:16132"),
    "p_axis_deg": ("5.10.3-11", "2:16128"),
    "t_axis_deg": ("5.10.3-15", "2:16136"),
}


def _get_code(annotation: Any, keyword: str) -> str:
    codes = annotation.get(keyword)
    return str(codes[0].get("CodeValue", "")) if codes else ""


def _is_global(annotation: Any) -> bool:
    """Test whether an annotation describes the whole ECG rather than one lead or one beat."""
    # The attribute holds pairs of a multiplex group and a channel. Channel 0 stands for all channels.
    channel_numbers = np.ravel(annotation.get("ReferencedWaveformChannels") or ())[1::2]
    is_single_lead = len(channel_numbers) == 1 and channel_numbers[0] != 0
    return not is_single_lead and not annotation.get("TemporalRangeType")


def read_dicom_measurements(dataset: Any) -> dict[str, float]:
    """Return the cart's measurements in a pydicom dataset, as `Recording.cart_measurements` holds them."""
    annotations_by_code: dict[str, Any] = {}
    for annotation in filter(_is_global, dataset.get("WaveformAnnotationSequence") or ()):
        annotations_by_code.setdefault(_get_code(annotation, "ConceptNameCodeSequence"), annotation)
    stored_values = {}
    for name, codes in _CODES_BY_NAME.items():
        annotation = next((annotations_by_code[code] for code in codes if code in annotations_by_code), None)
        if annotation is None:
            continue
        value = annotation.get("NumericValue")
        # Only the unit of a duration is read, since ECGToolkit labels its axes as ms.
        unit = _get_code(annotation, "MeasurementUnitsCodeSequence")
        stored_values[name] = parse_milliseconds(value, unit) if name.endswith("_ms") else parse_number(value)
    return select_cart_measurements(stored_values)
