from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ecgcore as ec
from ecgcore.core.recording import Recording
from ecgcore.study.store import StudyItem, StudyStore

TITLE = "'); DROP TABLE answer; --"
ITEMS = [
    StudyItem(Recording(np.full((1, 200), float(number)), 100, ("II",), "mV", f"ecg{number}"), number % 2 == 1)
    for number in range(10)
]


@pytest.fixture
def study():
    return StudyStore().create(TITLE, ITEMS, ["a note"])


def record_answers(study, reader, count):
    """Answer the next `count` items correctly, and each a second time incorrectly."""
    store = StudyStore()
    numbers, _ = store.list_remaining_items(study, reader)
    for number in numbers[:count]:
        store.record_answer(study, reader, number, said_generated=ITEMS[number].generated, confidence=3)
        store.record_answer(study, reader, number, said_generated=not ITEMS[number].generated, confidence=3)


def test_a_study_is_read_back(study):
    assert StudyStore().list_titles() == {study: TITLE}
    assert StudyStore().get_notes(study) == ["a note"]
    np.testing.assert_array_equal(StudyStore().get_blinded_recording(study, 3).signal, ITEMS[3].recording.signal)


def test_a_blinded_recording_has_no_cart_measurements():
    recording = Recording(np.zeros((1, 200)), 100, ("II",), cart_measurements={"heart_rate": 60})
    study = StudyStore().create("Cart", [StudyItem(recording, False), ITEMS[1]])
    assert StudyStore().get_blinded_recording(study, 0).cart_measurements == {}


def test_a_duplicate_title_is_rejected(study):
    with pytest.raises(ec.InputError, match="title must be nonempty and differ"):
        StudyStore().create(f" {TITLE} ", ITEMS)


def test_concurrent_readers_lose_no_answer(study):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda reader: record_answers(study, reader, 6), "abcd"))
    assert StudyStore().get_answers(study)["reader"].value_counts().to_dict() == dict.fromkeys("abcd", 6)


def test_a_second_answer_is_ignored(study):
    record_answers(study, "a", 10)
    assert StudyStore().get_answers(study)["said_generated"].tolist() == [item.generated for item in ITEMS]


def test_a_reader_resumes_despite_case_and_spacing(study):
    numbers, _ = StudyStore().list_remaining_items(study, "a")
    record_answers(study, "a", 6)
    assert StudyStore().list_remaining_items(study, " A ") == (numbers[6:], 10)


def test_readers_get_different_orders(study):
    assert StudyStore().list_remaining_items(study, "x") != StudyStore().list_remaining_items(study, "y")
