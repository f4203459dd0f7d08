"""Finding the labels of a corpus that mean each class of a model."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, BoolArray
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, format_item_list
from ecgcore.datasets.diagnoses import list_equivalent_labels
from ecgcore.datasets.physionet import read_ptbxl_superclasses
from ecgcore.datasets.windows import Windows
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.stats.targets import to_indicator_matrix

AMBIGUOUS_CLASS_REASON = "not exactly one of the model's classes"


@dataclass(frozen=True, eq=False)
class ClassMatch:
    """The labels of a corpus's windows, in the classes of a model.

    Attributes
    ----------
    indicators : ndarray of shape (n_windows, n_classes)
    is_class_present : ndarray of shape (n_classes,)
        Whether the corpus uses any label of the class.
    is_usable : ndarray of shape (n_windows,)
        False where a single-label task finds none or several of its classes.
    """

    indicators: BoolArray
    is_class_present: BoolArray
    is_usable: BoolArray


def to_task_labels(indicators: BoolArray, task: str) -> Array:
    """Return 0/1 indicators for a multi-label task, and class indices otherwise."""
    return indicators.astype(np.int8) if task == "multilabel" else np.asarray(indicators.argmax(1))


def _index_labels(windows: Windows) -> dict[str, BoolArray]:
    """Map each class, PTB-XL statement and SNOMED code that the corpus uses to a mask of its windows."""
    masks: dict[str, BoolArray] = {}
    for column in ("statements", "snomed_codes"):
        if column in windows.rows:
            codes = windows.rows[column].explode().dropna()
            vocabulary = read_ptbxl_superclasses(windows.corpus.directory) if column == "statements" else ()
            for code in dict.fromkeys([*vocabulary, *codes]):
                masks[str(code)] = np.asarray(pd.RangeIndex(len(windows.rows)).isin(codes.index[codes == code]))
    # A class takes precedence: PTB-XL's NORM is both, with the same records.
    return masks | dict(zip(windows.classes, to_indicator_matrix(windows.labels, len(windows.classes)).T, strict=True))


def _find_labels(labels: Sequence[str], masks: Mapping[str, BoolArray]) -> list[str]:
    """Return the corpus's labels that equal one of `labels`, or mean the same diagnosis."""
    keys = {name.casefold() for label in labels for name in (label, *list_equivalent_labels(label))}
    return [name for name in masks if name.casefold() in keys]


def _log_class_labels(windows: Windows, name: str, labels: Sequence[str], masks: Mapping[str, BoolArray]) -> None:
    found_labels = _find_labels(labels, masks)
    if found_labels and [label.casefold() for label in found_labels] != [name.casefold()]:
        source = DecisionSource.DEFAULT if tuple(labels) == (name,) else DecisionSource.OPTION
        windows.log.add_decision(f"labels of {name}", ", ".join(found_labels), source)
    for label in labels:
        is_known = _find_labels([label], masks) or (found_labels and list_equivalent_labels(label))
        if not is_known and tuple(labels) != (name,):
            similar_labels = [] if label.isdigit() else difflib.get_close_matches(label, list(masks), 1, 0.7)
            hint = f" The most similar is {similar_labels[0]!r}." if similar_labels else ""
            windows.log.add_note(f"{windows.corpus.name} does not use the label {label!r} of the class {name}.{hint}")


def _build_mismatch_error(windows: Windows, classifier: LoadedClassifier) -> InputError:
    model_quantifier = "any" if classifier.task == "multilabel" else "exactly one"
    corpus_quantifier = "any number of " if windows.labels.ndim == 2 else ""
    labels = [label for class_labels in classifier.config.classes.values() for label in class_labels]
    label_text = f" (labels: {format_item_list(labels, 12)})" if classifier.has_class_labels else ""
    return InputError(
        f"The checkpoint predicts {model_quantifier} of {format_item_list(classifier.classes, 12)}{label_text}, but "
        f"the rows of {windows.corpus.name} have {corpus_quantifier}{format_item_list(windows.classes, 12)}. "
        "Pass a table with the checkpoint's class names as labels (--labels), or map its classes to the corpus's "
        "labels in the [classes] of config (--model-config)."
    )


def match_classes(windows: Windows, classifier: LoadedClassifier) -> ClassMatch:
    """Label `windows` with the classes of `classifier`, and log each label that is not found. Case is ignored.

    Raises
    ------
    InputError
        If the corpus has no label of any class, or if a row of a single-label task does not have exactly one class and
        no configuration states the labels.
    """
    if not windows.classes:
        raise MissingOptionError(
            f"{windows.corpus.name} has no labeled record. Add labels.csv, or pass labels (--labels).", "labels"
        )
    masks = _index_labels(windows)
    class_labels = dict(classifier.config.classes)
    first_class = classifier.classes[0]
    is_one_versus_rest = classifier.task == "binary" and not class_labels[first_class]
    if is_one_versus_rest and not classifier.has_class_labels and _find_labels([first_class], masks):
        class_labels[first_class] = (first_class,)
        is_one_versus_rest = False
    indicators = np.zeros((len(windows.rows), len(class_labels)), bool)
    found_labels = [_find_labels(labels, masks) for labels in class_labels.values()]
    for index, (name, labels) in enumerate(class_labels.items()):
        _log_class_labels(windows, name, labels, masks)
        for label in found_labels[index]:
            indicators[:, index] |= masks[label]
    is_class_present = np.array([bool(labels) for labels in found_labels])
    if is_one_versus_rest:
        if not is_class_present[1]:
            positive_labels = " or ".join(map(repr, class_labels[classifier.classes[1]]))
            corpus_classes = format_item_list(windows.classes, 12)
            raise InputError(f"{windows.corpus.name} has no class {positive_labels}; it has {corpus_classes}.")
        indicators[:, 0] = ~indicators[:, 1]
        is_class_present[0] = True

    is_usable = np.full(len(indicators), True) if classifier.task == "multilabel" else indicators.sum(1) == 1
    if not (is_class_present.any() and is_usable.any()) or not (classifier.has_class_labels or is_usable.all()):
        raise _build_mismatch_error(windows, classifier)
    used_labels = {label for labels in found_labels for label in labels}
    unused_classes = [name for name in windows.classes if name not in used_labels and masks[name].any()]
    if unused_classes and not is_one_versus_rest and used_labels <= set(windows.classes):
        windows.log.add_skipped(
            f"the class(es) {format_item_list(unused_classes, 12)}", "the model does not predict them"
        )
    if not is_usable.all():
        windows.log.add_skipped(f"{np.count_nonzero(~is_usable):,} window(s)", AMBIGUOUS_CLASS_REASON)
    return ClassMatch(indicators, is_class_present, is_usable)


def find_labeled_classes(
    windows: Windows, classifier: LoadedClassifier, match: ClassMatch, *, is_run_corpus: bool
) -> BoolArray:
    """Return a mask of the classes that the corpus can confirm or deny, and log the others."""
    # In another site's multi-label table, an absent class is unknown rather than negative.
    if classifier.task != "multilabel" or (is_run_corpus and not classifier.has_class_labels):
        return np.ones(len(classifier.classes), bool)
    if unlabeled_classes := np.array(classifier.classes)[~match.is_class_present].tolist():
        windows.log.add_skipped(
            f"the model's class(es) {', '.join(unlabeled_classes)}", "the corpus has no labels for them"
        )
    return match.is_class_present
