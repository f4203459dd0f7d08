"""A disk cache shared by pages and commands, keyed on the inputs, the code, the bundled weights and the libraries.

A full, read-only or corrupt cache costs speed only.
"""

import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from ecgcore.core.array_types import Array
from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest
from ecgcore.core.scratch import ScratchDirectory, delete_abandoned_directories
from ecgcore.core.storage import ASSETS

type CacheKey = tuple[Any, ...]
type BlockWriter = Callable[[Array], None]
"""Appends the values of an array, as float32, to the array being cached."""

_DEFAULT_SIZE_LIMIT_GB = "10"
_NUMERICAL_LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch", "wfdb")
_CORRUPT_ENTRY_ERRORS = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def get_cache_directory() -> Path:
    """Return the directory of the cache entries, below ``ECGCORE_CACHE`` or the user's cache directory."""
    return Path(os.environ.get("ECGCORE_CACHE") or platformdirs.user_cache_dir("ecgcore")).expanduser() / "entries"


def get_size_limit() -> float:
    """Return ``ECGCORE_CACHE_GB`` in bytes; raise `InputError` if it is not a non-negative number."""
    text = os.environ.get("ECGCORE_CACHE_GB", _DEFAULT_SIZE_LIMIT_GB)
    try:
        limit_gb = float(text)
    except ValueError:
        limit_gb = math.nan
    if not limit_gb >= 0:
        raise InputError(f"ECGCORE_CACHE_GB must be a number of gigabytes, such as 10; got {text!r}.")
    return limit_gb * 2**30


@cache
def get_implementation_digest() -> str:
    """Return a digest of what every result depends on implicitly: code, measurement weights and library versions."""
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    weight_paths = sorted((ASSETS / "measures").iterdir())
    versions = [[package.version for package in metadata.distributions(name=name)] for name in _NUMERICAL_LIBRARIES]
    return compute_digest(*source_paths, *weight_paths, versions)


def _get_entry_path(key: CacheKey) -> Path:
    return get_cache_directory() / f"{compute_digest(get_implementation_digest(), *key)}.npz"


@contextmanager
def _open_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, and that the next process deletes after a kill."""
    # Entries are derived from patients' signals, so only their owner may list them.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ScratchDirectory(path.parent) as directory:
        yield directory / path.name
        (directory / path.name).replace(path)


def _read_entry(path: Path) -> dict[str, Array] | None:
    """Return the arrays of an entry, or None if it is absent or fails its checksum."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
    except _CORRUPT_ENTRY_ERRORS:
        return None
    _mark_used(path)
    return arrays


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _write_entry(path: Path, arrays: dict[str, Any]) -> None:
    with suppress(OSError):
        with _open_temporary_path(path) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **arrays)
        _evict_entries(keep_stem=path.stem)


def get_or_compute_arrays(key: CacheKey, compute: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """Return the cached arrays for `key`, calling `compute` and caching its result on a miss.

    `key` is hashed by `compute_digest`, and must cover every input of `compute`.
    """
    get_size_limit()
    path = _get_entry_path(key)
    arrays = _read_entry(path)
    if arrays is None:
        arrays = compute()
        _write_entry(path, arrays)
    return arrays


def get_or_compute_array(key: CacheKey, compute: Callable[[], Array]) -> Array:
    """Return the cached array for `key`, as `get_or_compute_arrays` does."""
    return get_or_compute_arrays(key, lambda: {"value": compute()})["value"]


@contextmanager
def open_cached_arrays(key: CacheKey | None) -> Iterator[dict[str, Array]]:
    """Yield the cached arrays for `key`, and store those that the block assigns, even if it raises an exception.

    Many small results share one entry, since each write lists the whole cache. If `key` is None, nothing is cached.
    """
    if key is None:
        yield {}
        return
    get_size_limit()
    path = _get_entry_path(key)
    stored = _read_entry(path) or {}
    arrays = dict(stored)
    try:
        yield arrays
    finally:
        if any(array is not stored.get(name) for name, array in arrays.items()):
            _write_entry(path, arrays)


def _map_values(path: Path) -> Array:
    if path.stat().st_size == 0:
        return np.empty(0, np.float32)
    return np.asarray(np.memmap(path, np.float32, "r"))


def _write_blocks(path: Path, compute: Callable[[BlockWriter], dict[str, Array]]) -> dict[str, Array]:
    with path.open("wb") as file:

        def write_block(block: Array) -> None:
            file.write(np.asarray(block, np.float32).tobytes())

        return compute(write_block)


def get_or_compute_mapped_array(
    key: CacheKey, compute: Callable[[BlockWriter], dict[str, Array]]
) -> tuple[Array, dict[str, Array]]:
    """Return a cached float32 array that may exceed memory, with the small arrays that describe it.

    Parameters
    ----------
    key : tuple
        Must cover every input of `compute`.
    compute : callable
        Passes each block of values to its argument, and returns the small arrays. If the cache cannot be written, it
        is called again for a temporary file, and then for memory.

    Returns
    -------
    values : ndarray of shape (n_values,)
        The concatenated blocks, memory-mapped read-only where possible.
    arrays : dict of str to ndarray
        The result of `compute`.
    """
    get_size_limit()
    index_path = _get_entry_path(key)
    values_path = index_path.with_suffix(".f32")
    arrays = _read_entry(index_path)
    with suppress(*_CORRUPT_ENTRY_ERRORS):
        values = _map_values(values_path)
        if arrays is not None and arrays.pop("values_checksum") == zlib.crc32(values.data):
            _mark_used(values_path)
            return values, arrays

    with suppress(OSError):
        with _open_temporary_path(values_path) as temporary_path:
            arrays = _write_blocks(temporary_path, compute)
        values = _map_values(values_path)
        _write_entry(index_path, arrays | {"values_checksum": np.array(zlib.crc32(values.data))})
        return values, arrays

    with suppress(OSError), ScratchDirectory() as directory:
        arrays = _write_blocks(directory / "values", compute)
        return _map_values(directory / "values"), arrays  # The mapping outlives the deleted file.

    blocks = [np.empty(0, np.float32)]
    arrays = compute(lambda block: blocks.append(np.array(block, np.float32).ravel()))
    return np.concatenate(blocks), arrays


def _list_entries() -> list[tuple[Path, os.stat_result]]:
    """List the files of the cache, most recently used first."""
    entries = []
    for path in get_cache_directory().glob("*"):
        with suppress(OSError):
            if path.is_file():
                entries.append((path, path.stat()))
    return sorted(entries, key=lambda entry: entry[1].st_mtime_ns, reverse=True)


def get_cache_size() -> int:
    """Return the total size of the cache entries in bytes."""
    return sum(stat.st_size for _, stat in _list_entries())


def _evict_entries(keep_stem: str) -> None:
    """Delete the least recently used entries down to the size limit, except the one just written."""
    remaining_bytes = get_size_limit()
    for path, stat in _list_entries():
        remaining_bytes -= stat.st_size
        if remaining_bytes < 0 and path.stem != keep_stem:
            with suppress(OSError):
                path.unlink()


def delete_abandoned_files() -> None:
    """Delete the temporary cache files, uploads and unpacked archives of processes that were killed."""
    delete_abandoned_directories()
    delete_abandoned_directories(get_cache_directory())


def clear_cache() -> None:
    """Delete every cache entry, and the temporary files of processes that were killed."""
    delete_abandoned_files()
    for path, _ in _list_entries():
        with suppress(OSError):
            path.unlink()
