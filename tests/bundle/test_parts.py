"""Smoke tests: each trained part is built from tiny synthetic corpora into a temporary directory."""

import importlib
import re
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import wfdb

import ecgcore
from devtools.examples import create_gaussian_ecg
from ecgcore.bundle import classifiers, references, results, synthetic_signals
from ecgcore.bundle.parts import rebuild_assets
from ecgcore.bundle.torch_layers import TorchLayers
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.progress import ignore_progress
from ecgcore.core.storage import ASSETS, get_data_directory
from ecgcore.datasets.registry import SUPERCLASSES
from ecgcore.io.weights import read_weights
from ecgcore.io.writers import write_wfdb
from ecgcore.signal._layers import NumpyLayers
from ecgcore.signal.strips import run_strip_network


def get_asset_modification_times():
    return {path: path.stat().st_mtime_ns for path in ASSETS.rglob("*")}


@pytest.fixture
def build_part(tmp_path):
    """Return a function that builds a part and returns the relative paths of the output files."""
    modification_times = get_asset_modification_times()

    def build(name):
        rebuild_assets([name], ignore_progress, tmp_path)
        return {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}

    yield build
    assert get_asset_modification_times() == modification_times


def write_record(name, signal, fs, lead_names=("I", "II")):
    stem = get_data_directory() / name
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_wfdb(ecgcore.Recording(np.tile(signal, (len(lead_names), 1)), fs, lead_names), stem)
    return stem


def write_delineated_record(name, annotators, lead_names=("I", "II")):
    signal, peaks = create_gaussian_ecg()
    stem = write_record(name, signal, 500, lead_names)
    samples = (peaks[:-1, None] + [-100, -80, -60, -15, 0, 30, 100, 140, 180]).ravel()
    wfdb.wrann(stem.name, "atr", samples, list("(p)(N)(t)" * (len(peaks) - 1)), write_dir=str(stem.parent))
    for annotator in annotators:
        shutil.copy(stem.with_suffix(".atr"), stem.with_suffix(f".{annotator}"))


def write_holter_record(name, signal, samples, symbols):
    stem = write_record(name, signal, 360)
    wfdb.wrann(stem.name, "atr", np.array(samples), symbols, write_dir=str(stem.parent))


@pytest.fixture
def measurement_corpora(monkeypatch):
    """Write one or two records of each corpus that the measurement models are trained on."""
    write_delineated_record("ludb/data/1", [lead.lower() for lead in STANDARD_LEADS], STANDARD_LEADS)
    write_delineated_record("qtdb/sel100", ["q1c"])
    signal, peaks = create_gaussian_ecg(360, 6, 100, first_peak_s=0.3)
    peaks = (peaks + len(signal) * np.arange(80)[:, None]).ravel()
    signal = np.tile(signal, 80)
    write_holter_record("mitdb/101", signal, peaks, ["N"] * len(peaks))
    write_holter_record("cudb/cu01", signal[: 30 * 360], [15 * 360], ["["])
    for kind in ("em", "ma", "bw"):
        write_record(f"nstdb/{kind}", np.random.default_rng(0).standard_normal(750 * 360), 360)

    clean, _ = create_gaussian_ecg()
    noisy = clean + 0.1 * np.random.default_rng(0).standard_normal(len(clean))
    for name, signal in {"acceptable": clean, "unacceptable": noisy}.items():
        stem = write_record(f"cinc2011/set-a/{name}", signal, 500)
        stem.with_name(f"RECORDS-{name}").write_text(name)
    for name, signal in {"A1": clean, "A2": clean, "A3": noisy}.items():
        write_record(f"af-classification/{name}", signal, 500, ("I",))
    (get_data_directory() / "af-classification" / "REFERENCE-v3.csv").write_text("A1,N\nA2,N\nA3,~\n")
    write_record("chapman/JS00001", clean, 500, STANDARD_LEADS)
    cart_path = get_data_directory() / references.CHAPMAN_CART_TABLE
    cart_path.parent.mkdir(parents=True)
    cart_path.write_text("record,rhythm,qrs_ms,qt_ms\nJS00001,SR,90,400\n")

    ptbxl_record = ecgcore.Recording(ecgcore.sample(n=1, family="simulator", fs=100, seed=0)[0], 100, STANDARD_LEADS)
    monkeypatch.setattr(references, "iter_ptbxl_records", lambda _: [(ptbxl_record, frozenset({"STACH", "PVC"}))])
    monkeypatch.setattr(references, "MITDB_TRAINING_RECORDS", (101,))
    monkeypatch.setattr(synthetic_signals, "_NOISE_BANK_S", 300)
    yield
    synthetic_signals._build_noise_bank.cache_clear()


def assert_matches_bundled_layout(directory, filename):
    weights, _ = read_weights(directory / filename)
    bundled_weights, _ = read_weights(ASSETS / filename)
    assert {name: array.shape for name, array in weights.items()} == {
        name: array.shape for name, array in bundled_weights.items()
    }
    assert all(np.isfinite(array).all() for array in weights.values())


@pytest.mark.usefixtures("measurement_corpora")
@pytest.mark.parametrize(
    "part", ["detector", "strips", "morphology", "delineator", "conduction", "reversal", "acceptance"]
)
def test_measurement_model_is_trained(build_part, tmp_path, monkeypatch, part):
    module = importlib.import_module(f"ecgcore.bundle.{part}")
    for name in vars(module):
        if re.fullmatch(r"_\w*(STEP|SIMULATED\w*|SYNTHETIC|ASSEMBLED|EXAMPLE)_COUNT|_EXCERPTS_PER_RECORD", name):
            monkeypatch.setattr(module, name, 4)
    assert build_part(part) == {f"measures/{part}.safetensors"}
    assert_matches_bundled_layout(tmp_path, f"measures/{part}.safetensors")


def test_exported_layers_match_the_trained_ones():
    inputs = np.random.default_rng(0).standard_normal((3, 401, 1), np.float32)
    layers = TorchLayers()
    run_strip_network(layers, torch.from_numpy(inputs))
    exported = NumpyLayers(layers.export_weights())
    expected = run_strip_network(layers, torch.from_numpy(inputs)).detach().numpy()
    assert run_strip_network(exported, inputs) == pytest.approx(expected, abs=1e-5)


@pytest.fixture
def ptbxl():
    signal, _ = create_gaussian_ecg(100)
    indices = np.arange(20)
    filenames = [f"records100/{index}_lr" for index in indices]
    for index, filename in enumerate(filenames):
        write_record(f"ptbxl/{filename}", np.roll(signal, index), 100, STANDARD_LEADS)
    directory = get_data_directory() / "ptbxl"
    columns = {
        "ecg_id": indices,
        "patient_id": indices,
        "age": 50,
        "sex": 0,
        "scp_codes": [str({name: 100}) for name in SUPERCLASSES] * 4,
        "strat_fold": np.repeat([1, results.LABEL_CLASSIFIER_FOLD, 9, 10], 5),
        "filename_lr": filenames,
        "filename_hr": "missing",
    }
    pd.DataFrame(columns).to_csv(directory / "ptbxl_database.csv", index=False)
    pd.DataFrame({"diagnostic_class": SUPERCLASSES}, SUPERCLASSES).to_csv(directory / "scp_statements.csv")


@pytest.mark.usefixtures("ptbxl")
def test_runs_are_trained_and_bundled_without_demographics(build_part, tmp_path, monkeypatch):
    name = "ptbxl-xresnet-seed1"
    monkeypatch.setattr(classifiers, "_EXAMPLE_RUNS", {name: classifiers._EXAMPLE_RUNS[name]})
    monkeypatch.setattr(classifiers, "train_run", partial(classifiers.train_run, epochs=1, width=4))
    assert build_part("runs") >= {f"runs/{name}/run_metadata.json", "encoders/ptbxl-12-lead.safetensors"}
    with np.load(classifiers.get_work_directory() / name / "logits.npz") as arrays:
        assert "test_age" in arrays
    with np.load(tmp_path / "runs" / name / "logits.npz") as arrays:
        assert "test_age" not in arrays


@pytest.mark.usefixtures("ptbxl")
def test_encoders_are_trained(build_part, tmp_path, monkeypatch):
    monkeypatch.setattr(classifiers, "_ENCODER_EPOCHS", {"ptbxl": 1})
    assert build_part("encoders") == {"encoders/kanres-ptbxl.safetensors", "encoders/crnn-ptbxl.safetensors"}
    assert_matches_bundled_layout(tmp_path, "encoders/crnn-ptbxl.safetensors")


@pytest.mark.usefixtures("ptbxl")
def test_label_classifier_is_trained(build_part, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "_LABEL_CLASSIFIER_CONFIG", replace(results._LABEL_CLASSIFIER_CONFIG, epochs=1))
    path = results.LABEL_CLASSIFIER_PATH.relative_to(ASSETS)
    assert build_part("judge") == {path.as_posix(), path.with_suffix(".json").as_posix()}
    assert_matches_bundled_layout(tmp_path, path)


def test_unknown_part_is_rejected(build_part):
    with pytest.raises(ecgcore.InputError, match=r"PART must be one of detector, .*got 'detectors'"):
        build_part("detectors")


@pytest.mark.usefixtures("ptbxl")
def test_diagnosis_classifier_is_trained(build_part, tmp_path, monkeypatch):
    monkeypatch.setattr(classifiers, "_DIAGNOSIS_TRAINING", replace(classifiers._DIAGNOSIS_TRAINING, epochs=1))
    assert build_part("diagnoses") == {"encoders/ptbxl-diagnoses.safetensors"}
    assert_matches_bundled_layout(tmp_path, "encoders/ptbxl-diagnoses.safetensors")
