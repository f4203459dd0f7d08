import json

import numpy as np
import pandas as pd
import pytest
import wfdb

import ecgcore as ec
from ecgcore.generation import recording_stream
from ecgcore.generation.schedule import parse_duration, read_schedule

FS = 250
SCHEDULE = [
    {"duration": "1 min", "heart_rate": 60, "noise_level": 0},
    {"duration": 20, "rhythm": "af", "heart_rate": 110, "noise_level": 0.2},
]


@pytest.fixture(autouse=True)
def _use_short_blocks(monkeypatch):
    monkeypatch.setattr(recording_stream, "_MAX_BLOCK_DURATION_S", 20)


def read_beats(directory):
    return pd.read_csv(directory / "beats.csv")


def test_wfdb_record_has_the_scheduled_rhythms_and_every_beat(tmp_path):
    ec.write_long_recordings(tmp_path, "160 s", SCHEDULE, fs=FS, seed=0)
    [recording] = ec.read_recordings(tmp_path)
    assert (recording.signal.shape, recording.synthetic) == ((12, 160 * FS), True)
    annotation = wfdb.read_annotations(tmp_path / "sample_01", annotator="atr")
    is_change = np.array(annotation.symbol) == "+"
    assert np.array(annotation.aux_note)[is_change].tolist() == ["(N", "(AFIB", "(N", "(AFIB"]
    assert annotation.sample[is_change] / FS == pytest.approx([0, 60, 80, 140], abs=0.7)
    beats = read_beats(tmp_path)
    assert annotation.sample[~is_change].tolist() == beats["sample"].tolist()
    assert beats["time_s"].to_numpy() * FS == pytest.approx(beats["sample"].to_numpy(), abs=0.55)
    peaks = ec.detect_r_peaks(recording.signal, FS)
    inner_peaks = peaks[(peaks > FS) & (peaks < 159 * FS)]
    inner_samples = beats["sample"][beats["sample"].between(FS, 159 * FS)].to_numpy()
    assert np.abs(inner_peaks[:, None] - beats["sample"].to_numpy()).min(1).max() < 0.06 * FS
    assert np.abs(inner_samples[:, None] - peaks).min(1).max() < 0.06 * FS
    assert not (tmp_path / "labels.csv").exists()


def test_npy_equals_wfdb(tmp_path):
    for file_format in ("npy", "wfdb"):
        ec.write_long_recordings(tmp_path / file_format, 45, n=2, fs=100, seed=0, format=file_format)
    signals = [recording.signal for recording in ec.read_recordings(tmp_path / "wfdb")]
    np.testing.assert_allclose(np.load(tmp_path / "npy" / "samples.npy"), signals, atol=6e-4)
    assert ec.open_corpus(tmp_path / "npy").classes == ("SINUS",)


def test_joints_keep_the_rate_and_have_no_step(tmp_path):
    ec.write_long_recordings(tmp_path, 100, cond={"labels": ["NORM"], "noise_level": 0}, fs=FS, seed=1, format="npy")
    beats = read_beats(tmp_path)
    rr_s = beats["time_s"].diff().dropna()
    assert np.abs(np.log(rr_s / rr_s.median())).max() < 0.25
    slopes = np.abs(np.diff(np.load(tmp_path / "samples.npy")[0])).max(0)
    for start_s, stop_s in zip(beats["t_offset_s"], beats["p_onset_s"][1:], strict=False):
        assert slopes[round(start_s * FS) : round(stop_s * FS)].max(initial=0) < 0.03


def test_bigeminy_alternates_across_joints(tmp_path):
    ec.write_long_recordings(tmp_path, 100, cond={"labels": ["BIGU"]}, fs=100, seed=0)
    is_ventricular = (read_beats(tmp_path)["type"] == "V").to_numpy()
    assert np.diff(is_ventricular).all()


def test_command_reads_a_spreadsheet_and_json_alike(tmp_path, run):
    (tmp_path / "a.csv").write_text("Plan\n\nDuration;Rhythm;Heart Rate;Noise level\n1 min;;60;0\n20,0;af;110;0,2\n")
    (tmp_path / "b.json").write_text(json.dumps(SCHEDULE))
    for name in ("a.csv", "b.json"):
        run("sample", "--schedule", tmp_path / name, "--fs", 50, "--seed", 0, "-o", tmp_path / name[0])
    assert (tmp_path / "a" / "samples.npy").read_bytes() == (tmp_path / "b" / "samples.npy").read_bytes()
    episodes = pd.read_csv(tmp_path / "a" / "episodes.csv")
    assert episodes[["label", "heart_rate", "noise_level"]].to_numpy().tolist() == [
        ["SINUS", 60, 0],
        ["AFIB", 110, 0.2],
    ]


@pytest.mark.parametrize(
    ("value", "expected_s"), [(90, 90), ("90s", 90), ("1,5 hours", 5400), ("24h", 86400), ("0:01:30", 90)]
)
def test_duration_spellings(value, expected_s):
    assert parse_duration(value) == expected_s


def test_unknown_column_is_refused(tmp_path):
    (tmp_path / "schedule.csv").write_text("duration,rate\n60,80\n")
    with pytest.raises(ec.InputError, match="got 'rate'"):
        read_schedule(tmp_path / "schedule.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"duration": "25 h"}, "to 24 hours"),
        ({"duration": "1:30"}, "duration must be in seconds"),
        ({"schedule": [{"duration": "13 h"}] * 2}, "total duration"),
        ({"duration": 30, "schedule": SCHEDULE}, "before episode 2"),
        ({"schedule": [{"rhythm": "af"}]}, "Episode 1.*duration"),
        ({"schedule": [{"duration": 60, "labels": ["CLBBB"]}]}, "CLBBB cannot change"),
        ({"schedule": [{"duration": 60, "age": 50}]}, "got 'age'"),
        ({"duration": 60, "format": "csv"}, "wfdb, npy"),
        ({"duration": 60, "seq_length": 5000}, "seq_length"),
    ],
)
def test_invalid_request_writes_nothing(tmp_path, arguments, message):
    with pytest.raises(ec.InputError, match=message):
        ec.write_long_recordings(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()
