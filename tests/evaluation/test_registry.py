"""The table of checks: adding a check to it."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.metric_registry import METRICS
from ecgcore.evaluation.checks.base import Aspect
from ecgcore.evaluation.checks.context import Input
from ecgcore.evaluation.checks.registry import CHECKS, register_checks, run_checks
from ecgcore.evaluation.checks.spec import CheckSpec, Direction, Margins, compare_profiles
from ecgcore.evaluation.html_report import build_generator_document
from ecgcore.evaluation.plots import plot_set_comparison
from ecgcore.generation.sample_sets import create_in_memory_set
from tests.evaluation.helpers import build_context


def compute_tachycardia_fraction(real, other):
    return float(np.mean(other.heart_rates > 100))


TACHYCARDIA_CHECK = CheckSpec(
    metric="tachycardia_fraction",
    aspect=Aspect.PHYSIOLOGY,
    direction=Direction.LOWER,
    margins=Margins(absolute=0.1),
    compute=compare_profiles(compute_tachycardia_fraction),
    label="Tachycardia",
    help="The fraction of ECGs above 100 bpm.",
)


@pytest.fixture
def empty_table():
    with patch.dict(CHECKS, clear=True), patch.dict(METRICS):
        yield


def simulate_set(name, heart_rate, seed):
    signals = ec.sample(n=8, family="simulator", cond={"heart_rate": heart_rate}, seed=seed, fs=100)
    return create_in_memory_set(name, signals, 100, STANDARD_LEADS)


def test_a_new_check_reaches_every_output(empty_table):
    register_checks([TACHYCARDIA_CHECK])
    generated_sets = [simulate_set("normal", 70, seed=1), simulate_set("fast", 130, seed=2)]
    report = ec.score_generators(simulate_set("real", 70, seed=0), generated_sets)

    assert report.to_frame()["physiology"].to_dict() == {"normal": "inconclusive", "fast": "fail"}
    (check,) = report.summary()["generators"]["fast"]["checks"]
    assert check.items() >= {"metric": "tachycardia_fraction", "value": 1, "real": 0, "limit": 0.1}.items()
    row = report.generators["fast"].to_frame().iloc[0]
    assert row["Metric"] == "Tachycardia"
    assert row["Meaning"].startswith(TACHYCARDIA_CHECK.help)
    assert plot_set_comparison(report).data[0].x == ("Tachycardia ↓",)
    assert TACHYCARDIA_CHECK.help in build_generator_document(report).to_html()


def test_a_check_is_skipped_without_its_required_input(empty_table, reference_profile):
    register_checks([replace(TACHYCARDIA_CHECK, required_inputs=(Input.TRAINING_SET,))])
    assert run_checks(build_context(reference_profile, reference_profile)) == []


def test_a_metric_cannot_be_registered_twice(empty_table):
    with pytest.raises(ValueError, match="'tachycardia_fraction' is already registered"):
        register_checks([TACHYCARDIA_CHECK, TACHYCARDIA_CHECK])


def test_a_new_metric_needs_a_label(empty_table):
    with pytest.raises(ValueError, match="needs either a label"):
        register_checks([replace(TACHYCARDIA_CHECK, label="")])
