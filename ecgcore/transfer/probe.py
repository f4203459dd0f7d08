"""Linear probes: logistic or ridge regression on frozen encoder features."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, ArrayLike, FloatArray, IntArray
from ecgcore.core.errors import InputError, check_choice, format_item_list
from ecgcore.core.numeric import compute_nanmean
from ecgcore.core.validation import to_feature_matrix, to_labels
from ecgcore.stats.classification_metrics import compute_class_aurocs, compute_decision_scores, predict_indicators
from ecgcore.stats.targets import LabeledProbabilities, infer_task
from ecgcore.transfer.regression import (
    MIN_SUBJECT_COUNT,
    REGRESSION,
    REGRESSION_METRICS,
    compute_regression_scores,
    compute_ridge_predictions,
)

PROBE_METRICS = ("auroc_macro", "accuracy", "balanced_accuracy", "f1_macro")
CLASSIFICATION = "classification"
# Without a task, this many integers of any size are classes; more must be small indices that repeat. Empirical.
_MAX_CODE_COUNT = 5
_MAX_CLASS_COUNT = 20
# Part of the probing protocol, so a fit that reaches it is not an error.
_MAX_ITERATIONS = 1000
# scikit-learn's input checks save and restore the process-wide warning filters, which concurrent calls corrupt.
_SKLEARN_LOCK = threading.Lock()


def get_task_metrics(task: str) -> tuple[str, ...]:
    """Return the metrics of a probe for `task`, starting with the headline metric."""
    return REGRESSION_METRICS if task == REGRESSION else PROBE_METRICS


@dataclass(frozen=True, eq=False)
class ProbeResult:
    """The test scores of one probe.

    Attributes
    ----------
    metrics : dict
        The value of each of `PROBE_METRICS`, or for regression ``mae`` and ``r2``.
    task : str
        ``"binary"``, ``"multiclass"``, ``"multilabel"`` or ``"regression"``.
    n_train, n_test : int
        The number of training and test rows.
    note : str or None
        Why a score is missing.
    per_class : dict
        Each class's ``auroc``, ``f1`` and ``positives``.
    """

    metrics: dict[str, float]
    task: str
    n_train: int
    n_test: int
    note: str | None = None
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def score(self) -> float:
        """The macro AUROC, or for regression the mean absolute error."""
        return self.metrics[get_task_metrics(self.task)[0]]

    def to_frame(self) -> pd.DataFrame:
        """Return `per_class` with one row per class."""
        return pd.DataFrame.from_dict(self.per_class, "index").rename_axis("class")


def build_probe() -> Any:
    """Build an unfitted probe: a standard scaler followed by logistic regression.

    Returns
    -------
    probe : sklearn.pipeline.Pipeline
        The scaler is a step of the pipeline, so it is fitted on the training rows only.

    Examples
    --------
    >>> list(build_probe().named_steps)
    ['scaler', 'probe']
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    regression = LogisticRegression(alpha=1.0, solver="lbfgs", max_iter=_MAX_ITERATIONS)
    return Pipeline([("scaler", StandardScaler()), ("probe", regression)])


def _fit_and_predict(train_features: FloatArray, labels: IntArray, test_features: FloatArray) -> FloatArray:
    from sklearn.callback import FitCallback

    class IterationLimit(FitCallback):  # type: ignore[misc]
        """Stops the solver at its limit. A fit that a callback stops raises no ConvergenceWarning."""

        def on_fit_task_end(self, estimator: Any, context: Any) -> bool:
            return bool(context.task_id + 1 >= estimator.max_iter)

    probe = build_probe()
    probe["probe"].set_callbacks(IterationLimit())
    with _SKLEARN_LOCK:
        return np.asarray(probe.fit(train_features, labels).predict_proba(test_features))


def compute_probe_probabilities(
    train_features: FloatArray, labels: IntArray, test_features: FloatArray, n_classes: int
) -> FloatArray:
    """Fit a probe, and return test probabilities of shape (n_test, n_classes); NaN for classes it cannot fit."""
    probabilities = np.full((len(test_features), n_classes), np.nan)
    if labels.ndim == 2:
        for class_index in np.flatnonzero(labels.min(0) != labels.max(0)):
            probabilities[:, class_index] = _fit_and_predict(train_features, labels[:, class_index], test_features)[
                :, 1
            ]
    elif len(class_indices := np.unique(labels)) > 1:
        probabilities[:, class_indices] = _fit_and_predict(train_features, labels, test_features)
    return probabilities


def compute_probe_scores(
    labels: IntArray, probs: FloatArray, weights: FloatArray | None = None
) -> dict[str, FloatArray]:
    """Compute `PROBE_METRICS` and the per-class metrics for each column of `weights`."""
    is_fitted = ~np.isnan(probs[0])
    is_multilabel = labels.ndim == 2
    predictions = LabeledProbabilities(infer_task(labels, probs.shape[1]), labels, np.nan_to_num(probs))
    aurocs = np.where(is_fitted[:, None], compute_class_aurocs(predictions.flags, predictions.probs, weights), np.nan)
    columns = is_fitted if is_multilabel and is_fitted.any() else slice(None)
    scores = compute_decision_scores(
        predictions.flags[:, columns],
        predict_indicators(predictions)[:, columns],
        multilabel=is_multilabel,
        weights=weights,
    )
    if not is_fitted.any():
        scores = {name: np.full(np.shape(values), np.nan) for name, values in scores.items()}
    class_f1 = np.full(aurocs.shape, np.nan)
    class_f1[columns] = scores["per_class_f1"]
    return {
        "auroc_macro": compute_nanmean(aurocs, 0),
        "accuracy": scores["accuracy"],
        "balanced_accuracy": scores["balanced_accuracy"],
        "f1_macro": scores["f1"],
        "auroc": aurocs,
        "f1": class_f1,
        "positives": predictions.flags.sum(0)[:, None],
    }


def build_probe_result(
    labels: IntArray, probs: FloatArray, classes: tuple[str, ...], n_train: int, notes: list[str]
) -> ProbeResult:
    """Score test probabilities, and add a note to `notes` for each class without an AUROC."""
    scores = compute_probe_scores(labels, probs)
    is_unfitted = np.isnan(probs[0])
    is_untested = np.isnan(scores["auroc"][:, 0]) & ~is_unfitted
    notes = list(notes)
    for split, is_affected in (("training", is_unfitted), ("test", is_untested)):
        if is_affected.any():
            class_list = format_item_list(np.array(classes)[is_affected])
            notes.append(f"The {split} rows lack an outcome for {class_list}, so no AUROC is given there.")
    per_class = {
        name: {key: scores[key][class_index, 0].item() for key in ("auroc", "f1", "positives")}
        for class_index, name in enumerate(classes)
    }
    task = infer_task(labels, len(classes))
    metrics = {name: float(scores[name][0]) for name in PROBE_METRICS}
    return ProbeResult(metrics, task, n_train, len(labels), " ".join(notes) or None, per_class)


def build_regression_result(values: FloatArray, predictions: FloatArray, n_train: int, notes: list[str]) -> ProbeResult:
    """Score test predictions of shape (n_test, 1), and add a note to `notes` for a missing score."""
    metrics = {name: float(scores[0]) for name, scores in compute_regression_scores(values, predictions).items()}
    if np.isnan(metrics["mae"]):
        notes = [*notes, f"The ridge penalty cannot be selected on fewer than {MIN_SUBJECT_COUNT} training subjects."]
    elif np.isnan(metrics["r2"]):
        notes = [*notes, "The test values are all equal, so no R² is given."]
    return ProbeResult(metrics, REGRESSION, n_train, len(values), " ".join(notes) or None)


def _check_discrete_labels(labels: Array) -> None:
    """Raise `InputError` if numeric `labels` resemble a measurement, such as an age, more than class indices."""
    if labels.dtype.kind not in "iuf":
        return
    values = np.unique(labels)
    is_fractional = len(values) > 2 and (values % 1).any()
    is_index_range = np.abs(values).max() <= _MAX_CLASS_COUNT and len(values) <= min(_MAX_CLASS_COUNT, len(labels) / 2)
    if is_fractional or (len(values) > _MAX_CODE_COUNT and not is_index_range):
        raise InputError(
            f"The labels have {len(values):,} distinct numbers from {values[0]:g} to {values[-1]:g}, so they may be a "
            "measurement. Pass task='regression' for a continuous target, or task='classification' for a class per "
            "value."
        )


def _validate_split(split: str, features: ArrayLike, labels: ArrayLike) -> tuple[FloatArray, Array]:
    """Return one split's features and labels as two-dimensional arrays."""
    features = to_feature_matrix(features, f"{split}_features")
    labels = to_labels(labels, f"{split}_labels")
    if len(labels) != len(features) or labels.size == 0:
        raise InputError(
            f"{split}_labels must have one row for each of the {len(features):,} rows of {split}_features; "
            f"got shape {labels.shape}."
        )
    return features, labels.reshape(len(labels), -1)


def linear_probe(
    train_features: ArrayLike,
    train_labels: ArrayLike,
    test_features: ArrayLike,
    test_labels: ArrayLike,
    *,
    task: str | None = None,
    train_groups: ArrayLike | None = None,
) -> ProbeResult:
    """Fit a linear probe on the training split and score it on the test split.

    Parameters
    ----------
    train_features, test_features : array-like of shape (n_samples, n_features)
        Frozen features.
    train_labels, test_labels : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class names or numbers, or 0/1 indicators, which get one regression per class. For regression, one number a row.
    task : {"classification", "regression"}, optional
        Regression is ridge regression, with the penalty selected by cross-validation on the training rows. The default
        is classification, after a check that the labels are not continuous.
    train_groups : array-like of shape (n_samples,), optional
        For regression, the subject of each training row, so that the folds share none. By default each row is its own.

    Returns
    -------
    result : ProbeResult
        ``score`` is the macro AUROC, and ``metrics`` adds accuracy, balanced accuracy and macro F1. A class with one
        outcome in either split has a NaN AUROC, which ``note`` explains. For regression, ``score`` is the mean
        absolute error, and ``metrics`` has ``mae`` and ``r2``.

    Raises
    ------
    InputError
        If the shapes disagree, or a feature or label is missing or infinite. Without `task`, also if numeric labels
        may be a measurement: more than two values of which one is fractional, or more than five integers, unless they
        are at most 20 class indices up to 20 with two rows each on average.

    References
    ----------
    Alain and Bengio (2016). Understanding intermediate layers using linear classifier probes.

    Examples
    --------
    >>> linear_probe([0, 1, 8, 9], ["SR", "SR", "AF", "AF"], [2, 7], ["SR", "AF"]).score
    1.0
    >>> result = linear_probe([0, 1, 2, 3], [20, 30, 40, 50], [4, 5], [60, 70], task="regression")
    >>> round(result.metrics["mae"], 2), round(result.metrics["r2"], 2)
    (0.0, 1.0)
    """
    check_choice("task", task, (None, CLASSIFICATION, REGRESSION))
    if train_groups is not None and task != REGRESSION:
        raise InputError(f"train_groups applies only to task='regression'; got task={task!r}.")
    train_features, train_labels = _validate_split("train", train_features, train_labels)
    test_features, test_labels = _validate_split("test", test_features, test_labels)
    for kind, train, test in (("features", train_features, test_features), ("labels", train_labels, test_labels)):
        if train.shape[1] != test.shape[1]:
            raise InputError(
                f"train_{kind} and test_{kind} must have the same number of columns; "
                f"got {train.shape[1]} and {test.shape[1]}."
            )
    labels = to_labels(np.concatenate([train_labels, test_labels]), "The labels")
    train_count = len(train_features)
    if labels.dtype == object:
        labels = np.array(labels.tolist())
    if task == REGRESSION:
        if labels.shape[1] != 1 or labels.dtype.kind not in "biuf":
            raise InputError(
                "For task='regression', train_labels and test_labels must have one number in each row; "
                f"got {labels.shape[1]} column(s) of dtype {labels.dtype}."
            )
        values = labels[:, 0].astype(float)
        predictions = compute_ridge_predictions(train_features, values[:train_count], test_features, train_groups)
        return build_regression_result(values[train_count:], predictions, train_count, [])
    if labels.shape[1] == 1:
        if task is None:
            _check_discrete_labels(labels[:, 0])
        class_names, labels = np.unique(labels[:, 0], return_inverse=True)
    elif np.isin(labels, (0, 1)).all():
        class_names = np.arange(labels.shape[1])
        labels = labels.astype(np.int8)
    else:
        raise InputError("train_labels and test_labels with several columns must contain only 0 and 1.")
    probabilities = compute_probe_probabilities(train_features, labels[:train_count], test_features, len(class_names))
    return build_probe_result(labels[train_count:], probabilities, tuple(map(str, class_names)), train_count, [])
