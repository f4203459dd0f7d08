import pytest

from ecgcore import InputError
from ecgcore.generation.conditions import Vocabulary, parse_conditions
from ecgcore.generation.diagnosis_terms import DIAGNOSIS_TERMS
from ecgcore.generation.flow.checkpoint import read_learned_vocabulary, read_vocabulary
from ecgcore.generation.text_parsing import parse_text

CODES = list(DIAGNOSIS_TERMS)
VOCABULARY = Vocabulary((), dict.fromkeys(CODES))


def parse_codes(text, supported_codes=CODES):
    return [code for token in parse_text(text, supported_codes) for code in token.codes]


def test_every_code_of_the_bundled_generator_has_a_term():
    assert {*read_learned_vocabulary().codes, *read_vocabulary().codes} - set(CODES) == {"SR"}


@pytest.mark.parametrize("code", CODES)
def test_title_and_code_parse_to_the_code(code):
    assert parse_codes(DIAGNOSIS_TERMS[code].title) == parse_codes(code.lower()) == [code]


@pytest.mark.parametrize(
    ("text", "expected_codes"),
    [
        ("Normal sinus rhythm.", "SINUS"),
        ("normal ECG", "NORM"),
        ("long QT", "LNGQT"),
        ("SVT", "SVTAC"),
        ("paced", "VPACE"),
        ("A-paced", "APACE"),
        ("AV sequential pacing", "DPACE"),
        ("bigeminy", "BIGU"),
        ("old lateral MI", "LMI"),
        ("acute inferior MI", "STE_INF"),
        ("anterior STEMI", "STE_ANT"),
        ("ST elevation in the lateral leads", "STE_LAT"),
        ("V-tach", "VT"),
        ("a-fib + LBBB", "AFIB CLBBB"),
        ("CHB", "3AVB"),
        ("3rd-degree AV block", "3AVB"),
        ("1° AV block", "1AVB"),
        ("2:1 AV block", "2AVB"),
        ("second-degree AV block, Mobitz type II", "MOBITZ2"),
        ("Mobitz 1 block", "MOBITZ1"),
        ("2nd degree AV block type I", "MOBITZ1"),
        ("sinus 1AVB, LAO/LAE, ISC_ and STE_ANT", "SINUS 1AVB LAO/LAE ISC_ STE_ANT"),
        ("bifascicular block", "CRBBB LAFB"),
    ],
)
def test_clinical_words_give_their_codes(text, expected_codes):
    assert parse_codes(text) == expected_codes.split()


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("sinus tachycardia 130", {"heart_rate": 130}),
        ("incomplete RBBB, 80bpm", {"heart_rate": 80}),
        ("LBBB, HR 64/min", {"heart_rate": 64}),
        ("fast AF", {"heart_rate": 135}),
        ("AF with RVR at 160", {"heart_rate": 160}),
        ("AF with a slow ventricular response", {"heart_rate": 50}),
        ("atrial flutter with 2:1 block", {"heart_rate": 150}),
        ("LBBB, QRS 150 ms", {"qrs_ms": 150}),
        ("PR 0.24 s, QTc=480, axis \N{MINUS SIGN}45°", {"pr_ms": 240, "qtc_ms": 480, "axis_deg": -45}),
        ("axis-20", {"axis_deg": -20}),
        ("left axis deviation", {"axis_deg": -55}),
        ("65-year-old woman with AF", {"age": 65, "sex": 1}),
    ],
)
def test_text_gives_numeric_conditions(text, expected_values):
    conditions = parse_conditions({"report": text}, VOCABULARY)
    assert {name: getattr(conditions, name) for name in expected_values} == expected_values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no atrial fibrillation", "Unknown term 'no'"),
        ("?", "must contain a word"),
        ("AF?", r"Unknown term '\?'"),
        ("with the", "must name a diagnosis or a value"),
        ("QRS < 120", "Unknown term 'qrs'"),
        ("LBBB 150", "with its name or unit"),
        ("STEMI", "Name the territory"),
        ("QT 480 ms", "corrected interval"),
        ("AF " * 400, "at most 1,000 characters"),
    ],
)
def test_text_that_is_not_understood_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_text(text, CODES)


def test_known_term_outside_the_vocabulary_is_refused_by_name():
    with pytest.raises(InputError, match=r"does not offer Long QT \(LNGQT\)"):
        parse_text("AF with prolonged QT", ["AFIB"])


def test_class_of_a_trained_generator_precedes_an_abbreviation():
    assert parse_codes("AF at 90 bpm", ["AF", "Other"]) == ["AF"]
