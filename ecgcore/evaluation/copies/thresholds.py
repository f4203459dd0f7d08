"""The thresholds that tell a copy from a near match, and a near match from an unrelated ECG.

The constants were selected on PTB-XL, with folds 1 to 7 as the training set and folds 8 and 9 as held-out ECGs.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.evaluation.copies.search import MatchScores

# Fewer held-out ECGs calibrate nothing.
MIN_HOLDOUT_COUNT = 10
# The fraction of held-out ECGs that are near matches by each of the two similarities.
_NEAR_MATCH_FRACTION = 0.005
# Above these, an ECG is a duplicate whatever the held-out ECGs score.
DUPLICATE_SIMILARITY = 0.995
DUPLICATE_BEAT_SIMILARITY = 0.98
# A copy's whole-signal distance is at most this fraction of the held-out ECGs' first percentile.
_COPY_DISTANCE_FRACTION = 0.4
_HOLDOUT_SIMILARITY_QUANTILE = 0.99
# A copy's beat distance is at most this fraction of the held-out ECGs' first decile. That excludes most other
# recordings of a training patient.
_COPY_BEAT_DISTANCE_FRACTION = 0.25
_HOLDOUT_BEAT_DISTANCE_QUANTILE = 0.1
_COPY_BEAT_SIMILARITY = 0.9
# The lower limit finds a copy of a patient who has many training ECGs. The upper one keeps two artifacts apart.
_REFERENCE_DISTANCE_QUANTILES = (0.05, 0.9)


class Match(StrEnum):
    """How closely an ECG resembles its nearest training ECG."""

    COPY = "copy"
    NEAR = "near match"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """The limits of `classify_matches`. The defaults apply without held-out ECGs, and allow no near match.

    Attributes
    ----------
    copy_similarity, near_similarity : float
        Of the whole signal.
    copy_beat_similarity, near_beat_similarity : float
    copy_beat_distance : float
        The largest beat distance of a copy.
    reference_range : tuple of float
        The range to which the distance to other patients is clipped.
    holdout_count : int
        The number of held-out ECGs that calibrated the thresholds.
    near_rank : int
        The rank of each near-match threshold among them, from the most similar.
    """

    copy_similarity: float = 0.98
    near_similarity: float = np.inf
    copy_beat_similarity: float = 0.95
    near_beat_similarity: float = np.inf
    copy_beat_distance: float = 0.0012
    reference_range: tuple[float, float] = (0, 0.05)
    holdout_count: int = 0
    near_rank: int = 0


def compute_beat_similarities(scores: MatchScores, reference_range: tuple[float, float]) -> FloatArray:
    """Return, for each beat of each query, 1 minus its distance relative to the distance to other patients."""
    return np.asarray(1 - scores.beat_distances / scores.reference_distances.clip(*reference_range))


def fit_thresholds(holdout: MatchScores) -> Thresholds:
    """Calibrate the thresholds on held-out real ECGs, except for those that are themselves training ECGs."""
    holdout = holdout.select(holdout.similarities <= DUPLICATE_SIMILARITY)
    if len(holdout) < MIN_HOLDOUT_COUNT:
        return Thresholds()
    max_reference = Thresholds.reference_range[1]
    references = np.nan_to_num(holdout.reference_distances[:, 0], posinf=max_reference)
    low, high = np.quantile(references, _REFERENCE_DISTANCE_QUANTILES)
    beat_similarities = compute_beat_similarities(holdout, (low, high)).max(1)
    signal_distance = 1 - np.quantile(holdout.similarities, _HOLDOUT_SIMILARITY_QUANTILE, method="higher")
    beat_distance = np.quantile(holdout.beat_distances.min(1), _HOLDOUT_BEAT_DISTANCE_QUANTILE)
    near_rank = int(_NEAR_MATCH_FRACTION * len(holdout)) + 1
    return Thresholds(
        copy_similarity=min(float(1 - _COPY_DISTANCE_FRACTION * signal_distance), DUPLICATE_SIMILARITY),
        near_similarity=float(np.sort(holdout.similarities)[-near_rank]),
        copy_beat_similarity=_COPY_BEAT_SIMILARITY,
        near_beat_similarity=float(np.sort(beat_similarities)[-near_rank]),
        copy_beat_distance=float(_COPY_BEAT_DISTANCE_FRACTION * beat_distance),
        reference_range=(float(low), float(high)),
        holdout_count=len(holdout),
        near_rank=near_rank,
    )


def classify_matches(scores: MatchScores, thresholds: Thresholds) -> pd.DataFrame:
    """Return the table that `find_copies` describes, with a row per query."""
    beat_similarities = compute_beat_similarities(scores, thresholds.reference_range)
    is_copied_beat = beat_similarities > thresholds.copy_beat_similarity
    is_copied_beat &= scores.beat_distances < thresholds.copy_beat_distance
    # A copied beat takes precedence over a more similar one that is too distant to be a copy.
    columns = np.where(is_copied_beat, beat_similarities + 1, beat_similarities).argmax(1)
    rows = np.arange(len(scores))
    beat_nearest = scores.beat_nearest[rows, columns]

    is_signal_copy = scores.similarities > thresholds.copy_similarity
    is_beat_copy = is_copied_beat.any(1)
    is_signal_near = scores.similarities > thresholds.near_similarity
    is_beat_near = beat_similarities.max(1) > thresholds.near_beat_similarity
    is_copy = is_signal_copy | is_beat_copy
    is_beat_only = np.where(is_copy, ~is_signal_copy, is_beat_near & ~is_signal_near)
    return pd.DataFrame(
        {
            "nearest": np.where(is_beat_only, beat_nearest, scores.nearest),
            "match": np.select([is_copy, is_signal_near | is_beat_near], [Match.COPY, Match.NEAR], Match.NONE),
            "similarity": scores.similarities,
            "beat_similarity": beat_similarities[rows, columns],
            "shift_s": np.where(is_beat_only, np.nan, scores.shifts_s),
            "stretch": np.where(is_beat_only, np.nan, scores.stretches),
            "is_copy": is_copy,
        }
    )
