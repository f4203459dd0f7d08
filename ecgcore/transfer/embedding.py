"""An encoder's features for every window of a corpus or of any set of files."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.core.array_types import Array
from ecgcore.core.cache import get_or_compute_array
from ecgcore.core.decisions import DecisionSource
from ecgcore.core.errors import InputError
from ecgcore.core.file_results import open_file_result
from ecgcore.core.hashing import compute_stat_digest
from ecgcore.core.parallel import map_chunks
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.storage import FORMAT_VERSION, PathLike, write_arrays
from ecgcore.datasets.chunks import Chunk, read_chunk, split_into_chunks
from ecgcore.datasets.fingerprints import compute_fingerprint
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.loading import open_corpus, parse_corpus_options
from ecgcore.datasets.preparation import InputSpec, SignalPreparer, check_millivolts
from ecgcore.datasets.registry import CORPORA
from ecgcore.io.labels import LabelOptions
from ecgcore.io.recordings import RecordingSource, extract_if_zip, find_sources
from ecgcore.models.checkpoints import find_checkpoint
from ecgcore.models.devices import get_max_gpu_workers
from ecgcore.models.extractors import FeatureExtractor
from ecgcore.transfer.stored_embeddings import build_encoder_arrays, is_embeddings_file


@lru_cache(maxsize=4)
def _load_encoder(path: Path, stat_digest: str) -> FeatureExtractor:
    return FeatureExtractor.from_checkpoint(path)


def open_encoder(checkpoint: PathLike) -> FeatureExtractor:
    """Load an encoder once per process, and again if its file changes."""
    path = find_checkpoint(checkpoint).absolute()
    # An ONNX model may keep its weights in other files of its directory.
    paths = sorted(filter(Path.is_file, path.parent.glob("[!.]*"))) if path.suffix.lower() == ".onnx" else [path]
    return _load_encoder(path, compute_stat_digest(paths))


def _embed_chunk(checkpoint: Path, spec: InputSpec, chunk: Chunk) -> tuple[dict[str, Array], SignalPreparer]:
    encoder = open_encoder(checkpoint)
    recordings = read_chunk(chunk)
    preparer = SignalPreparer(spec, problems=recordings.problems)
    blocks = []
    entries = []
    for recording in recordings:
        try:
            windows, is_complete = preparer.prepare(recording)
        except InputError as error:
            preparer.problems.append(str(error))
            continue
        blocks.append(windows[is_complete])
        fingerprint = compute_fingerprint(recording)
        entries += [(recording.name, index * spec.seconds, fingerprint) for index in np.flatnonzero(is_complete)]
    if not entries:
        return {}, preparer
    signals = np.concatenate(blocks)
    features = get_or_compute_array(("embed", encoder.content_key, signals), lambda: encoder(signals))
    columns = map(np.array, zip(*entries, strict=True))
    return {"features": features, **dict(zip(("record", "start_s", "fingerprint"), columns, strict=True))}, preparer


def _find_embedding_sources(
    path: PathLike, fs: float, labels: PathLike | None, options: dict[str, Any], log: InputLog
) -> Sequence[RecordingSource]:
    """Return the labeled records if `path` is given as a corpus, and otherwise all its recordings."""
    read_options, label_options = parse_corpus_options(options)
    if str(path) in CORPORA or labels or label_options != LabelOptions():
        corpus = open_corpus(path, labels=labels, prefer_fs=fs, **options)
        log.merge(corpus.log)
        return corpus.list_sources()
    sources = find_sources(Path(path), read_options)
    log.extend(notes=sources.notes)
    return sources


def compute_embeddings(
    checkpoint: PathLike,
    source: PathLike,
    *,
    labels: PathLike | None = None,
    sampling_rate: float | None = None,
    progress: Progress = ignore_progress,
    scheduler: str | None = None,
    **options: Any,
) -> tuple[dict[str, Array], InputLog]:
    """Compute an encoder's features for each window, at the encoder's own rate, leads and window length.

    Parameters
    ----------
    checkpoint : path-like
        A checkpoint, a run directory or an ONNX file.
    source : path-like
        A public corpus's name, a file, a directory or a zip archive.
    labels : path-like, optional
        A label table. With it, or with a label table option, only the labeled records are embedded.
    sampling_rate : float, optional
        The rate that the encoder was trained at, if it records none.
    progress : callable, optional
        Called with the completed fraction and a description.
    scheduler : str, optional
        Address of a Dask scheduler.
    **options
        The options of `open_corpus`.

    Returns
    -------
    arrays : dict of str to ndarray
        ``features``, ``record``, ``start_s`` and ``fingerprint``, with a row for each window, and the arrays of
        `build_encoder_arrays`.
    log : InputLog
    """
    encoder = open_encoder(checkpoint)
    spec = encoder.build_input_spec(encoder.resolve_sampling_rate(sampling_rate, "sampling_rate"))
    log = InputLog()
    preparer = SignalPreparer(spec)
    chunk_arrays = []
    with extract_if_zip(source) as path:
        sources = _find_embedding_sources(source if str(source) in CORPORA else path, spec.fs, labels, options, log)
        embed_chunk = partial(_embed_chunk, find_checkpoint(checkpoint).absolute(), spec)
        chunks = split_into_chunks(sources)
        for arrays, chunk_preparer in map_chunks(
            embed_chunk, chunks, "Embedding", progress, scheduler, get_max_gpu_workers()
        ):
            preparer.merge(chunk_preparer)
            if arrays:
                chunk_arrays.append(arrays)
    log.merge(preparer.build_log())
    if not chunk_arrays:
        raise InputError(" ".join(preparer.problems[:3]) or "Every window has missing samples.")
    log.add_decision("model input", spec, DecisionSource.FILE if encoder.fs else DecisionSource.OPTION)
    arrays = {name: np.concatenate([chunk[name] for chunk in chunk_arrays]) for name in chunk_arrays[0]}
    if encoder.needs_millivolts:
        _, first_windows = np.unique(arrays["record"], return_index=True)
        amplitudes = arrays["fingerprint"]["amplitude"][first_windows]
        check_millivolts(Path(source).name, preparer.unitless_count, amplitudes, log)
    return arrays | build_encoder_arrays(spec, encoder.scaling, encoder.corpus), log


def write_embeddings(
    checkpoint: PathLike, source: PathLike, path: Path, *, overwrite: bool = False, **options: Any
) -> tuple[dict[str, Array], InputLog]:
    """Write the result of `compute_embeddings` to the npz file `path`, and return it."""
    if path.suffix.lower() != ".npz":
        raise InputError(f"Embeddings are an npz file, so the output path (-o) must end in .npz; got {path.name}.")
    with open_file_result(
        path,
        overwrite=overwrite,
        inputs=[checkpoint, source, options.get("labels")],
        is_earlier_result=is_embeddings_file,
    ) as result:
        arrays, log = compute_embeddings(checkpoint, source, **options)
        write_arrays(result.directory / path.name, arrays | {"format_version": FORMAT_VERSION}, compress=False)
    return arrays, log
