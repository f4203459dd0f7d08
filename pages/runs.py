"""Models side by side, over seeds."""

from functools import partial

import pandas as pd
import streamlit as st

from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import ASSETS
from ecgcore.datasets.registry import format_credits, get_corpus_title
from ecgcore.io.predictions import read_predictions
from ecgcore.runs.aggregation import DEFAULT_METRICS, RunSummary, format_aggregate_table, summarize_runs
from ecgcore.runs.collection import collect_runs
from ecgcore.runs.comparison import compare_models, format_comparison_table
from ecgcore.runs.html_report import build_runs_document
from ecgcore.runs.plots import plot_seed_intervals
from ecgcore.runs.verdict import RunOutcome
from ecgcore.ui import text
from ecgcore.ui.files import Source, select_user_path
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import (
    select_segmented_option,
    show_chart,
    show_csv_download,
    show_download_button,
    show_report_download,
    show_table,
)


def _select_metrics(runs: pd.DataFrame) -> list[str]:
    available = list(runs.select_dtypes("number").columns.drop(["seed", "calibration_bins"], errors="ignore"))
    defaults = [name for name in DEFAULT_METRICS if name in available] or available[:1]
    selected = st.multiselect(
        "Metrics",
        available,
        defaults,
        lambda name: get_metric_info(name).label,
        help="The first metric sorts the rows and decides the verdict.",
    )
    return selected or defaults


def _show_corpus_table(summary: RunSummary, corpus: str, index: int) -> None:
    table = summary.tables[corpus]
    metrics = summary.metrics
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name, separator, qualifier = corpus.partition(" (")
        st.subheader(text.escape_markdown(get_corpus_title(name) + separator + qualifier), anchor=False)
        show_csv_download("CSV", "runs.csv", table, key=f"csv {index}")
        show_download_button("LaTeX", "runs.tex", partial(summary.format_latex, corpus), key=f"tex {index}")
    if verdict := summary.verdicts.get(corpus):
        text.show_verdict(verdict.outcome != RunOutcome.INCONCLUSIVE, verdict.headline, verdict.text)
    show_table(format_aggregate_table(table, metrics))
    text.show_caption(summary.describe_table(corpus))
    if index == 0 or table["n_seeds"].max() > 1:
        show_chart(plot_seed_intervals(table, metrics[0]), f"seeds {index}")


def _show_paired_comparison(runs: pd.DataFrame) -> None:
    st.subheader("Two models on the same rows", anchor=False)
    runs_by_title = {f"{run['corpus']} · {run['model']} · seed {run['seed']}": run for run in runs.to_dict("records")}
    first_column, second_column = st.columns(2)
    first = first_column.selectbox("First", list(runs_by_title), None, placeholder="Choose a run")
    candidates = [
        title
        for title, run in runs_by_title.items()
        if first and title != first and run["corpus"] == runs_by_title[first]["corpus"]
    ]
    second = second_column.selectbox("Second", candidates, None, placeholder="Choose a run on the same corpus")
    if first and second:
        paths = (runs_by_title[first]["path"], runs_by_title[second]["path"])
        comparison = get_or_compute_in_session(
            "comparison", paths, lambda _: compare_models(*map(read_predictions, paths))
        )
        show_table(format_comparison_table(comparison))
        run = runs_by_title[first]
        text.show_caption(
            f"One seed each, on {run['test_set']}. Each interval resamples the same patients for both models, and is "
            f"not adjusted for multiple comparisons. {run['scope']}"
        )


def main() -> None:
    """Draw the page."""
    text.show_heading("Runs", "Which model is better, once seeds and sampling noise are counted?")
    with st.sidebar:
        source = select_segmented_option("Runs", list(Source), "runs source")
        is_example = source == Source.EXAMPLE
        directory = ASSETS / "runs" if is_example else select_user_path(source, "runs", "A zip of run folders")
        if is_example:
            text.show_caption(f"Precomputed by ecgcore train on {format_credits(['ptbxl', 'af-classification'])}.")
    if directory is None:
        st.info(
            "Choose a folder that holds run folders, ours or deepecgkit's. `ecgcore train` writes to `runs` in "
            "the data folder."
        )
        return
    runs, problems = collect_runs(directory)
    with st.sidebar:
        summary = summarize_runs(runs, _select_metrics(runs), problems)
        show_report_download("runs", lambda: build_runs_document(summary))
    text.show_notes(summary.notes)
    tables = summary.tables
    for index, corpus in enumerate(sorted(tables, key=lambda corpus: -tables[corpus]["n_seeds"].sum())):
        _show_corpus_table(summary, corpus, index)
    _show_paired_comparison(runs)


main()
