"""The schedule of a long recording: its episodes, each with a duration, a rhythm and a noise level."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.errors import (
    InputError,
    check_choice,
    check_range,
    format_item_list,
    wrap_library_errors,
    wrap_read_errors,
)
from ecgcore.core.storage import PathLike, to_path
from ecgcore.generation.base import Generator
from ecgcore.generation.conditions import (
    NUMERIC_RANGES,
    GenerationConditions,
    Request,
    expand_conditions,
    parse_conditions,
    read_request,
)
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS, check_conflicts
from ecgcore.generation.diagnosis_terms import format_code
from ecgcore.generation.ground_truth import get_label_codes
from ecgcore.generation.request_checks import check_requests
from ecgcore.io.table_columns import find_columns, parse_numbers, to_numeric_array
from ecgcore.io.tables import read_tables, read_text

type ScheduleSource = PathLike | Sequence[Mapping[str, Any]]

MAX_DURATION_S = 24 * 3600
# At least one beat at the lowest heart rate.
MIN_EPISODE_DURATION_S = 3
_DURATION_KEYS = ("duration", "duration_s")
_NUMERIC_KEYS = ("heart_rate", "noise_level")
_CONDITION_KEYS = ("rhythm", "labels", "report", *_NUMERIC_KEYS)
_SCHEDULE_KEYS = (*_DURATION_KEYS, *_CONDITION_KEYS)
_SECONDS_PER_UNIT = (
    dict.fromkeys(("", "s", "sec", "second"), 1)
    | dict.fromkeys(("min", "minute"), 60)
    | dict.fromkeys(("h", "hr", "hour"), 3600)
)
_CLOCK_DURATION = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_UNIT_DURATION = re.compile(r"(\d+(?:\.\d+|,\d\d?)?)\s*([a-z]*?)s?")

# The auxiliary note of MIT-BIH's rhythm annotations for each code. The first code that applies decides.
_RHYTHM_NOTES = {
    "VT": "(VT",
    "AFIB": "(AFIB",
    "AFLT": "(AFL",
    **dict.fromkeys(("SVTAC", "PSVT"), "(SVTA"),
    **dict.fromkeys(("APACE", "VPACE", "DPACE", "PACE"), "(P"),
    "3AVB": "(B3",
    **dict.fromkeys(("2AVB", "MOBITZ1", "MOBITZ2"), "(BII"),
    "JUNCT": "(NOD",
    "BIGU": "(B",
    "TRIGU": "(T",
    "SBRAD": "(SBR",
}
_SINUS_NOTE = "(N"
# The patterns that are built by rule. Every other diagnosis is part of the patient's learned morphology.
_TRANSIENT_PATTERN_CODES = frozenset({"WPW", "LNGQT", "STE_ANT", "STE_INF", "STE_LAT"})
_DEFAULT_RHYTHM_CODES = frozenset({"SINUS"})


@dataclass(frozen=True)
class Episode:
    """A part of a recording with constant conditions, which ends `stop_s` seconds after the recording starts."""

    stop_s: float
    conditions: GenerationConditions


def get_rhythm_note(conditions: GenerationConditions) -> str | None:
    """Return the WFDB rhythm annotation of `conditions`, or None if they have no rhythm."""
    default_note = _SINUS_NOTE if conditions.statements & RHYTHM_STATEMENTS else None
    return next((note for code, note in _RHYTHM_NOTES.items() if code in conditions.statements), default_note)


def parse_duration(value: object) -> float:
    """Convert a number of seconds, or text such as ``"5 min"``, ``"24h"`` or ``"1:30:00"``, to seconds."""
    text = str(value).strip().lower()
    if isinstance(value, Real):
        duration_s = float(value)
    elif match := _CLOCK_DURATION.fullmatch(text):
        duration_s = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    elif (match := _UNIT_DURATION.fullmatch(text)) and match[2] in _SECONDS_PER_UNIT:
        duration_s = float(match[1].replace(",", ".")) * _SECONDS_PER_UNIT[match[2]]
    else:
        raise InputError(f"duration must be in seconds, or as in '5 min', '2 h' or '1:30:00'; got {value!r}.")
    if not MIN_EPISODE_DURATION_S <= duration_s <= MAX_DURATION_S:
        raise InputError(f"duration must be from {MIN_EPISODE_DURATION_S} s to 24 hours; got {value!r}.")
    return duration_s


def _find_schedule_keys(frame: pd.DataFrame) -> dict[str, str]:
    """Return the schedule key of each column that has one. ``Duration (s)`` is ``duration_s``."""
    names = {re.sub(r"[()\[\]]", "", name): name for name in frame.columns}
    renamed = pd.DataFrame(columns=list(names))
    return {names[column]: key for key in _SCHEDULE_KEYS for column in find_columns(renamed, [key])}


def _is_schedule_column(name: str) -> bool:
    return bool(_find_schedule_keys(pd.DataFrame(columns=[name])))


def _read_schedule_table(path: Path) -> list[dict[Any, Any]]:
    tables = read_tables(path, as_text=True, is_column_name=_is_schedule_column)
    usable_tables = [table for table in tables if _find_schedule_keys(table.frame)]
    if len(usable_tables) != 1 or not usable_tables[0].has_header:
        raise InputError("expected one table with a header row, such as 'duration,rhythm,heart_rate,noise_level'.")
    frame = usable_tables[0].frame
    keys = _find_schedule_keys(frame)
    if unknown_columns := [name for name in frame.columns if name not in keys]:
        raise InputError(f"the columns must be among {', '.join(_SCHEDULE_KEYS)}; got {unknown_columns[0]!r}.")
    if len(set(keys.values())) < len(keys):
        raise InputError(f"each column must occur once; got {format_item_list(keys, len(keys))}.")
    frame = frame.rename(columns=keys)
    for key in frame.columns.intersection(_NUMERIC_KEYS):
        frame[key] = to_numeric_array(frame, [key])[:, 0]
    for key in frame.columns.intersection(_DURATION_KEYS):
        durations_s, is_text = parse_numbers(frame[key])
        frame[key] = frame[key].astype(object).where(is_text, durations_s)
    return list(frame.to_dict("records"))


def read_schedule(source: ScheduleSource) -> list[Mapping[str, Any]]:
    """Return the episodes of a list of mappings, of a JSON file with such a list, or of a table."""
    rows: object = source
    if isinstance(source, pd.DataFrame):
        rows = source.to_dict("records")
    elif not isinstance(source, list | tuple):
        path = to_path(source, "schedule, if it is not a list of mappings,")  # type: ignore[arg-type]
        with wrap_read_errors(path.name):
            if path.suffix.lower() != ".json":
                return list(_read_schedule_table(path))
            with wrap_library_errors("JSON"):
                rows = json.loads(read_text(path))
    if not isinstance(rows, list | tuple) or not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError("schedule must be a list with a mapping for each episode, and at least one episode.")
    return list(rows)


def _parse_episode_duration(row: Mapping[str, Any]) -> float:
    values = [row[key] for key in _DURATION_KEYS if pd.isna(row.get(key)) is not True]
    if len(values) != 1:
        raise InputError(f"expected one of duration and duration_s; got {len(values)}.")
    return parse_duration(values[0])


def _is_visible_in_rhythm(rhythm_codes: Collection[str], codes: Collection[str], values: Mapping[str, float]) -> bool:
    """Test whether a rhythm shows a feature of the patient. VT shows no bundle branch block, and AF no PR interval."""
    try:
        check_conflicts({*rhythm_codes, *codes}, values)
    except InputError:
        return False
    return True


def _read_episode_request(raw_conditions: Mapping[str, Any], generator: Generator) -> Request:
    """Resolve the words of an episode, and refuse what cannot change during a recording."""
    check_requests([raw_conditions], generator)
    request = read_request(raw_conditions, generator.vocabulary)
    fields = {*request.values, *(qualifier.field for qualifier in request.qualifiers.values())}
    fixed_names = (request.codes - RHYTHM_STATEMENTS - _TRANSIENT_PATTERN_CODES) | (fields - set(_NUMERIC_KEYS))
    if fixed_names:
        raise InputError(
            f"{format_item_list(sorted(fixed_names))} cannot change during a recording. "
            "Pass it in cond, or as an option of the command, for the whole recording."
        )
    return request


def _parse_episode_conditions(
    row: Mapping[str, Any], patient: GenerationConditions, generator: Generator
) -> GenerationConditions:
    """Combine the conditions of a schedule's `row` with those of the `patient`, whose rhythm is the default."""
    for key in row:
        check_choice("A key", key, _SCHEDULE_KEYS)
    cond = {key: row[key] for key in _CONDITION_KEYS if key in row}
    [raw_conditions] = expand_conditions(cond, 1, generator.condition_fields)
    request = _read_episode_request(raw_conditions, generator)
    heart_rate = parse_conditions(raw_conditions, generator.vocabulary).heart_rate
    rhythm_codes = request.codes & RHYTHM_STATEMENTS
    if not rhythm_codes:
        default_codes = _DEFAULT_RHYTHM_CODES.intersection(generator.vocabulary.statements)
        rhythm_codes = patient.statements & RHYTHM_STATEMENTS or default_codes
        heart_rate = patient.heart_rate if np.isnan(heart_rate) else heart_rate

    patient_codes = set(get_label_codes(patient)) - RHYTHM_STATEMENTS
    visible_codes = {code for code in patient_codes if _is_visible_in_rhythm(rhythm_codes, [code], {})}
    values = {name: getattr(patient, name) for name in NUMERIC_RANGES} | request.values | {"heart_rate": heart_rate}
    visible_values = {
        name: value
        for name, value in values.items()
        if not np.isnan(value) and _is_visible_in_rhythm(rhythm_codes, [], {name: value})
    }
    codes = sorted(request.codes | rhythm_codes | visible_codes)
    label_values = {"labels": codes} if codes else {}
    return parse_conditions(visible_values | label_values | {"sex": patient.sex}, generator.vocabulary)


def _check_patient_conditions(patient: GenerationConditions, episodes: Sequence[GenerationConditions]) -> None:
    """Raise `InputError` if `patient` has a code or a value that none of `episodes` has."""
    unused_codes = set(get_label_codes(patient)).difference(*map(get_label_codes, episodes))
    rhythm_code_sets = [episode.statements & RHYTHM_STATEMENTS for episode in episodes]
    # An abnormal rhythm has no NORM label, but its conducted beats still have the patient's normal morphology.
    has_conducted_beats = any(_is_visible_in_rhythm(codes, ["qrs_ms"], {}) for codes in rhythm_code_sets)
    if "NORM" in get_label_codes(patient) and has_conducted_beats:
        unused_codes -= {"NORM", *_DEFAULT_RHYTHM_CODES}
    unused_names = [format_code(code) for code in sorted(unused_codes)]
    for name in NUMERIC_RANGES:
        value = getattr(patient, name)
        is_default = np.isnan(value) or value == getattr(GenerationConditions, name)
        if not is_default and all(getattr(episode, name) != value for episode in episodes):
            unused_names.append(f"{name}={value:g}")
    if unused_names:
        raise InputError(
            f"No episode of the schedule uses {', '.join(unused_names)}: each episode overrides the condition, or has "
            "a rhythm that excludes it. Omit it from cond or the command's options, or add an episode that uses it."
        )


def build_episodes(
    rows: Sequence[Mapping[str, Any]], duration_s: float | None, patient: GenerationConditions, generator: Generator
) -> list[Episode]:
    """Validate the result of `read_schedule`, and repeat it until `duration_s`; by default it runs once."""
    parsed_rows = []
    for number, row in enumerate(rows, 1):
        with wrap_read_errors(f"Episode {number}"):
            conditions = _parse_episode_conditions(row, patient, generator)
            parsed_rows.append((_parse_episode_duration(row), conditions))
    _check_patient_conditions(patient, [conditions for _, conditions in parsed_rows])
    if duration_s is None:
        duration_s = sum(episode_duration_s for episode_duration_s, _ in parsed_rows)
        check_range("The schedule's total duration in seconds", duration_s, MIN_EPISODE_DURATION_S, MAX_DURATION_S)

    episodes = []
    stop_s = 0.0
    for episode_duration_s, conditions in cycle(parsed_rows):
        stop_s += episode_duration_s
        # A remainder that is too short for an episode extends the last one.
        if round(duration_s - stop_s, 6) < MIN_EPISODE_DURATION_S:
            episodes.append(Episode(duration_s, conditions))
            break
        episodes.append(Episode(stop_s, conditions))
    if len(episodes) < len(rows):
        raise InputError(
            f"duration is {duration_s:g} s, which ends before episode {len(episodes) + 1} of the schedule."
        )
    return episodes
