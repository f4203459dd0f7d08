"""The false-alarm rate and the power of the verdict on which model is better, by simulation through `judge_runs`."""

import numpy as np
import pandas as pd

from ecgcore.runs.verdict import RunOutcome, judge_runs

MEAN_AUROC = 0.9
# The standard deviations of the effect of a seed on every model, and of each run's own effect.
SHARED_STD = 0.002
RUN_STD = 0.002
PLANTED_GAIN = 0.01
REPORTED_SEED = 1017  # The rule was chosen before any run with this seed.
# The number of seeds of each model. The first model gets the planted gain.
SCENARIOS = {
    "2 models, 2 seeds": (2, 2),
    "2 models, 3 seeds": (3, 3),
    "2 models, 5 seeds": (5, 5),
    "2 models, 3 and 5 seeds": (3, 5),
    "4 models, 5 seeds": (5, 5, 5, 5),
}


def simulate_runs(rng: np.random.Generator, seed_counts: tuple[int, ...], gain: float) -> pd.DataFrame:
    """Draw the AUROCs of models that are equally good, except that ``model 0`` is better by `gain`."""
    model_indices = np.repeat(np.arange(len(seed_counts)), seed_counts)
    seeds = np.concatenate([np.arange(count) for count in seed_counts])
    aurocs = MEAN_AUROC + rng.normal(0, SHARED_STD, max(seed_counts))[seeds] + rng.normal(0, RUN_STD, len(seeds))
    aurocs[model_indices == 0] += gain
    models = [f"model {index}" for index in model_indices]
    return pd.DataFrame({"model": models, "seed": seeds, "auroc": aurocs, "test_set": "the test rows"})


def simulate_verdict_rates(seed_counts: tuple[int, ...], count: int, seed: int) -> dict[str, float]:
    """Return how often any difference is claimed among equal models, and the verdicts on a planted gain."""
    rng = np.random.default_rng(seed)
    null_verdicts = [judge_runs(simulate_runs(rng, seed_counts, 0), "auroc") for _ in range(count)]
    verdicts = [judge_runs(simulate_runs(rng, seed_counts, PLANTED_GAIN), "auroc") for _ in range(count // 4)]
    indicators = {
        "false alarms": [
            any(comparison.outcome == RunOutcome.BETTER for comparison in verdict.comparisons)
            for verdict in null_verdicts
        ],
        "power": [verdict.outcome == RunOutcome.BETTER and verdict.leading_model == "model 0" for verdict in verdicts],
        "gain judged equivalent": [verdict.outcome == RunOutcome.EQUIVALENT for verdict in verdicts],
    }
    return {name: float(np.mean(values)) for name, values in indicators.items()}


def measure_runs_verdict_rates(count: int = 1000, seed: int = REPORTED_SEED) -> dict[str, float | str]:
    """Return each scenario's false-alarm rate, and its power against an AUROC that is higher by 0.01."""
    results: dict[str, float | str] = {"design": f"{count} sets of equal models, and {count // 4} with a gain"}
    for title, seed_counts in SCENARIOS.items():
        results |= {f"{title}: {name}": rate for name, rate in simulate_verdict_rates(seed_counts, count, seed).items()}
    return results
