import json
from unittest import mock

import numpy as np
import pytest

from ecgcore.models.checkpoints import CHECKPOINT_NAME, load_checkpoint, save_checkpoint
from ecgcore.models.inference import run_batches
from ecgcore.runs.evaluation import evaluate_run


@pytest.fixture
def train_arguments(corpus, tmp_path):
    options = ("--seed", 7, "--test-split", 0.3, "--width", 4, "--epochs", 1)
    return "train", "-m", "xresnet", "-d", corpus, *options, "-o", tmp_path / "run", "--json"


def test_evaluate_uses_the_recorded_split(train_arguments, corpus, tmp_path, run, monkeypatch):
    expected = json.loads(run(*train_arguments).out)["brier"]
    monkeypatch.setenv("ECGCORE_CACHE", str(tmp_path / "empty-cache"))
    arguments = ("evaluate", "--checkpoint", tmp_path / "run", "-d", corpus, "--json")
    assert json.loads(run(*arguments).out)["brier"] == pytest.approx(expected, abs=1e-5)
    assert "contradicts" in run(*arguments, "--seed", 8, "--no-calibration").err


def test_recorded_splits_partition_the_subjects(train_arguments, tmp_path, run):
    run(*train_arguments)
    split_info = json.loads((tmp_path / "run" / "split_info.json").read_text())
    subjects = split_info["train_groups"] + split_info["val_groups"] + split_info["test_groups"]
    assert len(subjects) == len(set(subjects)) == 30


def test_existing_run_is_not_overwritten(train_arguments, run):
    run(*train_arguments)
    assert "already exists" in run(*train_arguments, status=1).err


def test_logits_are_recomputed_only_for_other_weights_or_signals(single_lead_run, corpus):
    def evaluate_logits():
        with mock.patch("ecgcore.models.classifier_network.run_batches", wraps=run_batches) as spy:
            return evaluate_run(single_lead_run, str(corpus)).test.logits, spy.called

    original_logits, _ = evaluate_logits()
    logits, is_recomputed = evaluate_logits()
    assert not is_recomputed
    assert np.array_equal(logits, original_logits)

    model, metadata = load_checkpoint(single_lead_run)
    model.head.bias.data[1] += 1
    save_checkpoint(single_lead_run / CHECKPOINT_NAME, model, metadata)
    logits, _ = evaluate_logits()
    assert not np.allclose(logits, original_logits)

    arrays = dict(np.load(corpus / "ecgs.npz"))
    arrays["signals"][0, 1, 0] += 1
    np.savez(corpus / "ecgs.npz", **arrays)
    _, is_recomputed = evaluate_logits()
    assert is_recomputed
