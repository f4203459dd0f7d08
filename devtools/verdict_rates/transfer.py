"""The false-alarm rate and the power of a transfer cell's verdict, with random projections as encoders."""

from collections import Counter

import numpy as np

from ecgcore.transfer.lift import LiftVerdict, classify_lift, compute_lift
from ecgcore.transfer.probe import compute_probe_probabilities, compute_probe_scores
from ecgcore.transfer.targets import compute_bootstrap_weights

METRIC = "auroc_macro"
INPUT_SIZE = 32
FEATURE_COUNT = 16
TRAIN_SUBJECT_COUNT = 400
TEST_SUBJECT_COUNTS = (20, 100, 1000)
# The number of untrained seeds in the floor, and the corpora that are simulated for it.
CORPUS_COUNTS = {3: 200, 10: 60}
# The distance between the two classes along the first input, in standard deviations.
CLASS_DISTANCE = 1.8
# The seed of the reported rates. The rule was not tuned on it.
REPORT_SEED = 2027


def _simulate_split(rng: np.random.Generator, subject_count: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(subject_count) % 2
    inputs = rng.standard_normal((subject_count, INPUT_SIZE))
    inputs[:, 0] += CLASS_DISTANCE * labels
    return inputs, labels


def simulate_scores(rng: np.random.Generator, weights: np.ndarray, seed_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw a corpus, and return the resampled scores of one trained and of ``seed_count + 1`` untrained encoders.

    An untrained encoder is a random projection. The trained one also passes on the input that separates the classes.
    """
    train_inputs, train_labels = _simulate_split(rng, TRAIN_SUBJECT_COUNT)
    test_inputs, test_labels = _simulate_split(rng, len(weights))
    projections = rng.standard_normal((seed_count + 2, INPUT_SIZE, FEATURE_COUNT))
    projections[0, :, 0] = np.eye(INPUT_SIZE)[0]
    scores = []
    for projection in projections:
        probabilities = compute_probe_probabilities(
            train_inputs @ projection, train_labels, test_inputs @ projection, 2
        )
        scores.append(compute_probe_scores(test_labels, probabilities, weights)[METRIC])
    return scores[0], np.array(scores[1:])


def simulate_rates(subject_count: int, seed_count: int, corpus_count: int, seed: int) -> dict[str, float]:
    """Return the rates of the verdicts. Each untrained encoder is the null case once, with the others as the floor."""
    rng = np.random.default_rng(seed)
    weights = compute_bootstrap_weights(np.arange(subject_count))
    null_verdicts: Counter[LiftVerdict] = Counter()
    trained_verdicts: Counter[LiftVerdict] = Counter()
    lifts = []
    for _ in range(corpus_count):
        trained_scores, untrained_scores = simulate_scores(rng, weights, seed_count)
        lifts.append(trained_scores[0] - untrained_scores[:, 0].mean())
        for index, null_scores in enumerate(untrained_scores):
            seed_scores = np.delete(untrained_scores, index, axis=0)
            for verdicts, scores in ((null_verdicts, null_scores), (trained_verdicts, trained_scores)):
                lift = compute_lift(METRIC, scores, seed_scores)
                verdicts[classify_lift(METRIC, lift, seed_scores[:, 0].tolist(), subject_count)] += 1
    return {
        "false alarms": null_verdicts[LiftVerdict.ABOVE] / null_verdicts.total(),
        "power": trained_verdicts[LiftVerdict.ABOVE] / trained_verdicts.total(),
        "false negatives that are not inconclusive": trained_verdicts[LiftVerdict.NOT_ABOVE] / trained_verdicts.total(),
        "mean planted lift": float(np.mean(lifts)),
    }


def measure_transfer_verdict_rates() -> dict[str, float | str]:
    """Return the rates of `simulate_rates` for each size of the floor and of the test set."""
    return {
        f"{seed_count} seeds, {subject_count:,} test subjects: {name}": rate
        for seed_count, corpus_count in CORPUS_COUNTS.items()
        for subject_count in TEST_SUBJECT_COUNTS
        for name, rate in simulate_rates(subject_count, seed_count, corpus_count, REPORT_SEED).items()
    }
