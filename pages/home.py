"""What each page answers, and what is on this computer."""

import pandas as pd
import streamlit as st

from ecgcore.core.cache import clear_cache, get_cache_size
from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.registry import (
    CORPORA,
    estimate_download_bytes,
    format_byte_count,
    get_corpus_title,
    list_present_corpora,
)
from ecgcore.ui import text
from ecgcore.ui.corpora import show_fetch_button

QUESTIONS = {
    "calibration": "Do a model's probabilities mean what they say, for whom, and does it matter?",
    "validation": "Does a classifier hold up at another hospital, and on a badly recorded ECG?",
    "runs": "Which model is better once seeds and sampling noise are counted?",
    "transfer": "Does what an encoder learned on one corpus carry over to another?",
    "generation": "What does a generated ECG with this rhythm and diagnosis look like?",
    "report": "Are generated ECGs faithful, varied, physiologically plausible, as requested, private and useful?",
    "study": "Can clinicians tell generated ECGs from real ones?",
    "quality": "Can this recording be read, and if not, why not?",
}


def _show_page_links() -> None:
    with st.container(horizontal=True):
        for page, question in QUESTIONS.items():
            with st.container(border=True, width=310, height=115, gap=None):
                st.page_link(f"pages/{page}.py", icon=":material/arrow_forward:", icon_position="right")
                st.caption(question)


def _show_corpora() -> None:
    st.subheader("Corpora", anchor=False)
    present_names = list_present_corpora()
    rows = [
        {
            "Corpus": info.title,
            "On this computer": "found" if name in present_names else "–",
            "Download": format_byte_count(estimate_download_bytes(name)),
            "Credit and licence": info.credit,
        }
        for name, info in CORPORA.items()
    ]
    st.dataframe(pd.DataFrame(rows), hide_index=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        name = st.selectbox("Corpus", list(CORPORA), 1, get_corpus_title, label_visibility="collapsed", width=200)
        show_fetch_button(name, whole=st.toggle("All records"))


def _show_system_status() -> None:
    st.subheader("This computer", anchor=False)
    text.show_caption(f"The data folder is {get_data_directory()}")
    if st.button(
        "Clear the cache", help="Embeddings, projections and prepared windows. They are computed again when needed."
    ):
        clear_cache()
    st.caption(f"The cache holds {get_cache_size() / 2**20:,.0f} MB.")
    from ecgcore.models.devices import select_device  # Last, as torch takes a second to load.

    st.caption(f"Networks run on: {select_device().type.upper()}.")


def main() -> None:
    """Draw the page."""
    text.show_heading(
        "Can this ECG model be trusted?",
        "Every page opens on an example and takes your own files, which stay on this computer. For research and "
        "teaching, not for diagnosis.",
    )
    _show_page_links()
    corpora_column, status_column = st.columns([3, 2], gap="large")
    with corpora_column:
        _show_corpora()
    with status_column:
        _show_system_status()


main()
