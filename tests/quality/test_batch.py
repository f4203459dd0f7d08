import json

import numpy as np
import pytest

import ecgcore as ec


@pytest.fixture(scope="module")
def twelve_lead_ecg():
    return ec.sample(n=1, family="simulator", cond={"heart_rate": 60}, seed=1)[0]


def test_command_matches_assess_quality_and_reports_an_invalid_file(tmp_path, twelve_lead_ecg, run):
    np.save(tmp_path / "good.npy", twelve_lead_ecg)
    (tmp_path / "bad.edf").write_bytes(b"not an EDF")
    summary = json.loads(run("quality", tmp_path, "--fs", 500, "--json", "--report", tmp_path / "r.html").out)
    assert summary["recordings"][0]["score"] == pytest.approx(ec.assess_quality(twelve_lead_ecg, 500).score)
    assert summary["recordings"][0]["electrode_reversal"] == ec.assess_quality(twelve_lead_ecg, 500).electrode_reversal
    assert "bad.edf" in summary["problems"][0]
    assert "1 of 1 acceptable" in (tmp_path / "r.html").read_text()
