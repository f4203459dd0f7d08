"""Training for the networks that are built from `ecgcore.signal._layers`."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.progress import Progress
from ecgcore.models.layers import initialize_weights
from ecgcore.models.training import TrainingConfig, train_model

type SampledLoss = Callable[[TorchLayers, np.random.Generator], Tensor]
"""Draws a batch with the generator, and returns its loss."""

_STEPS_PER_EPOCH = 100
# Batches differ in length and lead count, so the running statistics average many of them. Empirical.
_BATCH_NORM_MOMENTUM = 0.01
_MAX_GRADIENT_NORM = 2.0


class TorchLayers(nn.Module):
    """Trainable `Layers`. A layer is created on its first use, and each convolution has batch normalization."""

    namespace = torch

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleDict()
        self.projections = nn.ModuleDict()

    def convolve(self, inputs: Any, name: str, width: int, kernel: int = 1, stride: int = 1, dilation: int = 1) -> Any:
        """See `Layers.convolve`."""
        if name not in self.convolutions:
            padding = (0, dilation * (kernel // 2))
            convolution = nn.Conv2d(
                inputs.shape[2], width, (1, kernel), (1, stride), padding, (1, dilation), bias=False
            )
            block = nn.Sequential(convolution, nn.BatchNorm2d(width, momentum=_BATCH_NORM_MOMENTUM), nn.ReLU(True))
            self.convolutions[name] = initialize_weights(block, len(self.convolutions))
        # This view has the channels-last memory format, which is the fastest on a CPU.
        image = torch.as_tensor(inputs).contiguous()[:, None].permute(0, 3, 1, 2)
        return self.convolutions[name](image).permute(0, 2, 3, 1)[:, 0]

    def project(self, inputs: Any, name: str, width: int) -> Any:
        """See `Layers.project`."""
        if name not in self.projections:
            self.projections[name] = initialize_weights(nn.Linear(inputs.shape[-1], width), len(self.projections))
        return self.projections[name](inputs)

    def export_weights(self) -> dict[str, FloatArray]:
        """Return the weights for `NumpyLayers`, with batch normalization folded into the convolutions."""
        self.eval()
        layers: dict[str, Any] = dict(self.projections)
        blocks: dict[str, Any] = dict(self.convolutions)
        layers |= {name: nn.utils.fuse_conv_bn_eval(block[0], block[1]) for name, block in blocks.items()}
        weights = {}
        for name, layer in layers.items():
            weight = layer.weight.detach().movedim(1, -1).flatten(1)
            weights[f"{name}_weight"] = weight.T.contiguous().numpy()
            weights[f"{name}_bias"] = layer.bias.detach().numpy()
        return weights


def fit_network(
    compute_loss: SampledLoss,
    step_count: int,
    lr: float,
    weight_decay: float,
    progress: Progress,
    *,
    freeze_statistics: bool = False,
) -> dict[str, FloatArray]:
    """Minimize `compute_loss` over `step_count` batches, and return the weights for `NumpyLayers`.

    Pass `freeze_statistics` if the activations depend on a batch's lead count. Batch normalization hides that
    dependence until inference, unless the second half of the training uses its running statistics.
    """
    layers = TorchLayers()
    step_indices = itertools.count()
    compute_loss(layers, np.random.default_rng(0))

    def compute_float32_loss(_: IntArray, rng: np.random.Generator) -> Tensor:
        if freeze_statistics and next(step_indices) >= step_count // 2:
            layers.eval()
        with torch.autocast("cpu", enabled=False):
            return compute_loss(layers, rng)

    epoch_count = max(step_count // _STEPS_PER_EPOCH, 1)
    config = TrainingConfig(epoch_count, lr, 1, weight_decay, max_gradient_norm=_MAX_GRADIENT_NORM)
    train_model(layers, compute_float32_loss, step_count // epoch_count, config, progress=progress)
    return layers.export_weights()


def compute_partial_label_loss(logits: Tensor, allowed: BoolArray) -> Tensor:
    """Return each row's negative log-probability of the classes that are True in `allowed`."""
    is_excluded = torch.from_numpy(~allowed)
    return logits.logsumexp(-1) - logits.masked_fill(is_excluded, -1e4).logsumexp(-1)
