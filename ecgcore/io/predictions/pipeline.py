"""The steps from loaded parts to `Predictions`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, format_item_list
from ecgcore.io.omissions import OmissionLog
from ecgcore.io.predictions.classes import (
    Labels,
    drop_unlabeled_scores,
    is_first_class_positive,
    match_label_values,
    read_class_names,
    select_labels,
)
from ecgcore.io.predictions.names import parse_column_name
from ecgcore.io.predictions.options import ColumnRole, PartKind, PredictionOptions
from ecgcore.io.predictions.parts import Part
from ecgcore.io.predictions.result import Predictions, build_predictions
from ecgcore.io.predictions.roles import FILE_ROLES_HINT, PartRoles, assign_part_roles
from ecgcore.io.predictions.scores import Scores, resolve_score_type, select_scores
from ecgcore.io.predictions.splits import apply_split_column, build_row_frames, join_splits
from ecgcore.stats.class_matching import (
    ClassOptions,
    get_class_key,
    is_negative_class,
    parse_class_numbers,
    parse_integer_labels,
)


def _read_listed_classes(roles: PartRoles) -> list[str] | None:
    lists = [read_class_names(part) for part, role in roles.items() if role.kind is PartKind.CLASS_NAMES]
    if any(names != lists[0] for names in lists):
        raise MissingOptionError(
            f"there are several different lists of class names. Pass {FILE_ROLES_HINT}.", "file_roles"
        )
    return lists[0] if lists else None


def _resolve_class_names(
    scores: Scores, listed_names: list[str] | None, options: PredictionOptions, log: OmissionLog
) -> Scores:
    """Name the score columns from their header, a class list or ``class_names``. Equal names only set the order."""
    option_names = None if options.class_names is None else [str(name) for name in options.class_names]
    column_count = scores.values.shape[1]
    numbers = parse_integer_labels(scores.class_names or ["unnamed"])
    if (option_names or listed_names) and numbers and len(numbers) > 1 and sorted(numbers) == list(range(column_count)):
        # prob_0, prob_1, ... give the order of the classes, and the list gives their names.
        scores = replace(scores.reorder([str(number) for number in sorted(numbers)]) or scores, class_names=None)
    if option_names and (reordered := scores.reorder(option_names)):
        log.add_decision("classes", format_item_list(option_names, 8), DecisionSource.OPTION)
        return reordered
    if (
        scores.class_names
        and listed_names
        and not set(map(get_class_key, scores.class_names)) <= set(map(get_class_key, listed_names))
    ):
        log.add_skipped("the list of class names", "the score columns name other classes")
    class_names = log.resolve_setting(
        "classes",
        file_value=scores.class_names or listed_names,
        option_value=option_names,
        override=options.override,
        format_value=lambda names: format_item_list(names, 8),
    )
    if class_names is not None and len(ClassOptions(class_names).class_keys) not in (
        column_count,
        max(column_count, 2),
    ):
        raise MissingOptionError(
            f"there are {len(class_names)} class names for {column_count} score columns. Check class_names "
            "(--class-names).",
            "class_names",
        )
    is_listed_pair = (
        column_count == 1 and class_names is not None and class_names is listed_names and len(class_names) == 2
    )
    if is_listed_pair and class_names and options.positive_label is None and not is_negative_class(class_names[0]):
        raise MissingOptionError(
            f"the single score could be for either of {format_item_list(class_names)}. "
            "Pass positive_label (--positive-label).",
            "positive_label",
        )
    if class_names is None and column_count == 1 and is_negative_class(scores.columns[0].name):
        class_names = [scores.columns[0].name]
    return replace(scores, class_names=class_names)


def _check_index_order(labels: Labels, listed_names: list[str] | None, options: PredictionOptions) -> None:
    """Refuse labels that index the classes if a class list and the score columns give different orders."""
    keys = [get_class_key(name) for name in labels.class_names or ()]
    listed_keys = [get_class_key(name) for name in listed_names or ()]
    if options.class_names is not None or keys == listed_keys or sorted(keys) != sorted(listed_keys):
        return
    label_keys = [get_class_key(label) for label in pd.unique(labels.values)] if labels.values.ndim == 1 else []
    if not labels.columns or (parse_integer_labels(label_keys) and not set(label_keys) <= set(keys)):
        raise MissingOptionError(
            "the labels are class indices, and the list of class names and the score columns have different orders. "
            "Pass class_names (--class-names) in the order that the labels use.",
            "class_names",
        )


def _get_score_column_names(scores: Scores, class_names: Sequence[str], are_classes_named: bool) -> dict[str, str]:
    """Map the probability columns of an exported table to their classes, keeping the source's names where possible."""
    result = {}
    for column, class_name in zip(scores.columns, class_names[-len(scores.columns) :], strict=True):
        parsed = parse_column_name(column.name)
        is_probability = column.is_named and parsed.role is ColumnRole.PROBABILITY
        if is_probability and get_class_key(parsed.class_name) == get_class_key(class_name):
            result[column.name] = class_name
        elif are_classes_named or len(scores.columns) > 1:
            result[f"prob_{class_name}"] = class_name
        else:
            result[column.name if is_probability else "prob"] = class_name
    return result


def _swap_classes(labels: Array, values: Array, are_logits: bool) -> tuple[Array, Array]:
    labels = 1 - labels if labels.ndim == 1 or labels.shape[1] == 1 else labels[:, ::-1]
    if values.shape[1] == 2:
        return labels, values[:, ::-1]
    return labels, -values if are_logits else 1 - values


def resolve_predictions(name: str, parts: Sequence[Part], options: PredictionOptions) -> Predictions:
    """Assign roles to `parts`, join them, match their classes and build the predictions."""
    log = OmissionLog()
    roles = assign_part_roles(parts, options)
    listed_names = _read_listed_classes(roles)
    score_sets: list[Scores] = []
    label_sets: list[Labels] = []
    frames = []
    val_masks = []
    for split, columns in join_splits(roles, options, log).items():
        columns, is_val = apply_split_column(columns, split, log)
        columns = drop_unlabeled_scores(columns, log)
        scores = _resolve_class_names(select_scores(columns, options, log), listed_names, options, log)
        class_names = label_sets[0].class_names if label_sets else scores.class_names
        if score_sets and scores.class_names != score_sets[0].class_names:
            reordered = scores.reorder(score_sets[0].class_names or ())
            is_by_name = label_sets[0].columns and (
                label_sets[0].values.ndim == 2
                or not parse_integer_labels(list(map(get_class_key, pd.unique(label_sets[0].values))))
                or parse_class_numbers(class_names or ["unnamed"])
            )
            if reordered is None or not is_by_name:
                raise InputError("the validation and test scores do not have the same classes in the same order.")
            scores = reordered
        labels = select_labels(columns, scores.class_names, scores.values.shape[1], options, log)
        _check_index_order(labels, listed_names, options)
        score_sets.append(scores)
        label_sets.append(labels)
        frames.append(build_row_frames(columns, labels.columns, log))
        val_masks.append(is_val)
    if len({(s.values.shape[1:], tuple(y.class_names or ())) for s, y in zip(score_sets, label_sets, strict=True)}) > 1:
        raise InputError("the validation and test splits do not have the same classes in the same order.")
    predictions = _combine_splits(name, score_sets, label_sets, frames, np.concatenate(val_masks), options, log)
    return replace(
        predictions,
        notes=(*log.notes, *predictions.notes),
        decisions=tuple(log.decisions),
        omissions=tuple(log.omissions),
        input_paths=tuple(
            dict.fromkeys(
                path for part, role in roles.items() if role.kind is not PartKind.IGNORE for path in part.paths
            )
        ),
    )


def _combine_labels(
    label_sets: Sequence[Labels], score_count: int, options: PredictionOptions, log: OmissionLog
) -> tuple[Array, list[str] | None]:
    """Encode the labels of all splits together, so that they share one mapping."""
    class_names = label_sets[0].class_names
    arrays = [labels.values for labels in label_sets]
    if all(array.ndim == 1 for array in arrays):
        return match_label_values(np.concatenate(arrays), class_names, score_count, options, log)
    for index, array in enumerate(arrays):
        if array.ndim == 1:
            indices, _ = match_label_values(array, class_names, score_count, options, log)
            arrays[index] = indices[:, None] if score_count == 1 else np.eye(score_count, dtype=np.int8)[indices]
    if len({array.shape[1] for array in arrays}) > 1:
        raise InputError("the validation and test labels have different numbers of columns.")
    if class_names and len(class_names) == 1 and options.task != "multilabel":
        class_names = [f"Not {class_names[0]}", class_names[0]]
    return np.concatenate(arrays), class_names


def _combine_splits(
    name: str,
    score_sets: Sequence[Scores],
    label_sets: Sequence[Labels],
    frames: Sequence[tuple[pd.DataFrame, pd.DataFrame]],
    is_val: Array,
    options: PredictionOptions,
    log: OmissionLog,
) -> Predictions:
    score_types = {resolve_score_type(scores, options, log) for scores in score_sets}
    if len(score_types) > 1:
        raise InputError("one split holds logits and the other probabilities; save both in one form.")
    are_logits = ColumnRole.LOGIT in score_types
    scores = score_sets[-1]
    values = np.concatenate([scores.values for scores in score_sets]) if len(score_sets) > 1 else scores.values
    labels, class_names = _combine_labels(label_sets, values.shape[1], options, log)
    is_multilabel = values.shape[1] > 1 and (
        scores.columns[0].part.is_multilabel or scores.has_exclusive_classes is False
    )
    task = options.task or ("multilabel" if is_multilabel else None)
    rows, source = (pd.concat(group, ignore_index=True) for group in zip(*frames, strict=True))

    def build(labels: Array, values: Array, class_names: Sequence[str] | None) -> Predictions:
        classes = (
            tuple(class_names[-values.shape[1] :] if task == "multilabel" else class_names) if class_names else None
        )
        return build_predictions(
            name,
            labels,
            values,
            are_logits=are_logits,
            classes=classes,
            rows=rows,
            source=source,
            is_val=is_val,
            task=task,
        )

    predictions = build(labels, values, class_names)
    are_classes_named = predictions.classes != ("Negative", "Positive")
    score_columns = _get_score_column_names(scores, predictions.classes, are_classes_named)
    if len(score_columns) == 2 and not are_classes_named:
        score_columns = {"prob": "Positive"}
    is_label_option = not are_classes_named or (
        values.shape[1] == 1 and get_class_key(options.positive_label) not in map(get_class_key, predictions.classes)
    )
    if predictions.task != "binary" and options.positive_label is not None:
        raise InputError(f"positive_label applies to a binary task; the task is {predictions.task}.")
    if predictions.task == "binary" and is_first_class_positive(
        predictions.classes, replace(options, positive_label=None) if is_label_option else options, log
    ):
        predictions = build(*_swap_classes(labels, values, are_logits), predictions.classes[::-1])
    is_assumed = (
        are_logits and labels.ndim == 2 and predictions.task != "multilabel" and scores.has_exclusive_classes is None
    )
    source_of_task = DecisionSource.DEFAULT if is_assumed else DecisionSource.FILE
    log.add_decision("task", predictions.task, DecisionSource.OPTION if options.task else source_of_task)
    return replace(
        predictions,
        score_columns=score_columns,
        label_columns=tuple(column.name if column.is_named else "label" for column in label_sets[-1].columns),
    )
