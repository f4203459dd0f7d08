"""Fits the logistic models that score a window's quality indices."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import scipy

from ecgcore.bundle.small_networks import save_weights
from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.progress import Progress
from ecgcore.core.recording import Recording
from ecgcore.core.storage import get_data_directory
from ecgcore.datasets.loading import open_corpus
from ecgcore.io.recordings import read_recordings
from ecgcore.quality.window_indices import compute_window_indices
from ecgcore.quality.window_scores import (
    AcceptanceModel,
    compute_acceptance_probabilities,
    compute_lead_penalties,
    find_unreadable_windows,
)
from ecgcore.signal.analysis import analyze_ecg
from ecgcore.signal.r_peaks import find_flat_or_missing_samples

type Examples = tuple[FloatArray, BoolArray, BoolArray]
"""For each window: its penalties, whether a rule rejects it, and whether its recording is labeled acceptable."""

# Limits the class imbalance of CinC 2017. Empirical.
_CLEAN_RECORDS_PER_NOISY_RECORD = 3
# The fraction of labels that are assumed to be wrong, and the weight of the ridge penalty. Empirical.
_LABEL_NOISE = 0.015
_L2_PENALTY = 0.15


def _build_examples(labeled_recordings: Iterable[tuple[Recording, bool]]) -> Examples:
    features = []
    is_unreadable = []
    labels = []
    for recording, is_acceptable in labeled_recordings:
        analysis = analyze_ecg(recording.signal, recording.fs, recording.lead_names)
        indices = compute_window_indices(analysis, find_flat_or_missing_samples(recording.signal, recording.fs))
        features.append(compute_lead_penalties(analysis, indices))
        is_unreadable.append(find_unreadable_windows(analysis, indices))
        labels.append(np.full(len(features[-1]), is_acceptable))
    return np.concatenate(features), np.concatenate(is_unreadable), np.concatenate(labels)


def load_twelve_lead_examples() -> Examples:
    """Load set A of CinC 2011."""
    directory = get_data_directory() / "cinc2011" / "set-a"
    return _build_examples(
        (read_recordings(directory / f"{name}.hea")[0], is_acceptable)
        for filename, is_acceptable in (("RECORDS-acceptable", True), ("RECORDS-unacceptable", False))
        for name in (directory / filename).read_text().split()
    )


def _load_single_lead_examples() -> Examples:
    corpus = open_corpus("af-classification")
    is_noisy = np.asarray(corpus.labels) == corpus.classes.index("Noisy")
    clean_rows = np.flatnonzero(~is_noisy)[: _CLEAN_RECORDS_PER_NOISY_RECORD * is_noisy.sum()]
    return _build_examples((corpus.read(row), not is_noisy[row]) for row in [*np.flatnonzero(is_noisy), *clean_rows])


def fit_acceptance_model(penalties: FloatArray, is_unreadable: BoolArray, labels: BoolArray) -> FloatArray:
    """Return the coefficients with the highest penalized likelihood on the windows that no rule rejects."""
    penalties = penalties[~is_unreadable]
    labels = labels[~is_unreadable]

    def compute_loss(coefficients: FloatArray) -> float:
        probabilities = compute_acceptance_probabilities(penalties, coefficients)
        likelihoods = np.where(labels, probabilities, 1 - probabilities) * (1 - 2 * _LABEL_NOISE) + _LABEL_NOISE
        return float(_L2_PENALTY * np.square(coefficients[:-1]).sum() - np.log(likelihoods).sum())

    feature_count = penalties.shape[-1]
    bounds = [(0, None)] * feature_count + [(None, None)]
    return np.asarray(scipy.optimize.minimize(compute_loss, [1] * feature_count + [-3], bounds=bounds).x)


def build_acceptance_models(output_directory: Path, progress: Progress) -> None:
    """Fit and save each `AcceptanceModel`."""
    loaders = {
        AcceptanceModel.MANY_LEADS: load_twelve_lead_examples,
        AcceptanceModel.FEW_LEADS: _load_single_lead_examples,
    }
    weights: dict[str, FloatArray] = {}
    for index, (name, load_examples) in enumerate(loaders.items()):
        progress(index / len(loaders), "Fitting the acceptance models")
        weights[name] = fit_acceptance_model(*load_examples())
    save_weights(output_directory, "acceptance", weights, "PhysioNet/CinC Challenges 2011 (set A) and 2017")
