"""Directories and archives of recordings, and the quality command."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from ecgcore.cli import main
from ecgcore.core.scratch import delete_abandoned_directories
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import extract_if_zip, find_sources
from ecgcore.quality import batch as screening
from tests.io.recording_files import FS, LEAD_II, SIGNAL, TIMED_TABLE, WRITERS


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Return the working directory's ``ecgs``, which has one table."""
    monkeypatch.chdir(tmp_path)
    Path("ecgs").mkdir()
    TIMED_TABLE[["time", "II"]].to_csv("ecgs/a.csv", index=False)
    return tmp_path / "ecgs"


@pytest.fixture
def run_quality(capsys):
    def run_command(line):
        exit_code = main(["quality", *line.split()])
        return exit_code, *capsys.readouterr()

    return run_command


def list_names(recordings):
    return [recording.name for recording in recordings]


def test_ecgs_with_the_names_of_metadata_files_are_read(directory):
    for name in ("records", "reference"):
        np.save(directory / f"{name}.npy", [SIGNAL] * 2)
    shutil.copy(directory / "a.csv", directory / "metadata.csv")
    expected_names = ["a", "metadata", "records:0", "records:1", "reference:0", "reference:1"]
    assert list_names(ec.read_recordings(directory, fs=FS)) == expected_names


@pytest.mark.parametrize("name", ["labels.csv", "README.txt", "photo.png", "more.zip", "y.npy"])
def test_another_file_is_skipped_with_a_note(directory, name):
    (directory / name).write_text("record,label\na,1\n")
    recordings = ec.read_recordings(directory)
    assert (list_names(recordings), recordings.problems) == (["a"], [])
    assert recordings.notes[0].startswith(f"Skipped {name}: ")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("b.xml", "the GE MUSE XML file cannot be read: it has no rhythm strip"),
        ("b.dat", "the header b.hea is missing"),
    ],
)
def test_an_ecg_file_that_cannot_be_read_is_a_problem(directory, name, cause):
    (directory / name).write_text("<RestingECG/>")
    (problem,) = ec.read_recordings(directory).problems
    assert problem.startswith(f"{name}: {cause}")


def test_hidden_directories_are_ignored_and_linked_ones_are_entered_once(directory, tmp_path):
    shutil.copytree(directory, tmp_path / "site")
    shutil.copytree(tmp_path / "site", directory / ".samples.staging")
    (directory / "linked").symlink_to(tmp_path / "site")
    (directory / "loop").symlink_to(directory)
    assert list_names(ec.read_recordings(directory)) == ["a", "linked/a"]


def test_results_in_the_directory_are_skipped_with_a_note(directory, run_quality):
    run_quality("ecgs -o ecgs/verdicts.csv")
    shutil.copy(directory / "verdicts.csv", directory / "copy.csv")
    np.savez(directory / "embeddings.npz", features=np.ones((30, 64)), record=["a"] * 30)
    exit_code, stdout, stderr = run_quality("ecgs --fs 250 -o ecgs/verdicts.csv --overwrite")
    assert (exit_code, stdout) == (0, "1 of 1 acceptable\n")
    assert "Skipped copy.csv, embeddings.npz, verdicts.csv: written by ecgcore" in stderr


def test_a_source_lists_the_files_that_its_header_names(tmp_path):
    for name in ("part1", "part2"):
        (tmp_path / f"{name}.hea").write_text(f"{name} 1 250 100\n{name}_ii.dat 16 200/mV 16 0 0 0 0 II\n")
        (tmp_path / f"{name}_ii.dat").write_bytes(bytes(200))
    (tmp_path / "sample_1.hea").write_text("sample_1/2 1 250 200\npart1 100\npart2 100\n")
    (tmp_path / "samples.json").write_text('{"fs": 250}')
    (source,) = find_sources(tmp_path, ReadOptions())
    assert sorted(source.list_files()) == sorted(tmp_path.iterdir())
    assert source.read()[0].signal.shape == (1, 200)


def test_a_source_lists_its_names_without_a_rate(tmp_path):
    np.savez(tmp_path / "x.npz", signal=[SIGNAL] * 2, ids=["007", "7"])
    pd.DataFrame({"time": range(750), "II": LEAD_II}).to_csv(tmp_path / "z.csv", index=False)
    assert [source.list_names() for source in find_sources(tmp_path, ReadOptions())] == [["x:007", "x:7"], ["z"]]


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_files_does_not_change_the_result(tmp_path, seed):
    names = ["plain.CSV", "arrays.npz", "night.edf", "record.hea"]
    for name in names:
        WRITERS[name](tmp_path / name)
    expected = ec.read_recordings(tmp_path)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in np.random.default_rng(seed).permutation([*names, "record.dat"]):
            archive.write(tmp_path / name, name)
    recordings = ec.read_recordings(tmp_path / "all.zip")
    assert list_names(recordings) == list_names(expected) == ["arrays", "night", "plain", "record"]
    assert recordings.decisions == expected.decisions
    np.testing.assert_array_equal([item.signal for item in recordings], [item.signal for item in expected])


def test_an_archive_that_a_killed_process_extracted_is_deleted(tmp_path, monkeypatch):
    WRITERS["archive.zip"](tmp_path / "x.zip")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    with extract_if_zip(tmp_path / "x.zip"):
        shutil.copytree(tmp_path / "temporary", tmp_path / "after_kill")  # The copy's lock has no owner.
    assert list((tmp_path / "after_kill").rglob("ecg.csv"))
    delete_abandoned_directories(tmp_path / "after_kill")
    assert not [*(tmp_path / "after_kill").iterdir(), *(tmp_path / "temporary").iterdir()]


@pytest.mark.parametrize("options", [{"time_unit": "days"}, {"orientation": "up"}, {"units": "mmHg"}, {"fs": 1}])
def test_an_invalid_option_is_refused(directory, options):
    with pytest.raises(ec.InputError, match="must be"):
        ec.read_recordings(directory, **options)


def test_the_command_prints_and_stores_the_decisions(directory, run_quality):
    _, stdout, stderr = run_quality("ecgs --fs 200 --units uV --json --report r.html")
    assert {"name": "sampling rate", "value": "200 Hz", "source": "option"} in json.loads(stdout)["decisions"]
    assert "amplitude unit: µV (option)" in stderr
    assert "200 Hz" in Path("r.html").read_text()


def test_files_of_the_same_name_get_distinct_names(directory, run_quality):
    shutil.copytree("ecgs", "more")
    _, stdout, _ = run_quality("ecgs/a.csv more ecgs --json")
    assert [row["name"] for row in json.loads(stdout)["recordings"]] == ["ecgs/a", "more/a"]


def test_the_outputs_have_no_birth_date_and_no_absolute_path(directory, run_quality):
    Path("n.csv").write_text("SECRET NAME,1950-01-01\n" + "".join(f"{value:.3f},0\n" for value in LEAD_II))
    assert run_quality(f"n.csv {directory}/missing.csv --fs 250 --report r.html -o out.csv")[0] == 0
    text = Path("r.html").read_text() + Path("out.csv").read_text()
    assert "missing.csv does not exist" in text
    assert not any(secret in text for secret in ("SECRET NAME", "1950-01-01", str(directory)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ecgs/a.csv -o ecgs/a.csv --overwrite", "is also an input"),
        ("ecgs -o ecgs/a.csv", "is also an input"),
        ("record.hea -o record.dat --overwrite", "is also an input"),
        ("ecgs -o x.html --report x.html", "its own path"),
        ("ecgs -o ecgs", "is a directory"),
        ("ecgs --report r.pdf", "must end in .html or .htm"),
    ],
)
def test_an_invalid_output_is_refused_before_the_work(directory, run_quality, monkeypatch, line, cause):
    WRITERS["record.hea"](Path("record.hea"))
    monkeypatch.delattr(screening, "assess_quality")
    exit_code, _, stderr = run_quality(line)
    assert exit_code == 1
    assert cause in stderr


@pytest.mark.parametrize("name", ["sample_data.csv", "sample_001.csv", "sample_1.csv", "sample_03.csv", "samples.npy"])
def test_samples_json_does_not_describe_another_file(tmp_path, name):
    ec.write_samples(np.array([SIGNAL[:1]] * 2), tmp_path, ["I"], 500, "csv")
    write_array = np.save if name.endswith(".npy") else np.savetxt
    write_array(tmp_path / name, LEAD_II)
    recordings = ec.read_recordings(tmp_path, fs=FS)
    actual = {recording.name: (recording.fs, recording.synthetic) for recording in recordings}
    assert actual == {"sample_01": (500, True), "sample_02": (500, True), Path(name).stem: (FS, False)}


def test_samples_json_does_not_mark_another_wfdb_record_as_synthetic(tmp_path):
    ec.write_samples(np.array([SIGNAL[:1]] * 2), tmp_path, ["I"], 500, "wfdb")
    (tmp_path / "sample_001.hea").write_text("sample_001 1 250 100\nsample_001.dat 16 200/mV 16 0 0 0 0 II\n")
    (tmp_path / "sample_001.dat").write_bytes(bytes(200))
    assert not ec.read_recordings(tmp_path / "sample_001.hea")[0].synthetic


def test_samples_json_of_ecgen_describes_unpadded_numbers(tmp_path):
    (tmp_path / "samples.json").write_text('{"n": 4, "fs": 100, "format": "csv"}')
    np.savetxt(tmp_path / "sample_4.csv", LEAD_II)
    assert [(recording.fs, recording.synthetic) for recording in ec.read_recordings(tmp_path)] == [(100, True)]


def test_quality_refuses_the_suffix_of_another_format(directory, run_quality):
    exit_code, _, stderr = run_quality("ecgs -o verdicts.xlsx")
    assert exit_code == 1
    assert "--output writes CSV" in stderr
