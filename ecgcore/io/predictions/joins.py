"""Joining the parts of one split into columns with aligned rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, format_item_list
from ecgcore.io.omissions import OmissionLog
from ecgcore.io.predictions import names
from ecgcore.io.predictions.columns import Column, is_column_match, select_columns, to_text
from ecgcore.io.predictions.keys import (
    JOIN_KEY_HINT,
    KEY_ROLES,
    KeyPairs,
    Side,
    compute_coverage,
    encode_keys,
    find_explicit_keys,
    find_shared_keys,
    is_default_index,
    match_by_name,
)
from ecgcore.io.predictions.options import (
    ID_ROLES,
    JOIN_BY_POSITION,
    SCORE_ROLES,
    SPLITS_BY_WORD,
    ColumnRole,
    SplitName,
)
from ecgcore.io.predictions.parts import Part


def _is_id_list(side: Side) -> bool:
    return len(side) == 1 and side[0].role in KEY_ROLES


def _has_ids(side: Side, ids: Column) -> bool:
    """Test whether `side` has its own copy of `ids`, as an index or under a name that has no role."""
    candidates = select_columns(side, ColumnRole.SUBGROUP, ColumnRole.INDEX)
    return any(
        not names.is_attribute_name(column.name)
        and compute_coverage((ids, column)) == 1
        and not is_default_index(column)
        for column in candidates
    )


def _assign_id_lists(sides: list[Side]) -> list[Side]:
    """Give each list of IDs, such as ``ids.npy``, to the parts of its length that have none and are nearest to it."""
    id_lists = [side[0] for side in sides if _is_id_list(side)]
    container_paths = {side[0].part.paths for side in sides if select_columns(side, *SCORE_ROLES, ColumnRole.LABEL)}
    attached = set()
    result = []
    for side in (side for side in sides if not _is_id_list(side)):
        part = side[0].part
        has_values = select_columns(side, *SCORE_ROLES, ColumnRole.LABEL)
        for role in KEY_ROLES if (has_values or part.is_array) and not select_columns(side, *ID_ROLES) else ():
            distances = {
                column: _compute_distance(column.part, part)
                for column in id_lists
                if column.role is role
                and not _has_ids(side, column)
                and len(column.cells) == len(side[0].cells)
                and (column.part.paths not in container_paths or column.part.paths == part.paths)
            }
            nearest = [column for column, distance in distances.items() if distance == min(distances.values())]
            # Lists with no value in common are different IDs of the same rows; equal sets can be different orders.
            if any(
                compute_coverage((nearest[0], other)) > 0 and not np.array_equal(*encode_keys([(nearest[0], other)]))
                for other in nearest[1:]
            ):
                keys = format_item_list([column.part.key for column in nearest])
                raise MissingOptionError(
                    f"each of {keys} could hold the IDs of {part.key}. Ignore all but one with file_roles "
                    "(--file-role FILE=ignore), or save each array with its IDs in one npz.",
                    "file_roles",
                )
            side = side + nearest
            attached.update(nearest)
        result.append(side)
    unattached = [column for column in id_lists if column not in attached]
    for column in unattached:
        if len(column.cells) != len(result[0][0].cells) and not select_columns(result[0], *ID_ROLES):
            raise InputError(
                f"{column.part.key} has {len(column.cells):,} IDs for the {len(result[0][0].cells):,} rows of "
                f"{result[0][0].part.key}."
            )
    return result + [[column] for column in unattached]


def _compute_distance(ids: Part, part: Part) -> tuple[bool, bool, bool]:
    """Rank a list of IDs for `part`: in the same file, named for the same content, in the same directory."""
    content_name = " ".join(word for word in names.split_words(ids.names[-1]) if word not in ("id", "ids"))
    is_same_kind = names.parse_part_name(content_name) is names.parse_part_name(part.names[-1])
    return ids.paths != part.paths, not is_same_kind, ids.paths[0].parent != part.paths[0].parent


@dataclass
class Joiner:
    """Joins parts to the scores, and tracks which of their rows are used across all splits."""

    join_key: Sequence[str]
    log: OmissionLog
    used_rows: dict[str, Array] = field(default_factory=dict)

    def find_keys(self, left: Side, right: Side) -> KeyPairs:
        """Return the column pairs that join two sides; none if only their position can."""
        if JOIN_BY_POSITION in self.join_key or any(column in left for column in right):
            return []
        return find_explicit_keys(left, right, self.join_key) or find_shared_keys(left, right)

    def join(self, sides: list[Side], optional_sides: Sequence[Side] = ()) -> Side:
        """Join `sides` to the first of them. `optional_sides` are joined only if they share IDs with the result."""
        joined, *pending = _assign_id_lists(sides)
        pending += optional_sides
        is_reordered = False
        unordered_keys = []
        while pending:
            keyed = ((side, pairs) for side in pending if (pairs := self.find_keys(joined, side)))
            side, pairs = next(keyed, (pending[0], []))
            pending = [other for other in pending if other is not side]
            if pairs:
                indices = self._match_rows(pairs, side)
                is_reordered |= not np.array_equal(indices, np.arange(len(side[0].cells)))
                joined = joined + [_take_rows(column, indices) for column in side]
            elif not any(side is other for other in optional_sides):
                is_bound = self._check_position(joined, side)
                self.used_rows[side[0].part.key] = np.ones(len(side[0].cells), bool)
                if not is_bound and not select_columns(side, *SCORE_ROLES, ColumnRole.LABEL):
                    unordered_keys.append(side[0].part.key)
                joined = joined + [column for column in side if column not in joined]
        if is_reordered and unordered_keys:
            raise MissingOptionError(
                f"{unordered_keys[0]} shares no ID with the scores, and the other inputs have different row orders, so "
                "its order is unknown. Add an ID column to it, or ignore it with file_roles (--file-role FILE=ignore).",
                "file_roles",
            )
        return joined

    def _check_position(self, left: Side, right: Side) -> bool:
        """Validate and record a join by position. Return whether the two sides come from one file or ID list."""
        part = right[0].part
        scores_key = left[0].part.key
        if len(right[0].cells) != len(left[0].cells):
            raise InputError(
                f"{part.key} has {len(right[0].cells):,} rows and {scores_key} has {len(left[0].cells):,}, and they "
                "share no ID column to join by."
            )
        is_forced = JOIN_BY_POSITION in self.join_key
        is_same_file = part.is_array and any(column.part.paths == part.paths for column in left)
        is_bound = is_same_file or any(column in left for column in right)
        if not is_forced and not is_bound:
            left_ids = select_columns(left, *ID_ROLES)
            right_ids = select_columns(right, *ID_ROLES)
            if left_ids and right_ids and not _is_id_list(right):
                raise MissingOptionError(
                    f"{left_ids[0].key} and {right_ids[0].key} are different kinds of ID. {JOIN_KEY_HINT}", "join_key"
                )
            for pair in match_by_name(left, right, ColumnRole.SUBGROUP, ColumnRole.SPLIT):
                if not np.array_equal(*encode_keys([pair])):
                    raise MissingOptionError(
                        f"{pair[0].key} and {pair[1].key} differ, so the rows may be in different orders. "
                        f"{JOIN_KEY_HINT}",
                        "join_key",
                    )
        source = DecisionSource.FILE if is_same_file else DecisionSource.DEFAULT
        self.log.add_decision(
            f"join key of {part.key}", JOIN_BY_POSITION, DecisionSource.OPTION if is_forced else source
        )
        if not is_same_file:
            self.log.add_note(f"{part.key} is joined to {scores_key} by row position, not by ID.")
        return is_bound

    def _match_rows(self, pairs: KeyPairs, right: Side) -> Array:
        """Return the row of `right` for each row on the left, or -1 where an attribute table has none."""
        part_key = right[0].part.key
        key_names = ", ".join(column.name for _, column in pairs)
        left_codes, right_codes = encode_keys(pairs)
        is_explicit = any(is_column_match(column, key) for pair in pairs for column in pair for key in self.join_key)
        self.log.add_decision(
            f"join key of {part_key}", key_names, DecisionSource.OPTION if is_explicit else DecisionSource.FILE
        )
        _, first_indices, inverse = np.unique(right_codes, return_index=True, return_inverse=True)
        is_used = self.used_rows.setdefault(part_key, np.zeros(len(right_codes), bool))
        is_used |= np.isin(right_codes, left_codes)
        if len(first_indices) < len(right_codes):
            value_codes = (column.cells.factorize()[0] for column in right if column.role is not ColumnRole.INDEX)
            if not all(np.array_equal(codes, codes[first_indices][inverse]) for codes in value_codes):
                if not np.array_equal(left_codes, right_codes):
                    raise MissingOptionError(
                        f"{key_names} repeats in {part_key}, whose rows are in another order than the scores. "
                        f"Add a column that identifies each row to both. {JOIN_KEY_HINT}",
                        "join_key",
                    )
                self.log.add_note(
                    f"{key_names} repeats in {part_key}, in the same sequence as in the scores; rows with equal "
                    "IDs are joined by position."
                )
                return np.arange(len(left_codes))
        matches = pd.Index(right_codes[first_indices]).get_indexer(left_codes)
        if (is_missing := matches < 0).any():
            problem = f"{part_key} has no row for {is_missing.sum():,} scored rows, by {key_names}"
            if is_missing.all() or select_columns(right, *SCORE_ROLES, ColumnRole.LABEL):
                examples = format_item_list(to_text(pairs[0][0].cells[is_missing]).unique().tolist(), 3)
                raise MissingOptionError(
                    f"{problem}: {examples}. IDs are compared as text. {JOIN_KEY_HINT}", "join_key"
                )
            self.log.add_note(f"{problem}; their attributes are missing.")
        return np.where(is_missing, -1, first_indices[matches])

    def report_unused_rows(self, sides: Mapping[str, Side]) -> None:
        """Record the rows that no split used. `sides` has the columns of each part, by its key."""
        for key, is_used in self.used_rows.items():
            if is_used.all():
                continue
            if not select_columns(sides[key], *SCORE_ROLES, ColumnRole.LABEL):
                self.log.add_skipped(f"{(~is_used).sum():,} rows of {key}", "their IDs have no scores")
                continue
            is_other_split = ~is_used & _find_other_split_rows(sides[key], is_used)
            if other_count := np.count_nonzero(is_other_split):
                self.log.add_omission(f"{other_count:,} rows of {key}", "they are in another split or fold")
            if missing_count := np.count_nonzero(~is_used & ~is_other_split):
                self.log.add_omission(
                    f"{missing_count:,} rows of {key}",
                    "their IDs have no scores",
                    f"A pass needs all {missing_count + is_used.sum():,} rows: score them, or, if they are not test "
                    "rows, remove them or mark them in a split or fold column.",
                )


def _find_other_split_rows(side: Side, is_used: Array) -> Array:
    """Return a mask of the rows that `side` assigns to training, or to a split or fold with no row in `is_used`."""
    is_other_split = np.zeros(len(is_used), bool)
    for column in side:
        is_fold = column.role is ColumnRole.SUBGROUP and bool({"fold", "kfold"} & set(names.split_words(column.name)))
        if is_fold or column.role is ColumnRole.SPLIT:
            values = to_text(column.cells).str.strip().str.lower().replace(SPLITS_BY_WORD)
            is_assigned = values.notna() & (values != "")
            is_unscored = ~values.isin(values[is_used]) | (values == SplitName.TRAIN)
            is_other_split |= (is_assigned & is_unscored).to_numpy(bool)
    return is_other_split


def _take_rows(column: Column, indices: Array) -> Column:
    if indices.min() >= 0:
        return column.take(indices)
    cells = to_text(column.cells).iloc[indices].mask(indices < 0)
    return replace(column, cells=cells)
