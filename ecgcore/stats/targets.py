"""Validating labels and scores, and converting them to one representation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from ecgcore.core.array_types import Array, ArrayLike, BoolArray, FloatArray, IntArray
from ecgcore.core.errors import InputError, MissingOptionError, check_choice, format_item_list
from ecgcore.core.validation import check_finite, to_floats, to_numpy
from ecgcore.stats.class_matching import ClassOptions, encode_labels, get_class_key

TASKS = ("binary", "multiclass", "multilabel")
# Probabilities are clipped to this before a logarithm. It is about the spacing of float32 values below 1.
MIN_PROBABILITY = 1e-7
# Allows for probabilities that were rounded to two decimals.
_SUM_TOLERANCE = 0.02
# Allows for float32 rounding just outside [0, 1].
# The prefixes of a plain table's columns, which are not part of the class names.
_COLUMN_PREFIXES = ("true_", "prob_", "logit_")
_RANGE_TOLERANCE = 1e-6
# Logits rarely exceed this, so larger non-negative scores are probably percentages.
_MAX_TYPICAL_LOGIT = 20
_NO_OPTIONS = ClassOptions()


@dataclass(frozen=True, eq=False)
class LabeledProbabilities:
    """Validated labels with their predicted probabilities.

    Attributes
    ----------
    task : {"binary", "multiclass", "multilabel"}
    labels : ndarray of shape (n_samples,) or (n_samples, n_classes)
        Class indices, or indicators for a multi-label task.
    probs : ndarray of shape (n_samples, n_classes)
        In float64. A binary task has the columns ``[1 - p, p]``.
    """

    task: str
    labels: IntArray
    probs: FloatArray

    @cached_property
    def flags(self) -> BoolArray:
        """The labels as indicators of shape (n_samples, n_classes)."""
        return to_indicator_matrix(self.labels, self.probs.shape[1])

    @cached_property
    def top_label(self) -> tuple[FloatArray, BoolArray]:
        """The probability of the most probable class, and whether that class is correct; both (n_samples, 1)."""
        class_indices = self.probs.argmax(1)[:, None]
        return np.take_along_axis(self.probs, class_indices, 1), class_indices == self.labels[:, None]

    @property
    def confidences_and_outcomes(self) -> tuple[FloatArray, BoolArray]:
        """The confidences and outcomes for calibration error: per class for a multi-label task, else `top_label`."""
        return (self.probs, self.flags) if self.task == "multilabel" else self.top_label

    @property
    def evaluated_class_indices(self) -> range:
        """Indices of the classes to evaluate: only the positive class of a binary task."""
        return range(1 if self.task == "binary" else 0, self.probs.shape[1])

    def take(self, rows: IntArray | BoolArray) -> LabeledProbabilities:
        """Return the samples at `rows`."""
        return LabeledProbabilities(self.task, self.labels[rows], self.probs[rows])


def to_indicator_matrix(labels: IntArray | BoolArray, n_classes: int) -> BoolArray:
    """Convert class indices or 0/1 indicators to booleans of shape (n_samples, n_classes)."""
    return np.asarray(labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.arange(n_classes))


def infer_task(labels: IntArray | BoolArray, class_count: int) -> str:
    """Return the task of `labels`: class indices of shape (n_samples,), or indicators with a column per class."""
    if labels.ndim == 2:
        return "multilabel"
    return "binary" if class_count <= 2 else "multiclass"


def list_default_classes(task: str, class_count: int) -> tuple[str, ...]:
    """Return the names of classes that the input does not name."""
    return ("Negative", "Positive") if task == "binary" else tuple(f"Class {index}" for index in range(class_count))


def sum_rows(values: FloatArray) -> FloatArray:
    """Sum each row by a matrix product, which is several times faster than a reduction along a short axis."""
    return np.asarray(values @ np.ones(values.shape[1]))


def validate_scores(values: ArrayLike, name: str) -> FloatArray:
    """Return `values` as finite float64 of shape (n_samples, n_columns). `name` is used in error messages."""
    scores = to_floats(values, name).astype(np.float64, copy=False)
    if scores.ndim not in (1, 2):
        raise InputError(f"{name} must have shape (n_samples,) or (n_samples, n_classes); got {scores.shape}.")
    return check_finite(scores.reshape(len(scores), -1), name)


def validate_probabilities(values: ArrayLike, name: str = "y_prob") -> FloatArray:
    """Return `values` as float64 of shape (n_samples, n_columns); raise `InputError` if any is outside [0, 1]."""
    probs = validate_scores(values, name)
    low = probs.min()
    high = probs.max()
    if low < -_RANGE_TOLERANCE or high > 1 + _RANGE_TOLERANCE:
        is_percentage = low >= 0 and _MAX_TYPICAL_LOGIT < high <= 100
        diagnosis = "percentages; divide them by 100" if is_percentage else "logits, not probabilities"
        row_index = int(np.argmax(((probs < -_RANGE_TOLERANCE) | (probs > 1 + _RANGE_TOLERANCE)).any(1)))
        raise InputError(
            f"{name} runs from {low:.3g} to {high:.3g} (first outside 0 to 1: row {row_index}). "
            f"These look like {diagnosis}."
        )
    return probs.clip(0, 1) if low < 0 or high > 1 else probs


def has_unit_row_sums(probs: FloatArray) -> bool:
    """Test whether every row of `probs` sums to one."""
    return bool(np.abs(sum_rows(probs) - 1).max() <= _SUM_TOLERANCE)


def _validate_labels(y_true: ArrayLike, row_count: int) -> Array:
    labels = to_numpy(y_true, "y_true")
    if labels.ndim not in (1, 2) or len(labels) != row_count:
        raise InputError(f"y_true has shape {labels.shape}, but there are {row_count:,} rows of scores.")
    if labels.dtype == object:
        is_missing = pd.isna(labels).reshape(row_count, -1).any(1)
        if is_missing.any():
            raise InputError(f"y_true is missing in row {is_missing.argmax()}, counting from 0.")
        labels = to_numpy(labels.tolist(), "y_true")
    if labels.dtype.kind not in "biufUST" or labels.ndim > 2:
        raise InputError(f"y_true must contain integers, booleans or class names; got dtype {labels.dtype}.")
    if labels.dtype.kind == "f":
        check_finite(labels, "y_true")
    return labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels


def get_column_names(values: ArrayLike) -> list[str] | None:
    """Return the class names in the header of a DataFrame with several named columns."""
    if not isinstance(values, pd.DataFrame) or isinstance(values.columns, pd.RangeIndex) or values.shape[1] < 2:
        return None
    names = [str(name) for name in values.columns]
    prefix = next((item for item in _COLUMN_PREFIXES if all(name.lower().startswith(item) for name in names)), "")
    return [name[len(prefix) :] for name in names]


def match_column_names(y_true: ArrayLike, scores: ArrayLike, options: ClassOptions) -> tuple[ArrayLike, ClassOptions]:
    """Apply the class names in DataFrame headers: order the columns of `y_true` as those of `scores`."""
    score_names = get_column_names(scores)
    score_keys = [get_class_key(name) for name in score_names or ()]
    if options.class_keys and set(score_keys) == set(options.class_keys) and score_keys != options.class_keys:
        raise InputError(f"class_names must be in the order of the score columns: {format_item_list(score_keys, 8)}.")
    class_keys = options.class_keys or score_keys
    label_keys = [get_class_key(name) for name in get_column_names(y_true) or ()]
    if isinstance(y_true, pd.DataFrame) and label_keys and sorted(label_keys) == sorted(class_keys):
        return y_true.iloc[:, [label_keys.index(key) for key in class_keys]], options
    if score_names and options.class_names is None:
        labels = to_numpy(y_true, "y_true")
        if labels.size == np.shape(scores)[0]:
            keys = {get_class_key(label) for label in pd.unique(labels.ravel().astype(str))}
            if keys <= set(score_keys):
                return y_true, replace(options, class_names=score_names)
    return y_true, options


def _validate_indicators(labels: Array, column_count: int) -> BoolArray:
    if labels.shape[1] != column_count and (labels.shape[1], column_count) != (2, 1):
        raise InputError(
            f"y_true must have one column for each of the {column_count} score columns; got {labels.shape[1]}."
        )
    indicators = labels == 1
    if not (indicators | (labels == 0)).all() and not (indicators | (labels == -1)).all():
        row_index = np.argmax((~indicators & (labels != 0)).any(1))
        raise InputError(f"y_true with several columns must contain only 0 or 1; row {row_index} has another value.")
    return np.asarray(indicators)


def resolve_labels(
    y_true: ArrayLike, scores: FloatArray, task: str | None, *, exclusive: bool, options: ClassOptions = _NO_OPTIONS
) -> tuple[str, IntArray]:
    """Determine the task, and encode the labels for it.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    scores : ndarray of shape (n_samples, n_columns)
        Only its shape is used.
    task : str or None
        One of `TASKS`, or None to infer it.
    exclusive : bool
        Whether the scores of a row can belong to mutually exclusive classes.
    options : ClassOptions
        Maps label values to score columns.

    Returns
    -------
    task : str
    labels : ndarray
        Class indices of shape (n_samples,), or indicators of shape (n_samples, n_columns) for a multi-label task.
    """
    if task is not None:
        check_choice("task", task, TASKS)
    labels = _validate_labels(y_true, len(scores))
    column_count = scores.shape[1]
    if labels.ndim == 1:
        labels = encode_labels(labels, column_count, options)
    else:
        if len(options.class_keys) not in (0, labels.shape[1]):
            raise InputError(f"class_names has {len(options.class_keys)} names for {labels.shape[1]} label columns.")
        indicators = _validate_indicators(labels, column_count)
        is_one_hot = indicators.sum(1) == 1
        if column_count > 1 and (task == "multilabel" or (task is None and not (is_one_hot.all() and exclusive))):
            return "multilabel", indicators.astype(np.int8)
        if not is_one_hot.all():
            raise InputError(
                f"Row {is_one_hot.argmin()} of y_true does not have exactly one label, so the task is multi-label."
            )
        labels = indicators.argmax(1)
        if column_count == 1 and options.is_first_class_positive:
            labels = 1 - labels
    if task == "multilabel":
        label_columns = labels[:, None] if column_count == 1 else to_indicator_matrix(labels, column_count)
        return task, label_columns.astype(np.int8)
    if task == "binary" and column_count > 2:
        raise InputError(f"A binary task has one or two columns of scores; got {column_count}.")
    return task or infer_task(labels, column_count), labels


def validate_predictions(
    y_true: ArrayLike, y_prob: ArrayLike, task: str | None = None, options: ClassOptions = _NO_OPTIONS
) -> LabeledProbabilities:
    """Validate labels and probabilities, and match them by `options`. A binary positive class gets index 1."""
    probs = validate_probabilities(y_prob)
    y_true, options = match_column_names(y_true, y_prob, options)
    is_exclusive = probs.shape[1] == 1 or has_unit_row_sums(probs)
    task, labels = resolve_labels(y_true, probs, task, exclusive=is_exclusive, options=options)
    if task == "multilabel":
        return LabeledProbabilities(task, labels, probs)
    if not is_exclusive:
        row_index = int(np.abs(sum_rows(probs) - 1).argmax())
        raise MissingOptionError(
            f"The probabilities in row {row_index} sum to {probs[row_index].sum():.3g}, not 1. "
            "If each class is scored separately, pass task='multilabel' (--task multilabel).",
            "task",
        )
    if probs.shape[1] == 1:
        return LabeledProbabilities(task, labels, np.hstack([1 - probs, probs]))
    if options.is_first_class_positive:
        return LabeledProbabilities(task, 1 - labels, probs[:, ::-1])
    return LabeledProbabilities(task, labels, probs)


def resolve_task_shape(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    task: str | None = None,
    *,
    class_names: Sequence[str] | None = None,
    positive_label: object = None,
    label_base: int | None = None,
) -> str:
    """Determine the task from labels and probabilities.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, class names, or a 0/1 indicator per class.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
        Probabilities. Two unnamed columns are ``[1 - p, p]``.
    task : {"binary", "multiclass", "multilabel"}, optional
        Inferred by default.
    class_names : sequence of str, optional
        The class of each column of `y_prob`. Required if `y_true` holds names that do not determine the column order.
    positive_label : object, optional
        The label whose probability is ``p`` in a binary task.
    label_base : {0, 1}, optional
        The label of the first column. Required if integer labels include neither 0 nor `n_classes`.

    Returns
    -------
    task : {"binary", "multiclass", "multilabel"}

    Raises
    ------
    InputError
        If the shapes disagree, `y_prob` is not probabilities, or the labels cannot be mapped to its columns.

    Examples
    --------
    >>> resolve_task_shape(["AF", "AFL"], [0.9, 0.2], positive_label="AF")
    'binary'
    """
    return validate_predictions(y_true, y_prob, task, ClassOptions(class_names, positive_label, label_base)).task


def compute_clipped_logit(probs: FloatArray) -> FloatArray:
    """Return the log-odds of `probs`, which are clipped by `MIN_PROBABILITY` so that the result is finite."""
    return np.asarray(scipy.special.logit(probs.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)))


def to_probabilities(logits: FloatArray, task: str) -> FloatArray:
    """Convert logits of shape (n_samples, n_columns). One column of a single-label task gives ``[1 - p, p]``."""
    logits = logits.astype(np.float64, copy=False)
    if task == "multilabel":
        return np.asarray(scipy.special.expit(logits))
    if logits.shape[1] == 1:
        return np.asarray(scipy.special.expit(np.hstack([-logits, logits])))
    return np.asarray(scipy.special.softmax(logits, 1))


def to_logits(probs: FloatArray, task: str) -> FloatArray:
    """Convert probabilities of shape (n_samples, n_columns) to finite logits of the same shape."""
    return (
        compute_clipped_logit(probs)
        if task == "multilabel" or probs.shape[1] == 1
        else np.log(probs.clip(MIN_PROBABILITY))
    )


def compute_saturated_fraction(probs: FloatArray) -> float:
    """Return the fraction of rows with a probability within `MIN_PROBABILITY` of 0 or 1."""
    return float(((probs < MIN_PROBABILITY) | (probs > 1 - MIN_PROBABILITY)).any(1).mean())
