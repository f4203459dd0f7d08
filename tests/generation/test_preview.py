import pytest

from ecgcore import InputError
from ecgcore.generation.preview import GenerationPreview, build_adherence_table
from ecgcore.signal.intervals import Intervals


def create_preview(family, **cond):
    return GenerationPreview(None, family, cond, 1, {})


def test_rhythm_sweep_replaces_the_rhythm_in_the_report():
    recording, notes = create_preview("simulator", report="AF with LBBB").sweep_condition("rhythm", "II")
    assert recording.lead_names[:3] == ("II, sinus", "II, af", "II, flutter")
    assert notes == []


def test_heart_rate_sweep_stays_within_the_diagnosis():
    recording, _ = create_preview("simulator", report="sinus tachycardia 130").sweep_condition("heart_rate", "V1")
    assert recording.lead_names[::4] == ("V1, 101 bpm", "V1, 200 bpm")


def test_sweep_names_the_values_that_it_omits():
    recording, notes = create_preview("flow", labels=["CLBBB"]).sweep_condition("qrs_ms", "I")
    assert recording.lead_names == ("I, 120 ms", "I, 145 ms", "I, 170 ms")
    assert [note.partition(":")[0] for note in notes] == ["Omitted 80 ms", "Omitted 100 ms"]


def test_sweep_without_a_valid_value_is_refused():
    with pytest.raises(InputError, match=r"No value of pr_ms fits .* has no PR interval"):
        create_preview("flow", rhythm="af").sweep_condition("pr_ms", "II")


def test_adherence_table_has_requested_values_and_implied_ranges():
    conditions = create_preview("flow", report="fast AF with LBBB, axis -20").conditions
    table = build_adherence_table(conditions, Intervals(qrs_ms=150))
    assert table.loc["Requested"].tolist() == ["135", "no P wave", "120 to 170", "–", "–", "-20", "irregular"]
    assert table.loc["Measured", "qrs_ms"] == "150"
