"""The layers from which the measurement networks are built.

Each network is a function of a `Layers` object, so it is defined once: torch trains it (`ecgcore.bundle.torch_layers`),
and NumPy runs it without the second that importing torch takes. `Any` stands for an array or a tensor.
"""

from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.signal._numpy_networks import load_bundled_weights


class Layers(Protocol):
    """The named layers of one network. Inputs and outputs are ``[B, T, n_channels]``."""

    @property
    def namespace(self) -> ModuleType:
        """``numpy`` or ``torch``."""

    def convolve(self, inputs: Any, name: str, width: int, kernel: int = 1, stride: int = 1, dilation: int = 1) -> Any:
        """Apply a zero-padded convolution with an odd `kernel` and `width` output channels, and a ReLU."""

    def project(self, inputs: Any, name: str, width: int) -> Any:
        """Map each time step linearly to `width` channels."""


class NumpyLayers:
    """Trained layers: ``{name}_weight`` of shape (kernel * n_inputs, n_outputs), and ``{name}_bias``."""

    namespace = np

    def __init__(self, weights: Mapping[str, FloatArray]) -> None:
        self._weights = weights

    def convolve(self, inputs: Any, name: str, width: int, kernel: int = 1, stride: int = 1, dilation: int = 1) -> Any:
        """See `Layers.convolve`."""
        if kernel > 1:
            batch_size, length, channel_count = inputs.shape
            padding = dilation * (kernel // 2)
            padded = np.zeros((batch_size, length + 2 * padding, channel_count), np.float32)
            padded[:, padding:-padding] = inputs
            batch_stride, time_stride, channel_stride = padded.strides
            shape = (batch_size, -(-length // stride), kernel, channel_count)
            strides = (batch_stride, stride * time_stride, dilation * time_stride, channel_stride)
            inputs = np.ndarray(shape, np.float32, padded, 0, strides).copy().reshape(*shape[:2], -1)
        outputs = self.project(inputs, name, width)
        return np.maximum(outputs, 0, out=outputs)

    def project(self, inputs: Any, name: str, width: int) -> Any:
        """See `Layers.project`."""
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ self._weights[f"{name}_weight"]
        outputs += self._weights[f"{name}_bias"]
        return outputs.reshape(*inputs.shape[:-1], width)


@cache
def load_bundled_layers(name: str) -> NumpyLayers:
    """Load the bundled network `name`, once per process."""
    return NumpyLayers(load_bundled_weights(name))


def pool_mean_and_maximum(layers: Layers, inputs: Any) -> Any:
    """Reduce axis 1 to its mean and its maximum, which are concatenated along the last axis."""
    return layers.namespace.concatenate([inputs.mean(1), layers.namespace.amax(inputs, 1)], -1)


def pool_by_attention(layers: Layers, inputs: Any, name: str) -> Any:
    """Reduce ``[B, n_leads, n_channels]`` to ``[B, 1, n_channels]``, with a learned weight for each lead."""
    scores = layers.project(inputs, name, 1)
    weights = layers.namespace.exp(scores - layers.namespace.amax(scores, 1)[:, None])
    return ((weights * inputs).sum(1) / weights.sum(1))[:, None]
