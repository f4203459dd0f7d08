"""The logits of a classifier on perturbed cases, computed and cached chunk by chunk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ecgcore.core.array_types import Array, FloatArray
from ecgcore.core.cache import open_cached_arrays
from ecgcore.core.errors import InputError
from ecgcore.core.progress import Progress, create_stage_progress
from ecgcore.core.recording import Recording
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.cases import Cases
from ecgcore.signal.perturbation_kinds import Perturbation
from ecgcore.signal.perturbations import BatchPerturber, create_perturber

CHUNK_SIZE = 256
"""The number of cases in a cache entry. A killed process loses at most one chunk."""
MODEL_FAILURE_PREFIX = "The model failed: "
"""Starts the reason where the perturbation applies, but the model gives no valid output."""
# 32 ECGs of 12 leads and 10 s at 500 Hz. The noise filters need about ten times the batch's 8 MB.
_MAX_BATCH_SAMPLES = 1_920_000


@dataclass(frozen=True, eq=False)
class PerturbedLogits:
    """Logits of shape (n_cases, n_outputs), with NaN in the rows that the perturbation cannot apply to, and why."""

    logits: FloatArray
    reason: str


def iter_batches(recordings: Iterable[Recording]) -> Iterator[list[Recording]]:
    """Group `recordings`, in order, into lists with a bounded number of samples."""
    batch: list[Recording] = []
    sample_count = 0
    for recording in recordings:
        batch.append(recording)
        sample_count += recording.signal.size
        if sample_count >= _MAX_BATCH_SAMPLES:
            yield batch
            batch = []
            sample_count = 0
    if batch:
        yield batch


def _create_group_perturbers(batch: Sequence[Recording], seed: int) -> list[tuple[list[int], BatchPerturber]]:
    """Return the indices and the perturber of each group of recordings with the same length, rate and leads."""
    groups: dict[object, list[int]] = {}
    for index, recording in enumerate(batch):
        groups.setdefault((recording.signal.shape, recording.fs, tuple(recording.lead_names)), []).append(index)
    return [(indices, create_perturber([batch[index] for index in indices], seed)) for indices in groups.values()]


def _predict_batch(
    classifier: LoadedClassifier,
    batch: Sequence[Recording],
    perturbers: Sequence[tuple[list[int], BatchPerturber]],
    perturbation: Perturbation,
) -> PerturbedLogits:
    perturbed = {}
    reason = ""
    for indices, perturber in perturbers:
        try:
            signals = perturber.apply(perturbation)
        except InputError as error:
            reason = str(error)
            continue
        for index, signal in zip(indices, signals, strict=True):
            # An error message can quote the name, and a report must not contain IDs.
            perturbed[index] = replace(batch[index], signal=signal, name="An ECG")
    logits = np.full((len(batch), len(classifier.classes)), np.nan)
    if perturbed:
        try:
            logits[list(perturbed)] = classifier.predict_recordings(list(perturbed.values()))
        except InputError as error:
            return PerturbedLogits(logits, f"{MODEL_FAILURE_PREFIX}{error}")
    return PerturbedLogits(logits, reason)


def _concatenate_logits(parts: Sequence[PerturbedLogits]) -> PerturbedLogits:
    reasons = [part.reason for part in parts if part.reason]
    reason = max(reasons, key=lambda text: text.startswith(MODEL_FAILURE_PREFIX), default="")
    return PerturbedLogits(np.concatenate([part.logits for part in parts]), reason)


def _fill_chunk(
    arrays: dict[str, Array],
    classifier: LoadedClassifier,
    chunk: Cases,
    pending: Sequence[Perturbation],
    seed: int,
    progress: Progress,
) -> None:
    """Read `chunk` once, and add the logits and the reason of each `pending` perturbation to `arrays`."""
    parts: dict[Perturbation, list[PerturbedLogits]] = {perturbation: [] for perturbation in pending}
    done_count = 0
    for batch in iter_batches(chunk.iter_recordings()):
        perturbers = _create_group_perturbers(batch, seed)
        for index, perturbation in enumerate(pending):
            progress((done_count + len(batch) * index / len(pending)) / len(chunk.rows), "Predicting perturbed ECGs")
            parts[perturbation].append(_predict_batch(classifier, batch, perturbers, perturbation))
        done_count += len(batch)
    for perturbation in pending:
        result = _concatenate_logits(parts[perturbation])
        if result.reason:
            arrays[f"reason {perturbation!r}"] = np.array(result.reason)
        arrays[repr(perturbation)] = result.logits


def predict_perturbed_logits(
    classifier: LoadedClassifier, cases: Cases, perturbations: Sequence[Perturbation], seed: int, progress: Progress
) -> dict[Perturbation, PerturbedLogits]:
    """Predict `cases` under each of `perturbations`. A chunk is read only if it lacks one of them in the cache."""
    parts: dict[Perturbation, list[PerturbedLogits]] = {perturbation: [] for perturbation in perturbations}
    starts = range(0, len(cases.rows), CHUNK_SIZE)
    for chunk_index, start in enumerate(starts):
        stop = min(start + CHUNK_SIZE, len(cases.rows))
        key = ("perturbed logits", classifier.content_key, cases.key, seed, start, stop)
        with open_cached_arrays(key if classifier.content_key else None) as arrays:
            if pending := [perturbation for perturbation in perturbations if repr(perturbation) not in arrays]:
                chunk_progress = create_stage_progress(progress, chunk_index, len(starts))
                _fill_chunk(arrays, classifier, cases.take(np.arange(start, stop)), pending, seed, chunk_progress)
        for perturbation in perturbations:
            reason = str(arrays.get(f"reason {perturbation!r}", ""))
            parts[perturbation].append(PerturbedLogits(arrays[repr(perturbation)], reason))
    return {perturbation: _concatenate_logits(parts.pop(perturbation)) for perturbation in perturbations}
