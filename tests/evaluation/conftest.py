import pytest

import ecgcore as ec
from ecgcore.evaluation.results import load_bundled_reference


@pytest.fixture(scope="session")
def generated_ecgs():
    return ec.sample(n=400, seed=0, fs=100)


@pytest.fixture(scope="session")
def reference_profile():
    return load_bundled_reference().profile
