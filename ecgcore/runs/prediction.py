"""Running a classifier on the rows of a corpus."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.input_log import InputLog
from ecgcore.io.predictions import Predictions
from ecgcore.io.predictions.result import build_predictions
from ecgcore.models.classifier_network import is_in_unit_interval, pool_window_logits
from ecgcore.models.loaded_classifier import ClassifierSource, LoadedClassifier, load_classifier
from ecgcore.models.model_config import LOGITS, ConfigSource
from ecgcore.runs.cases import ALL_SPLITS, Cases, open_cases
from ecgcore.runs.class_matching import to_task_labels
from ecgcore.stats.targets import to_probabilities

# Fewer logits can all lie between 0 and 1 by chance.
_MIN_ROWS_FOR_RANGE_NOTE = 20
# Above this logit, a float64 probability is exactly 1.
_MAX_RESOLVED_LOGIT = 36
_MAX_SATURATED_FRACTION = 0.05


def predict_logits(classifier: LoadedClassifier, cases: Cases, progress: Progress = ignore_progress) -> FloatArray:
    """Return the logits of `cases`, of shape (n_rows, n_classes). Those of a model from a file are cached."""
    if classifier.spec != cases.windows.spec:
        raise InputError(f"The cases were opened for {cases.windows.spec}, but the model takes {classifier.spec}.")
    logits = classifier.network.get_or_compute_logits(cases.windows, cases.window_indices, progress)
    is_declared = classifier.run is None and classifier.config.output == LOGITS
    if is_declared and len(logits) >= _MIN_ROWS_FOR_RANGE_NOTE and is_in_unit_interval(logits):
        cases.log.add_note('Every output is between 0 and 1. If they are probabilities, set output = "probabilities".')
    if classifier.run is None and np.mean(logits.max(1) > _MAX_RESOLVED_LOGIT) > _MAX_SATURATED_FRACTION:
        cases.log.add_note(
            f"Many logits exceed {_MAX_RESOLVED_LOGIT}, where probabilities tie at 1 and can lower the AUROC. Check "
            "the units and the scaling of the model's input."
        )
    return pool_window_logits(logits, cases.window_counts)


def build_case_predictions(
    classifier: LoadedClassifier,
    test_cases: Cases,
    val_cases: Cases | None = None,
    progress: Progress = ignore_progress,
) -> Predictions:
    """Return the predictions on `test_cases` and `val_cases`, for the classes that both have labels for.

    Raises
    ------
    InputError
        If there is no such class, or no test row.
    """
    if not len(test_cases):
        raise InputError(f"{test_cases.name} has no test row.")
    parts = [test_cases] if val_cases is None or not len(val_cases) else [val_cases, test_cases]
    log = InputLog()
    indicators = []
    logits = []
    for index, cases in enumerate(parts):
        if cases.indicators is None:
            raise InputError(cases.unlabeled_reason)
        indicators.append(cases.indicators)
        logits.append(predict_logits(classifier, cases, create_stage_progress(progress, index, len(parts))))
        log.merge(cases.log)
    is_labeled = np.all([cases.is_class_labeled for cases in parts], axis=0)
    if not is_labeled.any():
        raise InputError("The validation and test rows have no labeled class in common.")
    rows = pd.concat([cases.rows for cases in parts], ignore_index=True).drop(
        columns=["split", "start_s"], errors="ignore"
    )
    if "sex" in rows:
        rows["sex"] = rows["sex"].fillna("not given")
    predictions = build_predictions(
        classifier.name,
        to_task_labels(np.concatenate(indicators)[:, is_labeled], classifier.task),
        np.concatenate(logits)[:, is_labeled],
        are_logits=True,
        classes=tuple(np.array(classifier.classes)[is_labeled].tolist()),
        rows=rows,
        is_val=np.arange(len(rows)) < len(rows) - len(test_cases),
        task=classifier.task,
    )
    return replace(predictions, notes=(*log.public_notes, *predictions.notes), decisions=tuple(log.decisions))


def predict_corpus(
    model: ClassifierSource,
    data: PathLike,
    config: ConfigSource | None = None,
    *,
    split: str = ALL_SPLITS,
    progress: Progress = ignore_progress,
    show_log: Callable[[InputLog], None] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Compute a classifier's probabilities for a corpus or for files, as a table that `read_predictions` reads.

    Parameters
    ----------
    model : path-like, torch.nn.Module, callable or LoadedClassifier
        See `load_classifier`.
    data : path-like
        A public corpus's name, or a file, directory or zip archive with or without labels.
    config : path-like or mapping, optional
        See `load_classifier`.
    split : {"all", "train", "val", "test"}, default "all"
        A run's own corpus has the run's splits, and PTB-XL its folds. Any other is halved by patient into ``"val"``
        and ``"test"``, and its ``"train"`` rows are those of subjects that the run was trained on.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.
    show_log : callable, optional
        Called with the decisions and notes, including the file names that the result omits.
    **options
        The options of `open_corpus`, such as ``labels``, ``fs`` and ``units``.

    Returns
    -------
    table : DataFrame
        A row for each record in the corpus's order, or for each window where annotations label windows. The columns
        are ``record``, ``patient``, ``split``, the attributes, ``prob_<class>`` without recalibration, and
        ``true_<class>`` where labels exist. ``attrs`` has ``notes``, ``decisions`` and ``exclusions``.

    Raises
    ------
    InputError
        If the model, its configuration or the data is invalid, or no row is in `split`.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> np.savez("ecgs.npz", signals=sample(n=2, family="simulator", fs=100, seed=0), fs=100, units="mV")
    >>> table = predict_corpus(ASSETS / "encoders" / "ptbxl-12-lead.safetensors", "ecgs.npz")
    >>> list(table.columns[:5])
    ['record', 'patient', 'split', 'prob_NORM', 'prob_MI']
    """
    classifier = load_classifier(model, config)
    cases = open_cases(classifier, data, split=split, progress=create_stage_progress(progress, 0, 2), **options)
    logits = predict_logits(classifier, cases, create_stage_progress(progress, 1, 2))
    probabilities = to_probabilities(logits, classifier.task)
    columns = {f"prob_{name}": probabilities[:, index] for index, name in enumerate(classifier.classes)}
    if cases.indicators is not None:
        for index in np.flatnonzero(cases.is_class_labeled):
            columns[f"true_{classifier.classes[index]}"] = cases.indicators[:, index].astype(int)
    table = cases.rows.join(pd.DataFrame(columns))
    if show_log:
        show_log(cases.log)
    table.attrs = {"notes": cases.log.public_notes, "decisions": cases.log.decisions, "exclusions": cases.exclusions}
    return table
