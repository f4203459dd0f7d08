"""Memorization: generated ECGs that repeat a training ECG."""

import numpy as np
import pandas as pd

from ecgcore.core.array_types import ArrayLike
from ecgcore.core.errors import InputError
from ecgcore.core.numeric import divide_or_nan
from ecgcore.core.validation import check_finite, to_ecg_batch, validate_sampling_rate
from ecgcore.evaluation.copies.search import search_training_set
from ecgcore.evaluation.copies.thresholds import classify_matches, fit_thresholds
from ecgcore.evaluation.metrics.neighbors import nearest_neighbour_distances


def memorization_ratio(fake: ArrayLike, train: ArrayLike, real_holdout: ArrayLike) -> dict[str, float]:
    """Compare the distance to the nearest training ECG between generated and held-out ECGs.

    The Euclidean distance misses a copy that is shifted in time or scaled. `find_copies` detects those.

    Parameters
    ----------
    fake : array-like of shape (n_fake, n_leads, n_samples)
        Generated ECGs.
    train : array-like of shape (n_train, n_leads, n_samples)
        The generator's training ECGs.
    real_holdout : array-like of shape (n_holdout, n_leads, n_samples)
        Real ECGs that are not in `train`.

    Returns
    -------
    metrics : dict of str to float
        The median distances ``nn_fake_median`` and ``nn_real_median``, and their ``ratio``. A ratio far below 1
        indicates memorization.

    Raises
    ------
    InputError
        If a value is not finite, or the sizes of the ECGs differ.

    Examples
    --------
    >>> train, holdout = np.random.default_rng(0).standard_normal((2, 10, 1, 100))
    >>> memorization_ratio(train[:3], train, holdout)["ratio"]
    0.0
    """
    fake_median = np.median(nearest_neighbour_distances(fake, train))
    holdout_median = np.median(nearest_neighbour_distances(real_holdout, train))
    return {
        "nn_fake_median": float(fake_median),
        "nn_real_median": float(holdout_median),
        "ratio": float(divide_or_nan(fake_median, holdout_median)),
    }


def find_copies(fake: ArrayLike, train: ArrayLike, real_holdout: ArrayLike, fs: float) -> pd.DataFrame:
    """Find the generated ECGs that copy a training ECG, or its beats.

    Whole signals are correlated at any time shift and stretch. Single and median beats are matched as well, which finds
    copies that are re-timed, looped, filtered or spliced. With fewer than three leads, beats tell patients apart less
    well, and many such copies are missed.

    Parameters
    ----------
    fake : array-like of shape (n_fake, n_leads, n_samples)
        Generated ECGs. Twelve leads must be in the standard order.
    train : array-like of shape (n_train, n_leads, n_samples)
        The generator's training ECGs.
    real_holdout : array-like of shape (n_holdout, n_leads, n_samples)
        Real ECGs of patients who are not in `train`. They calibrate the thresholds.
    fs : float
        Sampling rate in Hz.

    Returns
    -------
    matches : DataFrame
        One row per generated ECG.

        - ``nearest``: an index into `train`.
        - ``match``: ``"copy"``; ``"near match"``, as about 1% of unrelated ECGs are; or ``"none"``.
        - ``similarity``: the highest correlation of the whole signal with a training ECG.
        - ``beat_similarity``: 1 minus the distance to the nearest training beat, relative to the distance to other
          patients' beats. It is about 0.5 for an unrelated ECG.
        - ``shift_s``, ``stretch``: time t of ``nearest`` lies at ``stretch * t + shift_s`` seconds. NaN if only the
          beats match.
        - ``is_copy``: whether ``match`` is ``"copy"``.

        ``attrs["threshold"]`` and ``attrs["beat_threshold"]`` are the similarities above which an ECG is a copy.

    Raises
    ------
    InputError
        If a value is not finite, or the numbers of leads or samples differ.

    Examples
    --------
    >>> train, holdout = np.random.default_rng(0).standard_normal((2, 20, 2, 1000))
    >>> copy = 2 * np.roll(train[7:8], 50, axis=-1)
    >>> find_copies(copy, train, holdout, fs=100)[["nearest", "shift_s", "is_copy"]].round(2)
       nearest  shift_s  is_copy
    0        7      0.5     True
    """
    fake = check_finite(to_ecg_batch(fake, "fake"), "fake")
    train = check_finite(to_ecg_batch(train, "train"), "train")
    real_holdout = check_finite(to_ecg_batch(real_holdout, "real_holdout"), "real_holdout")
    if not fake.shape[1:] == train.shape[1:] == real_holdout.shape[1:]:
        raise InputError(
            "fake, train and real_holdout must have the same numbers of leads and samples; "
            f"got shapes {fake.shape}, {train.shape} and {real_holdout.shape}."
        )
    scores = search_training_set(lambda: (fake, real_holdout), [train], validate_sampling_rate(fs))
    thresholds = fit_thresholds(scores.select(slice(len(fake), None)))
    matches = classify_matches(scores.select(slice(len(fake))), thresholds)
    matches.attrs |= {"threshold": thresholds.copy_similarity, "beat_threshold": thresholds.copy_beat_similarity}
    return matches
