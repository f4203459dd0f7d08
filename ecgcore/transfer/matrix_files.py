"""The files of a saved transfer matrix: their reservation, and the stored form of cells and embeddings."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ecgcore.core.array_types import Array
from ecgcore.core.hashing import compute_digest
from ecgcore.core.outputs import StagedResult, open_result
from ecgcore.core.storage import PathLike, read_json
from ecgcore.transfer.cells import Cell, Cells, Embedding

PUBLIC_TARGETS_KEY = "public_targets"
"""The entry of the protocol that lists the targets whose IDs may be saved."""
MATRIX_SUFFIXES = (".json", ".csv", ".tex")


def compute_embeddings_digest(arrays: Mapping[str, Array]) -> str | None:
    """Return the digest that ties an npz file of embeddings to its JSON file, or None if there are no arrays."""
    return compute_digest(*(part for name in sorted(arrays) for part in (name, arrays[name]))) if arrays else None


def open_matrix_result(
    path: Path, suffixes: Iterable[str], *, name: str, overwrite: bool, inputs: Iterable[PathLike | None] = ()
) -> AbstractContextManager[StagedResult]:
    """Call `open_result` for `path` with each of `suffixes`. A JSON file also reserves its npz file."""
    filenames = [path.with_suffix(suffix).name for suffix in suffixes]
    json_path = path.with_suffix(".json")
    if json_path.name in filenames:
        filenames.append(path.with_suffix(".npz").name)

    def list_described_files(_: Path) -> list[str]:
        is_matrix = json_path.is_file() and {"format_version", "cells", "protocol"} <= read_json(json_path).keys()
        return filenames if is_matrix else []

    return open_result(
        path.parent,
        name,
        filenames=filenames,
        overwrite=overwrite,
        inputs=inputs,
        list_described_files=list_described_files,
    )


def _serialize_cell(cell: Cell) -> dict[str, Any]:
    content = {"score": cell.result.score} | asdict(cell.result)
    content |= {
        name: getattr(cell, name) for name in ("intervals", "floor", "lift", "n_train_subjects", "n_test_subjects")
    }
    if cell.omissions:
        content["omissions"] = list(map(asdict, cell.omissions))
    if cell.curve:
        content["curve"] = [{"fraction": fraction} | _serialize_cell(point) for fraction, point in cell.curve.items()]
    return content


def serialize_cells(cells: Cells) -> dict[str, dict[str, Any]]:
    """Return the ``cells`` field of the JSON file."""
    return {
        f"{source}->{target}": {"source": source, "target": target, "corpus_relation": cell.corpus_relation.value}
        | _serialize_cell(cell)
        for (source, target), cell in cells.items()
    }


def build_embedding_arrays(
    cells: Cells, embeddings: Mapping[tuple[str, str], Embedding], public_targets: Collection[str]
) -> dict[str, Array]:
    """Return the arrays of the npz file, which have IDs only for `public_targets`."""
    arrays: dict[str, Array] = {}
    for index, (source, target) in enumerate(cells):
        if embedding := embeddings.get((source, target)):
            saved = embedding if target in public_targets else embedding.remove_ids()
            arrays |= {f"{index}/{name}": array for name, array in saved.get_arrays().items()}
    return arrays
