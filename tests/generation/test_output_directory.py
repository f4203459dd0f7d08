import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.generation.output_directory import write_sampling_plan
from ecgcore.generation.sampling_plan import create_sampling_plan
from tests.conftest import ROOT

SIMULATE = ("sample", "--family", "simulator", "--fs", 100, "-n", 2)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def create_plan(seed=0):
    return create_sampling_plan(n=300, family="simulator", seed=seed, fs=50, seq_length=100)


def run_until_halfway(plan, directory):
    def raise_after_half(fraction, _):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_sampling_plan(plan, directory, progress=raise_after_half)


def generate_expected(seed=0):
    return ec.sample(n=300, family="simulator", seed=seed, fs=50, seq_length=100)


def test_overwrite_keeps_the_users_files_with_similar_names(tmp_path, run):
    names = ("sample_001.hea", "sample_001.dat", "sample_2024_patients.xlsx", "samples.docx", "samples.zip")
    for name in names:
        (tmp_path / name).write_text("mine")
    run(*SIMULATE, "-o", tmp_path, "--format", "csv")
    run(*SIMULATE, "-o", tmp_path, "--overwrite")
    assert {path.name for path in tmp_path.glob("sample*")} == {*names, "samples.json", "samples.npy"}


def test_failed_command_leaves_the_earlier_samples(tmp_path, run):
    run(*SIMULATE, "-o", tmp_path / "out")
    before = read_files(tmp_path / "out")
    signal = ec.sample(n=1, family="simulator", fs=100)[0]
    pd.DataFrame({"time [s]": np.arange(1000) / 100, "I": signal[0]}).to_csv(tmp_path / "part.csv", index=False)
    output = run(*SIMULATE, "-o", tmp_path / "out", "--overwrite", "--complete", tmp_path / "part.csv", status=1)
    assert "cannot complete" in output.err
    assert read_files(tmp_path / "out") == before


def test_completion_does_not_replace_its_input(tmp_path, run):
    ec.write_samples(ec.sample(n=1, family="simulator", fs=100)[:, :2], tmp_path, ["I", "II"], 100, "csv")
    output = run("sample", "-n", 1, "--complete", tmp_path / "sample_01.csv", "-o", tmp_path, "--overwrite", status=1)
    assert "is also an input" in output.err


def test_overwrite_replaces_samples_of_format_version_1(tmp_path, run):
    with zipfile.ZipFile(ROOT / "tests" / "stored" / "version-1.zip") as archive:
        archive.extractall(tmp_path)
    run(*SIMULATE, "-o", tmp_path / "samples", "--format", "wfdb", "--overwrite")
    assert [recording.fs for recording in ec.read_recordings(tmp_path / "samples")] == [100, 100]


def test_concurrent_job_on_the_same_directory_is_refused(tmp_path):
    def start_second_job(*_):
        with pytest.raises(ec.InputError, match="Another ecgcore job"):
            write_sampling_plan(create_plan(seed=1), tmp_path, overwrite=True)

    write_sampling_plan(create_plan(), tmp_path, progress=start_second_job)
    np.testing.assert_array_equal(np.load(tmp_path / "samples.npy"), generate_expected())


def test_interrupted_job_resumes_to_the_same_file(tmp_path):
    run_until_halfway(create_plan(), tmp_path)
    assert not list(tmp_path.glob("[!.]*"))
    assert write_sampling_plan(create_plan(), tmp_path) == 128
    np.testing.assert_array_equal(np.load(tmp_path / "samples.npy"), generate_expected())


def test_interrupted_job_is_not_resumed_with_another_seed(tmp_path):
    run_until_halfway(create_plan(), tmp_path)
    assert write_sampling_plan(create_plan(seed=1), tmp_path) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "samples.npy"), generate_expected(seed=1))


def test_job_starts_again_if_its_partial_file_was_deleted(tmp_path):
    run_until_halfway(create_plan(), tmp_path)
    next(tmp_path.rglob("samples.npy")).unlink()
    write_sampling_plan(create_plan(), tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "samples.npy"), generate_expected())


def test_csv_copied_alone_is_still_marked_synthetic(tmp_path, run):
    run(*SIMULATE, "-o", tmp_path / "out", "--format", "csv")
    shutil.copy(tmp_path / "out" / "sample_01.csv", tmp_path / "ecg.csv")
    (recording,) = ec.read_recordings(tmp_path / "ecg.csv", fs=100)
    assert recording.synthetic
    assert recording.lead_names == STANDARD_LEADS


def test_infinite_value_is_refused_for_wfdb(tmp_path):
    with pytest.raises(ec.InputError, match=r"samples\[0\] contains an infinite value"):
        ec.write_samples(np.full((1, 1, 500), np.inf), tmp_path / "out", ["II"], 100, "wfdb")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", ["npy", "csv", "wfdb"])
def test_command_writes_the_functions_samples_marked_as_synthetic(tmp_path, run, format):
    run("sample", "-n", 3, "--seed", 5, "--fs", 100, "--rhythm", "af", "--format", format, "-o", tmp_path)
    recordings = ec.read_recordings(tmp_path)
    expected = ec.sample(n=3, seed=5, fs=100, cond={"rhythm": "af"})
    np.testing.assert_allclose([recording.signal for recording in recordings], expected, rtol=0, atol=1e-3)
    assert all(recording.synthetic for recording in recordings)
    assert json.loads((tmp_path / "samples.json").read_text())["cond"] == {"rhythm": "af"}


def test_plot_is_marked_as_synthetic(tmp_path, run):
    run(*SIMULATE, "--plot", 1, "-o", tmp_path)
    assert "SYNTHETIC" in (tmp_path / "sample_01.html").read_text()


@pytest.mark.parametrize("format", ["npy", "csv", "wfdb"])
def test_existing_samples_require_overwrite(tmp_path, run, format):
    run(*SIMULATE, "--format", format, "-o", tmp_path)
    assert "already exists" in run(*SIMULATE, "--format", format, "-o", tmp_path, status=1).err
