import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import wfdb

import ecgcore as ec
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.generation.output_directory import SampleFiles, write_sampling_plan
from ecgcore.generation.sampling_plan import create_sampling_plan

OPTIONS = {"n": 3, "cond": {"labels": [["NORM"], ["AFIB", "CLBBB"], ["PVC"]]}, "seed": 4, "fs": 100}


def test_recordings_have_the_signals_of_sample_and_their_labels():
    recordings = ec.sample_recordings(**OPTIONS)
    np.testing.assert_array_equal([recording.signal for recording in recordings], ec.sample(**OPTIONS))
    assert [recording.labels for recording in recordings] == [("NORM",), ("AFIB", "CLBBB"), ("PVC",)]
    assert "V" in set(recordings[2].annotations["type"])


@pytest.mark.parametrize("file_format", ["npy", "csv", "wfdb"])
def test_output_opens_as_a_labeled_corpus(tmp_path, file_format):
    recordings = ec.sample_recordings(**OPTIONS, output_dir=tmp_path, format=file_format)
    corpus = ec.open_corpus(tmp_path)
    assert [tuple(np.array(corpus.classes)[row > 0]) for row in corpus.labels] == [item.labels for item in recordings]
    beats = pd.read_csv(tmp_path / "beats.csv")
    assert beats["record"].unique().tolist() == corpus.records["record"].tolist()
    assert beats["sample"].tolist() == [sample for item in recordings for sample in item.annotations["sample"]]


def test_one_ecg_matches_its_label(tmp_path):
    ec.sample(n=1, family="simulator", cond={"rhythm": "af"}, fs=100, output_dir=tmp_path)
    assert ec.open_corpus(tmp_path).classes == ("AFIB",)
    assert pd.read_csv(tmp_path / "labels.csv")["record"].tolist() == [ec.read_recordings(tmp_path)[0].name]


def test_annotation_files_hold_the_beats_and_are_overwritten(tmp_path):
    recording = ec.sample_recordings(**OPTIONS, output_dir=tmp_path, format="wfdb")[2]
    annotation = wfdb.read_annotations(tmp_path / recording.name, annotator="atr")
    assert list(annotation.sample) == recording.annotations["sample"].tolist()
    assert list(annotation.symbol) == recording.annotations["type"].tolist()
    (tmp_path / ".samples.manifest").unlink()
    ec.sample(n=1, fs=100, output_dir=tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"samples.npy", "samples.json", "labels.csv", "beats.csv"}


def test_tables_are_not_read_as_ecgs_after_a_copy(tmp_path):
    ec.sample(**OPTIONS, output_dir=tmp_path / "out", format="wfdb")
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    recordings = ec.read_recordings(copy)
    assert (len(recordings), recordings.problems, recordings.notes) == (3, [], [])


def test_resumed_job_lists_each_beat_once(tmp_path, monkeypatch):
    monkeypatch.setattr("ecgcore.generation.sampling_plan._ECGS_PER_CHUNK", 2)
    plan = create_sampling_plan(n=6, seed=0, fs=50)
    write_sampling_plan(plan, tmp_path / "whole")
    write_batch = SampleFiles.write_annotated_batch

    def write_and_interrupt(files, batch, start, directory):
        write_batch(files, batch, start, directory)
        if start:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(SampleFiles, "write_annotated_batch", write_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_sampling_plan(plan, tmp_path / "resumed")
    assert write_sampling_plan(plan, tmp_path / "resumed") == 2
    for name in ("beats.csv", "labels.csv", "samples.npy"):
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_command_records_its_classes_and_intervals(tmp_path, run):
    run("sample", "-n", 3, "--fs", 100, "-o", tmp_path, "--classes", "sinus", "AF", "--qrs-ms", 95, "--noise-level", 0)
    assert pd.read_csv(tmp_path / "labels.csv").drop(columns="record").to_dict("list") == {
        "label": ["SINUS", "AFIB", "SINUS"],
        "qrs_ms": [95] * 3,
        "noise_level": [0] * 3,
    }


class NoiseModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.data_info = {"fs": 100, "lead_names": INDEPENDENT_LEADS, "scale": "none", "seq_length": 300}
        self.dropout = torch.nn.Dropout()

    def sample(self, n_samples, seq_length=5000, steps=1):
        return self.dropout(steps * torch.rand(n_samples, 8, seq_length) + 0.1)


def test_foreign_model_is_sampled_in_its_own_format(tmp_path):
    model = NoiseModel()
    rng_state = torch.get_rng_state()
    signals = ec.sample(model, 2, seed=1, steps=2, output_dir=tmp_path)
    assert signals.shape == (2, 12, 300)
    assert signals[:, 0].min() > 0
    assert signals[:, 0].max() > 2
    assert model.training
    assert torch.equal(torch.get_rng_state(), rng_state)
    np.testing.assert_array_equal(signals, ec.sample(model, 2, seed=1, steps=2))
    assert json.loads((tmp_path / "samples.json").read_text())["fs"] == 100
    assert ec.sample(model, 2, fs=200, derive_12=False).shape == (2, 8, 600)
    assert ec.sample_recordings(model, 1)[0].annotations is None


@pytest.mark.parametrize("option", [{"guidance": 2}, {"family": "flow"}, {"device": "cpu"}])
def test_foreign_model_refuses_options_without_effect(option):
    with pytest.raises(ec.InputError, match=next(iter(option))):
        ec.sample(NoiseModel(), 2, **option)
