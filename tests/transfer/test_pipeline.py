import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import ecgcore as ec
from ecgcore.datasets.windows import prepare_windows
from ecgcore.runs.training import train_run
from ecgcore.transfer.html_report import build_transfer_document
from tests.conftest import write_corpus
from tests.models.helpers import ENCODER_PATH


def test_saved_matrix_equals_a_recomputed_one(single_lead_run, corpus, data_directory, tmp_path, run, monkeypatch):
    targets = [corpus, write_corpus(data_directory / "other", seed=1)]
    output_options = ("-o", tmp_path, "--report", tmp_path / "report.html")
    run("probe", "--source-checkpoint", f"clinic={single_lead_run}", "--targets", *targets, *output_options)
    saved = ec.read_transfer_matrix(tmp_path / "transfer_matrix.json")
    monkeypatch.setenv("ECGCORE_CACHE", str(tmp_path / "empty-cache"))
    expected = ec.cross_dataset_transfer(
        {"clinic": single_lead_run}, targets=targets, keep_embeddings="diagonal", include_handcrafted=True
    )
    pd.testing.assert_frame_equal(saved.to_frame(), expected.to_frame(), check_exact=True)
    assert saved.sources == ["random-init", "clinic", "handcrafted"]
    assert saved.cells["clinic", "other"].floor == expected.cells["clinic", "other"].floor
    assert len(saved.cells["clinic", "other"].floor["accuracy"]) == 3
    assert "upsampled" in saved.cells["clinic", "other"].result.note
    assert expected.embedding_for("clinic", "other") is None
    np.testing.assert_array_equal(
        saved.embedding_for("clinic", "clinic").features, expected.embedding_for("clinic", "clinic").features
    )
    assert (tmp_path / "transfer_matrix.tex").read_text() == expected.to_latex()


def test_adding_an_encoder_computes_only_its_row(single_lead_run, corpus):
    ec.cross_dataset_transfer({"clinic": single_lead_run}, targets=[corpus])
    with mock.patch.object(
        ec.FeatureExtractor, "__call__", autospec=True, side_effect=ec.FeatureExtractor.__call__
    ) as spy:
        ec.cross_dataset_transfer({"clinic": single_lead_run, "ptbxl": ENCODER_PATH}, targets=[corpus])
    assert {call.args[0].model_name for call in spy.call_args_list} == {"kanres"}


def test_training_subjects_of_the_encoder_are_not_scored(corpus, tmp_path):
    train_run("gru", corpus, tmp_path, leads="single", test_split=0.05, val_split=0.05, width=4, epochs=1)
    training_subjects = json.loads((tmp_path / "split_info.json").read_text())["train_groups"]
    windows = prepare_windows(ec.open_corpus(corpus), fs=300)
    is_leaked = np.isin(windows.subjects[windows.split() == "test"], training_subjects)
    assert is_leaked.any()

    result = ec.probe_encoder(tmp_path, corpus)
    assert result.n_test == np.count_nonzero(~is_leaked)
    assert "left out" in result.note


def test_module_that_rejects_the_input_length_gives_nan_with_a_note(corpus):
    with pytest.warns(ec.MeasurementWarning, match="no sampling rate"):
        matrix = ec.cross_dataset_transfer({"custom": torch.nn.Linear(5000, 4)}, targets=[corpus])
    result = matrix.cells["custom", "clinic"].result
    assert np.isnan(result.score)
    assert "cannot take" in result.note


def test_unusable_ecgs_are_counted_beside_the_verdict(corpus, tmp_path):
    signals = np.load(corpus / "ecgs.npz")["signals"]
    signals[::2] = np.nan
    np.savez(corpus / "ecgs.npz", signals=signals, fs=100)
    ec.cross_dataset_transfer({"ptbxl": ENCODER_PATH}, targets=[corpus]).save(tmp_path / "matrix.json")
    matrix = ec.read_transfer_matrix(tmp_path / "matrix.json")
    for text in (matrix.verdict(), matrix.to_latex(), build_transfer_document(matrix).to_html()):
        assert "Left out 30 of 60 ECGs of clinic" in text
    with mock.patch("ecgcore.transfer.cells.Cell.exceeds_baseline", return_value=True):
        assert not matrix.exceeds_all_floors()
