import numpy as np
import pytest

import ecgcore as ec
from devtools.generator_checks.rhythm_findings import RhythmFindings
from devtools.generator_checks.rhythms import CRITERIA, meets_criterion, sample_rhythm
from ecgcore.generation.rhythm import Rhythm
from ecgcore.generation.rhythm_events import sample_events
from ecgcore.generation.rhythm_kinds import RhythmKind


def count_matches(code, ecgs, fs=500):
    return sum(meets_criterion(code, RhythmFindings(ecg, fs)) for ecg in ecgs)


@pytest.mark.parametrize("code", CRITERIA)
def test_rhythm_meets_its_criterion(code):
    assert count_matches(code, sample_rhythm(code, 3, seed=0, noise_level=0.3)) == 3


@pytest.mark.parametrize(
    ("code", "other_code"),
    [
        ("2AVB", "SBRAD"),
        ("3AVB", "2AVB"),
        ("MOBITZ1", "MOBITZ2"),
        ("MOBITZ2", "MOBITZ1"),
        ("JUNCT", "SBRAD"),
        ("VT", "SVTAC"),
        ("AFLT", "SVTAC"),
        ("BIGU", "TRIGU"),
        ("DPACE", "VPACE"),
        ("VPACE", "VT"),
        ("APACE", "SINUS"),
    ],
)
def test_criterion_rejects_a_similar_rhythm(code, other_code):
    assert count_matches(code, sample_rhythm(other_code, 3, seed=0, noise_level=0.3)) == 0


@pytest.mark.parametrize("code", ["APACE", "VPACE", "DPACE"])
def test_pacing_spikes_are_visible_at_100_hz(code):
    assert count_matches(code, sample_rhythm(code, 3, seed=0, fs=100), fs=100) == 3


@pytest.mark.parametrize("kind", RhythmKind)
@pytest.mark.parametrize(("heart_rate", "duration_s"), [(45, 10), (90, 10), (60, 600)])
def test_events_have_the_requested_rate_and_span_the_ecg(kind, heart_rate, duration_s):
    rng = np.random.default_rng(0)
    times = sample_events(kind, Rhythm(heart_rate), duration_s, rng, rng).beat_times
    visible_times = times[(times >= 0) & (times < duration_s)]
    assert 60 / np.diff(visible_times).mean() == pytest.approx(heart_rate, abs=0.1)
    assert max(times[0], duration_s - times[-1]) < np.diff(times).max()


@pytest.mark.parametrize(("code", "low_bpm", "high_bpm"), [("STACH", 100, 140), ("SBRAD", 40, 60), ("VT", 130, 200)])
def test_default_rate_fits_the_rhythm_and_varies(code, low_bpm, high_bpm):
    heart_rates = ec.heart_rate(sample_rhythm(code, 8, seed=0), 500)
    assert ((heart_rates > low_bpm) & (heart_rates < high_bpm)).all()
    assert np.ptp(heart_rates) > 3


def test_ecg_does_not_depend_on_its_batch():
    cond = {"labels": [[code] for code in CRITERIA]}
    ecgs = [ec.sample(n=len(CRITERIA), cond=cond, seed=0, batch_size=size, seq_length=3000) for size in (1, 32)]
    np.testing.assert_allclose(*ecgs, atol=1e-3)
