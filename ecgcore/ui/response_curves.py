"""A classifier's response to one condition of synthetic ECGs."""

import pandas as pd
import streamlit as st

from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.ui import text
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import select_segmented_option, show_chart, show_csv_download, show_table
from ecgcore.validation.response_curves import compute_response_curves
from ecgcore.validation.response_result import SWEEPS, ResponseCurves

_PATTERN_TITLES = {"": "Any", "CLBBB": "LBBB", "CRBBB": "RBBB"}


def show_response_curves(classifier: LoadedClassifier, thresholds: pd.Series) -> ResponseCurves:
    """Show the curves of the selected condition, which are computed when it is first selected, and return them."""
    labels = {name: sweep.label for name, sweep in SWEEPS.items()}
    with st.container(horizontal=True):
        condition = select_segmented_option("Condition", labels, "response condition")
        code = select_segmented_option("QRS pattern", _PATTERN_TITLES, "response pattern")
    cond = {"labels": code} if code else None
    curves = get_or_compute_in_session(
        f"response curves {condition} {code}",
        (classifier.content_key, thresholds.to_dict()),
        lambda progress: compute_response_curves(
            classifier, condition, cond=cond, threshold=thresholds, progress=progress
        ),
    )
    st.markdown(text.escape_markdown(curves.headline))
    show_chart(curves.plot())
    text.show_caption(f"{curves.caption} The report includes the last curves of each condition that was opened here.")
    show_table(curves.format_table(), text_columns=["Crossing"])
    show_csv_download("Curves", f"response-{condition}.csv", curves.table)
    return curves
