"""The stress test, performance by signal quality, and occlusion."""

import streamlit as st

from ecgcore.core.hashing import compute_digest
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.plotting.ecg_view import extract_segment
from ecgcore.quality.assessment import assess_quality
from ecgcore.runs.cases import Cases
from ecgcore.signal.perturbations import perturb_recording
from ecgcore.ui import text
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.viewer import show_ecg
from ecgcore.ui.widgets import select_chart_point, show_chart, show_csv_download, show_table
from ecgcore.validation.occlusion import Occlusion
from ecgcore.validation.plots import plot_flips, plot_occlusion, plot_occlusion_on_paper, plot_risk_coverage
from ecgcore.validation.quality_curve import QualityPerformance
from ecgcore.validation.stress_result import StressResult, has_enough_ecgs

_MISSING_CORPUS_HINT = "The ECG opens here once the corpus of this result is in the data directory; see Home."


def _select_perturbation(result: StressResult) -> int:
    """Draw the chart and the list, and return the index of the row that either of them selected last."""
    labels = list(result.table["perturbation"])
    key = f"stress {compute_digest(labels)}"
    point = select_chart_point(plot_flips(result.table), f"{key} chart")
    if point and st.session_state.get(f"{key} point") != point:
        st.session_state[f"{key} point"] = point
        st.session_state[key] = labels[int(point["customdata"])]
    return labels.index(st.selectbox("Perturbation. Click a bar to open it.", labels, key=key))


def _show_before_and_after(result: StressResult, row_index: int, cases: Cases) -> None:
    row = result.table.iloc[row_index]
    case_index = int(row["example_index"])
    clean = cases.read(case_index)
    perturbation = result.get_perturbation(row_index)
    recordings = {"Before": clean, "After": perturb_recording(clean, perturbation, result.seed)}
    verdicts = get_or_compute_in_session(
        "stress example",
        (cases.key, case_index, perturbation, result.seed),
        lambda _: [assess_quality(item.signal, item.fs, item.lead_names).verdict for item in recordings.values()],
    )
    for (title, recording), verdict in zip(recordings.items(), verdicts, strict=True):
        with st.container(border=True):
            probability = row[f"example_{title.lower()}"]
            st.markdown(f"**{title}:** {text.escape_markdown(row['example_class'])} at {probability:.3f}")
            text.show_caption(f"Threshold {row['example_threshold']:.3f}. Quality check: {'. '.join(verdict)}")
            show_ecg(extract_segment(recording, 0), f"stress_{title.lower()}", show_exports=False, measure=False)


def show_stress(result: StressResult, classifier: LoadedClassifier | None, cases: Cases | None) -> None:
    """Show a stress test, and for the selected perturbation an ECG of `cases` before and after."""
    is_robust = has_enough_ecgs(result.table) and not result.warnings and not result.table["missed_fraction"].any()
    text.show_verdict(is_robust, "Stress test", result.headline)
    if len(result.table):
        row_index = _select_perturbation(result)
        show_table(result.format_class_table(result.table["perturbation"].iloc[row_index]))
        if classifier is None or cases is None or len(cases.rows) != result.case_count:
            st.caption(_MISSING_CORPUS_HINT)
        else:
            with text.catch_input_errors():
                _show_before_and_after(result, row_index, cases)
        st.subheader("All perturbations", anchor=False)
        show_table(result.format_flip_table())
        if result.has_metrics:
            st.caption("Perturbed minus unperturbed, averaged over the classes, with patient-level 95% intervals.")
            show_table(result.format_change_table())
        show_csv_download("Changes by class", "stress-test.csv", result.class_table)
    if len(result.not_applicable):
        with st.expander(f"Not applicable to some or all ECGs, and so not tested: {len(result.not_applicable)}"):
            show_table(result.format_not_applicable(), text_columns=["Reason"])
    text.show_notes(result.notes)


def show_quality_performance(result: QualityPerformance) -> None:
    """Show the risk-coverage curve and the metrics of each quality group."""
    st.markdown(text.escape_markdown(result.headline))
    show_chart(plot_risk_coverage(result.curve))
    show_table(result.format_table())
    text.show_notes(result.notes)


def show_occlusion(result: Occlusion, classifier: LoadedClassifier | None, cases: Cases | None) -> None:
    """Show the occlusion of the selected class: its mean over the sample, and one ECG of `cases` on paper."""
    st.markdown(text.escape_markdown(result.headline))
    class_name = st.selectbox("Class", result.classes, key="occlusion class")
    show_chart(plot_occlusion(result.select_class(class_name)))
    if classifier is None or cases is None or len(cases.rows) != result.case_count:
        st.caption(_MISSING_CORPUS_HINT)
    else:
        example = result.examples[result.examples["class"] == class_name]
        case_index = int(example["case_index"].iloc[0])
        text.show_caption(
            f"The most typical ECG of the sample, with {class_name} at {example['probability'].iloc[0]:.3f}."
        )
        with text.catch_input_errors():
            figure = get_or_compute_in_session(
                "occlusion example",
                (cases.key, example.to_dict("list")),
                lambda _: plot_occlusion_on_paper(cases.read(case_index), example),
            )
            show_chart(figure)
    with st.expander("Each lead and wave, with intervals"):
        show_table(result.format_table(class_name))
    text.show_notes(result.notes)
