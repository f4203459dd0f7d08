"""Opening whatever a classifier can run on: a corpus, or a file, directory or zip with or without labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.scratch import ScratchDirectory
from ecgcore.core.storage import PathLike, to_path
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.loading import (
    find_label_table,
    index_corpus,
    index_files,
    parse_corpus_options,
    resolve_corpus_directory,
)
from ecgcore.datasets.physionet import read_header_comments
from ecgcore.datasets.registry import CORPORA, get_corpus_directory
from ecgcore.io.recordings import extract_zip


def is_data_file(data: PathLike) -> bool:
    """Test whether `data` is a file or a WFDB record name, rather than a directory or a public corpus's name."""
    path = to_path(data, "data")
    return str(data) not in CORPORA and not path.is_dir() and (path.is_file() or Path(f"{path}.hea").is_file())


def resolve_data_path(data: PathLike) -> tuple[Path, ScratchDirectory | None]:
    """Return the file or directory of `data`. A zip is extracted into a scratch directory, which is returned too."""
    path = to_path(data, "data")
    if not is_data_file(data):
        return resolve_corpus_directory(data), None
    if path.suffix.lower() != ".zip":
        return path.absolute(), None
    scratch = ScratchDirectory()
    directory = scratch.path / path.stem
    directory.mkdir()
    extract_zip(path, directory)
    members = [member for member in directory.iterdir() if not member.name.startswith((".", "__MACOSX"))]
    return members[0] if len(members) == 1 and members[0].is_dir() else directory, scratch


def _add_header_attributes(corpus: Corpus) -> Corpus:
    """Add age and sex from WFDB headers, unless a table or the index has them."""
    records = corpus.records
    is_header = records["path"].str.endswith(".hea")
    columns = [name for name in ("age", "sex") if name not in records]
    if not columns or not is_header.any():
        return corpus
    comments = read_header_comments(corpus.directory, records["path"][is_header].tolist())
    attributes = comments[columns].set_index(records.index[is_header]).dropna(axis="columns", how="all")
    return replace(corpus, records=pd.concat([records, attributes], axis="columns"))


def open_any_corpus(
    location: Path | Corpus, *, labels: Any = None, prefer_fs: float = 100, keep_all_codes: bool = False, **options: Any
) -> Corpus:
    """Index a result of `resolve_data_path`. Recordings without labels give a corpus without classes.

    `keep_all_codes` keeps the records whose header has SNOMED codes, but none of the four rhythms. The other
    parameters are those of `open_corpus`.
    """
    if isinstance(location, Corpus):
        if labels is not None or options:
            raise InputError("The options of open_corpus do not apply to a Corpus that is already open.")
        return location
    read_options, label_options = parse_corpus_options(options)
    if location.is_dir():
        is_public = location.name in CORPORA and location == get_corpus_directory(location.name).absolute()
        source = location.name if is_public else location
        try:
            corpus = index_corpus(source, labels, prefer_fs, read_options, label_options, keep_all_codes)
        except MissingOptionError as error:
            if error.option != "labels" or labels is not None or find_label_table(location):
                raise
        else:
            return _add_header_attributes(corpus)
    return _add_header_attributes(index_files(location, labels, read_options, label_options))
