"""Several leads, label fractions, statements and regression, on corpora with planted signals."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.storage import ASSETS
from ecgcore.datasets.windows import prepare_windows
from ecgcore.transfer.html_report import build_transfer_document
from ecgcore.transfer.regression import compute_regression_scores, select_penalty
from ecgcore.transfer.targets import build_target
from tests.conftest import write_corpus

FS = 50
RECORD_COUNT = 120
SUBJECTS = np.arange(RECORD_COUNT) // 2
IS_POSITIVE = SUBJECTS % 2 == 1
AGES = 20.0 + SUBJECTS
TWELVE_LEAD_PATH = ASSETS / "encoders" / "ptbxl-12-lead.safetensors"


def write_planted_corpus(directory, lead_count=12, ages=AGES):
    """Write noise whose mean is the class in the last lead, and a hundredth of the age in the lead before it."""
    directory.mkdir()
    signals = np.random.default_rng(0).normal(0, 0.05, (RECORD_COUNT, lead_count, 10 * FS))
    signals[:, -1] += IS_POSITIVE[:, None]
    signals[:, lead_count - 2] += AGES[:, None] / 100
    np.savez(directory / "ecgs.npz", signals=signals.astype(np.float32), fs=FS)
    table = pd.DataFrame(
        {"record": range(RECORD_COUNT), "patient": SUBJECTS, "label": np.where(IS_POSITIVE, "AF", "SR"), "age": ages}
    )
    table.dropna(axis=1, how="all").to_csv(directory / "labels.csv", index=False)
    return directory


def compute_lead_means(signals):
    return signals.mean(-1)


def compute_matrix(targets, network=compute_lead_means, **options):
    encoder = ec.FeatureExtractor(network, fs=FS, training_subjects=())
    options = {"leads": ["V5", "V6"], "floor_seeds": 1} | options
    return ec.cross_dataset_transfer({"means": encoder}, targets=targets, **options)


def save_and_read(matrix, directory):
    matrix.save(directory / "matrix.json")
    saved = ec.read_transfer_matrix(directory / "matrix.json")
    assert json.loads(saved.to_json()) == json.loads(matrix.to_json())
    return saved


@pytest.fixture
def planted(tmp_path):
    return write_planted_corpus(tmp_path / "planted")


def test_probe_finds_the_class_only_in_the_leads_that_carry_it(planted, tmp_path):
    holter = write_planted_corpus(tmp_path / "holter", lead_count=1)
    matrix = save_and_read(compute_matrix([holter, planted], leads=["v6", "I"], keep_embeddings="all"), tmp_path)
    assert matrix.cells["means", "planted"].result.score == 1
    assert matrix.cells["random-init", "planted"].result.n_test == 24
    assert matrix.embedding_for("means", "planted").features[:, 0].max() == pytest.approx(1, abs=0.02)
    assert [matrix.protocol[key] for key in ("leads", "input_channels", "sampling_rate")] == [["V6", "I"], 2, FS]
    assert "Input leads: V6, I." in matrix.to_latex()
    assert matrix.to_frame()["holter"].isna().all()
    assert matrix.cells["means", "holter"].result.note == "holter lacks the lead(s) V6, I."
    assert matrix.first_trained_cell == ("means", "planted")
    other_leads = compute_matrix([planted], leads=["V1", "V2"], include_random_init=False)
    assert other_leads.cells["means", "planted"].result.score < 0.8


def test_command_probes_a_twelve_lead_encoder_beside_both_baselines(tmp_path, run):
    corpus = write_corpus(tmp_path / "clinic", record_count=24)
    options = ("--input-channels", 12, "--floor-seeds", 1, "--label-fractions", "-o", tmp_path / "matrix")
    run("probe", "--source-checkpoint", f"ptbxl={TWELVE_LEAD_PATH}", "--targets", corpus, *options)
    matrix = ec.read_transfer_matrix(tmp_path / "matrix" / "transfer_matrix.json")
    assert matrix.protocol["leads"] == list(STANDARD_LEADS)
    assert matrix.label_fractions == [0.01, 0.1, 1]
    assert matrix.cells["ptbxl", "clinic"].result.score == 1
    assert matrix.to_frame().notna().all(axis=None)
    assert matrix.embedding_for("handcrafted", "clinic").features.shape[1] == 151


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--input-channels"),
        ({"leads": STANDARD_LEADS[::-1]}, "in the order I, II"),
        ({"leads": ["I", "i"]}, "distinct"),
        ({"leads": ["I", "II"], "input_channels": 12}, "names 2 lead"),
        ({"input_channels": 12, "outcome": "weight"}, "one of classes, age"),
        ({"label_fractions": [1, 10, 100]}, "at most 1"),
        ({"label_fractions": [0, 0.5]}, "above 0"),
        ({"label_fractions": [1]}, "below 1"),
    ],
)
def test_invalid_protocol_is_refused(planted, options, message):
    with pytest.raises(ec.InputError, match=message):
        ec.cross_dataset_transfer({"ptbxl": TWELVE_LEAD_PATH}, targets=[planted], **options)


def test_label_subsets_are_nested_seeded_and_hold_whole_subjects(planted):
    windows = prepare_windows(ec.open_corpus(planted), fs=FS)
    target = build_target(windows, seed=1)
    small, medium, full = map(target.select_training_rows, (0.01, 0.5, 1))
    assert [small.sum(), medium.sum(), full.sum()] == [2, 40, 80]
    assert medium[small].all()
    subjects = target.get_subjects("train")
    assert set(subjects[medium]).isdisjoint(subjects[~medium])
    assert (build_target(windows, seed=1).select_training_rows(0.5) == medium).all()
    assert (build_target(windows, seed=2).select_training_rows(0.5) != medium).any()


def test_label_curve_embeds_once_and_reaches_every_output(planted, tmp_path):
    batch_sizes = []

    def count_inputs(signals):
        batch_sizes.append(len(signals))
        return compute_lead_means(signals)

    matrix = save_and_read(compute_matrix([planted], count_inputs, label_fractions=[0.5, 0.01]), tmp_path)
    assert sum(batch_sizes) == 80 + 24
    points = matrix.to_curve_frame().query("source == 'means'")
    assert points["n_train_subjects"].tolist() == [1, 20, 40]
    assert points["score"].tolist() == [0.5, 1, 1]
    assert points["floor"].tolist() == matrix.to_curve_frame().query("source == 'random-init'")["score"].tolist()
    curve = matrix.cells["means", "planted"].curve
    assert {cell.result.n_test for cell in curve.values()} == {24}
    assert "AUROC of 0.5" in curve[0.01].result.note

    matrix.save(tmp_path / "matrix.csv")
    table = pd.read_csv(tmp_path / "matrix.csv").query("source == 'means'")
    assert table[["label_fraction", "planted"]].to_numpy().tolist() == [[0.01, 0.5], [0.5, 1], [1, 1]]
    assert r"Source & 1\% & 50\% & 100\%" in matrix.to_latex()
    assert build_transfer_document(matrix).sections[-1].table["Labels"].tolist() == ["1%", "50%", "100%"] * 2
    lines = {trace.name: trace.y for trace in ec.plot_label_curve(matrix, "planted").data}
    assert lines["means"] == (0.5, 1, 1)
    assert lines["Untrained"] == tuple(points["floor"])


def test_rare_statements_are_left_out_and_counted(planted, tmp_path):
    corpus = ec.open_corpus(planted)
    masks = {"164889003": IS_POSITIVE, "OLD": AGES >= 50, "RARE": SUBJECTS < 9, "ALWAYS": SUBJECTS >= 0}
    statements = [tuple(name for name, mask in masks.items() if mask[index]) for index in range(RECORD_COUNT)]
    corpus = replace(corpus, records=corpus.records.assign(statements=statements))
    other = write_planted_corpus(tmp_path / "other", lead_count=1)
    matrix = compute_matrix([corpus, other], outcome="statements", include_random_init=False, keep_embeddings="all")
    matrix = save_and_read(matrix, tmp_path)
    assert matrix.class_names["planted"] == ("164889003", "OLD")
    assert matrix.cells["means", "planted"].result.to_frame()["auroc"].tolist() == [1, 1]
    assert any("2 of 4 statements are left out" in note and "ALWAYS, RARE" in note for note in matrix.notes)
    assert matrix.cells["means", "other"].result.note == "other has no values of 'statements'."
    with pytest.raises(ec.InputError, match="tuples of codes"):
        compute_matrix([replace(corpus, records=corpus.records.assign(statements="AFIB"))], outcome="statements")


def test_regression_recovers_a_planted_age_and_counts_missing_values(tmp_path):
    is_missing = SUBJECTS % 6 == 0
    planted = write_planted_corpus(tmp_path / "planted", ages=np.where(is_missing, np.nan, AGES))
    other = write_planted_corpus(tmp_path / "other", lead_count=1, ages=np.nan)
    matrix = compute_matrix([planted, other], outcome="age", label_fractions=[0.01], keep_embeddings="all")
    matrix = save_and_read(matrix, tmp_path)
    cell = matrix.cells["means", "planted"]
    splits = prepare_windows(ec.open_corpus(planted), fs=FS).split(seed=42)
    train_missing, test_missing = (np.count_nonzero(is_missing[splits == name]) for name in ("train", "test"))
    assert (cell.result.n_train, cell.result.n_test) == (80 - train_missing, 24 - test_missing)
    assert any(f"{train_missing} of 80 training windows and {test_missing} of 24" in note for note in matrix.notes)
    # The mean of 500 samples with a standard deviation of 0.05 mV is off by 0.18 years on average.
    assert cell.intervals["mae"][0] < cell.result.score < cell.intervals["mae"][1] < 0.4
    assert cell.result.metrics["r2"] > 0.999
    assert cell.lift["mae"][0] == pytest.approx(cell.floor["mae"][0] - cell.result.score)
    assert cell.lift["mae"][1] > 0
    assert cell.get_verdict("mae") == "inconclusive"  # One untrained seed.
    assert "fewer than 2 training subjects" in cell.curve[0.01].result.note
    assert len(matrix.embedding_for("means", "planted").labels) == cell.result.n_test

    assert matrix.to_frame()["other"].isna().all()
    with pytest.raises(ec.InputError, match="mae, r2"):
        matrix.to_frame("auroc_macro")
    assert set(matrix.to_export_frame()["metric"]) == {"mae", "r2"}
    assert "R$^2$ of a linear probe" in matrix.to_latex()
    assert ec.plot_transfer_matrix(matrix).data[1].reversescale
    assert {"MAE", "R²"} <= {section.title for section in build_transfer_document(matrix).sections}

    content = json.loads(matrix.to_json())
    content["cells"]["means->other"]["task"] = "binary"
    (tmp_path / "mixed.json").write_text(json.dumps(content))
    with pytest.raises(ec.InputError, match="does not match the metric"):
        ec.read_transfer_matrix(tmp_path / "mixed.json")


def test_constant_features_do_not_beat_the_floor_in_regression(planted):
    matrix = compute_matrix([planted], lambda signals: torch.ones(len(signals), 3), outcome="age")
    cell = matrix.cells["means", "planted"]
    assert cell.result.metrics["r2"] <= 0
    assert cell.exceeds_baseline("mae") is False


def test_ridge_probe_and_weighted_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 6)) * [1, 10, 100, 1, 1, 0]
    values = features[:, 0] + features[:, 1] / 10 + rng.normal(size=80)
    penalty = select_penalty(features[:50], values[:50], None)
    model = make_pipeline(StandardScaler(), Ridge(50 * penalty)).fit(features[:50], values[:50])
    expected = model.predict(features[50:])
    result = ec.linear_probe(features[:50], values[:50], features[50:], values[50:], task="regression")
    weights = rng.integers(3, size=30).astype(float)
    weighted_scores = compute_regression_scores(values[50:], expected[:, None], weights[:, None])
    for name, compute_score in (("mae", mean_absolute_error), ("r2", r2_score)):
        assert result.metrics[name] == pytest.approx(compute_score(values[50:], expected), rel=1e-5)
        assert weighted_scores[name][0] == pytest.approx(compute_score(values[50:], expected, sample_weight=weights))


def test_penalty_does_not_reward_memorizing_subjects():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(30), 5)
    features = rng.normal(size=(30, 40))[subjects]
    values = rng.normal(size=30)[subjects]
    assert select_penalty(features, values, None) < 1e-3
    assert select_penalty(features, values, subjects) > 0.1


def test_linear_probe_does_not_classify_a_continuous_target_silently():
    ages = np.arange(30, 60)
    with pytest.raises(ec.InputError, match="task='regression'"):
        ec.linear_probe(ages, ages + 0.5, ages, ages + 0.5)
    halves = ages % 3 / 2
    assert ec.linear_probe(halves, halves, halves, halves, task="classification").task == "multiclass"
    with pytest.raises(ec.InputError, match="one number"):
        ec.linear_probe([0, 1], ["SR", "AF"], [0, 1], ["SR", "AF"], task="regression")
    with pytest.raises(ec.InputError, match="train_groups"):
        ec.linear_probe([0, 1], [0, 1], [0, 1], [0, 1], train_groups=[0, 1])
