import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import ecgcore as ec
from devtools.examples import create_calibrated_predictions
from devtools.interval_coverage import SCENARIOS, simulate_coverage
from ecgcore.stats.ranking import compute_auprc_with_influence, estimate_areas
from ecgcore.stats.targets import validate_predictions


@pytest.fixture
def binary():
    """Labels, and probabilities with many ties."""
    rng = np.random.default_rng(0)
    probs = rng.random(300).round(2)
    return rng.random(300) < probs, probs


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_rates_and_counts_agree_with_scikit_learn(task):
    labels, probs, _ = create_calibrated_predictions(task, 300)
    labeled = validate_predictions(labels, probs)
    table = ec.compute_operating_points(labels, probs, threshold=0.3)
    assert len(table) == len(labeled.evaluated_class_indices)
    for index, (_, row) in zip(labeled.evaluated_class_indices, table.iterrows(), strict=True):
        arguments = (labeled.flags[:, index], labeled.probs[:, index] >= 0.3)
        assert row[["tn", "fp", "fn", "tp"]].tolist() == metrics.confusion_matrix(*arguments).ravel().tolist()
        precision, recall, _, _ = metrics.precision_recall_fscore_support(*arguments, average=None)
        assert row[["npv", "ppv", "specificity", "sensitivity"]].tolist() == pytest.approx([*precision, *recall])


def test_areas_and_curves_agree_with_scikit_learn(binary, tmp_path):
    areas = estimate_areas(*binary, np.arange(300))
    assert areas["auroc"].value == pytest.approx(metrics.roc_auc_score(*binary))
    assert areas["auprc"].value == pytest.approx(metrics.average_precision_score(*binary))
    roc = ec.plot_roc_curve(*binary, save_path=tmp_path / "roc.json").data[0]
    np.testing.assert_allclose([roc.x, roc.y], metrics.roc_curve(*binary, drop_intermediate=False)[:2], atol=1e-12)
    assert (tmp_path / "roc.json").is_file()
    curve = ec.plot_precision_recall_curve(*binary).data[0]
    assert np.diff(curve.x) @ curve.y[1:] == pytest.approx(areas["auprc"].value)


def test_auprc_influence_is_the_derivative_in_the_row_weight(binary):
    value, influence = compute_auprc_with_influence(*binary)
    for index in range(6):
        weights = 1 + 1e-6 * (np.arange(300) == index)
        derivative = (metrics.average_precision_score(*binary, sample_weight=weights) - value) / 1e-6
        assert influence[index] == pytest.approx(derivative, abs=1e-7)


def test_probability_equal_to_the_threshold_is_positive():
    assert ec.compute_operating_points([1, 0, 0], [0.5, 0.5, 0.1]).loc["Positive", ["tp", "fp"]].tolist() == [1, 1]


def test_values_by_class_are_matched_by_name():
    probs = pd.DataFrame({"AF": [0.9, 0.3, 0.1], "RBBB": [0.8, 0.6, 0.1]})
    labels = pd.DataFrame({"RBBB": [1, 1, 0], "AF": [1, 1, 0]})
    threshold = pd.Series({"RBBB": 0.7, "AF": 0.2})
    table = ec.compute_operating_points(labels, probs, threshold=threshold, prevalence={"RBBB": 0.1})
    assert table["tp"].to_dict() == {"AF": 2, "RBBB": 1}
    assert table["prevalence"].tolist() == pytest.approx([2 / 3, 0.1])


def test_independent_rows_give_the_wilson_interval(binary):
    row = ec.compute_operating_points(*binary).iloc[0]
    expected = binomtest(int(row["tp"]), int(row["tp"] + row["fn"])).proportion_ci(method="wilson")
    assert [row["sensitivity_low"], row["sensitivity_high"]] == pytest.approx(list(expected), abs=1e-4)


@pytest.mark.parametrize("threshold", [0, 0.5])
@pytest.mark.filterwarnings("ignore:.*npv is NaN")
def test_repeating_each_patient_does_not_narrow_the_intervals(binary, threshold):
    expected = ec.compute_operating_points(*binary, threshold=threshold).filter(regex="_low|_high")
    repeated = [np.repeat(values, 5) for values in (*binary, np.arange(300))]
    table = ec.compute_operating_points(*repeated[:2], threshold=threshold, groups=repeated[2])
    pd.testing.assert_frame_equal(table[expected.columns], expected)


@pytest.mark.parametrize("prevalence", [None, 0.01])
def test_intervals_of_a_perfect_classifier_have_positive_width(prevalence):
    labels = np.arange(40) < 3
    row = ec.compute_operating_points(labels, labels * 0.9, prevalence=prevalence).iloc[0]
    assert (row.filter(like="_low") < 1).all()
    assert (row.filter(like="_high") == 1).all()
    assert estimate_areas(labels, labels * 0.9, np.arange(40))["auroc"].low < 0.9


def test_prevalence_adjusts_predictive_values_by_bayes_theorem(binary):
    observed = ec.compute_operating_points(*binary).iloc[0]
    adjusted = ec.compute_operating_points(*binary, prevalence=0.02).iloc[0]
    sensitivity, specificity = observed[["sensitivity", "specificity"]]
    assert adjusted["ppv"] == pytest.approx(0.02 * sensitivity / (0.02 * sensitivity + 0.98 * (1 - specificity)))
    assert adjusted["npv"] == pytest.approx(0.98 * specificity / (0.98 * specificity + 0.02 * (1 - sensitivity)))
    assert adjusted["ppv_low"] < adjusted["ppv"] < adjusted["ppv_high"] < observed["ppv_low"]


def test_undefined_values_are_nan_with_a_warning():
    with pytest.warns(ec.MeasurementWarning, match="no row is positive"):
        assert np.isnan(ec.compute_operating_points([0, 0], [0.1, 0.7]).loc["Positive", "sensitivity"])
    with pytest.warns(ec.MeasurementWarning, match="threshold is NaN"):
        thresholds = ec.select_thresholds([0, 0], [0.1, 0.7], "f1")
    with pytest.warns(ec.MeasurementWarning, match="no threshold"):
        assert ec.compute_operating_points([0, 1], [0.1, 0.7], threshold=thresholds)["tp"].isna().all()


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 1.5},
        {"threshold": np.nan},
        {"threshold": [0.1, 0.2]},
        {"threshold": "youden"},
        {"prevalence": 0},
        {"prevalence": {"AF": 0.1}},
    ],
)
def test_invalid_option_is_named(binary, options):
    with pytest.raises(ec.InputError, match=next(iter(options))):
        ec.compute_operating_points(*binary, **options)


def test_rules_reach_the_optimum_of_the_scikit_learn_curves(binary):
    def evaluate_rule(rule):
        return ec.compute_operating_points(*binary, threshold=ec.select_thresholds(*binary, rule)).iloc[0]

    fpr, tpr, thresholds = metrics.roc_curve(*binary, drop_intermediate=False)
    assert evaluate_rule("youden")["threshold"] == thresholds[np.argmax(tpr - fpr)]
    assert evaluate_rule("sensitivity=0.9")["threshold"] == thresholds[tpr >= 0.9].max()
    assert evaluate_rule("specificity=0.95")["sensitivity"] == tpr[fpr <= 0.05].max()
    precision, recall, _ = metrics.precision_recall_curve(*binary)
    f1 = metrics.f1_score(binary[0], binary[1] >= evaluate_rule("f1")["threshold"])
    assert f1 == pytest.approx(np.max(2 * precision * recall / (precision + recall)))


@pytest.mark.parametrize("rule", ["best", "sensitivity", "sensitivity=90", "youden=0.5", "specificity=x", 0.5])
def test_invalid_rule_is_refused(binary, rule):
    with pytest.raises(ec.InputError, match="rule must be"):
        ec.select_thresholds(*binary, rule)


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_intervals_cover_the_true_values_with_clustered_patients(scenario):
    coverage = simulate_coverage(scenario, 200)
    naive_coverage = coverage.pop("sensitivity, ignoring patients")
    # The lowest coverage in docs/methods.md is 0.905, and its standard error over 200 test sets is 0.02.
    assert min(coverage.values()) >= 0.86
    assert np.mean(list(coverage.values())) >= 0.93
    assert naive_coverage < coverage["sensitivity"]


def test_columns_of_a_plain_table_are_matched_by_class():
    labels = pd.DataFrame({"true_AF": [1, 0, 1, 0], "true_RBBB": [0, 1, 1, 0]})
    probs = pd.DataFrame({"prob_RBBB": [0.1, 0.9, 0.8, 0.2], "prob_AF": [0.9, 0.1, 0.8, 0.2]})
    table = ec.compute_operating_points(labels, probs, threshold={"AF": 0.5, "RBBB": 0.85})
    assert table["tp"].to_dict() == {"RBBB": 1, "AF": 2}


@pytest.mark.parametrize("threshold", [0.01, 0.1, 0.3, 0.7, 0.9, 0.99])
def test_float32_probability_equal_to_a_typed_threshold_is_positive(threshold):
    probs = np.float32([threshold, threshold - 1e-5, 1, 0])
    table = ec.compute_operating_points([1, 0, 1, 0], probs, threshold=threshold)
    assert table[["tp", "fp"]].to_numpy().tolist() == [[2, 0]]
