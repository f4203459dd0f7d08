"""Opening, naming and labeling the sets of an evaluation."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from ecgcore.core.array_types import ArrayLike
from ecgcore.core.decisions import merge_decisions
from ecgcore.core.errors import InputError
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.sampled_sets import (
    SamplingRequest,
    open_array_set,
    sample_foreign_set,
    sample_generator_set,
)
from ecgcore.generation.base import Generator
from ecgcore.generation.foreign_samplers import Sampler, is_foreign_sampler
from ecgcore.generation.sample_sets import open_recording_set
from ecgcore.io.label_join import NoMatchingIdError, join_by_id
from ecgcore.io.labels import LabelTable
from ecgcore.io.raw_signals import RawSignals
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import extract_if_zip

_DEFAULT_SET_NAME = "generated"

type SetLike = RecordingSet | PathLike | ArrayLike | Sequence[Recording]
type GeneratedLike = SetLike | Sampler | Generator
type GeneratedSets = GeneratedLike | Sequence[GeneratedLike] | Mapping[str, GeneratedLike]


def _is_single_ecg(item: object) -> bool:
    shape: Sequence[int] = getattr(item, "shape", ())
    return isinstance(item, Recording) or len(shape) == 1 or (len(shape) == 2 and shape[0] <= len(STANDARD_LEADS))


def open_input_set(source: SetLike, name: str, split: str, options: ReadOptions, stack: ExitStack) -> RecordingSet:
    """Open `source`, or its `split` if it names a corpus. `stack` deletes the files extracted from a zip archive.

    `name` is for a set in memory that has none.
    """
    if isinstance(source, RecordingSet):
        return source
    if isinstance(source, str | os.PathLike):
        return open_recording_set(stack.enter_context(extract_if_zip(os.fspath(source))), options, split=split)
    if isinstance(source, Sequence) and source and all(isinstance(item, Recording) for item in source):
        recordings = cast("Sequence[Recording]", source)
        if len({recording.name for recording in recordings}) < len(recordings):
            recordings = [replace(recording, name=f"{name}:{row}") for row, recording in enumerate(recordings)]
        return RecordingSet(name, recordings)
    return open_array_set(name, RawSignals(source), options)


def _open_generated_set(
    source: GeneratedLike, name: str, request: SamplingRequest, options: ReadOptions, stack: ExitStack
) -> RecordingSet:
    if hasattr(source, "generate") and hasattr(source, "vocabulary"):
        return sample_generator_set(name, cast("Generator", source), request)
    if is_foreign_sampler(source):
        return sample_foreign_set(name, source, request, options)
    return open_input_set(source, name, "test", options, stack)


def open_generated_sets(
    generated: GeneratedSets, request: SamplingRequest, options: ReadOptions, stack: ExitStack
) -> list[RecordingSet]:
    """Open or sample one set, a sequence of sets or a mapping of names to sets, and give each a distinct name."""
    if isinstance(generated, Mapping | list | tuple) and len(generated) == 0:
        raise InputError("generated must contain at least one set.")
    if isinstance(generated, Mapping):
        return [
            replace(_open_generated_set(source, str(name), request, options, stack), name=str(name))
            for name, source in generated.items()
        ]
    is_collection = isinstance(generated, list | tuple) and not all(map(_is_single_ecg, generated))
    sources = cast("Sequence[GeneratedLike]", generated if is_collection else [generated])
    sets = [_open_generated_set(source, _DEFAULT_SET_NAME, request, options, stack) for source in sources]
    return _make_names_unique(sets, sources)


def _make_names_unique(sets: Sequence[RecordingSet], sources: Sequence[GeneratedLike]) -> list[RecordingSet]:
    """Prefix duplicate set names with the parent directory of their source, and number those that still collide."""
    names = [ecgs.name for ecgs in sets]
    qualified_names = [
        f"{Path(source).absolute().parent.name}/{name}"
        if names.count(name) > 1 and isinstance(source, str | os.PathLike)
        else name
        for name, source in zip(names, sources, strict=True)
    ]
    unique_names = [
        name if qualified_names.count(name) == 1 else f"{name} #{number}"
        for number, name in enumerate(qualified_names, 1)
    ]
    return [
        ecgs if ecgs.name == name else replace(ecgs, name=name) for ecgs, name in zip(sets, unique_names, strict=True)
    ]


def assign_labels(ecgs: RecordingSet, table: LabelTable | None, log: InputLog) -> RecordingSet:
    """Return `ecgs` with `table` as its labels, if it has no labels and the table's IDs match any of its ECGs."""
    if table is None:
        return ecgs
    if ecgs.table is not None and np.any(ecgs.table.rows.get("labelled", True)):
        log.add_note(f"{ecgs.name} states its own labels, so the label table is not applied to it.")
        return ecgs
    try:
        join_by_id(list(ecgs.entries), table)
    except NoMatchingIdError:
        log.add_note(f"The label table names no ECG of {ecgs.name}.")
        return ecgs
    return replace(ecgs, table=table)


def log_input_set(ecgs: RecordingSet, log: InputLog) -> None:
    """Record how a set and its labels were read, under the set's name."""
    log.add_private_note(f"{ecgs.name} has files or records that are not used", ecgs.notes, len(ecgs.notes))
    decisions = list(merge_decisions(decision for recording in ecgs.head for decision in recording.decisions))
    notes = [note for recording in ecgs.head for note in recording.notes]
    if ecgs.table is not None and ecgs.table.id_columns is not None:
        join = join_by_id(list(ecgs.entries), ecgs.table)
        decisions += join.decisions
        notes += join.notes
    elif ecgs.table is not None:
        decisions += ecgs.table.decisions
        notes += ecgs.table.notes
    log.extend(
        [replace(decision, name=f"{ecgs.name}, {decision.name}") for decision in decisions],
        [f"{ecgs.name}: {note}" for note in notes],
    )
    log.redact_ids(ecgs.entries)
