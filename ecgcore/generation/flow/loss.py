"""The flow-matching loss, with random dropout of conditions and leads. The probabilities are empirical."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.leads import INDEPENDENT_LEADS, build_lead_matrix
from ecgcore.core.progress import Progress
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.flow.codec import LATENT_SIZE, MAX_ABS_LATENT, TEMPLATE_LATENT_SIZE, Codec
from ecgcore.generation.flow.conditioning import (
    OBSERVATION_SIZE,
    compute_observed_projection,
    encode_conditions,
    encode_observations,
)
from ecgcore.generation.flow.decomposition import EcgComponents
from ecgcore.generation.flow.generator import FlowGenerator
from ecgcore.generation.flow.network import compute_angles, interpolate_path
from ecgcore.models.training import TrainingConfig, train_model

# The observed leads in training: common reduced sets, the first with triple weight, and some random sets.
_COMMON_LEAD_SETS = (*[("I", "II", "V2")] * 3, ("I", "II"), ("I",), ("II",), ("I", "II", "V1", "V5"))
_RANDOM_LEAD_SET_COUNT = 9
# The probabilities that a condition is not dropped.
_OBSERVATION_PROBABILITY = 0.25
_CLASS_PROBABILITY = 0.6
_STATEMENT_PROBABILITIES = (0, 0, 0.5, 0.5, 1)  # One of these applies to all statements of an example.
_SCALAR_PROBABILITIES = np.array([[0.6], [0.4], [0.4]])  # Heart rate, age and sex.


class Examples(NamedTuple):
    """The components and the conditions of real ECGs."""

    components: list[EcgComponents]
    conditions: list[GenerationConditions]


def _encode_lead_sets(codec: Codec, templates: FloatArray) -> FloatArray:
    """Return each template's observation for each lead set, of shape (n_lead_sets, n_ecgs, OBSERVATION_SIZE)."""
    rng = np.random.default_rng(0)
    random_lead_sets = [
        rng.choice(INDEPENDENT_LEADS, rng.integers(1, len(INDEPENDENT_LEADS) + 1), replace=False).tolist()
        for _ in range(_RANDOM_LEAD_SET_COUNT)
    ]
    lead_sets = [*_COMMON_LEAD_SETS, *random_lead_sets]
    observations = np.empty((len(lead_sets), len(templates), OBSERVATION_SIZE), np.float32)
    for index, leads in enumerate(lead_sets):
        projection = compute_observed_projection(build_lead_matrix(INDEPENDENT_LEADS, leads))
        observations[index] = encode_observations(codec, codec.estimate_scores(templates, projection), projection)
    return observations


class _FlowObjective:
    """The loss of `generator` on `examples`."""

    def __init__(self, generator: FlowGenerator, examples: Examples) -> None:
        self.generator = generator
        self.latents = generator.codec.encode(examples.components)
        self.conditions = encode_conditions(examples.conditions, generator.learned_vocabulary)
        templates = np.array([item.template for item in examples.components])
        self.observations = _encode_lead_sets(generator.codec, templates)

    def _sample_conditions(self, rows: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return the condition vectors of `rows`, with random parts set to zero."""
        row_count = len(rows)

        def sample_mask(probability: float | FloatArray, *shape: int) -> BoolArray:
            return np.asarray(rng.random((row_count, *shape)) < probability)

        lead_set_indices = rng.integers(len(self.observations), size=row_count)
        observations = self.observations[lead_set_indices, rows] * sample_mask(_OBSERVATION_PROBABILITY, 1)
        statement_probabilities = rng.choice(_STATEMENT_PROBABILITIES, (row_count, 1))
        statements = self.conditions.statements[rows]
        statements = statements * sample_mask(statement_probabilities, statements.shape[1])
        scalars = self.conditions.scalars[rows] * sample_mask(_SCALAR_PROBABILITIES, *_SCALAR_PROBABILITIES.shape)
        classes = self.conditions.classes[rows] * sample_mask(_CLASS_PROBABILITY, 1)
        return np.hstack([classes, statements, scalars.reshape(row_count, -1), observations])

    def _to_tensor(self, array: FloatArray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.generator.device)

    def compute_loss(self, rows: IntArray, rng: np.random.Generator) -> Tensor:
        """Return the weighted mean squared error of the velocity. A missing latent value has no weight."""
        conditions = self._sample_conditions(rows, rng)
        noise, imputed = rng.standard_normal((2, len(rows), LATENT_SIZE), np.float32)
        is_missing = np.isnan(self.latents[rows])
        data = np.where(is_missing, imputed, self.latents[rows].clip(-MAX_ABS_LATENT, MAX_ABS_LATENT))
        observations = conditions[:, -OBSERVATION_SIZE:].astype(np.float32)
        data[:, :TEMPLATE_LATENT_SIZE] -= observations[:, :TEMPLATE_LATENT_SIZE]
        time = self._to_tensor(rng.random((len(rows), 1)))

        angles = compute_angles(time, self._to_tensor(self.generator.latent_weights))
        state, velocity = interpolate_path(self._to_tensor(noise), self._to_tensor(data), angles)
        predicted: Tensor = self.generator.network(state, time, self._to_tensor(conditions))
        weights = self._to_tensor(np.where(is_missing, 0, self.generator.latent_weights))
        return ((predicted.float() - velocity).square() * weights).mean()


def fit_flow(
    generator: FlowGenerator,
    training: Examples,
    validation: Examples,
    config: TrainingConfig,
    state_path: Path | None,
    progress: Progress,
) -> list[dict[str, float]]:
    """Train the network of `generator` in place with `train_model`, and return each epoch's losses."""
    training_objective = _FlowObjective(generator, training)
    validation_objective = _FlowObjective(generator, validation)

    @torch.no_grad()
    def compute_validation_loss() -> float:
        rows = np.arange(len(validation.components))
        return validation_objective.compute_loss(rows, np.random.default_rng(0)).item()

    return train_model(
        generator.network,
        training_objective.compute_loss,
        len(training.components),
        config,
        validation_loss=compute_validation_loss,
        state_path=state_path,
        progress=progress,
    )
