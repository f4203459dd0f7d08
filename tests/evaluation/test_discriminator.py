from dataclasses import replace

import numpy as np
import pytest

from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.evaluation import discriminator
from ecgcore.evaluation.checks.grouping import find_groups, rank_groups
from ecgcore.evaluation.checks.two_sample import run_feature_test, run_waveform_test
from ecgcore.generation.sample_sets import create_in_memory_set
from tests.evaluation.helpers import build_context, generate_features

SIZE = 150


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(discriminator, "scale_discriminator", lambda _: discriminator.DiscriminatorConfig(4, 40, 16))


def run_on_waveforms(profile, real_signals, generated_signals):
    context = build_context(profile.select(np.arange(SIZE)), profile.select(SIZE + np.arange(SIZE)))
    for side, signals in {"real": real_signals, "generated": generated_signals}.items():
        ecgs = create_in_memory_set(side, signals, 100, STANDARD_LEADS)
        setattr(context, side, replace(getattr(context, side), ecgs=ecgs, names=list(ecgs.entries)))
    return run_waveform_test(context)


def generate_noise(seed):
    return np.random.default_rng(seed).normal(0, 0.3, (SIZE, 12, 1000))


def test_the_full_size_gets_the_full_protocol():
    assert discriminator.scale_discriminator(3000) == discriminator.scale_discriminator(9000) == (32, 1500, 64)
    assert discriminator.scale_discriminator(100) == (8, 243, 18)


def test_the_network_names_the_ecgs_with_an_artifact(reference_profile, short_training):
    generated = generate_noise(1)
    generated[SIZE // 2 :] += 2 * np.sin(np.arange(1000))
    test = run_on_waveforms(reference_profile, generate_noise(0), generated)
    assert test.auroc.low > 0.55 > test.real_auroc.low
    assert all(int(name.split(":")[1]) >= SIZE // 2 for name in test.detected["name"])


def test_offset_and_quantization_do_not_reach_the_network(short_training):
    fine = generate_noise(0)[:8, :2] / 10
    coarse = np.round(fine / 0.005) * 0.005
    scores = discriminator.compute_discriminator_scores(coarse, fine + 1, coarse, fine + 1, 100)
    assert scores.generated == pytest.approx(scores.real, abs=1e-5)


def test_subjects_and_near_duplicates_stay_on_one_side():
    features = generate_features(40, 20)
    features[30] = features[31] + 0.01
    features[32] = features[5]
    subject_indices = np.arange(40)
    subject_indices[1] = 0
    group_indices = find_groups(features, subject_indices, real_count=20)
    ranks = rank_groups(group_indices, 20, np.random.default_rng(0))
    assert len(set(group_indices)) == 37
    assert ranks[[0, 5, 30]].tolist() == ranks[[1, 32, 31]].tolist()


def test_duplicates_do_not_inflate_the_feature_auroc(reference_profile):
    rows = np.random.default_rng(0).permutation(len(reference_profile))
    context = build_context(reference_profile.select(rows[:300]), reference_profile.select(rows[300:360].repeat(5)))
    auroc = run_feature_test(context).auroc
    assert auroc.low < 0.55
    assert auroc.value < 0.65
