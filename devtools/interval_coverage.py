"""The coverage of the intervals of operating points and areas, by simulation with clustered patients."""

from collections import defaultdict

import numpy as np
from scipy.special import expit, ndtr
from scipy.stats import norm

from ecgcore.stats.proportions import (
    Interval,
    estimate_paired_difference,
    estimate_proportion,
    estimate_weighted_fraction,
)
from ecgcore.stats.ranking import estimate_areas

PATIENT_CORRELATION = 0.7
MEAN_ROWS_PER_PATIENT = 3
TARGET_PREVALENCE = 0.02
SECOND_MODEL_NOISE = 0.5
# The number of patients, their prevalence, the mean score of positives (that of negatives is 0), and the threshold.
SCENARIOS = {
    "300 patients, 90 positive": (300, 0.3, 1.5, 0.75),
    "200 patients, 10 positive": (200, 0.05, 1.5, 0.75),
    "200 patients, 10 positive, sensitivity 0.98": (200, 0.05, 3.5, 1.45),
}


def compute_true_values(prevalence, separation, threshold):
    """Return the population value of each estimate in the binormal model."""
    sensitivity = ndtr(separation - threshold)
    specificity = ndtr(threshold)

    def compute_ppv(prevalence, threshold):
        true_positives = prevalence * ndtr(separation - threshold)
        return true_positives / (true_positives + (1 - prevalence) * ndtr(-threshold))

    true_negatives = (1 - prevalence) * specificity
    positive_quantiles = norm.ppf((np.arange(20_000) + 0.5) / 20_000, separation)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "PPV": compute_ppv(prevalence, threshold),
        "NPV": true_negatives / (true_negatives + prevalence * (1 - sensitivity)),
        "PPV at 2%": compute_ppv(TARGET_PREVALENCE, threshold),
        "AUROC": ndtr(separation / np.sqrt(2)),
        "AUPRC": compute_ppv(prevalence, positive_quantiles).mean(),
        "sensitivity difference": ndtr((separation - threshold) / np.hypot(1, SECOND_MODEL_NOISE)) - sensitivity,
        "sensitivity, ignoring patients": sensitivity,
    }


def simulate_intervals(rng, patient_count, prevalence, separation, threshold):
    """Draw one test set, and return each interval. A patient has one label and a geometric number of ECGs."""
    groups = np.repeat(np.arange(patient_count), rng.geometric(1 / MEAN_ROWS_PER_PATIENT, patient_count))
    is_positive = (rng.random(patient_count) < prevalence)[groups]
    patient_effects = np.sqrt(PATIENT_CORRELATION) * rng.standard_normal(patient_count)[groups]
    row_effects = np.sqrt(1 - PATIENT_CORRELATION) * rng.standard_normal(len(groups))
    scores = separation * is_positive + patient_effects + row_effects
    is_predicted = scores >= threshold
    is_second_predicted = scores + SECOND_MODEL_NOISE * rng.standard_normal(len(groups)) >= threshold
    is_correct = is_predicted == is_positive
    masks = {"sensitivity": is_positive, "specificity": ~is_positive, "PPV": is_predicted, "NPV": ~is_predicted}
    intervals = {name: estimate_proportion(is_correct[mask], groups[mask]) for name, mask in masks.items()}
    value, low, high = intervals["specificity"]
    false_positive_rate = Interval(1 - value, 1 - high, 1 - low)
    areas = estimate_areas(is_positive, expit(scores), groups)
    return intervals | {
        "PPV at 2%": estimate_weighted_fraction(intervals["sensitivity"], false_positive_rate, TARGET_PREVALENCE),
        "AUROC": areas["auroc"],
        "AUPRC": areas["auprc"],
        "sensitivity difference": estimate_paired_difference(
            is_predicted[is_positive], is_second_predicted[is_positive], groups[is_positive]
        ),
        "sensitivity, ignoring patients": estimate_proportion(is_correct[is_positive], np.arange(is_positive.sum())),
    }


def simulate_coverage(scenario, repetition_count):
    """Return the fraction of test sets in which each interval contains the true value. A NaN interval does not."""
    rng = np.random.default_rng(0)
    true_values = compute_true_values(*scenario[1:])
    is_covered = defaultdict(list)
    for _ in range(repetition_count):
        for name, interval in simulate_intervals(rng, *scenario).items():
            is_covered[name].append(interval.low <= true_values[name] <= interval.high)
    return {name: float(np.mean(indicators)) for name, indicators in is_covered.items()}


def measure_interval_coverage():
    """Return the coverage of each interval in each scenario, over 2,000 test sets."""
    return {
        f"{title}: {name}": coverage
        for title, scenario in SCENARIOS.items()
        for name, coverage in simulate_coverage(scenario, 2000).items()
    }
