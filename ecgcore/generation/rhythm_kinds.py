"""The mechanism of the rhythm that statement codes request, and its heart rate if none is given."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.random_streams import Stream, create_rng


class RhythmKind(StrEnum):
    """The mechanism that determines the ventricular beats. Each value is its statement code."""

    DUAL_PACING = "DPACE"
    VENTRICULAR_PACING = "VPACE"
    ATRIAL_PACING = "APACE"
    VENTRICULAR_TACHYCARDIA = "VT"
    COMPLETE_BLOCK = "3AVB"
    FLUTTER = "AFLT"
    FIBRILLATION = "AFIB"
    SUPRAVENTRICULAR_TACHYCARDIA = "SVTAC"
    JUNCTIONAL = "JUNCT"
    WENCKEBACH = "MOBITZ1"
    MOBITZ_II = "MOBITZ2"
    TWO_TO_ONE_BLOCK = "2AVB"
    BIGEMINY = "BIGU"
    TRIGEMINY = "TRIGU"
    COUPLETS = "COUPLET"
    SINUS = "SINUS"


LEARNED_KINDS = frozenset({RhythmKind.SINUS, RhythmKind.FIBRILLATION})
"""The kinds whose RR statistics a network generates. All others are built by rule."""
_CODE_BY_SYNONYM = {"PACE": "VPACE", "PSVT": "SVTAC"}

_QUANTILE_LEVELS = (0, 0.25, 0.5, 0.75, 1)
# Quantiles in bpm, in order of precedence. They follow folds 1-9 of PTB-XL within each rhythm's defining range, and
# are the conventional ranges for the codes that PTB-XL lacks. Flutter is mostly conducted 2:1.
_HEART_RATE_QUANTILES_BPM = {
    "DPACE": (60, 62, 70, 75, 85),
    "VPACE": (60, 62, 70, 75, 85),
    "APACE": (60, 62, 70, 75, 85),
    "VT": (135, 152, 165, 178, 195),
    "3AVB": (33, 37, 41, 46, 54),
    "AFLT": (68, 102, 133, 145, 160),
    "AFIB": (55, 74, 88, 104, 140),
    "SVTAC": (135, 144, 152, 168, 195),
    "JUNCT": (40, 45, 50, 55, 59),
    "MOBITZ1": (45, 52, 57, 63, 72),
    "MOBITZ2": (45, 52, 57, 63, 72),
    "2AVB": (34, 39, 43, 47, 53),
    "STACH": (102, 104, 109, 116, 135),
    "SBRAD": (41, 46, 49, 52, 58),
    "BIGU": (58, 71, 78, 85, 98),
    "TRIGU": (58, 71, 78, 85, 98),
    "COUPLET": (58, 71, 78, 85, 98),
    "SARRH": (52, 61, 69, 78, 94),
    "PVC": (56, 69, 80, 94, 120),
    "PAC": (54, 68, 77, 88, 106),
}


def _replace_synonyms(codes: frozenset[str]) -> set[str]:
    return {_CODE_BY_SYNONYM.get(code, code) for code in codes}


def get_rhythm_kind(codes: frozenset[str]) -> RhythmKind:
    """Return the first member of `RhythmKind` that `codes` request, or sinus rhythm if they request none."""
    canonical_codes = _replace_synonyms(codes)
    return next((kind for kind in RhythmKind if kind in canonical_codes), RhythmKind.SINUS)


def _get_heart_rate_quantiles(conditions: GenerationConditions) -> tuple[int, ...] | None:
    codes = _replace_synonyms(conditions.statements)
    return next((item for code, item in _HEART_RATE_QUANTILES_BPM.items() if code in codes), None)


def get_min_heart_rate(conditions: GenerationConditions) -> float:
    """Return the requested heart rate in bpm, or the lowest that can be drawn if it is unspecified."""
    if not np.isnan(conditions.heart_rate):
        return conditions.heart_rate
    quantiles_bpm = _get_heart_rate_quantiles(conditions) or conditions.heart_rate_range
    return float(np.clip(quantiles_bpm[0], *conditions.heart_rate_range))


def resolve_heart_rate(conditions: GenerationConditions, seed: np.random.SeedSequence) -> GenerationConditions:
    """Return `conditions` with a ventricular rate that fits their codes, if it is unspecified and they imply one."""
    quantiles_bpm = _get_heart_rate_quantiles(conditions)
    if quantiles_bpm is None or not np.isnan(conditions.heart_rate):
        return conditions
    heart_rate = np.interp(create_rng(seed, Stream.HEART_RATE).random(), _QUANTILE_LEVELS, quantiles_bpm)
    return replace(conditions, heart_rate=float(np.clip(heart_rate, *conditions.heart_rate_range)))
