"""The logistic models that score a window from its quality indices. ``ecgcore bundle acceptance`` fits them."""

from enum import StrEnum

import numpy as np
import scipy

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.quality.window_indices import DISCONNECTED_FLAT_FRACTION, QualityIndices
from ecgcore.quality.window_powers import MAX_FLAT_FRACTION
from ecgcore.signal._numpy_networks import load_bundled_weights
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.strips import StripKind


class AcceptanceModel(StrEnum):
    """One of the logistic models. The value is the name of its coefficients."""

    MANY_LEADS = "many"
    FEW_LEADS = "few"


# The decision threshold of the logistic models.
MIN_ACCEPTABLE_SCORE = 0.5
# The other thresholds are empirical.
_MIN_LEADS_FOR_MANY_LEAD_MODEL = 4
# Broadband noise hides the P and T waves once its power is this fraction of the cardiac power, -2 dB. The training
# labels have too few windows with that in most leads for the models to learn it.
_MAX_HIGH_FREQUENCY_RATIO = 0.63
_FEATURE_SNR_RANGE_DB = (-15, 15)


def compute_lead_penalties(analysis: EcgAnalysis, indices: QualityIndices) -> FloatArray:
    """Return the models' input, of shape (n_windows, C, 5). Each penalty grows with an artifact, in any unit.

    The scales are empirical, and the bundled weights depend on them.
    """
    penalties = [
        -np.nan_to_num(indices["snr"], nan=_FEATURE_SNR_RANGE_DB[0]).clip(*_FEATURE_SNR_RANGE_DB) / 8,
        -analysis.windows.snr_db.clip(*_FEATURE_SNR_RANGE_DB) / 10,
        1 - analysis.windows.probabilities[..., StripKind.HEARTBEATS],
        np.sqrt(indices["dead_share"]),
        indices["dead_share"] > DISCONNECTED_FLAT_FRACTION,
    ]
    return np.stack(penalties, -1)


def compute_acceptance_probabilities(penalties: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Return the probability that no lead makes a reader reject a window. The last coefficient is the intercept.

    The others are not negative, so no artifact raises the result.
    """
    return np.asarray(scipy.special.expit(-(penalties @ coefficients[:-1] + coefficients[-1])).prod(-1))


def find_unreadable_windows(analysis: EcgAnalysis, indices: QualityIndices) -> BoolArray:
    """Return a mask of the windows that are rejected by rule: without two measurable beats, flat or noisy."""
    beat_counts = np.bincount(analysis.window_indices[analysis.is_heartbeat], minlength=len(analysis.window_slices))
    is_flat = indices["dead_share"].min(1) > MAX_FLAT_FRACTION
    cardiac_fractions = 1 / (1 + 10 ** (-indices["snr"] / 10))
    is_noisy = (indices["muscle_share"] > _MAX_HIGH_FREQUENCY_RATIO * cardiac_fractions).mean(1) > 0.5
    return np.asarray((beat_counts < 2) | is_flat | is_noisy | ~analysis.windows.is_measurable)


def score_windows(analysis: EcgAnalysis, indices: QualityIndices) -> FloatArray:
    """Return the estimated probability that a reader accepts each window."""
    has_many_leads = len(analysis.lead_names) >= _MIN_LEADS_FOR_MANY_LEAD_MODEL
    model = AcceptanceModel.MANY_LEADS if has_many_leads else AcceptanceModel.FEW_LEADS
    coefficients = load_bundled_weights("acceptance")[model]
    probabilities = compute_acceptance_probabilities(compute_lead_penalties(analysis, indices), coefficients)
    return np.where(find_unreadable_windows(analysis, indices), 0, probabilities)
