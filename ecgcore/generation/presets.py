"""The presets of the generation page: typical ECGs, each with the criterion that its signal is checked against."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from ecgcore.generation.conditions import Vocabulary
from ecgcore.generation.flow.pattern_criteria import CRITERIA, NORMAL_SINUS
from ecgcore.generation.request_checks import is_valid_request


class Construction(StrEnum):
    """What produces the feature that defines a preset."""

    LEARNED = "learned"
    RULE = "built by rule"


class Preset(NamedTuple):
    """The ``cond`` of a typical ECG, its criterion in one sentence, and what produces it."""

    cond: Mapping[str, Any]
    criterion: str
    construction: Construction


def _build_rhythm_preset(criterion: str, rhythm: str, *labels: str, **values: float) -> Preset:
    cond = {"rhythm": rhythm, **values}
    return Preset(cond | {"labels": list(labels)} if labels else cond, criterion, Construction.RULE)


def _build_pattern_preset(construction: Construction, code: str, **values: float) -> Preset:
    return Preset({"rhythm": "sinus", "labels": [code], **values}, f"{CRITERIA[code].description}.", construction)


PRESETS = {
    "Normal sinus rhythm": _build_pattern_preset(Construction.LEARNED, NORMAL_SINUS, heart_rate=70),
    "Sinus tachycardia": _build_rhythm_preset("Above 100 bpm, with P waves at a steady PR interval.", "sinus", "STACH"),
    "Sinus bradycardia": _build_rhythm_preset("Below 60 bpm, with P waves at a steady PR interval.", "sinus", "SBRAD"),
    "AF with a fast response": _build_rhythm_preset(
        "RR variation of 8% or more, and no conducted P wave.", "af", heart_rate=135
    ),
    "AF with a controlled rate": _build_rhythm_preset(
        "RR variation of 8% or more, and no conducted P wave.", "af", heart_rate=75
    ),
    "Atrial flutter with 4:1 block": _build_rhythm_preset(
        "Regular and narrow, with waves of 0.08 mV or more in III at 220 to 350 per minute.", "flutter", heart_rate=75
    ),
    "Supraventricular tachycardia": _build_rhythm_preset(
        "Regular and narrow at 120 bpm or more, with no P wave before the QRS complex.", "svt"
    ),
    "Junctional rhythm": _build_rhythm_preset(
        "Regular and narrow at 40 to 60 bpm, with no P wave before the QRS complex.", "junctional"
    ),
    "Ventricular ectopic beats": _build_rhythm_preset(
        "Single premature beats that are wide and discordant.", "ventricular ectopy", heart_rate=75
    ),
    "Ventricular bigeminy": _build_rhythm_preset("Every second beat is premature, wide and discordant.", "bigeminy"),
    "Ventricular trigeminy": _build_rhythm_preset("Every third beat is premature, wide and discordant.", "trigeminy"),
    "Ventricular couplets": _build_rhythm_preset("Pairs of premature, wide and discordant beats.", "couplets"),
    "Ventricular tachycardia": _build_rhythm_preset("Regular, wide and discordant, above 100 bpm.", "vt"),
    "Atrial pacing": _build_rhythm_preset(
        "Regular and narrow, with a spike 100 to 300 ms before each R peak.", "atrial pacing"
    ),
    "Ventricular pacing": _build_rhythm_preset(
        "Regular, wide and discordant, with one spike before each beat.", "ventricular pacing"
    ),
    "Dual-chamber pacing": _build_rhythm_preset(
        "Regular, wide and discordant, with two spikes before each beat.", "dual pacing"
    ),
    "First-degree AV block": _build_pattern_preset(Construction.RULE, "1AVB", heart_rate=62),
    "Wenckebach (Mobitz I)": _build_rhythm_preset(
        "Regular P waves; the PR interval grows until one is blocked.", "sinus", "MOBITZ1"
    ),
    "Mobitz II": _build_rhythm_preset(
        "Regular P waves; some are blocked, and the PR interval is constant.", "sinus", "MOBITZ2"
    ),
    "Complete heart block": _build_rhythm_preset(
        "Regular P waves and slower regular beats, at a varying distance.", "sinus", "3AVB", heart_rate=40
    ),
    "Left bundle branch block": _build_pattern_preset(Construction.LEARNED, "CLBBB", heart_rate=72),
    "Right bundle branch block": _build_pattern_preset(Construction.LEARNED, "CRBBB", heart_rate=72),
    "Wolff-Parkinson-White pattern": _build_pattern_preset(Construction.RULE, "WPW"),
    "Long QT": _build_pattern_preset(Construction.RULE, "LNGQT", qtc_ms=520),
    "Left ventricular hypertrophy": _build_pattern_preset(Construction.LEARNED, "LVH", heart_rate=70),
    "Anterior ST elevation": _build_pattern_preset(Construction.RULE, "STE_ANT"),
    "Inferior ST elevation": _build_pattern_preset(Construction.RULE, "STE_INF"),
    "Lateral ST elevation": _build_pattern_preset(Construction.RULE, "STE_LAT"),
    "Inferior infarction": _build_pattern_preset(Construction.LEARNED, "IMI", heart_rate=72),
    "Anteroseptal infarction": _build_pattern_preset(Construction.LEARNED, "ASMI", heart_rate=78),
    "Ischaemia": _build_pattern_preset(Construction.LEARNED, "ISC_", heart_rate=76),
}


def list_supported_presets(condition_fields: Collection[str], vocabulary: Vocabulary) -> list[str]:
    """Return the titles of the presets that a generator with these fields and codes accepts."""
    return [
        title
        for title, preset in PRESETS.items()
        if set(preset.cond) <= set(condition_fields) and is_valid_request(preset.cond, vocabulary)
    ]


def describe_matching_presets(cond: Mapping[str, Any]) -> list[str]:
    """Return the title, the construction and the criterion of each preset whose conditions are `cond`."""
    return [
        f"{title}, {preset.construction}. Criterion: {preset.criterion}"
        for title, preset in PRESETS.items()
        if preset.cond == cond
    ]
