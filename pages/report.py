"""Verdicts on generated ECGs."""

from enum import StrEnum

import streamlit as st

from ecgcore.core.storage import to_json
from ecgcore.evaluation.checks.base import Aspect, Verdict
from ecgcore.evaluation.copies.thresholds import Match
from ecgcore.evaluation.copy_plots import plot_suspected_copy
from ecgcore.evaluation.feature_set import FeatureSpace
from ecgcore.evaluation.html_report import build_generator_document
from ecgcore.evaluation.plots import plot_joint_embedding, plot_physiology, plot_set_comparison
from ecgcore.evaluation.results import DETECTED_TEXT, GeneratorReport, SetReport, load_example_report
from ecgcore.ui import text
from ecgcore.ui.score_inputs import show_score_form
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import (
    select_chart_point,
    select_segmented_option,
    select_tab,
    show_chart,
    show_download_button,
    show_report_download,
    show_table,
)

MAX_LISTED_COPIES = 200
VERDICT_LABELS = {
    Verdict.PASS: "✓ pass",
    Verdict.FAIL: "✗ FAIL",
    Verdict.INCONCLUSIVE: "? inconclusive",
    Verdict.NOT_MEASURED: "not measured",
}
MISSING_INPUT_CAPTIONS = {
    Aspect.ADHERENCE: "Adherence needs what was asked for: a samples.json with cond, or a label table.",
    Aspect.PRIVACY: "Privacy needs the generator's training ECGs.",
    Aspect.UTILITY: "Utility needs real waveforms, labels on both sides, and the Utility switch.",
}


class _Tab(StrEnum):
    PHYSIOLOGY = "Physiology"
    CHECKS = "Every check"
    EMBEDDING = "Real and generated together"
    DETECTED = "Easiest to detect"
    COPIES = "Nearest training ECGs"
    COMPARISON = "Side by side"


def _show_physiology(set_report: SetReport) -> None:
    figures = plot_physiology(set_report)
    containers = [st.container(), st.container(), *st.columns(2)]
    for container, (heading, figure) in zip(containers, figures.items(), strict=False):
        with container:
            st.markdown(f"**{heading}**")
            show_chart(figure)


def _show_checks(set_report: SetReport) -> None:
    checks = set_report.to_frame()
    st.caption("Each value is from n generated ECGs, with its 95% interval. A check fails beyond its limit.")
    for aspect in Aspect:
        st.subheader(f"{aspect.capitalize()}: {set_report.verdicts[aspect]}", anchor=False)
        rows = checks[checks["Aspect"] == aspect].drop(columns="Aspect")
        if len(rows):
            show_table(rows.replace({"Result": VERDICT_LABELS}), height="content")
        else:
            st.caption(MISSING_INPUT_CAPTIONS.get(aspect, ""))


def _show_joint_embedding(report: GeneratorReport, set_name: str) -> None:
    set_report = report.generators[set_name]
    space = select_segmented_option(
        "Features", (FeatureSpace.ENCODER, FeatureSpace.BEAT_SHAPE, FeatureSpace.HANDCRAFTED), "space"
    )
    figure, point_sources = get_or_compute_in_session(
        "joint", (report.compute_input_digests(), set_name, space), lambda _: plot_joint_embedding(set_report, space)
    )
    point = select_chart_point(figure, f"joint {set_name} {space}")
    st.caption("A t-SNE projection, in which real and generated ECGs should mix. Click a point to open its ECG.")
    if point and point["customdata"] < len(point_sources):
        from ecgcore.ui.viewer import show_ecg

        feature_set, recording_name = point_sources[point["customdata"]]
        text.show_caption(recording_name)
        show_ecg(set_report.get_recording(feature_set, recording_name), "joint")


def _show_detected_ecgs(set_report: SetReport, set_name: str) -> None:
    if set_report.detected is None:
        st.caption("This list needs the Discriminator switch.")
        return
    st.caption(DETECTED_TEXT)
    row_index = show_table(set_report.detected, f"detected {set_name}", height=250)
    if set_report.generated.ecgs is not None:
        from ecgcore.ui.viewer import show_ecg

        recording_name = set_report.detected["name"].iloc[row_index or 0]
        text.show_caption(recording_name)
        show_ecg(set_report.get_recording(set_report.generated, recording_name), "detected")


def _show_suspected_copies(set_report: SetReport, set_name: str) -> None:
    if set_report.copies is None:
        st.caption(MISSING_INPUT_CAPTIONS[Aspect.PRIVACY])
        return
    counts = set_report.copies["match"].value_counts()
    st.caption(
        f"Of {len(set_report.copies):,} generated ECGs, {counts.get(Match.COPY, 0):,} are copies and "
        f"{counts.get(Match.NEAR, 0):,} are near matches, as about 1% of unrelated ECGs are. Tick one to see it on its "
        "nearest training ECG."
    )
    table = set_report.copies.head(MAX_LISTED_COPIES)[["name", "match", "nearest", "similarity", "beat_similarity"]]
    row_index = show_table(table, f"copies {set_name}", height=250)
    show_chart(plot_suspected_copy(set_report, row_index or 0))


def _show_tabs(report: GeneratorReport, set_name: str) -> None:
    set_report = report.generators[set_name]
    tab, container = select_tab(_Tab, "report tab")
    with container, text.catch_input_errors():
        match tab:
            case _Tab.PHYSIOLOGY:
                _show_physiology(set_report)
            case _Tab.CHECKS:
                _show_checks(set_report)
            case _Tab.EMBEDDING:
                _show_joint_embedding(report, set_name)
            case _Tab.DETECTED:
                _show_detected_ecgs(set_report, set_name)
            case _Tab.COPIES:
                _show_suspected_copies(set_report, set_name)
            case _Tab.COMPARISON:
                show_chart(plot_set_comparison(report))
                st.caption(
                    "Darker is better, on each metric's own scale. Compare each set with real against real at its own "
                    "n. A set's costs come from a benchmark.json beside it, which `ecgcore benchmark` writes."
                )


def main() -> None:
    """Draw the page."""
    text.show_heading(
        "Generator report", "Each metric is shown beside its value for two sets of real ECGs of the same size."
    )
    with st.sidebar:
        session_report = show_score_form()
    report = session_report or get_or_compute_in_session("example report", None, lambda _: load_example_report())
    if session_report is None:
        st.caption(
            "A precomputed example: the bundled generator against held-out patients of PTB-XL (Wagner et al. "
            "2020, CC BY 4.0). Score your own in the sidebar."
        )
    show_table(report.to_frame().replace(VERDICT_LABELS).rename(columns=str.capitalize), height="content")
    for caveat in report.list_caveats():
        st.markdown(text.escape_markdown(caveat))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        set_names = list(report.generators)
        set_name = st.selectbox("Set", set_names, width=300) if len(set_names) > 1 else set_names[0]
        show_report_download("generator", lambda: build_generator_document(report))
        show_download_button("JSON", "generator-report.json", lambda: to_json(report.summary()))
    text.show_notes([*report.notes, *report.generators[set_name].notes])
    if report.decisions:
        with st.expander("How the input was read"):
            text.show_decisions(report.decisions, "Decisions and their sources")
    _show_tabs(report, set_name)


main()
