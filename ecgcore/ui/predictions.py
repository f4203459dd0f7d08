"""The controls that select predictions and assign a role to each file and column."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import streamlit as st

from ecgcore.calibration.subgroup_levels import add_ptbxl_attributes
from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.storage import ASSETS, read_json
from ecgcore.datasets.registry import format_credits, get_corpus_directory, get_corpus_title
from ecgcore.io.predictions import Predictions, find_runs, read_predictions
from ecgcore.io.predictions.files import RUN_METADATA_NAME
from ecgcore.io.predictions.options import (
    FILE_ROLES,
    JOIN_BY_POSITION,
    SCORE_TYPES,
    ColumnRole,
    PredictionOptions,
    SplitName,
)
from ecgcore.io.predictions.parts import Part, load_parts
from ecgcore.io.predictions.pipeline import resolve_predictions
from ecgcore.io.predictions.roles import assign_part_roles
from ecgcore.io.predictions.splits import create_sides
from ecgcore.stats.targets import TASKS
from ecgcore.ui.files import Source, compute_path_key, select_user_path
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.text import show_caption
from ecgcore.ui.widgets import select_segmented_option

_HELP = (
    "One table with label and prob_<class> or logit_<class> columns; separate score and label files "
    "(CSV, TSV, Excel, Parquet, JSON Lines, npy, npz, pt, mat); or a run folder as a zip."
)


def _format_run_title(run: Path) -> str:
    metadata = read_json(run / RUN_METADATA_NAME)
    task = f", {metadata['positive_class']} against the rest" if metadata.get("positive_class") else ""
    return f"{get_corpus_title(metadata['corpus'])}{task} · {metadata['model']} · seed {metadata['seed']}"


def _render_role_editor(roles: Mapping[str, str], options: Sequence[str], kind: str, key: str) -> dict[str, str]:
    """Show an editable table of roles, and return those that the user changed."""
    frame = pd.DataFrame({kind: list(roles), "Role": list(roles.values())})
    config = {"Role": st.column_config.SelectboxColumn(options=options, required=True)}
    edited = st.data_editor(
        frame, hide_index=True, disabled=[kind], column_config=config, key=f"{kind} roles {key} {roles}"
    )
    return {name: role for name, role in zip(roles, edited["Role"], strict=True) if role != roles[name]}


def _select_file_roles(parts: Sequence[Part], options: PredictionOptions, key: str) -> dict[str, str]:
    roles = dict.fromkeys((part.key for part in parts), "automatic")
    selected_roles = {}
    with suppress(InputError):  # Reading reports the error, below the controls.
        inferred = assign_part_roles(parts, options)
        scores = {
            part.key: str(role)
            for part, role in inferred.items()
            if role.has_scores and role.split is not SplitName.VAL
        }
        if len(scores) > 1:
            name = st.selectbox(
                "Scores", list(scores), help="There are several sets of scores; one is evaluated.", key=f"scores {key}"
            )
            selected_roles = {name: scores[name]}
            inferred = assign_part_roles(parts, replace(options, file_roles=selected_roles))
        roles = {part.key: str(role) for part, role in inferred.items()}
    if len(parts) == 1:
        return {}
    return selected_roles | _render_role_editor(roles, FILE_ROLES, "File", key)


def _select_options(parts: Sequence[Part], key: str) -> PredictionOptions:
    """Show a control for each reading option. None of them depends on a successful read."""
    sheets = list(dict.fromkeys(part.member for part in parts if part.is_sheet))
    sheet = st.selectbox("Sheet", sheets, None, placeholder="By name", key=f"sheet {key}") if len(sheets) > 1 else None
    options = PredictionOptions(sheet=sheet)
    options = replace(options, file_roles=_select_file_roles(parts, options, key))
    column_roles = {}
    with suppress(InputError):
        sides = create_sides(assign_part_roles(parts, options), options)
        column_roles = {
            column.name if len(sides) == 1 else column.key: str(column.role)
            for side in sides.values()
            for column in side
            if column.is_named
        }
    changed_roles = _render_role_editor(column_roles, list(map(str, ColumnRole)), "Column", key) if column_roles else {}
    join_key = []
    if len(parts) > 1:
        column_names = dict.fromkeys(name.rpartition(":")[2] for name in column_roles)
        join_key = st.multiselect(
            "Join key", [JOIN_BY_POSITION, *column_names], placeholder="Shared IDs", key=f"join {key}"
        )
    class_text = st.text_input("Class names", key=f"classes {key}", help="In order, separated by commas.")
    return replace(
        options,
        column_roles=changed_roles,
        join_key=tuple(join_key),
        class_names=[name.strip() for name in class_text.split(",") if name.strip()] or None,
        positive_label=st.text_input("Positive label", key=f"positive {key}").strip() or None,
        label_base=st.selectbox("Label base", (0, 1), None, placeholder="From the labels", key=f"base {key}"),
        label_separator=st.selectbox("Label separator", (";", ",", "|", "none"), None, key=f"separator {key}"),
        score_type=st.selectbox(
            "Score type", list(map(str, SCORE_TYPES)), None, placeholder="From the names", key=f"type {key}"
        ),
        task=st.selectbox("Task", TASKS, None, placeholder="From the data", key=f"task {key}"),
        override=st.toggle(
            "Override the files", key=f"override {key}", help="Class names and score type take precedence."
        ),
    )


def _read_files(path: Path) -> tuple[Predictions, PredictionOptions]:
    """Read `path` with the options on the page. The controls open when the input needs one of them."""
    path_key = compute_path_key(path)
    parts = get_or_compute_in_session("prediction files", path_key, lambda _: load_parts([path]))

    def resolve(options: PredictionOptions) -> Predictions | InputError:
        try:
            return resolve_predictions(path.stem, parts, options)
        except InputError as error:
            return error

    default = get_or_compute_in_session("default predictions", path_key, lambda _: resolve(PredictionOptions()))
    with st.expander("Reading options", expanded=isinstance(default, MissingOptionError)):
        options = _select_options(parts, str(path))
    result = default
    if options != PredictionOptions():
        result = get_or_compute_in_session("predictions", (path_key, options), lambda _: resolve(options))
    if isinstance(result, InputError):
        raise result
    return result, options


def list_example_runs() -> dict[str, Path]:
    """Return the bundled runs by title."""
    runs = sorted(find_runs(ASSETS / "runs"), key=lambda run: "ptbxl-xresnet" not in run.name)
    return {_format_run_title(run): run for run in runs}


def _select_example_run() -> Path:
    runs_by_title = list_example_runs()
    return runs_by_title[st.selectbox("Run", list(runs_by_title), key="example", bind="query-params")]


def _read_path(path: Path) -> tuple[Predictions, object]:
    """Read the selected run below `path`, or else its files. Return the predictions and their cache key."""
    runs = find_runs(path) if path.is_dir() else []
    if not runs:
        predictions, options = _read_files(path)
        return predictions, (compute_path_key(path), options)
    run = runs[0] if len(runs) == 1 else st.selectbox("Run", runs, format_func=lambda run: str(run.relative_to(path)))
    run_key = compute_path_key(run)
    return get_or_compute_in_session("predictions", run_key, lambda _: read_predictions(run)), run_key


def _should_add_ptbxl_attributes(predictions: Predictions) -> bool:
    """Return whether the records are PTB-XL's and lack its attributes. Ask if the predictions name no corpus."""
    columns = set(predictions.test.rows)
    if "record" not in columns or "age" in columns:
        return False
    if not (get_corpus_directory("ptbxl") / "ptbxl_database.csv").is_file():
        return False
    if corpus_name := predictions.run.get("corpus"):
        return bool(corpus_name == "ptbxl")
    return st.toggle("The ids are PTB-XL's", help="Takes each record's patient, age and sex from PTB-XL's table.")


def select_predictions() -> tuple[Predictions, object] | None:
    """Draw the controls, and return the predictions with a cache key, or None if no file is selected."""
    source = select_segmented_option("Predictions", list(Source), "predictions_source")
    is_example = source == Source.EXAMPLE
    path = _select_example_run() if is_example else select_user_path(source, "predictions", "Prediction files", _HELP)
    if path is None:
        return None
    original, input_key = _read_path(path)
    if is_example:
        show_caption(f"Precomputed by ecgcore train on {format_credits([original.run['corpus']])}.")
    predictions = original
    use_ptbxl = _should_add_ptbxl_attributes(original)
    if use_ptbxl:
        predictions = get_or_compute_in_session(
            "PTB-XL predictions", input_key, lambda _: add_ptbxl_attributes(original)
        )
    has_one_split = predictions.val is None and predictions.temperature is None
    should_split = has_one_split and st.toggle(
        "Split by patient to recalibrate",
        help="There is one split only. Half of the patients then fit the recalibration, and the rest are reported.",
    )
    if should_split:
        predictions = predictions.split_by_patient()
    return predictions, (input_key, use_ptbxl, should_split)
