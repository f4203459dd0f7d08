"""The controls that select the generation conditions. Each is bound to the URL."""

from collections.abc import Callable, Collection, Iterable
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st

from ecgcore.core.errors import InputError
from ecgcore.generation.base import GeneratorFamily
from ecgcore.generation.conditions import NUMERIC_RANGES, Vocabulary
from ecgcore.generation.diagnosis_terms import DIAGNOSIS_TERMS, RHYTHM_CODES, get_title
from ecgcore.generation.presets import PRESETS, list_supported_presets
from ecgcore.generation.preview import SWEEPS, GenerationPreview


class _NumberControl(NamedTuple):
    label: str
    step: int


_IN_URL: dict[str, Any] = {"bind": "query-params"}
_ANY_RHYTHM = "any"
_RHYTHM_LABELS = {_ANY_RHYTHM: "Any", "sinus": "Sinus"}
# The rhythm control has these codes, or a synonym.
_RHYTHM_CONTROL_CODES = frozenset({*RHYTHM_CODES.values(), "PSVT", "PACE"})
_MEASUREMENT_CONTROLS = {
    "pr_ms": _NumberControl("PR, ms", 10),
    "qrs_ms": _NumberControl("QRS, ms", 10),
    "qtc_ms": _NumberControl("QTc, ms", 10),
    "axis_deg": _NumberControl("Axis, °", 15),
}
_PRESET_NUMBER_KEYS = ("heart_rate", *_MEASUREMENT_CONTROLS)
_PRESET_NUMBERS_KEY = "preset numbers"
_MAX_SEED = 10**9


def _apply_preset() -> None:
    if preset := PRESETS.get(st.session_state["preset"]):
        numbers = {key: preset.cond.get(key) for key in _PRESET_NUMBER_KEYS}
        diagnoses = {"rhythm": preset.cond["rhythm"], "labels": list(preset.cond.get("labels", [])), "words": ""}
        st.session_state.update({**numbers, **diagnoses, _PRESET_NUMBERS_KEY: numbers})


def _clear_preset() -> None:
    st.session_state["preset"] = None


def _clear_preset_numbers() -> None:
    """Unset the numbers that the last preset chose, so that they follow the new diagnosis."""
    _clear_preset()
    for key, value in st.session_state.pop(_PRESET_NUMBERS_KEY, {}).items():
        if st.session_state.get(key) == value:
            st.session_state[key] = None


_NUMBER_CONTROL: dict[str, Any] = _IN_URL | {"on_change": _clear_preset, "placeholder": "Auto"}
_DIAGNOSIS_CONTROL: dict[str, Any] = _IN_URL | {"on_change": _clear_preset_numbers}


def _is_shown(key: str, supported_keys: Collection[str]) -> bool:
    """Return whether to draw a control. One that the URL sets stays, so that its value is refused and not dropped."""
    return key in supported_keys or key in st.query_params


def _list_options(
    key: str, options: Iterable[str], supported: Collection[str], format_option: Callable[[str], str]
) -> list[str]:
    """Return the `supported` options and, as in `_is_shown`, those that the URL selects."""
    selected_labels = st.query_params.get_all(key)
    return [option for option in options if option in supported or format_option(option) in selected_labels]


def _check_query_parameters(parameters: dict[str, str]) -> None:
    """Raise `InputError` for the values that Streamlit dropped because their controls do not accept them."""
    dropped = [
        f"{key}={parameters[key]}"
        for key in ("seed", "rhythm", "labels", "sex", *NUMERIC_RANGES)
        if parameters.get(key)
        and key not in st.query_params
        and parameters[key].lower().removesuffix(".0") != str(st.session_state.get(key)).removesuffix(".0")
    ]
    if dropped:
        raise InputError(f"The address asks for {', '.join(dropped)}, which is not among the choices in the sidebar.")


def _add_to_number(key: str, increment: int, first: int, last: int) -> None:
    st.session_state[key] = min(max(st.session_state.get(key, first) + increment, first), last)


def select_gallery_number(key: str, label: str, first: int, last: int) -> int:
    """Draw a number input between Previous and Next buttons, and return its value."""
    with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
        st.button("Previous", on_click=_add_to_number, args=(key, -1, first, last))
        number = st.number_input(label, first, last, key=key, **_IN_URL)
        st.button("Next", on_click=_add_to_number, args=(key, 1, first, last))
    return int(number)


def _format_rhythm(name: str) -> str:
    return _RHYTHM_LABELS.get(name) or get_title(RHYTHM_CODES[name])


def _select_diagnoses(vocabulary: Vocabulary) -> dict[str, Any]:
    """Return either the free-text report, or the rhythm and the diagnoses."""
    has_report = bool(st.session_state.get("words", st.query_params.get("words", "")).strip())
    kwargs: dict[str, Any] = _DIAGNOSIS_CONTROL | {"disabled": has_report}
    supported_rhythms = [name for name, code in RHYTHM_CODES.items() if code in vocabulary.statements]
    rhythms = [_ANY_RHYTHM, *_list_options("rhythm", RHYTHM_CODES, supported_rhythms, _format_rhythm)]
    default_index = rhythms.index("sinus") if "sinus" in supported_rhythms else 0
    rhythm = st.selectbox("Rhythm", rhythms, default_index, _format_rhythm, "rhythm", **kwargs)
    all_codes = dict.fromkeys(
        [*(code for code in DIAGNOSIS_TERMS if code not in _RHYTHM_CONTROL_CODES), *vocabulary.classes]
    )
    codes = _list_options("labels", all_codes, vocabulary.codes, get_title)
    labels = st.multiselect("Diagnoses", codes, None, get_title, "labels", placeholder="Any", **kwargs)
    report = st.text_input(
        "Or in words",
        key="words",
        placeholder="fast AF with LBBB, QRS 150 ms",
        max_chars=300,
        help="Replaces the rhythm and the diagnoses above.",
        **_DIAGNOSIS_CONTROL,
    ).strip()
    if report:
        return {"report": report}
    return {"rhythm": None if rhythm == _ANY_RHYTHM else rhythm, "labels": labels or None}


def _select_number(key: str, control: _NumberControl) -> int | None:
    low, high = NUMERIC_RANGES[key]
    value: int | None = st.number_input(control.label, low, high, None, control.step, key=key, **_NUMBER_CONTROL)
    return value


def _select_measurements(fields: Collection[str]) -> dict[str, Any]:
    """Return the heart rate, the intervals and the axis, with None for each one that follows the diagnosis."""
    values = {"heart_rate": _select_number("heart_rate", _NumberControl("Heart rate, bpm", 5))}
    for keys in batched((key for key in _MEASUREMENT_CONTROLS if _is_shown(key, fields)), 2, strict=False):
        for key, column in zip(keys, st.columns(2), strict=False):
            with column:
                values[key] = _select_number(key, _MEASUREMENT_CONTROLS[key])
    return values


def _select_demographics(fields: Collection[str]) -> dict[str, Any]:
    if not _is_shown("age", fields) and not _is_shown("sex", fields):
        return {}
    age_column, sex_column = st.columns(2)
    low, high = NUMERIC_RANGES["age"]
    return {
        "age": age_column.number_input("Age", low, high, None, key="age", placeholder="Any", **_IN_URL),
        "sex": sex_column.selectbox("Sex", ("female", "male"), None, key="sex", placeholder="Any", **_IN_URL),
    }


def _select_noise_level(fields: Collection[str]) -> dict[str, Any]:
    if not _is_shown("noise_level", fields):
        return {}
    help_text = "0 is a clean ECG, and 1 has the noise of the training corpus."
    level = st.slider("Noise level", 0.0, 1.0, 1.0, 0.05, key="noise_level", help=help_text, **_IN_URL)
    return {"noise_level": level} if level < 1 else {}


def _select_sampler_options(family: GeneratorFamily) -> dict[str, Any]:
    options: dict[str, Any] = {}
    names = [name for name in ("guidance", "steps") if _is_shown(name, family.sampler_options)]
    if not names:
        return options
    kwargs: dict[str, Any] = _IN_URL | {"placeholder": "Automatic"}
    with st.expander("Expert settings"):
        if "guidance" in names:
            help_text = "Higher makes a diagnosis more typical and less varied."
            options["guidance"] = st.number_input(
                "Guidance", 0.0, 10.0, None, 0.25, key="guidance", help=help_text, **kwargs
            )
        if "steps" in names:
            options["steps"] = st.number_input("Solver steps", 1, 100, None, key="steps", **kwargs)
    return options


def select_preview(checkpoint: Path | None, family: GeneratorFamily) -> GenerationPreview:
    """Draw the controls that `family` supports, and return the ECG that they specify."""
    vocabulary = family.read_vocabulary(checkpoint)
    parameters = st.query_params.to_dict()  # Copied before the controls drop invalid values.
    seed = select_gallery_number("seed", "ECG (seed)", 1, _MAX_SEED)
    presets = list_supported_presets(family.condition_fields, vocabulary)
    st.selectbox("Preset", presets, None, key="preset", on_change=_apply_preset, placeholder="Choose a typical ECG")
    conditions = _select_diagnoses(vocabulary)
    conditions |= _select_measurements(family.condition_fields)
    conditions |= _select_demographics(family.condition_fields)
    conditions |= _select_noise_level(family.condition_fields)
    if "visited generation" not in st.session_state:
        st.session_state["visited generation"] = True
        _check_query_parameters(parameters)
    conditions = {name: value for name, value in conditions.items() if value is not None}
    options = _select_sampler_options(family)
    if titles := [SWEEPS[name].title for name in SWEEPS if name in conditions.keys() - set(family.condition_fields)]:
        raise InputError(f"This generator cannot set {', '.join(titles)}. Reset that in the sidebar.")
    return GenerationPreview(checkpoint, family.name, conditions, seed, options)
