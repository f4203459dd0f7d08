"""Choosing among the corpora of the data directory."""

from pathlib import Path
from typing import Any

import streamlit as st

from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.loading import to_corpus_options
from ecgcore.datasets.registry import get_corpus_title, list_present_corpora
from ecgcore.ui.files import list_data_paths
from ecgcore.ui.importing import select_read_options
from ecgcore.ui.label_options import select_label_options
from ecgcore.ui.text import escape_markdown


def find_corpora() -> dict[str, Path | str]:
    """Return each labeled directory and the name of each public corpus that is present, by title."""
    directories = [get_data_directory() / Path(name).parent for name in list_data_paths("[!.]*/labels.*")]
    return {
        **{directory.name: directory for directory in directories},
        **{get_corpus_title(name): name for name in list_present_corpora()},
    }


def select_corpus_options(directory: Path, key_prefix: str) -> dict[str, Any]:
    """Draw the reading options of a labeled directory, and return them as keywords of `open_corpus`."""
    with st.expander(f"Correct how {escape_markdown(directory.name)} is read"):
        key = f"{key_prefix} {directory.name}"
        return to_corpus_options(select_read_options(key), select_label_options(f"{key} labels"))
