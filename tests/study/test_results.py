import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest

from devtools.verdict_rates.study import StudyDesign, simulate_told_apart_rate
from ecgcore.study.accuracy import estimate_accuracy
from ecgcore.study.results import compute_study_results
from ecgcore.study.verdict import DETECTABLE_ACCURACY, MIN_EFFECTIVE_SIZE, StudyOutcome

IS_GENERATED = [False] * 5 + [True] * 5


def build_answers(**answers_by_reader):
    items = pd.DataFrame(
        {"number": range(10), "name": list("abcdefghij"), "diagnosis": "", "generated": IS_GENERATED, "confidence": 3}
    )
    tables = [items.assign(reader=reader, said_generated=answers) for reader, answers in answers_by_reader.items()]
    return pd.concat(tables, ignore_index=True)


def test_perfect_readers():
    results = compute_study_results(build_answers(a=IS_GENERATED, b=IS_GENERATED))
    # The Clopper-Pearson lower limit for 10 successes in 10 trials.
    assert results.readers.loc["a", ["answers", "accuracy", "low"]].tolist() == pytest.approx([10, 1, 0.025**0.1])
    assert results.agreement == 1
    assert results.is_distinguishable


def test_a_constant_answer_does_not_distinguish_the_kinds():
    results = compute_study_results(build_answers(a=[True] * 10))
    assert results.readers.loc["a", ["sensitivity", "specificity"]].tolist() == [1, 0]
    assert not results.is_distinguishable


def test_readers_who_disagree_on_two_items():
    results = compute_study_results(build_answers(a=IS_GENERATED, b=[True, *IS_GENERATED[1:-1], False]))
    assert results.agreement == pytest.approx(0.6)  # Observed agreement 0.8, expected 0.5.
    assert results.misclassified.set_index("number")["fooled"].to_dict() == {0: 0.5, 9: 0.5}


def tabulate_answers(is_correct):
    """Build answers from an array of shape (n_readers, n_ecgs), with NaN for none. The odd ECGs are generated."""
    is_correct = np.asarray(is_correct, float)
    readers, numbers = np.nonzero(~np.isnan(is_correct))
    answers = pd.DataFrame({"reader": readers.astype(str), "number": numbers, "generated": numbers % 2 == 1})
    said_generated = answers["generated"] == (is_correct[readers, numbers] == 1)
    return answers.assign(said_generated=said_generated, name="", diagnosis="", confidence=3)


def get_overall_limits(is_correct):
    return compute_study_results(tabulate_answers(is_correct)).readers.iloc[-1][["low", "high"]].tolist()


@pytest.mark.parametrize("correct_count", [0, 8, 26, 40])
@pytest.mark.parametrize("reader_count", [1, 2, 10])
def test_identical_readers_give_the_exact_interval_of_one(correct_count, reader_count):
    is_correct = np.tile(np.arange(40) < correct_count, (reader_count, 1))
    assert get_overall_limits(is_correct) == pytest.approx(binomtest(correct_count, 40).proportion_ci())


def test_reader_variance_equals_that_of_obuchowski_and_rockette():
    rng = np.random.default_rng(0)
    is_correct = rng.normal(size=(5, 400)) + rng.normal(size=400) < np.linspace(0, 1.5, 5)[:, None]
    covariance = (np.cov(is_correct[:, ::2]) + np.cov(is_correct[:, 1::2])) / (4 * 200)
    expected = is_correct.mean(1).var(ddof=1) / 5 + covariance[np.triu_indices(5, 1)].mean()
    estimate = estimate_accuracy(tabulate_answers(is_correct))
    variance = (estimate.ecg_variance + estimate.reader_variance) * estimate.value * (1 - estimate.value)
    assert variance == pytest.approx(expected, rel=0.01)


def test_accuracy_far_below_guessing_tells_the_kinds_apart():
    results = compute_study_results(tabulate_answers(np.random.default_rng(0).random((3, 40)) < 0.15))
    assert results.is_distinguishable
    assert "mistake each kind" in results.summary


def test_constant_answers_to_unbalanced_ecgs_do_not_tell_the_kinds_apart():
    is_generated = np.arange(100) % 2 == 1
    is_correct = np.where([is_generated, ~is_generated], 1.0, np.nan)
    is_correct[[0, 1], [0, 1]] = 0
    results = compute_study_results(tabulate_answers(is_correct))
    assert results.readers.loc["All readers", "accuracy"] > 0.98
    assert results.readers.loc["All readers", "balanced_accuracy"] == 0.5
    assert results.outcome == StudyOutcome.INCONCLUSIVE


@pytest.mark.parametrize(
    ("ecg_count", "expected"), [(4, "inconclusive"), (52, "inconclusive"), (56, "Not shown to differ")]
)
def test_a_small_study_is_inconclusive_and_gives_the_required_size(ecg_count, expected):
    headline, summary = compute_study_results(tabulate_answers([np.arange(ecg_count) < ecg_count / 2])).verdict
    assert expected in headline
    assert ("too small" in summary and "about 60 ECGs with 1 reader" in summary) == (expected == "inconclusive")


def test_min_effective_size_has_the_stated_power():
    sizes = np.arange(1, 401)
    power = binom.sf(binom.isf(0.025, sizes, 0.5), sizes, DETECTABLE_ACCURACY)
    assert sizes[power < 0.8].max() + 1 == MIN_EFFECTIVE_SIZE


def test_unanswered_ecgs_prevent_a_pass():
    results = compute_study_results(tabulate_answers([np.arange(80) < 40]), ecg_count=100)
    assert results.outcome == StudyOutcome.INCONCLUSIVE
    assert "Missing answers: 20 of 100" in results.summary


def test_one_perfect_reader_among_many_prevents_a_pass():
    is_correct = np.random.default_rng(0).random((20, 60)) < 0.5
    is_correct[0] = True
    results = compute_study_results(tabulate_answers(is_correct))
    assert results.outcome == StudyOutcome.INCONCLUSIVE
    assert "1 of 20 readers" in results.summary


def test_a_single_answer_is_inconclusive_and_named_as_left_out():
    results = compute_study_results(tabulate_answers([[1]]), ecg_count=20)
    assert results.outcome == StudyOutcome.INCONCLUSIVE
    assert "leaves out 1 answer of 1 reader" in results.summary


def test_simulated_rates_with_ten_readers():
    assert simulate_told_apart_rate(StudyDesign(10), 300, seed=1) <= 0.06
    assert simulate_told_apart_rate(StudyDesign(10, accuracy=0.7), 50, seed=1) >= 0.9
