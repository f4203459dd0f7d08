"""Which floor a cell gets, and what the verdict and the exports claim."""

import numpy as np
import pytest
from torch import nn

import ecgcore as ec
from devtools.verdict_rates.transfer import simulate_rates
from ecgcore.core.storage import ASSETS
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.preparation import InputSpec
from ecgcore.transfer.embedding import compute_embeddings
from ecgcore.transfer.floors import build_floors
from ecgcore.transfer.html_report import build_transfer_document
from ecgcore.transfer.lift import classify_lift
from ecgcore.transfer.probing import open_feature_source
from tests.models.helpers import ENCODER_PATH
from tests.sites import write_site

TWELVE_LEAD_PATH = ASSETS / "encoders" / "ptbxl-12-lead.safetensors"


@pytest.fixture
def site(tmp_path):
    return write_site(tmp_path / "site", fs=100)


def build_module(width=4, stride=5, activation=nn.ReLU):
    layers = [nn.Conv1d(1, 4, 5, stride), activation(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, width)]
    return nn.Sequential(*layers)


def get_floors(*encoders, leads=("II",)):
    sources = {str(index): open_feature_source(encoder) for index, encoder in enumerate(encoders)}
    return list(build_floors(sources, InputSpec(100, 10, leads), range(2), InputLog()).values())


@pytest.mark.parametrize("options", [{"width": 8}, {"stride": 2}, {"activation": nn.Tanh}])
def test_headless_modules_that_differ_have_a_floor_each(options):
    first, second, third = get_floors(build_module(), build_module(**options), build_module())
    assert first is third
    assert first.name != second.name


def test_classifiers_that_differ_only_in_their_head_share_a_floor():
    first, second = get_floors(*(ec.ResNet1dClassifier(1, class_count, width=4) for class_count in (2, 5)))
    assert first is second


def test_floor_of_a_callable_has_its_scaling():
    encoders = [ec.FeatureExtractor(lambda signals: signals.std(2), scaling=name) for name in ("none", "zscore")]
    floors = get_floors(*encoders, leads=("I", "II"))
    assert [floor.sources[0].extractor.scaling for floor in floors] == ["none", "zscore"]


def test_embeddings_of_an_unknown_input_have_no_verdict(site, tmp_path):
    arrays, _ = compute_embeddings(TWELVE_LEAD_PATH, site)
    np.savez(tmp_path / "e.npz", features=arrays["features"], record=arrays["record"])
    matrix = ec.cross_dataset_transfer({"file": tmp_path / "e.npz"}, targets=[site], include_handcrafted=True)
    assert matrix.sources == ["file", "handcrafted"]
    assert matrix.verdict().startswith("There is no verdict.")
    assert "no verdict" in matrix.to_latex()
    assert "does not record its input" in build_transfer_document(matrix).to_html()


def test_twelve_lead_embeddings_get_a_twelve_lead_floor_or_none(site, tmp_path):
    np.savez(tmp_path / "e.npz", **compute_embeddings(TWELVE_LEAD_PATH, site)[0])
    options = {"targets": [site], "floor_seeds": 2}
    matrix = ec.cross_dataset_transfer({"file": tmp_path / "e.npz"}, **options)
    assert (matrix.protocol["input_channels"], matrix.protocol["sampling_rate"]) == (12, 100)
    assert matrix.cells["file", "site"].lift

    mixed = ec.cross_dataset_transfer({"file": tmp_path / "e.npz", "ptbxl": ENCODER_PATH}, **options)
    assert mixed.to_export_frame()["floor"].to_dict() == {"random-init": "", "file": "none", "ptbxl": "random-init"}
    assert mixed.details().set_index("Source").loc["file", "Above the floor"] == "no floor"
    assert "same input: 1 of 2 cells" in mixed.verdict()
    assert not mixed.exceeds_all_floors()


def test_two_encoders_of_one_corpus_are_on_their_own_corpus(single_lead_run, corpus, tmp_path):
    matrix = ec.cross_dataset_transfer({"a": single_lead_run, "b": single_lead_run}, targets=[corpus])
    assert "of 2 cells on their own corpus" in matrix.verdict()
    assert "another corpus" not in matrix.verdict()
    matrix.save(tmp_path / "matrix.json")
    assert ec.read_transfer_matrix(tmp_path / "matrix.json").verdict() == matrix.verdict()


def test_a_module_is_not_claimed_to_come_from_another_corpus(site):
    encoder = ec.FeatureExtractor(build_module(), fs=100)
    matrix = ec.cross_dataset_transfer({"a": encoder}, targets=[site], sampling_rate=100, floor_seeds=1)
    assert "0 of 1 cells whose training corpus is not recorded" in matrix.verdict()
    assert "inconclusive in 1 of 1 cells: a verdict needs floor_seeds" in matrix.verdict()


def test_exports_hold_the_lifts_and_name_the_metric():
    matrix = ec.read_transfer_matrix(ASSETS / "matrices" / "kanres.json")
    cell = matrix.cells["ptbxl", "ptbxl"]
    lift, low, _ = cell.lift["accuracy"]
    assert matrix.to_export_frame("accuracy", lift=True).loc["ptbxl", ["metric", "ptbxl"]].tolist() == [
        "accuracy lift",
        lift,
    ]
    assert set(matrix.to_export_frame("f1_macro")["metric"]) == {"f1_macro"}
    assert list(matrix.to_export_frame()) == matrix.targets
    latex = matrix.to_latex("accuracy", lift=True)
    assert "Lift in Accuracy" in latex
    assert f"& {lift:.3f}" in latex
    assert f"({low:.3f}" in latex
    assert f"{cell.result.metrics['accuracy']:.3f}" not in latex


@pytest.mark.parametrize(
    ("metric", "lift", "floor", "subject_count", "expected"),
    [
        ("auroc_macro", [0.1, 0.08, 0.12], [0.69, 0.7, 0.71], 500, "yes"),
        ("auroc_macro", [0.04, 0.03, 0.05], [0.67, 0.7, 0.73], 500, "inconclusive"),
        ("auroc_macro", [0, -0.01, 0.01], [0.69, 0.7, 0.71], 500, "no"),
        ("auroc_macro", [0, -0.2, 0.2], [0.69, 0.7, 0.71], 20, "inconclusive"),
        ("auroc_macro", [0.5, 0.5, 0.5], [0.5, 0.5, 0.5], 4, "inconclusive"),
        ("auroc_macro", [0, 0, 0], [1, 1, 1], 500, "inconclusive"),
        ("auroc_macro", [-0.2, -0.25, -0.15], [1, 1, 1], 500, "no"),
        ("mae", [3, 2, 4], [9.9, 10, 10.1], 500, "yes"),
        ("mae", [0, -0.2, 0.2], [9.9, 10, 10.1], 500, "no"),
    ],
)
def test_lift_verdict(metric, lift, floor, subject_count, expected):
    assert classify_lift(metric, lift, floor, subject_count) == expected


def test_simulated_rates():
    rates = simulate_rates(300, seed_count=10, corpus_count=12, seed=1)
    assert rates["false alarms"] <= 0.06
    assert rates["power"] > 0.4
