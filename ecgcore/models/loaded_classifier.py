"""Any classifier with its complete configuration, ready to take recordings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError, MissingOptionError
from ecgcore.core.hashing import compute_digest
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike
from ecgcore.datasets.preparation import InputSpec, SignalPreparer
from ecgcore.models.classifier_network import (
    ClassifierNetwork,
    has_unit_row_sums,
    is_in_unit_interval,
    pool_window_logits,
)
from ecgcore.models.model_config import (
    CHANNELS_LAST,
    LOGITS,
    ConfigSource,
    ModelConfig,
    read_model_config,
    resolve_model_config,
)
from ecgcore.models.model_sources import ModelSource, open_model_source
from ecgcore.models.run_files import Run

type ClassifierSource = PathLike | Callable[..., Any] | LoadedClassifier

# The standard deviation in mV of each window of noise on which a model is checked.
_CHECK_AMPLITUDES_MV = (0.05, 0.1, 0.2, 0.4, 0.8)


@dataclass(frozen=True, eq=False)
class LoadedClassifier:
    """A classifier that takes recordings of any rate, length and lead order. Create one with `load_classifier`.

    Attributes
    ----------
    name : str
    network : ClassifierNetwork
    run : Run, optional
        The ecgcore checkpoint and its run directory, which the leak guard reads.
    has_class_labels : bool
        Whether a configuration states the labels of the classes.
    notes : tuple of str
        What was found while loading.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> classifier = load_classifier(ASSETS / "encoders" / "ptbxl-12-lead.safetensors")
    >>> classifier.task, classifier.classes
    ('multilabel', ('NORM', 'MI', 'STTC', 'CD', 'HYP'))
    """

    name: str
    network: ClassifierNetwork
    run: Run | None = None
    has_class_labels: bool = False
    notes: tuple[str, ...] = ()

    @property
    def config(self) -> ModelConfig:
        """What the model records, completed by its configuration."""
        return self.network.config

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes in the order of the logits. A binary task has two, of which the second is positive."""
        return tuple(self.config.classes)

    @property
    def task(self) -> str:
        """``"binary"``, ``"multiclass"`` or ``"multilabel"``."""
        return self.config.task

    @property
    def spec(self) -> InputSpec:
        """The sampling rate, duration and leads of a window."""
        return self.config.spec

    @property
    def content_key(self) -> str | None:
        """A digest of the weights and the configuration; None for a Python object, whose results are not cached."""
        return self.network.weights_key and compute_digest(self.network.weights_key, self.config)

    def predict_recordings(self, recordings: Sequence[Recording]) -> FloatArray:
        """Compute the logits of each recording, as the mean over its windows without missing samples.

        Parameters
        ----------
        recordings : sequence of Recording
            Each is resampled and cut into consecutive windows. One that is shorter than a window is repeated.

        Returns
        -------
        logits : ndarray of shape (n_recordings, n_classes)

        Raises
        ------
        InputError
            If a recording lacks a lead, a complete window, or a unit that the model needs.
        """
        preparer = SignalPreparer(self.spec)
        blocks = []
        for recording in recordings:
            if self.config.needs_millivolts and recording.units != "mV":
                message = f"The model reads mV, but {recording.name} has no unit. Pass units (--units)."
                raise MissingOptionError(message, "units")
            windows, is_complete = preparer.prepare(recording)
            if not is_complete.any():
                raise InputError(f"{recording.name} has missing samples in every window of {self.spec}.")
            blocks.append(windows if is_complete.all() else windows[is_complete])
        if not blocks:
            return np.zeros((0, len(self.classes)), np.float32)
        logits = self.network.compute_logits(np.concatenate(blocks))
        return pool_window_logits(logits, np.array([len(block) for block in blocks]))


def _resolve_config(source: ModelSource, given: dict[str, Any]) -> ModelConfig:
    """Resolve the configuration, and check it against the fixed sizes of the model's input."""
    recorded = dict(source.recorded_config)
    layout = (given | recorded).get("layout")
    lead_count, sample_count = source.input_shape[::-1] if layout == CHANNELS_LAST else source.input_shape
    if sample_count and "sample_count" not in given:
        recorded.setdefault("sample_count", sample_count)
    config = resolve_model_config(recorded, given)
    if lead_count not in (None, len(config.lead_names)) or sample_count not in (None, config.sample_count):
        sizes = ", ".join(str(size or "any") for size in source.input_shape)
        raise InputError(
            f"The model's input has the shape (batch, {sizes}), but the configuration has {len(config.lead_names)} "
            f'lead_names, sample_count = {config.sample_count} and layout = "{config.layout}".'
        )
    return config


def _create_noise(config: ModelConfig) -> FloatArray:
    shape = (len(_CHECK_AMPLITUDES_MV), len(config.lead_names), config.sample_count)
    return np.random.default_rng(0).normal(0, np.reshape(_CHECK_AMPLITUDES_MV, (-1, 1, 1)), shape)


def _check_network(network: ClassifierNetwork) -> None:
    """Run the network on noise, and raise `InputError` if its output contradicts its configuration."""
    config = network.config
    signals = _create_noise(config)
    if config.output != LOGITS:
        network.compute_logits(signals)
        return
    outputs = network.compute_outputs(signals)
    if outputs.shape[1] > 1 and np.ptp(outputs) > 0 and is_in_unit_interval(outputs) and has_unit_row_sums(outputs):
        raise InputError('The configuration has output = "logits", but the outputs are probabilities that sum to 1.')


def _is_random(network: ClassifierNetwork) -> bool:
    signals = _create_noise(network.config)
    return not np.allclose(network.compute_outputs(signals), network.compute_outputs(signals), atol=1e-4)


def _adapt_callable(function: Callable[..., Any], config: ModelConfig) -> Callable[[Tensor], Any]:
    """Return a function of a tensor that passes `function` an array, unless `function` fails on one."""
    noise = _create_noise(config).astype(np.float32)
    try:
        function(noise.swapaxes(1, 2) if config.layout == CHANNELS_LAST else noise)
    except Exception:
        return function
    return lambda batch: function(batch.numpy())


def _build_network(source: ModelSource, config: ModelConfig) -> ClassifierNetwork:
    function = source.function
    if source.weights_key is None and not isinstance(function, nn.Module):
        function = _adapt_callable(function, config)
    network = ClassifierNetwork(function, config, source.weights_key, source.batch_size)
    if source.run is None:
        _check_network(network)
    return network


def configure_classifier(source: ModelSource, given: dict[str, Any]) -> LoadedClassifier:
    """Complete `source` with the result of `read_model_config`, and check the network against it."""
    network = _build_network(source, _resolve_config(source, given))
    notes = source.notes
    if source.run is None and _is_random(network):
        notes += ("The model's outputs for one input differ between calls, as with dropout outside evaluation mode.",)
    return LoadedClassifier(source.name, network, source.run, "classes" in given, notes)


def load_classifier(source: ClassifierSource, config: ConfigSource | None = None) -> LoadedClassifier:
    """Load a classifier, and complete what it records with a configuration.

    Parameters
    ----------
    source : path-like, torch.nn.Module, callable or LoadedClassifier
        A run directory or checkpoint of ecgcore or deepecgkit, an ONNX file, or an object that maps a batch of windows
        to a batch of outputs. A callable gets a float32 array, or a tensor if it fails on an array.
    config : path-like or mapping, optional
        A TOML file, or its content. Each of the keys ``sampling_rate``, ``lead_names``, ``sample_count``, ``layout``,
        ``units``, ``scaling``, ``output``, ``task`` and ``classes`` is required unless the model records it.
        ``classes`` maps each class, in output order, to the labels that mean it.

    Returns
    -------
    classifier : LoadedClassifier

    Raises
    ------
    InputError
        If the model cannot be read, or `config` is invalid or contradicts the model's record or output. It is a
        `MissingOptionError` if a key is missing.

    Examples
    --------
    >>> config = {
    ...     "sampling_rate": 100, "lead_names": ["V1"], "sample_count": 1000, "layout": "channels_first",
    ...     "units": "mV", "scaling": "center", "output": "logits", "task": "binary",
    ...     "classes": {"RBBB": ["CRBBB", "59118001"]},
    ... }  # fmt: skip
    >>> classifier = load_classifier(lambda batch: batch.max(axis=2) - 1, config)
    >>> classifier.classes
    ('Not RBBB', 'RBBB')
    >>> classifier.predict_recordings([Recording(np.zeros((1, 5000)), 500, ("V1",))]).tolist()
    [[0.0, -1.0]]
    """
    if isinstance(source, LoadedClassifier):
        if config is not None:
            raise InputError("config does not apply to a LoadedClassifier; pass it to load_classifier with the model.")
        return source
    given = read_model_config(config)
    return configure_classifier(open_model_source(source), given)
