import json
import shutil

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.signal.perturbation_kinds import parse_perturbation
from ecgcore.validation.example import EXAMPLE_MODEL_PATH, load_example_validation, write_example_validation
from tests.conftest import write_corpus

CONFIG = {
    "sampling_rate": 100,
    "lead_names": ["V1"],
    "sample_count": 1000,
    "layout": "channels_first",
    "units": "mV",
    "scaling": "none",
    "output": "logits",
    "task": "binary",
    "classes": {"LBBB": ["CLBBB"]},
}


def predict_from_amplitude(batch):
    return 20 * batch.std(-1) - 5


def scale_corpus(directory, gain):
    with np.load(directory / "ecgs.npz") as arrays:
        signals = gain * arrays["signals"]
    np.savez(directory / "ecgs.npz", signals=signals, fs=100)
    return directory


def validate_corpora(*corpora, **options):
    return ec.validate_classifier(predict_from_amplitude, corpora, CONFIG, units="mV", **options)


def test_threshold_is_fitted_on_the_first_validation_split_and_frozen(corpus, tmp_path):
    alone = validate_corpora(corpus)
    validation = validate_corpora(corpus, scale_corpus(write_corpus(tmp_path / "other", seed=1), 0.3))
    points = validation.sites.operating_points.set_index("site")
    assert points["threshold"].tolist() == [alone.sites.thresholds["LBBB"]] * 2
    # A lower gain leaves the ranking intact, and moves every ECG below the frozen threshold.
    assert validation.sites.discrimination["auroc"].min() > 0.95
    assert points["sensitivity"].tolist() == pytest.approx([1, 0], abs=0.2)
    assert validation.flow.groupby("site")["count"].sum().to_dict() == {"clinic": 60, "other": 60}


def test_copies_of_the_fitted_ecgs_are_not_reported_at_another_site(corpus, tmp_path):
    copy = scale_corpus(shutil.copytree(corpus, tmp_path / "copy"), 2)
    counts = validate_corpora(corpus, copy).flow.set_index(["site", "use"])["count"]
    assert counts["copy", "reported"] == counts["clinic", "reported"] == 30
    assert counts["copy", "excluded: patient with a copy of an ECG that was fitted on"] == 30


def test_invalid_requests_are_rejected(corpus, tmp_path):
    unlabeled = write_corpus(tmp_path / "unlabeled", seed=1)
    (unlabeled / "labels.csv").unlink()
    requests = {
        "at least one corpus": ((), {}),
        "given twice": ((corpus, corpus), {}),
        "unlabeled cannot be validated on": ((corpus, unlabeled), {}),
        "is one table": ((corpus, unlabeled), {"labels": corpus / "labels.csv"}),
        "need stress": ((corpus,), {"max_stress_ecgs": 10}),
    }
    for message, (corpora, options) in requests.items():
        with pytest.raises(ec.InputError, match=message):
            validate_corpora(*corpora, **options)


def test_command_reports_a_stress_test(corpus, run, tmp_path):
    pd.read_csv(corpus / "labels.csv").assign(patient=lambda table: "SECRET" + table["patient"].astype(str)).to_csv(
        corpus / "labels.csv", index=False
    )
    stress_options = ("--stress", "--max-stress-ecgs", 12, "--perturbation", "gain=0.2", "flat_lead=V1")
    output_options = ("--units", "mV", "--json", "--report", tmp_path / "report.html")
    output = run("validate", "--checkpoint", EXAMPLE_MODEL_PATH, "-d", corpus, *stress_options, *output_options).out
    stress = json.loads(output)["robustness"]["clinic"]["stress"]
    assert (stress["ecg_count"], len(stress["perturbations"])) == (12, 2)
    html = (tmp_path / "report.html").read_text()
    titles = ["Participants", "Cohorts", "Model specification", "Discrimination", "Calibration", "Stress test (clinic)"]
    positions = [html.index(f"<h2>{title}</h2>") for title in titles]
    assert positions == sorted(positions)
    assert html.count('<div class="table">') == html.count(r"\toprule")
    assert "SECRET" not in html + output


def test_example_is_stored_whole(tmp_path):
    example = load_example_validation()
    assert example.sites.cohorts["site"].tolist() == list(example.robustness) == ["ptbxl", "chapman"]
    write_example_validation(example, {}, tmp_path / "example.json")
    copy = load_example_validation(tmp_path / "example.json")
    assert copy.headlines == example.headlines
    pd.testing.assert_series_equal(copy.sites.thresholds, example.sites.thresholds)
    pd.testing.assert_frame_equal(copy.robustness["ptbxl"].stress.table, example.robustness["ptbxl"].stress.table)


def test_probability_of_a_model_equal_to_the_threshold_is_positive(corpus):
    config = CONFIG | {"output": "probabilities"}
    validation = ec.validate_classifier(
        lambda batch: np.full(len(batch), 0.7), corpus, config, threshold=0.7, units="mV"
    )
    assert validation.sites.operating_points[["tn", "fn"]].to_numpy().tolist() == [[0, 0]]


def test_random_outputs_are_noted(corpus):
    rng = np.random.default_rng(0)
    validation = ec.validate_classifier(lambda batch: rng.normal(size=len(batch)), corpus, CONFIG, units="mV")
    assert "differ between calls" in " ".join(validation.notes)


def test_severity_with_a_unit_is_rejected():
    with pytest.raises(ec.InputError, match="mains must be a number without a unit; got '6dB'"):
        parse_perturbation("mains", "6dB")
