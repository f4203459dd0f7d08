"""A classifier at other sites, and under recording faults."""

from enum import StrEnum

import streamlit as st

from ecgcore.core.storage import to_json
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.cases import Cases
from ecgcore.ui import text
from ecgcore.ui.response_curves import show_response_curves
from ecgcore.ui.sites import show_site_review
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.stress import show_occlusion, show_quality_performance, show_stress
from ecgcore.ui.validation_form import ComputedValidation, load_example_classifier, show_validation_form
from ecgcore.ui.widgets import select_tab, show_download_button, show_report_download, show_table
from ecgcore.validation.example import load_example_validation, open_example_cases
from ecgcore.validation.html_report import build_validation_document
from ecgcore.validation.result import Validation


class _Tab(StrEnum):
    SITES = "Sites"
    STRESS = "Stress test"
    QUALITY = "Signal quality"
    OCCLUSION = "Occlusion"
    RESPONSE = "Response curves"
    PARTICIPANTS = "Participants and notes"


def _get_stress_inputs(computed: ComputedValidation | None, site: str) -> tuple[LoadedClassifier, Cases | None]:
    if computed:
        return computed.classifier, computed.stress_cases[site]
    classifier = load_example_classifier()
    return classifier, get_or_compute_in_session(
        "example corpus cases", site, lambda progress: open_example_cases(classifier, site, progress)
    )


def _show_robustness(validation: Validation, computed: ComputedValidation | None, tab: _Tab) -> None:
    if not validation.robustness:
        st.caption("Switch on the stress test in the sidebar, and validate again.")
        return
    site = st.selectbox("Site", list(validation.robustness), key="stress site", width=250)
    robustness = validation.robustness[site]
    match tab:
        case _Tab.STRESS:
            show_stress(robustness.stress, *_get_stress_inputs(computed, site))
        case _Tab.QUALITY:
            show_quality_performance(robustness.quality)
        case _Tab.OCCLUSION:
            show_occlusion(robustness.occlusion, *_get_stress_inputs(computed, site))


def _show_tabs(validation: Validation, computed: ComputedValidation | None) -> None:
    tab, container = select_tab(_Tab, "validation tab")
    with container, text.catch_input_errors():
        if tab == _Tab.SITES:
            show_site_review(validation.sites)
        elif tab == _Tab.RESPONSE:
            classifier = computed.classifier if computed else load_example_classifier()
            curves = show_response_curves(classifier, validation.sites.thresholds)
            validation.responses[curves.condition] = curves  # The session's result, which the downloads read.
        elif tab == _Tab.PARTICIPANTS:
            show_table(validation.format_flow(), text_columns=["ECGs"])
            text.show_notes(validation.notes)
            text.show_decisions(validation.decisions)
        else:
            _show_robustness(validation, computed, tab)


def main() -> None:
    """Draw the page."""
    text.show_heading("Validation", "Does a classifier hold up at another hospital, and on a badly recorded ECG?")
    with st.sidebar:
        computed, is_outdated = show_validation_form()
    if computed:
        validation = computed.validation
    else:
        validation = get_or_compute_in_session("example validation", None, lambda _: load_example_validation())
    if is_outdated:
        st.warning("The choices in the sidebar have changed since this result. Press Validate to update it.")
    with st.container(horizontal=True, vertical_alignment="center"):
        show_report_download("validation", lambda: build_validation_document(validation))
        show_download_button("JSON", "validation.json", lambda: to_json(validation.summary()))
        prefix = "" if computed else "A precomputed example: "
        text.show_caption(f"{prefix}{validation.model_name}, with thresholds from {validation.settings['fitted on']}.")
    for title, headline in validation.headlines:
        st.markdown(f"**{text.escape_markdown(title)}.** {text.escape_markdown(headline)}")
    _show_tabs(validation, computed)


main()
