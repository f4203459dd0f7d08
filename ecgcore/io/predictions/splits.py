"""Collecting the joined columns of the validation and test splits, with their IDs and attributes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, format_item_list, wrap_read_errors
from ecgcore.io.label_columns import check_no_missing_cells
from ecgcore.io.omissions import OmissionLog
from ecgcore.io.predictions.columns import Column, create_columns, is_column_match, select_columns, to_text
from ecgcore.io.predictions.joins import Joiner
from ecgcore.io.predictions.keys import Side
from ecgcore.io.predictions.names import SOURCE_ROW_COLUMN
from ecgcore.io.predictions.options import (
    ID_ROLES,
    JOIN_BY_POSITION,
    SCORE_ROLES,
    SPLITS_BY_WORD,
    ColumnRole,
    PartKind,
    PredictionOptions,
    SplitName,
)
from ecgcore.io.predictions.parts import Part
from ecgcore.io.predictions.roles import FILE_ROLES_HINT, PartRoles
from ecgcore.io.predictions.scores import COLUMN_ROLES_HINT
from ecgcore.io.table_columns import normalize_column_name, parse_numbers

_MAX_LISTED_PARTS = 5  # Longer lists are usually per-record files, whose names are IDs.


def create_sides(roles: PartRoles, options: PredictionOptions) -> dict[Part, Side]:
    """Return the columns of each part that has rows, with their roles."""
    sides = {}
    for part, role in roles.items():
        if role.kind not in (PartKind.IGNORE, PartKind.CLASS_NAMES):
            with wrap_read_errors(part.key):
                sides[part] = create_columns(part, role.kind, options.column_roles)
    return sides


def _log_roles(roles: PartRoles, sides: dict[Part, Side], log: OmissionLog) -> None:
    skipped_keys = defaultdict(list)
    for part, role in roles.items():
        source = DecisionSource.OPTION if role.is_explicit else DecisionSource.FILE
        if role.kind is PartKind.IGNORE:
            skipped_keys[role.reason].append(part.key)
            continue
        log.add_decision(f"role of {part.key}", role, source)
        if part.is_sheet:
            log.add_decision(f"sheet of {part.paths[0].name}", part.member, source)
        if part.title_line_count:
            log.add_decision(f"title lines skipped in {part.key}", part.title_line_count, DecisionSource.DEFAULT)
    for reason, keys in skipped_keys.items():
        log.add_skipped(", ".join(keys) if len(keys) <= _MAX_LISTED_PARTS else f"{len(keys):,} files or arrays", reason)
    columns = [column for side in sides.values() for column in side if column.is_named]
    for column_role in ColumnRole:
        members = select_columns(columns, column_role)
        column_names = format_item_list(dict.fromkeys(column.name for column in members), 8)
        if members and column_role is ColumnRole.IGNORE:
            log.add_skipped(f"the columns {column_names}", "they are not scores, labels, IDs or attributes")
        elif members:
            is_explicit = any(column.is_explicit for column in members)
            log.add_decision(
                f"{column_role} columns", column_names, DecisionSource.OPTION if is_explicit else DecisionSource.FILE
            )


def _check_option_columns(columns: Sequence[Column], options: PredictionOptions) -> None:
    for option, keys in (("column_roles", options.column_roles), ("join_key", options.join_key)):
        for key in keys:
            if key != JOIN_BY_POSITION and not any(is_column_match(column, key) for column in columns):
                column_names = format_item_list(dict.fromkeys(column.name for column in columns), 12)
                raise MissingOptionError(f"{option} names the column {key!r}; the columns are {column_names}.", option)


def _check_parts(split: SplitName, scores: list[Part], labels: list[Part], sides: dict[Part, Side]) -> None:
    logit_count = len([part for part in scores if select_columns(sides[part], ColumnRole.LOGIT)])
    is_logit_and_probability = len(scores) == 2 and logit_count == 1
    for kind, parts in (("scores", [] if is_logit_and_probability else scores), ("labels", labels)):
        if len(parts) > 1:
            is_workbook = all(part.is_sheet and part.paths == parts[0].paths for part in parts)
            raise MissingOptionError(
                f"there are several sets of {split} {kind}; choose among "
                f"{format_item_list([part.key for part in parts])} "
                f"with {'sheet (--sheet) or ' if is_workbook else ''}{FILE_ROLES_HINT}, such as '{split} {kind}'.",
                "sheet" if is_workbook else "file_roles",
            )
    for part in scores:
        if not select_columns(sides[part], *SCORE_ROLES):
            raise MissingOptionError(
                f"{part.key} has no column named prob_<class>, logit_<class>, prob or logit; its columns are "
                f"{format_item_list([column.name for column in sides[part]], 8)}. Pass {COLUMN_ROLES_HINT}.",
                "column_roles",
            )


def join_splits(roles: PartRoles, options: PredictionOptions, log: OmissionLog) -> dict[SplitName, Side]:
    """Join the parts of each split that has scores and labels. A part without a split joins any split by ID."""
    sides = create_sides(roles, options)
    _check_option_columns([column for side in sides.values() for column in side], options)
    _log_roles(roles, sides, log)
    joiner = Joiner(options.join_key, log)
    shared = [part for part in sides if roles[part].split is None and not roles[part].has_scores]
    splits = [
        s
        for s in (SplitName.VAL, SplitName.TEST)
        if any(r.has_scores and (r.split or SplitName.TEST) is s for r in roles.values())
    ]
    joined = {}
    for split in splits:
        parts = [part for part in sides if part not in shared and (roles[part].split or SplitName.TEST) is split]
        has_split_labels = any(roles[part].has_labels and roles[part].split for part in parts)
        extra_parts = [part for part in shared if not (has_split_labels and roles[part].has_labels)]
        required = parts + extra_parts if split is splits[-1] else parts
        required.sort(key=lambda part: (not roles[part].has_scores, not roles[part].has_labels))
        optional = [part for part in extra_parts if part not in required]
        scores = [part for part in required if roles[part].has_scores]
        labels = [part for part in required + optional if roles[part].has_labels]
        _check_parts(split, scores, labels, sides)
        columns = joiner.join([sides[part] for part in required], [sides[part] for part in optional])
        if any(column.part.key == part.key for column in columns for part in labels):
            joined[split] = columns
        elif split is splits[-1]:
            raise MissingOptionError(
                f"{scores[0].key} has no {split} labels. Add them, or pass {FILE_ROLES_HINT}.", "file_roles"
            )
    if not joined:
        keys = format_item_list([f"{part.key} ({role.reason or role})" for part, role in roles.items()], 6)
        raise MissingOptionError(
            f"no input holds scores: {keys or 'there are no files'}. Pass {FILE_ROLES_HINT}.", "file_roles"
        )
    used_keys = {column.part.key for columns in joined.values() for column in columns}
    for part in sides:
        if part.key not in used_keys:
            log.add_omission(
                part.key,
                f"there are no {roles[part].split or 'other'} {'labels' if roles[part].has_scores else 'scores'} "
                "for it",
            )
    joiner.report_unused_rows({part.key: side for part, side in sides.items()})
    return joined


def apply_split_column(columns: Side, split: SplitName, log: OmissionLog) -> tuple[Side, Array]:
    """Drop the training rows, and return the remaining rows with a mask of those in the validation split."""
    assigned = np.full(len(columns[0].cells), list(SplitName).index(split))
    for index, column in enumerate(select_columns(columns, ColumnRole.SPLIT)):
        codes, texts = to_text(column.cells).factorize(use_na_sentinel=False)
        values = pd.Index(list(SplitName)).get_indexer(texts.str.strip().str.lower().map(SPLITS_BY_WORD))[codes]
        if values.min() < 0:
            row = int(values.argmin())
            raise MissingOptionError(
                f"{column.key} is not val, test or train in data row {column.cells.index[row] + 1}. "
                f"If it is not the split, pass {COLUMN_ROLES_HINT}.",
                "column_roles",
            )
        if index and not np.array_equal(assigned, values):
            raise MissingOptionError(
                f"{column.key} contradicts another split column. Pass {COLUMN_ROLES_HINT}.", "column_roles"
            )
        assigned = values
    indices = np.flatnonzero(assigned != list(SplitName).index(SplitName.TRAIN))
    if len(indices) == 0:
        raise InputError("every row is in the train split; calibration needs val or test rows.")
    if len(indices) < len(assigned):
        log.add_omission(f"{len(assigned) - len(indices):,} rows", "they are in the train split")
        columns = [column.take(indices) for column in columns]
    return columns, assigned[indices] == list(SplitName).index(SplitName.VAL)


def _convert_attribute(cells: pd.Series) -> Array | pd.Series:
    """Convert a column to numbers if that loses nothing: every cell is a number, and none has a leading zero."""
    codes, texts = cells.factorize(use_na_sentinel=False)
    texts = pd.Series(texts).astype("str")
    try:
        values, is_invalid = parse_numbers(texts)
    except InputError:  # An ambiguous thousands separator stays text.
        return to_text(cells).array
    if is_invalid.any() or texts.str.match(r"0\d|\d{16}").any():
        return to_text(cells).array
    is_integer = np.isfinite(values).all() and (values == np.round(values)).all() and np.abs(values).max() < 2**53
    return (values.astype(np.int64) if is_integer else values)[codes]


def build_row_frames(
    columns: Side, label_columns: Sequence[Column], log: OmissionLog
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `Split.rows` and `Split.source` for joined `columns`."""
    rows = {}
    for role in ID_ROLES:
        ids = select_columns(columns, role)
        if ids:
            # Records are identified by the finest of their ID columns, and patients by the coarsest.
            sign = -1 if role is ColumnRole.RECORD else 1
            column = min(
                ids,
                key=lambda c: (
                    not c.is_explicit,
                    len(ids) > 1 and sign * c.cells.nunique(),
                    c.name != role,
                    "id" not in c.name.lower(),
                    c.name,
                ),
            )
            with wrap_read_errors(column.part.key):
                check_no_missing_cells(to_text(column.cells).rename(column.name))
            rows[str(role)] = to_text(column.cells).array
            if len({other.name for other in ids}) > 1:
                log.add_decision(
                    f"{role} ID", column.name, DecisionSource.OPTION if column.is_explicit else DecisionSource.DEFAULT
                )
    source = {SOURCE_ROW_COLUMN: select_columns(columns, *SCORE_ROLES)[0].cells.index.to_numpy() + 1}
    for column in select_columns(columns, ColumnRole.INDEX, *ID_ROLES, ColumnRole.SUBGROUP):
        if column in label_columns or normalize_column_name(column.name) in map(normalize_column_name, source):
            continue
        source[column.name] = to_text(column.cells).array
        if column.role is ColumnRole.SUBGROUP:
            rows[f"{column.name} (attribute)" if column.name in ID_ROLES else column.name] = _convert_attribute(
                column.cells
            )
    source |= {column.name if column.is_named else "label": to_text(column.cells).array for column in label_columns}
    index = pd.RangeIndex(len(columns[0].cells))
    return pd.DataFrame(rows, index), pd.DataFrame(source, index)
