import shutil

import pytest

from ecgcore import load_model, sample
from ecgcore.core.errors import InputError
from ecgcore.generation.conditions import Vocabulary
from ecgcore.generation.flow.checkpoint import BUNDLED_GENERATOR_PATH, read_learned_vocabulary, read_vocabulary
from ecgcore.generation.flow.offered_terms import (
    CHECKED_STATEMENTS,
    RHYTHM_AND_RULE_STATEMENTS,
    RULE_STATEMENTS,
    build_offered_vocabulary,
)


def test_bundled_generator_offers_only_checked_statements():
    expected = CHECKED_STATEMENTS | RHYTHM_AND_RULE_STATEMENTS | RULE_STATEMENTS.keys()
    assert read_vocabulary().statements.keys() == expected
    assert load_model().vocabulary == read_vocabulary()
    with pytest.raises(InputError, match="SEHYP"):
        sample(n=1, cond={"labels": ["SEHYP"]})


def test_other_checkpoint_keeps_all_of_its_statements(tmp_path):
    path = tmp_path / BUNDLED_GENERATOR_PATH.name
    shutil.copy(BUNDLED_GENERATOR_PATH, path)
    assert read_vocabulary(path).statements.keys() >= read_learned_vocabulary().statements.keys()
    assert sample(path, n=1, cond={"labels": ["SEHYP"]}, fs=100, seed=0).shape == (1, 12, 1000)


def test_generator_without_statements_offers_none():
    learned = Vocabulary(("A", "N"), {})
    assert build_offered_vocabulary(learned) == learned
