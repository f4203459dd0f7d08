"""The error of the generator's interval and axis controls, by `measure_intervals` on its output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecgcore import measure_intervals, sample
from ecgcore.core.array_types import FloatArray
from ecgcore.generation.conditions import MEASUREMENT_RANGES

_NAMES = tuple(MEASUREMENT_RANGES)
# Diagnoses that no value of a control contradicts.
_LABELS = (None, ["MI"], ["STTC"], ["HYP"], ["CD"], ["IMI"], ["ASMI"], ["LVH"], ["ISC_"], ["NDT"])
_HEART_RATE_RANGE_BPM = (45, 130)
# The intervals that are assumed where none is requested.
_TYPICAL_VALUES = {"pr_ms": 180, "qrs_ms": 100, "qtc_ms": 440}
_MIN_JT_MS = 120


def measure_controls(ecgs: FloatArray, fs: float) -> FloatArray:
    """Return the PR, QRS, QTc and axis of each ECG, with shape (n_ecgs, 4)."""
    measurements = [measure_intervals(ecg, fs) for ecg in ecgs]
    return np.array([[getattr(item, name) for name in _NAMES] for item in measurements])


def compute_absolute_errors(measured: FloatArray, expected: FloatArray) -> FloatArray:
    """Return the errors of values of shape (n_ecgs, 4), with that of the axis from 0 to 180 degrees."""
    errors = measured - expected
    errors[:, -1] = (errors[:, -1] + 180) % 360 - 180
    return np.abs(errors)


def build_requests(names: Sequence[str], ecg_count: int, seed: int) -> dict[str, Any]:
    """Return a ``cond`` with uniform values of `names`, mixed diagnoses, and rates at which PR and QT fit into RR."""
    rng = np.random.default_rng(seed)
    cond: dict[str, Any] = {name: rng.uniform(*MEASUREMENT_RANGES[name], ecg_count) for name in names}
    values: Mapping[str, Any] = _TYPICAL_VALUES | cond
    rr_s = 60 / np.linspace(*_HEART_RATE_RANGE_BPM)[:, None] * np.ones(ecg_count)
    is_feasible = values["pr_ms"] + values["qtc_ms"] * np.cbrt(rr_s) <= 1000 * rr_s
    is_feasible &= values["qrs_ms"] + _MIN_JT_MS <= values["qtc_ms"] * np.cbrt(rr_s)
    max_rates = np.floor(np.where(is_feasible, 60 / rr_s, 0).max(0))
    cond["heart_rate"] = rng.uniform(_HEART_RATE_RANGE_BPM[0], max_rates)
    cond["labels"] = [_LABELS[index % len(_LABELS)] for index in range(ecg_count)]
    return cond


def _format_error(errors: FloatArray) -> str:
    return f"{np.nanmean(errors):.1f} ({np.isnan(errors).mean():.0%} unmeasurable)"


def measure_control_errors(ecg_count: int = 200, seed: int = 1800) -> dict[str, float | str]:
    """Return the mean absolute error of each control, alone and together, at 500 and 100 Hz."""
    rows: dict[str, float | str] = {}
    for fs in (500, 100):
        for names in (*([name] for name in _NAMES), _NAMES):
            cond = build_requests(names, ecg_count, seed)
            expected = np.column_stack([cond.get(name, np.full(ecg_count, np.nan)) for name in _NAMES])
            errors = compute_absolute_errors(
                measure_controls(sample(n=ecg_count, cond=cond, fs=fs, seed=seed), fs), expected
            )
            mode = "alone" if len(names) == 1 else "together"
            for name in names:
                rows[f"Error of {name}, {mode}, {fs} Hz"] = _format_error(errors[:, _NAMES.index(name)])
    return rows


def measure_control_side_effects(ecg_count: int = 200, seed: int = 1801, fs: float = 500) -> dict[str, float | str]:
    """Return the mean absolute change of the other three measurements when one control is set with the same seed."""
    rows: dict[str, float | str] = {}
    for name in _NAMES:
        cond = build_requests([name], ecg_count, seed) | {"rhythm": "sinus"}
        unset = {key: value for key, value in cond.items() if key != name}
        before, after = (
            measure_controls(sample(n=ecg_count, cond=item, fs=fs, seed=seed), fs) for item in (unset, cond)
        )
        changes = np.nanmean(compute_absolute_errors(after, before), 0)
        rows |= {
            f"Change of {other} with {name}": float(change)
            for other, change in zip(_NAMES, changes, strict=True)
            if other != name
        }
    return rows
