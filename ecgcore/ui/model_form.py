"""A classifier upload, with a form for the configuration that the model does not record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import streamlit as st

from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.hashing import compute_digest
from ecgcore.models.loaded_classifier import LoadedClassifier, configure_classifier
from ecgcore.models.model_config import CONFIG_CHOICES, CONFIG_KEYS, format_model_config, read_model_config
from ecgcore.models.model_sources import ModelSource, open_model_source
from ecgcore.ui.files import compute_path_key, upload_files
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.text import catch_input_errors, escape_markdown, show_notes

_LABELS = {
    "sampling_rate": "Sampling rate (Hz)",
    "lead_names": "Leads, in input order",
    "sample_count": "Samples per window",
    "layout": "Layout",
    "units": "Units",
    "scaling": "Scaling of each lead",
    "output": "Output",
    "task": "Task",
    "classes": "Classes, in output order",
}
_CLASSES_HELP = (
    "One class a line, with the labels that mean it: a corpus's classes, PTB-XL statements, SNOMED codes or a label "
    "table's values. A class without `=` is its own label."
)


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _format_classes(classes: Mapping[str, tuple[str, ...]]) -> str:
    return "\n".join(name if labels == (name,) else f"{name} = {', '.join(labels)}" for name, labels in classes.items())


def _parse_classes(text: str) -> dict[str, list[str]]:
    classes = {}
    for line in filter(str.strip, text.splitlines()):
        name, separator, labels = map(str.strip, line.partition("="))
        if name in classes:
            raise InputError(f"The class {name} is listed twice.")
        classes[name] = _split_names(labels) if separator else [name]
    return classes


def _draw_field(name: str, value: Any, **options: Any) -> Any:
    """Draw the control of the configuration key `name`, and return its value, which is falsy if it is empty."""
    label = _LABELS[name]
    if name in CONFIG_CHOICES:
        choices = CONFIG_CHOICES[name]
        return st.selectbox(label, choices, choices.index(value) if value else None, **options)
    if name == "lead_names":
        return _split_names(st.text_input(label, ", ".join(value or ()), placeholder="I, II, V1", **options) or "")
    if name == "sampling_rate":
        return st.number_input(label, min_value=1.0, value=value and float(value), format="%g", **options)
    return st.number_input(label, min_value=1, value=value, **options)


def _draw_form(source: ModelSource, uploaded_config: dict[str, Any], form_key: str) -> dict[str, Any]:
    """Draw the fields, and return the validated keys that have a value."""
    recorded = source.recorded_config
    initial = {**recorded, **uploaded_config}
    values = {}
    names = [name for name in CONFIG_KEYS if name != "classes"]
    for name in names:
        is_recorded = name in recorded and recorded[name] == initial[name]
        values[name] = _draw_field(
            name,
            initial.get(name),
            key=f"model {name} {form_key}",
            disabled=is_recorded,
            help="The model records this." if is_recorded else None,
            persist_state="session",
        )
    initial_text = _format_classes(initial.get("classes", {}))
    text = st.text_area(
        _LABELS["classes"],
        initial_text,
        key=f"model classes {form_key}",
        help=_CLASSES_HELP,
        placeholder="AF = AFIB, 164889003\nRBBB = CRBBB, 59118001",
        persist_state="session",
    )
    # A name can contain a comma or an equals sign, so unedited text is not parsed again.
    values["classes"] = uploaded_config.get("classes") if text == initial_text else _parse_classes(text or "")
    return read_model_config({name: value for name, value in values.items() if value})


def _configure_upload(model_path: Path, config_path: Path | None) -> LoadedClassifier | None:
    model_key = compute_path_key(model_path)
    source = get_or_compute_in_session("model source", model_key, lambda _: open_model_source(model_path))
    show_notes(source.notes)
    uploaded_config = read_model_config(config_path)
    config = _draw_form(source, uploaded_config, compute_digest(model_key, uploaded_config)[:16])
    toml_text = format_model_config({**source.recorded_config, **config})
    st.download_button("Download the configuration", toml_text, "model.toml", "application/toml", on_click="ignore")
    try:
        return get_or_compute_in_session("model", (model_key, config), lambda _: configure_classifier(source, config))
    except MissingOptionError:
        labels = [_LABELS[name] for name in CONFIG_KEYS if name not in config and name not in source.recorded_config]
        st.info(escape_markdown(f"The model does not record these, so fill them in: {'; '.join(labels)}."))
        return None


def select_uploaded_classifier() -> LoadedClassifier | None:
    """Draw a model upload and its configuration form, and return the classifier once both are complete and valid."""
    with catch_input_errors():
        model_path = upload_files(
            "model",
            "Model file",
            "An ONNX file, an ecgcore checkpoint or zipped run, or a deepecgkit checkpoint. Only weights are read.",
        )
        config_path = upload_files("model config", "Configuration (optional)", "A TOML file that fills the form.")
        if model_path:
            return _configure_upload(model_path, config_path)
    return None
