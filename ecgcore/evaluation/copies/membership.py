"""Membership inference: whether a generated set reveals which patients were in the training set."""

from collections.abc import Iterable

import numpy as np

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.evaluation.copies.search import search_training_set
from ecgcore.evaluation.copies.thresholds import Thresholds, compute_beat_similarities


def compute_membership_scores(
    members: FloatArray, non_members: FloatArray, generated_batches: Iterable[FloatArray], fs: float
) -> tuple[IntArray, FloatArray]:
    """Return the membership indicator of each real ECG and its beat similarity to the generated set, as columns."""
    scores = search_training_set(lambda: (members, non_members), generated_batches, fs)
    similarities = compute_beat_similarities(scores, Thresholds.reference_range).max(1, keepdims=True)
    return np.repeat([1, 0], [len(members), len(non_members)])[:, None], similarities
