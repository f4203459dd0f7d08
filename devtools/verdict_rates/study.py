"""The false-alarm rate and the power of the reading study's verdict."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ecgcore.study.accuracy import estimate_accuracy
from ecgcore.study.verdict import DETECTABLE_ACCURACY, GUESSING_ACCURACY, StudyOutcome, decide_outcome

READER_COUNTS = (1, 3, 5, 10)
# The correlation of two readers' latent scores on an ECG. With `BIAS_STD`, it gives a Fleiss's kappa near 0.3.
ECG_CORRELATION = 0.5
# The standard deviation of the readers' thresholds, in units of that of a latent score.
BIAS_STD = 0.3
# The seed of the reported rates. The rule was developed on seed 0.
REPORT_SEED = 2027


@dataclass(frozen=True)
class StudyDesign:
    """A simulated study. A reader says "generated" if a normal latent score exceeds their threshold."""

    reader_count: int
    ecg_count: int = 40
    accuracy: float = GUESSING_ACCURACY
    skill_std: float = 0.0
    """The standard deviation between readers of half the latent distance between the kinds."""
    is_complete: bool = True
    """If False, each reader stops after a uniformly distributed number of ECGs."""


def simulate_answers(rng: np.random.Generator, design: StudyDesign) -> pd.DataFrame:
    """Draw the answers of one study, with the columns of `StudyStore.get_answers` that the statistics use."""
    shape = (design.reader_count, design.ecg_count)
    is_generated = np.arange(design.ecg_count) % 2 == 1
    mean_skill = ndtri(design.accuracy) * np.sqrt(1 + BIAS_STD**2 + design.skill_std**2)
    skills = rng.normal(mean_skill, design.skill_std, (design.reader_count, 1))
    thresholds = rng.normal(0, BIAS_STD, (design.reader_count, 1))
    ecg_effects = np.sqrt(ECG_CORRELATION) * rng.standard_normal(design.ecg_count)
    noise = np.sqrt(1 - ECG_CORRELATION) * rng.standard_normal(shape)
    scores = np.where(is_generated, skills, -skills) + ecg_effects + noise
    is_answered = np.ones(shape, bool)
    if not design.is_complete:
        answer_counts = rng.integers(1, design.ecg_count, (design.reader_count, 1), endpoint=True)
        is_answered = rng.permuted(np.arange(design.ecg_count) < answer_counts, axis=1)
    readers, numbers = np.nonzero(is_answered)
    return pd.DataFrame(
        {
            "reader": readers,
            "number": numbers,
            "generated": is_generated[numbers],
            "said_generated": (scores > thresholds)[is_answered],
        }
    )


def simulate_told_apart_rate(design: StudyDesign, study_count: int, seed: int) -> float:
    """Return the fraction of `study_count` studies whose outcome is "told apart"."""
    rng = np.random.default_rng(seed)
    estimates = (estimate_accuracy(simulate_answers(rng, design)) for _ in range(study_count))
    # The estimates of single readers and the coverage only select between the other two outcomes.
    outcomes = [decide_outcome(estimate, [estimate], 0)[0] for estimate in estimates]
    return outcomes.count(StudyOutcome.TOLD_APART) / study_count


def measure_study_verdict_rates(study_count: int = 2000) -> dict[str, float | str]:
    """Return the rate of "told apart" under three null hypotheses and at an accuracy of 70%, with 40 ECGs."""
    rates: dict[str, float | str] = {}
    for reader_count in READER_COUNTS:
        null_design = StudyDesign(reader_count)
        designs = {
            "false alarms": null_design,
            "false alarms, incomplete answers": replace(null_design, is_complete=False),
            "power": replace(null_design, accuracy=DETECTABLE_ACCURACY),
        }
        if reader_count > 1:  # One reader's interval makes no claim about other readers.
            designs["false alarms, readers who differ in skill"] = replace(null_design, skill_std=0.2)
        for name, design in designs.items():
            rates[f"{reader_count} reader(s): {name}"] = simulate_told_apart_rate(design, study_count, REPORT_SEED)
    return rates
