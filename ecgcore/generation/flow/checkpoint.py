"""Properties of a flow checkpoint that can be read without importing torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecgcore.core.errors import InputError
from ecgcore.core.storage import ASSETS
from ecgcore.generation.base import CHECKPOINT_KIND
from ecgcore.generation.conditions import Vocabulary
from ecgcore.generation.flow.offered_terms import build_offered_vocabulary
from ecgcore.io.weights import read_description

FAMILY_NAME = "flow"
SAMPLER_OPTIONS = ("seq_length", "guidance", "steps", "solver", "eta", "temperature", "inpaint")
BUNDLED_GENERATOR_PATH = ASSETS / "generator.safetensors"


def _read_generator_description(checkpoint: Path | None) -> dict[str, Any]:
    path = checkpoint or BUNDLED_GENERATOR_PATH
    description = read_description(path)
    if description.get("kind") != CHECKPOINT_KIND:
        raise InputError(f"{path.name} is not a generator's checkpoint.")
    return description


def parse_vocabulary(description: Mapping[str, Any]) -> Vocabulary:
    """Return the vocabulary in the description of a checkpoint."""
    stored = description["vocabulary"]
    return Vocabulary(tuple(stored["classes"]), stored["statements"])


def read_learned_vocabulary(checkpoint: Path | None = None) -> Vocabulary:
    """Read the codes that `checkpoint` was trained with, by default the bundled one."""
    return parse_vocabulary(_read_generator_description(checkpoint))


def read_vocabulary(checkpoint: Path | None = None) -> Vocabulary:
    """Read the codes that `checkpoint` offers, by default the bundled one."""
    return build_offered_vocabulary(read_learned_vocabulary(checkpoint), checkpoint or BUNDLED_GENERATOR_PATH)


def read_bandwidth_hz(checkpoint: Path | None = None) -> float:
    """Read the highest frequency that `checkpoint` generates, by default the bundled one."""
    return float(_read_generator_description(checkpoint)["bandwidth_hz"])
