"""Matching the labels to the score columns by class name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, format_item_list, wrap_read_errors
from ecgcore.io.label_columns import check_no_missing_cells, parse_indicators, split_label_cells
from ecgcore.io.omissions import OmissionLog
from ecgcore.io.predictions.columns import Column, select_columns, to_text
from ecgcore.io.predictions.names import parse_column_name
from ecgcore.io.predictions.options import ColumnRole, PredictionOptions
from ecgcore.io.predictions.parts import Part
from ecgcore.io.predictions.scores import COLUMN_ROLES_HINT
from ecgcore.io.tables import get_suffix, read_text
from ecgcore.stats.class_matching import (
    ClassOptions,
    encode_labels,
    get_class_key,
    is_negative_class,
    parse_class_numbers,
    parse_integer_labels,
)

# Allows for probabilities that were rounded to two decimals.
_EXCLUSIVE_SUM_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of one split: `values` is text of shape (n_rows,), or indicators in the order of `class_names`."""

    columns: list[Column]
    values: Array
    class_names: list[str] | None


def read_class_names(part: Part) -> list[str]:
    """Read a list of class names: one a line, optionally after its index, or all on one line."""
    if get_suffix(part.paths[0]) not in (".txt", ".csv", ".tsv"):
        return [str(name) for name in part.frame.to_numpy().ravel()]
    with wrap_read_errors(part.key):
        lines = [line.strip() for line in read_text(part.paths[0]).split("\n") if line.strip()]
    if lines and re.fullmatch(r"(?i)(\w*[,;\t])?(0|class(es)?|labels?|(class_)?names?)", lines[0]) and lines[0] != "0":
        lines = lines[1:]
    if len(lines) == 1:
        return [name.strip() for name in re.split(r"[,;\t]", lines[0])]
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d{1,4})\s*[,;:\t ]\s*(.+)", line))]
    if len(numbered) == len(lines):
        return [match[2] for match in sorted(numbered, key=lambda match: int(match[1]))]
    return lines


def _get_class_name(column: Column) -> str:
    return column.class_name or column.name


def _read_indicators(columns: Sequence[Column]) -> Array:
    indicators = np.empty((len(columns), len(columns[0].cells)), np.int8)
    for index, column in enumerate(columns):
        is_numeric = pd.api.types.is_numeric_dtype(column.cells)
        if is_numeric:
            values = column.cells.to_numpy(np.float64, na_value=np.nan)
        else:
            values = np.where(column.cells == "-1", -1, parse_indicators(column.cells))
        if (is_invalid := (values != 0) & (np.abs(values) != 1)).any():
            row_number = column.cells.index[is_invalid.argmax()] + 1
            raise InputError(f"{column.part.key}: label column {column.name!r} is not 0 or 1 in data row {row_number}.")
        indicators[index] = values
    return np.ascontiguousarray(indicators.T)


def _read_label_cells(
    column: Column, class_names: list[str] | None, options: PredictionOptions, log: OmissionLog
) -> Labels:
    """Read one column of labels, which become indicators if a cell can list several classes."""
    with wrap_read_errors(column.part.key):
        codes, label_sets = split_label_cells(
            to_text(column.cells), class_names=class_names or (), separator=options.label_separator
        )
        is_multilabel = column.part.is_multilabel or max(map(len, label_sets)) > 1
        if not is_multilabel and not (options.task == "multilabel" and class_names and min(map(len, label_sets)) == 0):
            check_no_missing_cells(to_text(column.cells))
            return Labels([column], np.array(["".join(labels) for labels in label_sets], object)[codes], class_names)
    if not class_names:
        raise MissingOptionError(
            f"{column.key} lists several classes in a cell, and the score columns have no names. Pass class_names "
            "(--class-names).",
            "class_names",
        )
    # The Challenge of 2021 joins equivalent codes with "|".
    class_keys = [{get_class_key(key) for key in (name, *name.split("|"))} for name in class_names]
    key_sets = [set(map(get_class_key, labels)) for labels in label_sets]
    if unscored := sorted(set().union(*key_sets) - set().union(*class_keys)):
        if not column.part.is_multilabel:
            raise InputError(
                f"the labels {format_item_list(unscored)} have no score column; the classes are "
                f"{format_item_list(class_names, 8)}."
            )
        log.add_omission(f"the labels {format_item_list(unscored)}", "they have no scores")
    if not all(label_sets):
        log.add_note(f"An empty cell in {column.key} is read as no class.")
    log.add_decision("class matching", "by name", DecisionSource.FILE)
    indicators = np.array([[bool(keys & labels) for keys in class_keys] for labels in key_sets], np.int8)
    return Labels([] if unscored else [column], indicators[codes], class_names)


def _match_named_indicators(
    matches: list[Column], others: list[Column], class_names: list[str], log: OmissionLog
) -> Labels:
    indicators = _read_indicators(matches)
    unscored = [column for column in others if column.class_name and column.cells.nunique() <= 2]
    is_complement = len(matches) == len(unscored) == 1 and (indicators + _read_indicators(unscored) == 1).all()
    if unscored and not is_complement:
        raise MissingOptionError(
            f"{format_item_list([column.name for column in unscored])} has no score column. Add one, or ignore "
            f"the label with {COLUMN_ROLES_HINT}.",
            "column_roles",
        )
    if others:
        log.add_omission(f"{format_item_list([column.name for column in others])} as labels", "they have no scores")
    log.add_decision("class matching", "by name", DecisionSource.FILE)
    return Labels(matches, indicators, class_names)


def drop_unlabeled_scores(columns: Sequence[Column], log: OmissionLog) -> list[Column]:
    """Drop the probabilities of a multi-label table's classes that have no ``true_<class>`` column, if others do."""
    scores = select_columns(columns, ColumnRole.PROBABILITY)
    label_keys = {get_class_key(column.class_name or "") for column in select_columns(columns, ColumnRole.LABEL)}
    score_keys = [get_class_key(column.class_name or "") for column in scores]
    if not (label_keys and label_keys < set(score_keys) and all(score_keys)):
        return list(columns)
    row_sums = np.sum([pd.to_numeric(column.cells, errors="coerce").astype(float) for column in scores], axis=0)
    if not (np.abs(row_sums - 1) > _EXCLUSIVE_SUM_TOLERANCE).any():
        return list(columns)
    unlabeled = [column for column, key in zip(scores, score_keys, strict=True) if key not in label_keys]
    log.add_omission(format_item_list([column.name for column in unlabeled]), "there is no label column for the class")
    return [column for column in columns if column not in unlabeled]


def select_labels(
    columns: Sequence[Column],
    class_names: list[str] | None,
    score_count: int,
    options: PredictionOptions,
    log: OmissionLog,
) -> Labels:
    """Return the labels among joined `columns`, for `score_count` score columns with `class_names`."""
    labels = select_columns(columns, ColumnRole.LABEL)
    candidates = labels or select_columns(columns, ColumnRole.SUBGROUP)
    by_class = {get_class_key(_get_class_name(column)): column for column in candidates if column.is_named}
    keys = [get_class_key(name) for name in class_names or ()]
    if class_names and set(keys) <= set(by_class):
        matches = [by_class[key] for key in keys]
        return _match_named_indicators(
            matches, [column for column in labels if column not in matches], class_names, log
        )

    plain = [
        c for c in labels if c.is_named and parse_column_name(c.name).role is ColumnRole.LABEL and not c.class_name
    ]
    if len(labels) == 1 or len(plain) == 1:
        column = (plain or labels)[0]
        if column.class_name and class_names and score_count == 1 and len(class_names) == 1:
            raise MissingOptionError(
                f"the label column {column.name} is not for the scored class {class_names[0]}. Pass "
                f"{COLUMN_ROLES_HINT}.",
                "column_roles",
            )
        if column.class_name and score_count == 1 and not class_names and options.positive_label is None:
            class_names = [column.class_name]
        return _read_label_cells(column, class_names, options, log)
    is_unnamed = bool(labels) and not labels[0].is_named
    if is_unnamed or (labels and not plain and not class_names and len(labels) == max(score_count, 2)):
        indicators = _read_indicators(labels)
        label_names = class_names if is_unnamed else [_get_class_name(column) for column in labels]
        if score_count == 1 and label_names and len(label_names) == 2 and ((indicators == 1).sum(1) == 1).all():
            return Labels([], np.array(label_names, object)[indicators.argmax(1)], class_names)
        log.add_decision("class matching", "label and score columns are in the same order", DecisionSource.DEFAULT)
        return Labels([] if is_unnamed else labels, indicators, label_names)
    if not labels:
        column_names = format_item_list([column.name for column in columns], 8)
        raise MissingOptionError(
            f"there is no column label or true_<class>; the columns are {column_names}. Pass {COLUMN_ROLES_HINT}.",
            "column_roles",
        )
    raise MissingOptionError(
        f"the label columns ({format_item_list([column.name for column in labels], 8)}) do not match the {score_count} "
        f"score columns ({format_item_list(class_names or ['unnamed'], 8)}). Pass {COLUMN_ROLES_HINT}.",
        "column_roles",
    )


def _find_scored_label(class_name: str, spellings: dict[str, str], options: PredictionOptions) -> object:
    """Return the label that a single score column named for `class_name` is the probability of, if it is known."""
    key = get_class_key(class_name)
    number = re.fullmatch(r"(?:class|label)?[ _]?(\d+)", key)
    for candidate in (key, number and number[1], options.positive_label):
        if candidate is not None and get_class_key(candidate) in spellings:
            return candidate
    if is_negative_class(number[1] if number else key):
        raise MissingOptionError(
            f"the score is for the class {class_name}, which is none of the labels "
            f"{format_item_list(spellings.values())}. "
            "Pass the label of that class as positive_label (--positive-label).",
            "positive_label",
        )
    return None


def _resolve_binary_indicators(class_names: list[str], options: PredictionOptions) -> list[str] | None:
    """Return the classes that the labels 0 and 1 denote if 1 is the first of two score columns, and otherwise None.

    The label 1 usually means both the second column and the positive class. An option must decide when these differ.
    """
    if options.label_base is not None or parse_class_numbers(class_names):
        return None
    if options.positive_label is not None:
        return class_names[::-1] if get_class_key(options.positive_label) == get_class_key(class_names[0]) else None
    if is_negative_class(class_names[1]) and not is_negative_class(class_names[0]):
        raise MissingOptionError(
            f"the label 1 could mean the positive class {class_names[0]} or the second column, {class_names[1]}. Pass "
            f"positive_label (--positive-label) as {class_names[0]}, or label_base (--label-base) as 0 for indices.",
            "positive_label",
        )
    return None


def match_label_values(
    labels: Array, class_names: list[str] | None, score_count: int, options: PredictionOptions, log: OmissionLog
) -> tuple[Array, list[str]]:
    """Encode text labels as score column indices, and return them with the name of each class."""
    codes, texts = pd.factorize(labels)
    spellings = {get_class_key(text): text for text in reversed(texts)}
    if any(re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", key) for key in spellings) and not set(spellings) <= set(
        map(get_class_key, class_names or ())
    ):
        raise InputError("the labels are fractions, not classes. Check that the labels and scores are not swapped.")
    is_binary_indicator = len(class_names or ()) == score_count == 2 and set(spellings) <= {"0", "1"}
    if class_names and is_binary_indicator and (label_names := _resolve_binary_indicators(class_names, options)):
        texts = np.array([label_names[int(get_class_key(text))] for text in texts], object)
    positive_label = options.positive_label
    scored_name = class_names[0] if class_names and len(class_names) == score_count == 1 else None
    if scored_name:
        positive_label = _find_scored_label(scored_name, spellings, options)
        class_names = None
    elif class_names and get_class_key(positive_label) not in map(get_class_key, class_names):
        positive_label = None if score_count == 2 else positive_label
    class_options = ClassOptions(class_names, positive_label, options.label_base)
    indices = encode_labels(np.asarray(texts, str), score_count, class_options, log)
    if class_names:
        is_reversed = score_count == 1 and class_options.is_first_class_positive
        return indices[codes], class_names[::-1] if is_reversed else class_names

    members = [
        list(dict.fromkeys(spellings[get_class_key(text)] for text in texts[indices == index]))
        for index in range(max(score_count, 2))
    ]
    numbers = parse_integer_labels(list(spellings))
    if score_count > 2:
        base = int(get_class_key(texts[0])) - int(indices[0]) if numbers else 0
        return indices[codes], [f"Class {base + index}" if numbers else names[0] for index, names in enumerate(members)]
    if numbers and positive_label is None:
        return indices[codes], [f"Not {scored_name}", scored_name] if scored_name else ["Negative", "Positive"]
    positive_name = members[1][0] if members[1] else scored_name or "Positive"
    return indices[codes], [members[0][0] if len(members[0]) == 1 else f"Not {positive_name}", positive_name]


def is_first_class_positive(class_names: Sequence[str], options: PredictionOptions, log: OmissionLog) -> bool:
    """Decide which of two classes is positive: ``positive_label``, the one that is not normal, or the second."""
    keys = [get_class_key(name) for name in class_names]
    if options.positive_label is not None:
        positive_key = get_class_key(options.positive_label)
        if positive_key not in keys:
            raise MissingOptionError(
                f"positive_label (--positive-label) must be one of {format_item_list(class_names)}; got "
                f"{options.positive_label!r}.",
                "positive_label",
            )
        is_first = positive_key == keys[0]
    elif numbers := parse_class_numbers(keys):
        is_first = numbers[0] > numbers[1] and max(numbers) <= 2
    else:
        is_first = is_negative_class(keys[1]) and not is_negative_class(keys[0])
    source = DecisionSource.DEFAULT if options.positive_label is None else DecisionSource.OPTION
    log.add_decision("positive class", class_names[0 if is_first else 1], source)
    return is_first
