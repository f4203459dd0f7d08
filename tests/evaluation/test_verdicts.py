"""The contract of a verdict: it covers every ECG, says when the sample is too small, and has a low false-alarm rate."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ecgcore as ec
from devtools.verdict_rates.generator import Fault, load_feature_pool, simulate_verdicts
from ecgcore.evaluation.checks.base import Aspect, CheckResult, compute_verdicts
from ecgcore.evaluation.checks.registry import run_checks
from ecgcore.evaluation.checks.waveforms import MAX_WAVEFORM_COUNT, sample_labeled_rows
from ecgcore.evaluation.html_report import build_generator_document
from tests.evaluation.helpers import build_context

FEATURE_ASPECTS = (Aspect.FIDELITY, Aspect.DIVERSITY, Aspect.PHYSIOLOGY)


def get_check(set_report, metric):
    return next(check for check in set_report.checks if check.metric == metric)


def test_invalid_ecgs_fail_and_no_aspect_passes(generated_ecgs):
    mostly_invalid = generated_ecgs[120:320].copy()
    mostly_invalid[50:125] = np.nan
    mostly_invalid[125:, 0, 500] = np.inf
    sets = {"mostly": mostly_invalid, "all": np.full((4, 12, 1000), np.nan)}
    report = ec.score_generators(generated_ecgs[:100], sets, fs=100, units="mV")
    verdicts = report.to_frame()
    assert verdicts.loc["mostly", list(FEATURE_ASPECTS)].tolist() == ["fail", "inconclusive", "inconclusive"]
    assert verdicts.loc["all", list(FEATURE_ASPECTS)].tolist() == ["fail", "not measured", "not measured"]
    check = get_check(report.generators["mostly"], "invalid_fraction")
    assert (check.value, check.n) == (0.75, 200)
    assert "150 of 200 ECGs are invalid" in report.generators["mostly"].verdict
    assert "150 of 200 ECGs are invalid" in build_generator_document(report).to_html()


def test_an_unreadable_file_is_invalid_and_the_command_says_so(generated_ecgs, tmp_path, run):
    (tmp_path / "set").mkdir()
    for row in range(3):
        np.save(tmp_path / "set" / f"{row}.npy", generated_ecgs[row])
    (tmp_path / "set" / "3.npy").write_bytes(b"corrupt")
    arguments = ("score", "bundled", tmp_path / "set", "--fs", 100, "--no-discriminator")
    assert "1 of 4 ECGs are invalid" in run(*arguments).out
    summary = json.loads(run(*arguments, "--json").out)["generators"]["set"]
    assert (summary["n_invalid"], summary["verdicts"]["fidelity"], summary["detected"]) == (1, "fail", None)


def test_each_set_has_the_baseline_of_its_own_size_and_a_small_one_is_inconclusive(generated_ecgs):
    sets = {"large": generated_ecgs[120:170], "small": generated_ecgs[120:131]}
    report = ec.score_generators(generated_ecgs[:100], sets, fs=100, discriminator=False)
    distances = report.build_comparison_table()["frechet_distance"]
    assert distances.index.tolist() == ["real against real, n = 50", "large", "real against real, n = 11", "small"]
    assert distances.iloc[2] == get_check(report.generators["small"], "frechet_distance").real > distances.iloc[0]
    verdicts = report.to_frame()[list(FEATURE_ASPECTS)]
    assert verdicts.to_numpy().tolist() == [["pass"] * 3, ["inconclusive"] * 3]
    assert "small. Fidelity, diversity, physiology: 11 ECGs per side, and a pass needs 50." in report.list_caveats()


def test_an_unmeasured_part_prevents_a_pass():
    passed = CheckResult(aspect=Aspect.ADHERENCE, metric="rate_error", value=0, passed=True)
    unmeasured = replace(passed, passed=None).mark_inconclusive("no classifier")
    assert compute_verdicts([passed, unmeasured])[Aspect.ADHERENCE] == "inconclusive"


def test_a_large_set_whose_last_half_is_broken_fails(reference_profile):
    generated = reference_profile.select(np.arange(8000) % len(reference_profile))
    generated.measures[4000:] = np.nan
    checks = run_checks(build_context(reference_profile, generated), aspects=[Aspect.PHYSIOLOGY])
    check = next(check for check in checks if check.metric == "no_heartbeat")
    assert (check.verdict, check.n) == ("fail", 600)
    assert check.value == pytest.approx(0.5, abs=0.05)


def test_the_waveform_sample_spans_a_large_set_and_keeps_a_rare_class():
    indicators = pd.DataFrame({"common": np.arange(30_000) % 2, "rare": np.arange(30_000) >= 29_990}, dtype=float)
    rows = sample_labeled_rows(indicators)
    assert len(rows) == MAX_WAVEFORM_COUNT
    assert np.mean(rows >= 15_000) == pytest.approx(0.5, abs=0.03)
    assert indicators["rare"][rows].sum() == 10


def test_held_out_patients_raise_few_false_alarms():
    outcomes = simulate_verdicts(load_feature_pool(), 50, (5, 0), {}, null_aspects=FEATURE_ASPECTS)
    assert outcomes[None, "any aspect"].count("fail") <= 1


def test_one_broken_class_fails_fidelity():
    faults = {Fault.BROKEN_CLASS: (Aspect.FIDELITY,)}
    outcomes = simulate_verdicts(load_feature_pool(), 150, (1, 1), faults, null_aspects=(Aspect.FIDELITY,))
    assert outcomes[None, Aspect.FIDELITY] == ["pass"]
    assert outcomes[Fault.BROKEN_CLASS, Aspect.FIDELITY] == ["fail"]


def test_one_ignored_label_fails_adherence_for_that_class():
    labels = [["NORM"], ["MI"], ["CD"], ["STTC"]] * 18 + [["HYP"]] * 12
    drawn_labels = labels[:-12] + [["NORM"]] * 12

    class Sampler:
        fs = 100

        def sample(self, n, cond):
            return ec.sample(n=n, cond={"labels": drawn_labels}, seed=0, fs=self.fs)

    options = {"sample_count": len(labels), "sample_options": {"cond": {"labels": labels}}}
    (report,) = ec.score_generators(None, Sampler(), discriminator=False, **options).generators.values()
    failures = {(check.metric, check.diagnosis) for check in report.checks if check.diagnosis and not check.passed}
    assert failures >= {("class_auroc", "HYP"), ("class_mmd", "HYP")}
    assert ("class_auroc", "CD") not in failures
