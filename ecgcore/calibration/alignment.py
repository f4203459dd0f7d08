"""Matching the classes and checking the patients of two sets of predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ecgcore.core.errors import InputError, format_item_list
from ecgcore.io.omissions import Omission
from ecgcore.io.predictions import Predictions, Split
from ecgcore.io.predictions.keys import get_id_keys
from ecgcore.stats.class_matching import get_class_key
from ecgcore.stats.targets import LabeledProbabilities, to_logits


def _select_split_classes(split: Split, indices: list[int], task: str) -> Split:
    labeled = split.outcomes
    probs = labeled.probs[:, indices]
    indicators = labeled.flags[:, indices]
    labels = indicators.astype(np.int8) if task == "multilabel" else indicators.argmax(1)
    has_class_logits = task == labeled.task and split.logits.shape == labeled.probs.shape
    logits = split.logits[:, indices] if has_class_logits else to_logits(probs, task)
    return replace(split, outcomes=LabeledProbabilities(task, labels, probs), logits=logits)


def select_classes(predictions: Predictions, classes: Sequence[str], task: str) -> Predictions:
    """Return the columns of `classes`, with that order and spelling. Unless `task` is multi-label, list all of them."""
    if (tuple(classes), task) == (predictions.classes, predictions.task):
        return predictions
    keys = [get_class_key(name) for name in predictions.classes]
    indices = [keys.index(get_class_key(name)) for name in classes]
    return replace(
        predictions,
        classes=tuple(classes),
        test=_select_split_classes(predictions.test, indices, task),
        val=_select_split_classes(predictions.val, indices, task) if predictions.val else None,
        score_columns={},
    )


def align_classes(predictions: Predictions, reference: Predictions) -> Predictions:
    """Match the classes of `predictions` by name to those of `reference`, and note the classes that are dropped.

    If the two do not have the same task and classes, the result is multi-label: each shared class against the rest.
    """
    keys = {get_class_key(name) for name in predictions.classes}
    reference_keys = {get_class_key(name) for name in reference.classes}
    if predictions.task == reference.task and keys == reference_keys:
        return select_classes(predictions, reference.classes, reference.task)
    shared_classes = [name for name in reference.evaluated_classes if get_class_key(name) in keys]
    if not shared_classes:
        raise InputError(
            f"{predictions.name} and {reference.name} share no class: the first has "
            f"{format_item_list(predictions.evaluated_classes)}, and the second has "
            f"{format_item_list(reference.evaluated_classes)}."
        )
    if predictions.task == reference.task == "binary":
        # Only the names of the negative classes differ.
        positive_index = [get_class_key(name) for name in predictions.classes].index(get_class_key(shared_classes[0]))
        renamed = replace(predictions, classes=reference.classes if positive_index else reference.classes[::-1])
        return replace(select_classes(renamed, reference.classes, "binary"), score_columns={})
    aligned = select_classes(predictions, shared_classes, "multilabel")
    shared_keys = {get_class_key(name) for name in shared_classes}
    if dropped := [name for name in predictions.evaluated_classes if get_class_key(name) not in shared_keys]:
        note = f"{format_item_list(dropped)}: excluded, because {reference.name} has no such class."
        return replace(aligned, notes=(*aligned.notes, note), omissions=(*aligned.omissions, Omission(note)))
    return aligned


def prepare_fit_predictions(fit: Predictions, sites: Sequence[Predictions]) -> Predictions:
    """Return `fit` with the rows to fit on as its validation split: that split if it has one, and else all rows.

    Raises
    ------
    InputError
        If those rows share a patient with the test rows of a site, or a record where a side has no patient IDs.
    """
    rows = fit.val or fit.test
    notes = [f"Thresholds and recalibration are fitted on {len(rows.logits):,} rows of {fit.name}, and are frozen."]
    for site in sites:
        column = next((name for name in ("patient", "record") if name in rows.rows and name in site.test.rows), None)
        if column != "patient":
            notes.append(f"{fit.name} or {site.name} has no patient IDs, so an overlap of patients cannot be excluded.")
        if column is None:
            if np.array_equal(rows.outcomes.probs, site.test.outcomes.probs):
                raise InputError(f"{fit.name} and {site.name} have the same rows. Fit on other rows than are reported.")
        elif shared_ids := set(get_id_keys(rows.rows[column])) & set(get_id_keys(site.test.rows[column])):
            raise InputError(
                f"{len(shared_ids):,} {column} IDs occur both in the rows of {fit.name} that are fitted on and in "
                f"{site.name}: {format_item_list(sorted(shared_ids))}. The two must be disjoint. If the sites number "
                f"their {column}s independently, prefix the IDs with the site."
            )
        if site.val:
            notes.append(f"The {len(site.val.logits):,} validation rows of {site.name} are not reported.")
    # Without IDs, the same rows can be both splits. The test split of the result is not used.
    anonymous_rows = replace(rows, rows=rows.rows[[]])
    return replace(fit, val=rows, test=anonymous_rows, notes=tuple(notes))
