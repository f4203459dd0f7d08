"""The bundled weights of the measurement models, and the forward pass of the R-peak detector's perceptrons.

It uses only operations that NumPy and torch share: torch trains it, and NumPy runs it without the second that
importing torch takes. `Any` stands for an array or a tensor.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ecgcore.core.array_types import FloatArray
from ecgcore.core.storage import ASSETS
from ecgcore.io.weights import read_weights

type Weights = Mapping[str, Any]
"""``{layer}_weight`` and ``{layer}_bias`` of each dense layer."""


def get_weights_path(name: str, asset_directory: Path = ASSETS) -> Path:
    """Return the file of the model `name`, which is its part in ``ecgcore bundle``."""
    return asset_directory / "measures" / f"{name}.safetensors"


@cache
def load_bundled_weights(name: str) -> dict[str, FloatArray]:
    """Load the bundled weights of the model `name`, once per process."""
    weights, _ = read_weights(get_weights_path(name))
    return weights


def _apply_dense_layer(inputs: Any, weights: Weights, layer_name: str) -> Any:
    outputs = inputs @ weights[f"{layer_name}_weight"].T
    outputs += weights[f"{layer_name}_bias"]
    return outputs


def run_perceptron(inputs: Any, weights: Weights, name: str) -> Any:
    """Return one logit per row of `inputs`, from two ReLU layers and a linear layer, ``{name}0`` to ``{name}2``."""
    hidden = _apply_dense_layer(inputs, weights, f"{name}0").clip(0)
    hidden = _apply_dense_layer(hidden, weights, f"{name}1").clip(0)
    return _apply_dense_layer(hidden, weights, f"{name}2")[:, 0]
