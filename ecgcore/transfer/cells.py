"""The scores and embeddings of one cell of a transfer matrix."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, FloatArray, IntArray, StrArray
from ecgcore.datasets.registry import CORPORA
from ecgcore.io.omissions import Omission
from ecgcore.stats.proportions import UNDEFINED, Interval
from ecgcore.transfer.lift import LiftVerdict, classify_lift
from ecgcore.transfer.probe import ProbeResult

RANDOM_INIT = "random-init"
HANDCRAFTED = "handcrafted"
type Cells = Mapping[tuple[str, str], Cell]
"""The cell of each source and target."""


class CorpusRelation(StrEnum):
    """Whether a cell's target is the corpus that its encoder was trained on."""

    OWN = "own"
    OTHER = "other"
    UNKNOWN = "unknown"


def is_floor_row(source: str) -> bool:
    """Return whether `source` names a row of untrained encoders."""
    return source == RANDOM_INIT or source.startswith(f"{RANDOM_INIT} ")


def list_sources(cells: Cells) -> list[str]:
    """List the names of the rows."""
    return list(dict.fromkeys(source for source, _ in cells))


def list_targets(cells: Cells) -> list[str]:
    """List the names of the columns."""
    return list(dict.fromkeys(target for _, target in cells))


def infer_corpus_relation(source: str, target: str, targets: Collection[str]) -> CorpusRelation:
    """Infer the relation from the row's name alone, which counts only if it is that of a corpus."""
    if source == target:
        return CorpusRelation.OWN
    return CorpusRelation.OTHER if source in targets or source in CORPORA else CorpusRelation.UNKNOWN


@dataclass(frozen=True, eq=False)
class Cell:
    """A probe's result, with its uncertainty and its untrained baseline."""

    result: ProbeResult
    intervals: Mapping[str, list[float]] = field(default_factory=dict)
    """For each metric, the 95% limits from resampling subjects."""
    floor: Mapping[str, list[float]] = field(default_factory=dict)
    """For each metric, each untrained seed's score on the same rows."""
    lift: Mapping[str, list[float]] = field(default_factory=dict)
    """For each metric, the gain over the mean of `floor`, and its paired 95% limits. Positive is better."""
    curve: Mapping[float, Cell] = field(default_factory=dict)
    """For each fraction below 1 of the training subjects, the cell of a probe that is fitted on them alone."""
    n_train_subjects: int | None = None
    """The number of subjects that the probe is fitted on, if it is known."""
    n_test_subjects: int | None = None
    """The number of subjects that the probe is scored on, if it is known."""
    corpus_relation: CorpusRelation = CorpusRelation.UNKNOWN
    omissions: tuple[Omission, ...] = ()
    """The records and windows of the target that the probe does not use."""

    @property
    def test_size(self) -> int:
        """The number of test subjects, or of test windows if that is unknown."""
        return self.n_test_subjects or self.result.n_test

    def get_curve_point(self, fraction: float) -> Cell:
        """Return the cell at `fraction` of the labels. A cell that could not be computed stands for every fraction."""
        return self.curve.get(fraction, self)

    def get_estimate(self, metric: str, *, lift: bool = False) -> Interval:
        """Return the score or the lift with its 95% limits. A missing value is NaN."""
        if lift:
            return Interval(*self.lift.get(metric, UNDEFINED))
        return Interval(self.result.metrics[metric], *self.intervals.get(metric, [np.nan] * 2))

    def get_verdict(self, metric: str) -> LiftVerdict:
        """Return whether the score is above the floor."""
        if np.isnan(self.result.metrics[metric]):
            return LiftVerdict.NO_SCORE
        if metric not in self.lift:
            return LiftVerdict.NO_FLOOR
        return classify_lift(metric, self.lift[metric], self.floor[metric], self.test_size)

    def exceeds_baseline(self, metric: str) -> bool | None:
        """Return whether the score is clearly above the floor, or None without a score or a floor."""
        verdict = self.get_verdict(metric)
        return None if verdict in (LiftVerdict.NO_SCORE, LiftVerdict.NO_FLOOR) else verdict == LiftVerdict.ABOVE


@dataclass(frozen=True, eq=False)
class Embedding:
    """A cell's test windows. The bundled ones have ``tsne`` and ``pca`` points instead of ``features``."""

    labels: IntArray
    subject: StrArray
    start_s: FloatArray
    record: StrArray | None = None
    """None in a saved matrix, unless the corpus is public."""
    features: FloatArray | None = None
    tsne: FloatArray | None = None
    pca: FloatArray | None = None

    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays that are present, by field name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def compute_points(self, method: str) -> FloatArray:
        """Return the 2-D projection by `method`, ``"tsne"`` or ``"pca"``."""
        stored_points = self.tsne if method == "tsne" else self.pca
        if stored_points is not None:
            return stored_points
        from ecgcore.stats.projection import embed_2d

        assert self.features is not None
        return embed_2d(self.features, method)

    def sample_rows(self, max_count: int) -> Embedding:
        """Return a fixed random subset of at most `max_count` rows."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self.labels))[:max_count])
        return Embedding(**{name: value[rows] for name, value in self.get_arrays().items()})

    def remove_ids(self) -> Embedding:
        """Return a copy without record IDs, whose subjects are numbered in order of appearance."""
        codes, _ = pd.factorize(self.subject)
        return replace(self, record=None, subject=np.array([f"subject {code + 1}" for code in codes]))
