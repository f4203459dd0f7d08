"""Parsing and validation of the conditions of each generated ECG."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from ecgcore.core.errors import InputError, check_choice, check_range
from ecgcore.generation import contradictions
from ecgcore.generation.diagnosis_terms import RHYTHM_CODES
from ecgcore.generation.text_parsing import Qualifier, Token, parse_text

CONDITION_FIELDS = (
    "heart_rate",
    "rhythm",
    "labels",
    "age",
    "sex",
    "report",
    "pr_ms",
    "qrs_ms",
    "qtc_ms",
    "axis_deg",
    "noise_level",
)
HEART_RATE_RANGE_BPM = (30, 200)
MEASUREMENT_RANGES = {"pr_ms": (120, 300), "qrs_ms": (80, 170), "qtc_ms": (360, 550), "axis_deg": (-180, 180)}
NUMERIC_RANGES = {"heart_rate": HEART_RATE_RANGE_BPM, **MEASUREMENT_RANGES, "age": (0, 120), "noise_level": (0, 1)}
SEX_NAMES = ("male", "female")
"""Indexed by the code of the sex."""
_SEX_CODES = {"male": 0, "m": 0, "0": 0, "0.0": 0, "female": 1, "f": 1, "1": 1, "1.0": 1}


class AtrialRhythm(StrEnum):
    """The type of atrial activity."""

    SINUS = "sinus"
    FIBRILLATION = "af"
    FLUTTER = "flutter"


@dataclass(frozen=True)
class GenerationConditions:
    """The parsed conditions of one ECG. NaN and None mean unspecified.

    Attributes
    ----------
    heart_rate : float
        In bpm.
    classes : frozenset of str or None
        The complete set of superclasses: any other is absent.
    statements : frozenset of str
        Statement codes that must apply. Others can apply too.
    age : float
        In years.
    sex : float
        0 for male and 1 for female, as in PTB-XL.
    pr_ms, qrs_ms, qtc_ms, axis_deg : float
        The intervals, with Fridericia's correction for QT, and the frontal QRS axis of the dominant beat.
    noise_level : float
        From 0 for a clean ECG to 1 for the noise of the training corpus.
    heart_rate_range : tuple of float
        The rates in bpm that the other conditions allow. An unspecified `heart_rate` is drawn from within it.
    """

    heart_rate: float = np.nan
    classes: frozenset[str] | None = None
    statements: frozenset[str] = frozenset()
    age: float = np.nan
    sex: float = np.nan
    pr_ms: float = np.nan
    qrs_ms: float = np.nan
    qtc_ms: float = np.nan
    axis_deg: float = np.nan
    noise_level: float = 1.0
    heart_rate_range: tuple[float, float] = HEART_RATE_RANGE_BPM

    @property
    def atrial_rhythm(self) -> AtrialRhythm:
        """The atrial rhythm that `statements` imply."""
        if "AFIB" in self.statements:
            return AtrialRhythm.FIBRILLATION
        if "AFLT" in self.statements:
            return AtrialRhythm.FLUTTER
        return AtrialRhythm.SINUS


@dataclass(frozen=True)
class Vocabulary:
    """The diagnosis codes that a generator accepts.

    Attributes
    ----------
    classes : tuple of str
        The superclasses.
    statements : dict of str to str or None
        The superclass of each statement code, if it has one.
    """

    classes: tuple[str, ...]
    statements: dict[str, str | None]

    @property
    def codes(self) -> list[str]:
        """The superclasses and statement codes, without duplicates."""
        return list(dict.fromkeys([*self.classes, *self.statements]))


class Request(NamedTuple):
    """The contents of one ECG's conditions, which can still contradict each other.

    Attributes
    ----------
    codes : frozenset of str
        The superclasses and statements that are named.
    classes : frozenset of str or None
        As in `GenerationConditions`.
    values : dict of str to float
        The numeric conditions that are given, as a key or in text.
    qualifiers : dict of str to Qualifier
        The phrases that restrict a numeric condition, such as "fast".
    has_diagnosis_words : bool
        Whether text other than a code names a diagnosis.
    """

    codes: frozenset[str]
    classes: frozenset[str] | None
    values: dict[str, float]
    qualifiers: dict[str, Qualifier]
    has_diagnosis_words: bool


def _is_missing(value: object) -> bool:
    if isinstance(value, float):
        return bool(np.isnan(value))
    if isinstance(value, str):
        return not value.strip()
    return value is None


def parse_sex(value: object) -> float:
    """Return 0 for male, 1 for female and NaN for a missing value."""
    if _is_missing(value):
        return np.nan
    spelling = str(value).strip().lower()
    if spelling not in _SEX_CODES:
        raise InputError(f"sex must be male or female (or 0 and 1, as in PTB-XL); got {value!r}.")
    return _SEX_CODES[spelling]


def _broadcast_condition(name: str, value: Any, ecg_count: int) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif isinstance(value, range | set | tuple):
        value = list(value)
    # A flat list of labels is one value: it applies to every ECG.
    if not isinstance(value, list) or (name == "labels" and all(isinstance(item, str) for item in value)):
        return [value] * ecg_count
    if len(value) not in (1, ecg_count):
        raise InputError(f"cond[{name!r}] must have 1 or n = {ecg_count} values; got {len(value)} values.")
    return value * (ecg_count // len(value))


def expand_conditions(
    cond: Mapping[str, Any] | None, ecg_count: int, fields: tuple[str, ...] = CONDITION_FIELDS
) -> list[dict[str, Any]]:
    """Split `cond`, whose keys must be in `fields`, into one dict for each ECG, without the missing values."""
    cond = cond or {}
    if not isinstance(cond, Mapping):
        raise InputError(f"cond must be a dict with any of {', '.join(fields)}; got a {type(cond).__name__}.")
    columns = {}
    for name, value in cond.items():
        check_choice("A key of cond", name, fields)
        columns[name] = _broadcast_condition(name, value, ecg_count)
    return [
        {name: values[index] for name, values in columns.items() if not _is_missing(values[index])}
        for index in range(ecg_count)
    ]


def _parse_rhythm(value: object, vocabulary: Vocabulary) -> list[Token]:
    """Parse a rhythm's name, code or description."""
    if not vocabulary.statements:
        raise InputError(
            f"This generator was trained without statement codes, so it cannot set rhythm; got {value!r}. "
            "Omit rhythm, or use the bundled generator."
        )
    spelling = str(value).strip().lower().replace("_", " ")
    names = [name for name, code in RHYTHM_CODES.items() if code in vocabulary.statements]
    try:
        tokens = parse_text(RHYTHM_CODES.get(spelling, spelling), list(vocabulary.statements))
    except InputError:
        tokens = []
    codes = {code for token in tokens for code in token.codes}
    if not codes or not codes <= contradictions.RHYTHM_STATEMENTS:
        if not names:
            raise InputError(f"This generator has no statement code for a rhythm, so it cannot set rhythm={value!r}.")
        raise InputError(f"rhythm must be one of {', '.join(names)}; got {value!r}.")
    return tokens


def _parse_texts(raw_conditions: Mapping[str, Any], vocabulary: Vocabulary) -> list[Token]:
    """Return the tokens of ``rhythm``, ``labels`` and ``report``."""
    tokens = _parse_rhythm(raw_conditions["rhythm"], vocabulary) if "rhythm" in raw_conditions else []
    labels = raw_conditions.get("labels", [])
    texts = list(labels) if isinstance(labels, list | tuple | set | np.ndarray) else [labels]
    if "report" in raw_conditions:
        texts.append(raw_conditions["report"])
    for text in texts:
        tokens += parse_text(str(text), vocabulary.codes)
    return tokens


def _collect_values(raw_conditions: Mapping[str, Any], tokens: list[Token]) -> dict[str, float]:
    """Return the numeric conditions and the sex from both keys and text, which must agree."""
    pairs = [(name, raw_conditions[name]) for name in NUMERIC_RANGES if raw_conditions.get(name) is not None]
    if not _is_missing(raw_conditions.get("sex")):
        pairs.append(("sex", parse_sex(raw_conditions["sex"])))
    pairs += [token.value for token in tokens if token.value]
    values: dict[str, float] = {}
    for name, value in pairs:
        if name in NUMERIC_RANGES:
            check_range(name, value, *NUMERIC_RANGES[name])
        if values.setdefault(name, float(value)) != float(value):
            both = " and ".join(SEX_NAMES) if name == "sex" else f"{values[name]:g} and {float(value):g}"
            raise InputError(f"{name} is requested with two different values: {both}.")
    return values


def read_request(raw_conditions: Mapping[str, Any], vocabulary: Vocabulary) -> Request:
    """Resolve the words in the conditions of one ECG to codes and values, without a check for contradictions."""
    tokens = _parse_texts(raw_conditions, vocabulary)
    codes = frozenset(code for token in tokens for code in token.codes)
    # An empty list of labels specifies that no superclass applies.
    has_empty_labels = "labels" in raw_conditions and np.size(raw_conditions["labels"]) == 0
    classes = None
    if has_empty_labels or not codes.isdisjoint(vocabulary.classes):
        implied_classes = {vocabulary.statements.get(code) for code in codes}
        classes = frozenset(name for name in vocabulary.classes if name in codes or name in implied_classes)
    return Request(
        codes,
        classes,
        _collect_values(raw_conditions, tokens),
        {token.text: token.qualifier for token in tokens if token.qualifier},
        any(token.codes and token.text not in token.codes for token in tokens),
    )


def intersect_limits(limits: list[contradictions.Limit], field: str) -> tuple[float, float]:
    """Return the range of `field` that all of `limits` allow."""
    ranges = [NUMERIC_RANGES[field], *((limit.low, limit.high) for limit in limits if limit.field == field)]
    return float(max(low for low, _ in ranges)), float(min(high for _, high in ranges))


def _apply_default_values(
    request: Request, values: dict[str, float], limits: list[contradictions.Limit], fields: Collection[str]
) -> dict[str, float]:
    """Return `values` and, for each unset one of `fields`, the default of its qualifier clipped to `limits`."""
    defaults = {
        qualifier.field: float(np.clip(qualifier.default, *intersect_limits(limits, qualifier.field)))
        for qualifier in request.qualifiers.values()
        if qualifier.field in fields and qualifier.default is not None
    }
    return defaults | values


def parse_conditions(raw_conditions: Mapping[str, Any], vocabulary: Vocabulary) -> GenerationConditions:
    """Validate the conditions of one ECG, as `expand_conditions` returns them, against `vocabulary`.

    Raises
    ------
    InputError
        If a term is unknown or not offered, a value is out of range, or two conditions contradict each other.
    """
    request = read_request(raw_conditions, vocabulary)
    statements = request.codes - set(vocabulary.classes)
    # The classes of another corpus can have the name of a statement without its meaning.
    codes = statements | (request.codes & contradictions.SUPERCLASS_CODES)
    limits = contradictions.list_code_limits(codes)
    limits += [
        contradictions.Limit(qualifier.field, qualifier.low, qualifier.high, repr(text))
        for text, qualifier in request.qualifiers.items()
    ]
    values = _apply_default_values(request, request.values, limits, MEASUREMENT_RANGES)
    contradictions.check_conflicts(codes, values)
    if request.has_diagnosis_words:
        contradictions.check_conflicts(codes, values, [contradictions.NORMAL_CLASS_CONFLICT])
        # In words, "normal" is the diagnosis, which includes sinus rhythm. The code NORM alone is PTB-XL's superclass.
        if "NORM" in codes and "SINUS" in vocabulary.statements:
            statements |= {"SINUS"}
    limits += contradictions.list_interval_limits(codes, values, HEART_RATE_RANGE_BPM)
    contradictions.check_limits(limits, request.values)
    values = _apply_default_values(request, values, limits, ["heart_rate"])
    return GenerationConditions(
        classes=request.classes,
        statements=statements,
        heart_rate_range=intersect_limits(limits, "heart_rate"),
        **values,
    )
