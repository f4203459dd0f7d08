"""Training for the networks of `ecgcore.signal._numpy_networks`."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.progress import Progress
from ecgcore.io.weights import write_weights
from ecgcore.models.layers import initialize_weights
from ecgcore.models.training import TrainingConfig, train_model
from ecgcore.signal._layers import load_bundled_layers
from ecgcore.signal._numpy_networks import Weights, get_weights_path, load_bundled_weights


def fit_layers(
    layer_sizes: Mapping[str, tuple[int, int]],
    compute_loss: Callable[[Weights, IntArray], Tensor],
    row_count: int,
    config: TrainingConfig,
    progress: Progress,
) -> dict[str, FloatArray]:
    """Fit dense layers of sizes ``(n_inputs, n_outputs)`` that minimize ``compute_loss(weights, row_indices)``."""
    module = nn.Module()
    for name, (input_size, output_size) in layer_sizes.items():
        module.register_parameter(f"{name}_weight", nn.Parameter(torch.empty(output_size, input_size)))
        module.register_parameter(f"{name}_bias", nn.Parameter(torch.empty(output_size)))
    weights = dict(initialize_weights(module, config.seed).named_parameters())

    def compute_float32_loss(row_indices: IntArray, _: object) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return compute_loss(weights, row_indices)

    train_model(module, compute_float32_loss, row_count, config, progress=progress)
    return {name: weight.detach().numpy() for name, weight in weights.items()}


def save_weights(output_directory: Path, name: str, weights: Mapping[str, FloatArray], trained_on: str) -> None:
    """Write the weights of the model `name`, and clear the cache so that later parts load the new file."""
    write_weights(get_weights_path(name, output_directory), weights, {"trained_on": trained_on})
    load_bundled_weights.cache_clear()
    load_bundled_layers.cache_clear()
