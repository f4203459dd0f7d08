import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from devtools.generator_checks.annotations import compute_median_error_ms, match_beats
from ecgcore.generation.annotations import BOUNDARY_COLUMNS, Patient
from ecgcore.generation.base import SamplerConfig
from ecgcore.generation.conditions import GenerationConditions


def sample_recording(code, family=None, **cond):
    return ec.sample_recordings(n=1, family=family, cond={"labels": [code], **cond}, seed=0)[0]


def generate_episodes(family, codes, seed):
    """Return clean ECGs of one patient at 75 bpm."""
    conditions = [GenerationConditions(heart_rate=75, statements=frozenset({code}), noise_level=0) for code in codes]
    patient = Patient(GenerationConditions(), np.random.SeedSequence(7))
    seeds = np.random.SeedSequence(seed).spawn(len(codes))
    return ec.load_model(family=family).generate_annotated(conditions, seeds, SamplerConfig(), patient)


def extract_qrs(signal, table, beat_type):
    index = table.loc[(table["type"] == beat_type) & table["time_s"].between(1, 9), "sample"].iloc[0]
    return (signal[:, index - 20 : index + 20] - signal[:, [index - 20]]).ravel()


@pytest.mark.parametrize(
    ("family", "code", "expected_types", "types_with_p_wave"),
    [
        (None, "PAC", "NA", "NA"),
        (None, "BIGU", "NV", "N"),
        (None, "AFIB", "N", ""),
        (None, "SVTAC", "S", ""),
        (None, "3AVB", "j", ""),
        (None, "VPACE", "/", ""),
        (None, "DPACE", "/", "/"),
        ("simulator", "PVC", "NV", "N"),
        ("simulator", "AFIB", "N", ""),
    ],
)
def test_annotations_agree_with_the_measured_beats(family, code, expected_types, types_with_p_wave):
    recording = sample_recording(code, family)
    table = recording.annotations
    assert set(table["type"]) == set(expected_types)
    assert set(table.dropna()["type"]) == set(types_with_p_wave)
    assert not (table[list(BOUNDARY_COLUMNS)].diff(axis=1) < 0).any(axis=None)
    assert table["time_s"].between(table["qrs_onset_s"], table["qrs_offset_s"]).all()
    beats = match_beats(recording)
    assert beats[["time_s", "measured_time_s"]].notna().all(axis=None)
    for column in ("time_s", "qrs_onset_s", "qrs_offset_s", "t_offset_s"):
        assert compute_median_error_ms(beats, column) < 35


def test_annotated_pr_interval_grows_in_wenckebach_block():
    table = sample_recording("MOBITZ1").annotations
    pr_changes_s = (table["qrs_onset_s"] - table["p_onset_s"]).diff()[1:]
    rr_s = table["time_s"].diff()[1:]
    assert ((pr_changes_s < 0) == (rr_s > 1.25 * rr_s.min())).all()


@pytest.mark.parametrize(("family", "other_code"), [(None, "BIGU"), ("simulator", "PVC")])
def test_patient_has_the_same_beats_in_every_episode(family, other_code):
    signals, tables = generate_episodes(family, ["SINUS", "AFIB", "PVC"], seed=0)
    (other_signal,), (other_table,) = generate_episodes(family, [other_code], seed=1)
    assert set(tables[0]["type"]) == {"N"}
    for index, beat_type in ((0, "N"), (1, "N"), (2, "V")):
        expected = extract_qrs(other_signal, other_table, beat_type)
        assert np.linalg.norm(extract_qrs(signals[index], tables[index], beat_type) - expected) < 0.2 * np.linalg.norm(
            expected
        )


def test_generation_does_not_modify_its_seeds():
    arguments = ([GenerationConditions()], [np.random.SeedSequence(0)], SamplerConfig())
    generator = ec.load_model()
    np.testing.assert_array_equal(generator.generate(*arguments), generator.generate(*arguments))


@pytest.mark.parametrize("code", ["SINUS", "AFIB", "TRIGU"])
def test_noise_level_keeps_the_beats(code):
    clean, noisy = (sample_recording(code, noise_level=level) for level in (0, 1))
    pd.testing.assert_frame_equal(clean.annotations, noisy.annotations)
    assert not np.allclose(clean.signal, noisy.signal, atol=0.01)


@pytest.mark.parametrize(("code", "low_mv", "high_mv"), [("JUNCT", 0, 0.005), ("AFIB", 0.02, 0.1)])
def test_clean_baseline_is_flat_except_for_fibrillatory_waves(code, low_mv, high_mv):
    recording = sample_recording(code, noise_level=0, heart_rate=40)
    indices = recording.annotations["sample"].to_numpy()[1:, None] + np.arange(-150, -50)
    assert low_mv <= recording.signal[recording.lead_names.index("V1"), indices].std() < high_mv
