"""Reading a saved transfer matrix."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision, DecisionSource
from ecgcore.core.errors import InputError, check_choice, wrap_read_errors
from ecgcore.core.storage import PathLike, read_json
from ecgcore.io.containers import load_npz
from ecgcore.io.omissions import Omission
from ecgcore.io.stored_fields import get_array, get_field
from ecgcore.transfer.cells import Cell, CorpusRelation, Embedding, infer_corpus_relation
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.matrix_files import PUBLIC_TARGETS_KEY, compute_embeddings_digest
from ecgcore.transfer.probe import PROBE_METRICS, ProbeResult, get_task_metrics
from ecgcore.transfer.regression import REGRESSION_METRICS

_NUMBER = int | float | None
_DIGEST_KEY = "embeddings_digest"
# The dtype kinds of each array of an embedding, and its shape after the first axis.
_EMBEDDING_LAYOUT: dict[str, tuple[str, tuple[int | None, ...]]] = {
    "subject": ("U", ()),
    "start_s": ("f", ()),
    "record": ("U", ()),
    "features": ("fiu", (None,)),
    "tsne": ("f", (2,)),
    "pca": ("f", (2,)),
}


def _to_float(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _parse_numbers(content: object, name: str) -> dict[str, float]:
    return {key: _to_float(value) for key, value in get_field(content, name, dict, _NUMBER).items()}


def _parse_number_lists(content: object, name: str, length: int | None) -> dict[str, list[float]]:
    lists = get_field(content, name, dict | None) or {}
    values = {key: list(map(_to_float, get_field(lists, key, list, _NUMBER))) for key in lists}
    if not all(numbers and length in (None, len(numbers)) for numbers in values.values()):
        raise InputError(f"the field {name!r} has a list of the wrong length.")
    return values


def _parse_omission(content: object) -> Omission:
    return Omission(get_field(content, "text", str), get_field(content, "prevents_pass", bool))


def _parse_cell(content: dict[str, Any]) -> Cell:
    metrics = _parse_numbers(content, "metrics")
    per_class = get_field(content, "per_class", dict | None) or {}
    task = get_field(content, "task", str)
    result = ProbeResult(
        {name: metrics.get(name, math.nan) for name in get_task_metrics(task)},
        task,
        get_field(content, "n_train", int),
        get_field(content, "n_test", int),
        get_field(content, "note", str | None),
        {name: _parse_numbers(per_class, name) for name in per_class},
    )
    if result.note:  # Format version 1 listed the records that have no embedding.
        result = replace(
            result, note=re.sub(r"(no embedding for [\d,]+ window\(s\) of [^:]+): .*", r"\1.", result.note)
        )
    cell = Cell(
        result,
        _parse_number_lists(content, "intervals", 2),
        _parse_number_lists(content, "floor", None),
        _parse_number_lists(content, "lift", 3),
        n_train_subjects=get_field(content, "n_train_subjects", int | None),
        n_test_subjects=get_field(content, "n_test_subjects", int | None),
        omissions=tuple(map(_parse_omission, get_field(content, "omissions", list | None, dict) or ())),
    )
    if not cell.lift.keys() <= cell.floor.keys():
        raise InputError("a cell has a 'lift' without its 'floor'.")
    return cell


def _parse_cell_with_curve(content: dict[str, Any]) -> Cell:
    points = get_field(content, "curve", list | None, dict) or []
    curve = {get_field(point, "fraction", int | float): _parse_cell(point) for point in points}
    if not all(0 < fraction < 1 for fraction in curve):
        raise InputError("the 'fraction' of a point of a 'curve' must be above 0 and below 1.")
    return replace(_parse_cell(content), curve=curve)


def _parse_cells(contents: Iterable[dict[str, Any]]) -> dict[tuple[str, str], Cell]:
    by_key = {(get_field(cell, "source", str), get_field(cell, "target", str)): cell for cell in contents}
    targets = {target for _, target in by_key}
    cells = {}
    for key, content in by_key.items():
        relation = get_field(content, "corpus_relation", str | None) or infer_corpus_relation(*key, targets)
        check_choice("The 'corpus_relation' of a cell", relation, CorpusRelation)
        cells[key] = replace(_parse_cell_with_curve(content), corpus_relation=CorpusRelation(relation))
    return cells


def _parse_decision(content: object) -> Decision:
    source = get_field(content, "source", str)
    check_choice("The source of a decision", source, DecisionSource)
    return Decision(get_field(content, "name", str), get_field(content, "value", str), DecisionSource(source))


def _redact_version_1_note(note: str, targets: list[str]) -> str:
    """Keep the count of a note on a target, such as ``clinic: 2 recording(s) have no row``, and drop the names."""
    target, _, text = note.partition(": ")
    if target not in targets:
        return note
    summary = re.match(r"[\d,]+ (labelled records|\w+\(s\)) [^:]*", text)
    return f"{target}: {summary[0].removesuffix('.') if summary else 'A file is skipped'}."


def _parse_matrix(content: dict[str, Any]) -> TransferMatrix:
    if "cells" not in content:
        raise InputError("it is not a transfer matrix.")
    cells = _parse_cells(get_field(content, "cells", dict, dict).values())
    class_names = get_field(content, "class_names", dict | None) or {}
    protocol = get_field(content, "protocol", dict)
    get_field(protocol, "floor_rows", dict | None, str)
    get_field(protocol, "encoder_digests", dict | None, str | None)
    get_field(protocol, PUBLIC_TARGETS_KEY, list | None, str)
    get_field(protocol, "leads", list | None, str)
    get_field(protocol, "outcome", str | None)
    matrix = TransferMatrix(
        cells=cells,
        class_names={target: tuple(get_field(class_names, target, list | None, str) or ()) for target in class_names},
        protocol={name: value for name, value in protocol.items() if value is not None},
        model_name=get_field(content, "model_name", str | None) or "",
        metric=get_field(content, "metric", str),
        notes=get_field(content, "notes", list | None, str) or [],
        decisions=tuple(map(_parse_decision, get_field(content, "decisions", list | None) or ())),
    )
    check_choice("metric", matrix.metric, PROBE_METRICS + REGRESSION_METRICS)
    points = [point for cell in cells.values() for point in (cell, *cell.curve.values())]
    if any(tuple(point.result.metrics) != matrix.metrics for point in points):
        raise InputError(f"the 'task' of a cell does not match the metric {matrix.metric!r}.")
    if any(cell.curve and [*sorted(cell.curve), 1] != matrix.label_fractions for cell in cells.values()):
        raise InputError("the curves of its cells have different fractions.")
    if not cells or len(cells) != len(matrix.sources) * len(matrix.targets):
        raise InputError("it lacks the cell of a source and a target.")
    if _DIGEST_KEY in content:
        return matrix
    return replace(matrix, redactions={note: _redact_version_1_note(note, matrix.targets) for note in matrix.notes})


def _parse_embedding(arrays: dict[str, Array], class_count: int) -> Embedding:
    is_multilabel = np.ndim(arrays.get("labels", 0)) == 2
    labels = get_array(arrays, "labels", "iub", (None, class_count) if is_multilabel else (None,))
    if not labels.size or not np.isin(labels, range(2 if is_multilabel else class_count)).all():
        raise InputError("the array 'labels' does not match the classes of the matrix.")
    required_names = ("subject", "start_s", *(("tsne", "pca") if "tsne" in arrays else ("features",)))
    values = {
        name: get_array(arrays, name, kinds, (len(labels), *shape))
        for name, (kinds, shape) in _EMBEDDING_LAYOUT.items()
        if name in arrays or name in required_names
    }
    return Embedding(labels, **values)


def _parse_embeddings(arrays: dict[str, Array], matrix: TransferMatrix) -> dict[tuple[str, str], Embedding]:
    embeddings = {}
    for index, (source, target) in enumerate(matrix.cells):
        prefix = f"{index}/"
        if cell_arrays := {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}:
            embeddings[source, target] = _parse_embedding(cell_arrays, len(matrix.class_names.get(target, ())))
    return embeddings


def read_transfer_matrix(path: PathLike) -> TransferMatrix:
    """Read a matrix that ecgcore or deepecgkit saved, with the embeddings in the npz file beside it.

    Parameters
    ----------
    path : path-like
        The ``.json`` file.

    Returns
    -------
    matrix : TransferMatrix
        An npz file that was saved with another matrix is skipped, with a note.

    Raises
    ------
    InputError
        If either file is invalid.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> matrix = read_transfer_matrix(ASSETS / "matrices" / "kanres.json")
    >>> matrix.model_name, matrix.metric
    ('kanres', 'auroc_macro')
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".json":
        raise InputError(f"{path.name} is not the whole matrix; open the .json that was written with it.")
    content = read_json(path)
    with wrap_read_errors(path.name):
        matrix = _parse_matrix(content)
    embeddings_path = path.with_suffix(".npz")
    if not embeddings_path.is_file():
        return matrix
    with wrap_read_errors(embeddings_path.name):
        arrays = load_npz(embeddings_path)
        if _DIGEST_KEY in content and content[_DIGEST_KEY] != compute_embeddings_digest(arrays):
            return replace(
                matrix, notes=[*matrix.notes, f"Skipped {embeddings_path.name}: it belongs to another matrix."]
            )
        return replace(matrix, embeddings=_parse_embeddings(arrays, matrix))
