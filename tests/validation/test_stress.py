from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ecgcore as ec
from ecgcore.core.storage import to_json
from ecgcore.plotting.html_report import Document
from ecgcore.signal.perturbations import perturb_recording
from ecgcore.validation import quality_checks, stress_inference
from ecgcore.validation.occlusion import ALL_LEADS, WHOLE_LEAD, compute_occlusion
from ecgcore.validation.paired_metrics import compute_fraction_interval, estimate_class_metrics
from ecgcore.validation.plots import plot_occlusion_on_paper
from ecgcore.validation.quality_curve import compute_quality_performance, compute_risk_coverage
from ecgcore.validation.stress import list_default_perturbations, run_stress_test
from ecgcore.validation.stress_result import format_headline
from tests.validation.planted_models import (
    RECORD_COUNT,
    THRESHOLDS,
    ignore_input,
    load_planted_model,
    read_only_amplitude,
    read_only_v1,
    write_planted_corpus,
)


@pytest.fixture(scope="module")
def planted_corpus(tmp_path_factory):
    return write_planted_corpus(tmp_path_factory.mktemp("planted"))


def render_report(result):
    return Document("Report", [], result.build_sections(), "", {}, {}).to_html()


def test_model_that_reads_only_v1_fails_only_when_v1_changes(planted_corpus):
    classifier, cases = load_planted_model(read_only_v1, planted_corpus)
    perturbations = [("flat_lead", "V2"), ("flat_lead", "V1"), ("electrode_reversal", "LA-RA"), ("mains", 6)]
    result = run_stress_test(classifier, cases, THRESHOLDS, perturbations=perturbations)
    table = result.table.set_index("perturbation")
    assert table["flipped_ecg_fraction"].to_dict() == {"Flat lead V1": 0.5, "Flat lead V2": 0, "Reversal LA-RA": 0}
    assert table.loc["Flat lead V1", "worst_class"] == "tall V1"
    broken_class = result.class_table.set_index(["perturbation", "class"]).loc["Flat lead V1", "tall V1"]
    assert broken_class[["clean_auroc", "auroc_change", "sensitivity_change"]].tolist() == [1, -0.5, -1]
    assert result.not_applicable[["perturbation", "ecg_count"]].to_numpy().tolist() == [
        ["Mains at 50 Hz, SNR 6 dB", RECORD_COUNT]
    ]
    assert "needs fs above 100 Hz" in render_report(result)
    assert "example_index" not in to_json(result.summary())

    example = result.table.iloc[0]
    perturbed = perturb_recording(cases.read(example["example_index"]), result.get_perturbation(0), result.seed)
    assert example["example_before"] > 0.5 > example["example_after"]
    assert classifier.predict_recordings([perturbed]).max() < 0


def test_amplitude_model_leads_with_the_gain_error_that_the_check_misses(planted_corpus):
    classifier, cases = load_planted_model(read_only_amplitude, planted_corpus)
    result = run_stress_test(classifier, cases, THRESHOLDS, perturbations=[("white_noise", -18), ("gain", 0.5)])
    gain, noise = result.table.to_dict("records")
    assert (gain["kind"], gain["caught_fraction"], gain["missed_fraction"]) == ("gain", 0, 0.75)
    assert (gain["sensitivity_change"], gain["checked_count"]) == (-1, 18)
    assert gain["ece_change_low"] > 0
    assert noise["caught_fraction"] == 1 > noise["caught_fraction_low"]
    assert result.headline.startswith("The worst failure that the quality check misses: Gain × 0.5")
    assert "the sensitivity by -1.000" in result.headline


def test_model_that_ignores_its_input_is_not_called_robust(planted_corpus):
    classifier, cases = load_planted_model(ignore_input, planted_corpus)
    result = run_stress_test(classifier, cases, THRESHOLDS)
    assert result.headline.startswith("The model ignores its input")
    assert len(result.table) + len(result.not_applicable) == len(list_default_perturbations(cases.read(0).lead_names))
    assert "ignores its input" in compute_occlusion(classifier, cases, max_ecg_count=1).headline


def test_random_model_is_called_out(planted_corpus):
    rng = np.random.default_rng(0)
    classifier, cases = load_planted_model(lambda batch: rng.normal(size=(len(batch), 2)), planted_corpus)
    result = run_stress_test(classifier, cases.take(np.arange(8)), THRESHOLDS, perturbations=[("gain", 2)])
    assert "between calls" in result.warnings[0]
    assert "better than chance" in result.warnings[1]


def test_model_that_returns_nan_for_a_flat_lead_is_called_out(planted_corpus):
    classifier, cases = load_planted_model(
        lambda batch: np.where(batch[:, :1].any(2), read_only_v1(batch), np.nan), planted_corpus
    )
    result = run_stress_test(classifier, cases, THRESHOLDS, perturbations=[("flat_lead", "I")])
    assert result.headline.startswith("The model fails or gives no finite output under: Flat lead I.")
    assert "Flat lead I" in render_report(result)


def test_unlabeled_cases_have_flips_but_no_metrics(planted_corpus):
    classifier, cases = load_planted_model(read_only_v1, planted_corpus)
    cases = replace(cases.take(np.arange(4)), indicators=None)
    result = run_stress_test(classifier, cases, THRESHOLDS, perturbations=[("gain", 0.1)])
    assert (result.table["flip_fraction"].item(), result.has_metrics) == (0.5, False)
    assert "Gain × 0.1" in render_report(result)
    with pytest.raises(ec.InputError, match="needs ECGs with labels"):
        compute_quality_performance(classifier, cases, THRESHOLDS)


@pytest.mark.parametrize(
    ("thresholds", "perturbations", "message"),
    [
        ({"AF": 0.5}, None, "indexed by the classes"),
        ({"tall V1": -2}, None, "probabilities from 0 to 1"),
        ({"tall V1": np.nan}, None, "no value"),
        (THRESHOLDS, ["gain"], "pairs"),
        (THRESHOLDS, [], "empty"),
    ],
)
def test_invalid_arguments_are_refused(planted_corpus, thresholds, perturbations, message):
    classifier, cases = load_planted_model(read_only_v1, planted_corpus)
    with pytest.raises(ec.InputError, match=message):
        run_stress_test(classifier, cases, pd.Series(thresholds), perturbations=perturbations)


def test_interrupted_run_resumes_and_a_new_perturbation_computes_only_itself(planted_corpus, monkeypatch):
    batch_sizes = []
    check_calls = []

    def count_calls(batch):
        batch_sizes.append(len(batch))
        return read_only_amplitude(batch)

    def count_checks(*args):
        check_calls.append(args)
        return ec.assess_quality(*args)

    def interrupt_second_chunk(fraction, task):
        if task == "Predicting perturbed ECGs" and fraction > 0.4:
            raise KeyboardInterrupt

    def run_and_count(perturbations):
        batch_sizes.clear()
        check_calls.clear()
        return run_stress_test(classifier, cases, THRESHOLDS, perturbations=perturbations), sum(batch_sizes)

    uncached_classifier, cases = load_planted_model(count_calls, planted_corpus)
    classifier = replace(uncached_classifier, network=replace(uncached_classifier.network, weights_key="amplitude"))
    perturbations = [("muscle_noise", 18), ("gain", 0.5)]
    with monkeypatch.context() as patch:
        patch.setattr(stress_inference, "CHUNK_SIZE", RECORD_COUNT // 2)
        patch.setattr(quality_checks, "assess_quality", count_checks)
        with pytest.raises(KeyboardInterrupt):
            run_stress_test(classifier, cases, THRESHOLDS, perturbations=perturbations, progress=interrupt_second_chunk)
        resumed, prediction_count = run_and_count(perturbations)
        assert prediction_count == len(perturbations) * RECORD_COUNT // 2
        assert check_calls
        assert run_and_count(perturbations)[1] == 0
        assert run_and_count([("flat_lead", "I"), *perturbations])[1] == RECORD_COUNT
        assert not check_calls
    single_chunk = run_stress_test(uncached_classifier, cases, THRESHOLDS, perturbations=perturbations)
    pd.testing.assert_frame_equal(resumed.table, single_chunk.table)


def test_intervals_of_paired_changes_cover_the_truth_with_repeated_patients():
    rng = np.random.default_rng(0)

    def simulate_changes(patient_count):
        is_positive = rng.random(patient_count) < 0.3
        logits = 2 * is_positive - 1.85 + rng.normal(size=patient_count)
        clean, perturbed = 1 / (1 + np.exp(-np.array([logits, logits + 1 + rng.normal(size=patient_count)])))
        before, after = (estimate_class_metrics(is_positive.repeat(3), p.repeat(3), 0.5) for p in (clean, perturbed))
        assert patient_count < 1000 or before["auroc"].value == pytest.approx(roc_auc_score(is_positive, clean))
        patient_indices = np.arange(patient_count).repeat(3)
        return np.array([(after[name] - before[name]).compute_interval(patient_indices) for name in before])

    expected = simulate_changes(30_000)[:, 0]
    intervals = np.array([simulate_changes(200) for _ in range(150)])
    coverage = ((intervals[..., 1] <= expected) & (expected <= intervals[..., 2])).mean(0)
    assert coverage.min() >= 0.88


def test_repeating_a_patient_does_not_narrow_a_fraction_interval():
    indicators = np.arange(20) < 5
    expected = compute_fraction_interval(indicators, np.arange(20))
    assert compute_fraction_interval(indicators.repeat(4), np.arange(20).repeat(4)) == pytest.approx(expected)


def test_risk_falls_when_the_errors_have_low_scores_and_ties_stay_together():
    scores = np.repeat([0.1, 0.9], [20, 80])
    curve = compute_risk_coverage(scores, (scores < 0.5)[:, None], np.arange(100))
    assert curve[["coverage", "error_fraction"]].to_numpy().tolist() == [[1, 0.2], [0.8, 0]]
    assert curve["error_change_high"].iloc[1] < 0


def test_errors_on_noisy_ecgs_are_in_the_unacceptable_group(planted_corpus, tmp_path):
    signals = np.load(planted_corpus / "ecgs.npz")["signals"]
    signals[:8] = ec.perturb_signals(signals[:8], 100, "white_noise", -18)
    np.savez(tmp_path / "ecgs.npz", signals=signals, fs=100, units="mV")
    (planted_corpus / "labels.csv").copy_into(tmp_path)
    result = compute_quality_performance(*load_planted_model(read_only_amplitude, tmp_path), THRESHOLDS)
    assert result.table["ecg_count"].sum() == RECORD_COUNT
    assert result.table["error_fraction"].tolist() == [0.5, 0, 0, 0]
    assert "Rejecting the" in render_report(result)


def test_occlusion_finds_the_lead_and_the_wave_that_the_model_reads(planted_corpus):
    classifier, cases = load_planted_model(read_only_v1, planted_corpus)
    result = compute_occlusion(classifier, cases, max_ecg_count=4)
    changes = result.select_class("tall V1").set_index(["lead", "wave"])["change"]
    assert set(changes[changes.abs() > 0.3].index) == {("V1", WHOLE_LEAD), ("V1", "QRS"), (ALL_LEADS, "QRS")}
    assert not changes.drop(["V1", ALL_LEADS], level="lead").any()
    assert "without lead V1" in render_report(result)

    example = result.examples[result.examples["class"] == "tall V1"]
    figure = plot_occlusion_on_paper(cases.read(example["case_index"].iloc[0]), example)
    strongest = max((trace for trace in figure.data if trace.fill), key=lambda trace: trace.opacity)
    assert strongest.text.startswith("Without QRS in V1: -")


def test_occlusion_omits_a_wave_that_most_ecgs_of_a_class_lack(tmp_path):
    signals = ec.sample(n=4, family="simulator", cond={"rhythm": ["af", "af", "af", "sinus"]}, seed=0, fs=100)
    np.savez(tmp_path / "ecgs.npz", signals=signals, fs=100, units="mV")
    result = compute_occlusion(*load_planted_model(read_only_v1, tmp_path))
    assert set(result.table["wave"]) == {WHOLE_LEAD, "QRS", "ST-T"}


@pytest.mark.parametrize(("ecg_count", "is_inconclusive"), [(31, True), (32, False)])
def test_no_flip_in_few_ecgs_is_inconclusive(ecg_count, is_inconclusive):
    table = pd.DataFrame({"flip_fraction": [0.0], "ecg_count": [ecg_count]})
    assert ("inconclusive" in format_headline(table, pd.DataFrame())) == is_inconclusive
