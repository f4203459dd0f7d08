"""Separating an electrocardiograph's measurements from its codes for "not measured"."""

import math
from collections.abc import Mapping

from ecgcore.core.recording import CART_MEASUREMENT_NAMES

# Wider than any patient's values, and without the vendors' codes: 0, -1, 999, 19999, 29999, 32767 and the like.
# Carts state an axis from -180 to 180, from -90 to 270, or from 0 to 360 degrees.
_VALID_RANGES = {
    "heart_rate": (5, 500),
    "pr_ms": (10, 990),
    "qrs_ms": (10, 990),
    "qt_ms": (50, 990),
    "qtc_ms": (50, 990),
    "axis_deg": (-180, 360),
    "p_axis_deg": (-180, 360),
    "t_axis_deg": (-180, 360),
}
_VALID_RR_RANGE_MS = (120, 9000)
# These codes are also valid angles. They count as angles if the cart measured the interval of the same wave.
_AMBIGUOUS_AXIS_CODES = (0, -1)
_INTERVALS_BY_AXIS = {"axis_deg": "qrs_ms", "p_axis_deg": "pr_ms", "t_axis_deg": "qt_ms"}
_MILLISECONDS_PER_UNIT = {"": 1.0, "ms": 1.0, "s": 1000.0}


def parse_number(value: object) -> float:
    """Return `value` as a float, or NaN if it does not spell a number."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def parse_milliseconds(value: object, unit: str) -> float:
    """Return a duration in ms, or NaN if `value` is not a number or `unit` is not ``ms``, ``s`` or empty."""
    return round(parse_number(value) * _MILLISECONDS_PER_UNIT.get(unit, math.nan), 3)


def select_cart_measurements(stored_values: Mapping[str, float | None]) -> dict[str, float]:
    """Return the values that are measurements.

    Parameters
    ----------
    stored_values : mapping of str to (float or None)
        What the file stores, by the names in `CART_MEASUREMENT_NAMES`. The mean RR interval ``rr_ms`` gives the heart
        rate of a file that stores only the interval.

    Returns
    -------
    measurements : dict of str to float
        In the order of `CART_MEASUREMENT_NAMES`, with axes from -180 to 180 degrees.
    """
    measurements = {}
    for name, (low, high) in _VALID_RANGES.items():
        value = stored_values.get(name)
        if value is not None and low <= value <= high:
            measurements[name] = float(value)
    rr_ms = stored_values.get("rr_ms") or math.nan
    if _VALID_RR_RANGE_MS[0] <= rr_ms <= _VALID_RR_RANGE_MS[1]:
        measurements.setdefault("heart_rate", float(round(60_000 / rr_ms)))
    for axis_name, interval_name in _INTERVALS_BY_AXIS.items():
        angle = measurements.get(axis_name, math.nan)
        if angle in _AMBIGUOUS_AXIS_CODES and interval_name not in measurements:
            del measurements[axis_name]
        elif angle > 180:
            measurements[axis_name] = angle - 360
    return {name: measurements[name] for name in CART_MEASUREMENT_NAMES if name in measurements}
