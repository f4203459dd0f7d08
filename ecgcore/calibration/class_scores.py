"""One-versus-rest labels and probabilities by class name, and options that have a value per class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ecgcore.core.array_types import ArrayLike, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.io.predictions import Split
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.class_matching import ClassOptions, get_class_key
from ecgcore.stats.targets import get_column_names, list_default_classes, validate_predictions

type ClassValues = float | Sequence[float] | FloatArray | Mapping[str, float] | pd.Series
"""One number for all classes, a number for each class in order, or numbers by class name."""


@dataclass(frozen=True, eq=False)
class ClassScores:
    """The evaluated classes of some rows: every class, or the positive class of a binary task.

    Attributes
    ----------
    classes : tuple of str
    indicators, probs : ndarray of shape (n_samples, n_classes)
    group_indices : ndarray of shape (n_samples,)
        The patient of each row.
    """

    classes: tuple[str, ...]
    indicators: BoolArray
    probs: FloatArray
    group_indices: IntArray

    @classmethod
    def from_split(cls, split: Split, classes: Sequence[str]) -> Self:
        """Select the evaluated classes of `split`, whose columns are `classes`."""
        labeled = split.outcomes
        start = labeled.evaluated_class_indices.start
        return cls(tuple(classes[start:]), labeled.flags[:, start:], labeled.probs[:, start:], split.patients)

    @classmethod
    def from_arrays(
        cls, y_true: ArrayLike, y_prob: ArrayLike, groups: ArrayLike | None, task: str | None, options: ClassOptions
    ) -> Self:
        """Validate the arguments of a public function, and name the classes from `options` or DataFrame headers."""
        labeled = validate_predictions(y_true, y_prob, task, options)
        indices = labeled.evaluated_class_indices
        names = options.class_names
        if names is None:
            names = get_column_names(y_prob) or get_column_names(y_true)
        if names is None:
            names = list_default_classes(labeled.task, labeled.probs.shape[1])
        classes = tuple(map(str, names))[-len(indices) :]
        if labeled.task == "binary" and options.positive_label is not None:
            classes = (str(options.positive_label),)
        group_indices = encode_groups(groups, len(labeled.probs))
        return cls(classes, labeled.flags[:, indices.start :], labeled.probs[:, indices.start :], group_indices)

    @property
    def index(self) -> pd.Index:
        """The index of a table with a row per class."""
        return pd.Index(self.classes, name="class")

    def take(self, mask: BoolArray) -> ClassScores:
        """Return the rows where `mask` is true."""
        return ClassScores(self.classes, self.indicators[mask], self.probs[mask], self.group_indices[mask])


def _order_by_class(values: Mapping[str, float] | pd.Series, classes: Sequence[str], option: str) -> list[float]:
    keys = [get_class_key(name) for name in classes]
    if unknown := [name for name, _ in values.items() if get_class_key(name) not in keys]:
        raise InputError(
            f"{option} names {format_item_list(unknown)}, but the evaluated classes are {format_item_list(classes, 8)}."
        )
    values_by_key = {get_class_key(name): value for name, value in values.items()}
    return [values_by_key.get(key, np.nan) for key in keys]


def resolve_class_values(values: ClassValues, classes: Sequence[str], option: str) -> FloatArray:
    """Return a value in [0, 1] for each of `classes`, with NaN for a class without one. `option` names the argument."""
    is_named = isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex)
    if is_named or isinstance(values, Mapping):
        values = _order_by_class(dict(values), classes, option)  # type: ignore[arg-type]
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be a number, or a number for each class; got {values!r}.") from error
    if array.shape not in ((), (len(classes),)):
        raise InputError(f"{option} must be one number, or one for each of {len(classes)} classes; got {array.shape}.")
    if ((array < 0) | (array > 1)).any() or (array.ndim == 0 and np.isnan(array)):
        raise InputError(f"{option} must be from 0 to 1; got {array.tolist()}.")
    return np.full(len(classes), array)


def resolve_prevalence(prevalence: ClassValues | None, classes: Sequence[str]) -> FloatArray:
    """Return the prevalence of each of `classes`, with NaN for a class that keeps its observed prevalence."""
    if prevalence is None:
        return np.full(len(classes), np.nan)
    values = resolve_class_values(prevalence, classes, "prevalence")
    if np.isin(values, (0, 1)).any():
        raise InputError(f"prevalence must be above 0 and below 1; got {values.tolist()}.")
    return values
