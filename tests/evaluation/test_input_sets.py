"""Arrays, single paths, mappings and generators as the inputs of `score_generators`."""

import time
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import torch

import ecgcore as ec
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.evaluation.input_sets import open_generated_sets
from ecgcore.evaluation.sampled_sets import SamplingRequest
from ecgcore.io.read_options import ReadOptions

SAMPLING_SECONDS = 0.05
ECGS = ec.sample(n=12, family="simulator", fs=100, seed=0)


class SlowSampler(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def sample(self, n_samples, cond=None):
        assert not self.training
        time.sleep(SAMPLING_SECONDS)
        return self.gain * torch.from_numpy(ECGS[:n_samples])


def open_sets(generated, fs=100, count=4, **sample_options):
    with ExitStack() as stack:
        return open_generated_sets(generated, SamplingRequest(count, 100, sample_options), ReadOptions(fs=fs), stack)


@pytest.mark.parametrize(
    ("generated", "expected"),
    [
        (ECGS, {"generated": 12}),
        (torch.from_numpy(ECGS), {"generated": 12}),
        (list(ECGS), {"generated": 12}),
        ([ECGS[:5], ECGS[5:]], {"generated #1": 5, "generated #2": 7}),
        ({"a": ECGS[:5], "b": SlowSampler()}, {"a": 5, "b": 4}),
        (pd.DataFrame(ECGS[0]), {"generated": 1}),
    ],
)
def test_each_form_of_input_gives_its_sets(generated, expected):
    assert {ecgs.name: len(ecgs.entries) for ecgs in open_sets(generated)} == expected


def test_one_path_is_one_set(tmp_path):
    np.save(tmp_path / "set.npy", ECGS)
    assert [ecgs.name for ecgs in open_sets(str(tmp_path / "set.npy"))] == ["set.npy"]


@pytest.mark.parametrize(
    ("generated", "message"),
    [([], "at least one set"), (ECGS, "generated: an array has no sampling rate"), (SlowSampler(), "no attribute fs")],
)
def test_incomplete_input_is_rejected(generated, message):
    with pytest.raises(ec.InputError, match=message):
        open_sets(generated, fs=None)


def test_a_sampler_must_return_the_requested_count():
    with pytest.raises(ec.InputError, match="must return 20 ECGs; got 12"):
        open_sets(SlowSampler(), count=20)


def test_the_costs_are_those_of_sampling():
    sampler = SlowSampler()
    (ecgs,) = open_sets(sampler, cond={"heart_rate": 70})
    assert ecgs.costs["inference_time_ms"] >= 1000 * SAMPLING_SECONDS
    assert ecgs.costs["total_parameters"] == 1
    assert ecgs.table.rows["heart_rate"].tolist() == [70] * 4
    assert sampler.training


def test_an_ecgen_model_states_its_format():
    class Model:
        def __init__(self):
            self.data_info = {"fs": 250, "lead_names": list(INDEPENDENT_LEADS), "scale": "zscore"}

        def sample(self, n):
            return ECGS[:n, :8]

    recording = open_sets(Model())[0].head[0]
    assert (recording.fs, recording.lead_names, recording.units) == (250, INDEPENDENT_LEADS, "NU")


def test_arrays_and_a_loaded_generator_give_a_report():
    generated = {"copies": ECGS[8:], "simulator": ec.load_model(family="simulator")}
    report = ec.score_generators(ECGS[:4], generated, train=ECGS[8:], fs=100, sample_options={"seed": 1})
    assert report.to_frame().loc["copies", "privacy"] == "fail"
    summary = report.summary()["generators"]["simulator"]
    assert summary["n"] == 4
    assert summary["costs"]["throughput_samples_per_sec"] > 0
