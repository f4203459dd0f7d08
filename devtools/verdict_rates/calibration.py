"""The false-alarm rate and the power of `build_calibration_verdict`, by simulation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.diagnostics import compute_diagnostics
from ecgcore.calibration.evidence import Outcome
from ecgcore.calibration.intervals import compute_interval_table
from ecgcore.calibration.metric_types import MetricData
from ecgcore.calibration.review import build_calibration_verdict, review_calibration
from ecgcore.calibration.subgroups import subgroup_table
from ecgcore.io.predictions import Predictions, build_predictions

LOGIT_STD = 2.0
# The verdict's tests do not use the bootstrap, so the minimum number of resamples is enough.
RESAMPLE_COUNT = 2
SUBGROUP_COUNT = 4
REPORTED_SEED = 1017  # The rule was chosen before any run with this seed.


@dataclass(frozen=True)
class Scenario:
    """The design of one split. Correlations are between the latent normal variables of logits and outcomes."""

    task: str
    patient_count: int
    class_count: int = 1
    rows_per_patient: int = 1
    mean_logit: float = -1.0
    label_correlation: float = 0.0
    patient_correlation: float = 0.7


SCENARIOS = {
    "binary, 60 rows": Scenario("binary", 60),
    "binary, 500 rows": Scenario("binary", 500),
    "rare outcome, 30 patients with 40 rows": Scenario(
        "binary", 30, rows_per_patient=40, mean_logit=-4.0, patient_correlation=0.9
    ),
    "binary, 300 patients with 5 rows": Scenario("binary", 300, rows_per_patient=5),
    "4 exclusive classes, 500 rows": Scenario("multiclass", 500, 4),
    "5 correlated labels, 500 rows": Scenario("multilabel", 500, 5, label_correlation=0.5),
    "5 rare labels, 500 rows": Scenario("multilabel", 500, 5, mean_logit=-6.0),
}
FAULT_LOGIT_FACTORS = {"overconfident": 1.5, "underconfident": 1 / 1.5}


def draw_latent_normals(rng: np.random.Generator, scenario: Scenario, patients: np.ndarray) -> np.ndarray:
    """Draw standard normal values of shape (n_rows, n_classes), correlated within a patient and between labels."""

    def draw_correlated_labels(count: int) -> np.ndarray:
        shared = np.sqrt(scenario.label_correlation) * rng.standard_normal((count, 1))
        return shared + np.sqrt(1 - scenario.label_correlation) * rng.standard_normal((count, scenario.class_count))

    patient_effects = np.sqrt(scenario.patient_correlation) * draw_correlated_labels(patients.max() + 1)[patients]
    return patient_effects + np.sqrt(1 - scenario.patient_correlation) * draw_correlated_labels(len(patients))


def simulate_predictions(rng: np.random.Generator, scenario: Scenario, logit_factor: float = 1.0) -> Predictions:
    """Draw a validation and a test split of a model whose logits are `logit_factor` times the true ones."""
    patients = np.repeat(np.arange(2 * scenario.patient_count), scenario.rows_per_patient)
    logits = scenario.mean_logit + LOGIT_STD * draw_latent_normals(rng, scenario, patients)
    uniforms = ndtr(draw_latent_normals(rng, scenario, patients))
    if scenario.task == "multiclass":
        labels = (uniforms[:, :1] > softmax(logits, 1).cumsum(1)[:, :-1]).sum(1)
    else:
        labels = (uniforms < expit(logits)).astype(int)
    return build_predictions(
        "model",
        labels[:, 0] if scenario.task == "binary" else labels,
        logit_factor * logits,
        are_logits=True,
        rows=pd.DataFrame({"patient": patients.astype(str), "site": patients % SUBGROUP_COUNT}),
        is_val=patients < scenario.patient_count,
        task=scenario.task,
    )


def compute_outcome(predictions: Predictions) -> Outcome:
    """Return the outcome of `review_calibration`, without the recalibration that takes half of its time."""
    labeled = predictions.test.outcomes
    patients = predictions.test.patients
    data = MetricData(labeled, DEFAULT_BIN_COUNT)
    intervals = compute_interval_table(data, patients, n_resamples=RESAMPLE_COUNT, seed=0)
    diagnostics = compute_diagnostics(labeled, predictions.classes, patients)
    return build_calibration_verdict(labeled, predictions, intervals, diagnostics, predictions.val).outcome


def simulate_outcome_rates(scenario: Scenario, logit_factor: float, count: int, seed: int) -> dict[Outcome, float]:
    """Return the fraction of `count` simulated models with each outcome."""
    rng = np.random.default_rng(seed)
    outcomes = [compute_outcome(simulate_predictions(rng, scenario, logit_factor)) for _ in range(count)]
    return {outcome: outcomes.count(outcome) / count for outcome in Outcome}


def simulate_subgroup_alarm_rate(scenario: Scenario, count: int, seed: int) -> float:
    """Return the fraction of `count` calibrated models for which any subgroup is judged miscalibrated."""
    rng = np.random.default_rng(seed)
    reviews = (
        review_calibration(simulate_predictions(rng, scenario), n_resamples=RESAMPLE_COUNT) for _ in range(count)
    )
    return float(
        np.mean([Outcome.MISCALIBRATED in set(subgroup_table(review, "site")["verdict"]) for review in reviews])
    )


def measure_calibration_verdict_rates(
    null_count: int = 300, fault_count: int = 40, seed: int = REPORTED_SEED
) -> dict[str, float | str]:
    """Return each scenario's false-alarm rate and power, and how often the verdict passes."""
    results: dict[str, float | str] = {"design": f"{null_count} calibrated models, and {fault_count} for each fault"}
    for title, scenario in SCENARIOS.items():
        rates = simulate_outcome_rates(scenario, 1.0, null_count, seed)
        results[f"{title}: false alarms"] = rates[Outcome.MISCALIBRATED]
        results[f"{title}: calibrated, inconclusive"] = rates[Outcome.INCONCLUSIVE]
        for fault, logit_factor in FAULT_LOGIT_FACTORS.items():
            rates = simulate_outcome_rates(scenario, logit_factor, fault_count, seed)
            results[f"{title}: {fault}, power"] = rates[Outcome.MISCALIBRATED]
            results[f"{title}: {fault}, passes"] = rates[Outcome.NONE_SHOWN]
    subgroup_rate = simulate_subgroup_alarm_rate(SCENARIOS["binary, 500 rows"], null_count, seed)
    return results | {f"binary, 500 rows: false alarms in any of {SUBGROUP_COUNT} subgroups": subgroup_rate}
