"""The one inference path of classifiers: from windows in mV to checked, cached logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import Array, FloatArray, IntArray
from ecgcore.core.cache import get_or_compute_array
from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.datasets.windows import Windows
from ecgcore.models.architectures import Classifier
from ecgcore.models.checkpoints import CheckpointMetadata, compute_weights_digest
from ecgcore.models.devices import select_device
from ecgcore.models.inference import copy_for_inference, run_batches, scale_leads
from ecgcore.models.model_config import (
    CHANNELS_LAST,
    LOGITS,
    SCALINGS,
    UNITS_PER_MILLIVOLT,
    ModelConfig,
    get_checkpoint_config,
    resolve_model_config,
)
from ecgcore.stats.targets import to_logits

DEFAULT_BATCH_SIZE = 64
# Bounds the memory that is copied from a memory-mapped array at once.
_MAX_BLOCK_ROWS = 1024
_MAX_ERROR_TEXT_LENGTH = 200
# Allows for the rounding of a float16 softmax.
_PROBABILITY_TOLERANCE = 5e-3


def is_in_unit_interval(outputs: FloatArray) -> bool:
    """Test whether all `outputs` could be probabilities."""
    return bool(outputs.min() >= -_PROBABILITY_TOLERANCE and outputs.max() <= 1 + _PROBABILITY_TOLERANCE)


def has_unit_row_sums(outputs: FloatArray) -> bool:
    """Test whether each row of `outputs` sums to 1."""
    return bool(np.abs(outputs.sum(1) - 1).max() <= _PROBABILITY_TOLERANCE)


def pool_window_logits(logits: FloatArray, window_counts: IntArray) -> FloatArray:
    """Return the mean logits of each record, which has the next `window_counts[i]` rows of `logits`."""
    sums = np.add.reduceat(logits.astype(np.float64), window_counts.cumsum() - window_counts)
    return np.asarray(sums / window_counts[:, None], np.float32)


@dataclass(frozen=True, eq=False)
class ClassifierNetwork:
    """A network with the conversions of its input and output.

    Attributes
    ----------
    function : torch.nn.Module or callable
        Takes a tensor.
    config : ModelConfig
    weights_key : str, optional
        A digest of what `function` computes. Without one, logits are not cached.
    batch_size : int
    device : str, optional
        The device of a module. The default is the first available of CUDA, MPS and the CPU.
    """

    function: Callable[[Tensor], Any]
    config: ModelConfig
    weights_key: str | None = None
    batch_size: int = DEFAULT_BATCH_SIZE
    device: str | None = None

    @classmethod
    def from_checkpoint(cls, model: Classifier, metadata: CheckpointMetadata) -> ClassifierNetwork:
        """Wrap an ecgcore classifier, on the device that has its weights."""
        config = resolve_model_config(get_checkpoint_config(metadata), {})
        device = str(next(model.parameters()).device)
        return cls(model, config, compute_checkpoint_key(model, metadata), device=device)

    @cached_property
    def _inference_setup(self) -> tuple[Callable[[Tensor], Any], torch.device]:
        if not isinstance(self.function, nn.Module):
            return self.function, torch.device("cpu")
        device = select_device(self.device)
        return copy_for_inference(self.function, device), device

    def compute_outputs(self, signals: Array) -> FloatArray:
        """Return the unconverted outputs, of shape (n, n_outputs), for windows of shape (n, n_leads, n_samples)."""
        function, device = self._inference_setup
        config = self.config

        def run_network(batch: Tensor) -> Any:
            if config.units != "mV":
                batch = batch * UNITS_PER_MILLIVOLT[config.units]
            batch = scale_leads(batch, SCALINGS[config.scaling])
            output = function(batch.transpose(1, 2).contiguous() if config.layout == CHANNELS_LAST else batch)
            output = output if isinstance(output, Tensor) else np.asarray(output, np.float32)
            return output.reshape(1, -1) if len(batch) == 1 else output  # A squeeze also removes that axis.

        try:
            outputs = run_batches(run_network, signals, device=device, batch_size=self.batch_size)
        except Exception as error:  # A user's network can raise any type.
            raise InputError(
                f"The model fails on {len(config.lead_names)} lead(s) of {config.sample_count} samples in the layout "
                f"{config.layout}: {str(error)[:_MAX_ERROR_TEXT_LENGTH]}"
            ) from error
        output_counts = (1, 2) if config.task == "binary" else (len(config.classes),)
        shape = tuple(size for size in outputs.shape[1:] if size != 1) or (1,)
        if len(outputs) != len(signals) or len(shape) > 1 or shape[0] not in output_counts:
            raise InputError(
                f"The model's output for {len(signals)} windows has the shape {outputs.shape}, but [classes] and "
                f'task = "{config.task}" need ({len(signals)}, {output_counts[-1]}).'
            )
        if not np.isfinite(outputs).all():
            raise InputError("The model's output contains NaN or infinite values.")
        return outputs.reshape(len(signals), -1)

    def _convert_probabilities(self, outputs: FloatArray) -> FloatArray:
        task = self.config.task
        if not is_in_unit_interval(outputs):
            raise InputError(
                f'The configuration has output = "probabilities", but the model\'s outputs range from '
                f"{outputs.min():.3g} to {outputs.max():.3g}."
            )
        if task != "multilabel" and outputs.shape[1] > 1 and not has_unit_row_sums(outputs):
            raise InputError(f'The configuration has task = "{task}", but the probabilities do not sum to 1.')
        return to_logits(outputs.astype(np.float64).clip(0, 1), task)

    def compute_logits(self, signals: Array) -> FloatArray:
        """Return logits of shape (n, n_classes) for windows in mV of shape (n, n_leads, n_samples)."""
        outputs = self.compute_outputs(signals)
        logits = outputs if self.config.output == LOGITS else self._convert_probabilities(outputs)
        if logits.shape[1] < len(self.config.classes):
            logits = np.hstack([np.zeros_like(logits), logits])  # Their softmax is the sigmoid of the one logit.
        return np.asarray(logits, np.float32)

    def get_or_compute_logits(
        self, windows: Windows, rows: IntArray, progress: Progress = ignore_progress
    ) -> FloatArray:
        """Return the logits of the windows at `rows`, from the cache if the weights have a key."""

        def compute_blocks() -> FloatArray:
            blocks = [np.zeros((0, len(self.config.classes)), np.float32)]
            for start in range(0, len(rows), _MAX_BLOCK_ROWS):
                progress(start / len(rows), f"Running the model on {windows.corpus.name}")
                blocks.append(self.compute_logits(windows.signals[rows[start : start + _MAX_BLOCK_ROWS]]))
            return np.concatenate(blocks)

        if self.weights_key is None:
            return compute_blocks()
        config = self.config
        conversions = (config.layout, config.units, config.scaling, config.output, config.task, len(config.classes))
        return get_or_compute_array(("logits", self.weights_key, conversions, windows.key, rows), compute_blocks)


def compute_checkpoint_key(model: Classifier, metadata: CheckpointMetadata) -> str:
    """Return a digest of the architecture and weights of an ecgcore classifier."""
    return compute_digest(metadata.model, compute_weights_digest(model))
