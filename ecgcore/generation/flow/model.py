"""The learned parts of a flow generator, and their checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import check_range, wrap_library_errors, wrap_read_errors
from ecgcore.generation.base import CHECKPOINT_KIND, Generator, SamplerConfig
from ecgcore.generation.conditions import CONDITION_FIELDS, Vocabulary
from ecgcore.generation.flow.beat_templates import TEMPLATE_FS
from ecgcore.generation.flow.checkpoint import FAMILY_NAME, SAMPLER_OPTIONS, parse_vocabulary
from ecgcore.generation.flow.codec import LATENT_SIZE, Codec, DecodedComponents
from ecgcore.generation.flow.conditioning import get_condition_size
from ecgcore.generation.flow.network import FlowNetwork
from ecgcore.generation.flow.noise_model import LEAD_COUNT, compute_mixing_matrices, sample_noise
from ecgcore.generation.flow.offered_terms import build_offered_vocabulary
from ecgcore.generation.flow.refiner import STORED_PREFIX, Refiner, refine_ecgs
from ecgcore.io.weights import read_weights, write_weights
from ecgcore.models.devices import select_device
from ecgcore.models.layers import build_with_seed

_MAX_BURSTINESS = 1.5
# Limits on the network that a checkpoint can make ecgcore allocate.
_WIDTH_RANGE = (8, 4096)
_DEPTH_RANGE = (1, 32)


def _migrate_arrays(arrays: dict[str, FloatArray], refiner: Refiner) -> dict[str, FloatArray]:
    """Give a checkpoint without a refiner, as ecgcore 0.1.0 wrote them, the zero weights that change nothing."""
    if any(key.startswith(STORED_PREFIX) for key in arrays):
        return arrays
    return arrays | {key: np.zeros_like(values) for key, values in refiner.to_arrays().items()}


class FlowModel(Generator):
    """The networks and the codec of a learned generator.

    Parameters
    ----------
    codec : Codec
    vocabulary : Vocabulary
    metadata : dict
        The training settings, including the network's ``width`` and ``depth``.
    name : str, default "flow"
    seed : int, default 0
        Seed of the initial weights.
    """

    family = FAMILY_NAME
    condition_fields = CONDITION_FIELDS
    sampler_options = SAMPLER_OPTIONS
    fs = TEMPLATE_FS

    def __init__(
        self, codec: Codec, vocabulary: Vocabulary, metadata: dict[str, Any], name: str = FAMILY_NAME, seed: int = 0
    ) -> None:
        check_range("width", metadata["width"], *_WIDTH_RANGE, whole=True)
        check_range("depth", metadata["depth"], *_DEPTH_RANGE, whole=True)
        self.codec = codec
        self.learned_vocabulary = vocabulary
        self.vocabulary = build_offered_vocabulary(vocabulary)
        self.metadata = metadata
        self.name = name
        self.bandwidth_hz = codec.bandwidth_hz
        self.latent_weights = codec.compute_latent_weights()
        self.network = build_with_seed(
            lambda: FlowNetwork(LATENT_SIZE, get_condition_size(vocabulary), metadata["width"], metadata["depth"]), seed
        )
        self.refiner = build_with_seed(Refiner, seed).to(memory_format=torch.channels_last)
        self._networks = nn.ModuleList([self.network, self.refiner])

    @property
    def device(self) -> torch.device:
        """The device of the network."""
        return next(self.network.parameters()).device

    def get_network(self) -> nn.Module:
        """Return the flow network and the refiner."""
        return self._networks

    def save(self, path: Path) -> None:
        """Write the checkpoint, a safetensors file."""
        description = {
            "kind": CHECKPOINT_KIND,
            "family": self.family,
            "leads": self.lead_names,
            "fs": self.fs,
            "units": self.units,
            "condition_fields": self.condition_fields,
            "vocabulary": {
                "classes": self.learned_vocabulary.classes,
                "statements": self.learned_vocabulary.statements,
            },
            "about": self.metadata,
            "bandwidth_hz": self.bandwidth_hz,
        }
        write_weights(
            path, self.network.to_arrays() | self.refiner.to_arrays() | self.codec.to_arrays(), description, half=True
        )

    @classmethod
    def load(cls, path: Path, name: str, device: str | None) -> Self:
        """Load a checkpoint that `save` wrote, onto `device`."""
        arrays, description = read_weights(path)
        with wrap_read_errors(path.name), wrap_library_errors("generator weights"):
            generator = cls(Codec.from_arrays(arrays), parse_vocabulary(description), description["about"], name)
            generator.network.load_arrays(arrays)
            generator.refiner.load_arrays(_migrate_arrays(arrays, generator.refiner))
        generator.path = path
        generator.vocabulary = build_offered_vocabulary(generator.learned_vocabulary, path)
        generator.get_network().eval().to(select_device(device))
        return generator

    def sample_noise(
        self, components: DecodedComponents, rngs: Sequence[np.random.Generator], config: SamplerConfig
    ) -> FloatArray:
        """Return the noise of each ECG, of shape (n_ecgs, 8, config.seq_length)."""
        noise = np.empty((len(rngs), LEAD_COUNT, config.seq_length), np.float32)
        mixing_matrices = compute_mixing_matrices(components.noise_features)
        for index, rng in enumerate(rngs):
            noise[index] = sample_noise(
                components.log_noise_powers[index],
                mixing_matrices[index],
                min(np.exp(components.dynamics[index].log_burstiness), _MAX_BURSTINESS),
                self.codec.spectral_profile,
                config.duration_s,
                config.seq_length,
                rng,
            )
        return noise

    def refine(
        self, beat_trains: FloatArray, noise: FloatArray, strengths: FloatArray, config: SamplerConfig
    ) -> FloatArray:
        """Return the sum of `beat_trains` and `noise`, with the fractions `strengths` of the refinement."""
        return refine_ecgs(self.refiner, beat_trains, noise, strengths, config.duration_s)
