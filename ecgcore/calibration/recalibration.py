"""Temperature scaling, Platt scaling and isotonic regression, fitted on the validation split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np
import scipy

from ecgcore.calibration.logistic import fit_intercept_and_slope
from ecgcore.calibration.temperature import describe_temperature_problems, fit_temperature
from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.errors import check_choice
from ecgcore.io.predictions import Predictions
from ecgcore.stats.bootstrap import compute_linearized_interval
from ecgcore.stats.targets import LabeledProbabilities, compute_clipped_logit, sum_rows, to_logits, to_probabilities

MISSING_CLASS_NOTE = "The recalibration needs every exclusive class, so it is not applied."
_CLASS_PARAMETERS = ("classes", "prior_shift")  # The parameters that map a class index to a value.
_NORMALIZATION_OFFSET = 1e-12  # Keeps a row of zeros normalizable.


class RecalibrationMethod(StrEnum):
    """The values of ``method`` and ``--method``."""

    TEMPERATURE = "temperature"
    PLATT = "platt"
    ISOTONIC = "isotonic"


RECALIBRATION_METHODS = {
    RecalibrationMethod.TEMPERATURE.value: "Temperature scaling",
    RecalibrationMethod.PLATT.value: "Per-class Platt scaling",
    RecalibrationMethod.ISOTONIC.value: "Per-class isotonic regression",
}


@dataclass(frozen=True)
class Recalibration:
    """A fitted map from scores to probabilities.

    Attributes
    ----------
    method : {"temperature", "platt", "isotonic"}
    parameters : dict
        ``temperature`` with its 95% limits ``low`` and ``high``; or ``classes``, which maps a class index to its
        ``slope`` and ``intercept`` (Platt) or to the knots ``from`` and ``to`` (isotonic). ``prior_shift``, if
        present, maps a class index to a term that is then added to its logit.
    notes : list of str
    """

    method: str
    parameters: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    @property
    def is_temperature_scaling(self) -> bool:
        """Whether `parameters` has a temperature."""
        return self.method == RecalibrationMethod.TEMPERATURE

    def apply(self, labeled: LabeledProbabilities, logits: FloatArray) -> LabeledProbabilities:
        """Return `labeled` with recalibrated probabilities. `logits` are those of the same rows."""
        if self.is_temperature_scaling:
            probs = to_probabilities(logits / self.parameters["temperature"], labeled.task)
        else:
            probs = self._apply_class_curves(labeled)
        if "prior_shift" in self.parameters:
            shifts = [self.parameters["prior_shift"].get(index, 0.0) for index in range(probs.shape[1])]
            probs = to_probabilities(to_logits(probs, labeled.task) + shifts, labeled.task)
        return LabeledProbabilities(labeled.task, labeled.labels, probs)

    def to_dict(self, classes: Sequence[str]) -> dict[str, Any]:
        """Return ``method`` and the parameters, with each class index replaced by its name in `classes`."""
        return {"method": self.method, **_rename_class_keys(self.parameters, dict(enumerate(classes)))}

    def _apply_class_curves(self, labeled: LabeledProbabilities) -> FloatArray:
        probs = labeled.probs.copy()
        for index, curve in self.parameters["classes"].items():
            if self.method == RecalibrationMethod.PLATT:
                probs[:, index] = scipy.special.expit(
                    curve["slope"] * compute_clipped_logit(probs[:, index]) + curve["intercept"]
                )
            else:
                probs[:, index] = np.interp(probs[:, index], curve["from"], curve["to"])
        if labeled.task == "binary":
            probs[:, 0] = 1 - probs[:, 1]
        elif labeled.task == "multiclass":
            probs += _NORMALIZATION_OFFSET
            probs /= sum_rows(probs)[:, None]
        return probs


def _rename_class_keys(parameters: dict[str, Any], new_keys: Mapping[int, object]) -> dict[str, Any]:
    """Replace each class index by its entry in `new_keys`, and drop the classes without one."""
    return parameters | {
        name: {new_keys[index]: value for index, value in parameters[name].items() if index in new_keys}
        for name in _CLASS_PARAMETERS
        if name in parameters
    }


def transfer_recalibration(recalibration: Recalibration, fit: Predictions, site: Predictions) -> Recalibration | None:
    """Index a recalibration of `fit` by the classes of `site`, which comes from ``align_classes(site, fit)``.

    Return None if `fit` is multi-class and `site` lacks a class, since a softmax needs all of them.
    """
    if fit.task == "multiclass" and site.task != fit.task:
        return None
    site_indices = {fit.classes.index(name): index for index, name in enumerate(site.classes)}
    return replace(recalibration, parameters=_rename_class_keys(recalibration.parameters, site_indices))


def _fit_platt_curve(probs: FloatArray, outcomes: BoolArray) -> dict[str, Any] | None:
    # The smoothed targets of Platt (1999) keep the fit finite for a class with few positives.
    positive_count = outcomes.sum()
    negative_count = len(outcomes) - positive_count
    targets = np.where(outcomes, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    (intercept, slope), _ = fit_intercept_and_slope(probs, targets)
    return {"slope": float(slope), "intercept": float(intercept)} if np.isfinite(slope) else None


def _fit_isotonic_curve(probs: FloatArray, outcomes: BoolArray) -> dict[str, Any]:
    unique_probs, unique_indices, counts = np.unique(probs, return_inverse=True, return_counts=True)
    regression = scipy.optimize.isotonic_regression(np.bincount(unique_indices, outcomes) / counts, weights=counts)
    knot_indices = np.unique(np.concatenate([regression.blocks[:-1], regression.blocks[1:] - 1]))
    # A finite sample cannot support a probability of 0 or 1, so the limit is half an observation.
    min_probability = 0.5 / len(probs)
    return {
        "from": unique_probs[knot_indices],
        "to": regression.x[knot_indices].clip(min_probability, 1 - min_probability),
    }


def _fit_class_curves(method: str, labeled: LabeledProbabilities) -> Recalibration:
    fit_curve = _fit_platt_curve if method == RecalibrationMethod.PLATT else _fit_isotonic_curve
    curves = {}
    for index in labeled.evaluated_class_indices:
        outcomes = labeled.flags[:, index]
        if 0 < outcomes.mean() < 1 and (curve := fit_curve(labeled.probs[:, index], outcomes)):
            curves[index] = curve
    notes = []
    if skipped_count := len(labeled.evaluated_class_indices) - len(curves):
        notes.append(f"{skipped_count} class(es) cannot be fitted on the validation rows and are not recalibrated.")
    return Recalibration(method, {"classes": curves}, notes)


def fit_temperature_scaling(logits: FloatArray, labels: IntArray, group_indices: IntArray) -> Recalibration:
    """Fit the temperature, with a sandwich interval that treats each group as one unit."""
    temperature, influence = fit_temperature(logits, labels)
    notes = describe_temperature_problems(logits, labels, temperature)
    low, high = (np.nan, np.nan) if notes else compute_linearized_interval(temperature, influence, group_indices)
    parameters = {"temperature": temperature, "low": low, "high": high}
    return Recalibration(RecalibrationMethod.TEMPERATURE.value, parameters, notes)


def get_or_fit_recalibration(predictions: Predictions, method: str = "temperature") -> Recalibration | None:
    """Fit `method` on the validation split, or else return the recorded temperature. The test split is never used."""
    check_choice("method", method, RecalibrationMethod)
    val = predictions.val
    if method != RecalibrationMethod.TEMPERATURE:
        return _fit_class_curves(method, val.outcomes) if val else None
    if val:
        return fit_temperature_scaling(val.logits, val.outcomes.labels, val.patients)
    if predictions.temperature:
        note = "The run stores no validation rows, so its recorded temperature is applied."
        return Recalibration(method, {"temperature": predictions.temperature, "low": np.nan, "high": np.nan}, [note])
    return None
