"""Extending a recalibration by the logit shift from the validation prevalence to a target prevalence."""

from dataclasses import replace

import numpy as np
import scipy

from ecgcore.calibration.class_scores import ClassValues, resolve_prevalence
from ecgcore.calibration.recalibration import Recalibration, get_or_fit_recalibration
from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.errors import format_item_list
from ecgcore.io.predictions import Predictions, Split
from ecgcore.stats.targets import compute_clipped_logit, to_logits, to_probabilities

_SUM_TOLERANCE = 0.02  # Allows for prevalences that were rounded to two decimals.


def _complete_class_distribution(target: FloatArray, source: FloatArray) -> FloatArray | None:
    """Give the classes without a `target` the remainder in the proportions of `source`; None if the sum cannot be 1."""
    is_missing = np.isnan(target)
    remainder = 1 - np.nansum(target)
    if not is_missing.any():
        return target if abs(remainder) <= _SUM_TOLERANCE else None
    if remainder <= 0:
        return None
    return np.where(is_missing, remainder * source / source[is_missing].sum(), target)


def _add_note(recalibration: Recalibration, note: str) -> Recalibration:
    return replace(recalibration, notes=[*recalibration.notes, note])


def _fit_intercepts(recalibration: Recalibration, val: Split, is_fitted: BoolArray) -> FloatArray:
    """Return the logit offsets that make the mean probability of the classes `is_fitted` their prevalence in `val`.

    A temperature has no intercept, so it keeps the prior of a model that was trained on balanced classes.
    """
    labeled = val.outcomes
    indices = np.array(labeled.evaluated_class_indices)[is_fitted]
    logits = to_logits(recalibration.apply(labeled, val.logits).probs, labeled.task)
    expected = compute_clipped_logit(labeled.flags[:, indices].mean(0))
    offsets = np.zeros(logits.shape[1])

    def compute_residuals(values: FloatArray) -> FloatArray:
        offsets[indices] = values
        return compute_clipped_logit(to_probabilities(logits + offsets, labeled.task)[:, indices].mean(0)) - expected

    intercepts = np.zeros(len(is_fitted))
    if is_fitted.any():
        intercepts[is_fitted] = scipy.optimize.least_squares(compute_residuals, np.zeros(len(indices))).x
    return intercepts


def _add_prior_shift(recalibration: Recalibration, fit: Predictions, prevalence: ClassValues | None) -> Recalibration:
    """Add ``prior_shift`` to a recalibration that was fitted on `fit`, or a note that says why there is none."""
    target = resolve_prevalence(prevalence, fit.evaluated_classes)
    if np.isnan(target).all():
        return recalibration
    refusal = "The prevalence adjusts PPV and NPV, but not the recalibration"
    if fit.val is None:
        return _add_note(recalibration, f"{refusal}: there are no validation rows to shift it from.")
    class_indices = fit.val.outcomes.evaluated_class_indices
    source = fit.val.outcomes.flags[:, class_indices].mean(0)
    is_degenerate = np.isin(source, (0, 1))
    if fit.task != "multiclass":
        shifts = scipy.special.logit(target) - scipy.special.logit(source)
    elif is_degenerate.any():
        return _add_note(recalibration, f"{refusal}: a class has no validation rows.")
    elif (distribution := _complete_class_distribution(target, source)) is None:
        return _add_note(recalibration, f"{refusal}: the prevalences of exclusive classes must sum to 1.")
    else:
        shifts = np.log(distribution / source)
    shifts = shifts + _fit_intercepts(recalibration, fit.val, np.isfinite(shifts))
    if skipped := np.array(fit.evaluated_classes)[is_degenerate & ~np.isnan(target)].tolist():
        note = f"{refusal} of {format_item_list(skipped)}: the validation rows lack positives or negatives."
        recalibration = _add_note(recalibration, note)
    prior_shift = {
        index: float(shift) for index, shift in zip(class_indices, shifts, strict=True) if np.isfinite(shift)
    }
    if not prior_shift:
        return recalibration
    return _add_note(
        replace(recalibration, parameters=recalibration.parameters | {"prior_shift": prior_shift}),
        "The recalibration includes a shift from the validation prevalence to the given one. It is evaluated on the "
        "test rows as they are, so it is miscalibrated there if their prevalence differs from the given one.",
    )


def fit_shifted_recalibration(fit: Predictions, method: str, prevalence: ClassValues | None) -> Recalibration | None:
    """Return the result of `get_or_fit_recalibration`, with the prior shift to `prevalence` if one is given."""
    recalibration = get_or_fit_recalibration(fit, method)
    return _add_prior_shift(recalibration, fit, prevalence) if recalibration else None
