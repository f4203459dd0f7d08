"""Running a validation from the page."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import streamlit as st

from ecgcore.core.progress import create_stage_progress
from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.loading import open_corpus
from ecgcore.models.loaded_classifier import LoadedClassifier, load_classifier
from ecgcore.runs.cases import Cases
from ecgcore.ui.corpus_choice import find_corpora, select_corpus_options
from ecgcore.ui.files import list_data_paths
from ecgcore.ui.model_form import select_uploaded_classifier
from ecgcore.ui.state import get_or_compute_in_session, show_progress
from ecgcore.ui.text import catch_input_errors
from ecgcore.ui.widgets import select_segmented_option
from ecgcore.validation.example import EXAMPLE_MODEL_PATH
from ecgcore.validation.pipeline import validate_sites
from ecgcore.validation.result import Validation
from ecgcore.validation.sites import open_sites

_SESSION_KEY = "validation result"
_DEFAULT_STRESS_ECG_COUNT = 200
_RULE_LABELS = {
    "youden": "Youden's index",
    "f1": "Highest F1",
    "sensitivity=0.9": "Sensitivity 0.90",
    "sensitivity=0.95": "Sensitivity 0.95",
    "specificity=0.95": "Specificity 0.95",
}
_PERSISTENT: dict[str, Any] = {"persist_state": "session"}


class _ModelSource(StrEnum):
    BUNDLED = "Bundled"
    UPLOAD = "Upload"
    RUN = "Run"


@dataclass(frozen=True, eq=False)
class ComputedValidation:
    """A validation of this session.

    Attributes
    ----------
    validation : Validation
    classifier : LoadedClassifier
    stress_cases : dict of str to Cases
        The rows of each site's stress test.
    input_key : list
        The choices that it was computed from.
    """

    validation: Validation
    classifier: LoadedClassifier
    stress_cases: dict[str, Cases]
    input_key: list[object]


def load_example_classifier() -> LoadedClassifier:
    """Load the bundled diagnosis classifier, once per session."""
    return get_or_compute_in_session("example classifier", None, lambda _: load_classifier(EXAMPLE_MODEL_PATH))


def _select_classifier() -> LoadedClassifier | None:
    source = select_segmented_option("Model", list(_ModelSource), "validation model source")
    if source == _ModelSource.UPLOAD:
        return select_uploaded_classifier()
    if source == _ModelSource.BUNDLED:
        return load_example_classifier()
    names = [str(Path(name).parent) for name in list_data_paths("runs/[!.]*/model.safetensors")]
    if name := st.selectbox("Run", names, placeholder="There is no run in the data directory"):
        return load_classifier(get_data_directory() / name)
    return None


def _select_settings() -> dict[str, Any]:
    """Return the keywords of `validate_sites` that the controls set."""
    threshold = st.selectbox(
        "Threshold", list(_RULE_LABELS), format_func=_RULE_LABELS.__getitem__, key="validation rule", **_PERSISTENT
    )
    stress = st.toggle("Stress test", True, "validation stress", **_PERSISTENT)
    settings = {"threshold": threshold, "stress": stress, "max_stress_ecgs": None}
    if stress:
        settings["max_stress_ecgs"] = st.number_input(
            "ECGs to stress in each corpus",
            20,
            None,
            _DEFAULT_STRESS_ECG_COUNT,
            100,
            key="validation count",
            **_PERSISTENT,
        )
    return settings


def _compute_validation(
    classifier: LoadedClassifier,
    corpora: dict[Path | str, dict[str, Any]],
    settings: dict[str, Any],
    input_key: list[object],
) -> ComputedValidation:
    with show_progress() as progress:
        opened = [open_corpus(corpus, **options) if options else corpus for corpus, options in corpora.items()]
        sites = open_sites(classifier, opened, {}, create_stage_progress(progress, 0, 2))
        validation = validate_sites(classifier, sites, progress=create_stage_progress(progress, 1, 2), **settings)
    stress_cases = {site.name: site.sample_test_cases(settings["max_stress_ecgs"]) for site in sites}
    return ComputedValidation(validation, classifier, stress_cases, input_key)


def show_validation_form() -> tuple[ComputedValidation | None, bool]:
    """Show the controls. Return the session's last validation, and whether the controls have changed since."""
    classifier = None
    with catch_input_errors():
        classifier = _select_classifier()
    available = find_corpora()
    titles = st.multiselect(
        "Corpora",
        list(available),
        key="validation corpora",
        help="Thresholds and the recalibration are fitted on the first one's validation split.",
        **_PERSISTENT,
    )
    if not available:
        st.caption(
            "There is no corpus yet. Fetch one on Home, or put a directory with labels.csv in the data directory."
        )
    corpora = {
        corpus: select_corpus_options(corpus, "validation corpus") if isinstance(corpus, Path) else {}
        for corpus in (available[title] for title in titles)
    }
    settings = _select_settings()
    input_key: list[object] = [classifier and classifier.content_key, list(corpora.items()), settings]
    if st.button("Validate", type="primary", disabled=not (classifier and corpora)) and classifier:
        with catch_input_errors():
            st.session_state[_SESSION_KEY] = _compute_validation(classifier, corpora, settings, input_key)
    computed: ComputedValidation | None = st.session_state.get(_SESSION_KEY)
    return computed, computed is not None and computed.input_key != input_key
