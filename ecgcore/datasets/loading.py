"""Opening a corpus: a public one by its name, or a directory with a label table."""

import os
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, MissingOptionError, check_choice, format_item_list, wrap_read_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.storage import PathLike, to_path
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.physionet import index_physionet_directory
from ecgcore.datasets.registry import CORPORA, get_corpus_directory
from ecgcore.io.formats.samples_descriptor import is_ground_truth_file
from ecgcore.io.label_join import UNMATCHED, join_by_id
from ecgcore.io.labels import LabelOptions, LabelTable, read_label_table
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import RecordingSource, find_sources
from ecgcore.io.tables import TABLE_SUFFIXES

_UNREADABLE_REASON = "unreadable file"


def parse_corpus_options(options: dict[str, Any]) -> tuple[ReadOptions, LabelOptions]:
    """Split the keyword options of `open_corpus` into those for recordings and those for the label table."""
    read_names = [option.name for option in fields(ReadOptions)]
    label_names = [option.name for option in fields(LabelOptions)]
    for name in options:
        check_choice("A corpus option", name, [*read_names, *label_names])
    label_values = {name: options.get(name) for name in label_names}
    if columns := label_values["label_columns"]:
        label_values["label_columns"] = (columns,) if isinstance(columns, str) else tuple(columns)
    return ReadOptions(**{name: options[name] for name in read_names if name in options}), LabelOptions(**label_values)


def to_corpus_options(read_options: ReadOptions, label_options: LabelOptions) -> dict[str, Any]:
    """Return the options that differ from their defaults, as keywords of `open_corpus`."""
    values = vars(read_options) | vars(label_options)
    return {name: value for name, value in values.items() if value is not None and value is not False}


def _normalize_path(path: PathLike) -> Path:
    """Make `path` absolute without resolving links, so that a linked corpus keeps its name."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def resolve_corpus_directory(corpus: PathLike) -> Path:
    """Return the absolute directory of a public corpus's name or of a path; raise `InputError` if there is none."""
    name = str(corpus)
    directory = _normalize_path(get_corpus_directory(name) if name in CORPORA else to_path(corpus, "corpus"))
    if directory.is_dir():
        return directory
    if name in CORPORA:
        raise InputError(f"{name} is not in {directory.parent}. Run `ecgcore fetch {name}`, or set ECGCORE_DATA.")
    raise InputError(f"The corpus must be a directory or one of {', '.join(CORPORA)}; got {name!r}.")


def has_label_table_name(path: Path) -> bool:
    """Return whether `path` would be the label table of its directory."""
    return path.stem.lower() == "labels" and path.suffix.lower() in TABLE_SUFFIXES


def find_label_table(directory: Path) -> Path | None:
    """Return the directory's table named ``labels``, if it has one."""
    paths = sorted(filter(has_label_table_name, directory.iterdir()))
    if len(paths) > 1:
        names = format_item_list([path.name for path in paths])
        raise MissingOptionError(
            f"{directory.name} has several label tables: {names}. Pass one as labels (--labels).", "labels"
        )
    return paths[0] if paths else None


def list_corpus_files(directory: Path) -> list[str]:
    """List the files below `directory` that are not hidden, as sorted relative POSIX paths."""
    paths = []
    for parent, directory_names, filenames in os.walk(directory, followlinks=True):
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        prefix = f"{Path(parent).relative_to(directory).as_posix()}/".removeprefix("./")
        paths += [prefix + name for name in filenames if not name.startswith(".")]
    return sorted(paths)


def compute_corpus_digest(directory: Path) -> str:
    """Return a digest that changes when a file below `directory` is added, removed or written."""
    entries = []
    for name in list_corpus_files(directory):
        with suppress(OSError):  # A dangling link.
            stat = os.stat(f"{directory}/{name}")  # noqa: PTH116 - A Path for each file would double the time.
            entries.append((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return compute_digest(str(directory), entries)


def _list_recordings(sources: list[RecordingSource], directory: Path) -> tuple[pd.DataFrame, list[InputError]]:
    """Return the name, file and row of each recording of `sources`, and the errors of those that cannot be listed."""
    entries = []
    errors = []
    for source in sources:
        try:
            names = source.list_names()
        except InputError as error:
            errors.append(error)
            continue
        path = source.path.relative_to(directory).as_posix()
        entries += [(name, source.name, path, row) for row, name in enumerate(names)]
    if not entries:
        raise errors[0] if errors else InputError(f"{directory.name} has no ECG files.")
    return pd.DataFrame(entries, columns=["record", "source_name", "path", "row"]), errors


def _index_labeled_directory(
    location: Path, table: LabelTable, table_path: Path | None, options: ReadOptions
) -> tuple[Corpus, set[str]]:
    """Join the recordings of a directory or file to `table`. Return the corpus and the files that its log covers."""
    directory = location if location.is_dir() else location.parent
    sources = [source for source in find_sources(location, options) if source.path != table_path]
    recordings, errors = _list_recordings(sources, directory)
    join = join_by_id(list(recordings["record"]), table)
    is_labeled = join.rows != UNMATCHED
    table_rows = join.rows[is_labeled]
    option_errors = [error for error in errors if isinstance(error, MissingOptionError)]
    if option_errors and len(table_rows) < len(table.rows):
        raise option_errors[0]  # The unmatched rows may belong to that file.
    log = InputLog(list(join.decisions), list(join.notes))
    log.add_private_note("The skipped recordings have no labels", list(recordings["record"][~is_labeled]))
    log.add_private_note(f"Skipped {len(errors):,} unreadable file(s)", errors)

    attributes = table.rows.drop(columns="record").iloc[table_rows].reset_index(drop=True)
    records = recordings[is_labeled].reset_index(drop=True).join(attributes)
    files = [table_path, *(path for source in sources for path in source.list_files())]
    used_paths = {path.relative_to(directory).as_posix() for path in files if path and path.is_relative_to(directory)}
    exclusions = {"no row in the label table": len(recordings) - len(records), _UNREADABLE_REASON: len(errors)}
    labels = table.labels[table_rows]
    return Corpus(location.name, directory, table.classes, records, labels, log, exclusions=exclusions), used_paths


def index_files(
    location: Path, labels: PathLike | LabelTable | None, read_options: ReadOptions, label_options: LabelOptions
) -> Corpus:
    """Index the recordings of a file or directory. Without `labels` the corpus has no classes."""
    if labels is not None:
        table_path = None if isinstance(labels, LabelTable) else _normalize_path(labels)
        table = labels if isinstance(labels, LabelTable) else read_label_table(_normalize_path(labels), label_options)
        return replace(
            _index_labeled_directory(location, table, table_path, read_options)[0], read_options=read_options
        )
    directory = location if location.is_dir() else location.parent
    sources = find_sources(location, read_options)
    records, errors = _list_recordings(sources, directory)
    for error in errors:
        if isinstance(error, MissingOptionError):
            raise error
    log = InputLog()
    log.add_private_note("Skipped files that are not recordings", sources.notes)
    log.add_private_note(f"Skipped {len(errors):,} unreadable file(s)", errors)
    if label_options != LabelOptions():
        log.add_skipped("the label table options", "there is no label table")
    records = records.assign(subject=records["record"])
    no_labels = np.zeros((len(records), 0), np.int8)
    exclusions = {_UNREADABLE_REASON: len(errors)}
    return Corpus(location.name, directory, (), records, no_labels, log, read_options, exclusions=exclusions)


def _finalize_index(corpus: Corpus, unused_paths: list[str], read_options: ReadOptions) -> Corpus:
    """Attach the read options and the public status, and note what is absent or unused."""
    public_name = corpus.public_name
    if public_name and (absent_count := CORPORA[public_name].n_records - len(corpus.records)) > 0:
        corpus.notes.insert(
            0, f"{len(corpus.records):,} labelled records are present; {absent_count:,} of the corpus are not."
        )
    corpus.log.add_private_note(
        f"Skipped {len(unused_paths):,} file(s) that are not part of a labeled record", unused_paths
    )
    is_public = public_name is not None and get_corpus_directory(public_name).resolve() == corpus.directory.resolve()
    return replace(corpus, read_options=read_options, is_public=is_public)


def open_corpus(
    corpus: PathLike | Corpus, *, labels: PathLike | LabelTable | None = None, prefer_fs: float = 100, **options: Any
) -> Corpus:
    """Index a public corpus, or a directory of recordings with a label table.

    Parameters
    ----------
    corpus : path-like or Corpus
        A public corpus's name, or a directory. A `Corpus` is returned as it is.
    labels : path-like, optional
        The label table. The default is the directory's ``labels.csv``, or else the labels of a PhysioNet layout.
    prefer_fs : float, default 100
        A rate above 100 Hz selects PTB-XL's 500 Hz files, provided that every record has one.
    **options
        The options of `read_recordings`, such as ``fs`` and ``units``, and those for an ambiguous label table:
        ``record_column``, ``patient_column``, ``label_columns``, ``label_separator``, ``label_sheet`` and
        ``record_base``.

    Returns
    -------
    corpus : Corpus
        Its ``decisions`` say how the labels were read, and its ``notes`` list what is skipped.

    Raises
    ------
    InputError
        If there is no labeled record. It is a `MissingOptionError` if an option would resolve it.

    Examples
    --------
    >>> import pandas as pd
    >>> _ = sample(n=2, family="simulator", seed=0, output_dir="clinic")
    >>> pd.DataFrame({"record": [0, 1], "label": ["Normal", "AF"]}).to_csv("clinic/labels.csv", index=False)
    >>> corpus = open_corpus("clinic")
    >>> corpus.classes, corpus.labels
    (('AF', 'Normal'), array([1, 0]))
    """
    read_options, label_options = parse_corpus_options(options)
    if isinstance(corpus, Corpus):
        return corpus
    return index_corpus(corpus, labels, prefer_fs, read_options, label_options)


def index_corpus(
    corpus: PathLike,
    labels: PathLike | LabelTable | None,
    prefer_fs: float,
    read_options: ReadOptions,
    label_options: LabelOptions,
    keep_all_codes: bool = False,
) -> Corpus:
    """Implement `open_corpus` for parsed options. See `index_physionet_directory` for `keep_all_codes`."""
    directory = resolve_corpus_directory(corpus)
    paths = list_corpus_files(directory)
    table = find_label_table(directory) if labels is None else labels
    if table is None:
        with wrap_read_errors(directory.name):
            indexed, used_paths = index_physionet_directory(directory, paths, prefer_fs, keep_all_codes)
        if label_options != LabelOptions():
            indexed.log.add_skipped("the label table options", "the corpus has no table of yours")
    elif isinstance(table, LabelTable):
        indexed, used_paths = _index_labeled_directory(directory, table, None, read_options)
    else:
        table_path = _normalize_path(table)
        label_table = read_label_table(table_path, label_options)
        indexed, used_paths = _index_labeled_directory(directory, label_table, table_path, read_options)
        indexed.log.add_decision("labels", table_path.name, DecisionSource.OPTION if labels else DecisionSource.DEFAULT)

    if indexed.records.empty:
        required_tables = CORPORA[str(corpus)].tables if str(corpus) in CORPORA else ()
        if required_tables and not any(path.endswith(required_tables[0]) for path in paths):
            raise InputError(f"{directory.name}: its label table {required_tables[0]} is missing.")
        raise MissingOptionError(
            f"{directory.name} has no labeled record with a signal file. Add labels.csv, or pass labels (--labels).",
            "labels",
        )
    unused_paths = [path for path in paths if path not in used_paths and not is_ground_truth_file(directory / path)]
    return _finalize_index(indexed, unused_paths, read_options)
