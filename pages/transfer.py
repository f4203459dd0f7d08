"""Each encoder probed on each corpus."""

from enum import StrEnum
from pathlib import Path

import streamlit as st

from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import ASSETS
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.registry import format_credits, get_corpus_title
from ecgcore.plotting.scatter import plot_embedding
from ecgcore.transfer.cells import Embedding
from ecgcore.transfer.curve_plot import CURVE_CAPTION, plot_label_curve
from ecgcore.transfer.html_report import build_transfer_document
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.plots import get_source_title, plot_transfer_matrix
from ecgcore.transfer.reading import read_transfer_matrix
from ecgcore.transfer.tables import describe_cell
from ecgcore.ui import text
from ecgcore.ui.files import Source, compute_path_key, select_user_path
from ecgcore.ui.new_matrix import list_bundled_architectures, show_matrix_form
from ecgcore.ui.state import get_or_compute_in_session
from ecgcore.ui.widgets import (
    select_chart_point,
    select_segmented_option,
    show_chart,
    show_csv_download,
    show_download_button,
    show_report_download,
    show_table,
)

MAX_POINT_COUNT = 3000


class _MatrixSource(StrEnum):
    EXAMPLE = Source.EXAMPLE
    NEW = "Run a new one"
    UPLOAD = Source.UPLOAD
    DATA_DIRECTORY = Source.DATA_DIRECTORY


def _read_matrix(path: Path) -> TransferMatrix:
    """Read a matrix from its JSON file, or from the directory that has it."""
    files = (
        sorted(path.glob("[!.]*.json"), key=lambda file: ("matrix" not in file.name, file)) if path.is_dir() else [path]
    )
    if not files:
        raise InputError(f"{path.name} holds no transfer_matrix.json.")
    return get_or_compute_in_session("matrix", compute_path_key(files[0]), lambda _: read_transfer_matrix(files[0]))


def _select_matrix() -> tuple[TransferMatrix | None, dict[str, Corpus]]:
    """Return the selected matrix, with its corpora if this session computed it."""
    origin = st.radio("Matrix", list(_MatrixSource), key="matrix source", persist_state="session")
    if origin == _MatrixSource.EXAMPLE:
        architecture = select_segmented_option("Architecture", list_bundled_architectures(), "architecture")
        example = _read_matrix(ASSETS / "matrices" / f"{architecture}.json")
        text.show_caption(f"Precomputed from {format_credits(example.targets)}.")
        return example, {}
    if origin == _MatrixSource.NEW:
        computed = show_matrix_form()
        return (computed.matrix, computed.corpora) if computed else (None, {})
    path = select_user_path(
        Source(str(origin)),
        "matrix",
        "transfer_matrix.json",
        "Ours or deepecgkit's. Add our .npz beside it for the embeddings.",
    )
    return _read_matrix(path) if path else None, {}


def _show_cell(matrix: TransferMatrix, source: str, target: str, metric: str, *, lift: bool) -> None:
    """Show one cell's details, and the downloads."""
    result = matrix.cells[source, target].result
    st.subheader(text.escape_markdown(f"{get_source_title(source)} → {get_corpus_title(target)}"), anchor=False)
    text.show_caption(describe_cell(matrix.cells[source, target], metric))
    if result.per_class:
        show_table(result.to_frame())
    text.show_notes([result.note or ""])
    with st.container(horizontal=True):
        show_report_download("transfer", lambda: build_transfer_document(matrix, metric))
        show_download_button("JSON", "transfer_matrix.json", matrix.to_json)
        show_csv_download("CSV", "transfer_matrix.csv", matrix.to_export_frame(metric, lift=lift))
        show_download_button("LaTeX", "transfer_matrix.tex", lambda: matrix.to_latex(metric, lift=lift))


def _show_label_curve(matrix: TransferMatrix, target: str, metric: str) -> None:
    st.subheader(text.escape_markdown(f"Label fractions on {get_corpus_title(target)}"), anchor=False)
    show_chart(plot_label_curve(matrix, target, metric))
    text.show_caption(CURVE_CAPTION)
    with st.expander("Each point, with its lift and notes"):
        show_table(matrix.describe_curves(metric, target).drop(columns="Target"))


def _show_embeddings(
    embeddings: dict[str, Embedding], classes: tuple[str, ...] | None, key: str
) -> tuple[Embedding, int] | None:
    """Show each embedding's projection, and return the embedding and row of the last point clicked."""
    with st.container(horizontal=True, vertical_alignment="center"):
        method = select_segmented_option(
            "Projection", {"tsne": "t-SNE", "pca": "PCA"}, "projection", label_visibility="collapsed"
        )
        color_by = select_segmented_option(
            "Colour", {"class": "By class", "subject": "By subject"}, "colour", label_visibility="collapsed"
        )
        st.caption(
            "Each point is 10 s from a test subject; click one to open it. Distances between clusters mean little."
        )
    for index, (column, (name, embedding)) in enumerate(
        zip(st.columns(len(embeddings)), embeddings.items(), strict=True)
    ):
        with column:
            st.markdown(f"**{text.escape_markdown(get_source_title(name))}**")
            digest = compute_digest(*embedding.get_arrays().values(), method)
            points = get_or_compute_in_session(f"points {index}", digest, lambda _: embedding.compute_points(method))
            colors = (embedding.labels, classes) if color_by == "class" else (embedding.subject, None)
            point = select_chart_point(plot_embedding(points, *colors), f"points {name} {digest}")
        if point and point != st.session_state.get(f"last point {index}"):
            st.session_state[f"last point {index}"] = point
            st.session_state["selected window"] = key, embedding, int(point["customdata"])
    selection = st.session_state.get("selected window")
    return selection[1:] if selection and selection[0] == key else None


def _show_window(embedding: Embedding, row: int, target: str, corpus: Corpus | None) -> None:
    """Show the ECG of one point."""
    if embedding.record is None:
        st.caption("A saved matrix has no record IDs of your corpus. Run the matrix on this page to open its ECGs.")
        return
    from ecgcore.ui.viewer import show_record

    show_record(target, str(embedding.record[row]), "window", float(embedding.start_s[row]), corpus)


def _show_matrix(matrix: TransferMatrix, corpora: dict[str, Corpus]) -> None:
    matrix_key = compute_digest(matrix.to_frame().to_numpy(), matrix.sources, matrix.targets, matrix.protocol)
    with st.container(horizontal=True, vertical_alignment="center"):
        metric = select_segmented_option(
            "Metric",
            {name: get_metric_info(name).label for name in matrix.metrics},
            f"metric {matrix.metrics[0]}",
            label_visibility="collapsed",
        )
        lift = st.toggle("Lift over untrained", help=get_metric_info("lift").help)
    if description := matrix.describe_protocol():
        text.show_caption(description)
    text.show_verdict(matrix.exceeds_all_floors(metric), "Transfer", matrix.verdict(metric))
    heatmap_column, cell_column = st.columns([3, 2], gap="medium")
    with heatmap_column:
        if point := select_chart_point(plot_transfer_matrix(matrix, metric, lift=lift), f"cells {matrix_key}"):
            st.session_state[f"cell {matrix_key}"] = matrix.sources[int(point["y"])], matrix.targets[int(point["x"])]
        st.caption(f"{get_metric_info(metric).help} Any interval is 95% and resamples subjects. Click a cell.")
    source, target = st.session_state.get(f"cell {matrix_key}") or matrix.first_trained_cell
    with cell_column:
        _show_cell(matrix, source, target, metric, lift=lift)
    if target in matrix.curve_targets:
        _show_label_curve(matrix, target, metric)

    embeddings = {
        name: embedding.sample_rows(MAX_POINT_COUNT)
        for name in (source, matrix.get_floor_rows().get(source, source))
        if (embedding := matrix.embedding_for(name, target))
    }
    if not embeddings:
        st.caption("This matrix keeps no embeddings for this cell.")
    elif selection := _show_embeddings(embeddings, matrix.class_names.get(target), f"{matrix_key} {target}"):
        _show_window(*selection, target, corpora.get(target))
    text.show_notes(matrix.notes)
    text.show_decisions(matrix.decisions)


def main() -> None:
    """Draw the page."""
    text.show_heading("Transfer matrix", "Does what an encoder learned on one corpus carry over to another?")
    with st.sidebar:
        matrix, corpora = _select_matrix()
    if matrix is None:
        st.info("Choose or run a matrix in the sidebar.")
        return
    _show_matrix(matrix, corpora)


main()
