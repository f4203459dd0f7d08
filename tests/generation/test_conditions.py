import numpy as np
import pytest

from ecgcore import InputError
from ecgcore.generation.conditions import Vocabulary, expand_conditions, parse_conditions
from ecgcore.generation.diagnosis_terms import RHYTHM_CODES
from ecgcore.generation.flow.checkpoint import read_vocabulary
from ecgcore.generation.presets import PRESETS


def parse_for_bundled_generator(**raw_conditions):
    return parse_conditions(raw_conditions, read_vocabulary())


def test_flat_label_list_applies_to_every_ecg():
    assert expand_conditions({"labels": ["MI", "CD"]}, 2) == [{"labels": ["MI", "CD"]}] * 2


def test_missing_values_are_dropped_per_ecg():
    conditions = expand_conditions({"age": [50, float("nan")], "labels": [None, ["MI"]]}, 2)
    assert conditions == [{"age": 50}, {"labels": ["MI"]}]


@pytest.mark.parametrize(
    ("labels", "expected_classes"),
    [([], set()), (["CLBBB"], None), (["MI"], {"MI"}), (["MI", "CLBBB"], {"MI", "CD"})],
)
def test_superclasses_are_specified_only_by_a_superclass_or_an_empty_list(labels, expected_classes):
    assert parse_for_bundled_generator(labels=labels).classes == expected_classes


@pytest.mark.parametrize(
    ("raw_conditions", "message"),
    [
        ({"report": "sinus tachycardia 50 bpm"}, r"\(STACH\) requires heart_rate from 101 to 200; got 50"),
        ({"report": "PSVT", "heart_rate": 70}, r"\(PSVT\) requires heart_rate"),
        ({"report": "fast AF", "heart_rate": 70}, "'fast' requires heart_rate from 101"),
        ({"report": "slow VT"}, r"\(VT\) requires heart_rate from 110 to 200, but 'slow' requires"),
        ({"labels": ["STACH", "SBRAD"]}, r"\(SBRAD\) requires .* but Sinus tachycardia"),
        ({"report": "AF at 90 bpm", "heart_rate": 120}, "heart_rate .* two different values: 120 and 90"),
        ({"report": "sinus 70-80 bpm"}, "two different values: 70 and 80"),
        ({"report": "woman with AF", "sex": "male"}, "sex .* two different values"),
        ({"report": "normal LBBB"}, r"\(NORM\) conflicts with .*\(CLBBB\)"),
        ({"report": "normal ECG with infarction"}, r"\(NORM\) conflicts with .*\(MI\)"),
        ({"report": "AF with first degree block"}, r"\(1AVB\) conflicts with .*\(AFIB\)"),
        ({"report": "LBBB and RBBB"}, r"\(CLBBB\) conflicts with .*\(CRBBB\)"),
        ({"rhythm": "sinus", "labels": ["AFIB"]}, r"\(SINUS\) conflicts with .*\(AFIB\)"),
        ({"rhythm": "vt", "labels": ["MI"]}, r"\(MI\) conflicts with .*\(VT\)"),
        ({"rhythm": "af", "pr_ms": 160}, r"pr_ms=160 conflicts with .*\(AFIB\)"),
        ({"rhythm": "vt", "pr_ms": 160}, r"pr_ms=160 conflicts with .*\(VT\)"),
        ({"report": "paced, left axis deviation"}, r"axis_deg=-55 conflicts with .*\(VPACE\)"),
        ({"report": "LBBB, QRS 90 ms"}, r"\(CLBBB\) requires qrs_ms from 120 to 170; got 90"),
        ({"report": "LBBB with narrow QRS"}, r"\(CLBBB\) requires qrs_ms .* but 'narrow qrs'"),
        ({"labels": ["1AVB"], "pr_ms": 150}, r"\(1AVB\) requires pr_ms from 201"),
        ({"report": "long QT", "qtc_ms": 380}, r"\(LNGQT\) requires qtc_ms from 460"),
        ({"labels": ["LAFB"], "axis_deg": 60}, r"\(LAFB\) requires axis_deg"),
        ({"pr_ms": 300, "qtc_ms": 550, "heart_rate": 90}, "pr_ms=300 with qtc_ms=550, .* fit into the RR interval"),
        ({"report": "sinus tachycardia, PR 300"}, r"\(STACH\) requires .* but pr_ms=300"),
        ({"rhythm": "af", "qrs_ms": 170, "qtc_ms": 360, "heart_rate": 150}, "fit into the QT interval"),
        ({"report": "QRS 300 ms"}, "qrs_ms must be a number from 80 to 170"),
        ({"rhythm": "LBBB"}, "rhythm must be one of"),
    ],
)
def test_contradiction_is_refused_by_name(raw_conditions, message):
    with pytest.raises(InputError, match=message):
        parse_for_bundled_generator(**raw_conditions)


@pytest.mark.parametrize(
    ("raw_conditions", "expected_rate"),
    [({"report": "fast AF", "heart_rate": 120}, 120), ({"report": "AF at 90 bpm", "heart_rate": 90}, 90)],
)
def test_heart_rate_that_agrees_with_the_text_is_kept(raw_conditions, expected_rate):
    assert parse_for_bundled_generator(**raw_conditions).heart_rate == expected_rate


@pytest.mark.parametrize(
    ("raw_conditions", "expected_range"),
    [
        ({"report": "sinus tachycardia"}, (101, 200)),
        ({"report": "AF with complete heart block"}, (30, 60)),
        ({"pr_ms": 300, "qtc_ms": 550}, (30, 73)),  # At 73 bpm, PR + QT is 815 ms and RR is 822 ms.
        ({"labels": ["NORM", "CD"]}, (30, 200)),
    ],
)
def test_unset_heart_rate_has_the_range_that_fits(raw_conditions, expected_range):
    conditions = parse_for_bundled_generator(**raw_conditions)
    assert np.isnan(conditions.heart_rate)
    assert conditions.heart_rate_range == expected_range


@pytest.mark.parametrize(("name", "code"), RHYTHM_CODES.items())
def test_rhythm_name_gives_its_code(name, code):
    assert parse_for_bundled_generator(rhythm=name).statements == {code}


def test_classes_of_another_corpus_are_not_checked_as_statements():
    vocabulary = Vocabulary(("AFIB", "STACH"), {})
    assert parse_conditions({"labels": ["AFIB", "STACH"], "heart_rate": 60}, vocabulary).classes == {"AFIB", "STACH"}


@pytest.mark.parametrize("title", PRESETS)
def test_preset_is_valid_and_its_title_requests_the_same_diagnosis(title):
    from_preset = parse_for_bundled_generator(**PRESETS[title].cond)
    from_title = parse_for_bundled_generator(report=title)
    assert from_title.statements - {"SINUS"} == from_preset.statements - {"SINUS"}
