"""Sorting the files of a directory into recordings, their sidecar files, and files to skip."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ecgcore.core.errors import InputError, format_item_list, wrap_library_errors
from ecgcore.core.leads import STANDARD_LEADS, normalize_lead_name
from ecgcore.core.storage import read_json
from ecgcore.io.formats import FORMATS_BY_SUFFIX, WFDB
from ecgcore.io.formats.samples_descriptor import SAMPLE_FILENAME, SAMPLES_DESCRIPTOR, is_ground_truth_file
from ecgcore.io.formats.vendor.ishne import ISHNE_SIGNATURE, ISHNE_SUFFIX
from ecgcore.io.tables import TABLE_SUFFIXES, get_suffix

_HIDDEN_PREFIXES = (".", "__MACOSX", "~$")
_LABEL_STEM = re.compile(r"((train|val|test)_)?(labels?|y|ids)(_(train|val|test))?", re.IGNORECASE)
_METADATA_STEM = re.compile(
    r"licen[cs]e|readme|sha256sums|records|reference(-v\d)?|metadata|ptbxl_database|scp_statements|conditionnames.*",
    re.IGNORECASE,
)
_VERDICT_TABLE_START = b"name,acceptable,"
_EMBEDDING_MEMBERS = {"features.npy", "record.npy"}
_FIRST_LINE_BYTES = 1024
_MAX_LISTED_FILES = 50


def _iter_visible_files(directory: Path, notes: list[str]) -> Iterator[Path]:
    """Yield the files below `directory` that are not hidden. A linked directory is entered once."""

    def log_error(error: OSError) -> None:
        notes.append(f"Skipped the directory {Path(error.filename).name}: {error.strerror}.")

    visited_directories = {directory.resolve()}
    for parent, directory_names, filenames in directory.walk(on_error=log_error, follow_symlinks=True):
        visible_names = [name for name in sorted(directory_names) if not name.startswith(_HIDDEN_PREFIXES)]
        directory_names.clear()
        for name in sorted(visible_names, key=lambda name: (parent / name).is_symlink()):
            target = (parent / name).resolve()
            if target not in visited_directories and not directory.resolve().is_relative_to(target):
                visited_directories.add(target)
                directory_names.append(name)
        yield from (parent / name for name in sorted(filenames) if not name.startswith(_HIDDEN_PREFIXES))


def _list_result_files(directory: Path) -> set[Path]:
    """Return the files that the manifests in `directory` list as ecgcore's results, except generated ECGs."""
    paths = set()
    for manifest_path in directory.glob(".*.manifest"):
        with suppress(InputError, OSError):
            fingerprints = read_json(manifest_path).get("files")
            for name, fingerprint in fingerprints.items() if isinstance(fingerprints, dict) else ():
                path = directory / name
                # A fingerprint starts with the size, which differs if the user has since replaced the file.
                if not SAMPLE_FILENAME.fullmatch(name) and str(fingerprint).startswith(f"{path.stat().st_size}:"):
                    paths.add(path)
    return paths


def _read_first_line(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:  # Reading the file reports the error.
        return file.readline(_FIRST_LINE_BYTES)
    return b""


def _has_result_content(path: Path, suffix: str) -> bool:
    """Recognize embeddings and verdict tables that have no manifest, as after a copy."""
    if suffix == ".npz":
        with suppress(InputError, OSError), wrap_library_errors("npz"), zipfile.ZipFile(path) as archive:
            return _EMBEDDING_MEMBERS.issubset(archive.namelist())
    return suffix == ".csv" and _read_first_line(path).startswith(_VERDICT_TABLE_START)


def _has_lead_header(path: Path) -> bool:
    cells = re.split(r"[,;\t]", _read_first_line(path).decode(errors="replace"))
    return any(cell.strip().lower() == "ecg" or normalize_lead_name(cell) in STANDARD_LEADS[1:] for cell in cells)


def get_stem(path: Path) -> str:
    """Return the file name without its suffix, which for ``.csv.gz`` has two parts."""
    return path.name[: len(path.name) - len(get_suffix(path))]


def _is_recording_format(path: Path, suffix: str) -> bool:
    # PhysioNet also gives ISHNE's suffix to beat annotations.
    if suffix == ISHNE_SUFFIX:
        return _read_first_line(path).startswith(ISHNE_SIGNATURE)
    return suffix in FORMATS_BY_SUFFIX


def _find_skip_reason(path: Path, record_stems: set[Path], result_files: set[Path]) -> str | None:
    suffix = get_suffix(path)
    stem = get_stem(path)
    if suffix in WFDB.suffixes:
        return None
    if path in result_files or _has_result_content(path, suffix):
        return "written by ecgcore as a result"
    if path.with_name(stem) in record_stems and not _is_recording_format(path, suffix):
        return "annotations or other files of a WFDB record"
    if suffix == ".zip":
        return "an archive is read only if it is passed itself"
    if suffix not in (*FORMATS_BY_SUFFIX, *WFDB.sidecar_suffixes):
        return "not a supported file type"
    is_metadata = suffix in TABLE_SUFFIXES and _METADATA_STEM.fullmatch(stem) and not _has_lead_header(path)
    if is_metadata or _LABEL_STEM.fullmatch(stem):
        return "the name is that of labels or metadata; pass the file itself to read it as an ECG"
    return None


def scan_directory(directory: Path) -> tuple[list[Path], list[str]]:
    """Find the recording files below `directory`.

    Returns
    -------
    paths : list of Path
        The files to read, without the signal files and segments that a WFDB header names.
    notes : list of str
        For each reason, the files that are skipped. Hidden files are not listed.
    """
    notes: list[str] = []
    files = list(_iter_visible_files(directory, notes))
    headers = [file for file in files if file.suffix.lower() in WFDB.suffixes]
    sidecars = {sidecar for header in headers for sidecar in WFDB.list_sidecars(header) if sidecar != header}
    record_stems = {header.with_suffix("") for header in headers}
    result_files = set().union(*map(_list_result_files, {file.parent for file in files}))
    paths = []
    names_by_reason = defaultdict(list)
    for file in files:
        # A corrupt header names no files, and its own error is enough.
        is_signal_file = file.suffix.lower() in WFDB.sidecar_suffixes and file.with_suffix("") in record_stems
        if file in sidecars or is_signal_file or file.name == SAMPLES_DESCRIPTOR or is_ground_truth_file(file):
            continue
        if reason := _find_skip_reason(file, record_stems, result_files):
            names_by_reason[reason].append(file.relative_to(directory).as_posix())
        else:
            paths.append(file)
    for reason, names in names_by_reason.items():
        notes.append(f"Skipped {format_item_list(names, _MAX_LISTED_FILES)}: {reason}.")
    return paths, notes
