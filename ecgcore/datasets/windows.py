"""A corpus cut into equal windows, prepared once and memory-mapped."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.cache import BlockWriter, CacheKey, get_or_compute_mapped_array
from ecgcore.core.errors import InputError, MissingOptionError, format_item_list
from ecgcore.core.hashing import compute_digest, compute_stat_digest
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.datasets.annotations import NO_RHYTHM, read_window_rhythms
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.fingerprints import FINGERPRINT_DTYPE, compute_fingerprint
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.loading import compute_corpus_digest
from ecgcore.datasets.preparation import DEFAULT_SECONDS, SINGLE_LEAD, InputSpec, SignalPreparer, check_millivolts
from ecgcore.datasets.splits import DEFAULT_TEST_FRACTION, DEFAULT_VAL_FRACTION, assign_splits


@dataclass(frozen=True, eq=False)
class Windows:
    """The usable windows of a corpus.

    Attributes
    ----------
    corpus : Corpus
        The records that have at least one window.
    spec : InputSpec
    signals : ndarray of shape (n_windows, n_leads, n_samples)
    labels : ndarray of shape (n_windows,) or (n_windows, n_classes)
    classes : tuple of str
    record_indices : ndarray of shape (n_windows,)
        Each window's row in ``corpus.records``.
    rows : DataFrame
        Those rows, with ``start_s``.
    fingerprints : ndarray of shape (n_records,)
    is_upsampled : bool
        Whether any record has a lower rate than ``spec.fs``.
    unitless_count : int
        The number of records that are not in mV.
    log : InputLog
        The decisions and notes of the corpus, its readers and the preparation.
    key : str
        A digest of `signals` and `spec`.
    source_key : str
        A digest that also changes with the leads and samples that `signals` omits.
    """

    corpus: Corpus
    spec: InputSpec
    signals: Array
    labels: Array
    classes: tuple[str, ...]
    record_indices: Array
    rows: pd.DataFrame
    fingerprints: Array
    is_upsampled: bool
    unitless_count: int
    log: InputLog
    key: str
    source_key: str

    @property
    def subjects(self) -> Array:
        """Each window's subject ID."""
        return np.asarray(self.rows["subject"], str)

    def check_millivolts(self) -> None:
        """Raise `MissingOptionError` unless the windows suit a model that reads mV."""
        check_millivolts(self.corpus.name, self.unitless_count, self.fingerprints["amplitude"], self.log)

    def split(
        self, *, val_fraction: float = DEFAULT_VAL_FRACTION, test_fraction: float = DEFAULT_TEST_FRACTION, seed: int = 0
    ) -> Array:
        """Assign a `SplitName` to each window, by subject. PTB-XL keeps its official folds."""
        return assign_splits(self.rows, self.labels, val_fraction=val_fraction, test_fraction=test_fraction, seed=seed)

    def select_record_values(self, window_values: Array) -> Array:
        """Return the value of each record's first window."""
        return np.asarray(window_values[np.unique(self.record_indices, return_index=True)[1]])

    def binarize_labels(self, positive_class: str) -> Windows:
        """Return the windows labeled as `positive_class` against the rest."""
        indices = [index for index, name in enumerate(self.classes) if name.casefold() == positive_class.casefold()]
        if not indices:
            raise InputError(
                f"{self.corpus.name} has no class {positive_class!r}; it has {format_item_list(self.classes, 12)}."
            )
        is_positive = self.labels[:, indices[0]] if self.labels.ndim == 2 else self.labels == indices[0]
        return replace(self, classes=(f"Not {positive_class}", positive_class), labels=is_positive.astype(int))


def _build_cache_key(corpus: Corpus, spec: InputSpec) -> CacheKey:
    if "row" in corpus.records:
        file_digest = compute_stat_digest(
            [path for source, _ in corpus.group_by_file() for path in source.list_files()]
        )
    else:
        # A PhysioNet layout: this covers the annotations, and is faster than parsing each header for its files.
        file_digest = compute_corpus_digest(corpus.directory)
    records = corpus.records.filter(["record", "path", "row"]).to_numpy().tolist()
    return "windows", file_digest, records, corpus.labels is None, corpus.read_options, spec


def _prepare_record(
    corpus: Corpus, index: int, recording: Recording, preparer: SignalPreparer
) -> tuple[Array, Array, Array]:
    """Return a record's windows, a mask of the complete ones, and their annotated rhythms (0 without annotations)."""
    windows, is_complete = preparer.prepare(recording)
    if corpus.labels is not None:
        return windows, is_complete, np.zeros(len(windows), int)
    header = corpus.directory / corpus.records["path"].iat[index]
    return windows, is_complete, read_window_rhythms(header, recording.fs, preparer.spec.seconds, len(windows))


def _write_windows(corpus: Corpus, spec: InputSpec, write_block: BlockWriter, progress: Progress) -> dict[str, Array]:
    preparer = SignalPreparer(spec)
    digest = hashlib.sha256(repr(spec).encode())
    fingerprints = np.zeros(len(corpus.records), FINGERPRINT_DTYPE)
    entries = []
    min_fs = math.inf
    unlabeled_count = 0
    for index, recording in corpus.iter_recordings():
        progress(index / len(corpus.records), f"Preparing {corpus.name}")
        try:
            if isinstance(recording, InputError):
                raise recording
            windows, is_complete, rhythms = _prepare_record(corpus, index, recording, preparer)
        except MissingOptionError:
            raise
        except InputError as error:
            preparer.problems.append(str(error))
            continue
        usable_indices = np.flatnonzero(is_complete & (rhythms != NO_RHYTHM))
        block = np.ascontiguousarray(windows[usable_indices])
        write_block(block)
        digest.update(block.data)
        fingerprints[index] = compute_fingerprint(recording)
        entries += [(index, window_index, rhythms[window_index]) for window_index in usable_indices]
        min_fs = min(min_fs, recording.fs)
        unlabeled_count += int(np.count_nonzero(rhythms == NO_RHYTHM))
    log = preparer.build_log()
    if unlabeled_count:
        log.add_skipped(f"{unlabeled_count:,} window(s)", f"most of each is none of {', '.join(corpus.classes)}")
    if not entries:
        raise InputError(f"{corpus.name} has no usable window. {' '.join(preparer.problems[:1] or log.notes)}")
    return {
        "entries": np.array(entries),
        "fingerprints": fingerprints,
        "log": np.array(log.to_json()),
        "min_fs": np.array(min_fs),
        "unitless_count": np.array(preparer.unitless_count),
        "digest": np.array(digest.hexdigest()),
    }


def prepare_windows(
    corpus: Corpus,
    *,
    fs: float,
    seconds: float = DEFAULT_SECONDS,
    leads: Sequence[str] = SINGLE_LEAD,
    progress: Progress = ignore_progress,
) -> Windows:
    """Cut every record of `corpus` into consecutive windows, or load them from the cache.

    Raises
    ------
    InputError
        If no window is usable. It is a `MissingOptionError` if any record needs an option.
    """
    spec = InputSpec(fs, seconds, tuple(leads))
    cache_key = _build_cache_key(corpus, spec)
    values, arrays = get_or_compute_mapped_array(
        cache_key, lambda write_block: _write_windows(corpus, spec, write_block, progress)
    )
    source_indices, window_indices, rhythms = arrays["entries"].T
    used_indices, record_indices = np.unique(source_indices, return_inverse=True)
    log = InputLog()
    log.merge(corpus.log)
    log.merge(InputLog.from_json(str(arrays["log"])))
    if not corpus.is_public:
        log.redact_ids([*corpus.records["record"], *corpus.records["subject"]])
    return Windows(
        corpus=corpus.exclude_records(~np.isin(np.arange(len(corpus.records)), used_indices), "no usable window"),
        spec=spec,
        signals=values.reshape(-1, len(spec.leads), spec.sample_count),
        labels=rhythms if corpus.labels is None else corpus.labels[source_indices],
        classes=corpus.classes,
        record_indices=record_indices,
        rows=corpus.records.iloc[source_indices].reset_index(drop=True).assign(start_s=window_indices * spec.seconds),
        fingerprints=arrays["fingerprints"][used_indices],
        is_upsampled=bool(arrays["min_fs"] < spec.fs),
        unitless_count=int(arrays["unitless_count"]),
        log=log,
        key=str(arrays["digest"]),
        source_key=compute_digest(*cache_key),
    )
