"""Embeddings in an npz file, from ``ecgcore embed`` or another tool, joined to the windows of a corpus."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, FloatArray, IntArray
from ecgcore.core.errors import InputError, check_choice, wrap_read_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.validation import to_feature_matrix
from ecgcore.datasets.fingerprints import FINGERPRINT_DTYPE, is_identifiable, is_same_signal
from ecgcore.datasets.preparation import InputSpec
from ecgcore.datasets.windows import Windows
from ecgcore.io.containers import load_npz
from ecgcore.io.stored_fields import check_array_version, get_array
from ecgcore.models.checkpoints import Scaling

_INPUT_ARRAY_NAMES = ("input_leads", "input_fs", "input_seconds")


def is_embeddings_file(path: Path) -> bool:
    """Return whether ``ecgcore embed`` wrote `path`."""
    return {"features", "record", "start_s", "format_version"} <= set(load_npz(path))


@dataclass(frozen=True, eq=False)
class StoredEmbeddings:
    """The content of an embeddings file.

    Attributes
    ----------
    features : ndarray of shape (n_rows, n_features)
    keys : DataFrame
        ``record``, and ``start_s`` and ``corpus`` if the file has them.
    fingerprints : ndarray of shape (n_rows,), optional
        The fingerprint of each row's recording.
    digest : str
    input_spec : InputSpec, optional
        The encoder's input, if the file records it.
    input_scaling : Scaling, default ``Scaling.NONE``
    training_corpus : str, optional
    """

    features: FloatArray
    keys: pd.DataFrame
    fingerprints: Array | None
    digest: str
    input_spec: InputSpec | None = None
    input_scaling: Scaling = Scaling.NONE
    training_corpus: str | None = None

    def select_features(self, windows: Windows, rows: IntArray) -> FloatArray:
        """Return the features of the windows at `rows`. The errors end up in a matrix, so they name no record."""
        corpus_name = windows.corpus.name
        keys = self.keys[self.keys["corpus"] == corpus_name] if "corpus" in self.keys else self.keys
        columns = [name for name in ("record", "start_s") if name in keys]
        stored_index = pd.MultiIndex.from_frame(keys[columns])
        queries = windows.rows.iloc[rows]
        indices = stored_index.get_indexer(pd.MultiIndex.from_frame(queries[columns]))
        if (indices < 0).all():  # `embed` names a directory's records by their relative paths.
            queries = queries.assign(record=queries["path"].str.removesuffix(".hea"))
            indices = stored_index.get_indexer(pd.MultiIndex.from_frame(queries[columns]))
        if absent_count := np.count_nonzero(indices < 0):
            raise InputError(f"The file has no embedding for {absent_count:,} window(s) of {corpus_name}.")
        indices = keys.index.to_numpy()[indices]
        if self.fingerprints is not None:
            expected = windows.fingerprints[windows.record_indices[rows]]
            if not is_same_signal(self.fingerprints[indices], expected)[is_identifiable(expected)].all():
                raise InputError(f"The embeddings have the record IDs of {corpus_name}, but come from other signals.")
        return np.asarray(self.features[indices])


def build_encoder_arrays(spec: InputSpec, scaling: str, training_corpus: str | None) -> dict[str, Array]:
    """Return the arrays with which a file records its encoder's input and training corpus."""
    values = dict(zip(_INPUT_ARRAY_NAMES, (spec.leads, spec.fs, spec.seconds), strict=True))
    values |= {"input_scaling": str(scaling), "training_corpus": training_corpus or ""}
    return {name: np.asarray(value) for name, value in values.items()}


def _parse_input_spec(arrays: dict[str, Array]) -> InputSpec | None:
    if arrays.keys().isdisjoint(_INPUT_ARRAY_NAMES):
        return None
    if not arrays.keys() >= set(_INPUT_ARRAY_NAMES):
        raise InputError(f"it must have all or none of the arrays {', '.join(map(repr, _INPUT_ARRAY_NAMES))}.")
    leads = get_array(arrays, "input_leads", "US", (None,)).astype(str).tolist()
    if not leads or len(set(leads)) < len(leads):
        raise InputError(f"the array 'input_leads' must name one or more distinct leads; got {leads}.")
    fs = get_array(arrays, "input_fs", "fiu", ()).item()
    seconds = get_array(arrays, "input_seconds", "fiu", ()).item()
    return InputSpec(fs, seconds, tuple(leads))


def _parse_optional_text(arrays: dict[str, Array], name: str) -> str | None:
    return str(get_array(arrays, name, "US", ()).astype(str)) if name in arrays else None


def read_embeddings(path: Path) -> StoredEmbeddings:
    """Read and validate an npz file with ``features`` and ``record``."""
    with wrap_read_errors(path.name):
        arrays = load_npz(path)
        check_array_version(arrays)
        if not {"features", "record"} <= set(arrays):
            raise InputError("it needs the arrays 'features' and 'record', as `ecgcore embed` writes them.")
        features = to_feature_matrix(arrays["features"])
        shape = (len(features),)
        keys = pd.DataFrame({"record": get_array(arrays, "record", "USiu", shape).astype(str)})
        if "start_s" in arrays:
            keys["start_s"] = get_array(arrays, "start_s", "fiu", shape).astype(float)
        if "corpus" in arrays:
            keys["corpus"] = get_array(arrays, "corpus", "US", shape if arrays["corpus"].ndim else ()).astype(str)
        if (is_duplicate := keys.duplicated()).any():
            raise InputError(f"row {is_duplicate.argmax()} repeats the {' and '.join(keys.columns)} of an earlier row.")
        fingerprints = get_array(arrays, "fingerprint", "V", shape) if "fingerprint" in arrays else None
        if fingerprints is not None and fingerprints.dtype != FINGERPRINT_DTYPE:
            raise InputError("the array 'fingerprint' was not written by `ecgcore embed`.")
        scaling = _parse_optional_text(arrays, "input_scaling") or Scaling.NONE
        check_choice("the array 'input_scaling'", scaling, Scaling)
        training_corpus = _parse_optional_text(arrays, "training_corpus")
        return StoredEmbeddings(
            features,
            keys,
            fingerprints,
            compute_digest(path),
            _parse_input_spec(arrays),
            Scaling(scaling),
            training_corpus,
        )
