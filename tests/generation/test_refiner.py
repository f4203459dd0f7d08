import numpy as np
import pytest
import torch

import ecgcore as ec
from ecgcore.generation.flow import refiner_training
from ecgcore.generation.flow.checkpoint import BUNDLED_GENERATOR_PATH
from ecgcore.generation.flow.refiner import STORED_PREFIX, Refiner, refine_ecgs
from ecgcore.generation.flow.refiner_training import fit_refiner
from ecgcore.io.weights import read_weights, write_weights
from ecgcore.models.layers import build_with_seed
from ecgcore.signal.filters import apply_low_pass, resample


def test_checkpoint_without_a_refiner_adds_its_beats_and_noise_unchanged(tmp_path):
    arrays, description = read_weights(BUNDLED_GENERATOR_PATH)
    flow_arrays = {key: values for key, values in arrays.items() if not key.startswith(STORED_PREFIX)}
    write_weights(tmp_path / "old.safetensors", flow_arrays, description)
    beats, noise = apply_low_pass(np.random.default_rng(0).standard_normal((2, 3, 8, 5000)), 500, 40).astype(np.float32)
    refined = refine_ecgs(ec.load_model(tmp_path / "old.safetensors").refiner, beats, noise, np.ones(3), 10)
    assert np.abs(refined - beats - noise).max() < 1e-3


def test_refined_ecg_is_the_same_at_100_and_500_hz_below_25_hz():
    slow, fast = (ec.sample(n=8, seed=1, fs=fs) for fs in (100, 500))
    # The samples at 100 Hz are the centers of each five at 500 Hz.
    difference = apply_low_pass(resample(fast[..., 2:], 500, 100)[..., :990] - slow[..., :990], 100, 25)
    assert difference[..., 20:-20].std() < 0.004


def test_output_has_no_power_at_the_nyquist_frequency():
    power = np.abs(np.fft.rfft(ec.sample(n=16, seed=1, fs=100) * np.hanning(1000))) ** 2
    assert power[..., -5:].mean() < 1e-3 * power[..., 380:420].mean()


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(refiner_training, "_STEPS_PER_STATE", 3)
    monkeypatch.setattr(refiner_training, "_WARM_UP_STEP_COUNT", 1)
    parts = 0.1 * np.random.default_rng(0).standard_normal((4, 2, 8, 400), np.float32)
    resumed, uninterrupted, untrained = (build_with_seed(Refiner, 0) for _ in range(3))

    def interrupt_late(fraction, _message):
        if fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_refiner(resumed, parts[:, 0], parts, 6, 0, tmp_path / "state", interrupt_late)
    fit_refiner(resumed, parts[:, 0], parts, 6, 0, tmp_path / "state")
    fit_refiner(uninterrupted, parts[:, 0], parts, 6, 0)
    assert torch.equal(resumed.stem.weight, uninterrupted.stem.weight)
    assert not torch.equal(resumed.stem.weight, untrained.stem.weight)
