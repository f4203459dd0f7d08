"""Computing a transfer matrix from the page."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import streamlit as st

from ecgcore.core.hashing import compute_stat_digest
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.storage import ASSETS, get_data_directory
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.loading import compute_corpus_digest, list_corpus_files, open_corpus
from ecgcore.transfer.lift import MIN_SEED_COUNT
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.targets import CLASSES, DEFAULT_LABEL_FRACTIONS, STATEMENTS
from ecgcore.ui.corpus_choice import find_corpora, select_corpus_options
from ecgcore.ui.files import list_data_paths, upload_files
from ecgcore.ui.state import show_progress
from ecgcore.ui.text import catch_input_errors
from ecgcore.ui.widgets import select_segmented_option

_ENCODER_SUFFIXES = (".safetensors", ".pt", ".onnx", ".npz")
_SESSION_KEY = "computed matrix"
_OUTCOME_TITLES = {CLASSES: "Classes", STATEMENTS: "Statements", "age": "Age", "heart_rate": "Heart rate"}


class _LeadChoice(StrEnum):
    ONE = "One"
    TWELVE = "All 12"
    CUSTOM = "Choose"


@dataclass(frozen=True)
class ComputedMatrix:
    """A matrix from this session, with the inputs that it was computed from."""

    matrix: TransferMatrix
    corpora: dict[str, Corpus]
    encoder_paths: list[Path]
    input_key: list[object]


def list_bundled_architectures() -> list[str]:
    """List the architectures that have a bundled matrix."""
    return sorted((path.stem for path in ASSETS.glob("matrices/*.json")), reverse=True)


def _find_encoders() -> dict[str, Path]:
    bundled = (path for model in list_bundled_architectures() for path in sorted(ASSETS.glob(f"encoders/{model}-*")))
    encoders = {f"bundled {path.stem}": path for path in (*bundled, *ASSETS.glob("encoders/*-12-lead.safetensors"))}
    for name in list_data_paths("runs/[!.]*/model.safetensors"):
        encoders[Path(name).parent.name] = get_data_directory() / name
    upload = upload_files(
        "encoders",
        "Your own encoders",
        "Our checkpoints, deepecgkit's, ONNX files, or embeddings as .npz. "
        "Upload a whole run, so that the leak guard has its training records.",
    )
    if upload is None:
        return encoders
    paths = [upload / name for name in list_corpus_files(upload)] if upload.is_dir() else [upload]
    # A run's own npz files are not embeddings.
    run_directories = {path.parent for path in paths if path.name == "run_metadata.json"}
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _ENCODER_SUFFIXES and not (suffix == ".npz" and path.parent in run_directories):
            encoders[f"{path.parent.name} {path.stem}" if path.stem in encoders else path.stem] = path
    return encoders


def _compute_input_key(encoder_paths: list[Path], corpora: dict[str, Corpus]) -> list[object]:
    """Return a key that changes when an encoder, or a file of one of the user's corpora, does."""
    encoder_digest = compute_stat_digest([path for path in encoder_paths if path.is_file()])
    return [
        encoder_digest,
        *(compute_corpus_digest(corpus.directory) for corpus in corpora.values() if not corpus.is_public),
    ]


def _select_protocol() -> dict[str, Any]:
    """Return the keywords of `cross_dataset_transfer` that the controls set."""
    protocol: dict[str, Any] = {}
    lead_choice = select_segmented_option(
        "Leads", list(_LeadChoice), "matrix lead choice", help="Every encoder must take this many leads."
    )
    if lead_choice == _LeadChoice.TWELVE:
        protocol["input_channels"] = len(STANDARD_LEADS)
    elif lead_choice == _LeadChoice.CUSTOM:
        protocol["leads"] = st.multiselect(
            "Leads, in the encoders' order", STANDARD_LEADS, key="matrix leads", persist_state="session"
        )
    protocol["outcome"] = st.selectbox(
        "Predict",
        list(_OUTCOME_TITLES),
        format_func=_OUTCOME_TITLES.__getitem__,
        key="matrix outcome",
        persist_state="session",
        help="Statements are single diagnoses, such as PTB-XL's. Age and heart rate are regressions.",
    )
    if st.toggle("Also fit on 1% and 10% of the labels", key="matrix label fractions", persist_state="session"):
        protocol["label_fractions"] = DEFAULT_LABEL_FRACTIONS
    with st.expander("Expert settings"):
        protocol["sampling_rate"] = st.number_input(
            "Encoder input rate, Hz",
            50,
            1000,
            None,
            placeholder="Automatic",
            help="300 Hz for one lead, and the encoders' own rate for several.",
        )
        protocol["floor_seeds"] = st.number_input("Untrained seeds in the floor", MIN_SEED_COUNT, 20, 3)
    return protocol


def _compute_matrix(
    encoders: dict[str, Path], targets: dict[Path | str, dict[str, Any]], protocol: dict[str, Any]
) -> ComputedMatrix:
    with show_progress() as progress:
        from ecgcore.transfer.pipeline import cross_dataset_transfer, rename_by_source_corpus, resolve_matrix_rate

        fs = protocol["sampling_rate"] or resolve_matrix_rate(
            encoders.values(), protocol.get("leads"), protocol.get("input_channels")
        )
        opened = [open_corpus(target, prefer_fs=fs, **options) for target, options in targets.items()]
        corpora = {corpus.name: corpus for corpus in opened}
        input_key = _compute_input_key(list(encoders.values()), corpora)
        matrix = cross_dataset_transfer(
            rename_by_source_corpus(encoders),
            targets=opened,
            keep_embeddings="all",
            include_handcrafted=True,
            progress=progress,
            **protocol,
        )
    return ComputedMatrix(matrix, corpora, list(encoders.values()), input_key)


def show_matrix_form() -> ComputedMatrix | None:
    """Show the controls, and return the session's last matrix unless its files have changed since."""
    encoders = _find_encoders()
    targets = find_corpora()
    encoder_names = st.multiselect("Encoders", list(encoders), key="matrix encoders", persist_state="session")
    target_names = st.multiselect("Probe on", list(targets), key="matrix targets", persist_state="session")
    if not targets:
        st.caption("There is no corpus to probe on yet; fetch one on Home.")
    target_options = {
        target: select_corpus_options(target, "matrix target") if isinstance(target, Path) else {}
        for target in (targets[name] for name in target_names)
    }
    protocol = _select_protocol()
    if st.button(
        "Run",
        type="primary",
        disabled=not (encoder_names and target_names),
        help="Cells are cached, so adding an encoder computes only its row.",
    ):
        st.session_state.pop(_SESSION_KEY, None)
        with catch_input_errors():
            selected = {name: encoders[name] for name in encoder_names}
            st.session_state[_SESSION_KEY] = _compute_matrix(selected, target_options, protocol)
    computed: ComputedMatrix | None = st.session_state.get(_SESSION_KEY)
    if computed and computed.input_key != _compute_input_key(computed.encoder_paths, computed.corpora):
        st.warning("An encoder or a corpus has changed since the last matrix. Run it again.")
        return None
    return computed
