"""The results of several sites at frozen thresholds, side by side."""

import streamlit as st

from ecgcore.calibration.external import SiteReview
from ecgcore.calibration.operating_plots import CurveType
from ecgcore.ui.text import show_caption, show_notes
from ecgcore.ui.widgets import show_chart, show_table


def show_site_review(review: SiteReview) -> None:
    """Show the curves of one class at each site, then the tables and the notes."""
    class_name = st.selectbox("Class", review.discrimination["class"].unique(), key="site class", width=200)
    for column, curve_type in zip(st.columns(len(CurveType)), CurveType, strict=True):
        with column:
            show_chart(review.plot_curves(class_name, curve_type), key=f"site {curve_type}")
    for section in review.build_table_sections():
        st.subheader(section.title, anchor=False)
        if section.text:
            show_caption(section.text)
        show_table(section.table, height="content")
    show_notes(review.notes)
