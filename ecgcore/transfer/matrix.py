"""The transfer matrix as a result. Its tables, verdict and files are built by other modules."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision
from ecgcore.core.errors import InputError, check_choice
from ecgcore.core.storage import PathLike, to_versioned_json, write_arrays, write_file
from ecgcore.datasets.preparation import SINGLE_LEAD
from ecgcore.io.omissions import is_pass_prevented
from ecgcore.io.table_export import to_csv
from ecgcore.transfer import tables
from ecgcore.transfer.cells import RANDOM_INIT, Cell, Embedding, is_floor_row, list_sources, list_targets
from ecgcore.transfer.latex import format_curve_table, transfer_matrix_table
from ecgcore.transfer.matrix_files import (
    MATRIX_SUFFIXES,
    PUBLIC_TARGETS_KEY,
    build_embedding_arrays,
    compute_embeddings_digest,
    open_matrix_result,
    serialize_cells,
)
from ecgcore.transfer.probe import PROBE_METRICS
from ecgcore.transfer.regression import REGRESSION_METRICS
from ecgcore.transfer.summary import list_encoder_cells, summarize_cells
from ecgcore.transfer.targets import CLASSES


@dataclass(frozen=True, eq=False)
class TransferMatrix:
    """Linear probe scores with a row for each source of features and a column for each target corpus.

    `cross_dataset_transfer` and `read_transfer_matrix` return one. The parameters are also attributes.

    Parameters
    ----------
    cells : dict of (source, target) to Cell
        Each has the probe's ``result``, and for each metric its 95% ``intervals``, the untrained baseline's scores
        (``floor``) and the gain over their mean (``lift``). Its ``curve`` has such a cell for each label fraction
        below 1. Its ``get_verdict(metric)`` is ``"yes"``, ``"no"``, ``"inconclusive"``, ``"no floor"`` or
        ``"no score"``.
    class_names : dict of str to tuple of str
        The classes of each target. For a continuous outcome, the training quartiles that label the embeddings.
    protocol : dict
        The input format with its ``leads``, the ``outcome``, the ``label_fractions``, the seeds and
        the digests of the encoders.
    model_name : str, default ""
        The architectures of the encoders.
    metric : str, default "auroc_macro"
        The headline metric. It is ``"mae"`` for a continuous outcome.
    embeddings : dict of (source, target) to Embedding, optional
        The test features of the cells that ``keep_embeddings`` selected.
    notes : list of str, optional
        They may name the user's files. Saved files and reports have `public_notes`.
    decisions : tuple of Decision, optional
        How each target was read.
    redactions : dict of str to str, optional
        The public form of each note that names a file or record.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> matrix = read_transfer_matrix(ASSETS / "matrices" / "kanres.json")
    >>> matrix.cells["ptbxl", "ptbxl"].exceeds_baseline("auroc_macro")
    True
    >>> matrix.to_frame().index[0]
    'random-init'
    >>> matrix.save("matrix.csv")
    """

    cells: dict[tuple[str, str], Cell]
    class_names: dict[str, tuple[str, ...]]
    protocol: dict[str, Any]
    model_name: str = ""
    metric: str = "auroc_macro"
    embeddings: dict[tuple[str, str], Embedding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    decisions: tuple[Decision, ...] = ()
    redactions: dict[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> list[str]:
        """The names of the rows."""
        return list_sources(self.cells)

    @property
    def targets(self) -> list[str]:
        """The names of the columns."""
        return list_targets(self.cells)

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics that every cell has: those of classification or those of regression."""
        return REGRESSION_METRICS if self.metric in REGRESSION_METRICS else PROBE_METRICS

    @property
    def label_fractions(self) -> list[float]:
        """The ascending fractions of the training subjects that probes are fitted on. Empty without curves."""
        fractions = {fraction for cell in self.cells.values() for fraction in cell.curve}
        return [*sorted(fractions), 1.0] if fractions else []

    @property
    def curve_targets(self) -> list[str]:
        """The names of the columns that have a label curve."""
        return [name for name in self.targets if any(self.cells[source, name].curve for source in self.sources)]

    @property
    def public_notes(self) -> list[str]:
        """The notes without file names, record IDs and patient IDs."""
        return [self.redactions.get(note, note) for note in self.notes]

    @property
    def first_trained_cell(self) -> tuple[str, str]:
        """The key of the first cell that is not an untrained baseline, preferring one that has a score."""
        return min(self.cells, key=lambda key: (is_floor_row(key[0]), np.isnan(self.cells[key].result.score)))

    def resolve_metric(self, metric: str | None) -> str:
        """Return `metric`, or the headline metric if it is None. Raise `InputError` unless it is in `metrics`."""
        metric = metric or self.metric
        check_choice("metric", metric, self.metrics)
        return metric

    def describe_protocol(self) -> str:
        """Name the leads and the outcome, each unless it is the default."""
        sentences = []
        if (leads := tuple(self.protocol.get("leads", SINGLE_LEAD))) != SINGLE_LEAD:
            sentences.append(f"Input leads: {', '.join(leads)}.")
        if (outcome := self.protocol.get("outcome", CLASSES)) != CLASSES:
            sentences.append(f"Outcome: {outcome}.")
        return " ".join(sentences)

    def to_frame(self, metric: str | None = None, *, lift: bool = False) -> pd.DataFrame:
        """Tabulate one metric.

        Parameters
        ----------
        metric : {"auroc_macro", "accuracy", "balanced_accuracy", "f1_macro", "mae", "r2"}, optional
            One of `metrics`. The default is the headline metric.
        lift : bool, default False
            Whether to give the gain over the untrained baseline instead of the score.

        Returns
        -------
        frame : DataFrame
            A row for each source and a column for each target, with NaN where there is no value.

        Raises
        ------
        InputError
            If `metric` is unknown.
        """
        return tables.build_value_frame(self.cells, self.resolve_metric(metric), lift=lift)

    def to_curve_frame(self, metric: str | None = None) -> pd.DataFrame:
        """Tabulate one metric against the fraction of the training subjects.

        Parameters
        ----------
        metric : str, optional
            One of `metrics`. The default is the headline metric.

        Returns
        -------
        frame : DataFrame
            A row for each ``source``, ``target`` and ``label_fraction``, with ``n_train_subjects``, the ``score``
            and its 95% limits ``low`` and ``high``, the mean of the untrained seeds (``floor``), and the ``lift``.

        Raises
        ------
        InputError
            If `metric` is unknown, or the matrix was computed without ``label_fractions``.
        """
        metric = self.resolve_metric(metric)
        if not self.label_fractions:
            raise InputError("The matrix has no label curve. Compute it with label_fractions (--label-fractions).")
        return tables.build_curve_frame(self.cells, self.label_fractions, metric)

    def describe_curves(self, metric: str | None = None, target: str | None = None) -> pd.DataFrame:
        """Return a row of text, as `details` does, for each label fraction of each cell or of those of `target`."""
        return tables.describe_curve_points(self.cells, self.label_fractions, self.resolve_metric(metric), target)

    def list_exported_metrics(self, metric: str | None = None) -> tuple[str, ...]:
        """List the metrics of a table or report: `metric`, or else the headline metric, or both of regression."""
        if metric is None and self.metrics == REGRESSION_METRICS:
            return REGRESSION_METRICS
        return (self.resolve_metric(metric),)

    def get_floor_rows(self) -> dict[str, str]:
        """Map each source that has a floor to the row of its first untrained encoder."""
        recorded_rows = self.protocol.get("floor_rows", {})
        return {
            source: recorded_rows.get(source, RANDOM_INIT)
            for (source, _), cell in self.cells.items()
            if source in recorded_rows or cell.lift
        }

    def to_export_frame(self, metric: str | None = None, *, lift: bool = False) -> pd.DataFrame:
        """Return the CSV table of scores or lifts, with the columns ``metric``, ``label_fraction`` and ``floor``.

        Without arguments, it is `to_frame` if those columns would be the same for every encoder.
        """
        metrics = self.list_exported_metrics(metric)
        floor_rows = self.get_floor_rows()
        floor_names = {floor_rows.get(source) for source in self.sources if not is_floor_row(source)}
        if not (metric or lift or self.label_fractions) and len(metrics) == len(floor_names) == 1:
            return self.to_frame()
        return tables.build_export_frame(self.cells, self.label_fractions, metrics, floor_rows, lift=lift)

    def verdict(self, metric: str | None = None) -> str:
        """Count the cells that are clearly above their floor, that are inconclusive, and that have no verdict."""
        return summarize_cells(self.cells, self.resolve_metric(metric))

    def exceeds_all_floors(self, metric: str | None = None) -> bool:
        """Return whether there are cells of trained encoders, and each covers its corpus and is above its floor."""
        metric = self.resolve_metric(metric)
        cells = list_encoder_cells(self.cells)
        is_incomplete = any(is_pass_prevented(cell.omissions) for cell in cells)
        return not is_incomplete and {cell.exceeds_baseline(metric) for cell in cells} == {True}

    def details(self, metric: str | None = None) -> pd.DataFrame:
        """Return a row of text for each cell: its score and lift with their intervals, its verdict and its note."""
        return tables.describe_cells(self.cells, self.resolve_metric(metric))

    def embedding_for(self, source: str, target: str) -> Embedding | None:
        """Return the test features of one cell.

        Parameters
        ----------
        source, target : str
            The names of the row and the column.

        Returns
        -------
        embedding : Embedding or None
            It has ``features`` of shape (n_windows, n_features) and ``labels``. None if they were not kept.
        """
        return self.embeddings.get((source, target))

    def to_latex(self, metric: str | None = None, *, lift: bool = False) -> str:
        """Format the scores or, with `lift`, the lifts as a booktabs table, followed by one for each label curve."""
        options: dict[str, Any] = {"description": self.describe_protocol(), "lift": lift}
        texts = []
        for name in self.list_exported_metrics(metric):
            frame = self.to_frame(name, lift=lift)
            texts.append(transfer_matrix_table(frame, name, cells=self.cells, **options))
            for target in self.curve_targets:
                texts.append(format_curve_table(self.cells, self.label_fractions, target, name, **options))
        return "\n".join(texts)

    def _build_embedding_arrays(self) -> dict[str, Array]:
        return build_embedding_arrays(self.cells, self.embeddings, self.protocol.get(PUBLIC_TARGETS_KEY, ()))

    def to_json(self) -> str:
        """Serialize every metric, the protocol, the decisions and the public notes."""
        names = ("model_name", "metric", "sources", "targets", "protocol", "class_names", "decisions")
        return to_versioned_json(
            {name: getattr(self, name) for name in names}
            | {
                "notes": self.public_notes,
                "values": self.to_frame().to_numpy(),
                "cells": serialize_cells(self.cells),
                "verdict": self.verdict(),
                "embeddings_digest": compute_embeddings_digest(self._build_embedding_arrays()),
            }
        )

    def write_files(self, path: Path) -> None:
        """Write `path` as `save` does, without its checks. This is for a directory that the caller has reserved."""
        suffix = path.suffix.lower()
        if suffix == ".json" and self.embeddings:
            write_arrays(path.with_suffix(".npz"), self._build_embedding_arrays())
        if suffix == ".json":
            write_file(path, self.to_json())
        elif suffix == ".csv":
            write_file(path, to_csv(self.to_export_frame()))
        else:
            write_file(path, self.to_latex())

    def save(self, path: PathLike, *, overwrite: bool = True) -> None:
        """Save the matrix, without the record and patient IDs of a user's corpus.

        Parameters
        ----------
        path : path-like
            A ``.json`` file holds every metric and the protocol, with any embeddings in an ``.npz`` beside it. A
            ``.csv`` or ``.tex`` file holds the headline metric, or both metrics of regression, at each label fraction.
        overwrite : bool, default True
            Whether to replace a matrix that ecgcore wrote. No other file is ever replaced.

        Raises
        ------
        InputError
            If the suffix is unknown, or an existing file must not be replaced.
        """
        path = Path(path).expanduser()
        check_choice("The suffix of path", path.suffix.lower(), MATRIX_SUFFIXES)
        with open_matrix_result(path, [path.suffix], name=path.name, overwrite=overwrite) as result:
            self.write_files(result.directory / path.name)
