"""The tables of `measure_recordings` and ``ecgcore measure``."""

import fnmatch
import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from devtools.examples import create_gaussian_ecg
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.datasets import chunks
from ecgcore.io.table_export import to_csv
from ecgcore.quality import cohort
from ecgcore.quality.batch import Screening
from ecgcore.quality.html_report import build_recording_document
from ecgcore.quality.measurements import measure_recording

ECG = ec.sample(n=1, family="simulator", cond={"heart_rate": 60}, fs=250, seed=1)[0]
RECORDING = ec.Recording(ECG, 250, STANDARD_LEADS)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Write files with different leads, each of which becomes a chunk."""
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    directory = tmp_path / "ecgs"
    directory.mkdir()
    np.savetxt(directory / "=flat.csv", np.zeros(2500), header="V1", comments="")
    np.savetxt(directory / "single.csv", create_gaussian_ecg(250)[0], header="MLII", comments="")
    np.save(directory / "twelve.npy", ECG)
    return directory


def test_rows_match_the_single_ecg_functions_and_explain_every_nan(directory):
    with mock.patch.object(cohort, "build_beat_table") as build_beat_table:
        table = ec.measure_recordings(directory, fs=250, units="mV").set_index("record")
    assert build_beat_table.call_count == 0
    assert list(table.index) == ["=flat", "single", "twelve"]
    expected = ec.measure_intervals(ECG, 250).values() | {"score": ec.assess_quality(ECG, 250).score}
    assert table.loc["twelve", list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert table.loc["single", "r_MLII_mv"] == pytest.approx(1, abs=0.03)
    assert table["n_beats"].tolist()[:2] == [0, 10]
    assert not table.columns.str.startswith("cart_").any()
    for _, row in table.iterrows():
        groups = [group.partition(": ")[0] for group in row["missing_reasons"].split("; ")]
        patterns = [pattern for group in groups for pattern in group.split(", ")]
        columns = [name for name in table if not name.endswith("_mv") or name.split("_")[1] in row["leads"].split()]
        explained = {name for pattern in patterns for name in fnmatch.filter(columns, pattern)}
        assert set(row[columns].index[row[columns].isna()]) - {"electrode_reversal"} == explained


def test_command_and_function_agree_and_report_an_unreadable_file(directory, tmp_path, run):
    (directory / "bad.edf").write_bytes(b"not an EDF")
    with pytest.warns(ec.MeasurementWarning, match="bad.edf"):
        ecgs, beats = ec.measure_recordings([directory], beats=True, fs=250)
    assert "bad.edf" in ecgs.attrs["problems"][0]
    assert beats.groupby("record").size()["single"] == 10

    arguments = ["measure", directory, "--fs", 250, "-o", tmp_path / "ecgs.csv", "--beats", tmp_path / "beats.csv"]
    with mock.patch.object(cohort, "measure_recording", side_effect=AssertionError("Every chunk is cached.")):
        output = run(*arguments, "--json")
    assert "bad.edf" in output.err
    assert json.loads(output.out)["recordings"][0]["heart_rate"] is None
    assert (tmp_path / "beats.csv").read_text() == to_csv(beats)
    assert (tmp_path / "ecgs.csv").read_text(encoding="utf-8") == to_csv(ecgs)
    assert pd.read_csv(tmp_path / "ecgs.csv")["record"][0] == "'=flat"
    assert "--overwrite" in run(*arguments, status=1).err


def test_command_prints_a_table_and_rejects_a_beat_path_of_another_format(directory, tmp_path, run):
    output = run("measure", directory / "=flat.csv", "--fs", 250, "--report", tmp_path / "r.html").out
    assert "no heartbeat found" in output
    assert "1 ECG(s): 0 with intervals" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "--beats writes CSV" in run("measure", directory, "--beats", tmp_path / "b.xlsx", status=1).err


@pytest.mark.parametrize("path", [[], "missing", 3])
def test_invalid_path_raises_input_error(path):
    with pytest.raises(ec.InputError):
        ec.measure_recordings(path)


def test_cart_values_are_columns_and_the_axis_difference_is_the_shorter_arc():
    recording = replace(RECORDING, cart_measurements={"qrs_ms": 90, "axis_deg": -175, "t_axis_deg": 30})
    table = cohort.measure_cohort([RECORDING, recording]).table
    assert table["cart_qrs_ms"].fillna(0).tolist() == [0, 90]
    assert table.columns.get_loc("cart_t_axis_deg") < table.columns.get_loc("p_I_mv")
    measurements = measure_recording(recording)
    measurements = replace(measurements, intervals=replace(measurements.intervals, qrs_ms=94.0, axis_deg=175.0))
    values = measurements.build_value_table().set_index("Measurement")
    assert values.loc[["QRS, ms", "QRS axis, °", "T axis, °"], "Difference"].tolist() == ["4", "-10", ""]


def test_possible_fibrillation_is_listed_first_and_never_as_acceptable():
    table = pd.DataFrame(
        {
            "name": ["clean", "noisy", "holter"],
            "acceptable": [True, False, True],
            "score": [0.9, 0.1, 0.95],
            "reasons": "",
            "possible_ventricular_fibrillation": [False, False, True],
            "n_leads": 2,
        }
    )
    screening = Screening(table, ["bad.edf: the file is corrupt."], [], ())
    assert screening.select_rows()["name"].tolist() == ["holter", "noisy", "clean"]
    assert "1 with possible ventricular" in screening.headline
    lines = to_csv(screening.append_problems(screening.select_rows(acceptable=True))).splitlines()
    assert lines[1:] == ["clean,True,0.9,,False,2,", ",,,,,,bad.edf: the file is corrupt."]


def test_report_lists_each_bad_stretch_with_its_own_reasons():
    signal = create_gaussian_ecg(250, 40)[0]
    signal[2500:5000] = np.nan
    recording = ec.Recording(signal[None], 250, ("II",))
    sections = build_recording_document(recording, measure_recording(recording)).sections
    (table,) = [section.table for section in sections if section.title == "Stretches that cannot be read"]
    assert table[["From, s", "To, s"]].to_numpy().tolist() == [["10.0", "20.0"]]
    assert "Flat lead" in table["Reasons"][0]
