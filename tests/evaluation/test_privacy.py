import numpy as np
import pytest

import ecgcore as ec
from devtools.disguises import DISGUISES, disguise_ecgs
from ecgcore.evaluation.copies import search
from ecgcore.evaluation.copy_plots import plot_suspected_copy
from ecgcore.signal.filters import resample

COPY_COUNT = 20


@pytest.fixture(scope="module")
def ecgs():
    """Training, held-out and novel ECGs."""
    return np.split(ec.sample(n=400, seed=7, fs=100, derive_12=False), [200, 300])


@pytest.fixture(scope="module")
def disguised_matches(ecgs):
    train, holdout, novel = ecgs
    sets = {name: disguise_ecgs(train[:COPY_COUNT], name) for name in DISGUISES} | {"novel": novel}
    matches = ec.find_copies(np.concatenate(list(sets.values())), train, holdout, 100)
    return matches.groupby(np.repeat(list(sets), [len(signals) for signals in sets.values()]))


def score_privacy(directory, generated, train, real):
    for name, signals in {"generated": generated, "train": train, "real": real}.items():
        np.save(directory / f"{name}.npy", signals)
    sources = (directory / "real.npy", [directory / "generated.npy"])
    report = ec.score_generators(*sources, train=directory / "train.npy", fs=100, units="mV", discriminator=False)
    return report.generators["generated.npy"]


@pytest.mark.parametrize("name", list(DISGUISES)[:-1])
def test_disguised_copies_are_confirmed(disguised_matches, name):
    min_fraction = 0.75 if name == "leads mixed" else 0.9
    assert disguised_matches.get_group(name)["is_copy"].mean() >= min_fraction


def test_novel_ecgs_are_at_most_near_matches(disguised_matches):
    matches = disguised_matches.get_group("novel")
    assert not matches["is_copy"].any()
    assert (matches["match"] == "near match").mean() <= 0.08


def test_stretch_of_a_single_lead_is_measured(ecgs):
    train, holdout, _ = (signals[:, 1:2] for signals in ecgs)
    slowed = resample(train[:COPY_COUNT], 100, 105)[..., :1000]
    matches = ec.find_copies(slowed, train, holdout, 100)
    assert matches["is_copy"].mean() >= 0.9
    assert matches["stretch"].median() == pytest.approx(1.05, abs=0.002)


def test_copy_of_a_patient_with_many_training_ecgs_is_found(ecgs):
    train, holdout, _ = ecgs
    repeated = np.concatenate([train, *[disguise_ecgs(train[:5], "noise of 10 to 30 µV, and wander")] * 6])
    assert ec.find_copies(disguise_ecgs(train[:5], "one beat looped"), repeated, holdout, 100)["is_copy"].all()


def test_training_set_in_several_parts_gives_the_same_copies(ecgs, monkeypatch):
    train, holdout, _ = ecgs
    monkeypatch.setattr(search, "_FILTER_BATCH_SIZE", 64)
    monkeypatch.setattr(search, "_TRAIN_BATCH_SAMPLE_COUNT", 1)
    matches = ec.find_copies(disguise_ecgs(train[::40], "one beat looped"), train, holdout, 100)
    assert matches["nearest"].tolist() == [0, 40, 80, 120, 160]


@pytest.mark.parametrize("train_count", [1, 3])
def test_flat_ecgs_copy_nothing_in_a_tiny_training_set(ecgs, train_count):
    train, holdout, _ = ecgs
    queries = np.stack([train[0], np.zeros_like(train[0])])
    assert ec.find_copies(queries, train[:train_count], holdout, 100)["is_copy"].tolist() == [True, False]


def test_report_confirms_exactly_the_planted_copies_and_plots_them(ecgs, tmp_path):
    train, holdout, novel = ecgs
    planted = [disguise_ecgs(train[:2], "one beat looped"), disguise_ecgs(train[2:5], "stretched by 0.8 to 1.25")]
    report = score_privacy(tmp_path, np.concatenate([novel, *planted]), train, holdout)
    assert report.verdicts["privacy"] == "fail"
    assert report.copies["is_copy"].tolist() == [True] * 5 + [False] * 100
    assert sorted(report.copies["nearest"][:5]) == [f"train:{row}" for row in range(5)]
    legends = {plot_suspected_copy(report, row).data[0].name for row in range(5)}
    assert legends == {"Training", "Training beat"}


def test_novel_set_passes_and_reveals_no_membership(ecgs, tmp_path):
    train, holdout, novel = ecgs
    report = score_privacy(tmp_path, novel, train, holdout)
    (membership,) = [check for check in report.checks if check.metric == "membership_auroc"]
    assert report.verdicts["privacy"] == "pass"
    assert membership.value == pytest.approx(0.5, abs=0.1)


def test_copies_of_the_end_of_long_training_ecgs_with_gaps_are_found(ecgs, tmp_path):
    train, holdout, _ = ecgs
    long_train = np.concatenate([train[:100], train[100:]], 2)
    long_train[:, :, 500:520] = np.nan
    report = score_privacy(tmp_path, train[100:120], long_train, holdout)
    assert report.copies["is_copy"].all()
    assert set(report.copies["nearest_start_s"]) == {10}


def test_membership_is_revealed_by_a_copied_training_set(ecgs, tmp_path):
    train, holdout, _ = ecgs
    report = score_privacy(tmp_path, disguise_ecgs(train[:50], "one beat looped"), train[:50], holdout)
    (membership,) = [check for check in report.checks if check.metric == "membership_auroc"]
    assert membership.value > 0.95


def test_copied_limb_leads_are_found(ecgs):
    train, holdout, novel = ecgs
    spliced = np.concatenate([train[:COPY_COUNT, :2], novel[:COPY_COUNT, 2:]], 1)
    assert ec.find_copies(spliced, train, holdout, 100)["is_copy"].all()


def test_leads_that_another_set_lacks_are_still_searched(ecgs):
    train, holdout, novel = ecgs
    spliced = np.concatenate([novel[:COPY_COUNT, :2], train[:COPY_COUNT, 2:]], 1)
    sets = {"spliced": spliced, "single lead": novel[:COPY_COUNT, 1:2]}
    report = ec.score_generators(holdout, sets, train=train, fs=100, discriminator=False).generators["spliced"]
    assert report.verdicts["privacy"] == "fail"
    assert "cover only the lead(s)" in report.caveats[-1]


def test_two_novel_ecgs_are_inconclusive(ecgs, tmp_path):
    train, holdout, novel = ecgs
    assert score_privacy(tmp_path, novel[:2], train, holdout).verdicts["privacy"] == "inconclusive"


def test_nan_after_the_compared_duration_is_invalid(ecgs):
    _, holdout, novel = ecgs
    padded = np.concatenate([novel, np.full_like(novel, np.nan)], 2)
    assert ec.score_generators(holdout, {"padded": padded}, fs=100).to_frame().loc["padded", "fidelity"] == "fail"
