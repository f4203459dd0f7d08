"""The file formats that hold recordings. Every list of suffixes derives from `FILE_FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ecgcore.core.errors import InputError
from ecgcore.io.formats.dicom import read_dicom
from ecgcore.io.formats.edf import read_edf
from ecgcore.io.formats.hdf5 import read_hdf5
from ecgcore.io.formats.matlab import read_matlab
from ecgcore.io.formats.numpy_arrays import read_npy, read_npz
from ecgcore.io.formats.signal_table import read_signal_table
from ecgcore.io.formats.vendor.ishne import ISHNE_SUFFIX, read_ishne
from ecgcore.io.formats.vendor.scp import read_scp
from ecgcore.io.formats.vendor.xml_documents import read_xml
from ecgcore.io.formats.wfdb import list_wfdb_files, read_wfdb
from ecgcore.io.raw_signals import RawSignals
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.tables import TABLE_SUFFIXES, get_suffix


@dataclass(frozen=True)
class FileFormat:
    """One file format.

    Attributes
    ----------
    name : str
    suffixes : tuple of str
        In lower case.
    read : callable
        Takes the path and the `ReadOptions`.
    sidecar_suffixes : tuple of str
        Suffixes of the files that belong to a file of this format with the same stem.
    is_stacked : bool
        Whether some of a file's records can be loaded without the rest.
    is_single_record : bool
        Whether a file always holds one record.
    list_sidecars : callable
        Returns the existing files that a file of this format refers to.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Path, ReadOptions], RawSignals]
    sidecar_suffixes: tuple[str, ...] = ()
    is_stacked: bool = False
    is_single_record: bool = False
    list_sidecars: Callable[[Path], list[Path]] = lambda path: []


WFDB = FileFormat("WFDB", (".hea",), read_wfdb, (".dat", ".mat"), is_single_record=True, list_sidecars=list_wfdb_files)
FILE_FORMATS = (
    WFDB,
    FileFormat("EDF", (".edf", ".bdf"), read_edf, is_single_record=True),
    FileFormat("DICOM", (".dcm",), read_dicom, is_single_record=True),
    FileFormat("GE MUSE, Philips or HL7 aECG", (".xml",), read_xml, is_single_record=True),
    FileFormat("SCP-ECG", (".scp",), read_scp, is_single_record=True),
    FileFormat("ISHNE", (ISHNE_SUFFIX,), read_ishne, is_single_record=True),
    FileFormat("npy", (".npy",), read_npy, is_stacked=True),
    FileFormat("npz", (".npz",), read_npz),
    FileFormat("MATLAB", (".mat",), read_matlab),
    FileFormat("HDF5", (".h5", ".hdf5"), read_hdf5, is_stacked=True),
    FileFormat("tables", TABLE_SUFFIXES, read_signal_table),
)
FORMATS_BY_SUFFIX = {suffix: file_format for file_format in FILE_FORMATS for suffix in file_format.suffixes}


def get_file_format(path: Path) -> FileFormat:
    """Return the format that the suffix of `path` denotes; raise `InputError` if there is none."""
    suffix = get_suffix(path)
    if suffix in FORMATS_BY_SUFFIX:
        return FORMATS_BY_SUFFIX[suffix]
    if suffix in WFDB.sidecar_suffixes:
        raise InputError(f"the header {path.stem}.hea is missing; a WFDB record needs both files.")
    raise InputError(f"this file type is not supported. Supported suffixes: {', '.join(FORMATS_BY_SUFFIX)}, .zip.")
