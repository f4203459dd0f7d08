"""The tables of conditions that exclude each other, and the checks that name a contradiction."""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import BoolArray, IntArray
from ecgcore.core.errors import InputError
from ecgcore.generation.diagnosis_terms import DIAGNOSIS_TERMS, SINUS_CODES, format_code


class Conflict(NamedTuple):
    """No code or numeric condition in `first` can accompany another one in `second`."""

    first: Collection[str]
    second: Collection[str]
    reason: str


class Limit(NamedTuple):
    """The inclusive range of the numeric condition `field` that `source`, a part of the request, allows."""

    field: str
    low: float
    high: float
    source: str


_SINUS = ("SINUS", *SINUS_CODES)
_SINUS_VARIANTS = ("STACH", "SBRAD", "SARRH")
_SVT = ("SVTAC", "PSVT")
_VENTRICULAR_PACING = ("VPACE", "PACE")
_NO_P_WAVE = ("AFIB", "AFLT", *_SVT, "JUNCT", "VT")
_NO_CONDUCTED_QRS = ("VT", *_VENTRICULAR_PACING, "DPACE")
_NO_PR_INTERVAL = (*_NO_P_WAVE, "3AVB", *_VENTRICULAR_PACING)
_LONG_PR = ("1AVB", "LPR")
_BLOCKED_BEATS = ("MOBITZ1", "MOBITZ2", "2AVB", "3AVB")
_BASE_RHYTHMS = (*_NO_P_WAVE, "APACE", *_VENTRICULAR_PACING, "DPACE")
_ECTOPIC_PATTERNS = ("BIGU", "TRIGU", "COUPLET")
_ATRIAL_ECTOPY = ("PAC", "SVARR")
_ECTOPY = ("PVC", "PRC(S)", *_ATRIAL_ECTOPY, *_ECTOPIC_PATTERNS)
_BUNDLE_BLOCKS = ("CLBBB", "CRBBB", "ILBBB", "IRBBB", "IVCD")
_FASCICULAR_BLOCKS = ("LAFB", "LPFB")
_ATRIAL_ENLARGEMENT = ("LAO/LAE", "RAO/RAE")
_ABNORMAL_CLASSES = ("MI", "STTC", "CD", "HYP")

SUPERCLASS_CODES = frozenset({"NORM", *_ABNORMAL_CLASSES})
RHYTHM_STATEMENTS = frozenset({*_SINUS, *_BASE_RHYTHMS, *_BLOCKED_BEATS, *_ECTOPY})
"""The codes that determine when the beats occur."""
_MORPHOLOGY = tuple(code for code in DIAGNOSIS_TERMS if code not in RHYTHM_STATEMENTS)
# PTB-XL also labels ECGs with isolated ectopic beats as normal.
_ABNORMAL = tuple(code for code in DIAGNOSIS_TERMS if code not in (*_SINUS, "PVC", "PAC", *_ABNORMAL_CLASSES))

NORMAL_CLASS_CONFLICT = Conflict(("NORM",), _ABNORMAL_CLASSES, "a normal ECG has no abnormal finding")
"""Not in `CONFLICTS`, because PTB-XL gives some records both NORM and another superclass."""
CONFLICTS = (
    Conflict(("NORM",), _ABNORMAL, NORMAL_CLASS_CONFLICT.reason),
    Conflict(_SINUS, (*_NO_P_WAVE, "APACE", "DPACE"), "an ECG has one underlying rhythm"),
    Conflict(_BASE_RHYTHMS, _BASE_RHYTHMS, "an ECG has one underlying rhythm"),
    Conflict((*_LONG_PR, "pr_ms"), _NO_PR_INTERVAL, "that rhythm has no PR interval"),
    Conflict(_LONG_PR, ("DPACE",), "the pacemaker sets the AV delay, which pr_ms specifies"),
    Conflict(_ATRIAL_ENLARGEMENT, _NO_P_WAVE, "that rhythm has no P wave"),
    Conflict(_BLOCKED_BEATS, _BLOCKED_BEATS, "an ECG has one pattern of AV conduction"),
    Conflict(_BLOCKED_BEATS, _BASE_RHYTHMS, "this AV block is generated only in sinus rhythm"),
    Conflict(
        _SINUS_VARIANTS,
        (*_BLOCKED_BEATS, *_VENTRICULAR_PACING),
        "the sinus rate is not set separately from the ventricular rate",
    ),
    Conflict(_ECTOPY, (*_BASE_RHYTHMS, *_BLOCKED_BEATS), "these ectopic beats are not generated in that rhythm"),
    Conflict(_ECTOPIC_PATTERNS, (*_ECTOPIC_PATTERNS, *_ATRIAL_ECTOPY), "an ECG has one pattern of ectopic beats"),
    Conflict(
        (*_MORPHOLOGY, "qrs_ms", "qtc_ms", "axis_deg"),
        _NO_CONDUCTED_QRS,
        "it applies to conducted beats, and that rhythm has none",
    ),
    Conflict(_BUNDLE_BLOCKS, _BUNDLE_BLOCKS, "a QRS complex has one pattern of bundle branch conduction"),
    Conflict(("CLBBB", *_FASCICULAR_BLOCKS), _FASCICULAR_BLOCKS, "a block of both left fascicles is CLBBB alone"),
    Conflict(("WPW",), (*_LONG_PR, "pr_ms"), "pre-excitation shortens the PR interval to less than 120 ms"),
    Conflict(("WPW",), (*_BLOCKED_BEATS, "JUNCT"), "a delta wave requires conduction from the atria"),
    Conflict(("WPW",), _BUNDLE_BLOCKS, "pre-excitation masks a conduction delay"),
    Conflict(("LVOLT",), ("HVOLT", "VCLVH", "LVH"), "the QRS voltage cannot be both low and high"),
)
# The exceptions to CONFLICTS: synonyms, a general code with a specific one, and combinations that are generated.
_COMPATIBLE_PAIRS = frozenset(
    frozenset(pair)
    for pair in (
        _SVT,
        _VENTRICULAR_PACING,
        ("PACE", "DPACE"),
        ("2AVB", "MOBITZ1"),
        ("2AVB", "MOBITZ2"),
        *product(["AFIB"], ["PVC", "3AVB", *_VENTRICULAR_PACING]),
    )
)
# Clinical definitions where one exists, and otherwise the range in which the rhythm is generated.
CODE_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "heart_rate": {
        "STACH": (101, 200),
        "SBRAD": (30, 59),
        "SARRH": (40, 110),
        "AFLT": (40, 175),
        "JUNCT": (30, 130),
        "VT": (110, 200),
        "2AVB": (30, 75),
        "3AVB": (30, 60),
        **dict.fromkeys(_SVT, (120, 200)),
        **dict.fromkeys(("PVC", "PAC"), (30, 150)),
        **dict.fromkeys(("MOBITZ1", "MOBITZ2"), (35, 90)),
        **dict.fromkeys((*_ECTOPIC_PATTERNS, "APACE", *_VENTRICULAR_PACING, "DPACE"), (40, 130)),
    },
    "pr_ms": {"NORM": (120, 200), **dict.fromkeys(_LONG_PR, (201, 300))},
    "qrs_ms": {
        **dict.fromkeys(("NORM", "IRBBB", "ILBBB"), (80, 119)),
        **dict.fromkeys(("CLBBB", "CRBBB"), (120, 170)),
        **dict.fromkeys(("WPW", "IVCD"), (110, 170)),
    },
    "qtc_ms": {"NORM": (360, 459), "LNGQT": (460, 550)},
    # With a more vertical axis, lead I lacks the dominant R wave of CLBBB.
    "axis_deg": {"NORM": (-30, 90), "CLBBB": (-75, 60), "LAFB": (-90, -30), "LPFB": (90, 180)},
}
# The values of unset intervals, when the given ones are fitted into the RR interval.
_TYPICAL_PR_MS = 160
_TYPICAL_QTC_MS = 410
_PREEXCITED_PR_MS = 100
# The shortest time from the end of the QRS complex to the end of the T wave (empirical).
_MIN_JT_MS = 120
VENTRICULAR_ECTOPY_CODES = frozenset({"PVC", *_ECTOPIC_PATTERNS})
COUPLING_MARGIN_MS = 90
"""A coupling interval that exceeds the QT interval by this much starts the beat after the T wave (empirical)."""
MAX_PREMATURE_COUPLING_RATIO = 0.8
"""The longest coupling interval of a premature beat, relative to the mean RR interval."""


def find_conflict(names: Collection[str], conflicts: Iterable[Conflict] = CONFLICTS) -> tuple[str, str, str] | None:
    """Return the first two of `names` that are in one of `conflicts`, and its reason."""
    if len(names) < 2:
        return None
    names = sorted(names)
    for conflict in conflicts:
        first_names = [name for name in names if name in conflict.first]
        second_names = [name for name in names if name in conflict.second]
        for first, second in product(first_names, second_names):
            if first != second and {first, second} not in _COMPATIBLE_PAIRS:
                return first, second, conflict.reason
    return None


def check_conflicts(
    codes: Collection[str], values: Mapping[str, float], conflicts: Iterable[Conflict] = CONFLICTS
) -> None:
    """Raise `InputError` if two of `codes` and the keys of `values` are in one of `conflicts`."""
    if conflict := find_conflict({*codes, *values}, conflicts):
        *names, reason = conflict
        first, second = (f"{name}={values[name]:g}" if name in values else format_code(name) for name in names)
        raise InputError(f"{first} conflicts with {second}: {reason}.")


def list_code_limits(codes: Collection[str]) -> list[Limit]:
    """Return the entries of `CODE_RANGES` for `codes`."""
    return [
        Limit(field, *ranges[code], format_code(code))
        for field, ranges in CODE_RANGES.items()
        for code in sorted(codes)
        if code in ranges
    ]


def _get_required_interval(field: str, codes: Collection[str], values: Mapping[str, float]) -> tuple[float, str] | None:
    """Return the given interval, or else the shortest that a code allows, with its source. None if it is free."""
    if field in values:
        return values[field], f"{field}={values[field]:g}"
    for limit in list_code_limits(set(codes) - {"NORM"}):
        if limit.field == field:
            return limit.low, limit.source
    return None


def _build_rate_limit(is_feasible: BoolArray, rates: IntArray, source: str) -> Limit:
    return Limit("heart_rate", float(rates[0]), float(rates[is_feasible].max(initial=rates[0])), source)


def list_interval_limits(
    codes: Collection[str], values: Mapping[str, float], rate_range: tuple[int, int]
) -> list[Limit]:
    """Return the heart rates in `rate_range` at which the required intervals fit into the RR interval."""
    pr, qrs, qtc = (_get_required_interval(field, codes, values) for field in ("pr_ms", "qrs_ms", "qtc_ms"))
    if not pr and not qtc:
        return []
    if pr:
        pr_ms = pr[0]
    elif not set(codes).isdisjoint(_NO_PR_INTERVAL):
        pr_ms = 0
    else:
        pr_ms = _PREEXCITED_PR_MS if "WPW" in codes else _TYPICAL_PR_MS
    rates = np.arange(rate_range[0], rate_range[1] + 1)
    rr_ms = 60_000 / rates
    qt_ms = (qtc[0] if qtc else _TYPICAL_QTC_MS) * np.cbrt(rr_ms / 1000)
    sources = " with ".join(interval[1] for interval in (pr, qtc) if interval)
    limits = [
        _build_rate_limit(pr_ms + qt_ms <= rr_ms, rates, f"{sources}, for PR and QT to fit into the RR interval,")
    ]
    if qrs and qtc:
        source = f"{qrs[1]} with {qtc[1]}, for the QRS complex and the T wave to fit into the QT interval,"
        limits.append(_build_rate_limit(qrs[0] + _MIN_JT_MS <= qt_ms, rates, source))
    if qtc and (ectopy_codes := VENTRICULAR_ECTOPY_CODES.intersection(codes)):
        source = f"{format_code(min(ectopy_codes))} with {qtc[1]}, for the T wave to end before the premature beat,"
        is_premature = qt_ms + COUPLING_MARGIN_MS <= MAX_PREMATURE_COUPLING_RATIO * rr_ms
        limits.append(_build_rate_limit(is_premature, rates, source))
    return limits


def _format_limit(limit: Limit) -> str:
    return f"{limit.source} requires {limit.field} from {limit.low:g} to {limit.high:g}"


def check_limits(limits: Collection[Limit], values: Mapping[str, float]) -> None:
    """Raise `InputError` if two of `limits` have no value in common, or one excludes its value in `values`."""
    for first, second in combinations(limits, 2):
        if first.field == second.field and max(first.low, second.low) > min(first.high, second.high):
            raise InputError(f"{_format_limit(first)}, but {_format_limit(second)}.")
    for limit in limits:
        if limit.field in values and not limit.low <= values[limit.field] <= limit.high:
            raise InputError(f"{_format_limit(limit)}; got {values[limit.field]:g}.")
