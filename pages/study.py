"""A blinded reading study."""

from enum import StrEnum

import streamlit as st

from ecgcore.datasets.registry import is_corpus_present
from ecgcore.plotting.intervals import plot_intervals
from ecgcore.study.matching import match_items
from ecgcore.study.results import compute_study_results
from ecgcore.study.store import StudyStore
from ecgcore.study.verdict import GUESSING_ACCURACY, MAX_ECG_COUNT, MIN_EFFECTIVE_SIZE, StudyOutcome
from ecgcore.ui import text
from ecgcore.ui.corpora import show_fetch_button
from ecgcore.ui.files import USER_SOURCES, Source
from ecgcore.ui.importing import import_ecgs
from ecgcore.ui.score_inputs import select_recording_set
from ecgcore.ui.state import show_progress
from ecgcore.ui.viewer import show_ecg
from ecgcore.ui.widgets import select_segmented_option, show_chart, show_csv_download, show_metrics, show_table

CONFIDENCE_LABELS = {1: "A guess", 2: "Unsure", 3: "Fairly sure", 4: "Sure", 5: "Certain"}
DEFAULT_ECG_COUNT = 60
store = StudyStore()


class _Step(StrEnum):
    READ = "Read"
    RESULTS = "Results"
    SET_UP = "Set up a new study"


def _show_study_form() -> None:
    real_column, generated_column = st.columns(2, gap="large")
    with real_column:
        if not is_corpus_present("ptbxl"):
            st.caption("A study needs real ECGs. Fetch a sample, or bring your own.")
            show_fetch_button("ptbxl")
        real, _ = select_recording_set("Real ECGs", "study real", None, None)
    with generated_column:
        source = st.selectbox("Generated ECGs", ("The bundled generator, matched to each real ECG", *USER_SOURCES))
        generated = import_ecgs(Source(source), "generated 1") if source in USER_SOURCES else None
    with st.container(horizontal=True, vertical_alignment="bottom"):
        title = st.text_input("Title", f"Study {len(store.list_titles()) + 1}", max_chars=80, width=300)
        item_count = st.number_input(
            "ECGs, half of them real",
            2,
            MAX_ECG_COUNT,
            DEFAULT_ECG_COUNT,
            2,
            width=200,
            help=f"One reader needs {MIN_EFFECTIVE_SIZE} ECGs for a conclusive study; several readers need fewer.",
        )
        is_submitted = st.button(
            "Create the study",
            type="primary",
            disabled=real is None or (generated is None and source in USER_SOURCES),
        )
    if is_submitted and real:
        with show_progress() as progress:
            st.session_state["created study"] = store.create(
                title, *match_items(real, generated, item_count, progress=progress)
            )
        st.rerun()


def _record_answer(study: int, reader: str, number: int, key: str, said_generated: bool) -> None:
    with text.catch_input_errors():
        confidence = st.session_state[f"{key} confidence"]
        diagnosis = st.session_state[f"{key} diagnosis"]
        store.record_answer(
            study, reader, number, said_generated=said_generated, confidence=confidence, diagnosis=diagnosis
        )


def _show_next_item(study: int, reader: str) -> None:
    remaining, item_count = store.list_remaining_items(study, reader)
    if not remaining:
        st.success("You have read every ECG. Thank you; the results are now open to you.")
        return
    key = f"answer {study} {item_count - len(remaining)}"
    # In the sidebar, the answers stay in view while the paper scrolls.
    st.sidebar.progress(
        1 - len(remaining) / item_count,
        (
            f"ECG {item_count - len(remaining) + 1} of {item_count}. Each answer is saved at once; "
            "return under the same name to go on."
        ),
    )
    with st.sidebar.container(horizontal=True):
        st.select_slider(
            "How sure are you?",
            list(CONFIDENCE_LABELS),
            3,
            CONFIDENCE_LABELS.__getitem__,
            f"{key} confidence",
            width=270,
        )
        st.text_input("Diagnosis, if you like", key=f"{key} diagnosis", max_chars=200, width=270)
        for label, said_generated in (("Real", False), ("Generated", True)):
            st.button(
                label,
                f"{key} {label}",
                type="primary",
                width=125,
                on_click=_record_answer,
                args=(study, reader, remaining[0], key, said_generated),
            )
    show_ecg(store.get_blinded_recording(study, remaining[0]), "study", show_exports=False)


def _show_results(study: int, reader: str) -> None:
    answers = store.get_answers(study)
    if answers.empty:
        st.info("Nobody has answered yet.")
    elif reader and store.list_remaining_items(study, reader)[0]:
        st.info("The results would give the answers away. They open when you have read every ECG.")
    elif reader or st.toggle("I will not be reading in this study; show the results"):
        results = compute_study_results(answers, store.get_item_count(study))
        text.show_verdict(results.outcome == StudyOutcome.NOT_TOLD_APART, *results.verdict)
        intervals = results.readers.rename(columns={"balanced_accuracy": "value"})
        show_chart(plot_intervals(intervals, "Balanced accuracy", null_proportion=GUESSING_ACCURACY))
        show_table(results.readers)
        st.caption(
            "Sensitivity is the proportion of generated ECGs identified as generated, and specificity that of real "
            "ECGs identified as real. The intervals are for the balanced accuracy: the mean of a reader's two."
        )
        if len(results.readers) > 1:
            show_metrics({"kappa": results.agreement})
            st.caption("The interval for all readers treats both the readers and the ECGs as sampled.")
        st.subheader("The most often misclassified ECGs", anchor=False)
        if (row := show_table(results.misclassified.drop(columns="number"), "misclassified")) is not None:
            show_ecg(
                store.get_blinded_recording(study, int(results.misclassified["number"][row])),
                "misclassified",
                show_exports=False,
            )
        show_csv_download("Every answer", "study-answers.csv", answers)
        text.show_notes(store.get_notes(study))


def main() -> None:
    """Draw the page."""
    text.show_heading("Reading study", "Can a clinician tell generated ECGs from real ones?")
    titles = store.list_titles()
    if created := st.session_state.pop("created study", None):
        st.session_state.update({"study step": _Step.READ, "study": created})
    step = _Step.SET_UP
    if titles:
        step = select_segmented_option("Step", list(_Step), "study step", label_visibility="collapsed")
    if step == _Step.SET_UP:
        _show_study_form()
        return
    with st.sidebar:
        study = st.selectbox("Study", list(titles), format_func=titles.__getitem__, key="study", bind="query-params")
        reader = st.text_input("Your name or initials", key="reader", max_chars=60, persist_state="session").strip()
    if step == _Step.RESULTS:
        _show_results(study, reader)
    elif reader:
        _show_next_item(study, reader)
    else:
        st.info("Enter your name or initials in the sidebar to begin, or to go on.")


main()
