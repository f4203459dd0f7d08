"""Frozen encoders: ecgcore's, any torch module, an ONNX file or a deepecgkit checkpoint."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.errors import InputError, MissingOptionError, format_flag, wrap_read_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.leads import get_default_lead_names
from ecgcore.core.storage import PathLike
from ecgcore.core.validation import check_finite, to_ecg_batch
from ecgcore.datasets.preparation import DEFAULT_SECONDS, SINGLE_LEAD, InputSpec
from ecgcore.models.architectures import Classifier
from ecgcore.models.checkpoints import Scaling, find_checkpoint, load_checkpoint
from ecgcore.models.devices import select_device
from ecgcore.models.foreign import load_deepecgkit, load_onnx
from ecgcore.models.inference import copy_for_inference, run_batches, scale_leads
from ecgcore.models.layers import initialize_weights

# The activations of a CPU batch of this many samples fit in the L2 cache.
_CPU_BATCH_SAMPLES = 3 * 2**14
# Empirical: our narrow encoders fit larger batches in the cache, and recurrent layers have a cost per batch and step.
_CLASSIFIER_BATCH_FACTOR = 2
_RECURRENT_BATCH_FACTOR = 4
_GPU_BATCH_SIZE = 256
_MAX_ERROR_TEXT_LENGTH = 200
_WRAPPER_TYPES = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def _unwrap_module(module: nn.Module) -> nn.Module:
    """Return the module inside any parallel or compiled wrappers, which hide its feature method."""
    inner = module.module if isinstance(module, _WRAPPER_TYPES) else getattr(module, "_orig_mod", None)
    return _unwrap_module(inner) if isinstance(inner, nn.Module) else module


def _load_classifier(file: Path) -> dict[str, Any]:
    model, metadata = load_checkpoint(file)
    names = ("fs", "seconds", "leads", "scaling", "needs_millivolts", "corpus", "training_subjects")
    return {name: getattr(metadata, name) for name in names} | {
        "network": model,
        "model_name": metadata.model,
        "input_channels": len(metadata.leads),
        "checkpoint": file.absolute(),
    }


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """A frozen encoder that maps signals of shape (n, n_leads, n_samples) to features of shape (n, n_features).

    Create one with `from_checkpoint` or `module_features`, and call it on signals. The parameters are also attributes.

    Parameters
    ----------
    network : torch.nn.Module or callable
        A module's ``extract_features`` or ``features`` method is used if it has one.
    model_name : str, default "custom"
        The name of the architecture.
    fs : float, optional
        The sampling rate of the training data, in Hz.
    input_channels : int, optional
        The number of leads.
    scaling : {"none", "centre", "zscore", "minmax"}, default "none"
        Applied to each lead before `network`.
    corpus : str, optional
        The name of the training corpus.
    training_subjects : tuple of str, optional
        The subject IDs of the training split.
    leads : tuple of str, optional
        The lead names, in input order.
    batch_size : int, optional
        The default depends on the device and the signal length.
    device : str, optional
        The default is the first available of CUDA, MPS and the CPU.
    content_key : str, optional
        A digest of everything that determines the output. Without one, features are not cached.
    seconds : float, optional
        The duration of a training window.
    sample_count : int, optional
        The length of a training window, if `seconds` is unknown.
    needs_millivolts : bool, default False
        Whether the encoder was trained on unscaled mV.
    checkpoint : Path, optional
        Its ecgcore checkpoint. The leak guard reads the run directory that contains it.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> extractor = FeatureExtractor.from_checkpoint(ASSETS / "encoders" / "kanres-ptbxl.safetensors")
    >>> extractor.model_name, extractor.input_channels
    ('kanres', 1)
    >>> len(extractor(np.zeros((2, 1, 3000))))
    2
    """

    network: nn.Module | Callable[[Tensor], Any]
    model_name: str = "custom"
    fs: float | None = None
    input_channels: int | None = None
    scaling: str = Scaling.NONE
    corpus: str | None = None
    training_subjects: tuple[str, ...] | None = None
    leads: tuple[str, ...] | None = None
    batch_size: int | None = None
    device: str | None = None
    content_key: str | None = None
    seconds: float | None = None
    sample_count: int | None = None
    needs_millivolts: bool = False
    checkpoint: Path | None = None

    @classmethod
    def from_checkpoint(cls, path: PathLike, model_name: str | None = None, input_channels: int | None = None) -> Self:
        """Load an encoder.

        Parameters
        ----------
        path : path-like
            A checkpoint or run directory of ecgcore or deepecgkit, or an ONNX file.
        model_name : str, optional
            The architecture, for a checkpoint that does not record it.
        input_channels : int, optional
            The number of leads, for a checkpoint that does not record it.

        Returns
        -------
        extractor : FeatureExtractor

        Raises
        ------
        InputError
            If the file is invalid or contradicts an argument.
        """
        file = find_checkpoint(path)
        suffix = file.suffix.lower()
        with wrap_read_errors(file.name):
            if suffix == ".safetensors":
                extractor = cls(**_load_classifier(file))
            elif suffix == ".onnx":
                extractor = cls(**load_onnx(file))
            else:
                extractor = cls(**load_deepecgkit(file, model_name, input_channels))
            if model_name not in (None, extractor.model_name) and suffix != ".onnx":
                raise InputError(f"it contains a {extractor.model_name}, but model_name is {model_name!r}.")
            if input_channels and extractor.input_channels not in (None, input_channels):
                raise InputError(
                    f"it takes {extractor.input_channels} lead(s), but input_channels is {input_channels}."
                )
        return replace(extractor, content_key=compute_digest(file, extractor.model_name, extractor.input_channels))

    def build_input_spec(self, fs: float, default_seconds: float = DEFAULT_SECONDS) -> InputSpec:
        """Return the encoder's own leads and window length at the rate `fs`."""
        seconds = self.seconds or (self.sample_count / fs if self.sample_count else default_seconds)
        lead_count = self.input_channels or 1
        leads = self.leads or (get_default_lead_names(lead_count) if lead_count > 1 else SINGLE_LEAD)
        return InputSpec(fs, seconds, leads)

    def resolve_sampling_rate(self, option_value: float | None, option: str) -> float:
        """Return the encoder's training rate. The parameter named `option` may only supply a missing one."""
        option_text = f"{option} ({format_flag(option)})"
        fs = option_value if self.fs is None else self.fs
        if fs is None:
            raise MissingOptionError(
                f"The encoder records no sampling rate. Pass the rate that it was trained at as {option_text}.", option
            )
        if option_value not in (None, fs):
            raise InputError(
                f"The encoder was trained at {fs:g} Hz, but {option_text} is {option_value:g} Hz. Omit the option: "
                "signals are resampled to the encoder's rate. The rate of files that state none is fs (--fs)."
            )
        return fs

    @cached_property
    def architecture(self) -> str | None:
        """A digest that is equal for encoders that differ only in weights; None if `network` is not a module."""
        if not isinstance(self.network, nn.Module):
            return None
        # The size of our classifiers' head depends on the corpus, and their features do not use it.
        body = self.network.layers if isinstance(self.network, Classifier) else self.network
        shapes = [(name, tuple(weight.shape)) for name, weight in body.named_parameters()]
        preprocessing = (str(self.scaling), self.needs_millivolts)
        return compute_digest(type(self.network), self.model_name, preprocessing, repr(body), shapes)

    def copy_untrained(self, seed: int) -> Self:
        """Return the same architecture with random weights."""
        if not isinstance(self.network, nn.Module):
            raise InputError(f"{self.model_name} has no layers to initialize.")
        return replace(
            self,
            network=initialize_weights(copy.deepcopy(self.network).cpu(), seed),
            corpus=None,
            training_subjects=(),
            checkpoint=None,
            content_key=self.content_key and compute_digest(self.architecture, seed),
        )

    @cached_property
    def _inference_setup(self) -> tuple[Callable[[Tensor], Any], torch.device]:
        if not isinstance(self.network, nn.Module):
            return self.network, torch.device("cpu")
        device = select_device(self.device)
        module = copy_for_inference(_unwrap_module(self.network), device)
        for name in ("extract_features", "features"):
            method = getattr(module, name, None)
            if callable(method) and not isinstance(method, nn.Module):
                return method, device
        return module, device

    def _get_cpu_batch_size(self, sample_count: int) -> int:
        layers = self.network.modules() if isinstance(self.network, nn.Module) else ()
        if any(isinstance(layer, nn.RNNBase) for layer in layers):
            factor = _RECURRENT_BATCH_FACTOR
        elif isinstance(self.network, Classifier):
            factor = _CLASSIFIER_BATCH_FACTOR
        else:
            factor = 1
        return max(factor * _CPU_BATCH_SAMPLES // sample_count, 1)

    def __call__(self, signals: ArrayLike) -> FloatArray:
        """Compute the features of `signals`.

        Parameters
        ----------
        signals : array-like of shape (n_ecgs, n_leads, n_samples)
            At the encoder's sampling rate, and in mV if `needs_millivolts` is set.

        Returns
        -------
        features : ndarray of shape (n_ecgs, n_features)

        Raises
        ------
        InputError
            If a sample is not finite, or the network does not accept the shape.
        """
        batch = np.ascontiguousarray(check_finite(to_ecg_batch(signals), "signals"))
        if min(batch.strides) < 0:  # A reversed axis of length 1 counts as contiguous, but torch rejects it.
            batch = batch.copy()
        _, lead_count, sample_count = batch.shape
        if self.input_channels not in (None, lead_count):
            raise InputError(f"The encoder takes {self.input_channels} lead(s); the signals have {lead_count}.")
        network, device = self._inference_setup
        default_batch_size = self._get_cpu_batch_size(sample_count) if device.type == "cpu" else _GPU_BATCH_SIZE
        try:
            features = run_batches(
                lambda inputs: network(scale_leads(inputs, self.scaling)),
                batch,
                device=device,
                batch_size=self.batch_size or default_batch_size,
            )
        except Exception as error:  # A user's network can raise any type.
            cause = str(error)[:_MAX_ERROR_TEXT_LENGTH]
            raise InputError(f"{self.model_name} cannot take {lead_count} × {sample_count} input: {cause}") from error
        return features.reshape(len(batch), -1)


def module_features(model: nn.Module, batch_size: int = 64, device: str | None = None) -> FeatureExtractor:
    """Wrap a torch module as a `FeatureExtractor`.

    Parameters
    ----------
    model : torch.nn.Module
        Maps (batch, n_leads, n_samples) to (batch, n_features). It may be wrapped in ``DataParallel``.
    batch_size : int, default 64
        It is halved if memory runs out.
    device : str, optional
        The default is the first available of CUDA, MPS and the CPU.

    Returns
    -------
    extractor : FeatureExtractor
        It runs a copy of `model` in evaluation mode, by its ``extract_features`` or ``features`` method if it has one.

    Examples
    --------
    >>> extractor = module_features(ResNet1dClassifier(in_channels=1, width=4))
    >>> extractor(np.zeros((2, 1, 500))).shape
    (2, 16)
    """
    module = _unwrap_module(model) if isinstance(model, nn.Module) else model
    return FeatureExtractor(module, type(module).__name__, batch_size=batch_size, device=device)
