"""Indexing directories in the layouts of PhysioNet's corpora."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError, format_item_list, wrap_library_errors, wrap_read_errors
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.registry import CORPORA, RHYTHMS, SUPERCLASSES

PTBXL_TABLE = "ptbxl_database.csv"
_PTBXL_STATEMENT_TABLE = "scp_statements.csv"
_CINC2017_TABLE = "REFERENCE-v3.csv"
_CINC2017_CLASS_INDICES = {"N": 0, "A": 1, "O": 2, "~": 3}
_PTBXL_LOW_FS = 100
# PTB-XL stores ages over 89 as 300.
_PTBXL_MAX_AGE = 90
# Earlier classes take precedence if a header names several rhythms.
_SNOMED_RHYTHMS = {
    "AF or flutter": {"164889003", "164890007"},
    "Other tachycardia": {"427084000", "426761007", "713422000", "233896004", "233897008", "195101003"},
    "Sinus bradycardia": {"426177001"},
    "Sinus rhythm": {"426783006", "427393009"},
}
# The record names and sampling rate of each public corpus that has no label table.
_CORPUS_SIGNATURES = {
    "mitdb": (r"[12]\d\d", 360),
    "mitbih-afdb": (r"0\d{4}", 250),
    "ltafdb": (r"[01]?\d\d|20\d", 128),
    "cpsc2021": (r"data_\d+_\d+", 200),
    "chapman": (r"JS\d{5}", 500),
}


def _read_csv(path: Path, columns: Sequence[str], *, has_header: bool = True) -> pd.DataFrame:
    """Read a table as text, and check that it has `columns`."""
    with wrap_read_errors(path.name):
        with wrap_library_errors("CSV"):
            table = pd.read_csv(path, dtype="str", header=0 if has_header else None)
        if not has_header:
            table = table.rename(columns=dict(enumerate(columns)))
        if missing_columns := [name for name in columns if name not in table]:
            raise InputError(f"the table has no column {format_item_list(missing_columns)}.")
    return table


def _check_cells(filename: str, column: str, is_valid: pd.Series) -> None:
    if not is_valid.all():
        raise InputError(f"{filename}: column {column!r} is invalid in data row {is_valid.argmin() + 1}.")


def read_ptbxl_table(directory: Path) -> pd.DataFrame:
    """Read every record that PTB-XL lists, whether or not its signal is present."""
    columns = ["ecg_id", "patient_id", "age", "sex", "scp_codes", "strat_fold", "filename_lr", "filename_hr"]
    table = _read_csv(directory / PTBXL_TABLE, columns)[columns]
    for column in ("ecg_id", "patient_id", "strat_fold"):
        _check_cells(PTBXL_TABLE, column, table[column].str.fullmatch(r"[0-9]{1,15}(\.0)?"))
    _check_cells(PTBXL_TABLE, "ecg_id", ~table["ecg_id"].duplicated())
    _check_cells(PTBXL_TABLE, "scp_codes", table["scp_codes"].str.fullmatch(r"\{.*\}"))
    return table.assign(
        record=table["ecg_id"].str.removesuffix(".0"),
        subject=table["patient_id"].str.removesuffix(".0"),
        fold=table["strat_fold"].astype(float).astype(int),
        age=pd.to_numeric(table["age"], errors="coerce").clip(upper=_PTBXL_MAX_AGE),
        sex=pd.to_numeric(table["sex"], errors="coerce").map({0: "male", 1: "female"}),
    )


def read_ptbxl_superclasses(directory: Path) -> dict[str, str | None]:
    """Map each SCP statement to its diagnostic superclass, or to None if it has none."""
    table = _read_csv(directory / _PTBXL_STATEMENT_TABLE, ["diagnostic_class"]).dropna(how="all")
    pairs = zip(table.iloc[:, 0], table["diagnostic_class"], strict=True)
    return {code: None if pd.isna(name) else name for code, name in pairs}


def _index_ptbxl(directory: Path, headers: Collection[str], prefer_fs: float) -> Corpus:
    table = read_ptbxl_table(directory)
    low_paths = table["filename_lr"] + ".hea"
    high_paths = table["filename_hr"] + ".hea"
    has_low = low_paths.isin(headers)
    has_high = high_paths.isin(headers)
    use_high = has_high.any() and (not has_low.any() or (prefer_fs > _PTBXL_LOW_FS and has_high[has_low].all()))
    records = table[["record", "subject", "fold", "age", "sex"]].assign(
        path=high_paths if use_high else low_paths,
        path_500=high_paths.where(has_high),
        statements=table["scp_codes"].map(lambda text: tuple(re.findall(r"'([^']+)'", text))),
    )
    records = records[has_high if use_high else has_low].reset_index(drop=True)
    superclasses = read_ptbxl_superclasses(directory)
    class_sets = [{superclasses.get(code) for code in codes} for codes in records["statements"]]
    labels = np.array([[name in class_set for name in SUPERCLASSES] for class_set in class_sets], np.int8)
    return Corpus("ptbxl", directory, SUPERCLASSES, records, labels, public_name="ptbxl")


def _build_records(headers: Sequence[str]) -> pd.DataFrame:
    """Name each record by its header's stem, or by its path if the stem occurs twice."""
    paths = pd.Series(headers, dtype="str")
    stems = paths.str.removesuffix(".hea").str.replace(r".*/", "", regex=True)
    names = stems.mask(stems.duplicated(keep=False), paths.str.removesuffix(".hea"))
    return pd.DataFrame({"record": names, "subject": names, "path": paths})


def _index_cinc2017(directory: Path, headers: Sequence[str], table_path: Path) -> Corpus:
    table = _read_csv(table_path, ["record", "label"], has_header=False)[["record", "label"]]
    table["record"] = table["record"].str.replace(r".*/", "", regex=True)
    _check_cells(table_path.name, "record", table["record"].notna() & ~table["record"].duplicated())
    _check_cells(table_path.name, "label", table["label"].isin(_CINC2017_CLASS_INDICES))
    # The validation directory repeats records of the training directory.
    unique_headers = {header.rpartition("/")[2]: header for header in reversed(headers)}
    records = _build_records(sorted(unique_headers.values())).merge(table, on="record")
    labels = records.pop("label").map(_CINC2017_CLASS_INDICES).to_numpy(int)
    name = "af-classification"
    return Corpus(name, directory, CORPORA[name].classes, records, labels, public_name=name)


def _detect_public_corpus(directory: Path, records: pd.DataFrame) -> str | None:
    for name, (pattern, fs) in _CORPUS_SIGNATURES.items():
        if len(records) and records["record"].str.fullmatch(pattern).all():
            header = (directory / records["path"].iat[0]).read_bytes()
            if re.match(rb"\S+ \d+ %d\b" % fs, header):
                return name
    return None


def _index_annotated(directory: Path, headers: Sequence[str], paths: Collection[str]) -> Corpus:
    # MIT-BIH's x_ records are excerpts of its other records.
    records = _build_records(
        [header for header in headers if f"{header[:-4]}.atr" in paths and not Path(header).name.startswith("x_")]
    )
    records["subject"] = records["record"].str.replace(r"^data_(\d+)_\d+$", r"\1", regex=True)
    public_name = _detect_public_corpus(directory, records)
    if public_name == "mitdb":
        records["subject"] = records["subject"].replace("202", "201")  # Both are from one tape.
    return Corpus(directory.name, directory, RHYTHMS, records, None, public_name=public_name)


def read_header_comments(directory: Path, headers: Sequence[str]) -> pd.DataFrame:
    """Read ``age``, ``sex`` and ``snomed_codes`` from the comments of WFDB headers in the Challenge's format."""
    ages = []
    sexes = []
    codes = []
    for header in headers:
        text = (directory / header).read_text("latin-1")
        comments = {key.lower(): value.strip() for key, value in re.findall(r"#\s*<?(\w+)>?:(.*)", text)}
        codes.append(tuple(re.findall(r"\d+", comments.get("dx", ""))))
        ages.append(comments.get("age", ""))
        sexes.append({"m": "male", "f": "female"}.get(comments.get("sex", "")[:1].lower()))
    age_values = pd.to_numeric(pd.Series(ages, dtype="str"), errors="coerce")
    return pd.DataFrame({"age": age_values.where(age_values >= 0), "sex": sexes, "snomed_codes": codes})


def _find_rhythm_index(codes: Collection[str], classes: Sequence[str]) -> int:
    return next((classes.index(name) for name, rhythm in _SNOMED_RHYTHMS.items() if rhythm.intersection(codes)), -1)


def _index_challenge(directory: Path, headers: Sequence[str], keep_all_codes: bool) -> Corpus:
    classes = CORPORA["chapman"].classes
    records = _build_records(headers).join(read_header_comments(directory, headers))
    labels = np.array([_find_rhythm_index(codes, classes) for codes in records["snomed_codes"]], int)
    if keep_all_codes:
        is_excluded = np.array([not codes for codes in records["snomed_codes"]], bool)
        reason = "the header has no SNOMED code"
    else:
        is_excluded = labels < 0
        reason = "the header names none of the four rhythms"
    corpus = Corpus(directory.name, directory, classes, records, labels).exclude_records(is_excluded, reason)
    if is_excluded.any():
        corpus.log.add_skipped(f"{np.count_nonzero(is_excluded):,} record(s)", reason)
    return replace(corpus, public_name=_detect_public_corpus(directory, corpus.records))


def index_physionet_directory(
    directory: Path, paths: Sequence[str], prefer_fs: float, keep_all_codes: bool = False
) -> tuple[Corpus, set[str]]:
    """Index a directory whose labels are in a corpus table, in annotations or in headers.

    Parameters
    ----------
    directory : Path
        The root of the corpus.
    paths : sequence of str
        Its files, as sorted relative POSIX paths.
    prefer_fs : float
        A rate above 100 Hz selects PTB-XL's 500 Hz files, provided that every record has one.
    keep_all_codes : bool, default False
        Whether to keep records whose SNOMED codes name none of the four rhythms. Their label is -1.

    Returns
    -------
    corpus : Corpus
    used_paths : set of str
        The files that the corpus uses.
    """
    path_set = set(paths)
    headers = [
        path
        for path in paths
        if path.endswith(".hea") and not path_set.isdisjoint([f"{path[:-4]}.dat", f"{path[:-4]}.mat"])
    ]
    tables = [path for path in paths if path.rpartition("/")[2] == _CINC2017_TABLE][:1]
    if PTBXL_TABLE in path_set:
        corpus = _index_ptbxl(directory, headers, prefer_fs)
        tables = [PTBXL_TABLE, _PTBXL_STATEMENT_TABLE]
        label_source = PTBXL_TABLE
    elif tables:
        corpus = _index_cinc2017(directory, headers, directory / tables[0])
        label_source = _CINC2017_TABLE
    elif any(path.endswith(".atr") for path in paths):
        corpus = _index_annotated(directory, headers, path_set)
        label_source = "the rhythm annotations"
    else:
        corpus = _index_challenge(directory, headers, keep_all_codes)
        label_source = "the headers' SNOMED codes"
    corpus.log.add_decision("labels", label_source, DecisionSource.FILE)
    suffixes = (".hea", ".dat", ".mat", ".atr")
    return corpus, {*tables, *(header[:-4] + suffix for header in corpus.records["path"] for suffix in suffixes)}
