"""Random subsets of equal size, on which real against generated is compared with real against real."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import Array, FloatArray, IntArray
from ecgcore.core.errors import InputError
from ecgcore.evaluation.checks.grouping import permute_groups
from ecgcore.evaluation.feature_set import FeatureSpace, Profile
from ecgcore.evaluation.metrics.distribution import standardize_features
from ecgcore.evaluation.metrics.neighbors import count_duplicate_rows
from ecgcore.stats.bootstrap import encode_groups

# The k of the nearest-neighbor metrics (Kynkäänniemi et al. 2019).
NEIGHBOR_COUNT = 3
# A covariance needs two rows.
MIN_COMPARISON_SIZE = 2
# Bounds the time of a draw, which grows with the square of its size.
_MAX_COMPARISON_SIZE = 600
# At this size, the simulation of docs/methods.md has 80% power against noise in half of the ECGs, time reversal of half
# of them, and each ECG occurring twice.
MIN_CONCLUSIVE_SIZE = 50
# Small draws vary more and cost less, so there are more of them (empirical).
_MIN_LARGE_SIZE = 100
_SMALL_DRAW_COUNT = 30
_LARGE_DRAW_COUNT = 12
# Standardized features are clipped, so that one outlier cannot decide a verdict (empirical).
_MAX_ABS_Z_SCORE = 4

type StatisticValue = float | Mapping[str, float]
"""One number, or several that share a computation, by metric."""
type Statistic[Sample] = Callable[[Sample, Sample], StatisticValue]
"""Called with the real subset of a draw and the subset that it is compared with."""
type BaselineCache = dict[tuple[object, str, int], list[StatisticValue]]
"""The real-against-real values of one real set, by statistic, feature space and draw size."""


class DrawValues(NamedTuple):
    """A statistic on each draw, for real against generated and for real against real."""

    generated: list[StatisticValue]
    baseline: list[StatisticValue]


class _DrawIndices(NamedTuple):
    real: IntArray
    other_real: IntArray
    generated: IntArray


class Draws:
    """The draws of one comparison. Each has `size` real ECGs, `size` other real ones and `size` generated ones.

    Parameters
    ----------
    real, generated : Profile
    baseline_cache : dict
        Filled by this object. Comparisons with the same real set can share it.
    real_subjects : ndarray of shape (n_real,), optional
        The two real subsets of a draw then share at most one subject, whose ECGs would bias real against real.

    Raises
    ------
    InputError
        If there are fewer than 4 real or 2 generated ECGs.
    """

    def __init__(
        self, real: Profile, generated: Profile, baseline_cache: BaselineCache, real_subjects: Array | None = None
    ) -> None:
        self.size = min(len(real) // 2, len(generated), _MAX_COMPARISON_SIZE)
        if self.size < MIN_COMPARISON_SIZE:
            raise InputError(
                f"A comparison needs at least {2 * MIN_COMPARISON_SIZE} real and {MIN_COMPARISON_SIZE} generated "
                f"ECGs; got {len(real)} and {len(generated)}."
            )
        self._real = real
        self._generated = generated
        self._baseline_cache = baseline_cache
        self._generated_cache: dict[tuple[object, str], list[StatisticValue]] = {}
        self._indices = self._sample_indices(encode_groups(real_subjects, len(real)))
        self.notes: list[str] = []
        self._features = self._standardize_features()
        for side, profile in {"real": real, "generated": generated}.items():
            if duplicate_count := count_duplicate_rows(profile.waveform):
                self.notes.append(f"{duplicate_count:,} {side} ECG(s) are duplicates, which distort the density.")
        if not self.has_enough_neighbors:
            self.notes.append(f"Fidelity and diversity need {NEIGHBOR_COUNT + 1} ECGs per side for a verdict.")

    @property
    def has_enough_neighbors(self) -> bool:
        """Whether each ECG of a subset has `NEIGHBOR_COUNT` neighbors in it."""
        return self.size > NEIGHBOR_COUNT

    @property
    def spaces(self) -> list[FeatureSpace]:
        """The feature spaces in which the real set varies."""
        return list(self._features)

    def get_features(self, space: FeatureSpace) -> tuple[FloatArray, FloatArray]:
        """Return the standardized features of all real and all generated ECGs."""
        return self._features[space]

    def _sample_indices(self, subject_indices: IntArray) -> list[_DrawIndices]:
        rng = np.random.default_rng(0)
        size = self.size
        draw_count = _SMALL_DRAW_COUNT if size < _MIN_LARGE_SIZE else _LARGE_DRAW_COUNT
        # The real indices are drawn first, so that the baseline does not depend on the generated set.
        permutations = [permute_groups(subject_indices, rng) for _ in range(draw_count)]
        # Each subset is a random part of one half, so that it spans many subjects even if each has many ECGs.
        halves = [np.array_split(indices, 2) for indices in permutations]
        real_subsets = [[rng.permutation(half)[:size] for half in pair] for pair in halves]
        return [
            _DrawIndices(real, other_real, rng.permutation(len(self._generated))[:size])
            for real, other_real in real_subsets
        ]

    def _standardize_features(self) -> dict[FeatureSpace, tuple[FloatArray, FloatArray]]:
        features = {}
        for space in FeatureSpace:
            real = self._real.get_features(space)
            # Constant handcrafted features make the real set unusable, which standardize_features reports.
            if space != FeatureSpace.HANDCRAFTED and not np.ptp(real, axis=0).any():
                continue
            real, generated, constant_count = standardize_features(real, self._generated.get_features(space))
            features[space] = (
                real.clip(-_MAX_ABS_Z_SCORE, _MAX_ABS_Z_SCORE),
                generated.clip(-_MAX_ABS_Z_SCORE, _MAX_ABS_Z_SCORE),
            )
            if constant_count:
                self.notes.append(f"{constant_count} {space} feature(s) are constant in the real set and are dropped.")
        return features

    def evaluate_on_profiles(self, statistic: Statistic[Profile]) -> DrawValues:
        """Evaluate `statistic` on the profiles of each draw."""
        return self._evaluate(statistic, "", self._real.select, self._generated.select)

    def evaluate_on_features(self, statistic: Statistic[FloatArray], space: FeatureSpace) -> DrawValues:
        """Evaluate `statistic` on the standardized ``(size, n_features)`` matrices of each draw."""
        real, generated = self._features[space]
        return self._evaluate(statistic, space, lambda indices: real[indices], lambda indices: generated[indices])

    def _evaluate[Sample](
        self,
        statistic: Statistic[Sample],
        space: str,
        select_real: Callable[[IntArray], Sample],
        select_generated: Callable[[IntArray], Sample],
    ) -> DrawValues:
        baseline_key = (statistic, space, self.size)
        if baseline_key not in self._baseline_cache:
            self._baseline_cache[baseline_key] = [
                statistic(select_real(draw.real), select_real(draw.other_real)) for draw in self._indices
            ]
        if (statistic, space) not in self._generated_cache:
            self._generated_cache[statistic, space] = [
                statistic(select_real(draw.real), select_generated(draw.generated)) for draw in self._indices
            ]
        return DrawValues(self._generated_cache[statistic, space], self._baseline_cache[baseline_key])
