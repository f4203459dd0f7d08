"""The conditions that response curves sweep, and the result of one sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.plotting.html_report import Section
from ecgcore.plotting.style import Figure
from ecgcore.stats.decisions import apply_threshold
from ecgcore.validation.plots import plot_response_curves

_BAND_PERCENTILES = (10, 90)


class Sweep(NamedTuple):
    """How a condition is named within a sentence, its unit as a suffix, its decimals and its default values."""

    title: str
    unit: str
    decimal_count: int
    values: Sequence[float]

    @property
    def label(self) -> str:
        """The title with a capital."""
        return self.title[0].upper() + self.title[1:]

    def format_value(self, value: float) -> str:
        """Format `value` with its unit."""
        return f"{value:z.{self.decimal_count}f}{self.unit}"


SWEEPS = {
    "heart_rate": Sweep("heart rate", " bpm", 0, (*range(40, 121, 10), 135, 150)),
    "pr_ms": Sweep("PR interval", " ms", 0, range(120, 301, 20)),
    "qrs_ms": Sweep("QRS duration", " ms", 0, range(80, 171, 10)),
    "qtc_ms": Sweep("QTc interval", " ms", 0, range(370, 551, 20)),
    "axis_deg": Sweep("QRS axis", "°", 0, range(-90, 181, 30)),
    "noise_level": Sweep("noise level", "", 2, (0, 0.2, 0.4, 0.6, 0.8, 1)),
    "age": Sweep("age", " years", 0, range(20, 91, 10)),
}


@dataclass(frozen=True, eq=False)
class ResponseCurves:
    """The result of `compute_response_curves`.

    Attributes
    ----------
    condition : str
        A key of `SWEEPS`.
    values : ndarray of shape (n_values,)
        In ascending order.
    probabilities : ndarray of shape (n_values, n_seeds, n_classes)
    thresholds : Series
        By class, in the order of `probabilities`. NaN for a class without one.
    fixed_conditions : dict
        The other conditions of every ECG.
    """

    condition: str
    values: FloatArray
    probabilities: FloatArray
    thresholds: pd.Series
    fixed_conditions: dict[str, Any]

    @property
    def sweep(self) -> Sweep:
        """The names and the unit of `condition`."""
        return SWEEPS[self.condition]

    @cached_property
    def _medians(self) -> FloatArray:
        return np.asarray(np.median(self.probabilities, axis=1))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each ``class`` and ``value``: the ``median`` over the seeds, and the band ``low`` to ``high``."""
        low, high = np.percentile(self.probabilities, _BAND_PERCENTILES, axis=1)
        index = pd.MultiIndex.from_product([self.thresholds.index, self.values], names=["class", "value"])
        columns = {"median": self._medians, "low": low, "high": high}
        return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index).reset_index()

    @cached_property
    def crossings(self) -> pd.DataFrame:
        """A row for each crossing of a ``class``'s median: its ``threshold``, ``value`` and ``direction``.

        The value is interpolated linearly between the two nearest values of the sweep.
        """
        rows = []
        for (name, threshold), medians in zip(self.thresholds.items(), self._medians.T, strict=True):
            is_positive = apply_threshold(medians, threshold)
            for index in np.flatnonzero(np.diff(is_positive)):
                pair = np.array([index + 1, index] if is_positive[index] else [index, index + 1])
                value = float(np.interp(threshold, medians[pair], self.values[pair]))
                rows.append((name, threshold, value, "falls" if is_positive[index] else "rises"))
        return pd.DataFrame(rows, columns=["class", "threshold", "value", "direction"])

    @property
    def headline(self) -> str:
        """One sentence on the crossings."""
        parts = [
            f"{name} {direction} through its threshold at {self.sweep.format_value(value)}"
            for name, _, value, direction in self.crossings.itertuples(index=False)
        ]
        return f"On synthetic ECGs, {'; '.join(parts) or 'no median probability crosses its threshold'}."

    @property
    def caption(self) -> str:
        """How the ECGs were drawn, and what the figure shows."""
        fixed = ", ".join(f"{name} = {value}" for name, value in self.fixed_conditions.items())
        return (
            f"The ECGs are synthetic, so the curves show what the model responds to, not its accuracy on patients. "
            f"Each value has the same {self.probabilities.shape[1]} seeds ({fixed}). A line is the median, a band runs "
            f"from the {_BAND_PERCENTILES[0]}th to the {_BAND_PERCENTILES[1]}th percentile, and a diamond marks where "
            "the median crosses the class's threshold."
        )

    def format_table(self) -> pd.DataFrame:
        """Return each class's threshold, the range of its median, and its crossings, as text."""
        rows = {}
        for (name, threshold), medians in zip(self.thresholds.items(), self._medians.T, strict=True):
            crossings = self.crossings.loc[self.crossings["class"] == name, ["direction", "value"]].to_numpy()
            text = ", ".join(f"{direction} at {self.sweep.format_value(value)}" for direction, value in crossings)
            side = "above" if apply_threshold(medians, threshold)[0] else "below"
            rows[name] = {
                "Threshold": "none" if np.isnan(threshold) else f"{threshold:.3f}",
                "Median probability": f"{medians.min():.3f} to {medians.max():.3f}",
                "Crossing": "" if np.isnan(threshold) else text or f"none: always {side}",
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Class")

    def plot(self) -> Figure:
        """Draw each class's median and band against the condition, with its crossings."""
        unit = self.sweep.unit.strip()
        return plot_response_curves(
            self.table, self.crossings, f"{self.sweep.label} ({unit})" if unit else self.sweep.label
        )

    def build_section(self) -> Section:
        """Return the section of the validation report."""
        title = f"Response to the {self.sweep.title}"
        return Section(title, f"{self.headline} {self.caption}", self.plot(), self.format_table())

    def summary(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values."""
        return {
            "synthetic": True,
            "n_seeds": self.probabilities.shape[1],
            "cond": self.fixed_conditions,
            "curves": self.table.to_dict("records"),
            "crossings": self.crossings.to_dict("records"),
        }
