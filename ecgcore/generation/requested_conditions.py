"""The requested heart rates and classes of generated ECGs, from the ``cond`` of its ``samples.json``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.core.decisions import DecisionLog, DecisionSource
from ecgcore.core.errors import InputError
from ecgcore.core.validation import to_floats
from ecgcore.datasets.registry import SUPERCLASSES
from ecgcore.generation.conditions import Vocabulary, expand_conditions, parse_conditions, read_request
from ecgcore.generation.flow.checkpoint import read_learned_vocabulary, read_vocabulary
from ecgcore.io.labels import LabelTable

# ecgen does not name the columns of a numeric condition, so its default layouts are recognized by key and width.
# The value says whether the first column is an RR interval in ms rather than a heart rate in bpm.
_ECGEN_RATE_LAYOUTS = {
    ("measurements", 9): True,  # MIMIC-IV-ECG
    ("measurements", 2): False,  # ecgen's simulated data
    ("features", 8): False,  # PTB-XL+
}
_PLAUSIBLE_RATE_RANGE_BPM = (15, 300)
# In scp_statements.csv, NORM is the fifth statement and the diagnostic statements come first.
_NORM_STATEMENT_INDEX = 4
_STATEMENT_COUNTS = (44, 71)


def _convert_ecgen_rates(key: str, values: FloatArray, log: DecisionLog) -> FloatArray | None:
    is_rr_interval = _ECGEN_RATE_LAYOUTS.get((key, values.shape[1]))
    with np.errstate(divide="ignore"):
        rates = 60_000 / values[:, 0] if is_rr_interval else values[:, 0]
    low, high = _PLAUSIBLE_RATE_RANGE_BPM
    if is_rr_interval is None or (rates < low).any() or (rates > high).any():
        log.add_skipped(f"cond[{key!r}]", "its columns are not one of ecgen's default layouts")
        return None
    quantity = "an RR interval in ms" if is_rr_interval else "a heart rate in bpm"
    log.add_decision("requested heart rate", f"the first value of cond[{key!r}], {quantity}", DecisionSource.DEFAULT)
    return rates


def _convert_ecgen_statements(values: FloatArray, vocabulary: Vocabulary, log: DecisionLog) -> list[list[str]] | None:
    """Convert multi-hot ``scp`` rows to superclasses."""
    column_classes: list[str | None]
    if values.shape[1] == len(SUPERCLASSES):
        column_classes = [*sorted(SUPERCLASSES)]
        layout = ", ".join(sorted(SUPERCLASSES))
    elif values.shape[1] in _STATEMENT_COUNTS:
        column_classes = list(vocabulary.statements.values())
        column_classes.insert(_NORM_STATEMENT_INDEX, "NORM")
        layout = "the order of scp_statements.csv"
    else:
        log.add_skipped("cond['scp']", "it has neither PTB-XL's 5 superclasses nor its 44 or 71 statements")
        return None
    log.add_decision("requested classes", f"cond['scp'] in {layout}", DecisionSource.DEFAULT)
    return [sorted({name for index in np.flatnonzero(row > 0) if (name := column_classes[index])}) for row in values]


def _select_conditions(cond: Mapping[str, Any], vocabulary: Vocabulary, log: DecisionLog) -> dict[str, Any]:
    """Return the conditions that adherence is measured on, under ecgcore's names."""
    selected = {name: cond[name] for name in ("heart_rate", "rhythm", "labels", "report") if name in cond}
    for key in ("measurements", "features", "scp"):
        if key not in cond:
            continue
        values = np.atleast_2d(to_floats(cond[key], f"cond[{key!r}]"))
        if key == "scp" and (labels := _convert_ecgen_statements(values, vocabulary, log)) is not None:
            selected["labels"] = labels
            selected.pop("report", None)
        elif key != "scp" and (rates := _convert_ecgen_rates(key, values, log)) is not None:
            selected["heart_rate"] = rates
    return selected


def _get_requested_classes(conditions: Mapping[str, Any], vocabulary: Vocabulary) -> set[str] | None:
    """Return the requested classes of one ECG, or None if they are unknown."""
    labels = np.atleast_1d(conditions.get("labels", [])).tolist()
    if not all(isinstance(label, str) for label in labels):  # Indices or indicators, whose names are not recorded.
        return None
    try:
        request = read_request({key: value for key, value in conditions.items() if key != "heart_rate"}, vocabulary)
    except InputError:  # Another generator's own classes, or a report in another language.
        return set(labels) or None
    if request.classes is not None:
        return set(request.classes)
    return {name for code in request.codes if (name := vocabulary.statements[code])} or None


def _get_requested_heart_rate(conditions: Mapping[str, Any], vocabulary: Vocabulary) -> Any:
    """Return the heart rate of one ECG from its key or its text, or NaN if it has none."""
    if "heart_rate" in conditions:
        return conditions["heart_rate"]
    try:
        return parse_conditions(conditions, vocabulary).heart_rate
    except InputError:
        return np.nan


def build_requested_table(ids: Sequence[str], cond: Mapping[str, Any] | None) -> LabelTable | None:
    """Tabulate the requested classes and heart rate of each ECG.

    Parameters
    ----------
    ids : sequence of str
        The name of each generated ECG, in order.
    cond : mapping or None
        The conditions, in ecgcore's or ecgen's form.

    Returns
    -------
    table : LabelTable or None
        Its rows have ``heart_rate``, and ``labelled`` for whether the classes are known. None if `cond` is empty.
    """
    if not cond:
        return None
    if not isinstance(cond, Mapping):
        raise InputError(f"cond must be an object; got {type(cond).__name__}.")
    log = DecisionLog()
    learned = read_learned_vocabulary()
    conditions = expand_conditions(_select_conditions(cond, learned, log), len(ids))
    vocabulary = Vocabulary(learned.classes, learned.statements | read_vocabulary().statements)
    heart_rates = [_get_requested_heart_rate(item, vocabulary) for item in conditions]
    class_sets = [_get_requested_classes(item, vocabulary) for item in conditions]
    other_classes = sorted({name for names in class_sets for name in names or ()} - set(SUPERCLASSES))
    classes = (*SUPERCLASSES, *other_classes)
    rows = pd.DataFrame(
        {
            "record": ids,
            "heart_rate": to_floats(heart_rates, "cond['heart_rate']"),
            "labelled": [names is not None for names in class_sets],
        }
    )
    indicators = np.array([[name in (names or ()) for name in classes] for names in class_sets], np.int8)
    return LabelTable(rows, indicators, classes, decisions=tuple(log.decisions), notes=tuple(log.notes))
