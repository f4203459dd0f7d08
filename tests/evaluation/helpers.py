"""Inputs and reference implementations for the evaluation tests."""

import numpy as np

from ecgcore.evaluation.checks.context import CheckContext
from ecgcore.evaluation.checks.draws import Draws
from ecgcore.evaluation.feature_set import FeatureSet
from ecgcore.evaluation.results import REFERENCE_FORMAT


def generate_features(row_count, feature_count=6, seed=0):
    return np.random.default_rng(seed).standard_normal((row_count, feature_count))


def build_context(real_profile, generated_profile, **options):
    return CheckContext(
        real=FeatureSet("real", real_profile, [""] * len(real_profile), []),
        generated=FeatureSet("generated", generated_profile, [""] * len(generated_profile), []),
        signal_format=REFERENCE_FORMAT,
        draws=Draws(real_profile, generated_profile, {}),
        **options,
    )
