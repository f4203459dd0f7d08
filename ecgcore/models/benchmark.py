"""Measuring a model's parameter count, inference time and memory."""

import copy
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ecgcore.core.errors import InputError, check_range
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.storage import PathLike, to_json, write_file
from ecgcore.core.validation import check_memory_limit
from ecgcore.models.devices import select_device
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.models.model_config import CHANNELS_LAST

_BYTES_PER_MB = 2**20
_MAX_RUN_COUNT = 10**6


def build_timing_results(seconds: float, batch_size: int) -> dict[str, float]:
    """Return the latency and the throughput of a batch of `batch_size` ECGs that takes `seconds`."""
    return {"inference_time_ms": 1000 * seconds, "throughput_samples_per_sec": batch_size / seconds}


def measure_weights(model: nn.Module) -> dict[str, float]:
    """Return ``total_parameters``, and ``weights_mb`` in units of 2**20 bytes."""
    return {
        "total_parameters": sum(parameter.numel() for parameter in model.parameters()),
        "weights_mb": sum(tensor.nbytes for tensor in model.state_dict().values()) / _BYTES_PER_MB,
    }


class ModelBenchmark:
    """Measure the parameter count, inference time and memory of a torch module.

    Parameters
    ----------
    model : torch.nn.Module
        It is copied, so it keeps its device and training mode.
    device : str, optional
        Such as ``"cpu"`` or ``"cuda:0"``. The default is the first available of CUDA, MPS and the CPU.

    Attributes
    ----------
    results : dict of str to float
        Every measurement so far.

    Raises
    ------
    InputError
        If `device` is not available.

    Examples
    --------
    >>> benchmark = ModelBenchmark(ResNet1dClassifier(), device="cpu")
    >>> benchmark.count_parameters()
    {'total_parameters': 1958533, 'trainable_parameters': 1958533}
    >>> list(benchmark.measure_inference_time((1, 12, 100), n_runs=2, warmup=1))
    ['inference_time_ms', 'throughput_samples_per_sec']
    """

    def __init__(self, model: nn.Module, device: str | None = None) -> None:
        self.device = select_device(device)
        self.model = copy.deepcopy(model).eval().to(self.device)
        self.results: dict[str, float] = {}

    def _record_results(self, results: dict[str, float]) -> dict[str, float]:
        self.results |= results
        return results

    def _create_input(self, input_shape: Sequence[int]) -> Tensor:
        check_memory_limit(input_shape, "input_shape")
        return torch.randn(*input_shape, generator=torch.Generator().manual_seed(0)).to(self.device)

    @torch.inference_mode()
    def _run_forward_pass(self, batch: Tensor) -> float:
        """Run the model once, and return the duration in seconds."""
        start_time = time.perf_counter()
        self.model(batch)
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter() - start_time

    def count_parameters(self) -> dict[str, float]:
        """Count the model's parameters.

        Returns
        -------
        results : dict
            ``total_parameters`` and ``trainable_parameters``.
        """
        total_count = measure_weights(self.model)["total_parameters"]
        trainable_count = sum(parameter.numel() for parameter in self.model.parameters() if parameter.requires_grad)
        return self._record_results({"total_parameters": total_count, "trainable_parameters": trainable_count})

    def measure_inference_time(
        self, input_shape: Sequence[int], n_runs: int = 100, warmup: int = 10
    ) -> dict[str, float]:
        """Time forward passes on random input.

        Parameters
        ----------
        input_shape : sequence of int
            The shape of one batch, starting with the batch size.
        n_runs : int, default 100
            The number of timed passes.
        warmup : int, default 10
            The number of untimed passes before them.

        Returns
        -------
        results : dict
            ``inference_time_ms``, the mean time of one batch, and ``throughput_samples_per_sec``.

        Raises
        ------
        InputError
            If `n_runs` is not a positive integer, or the batch exceeds the memory limit.
        """
        check_range("n_runs", n_runs, 1, _MAX_RUN_COUNT, whole=True)
        batch = self._create_input(input_shape)
        durations = [self._run_forward_pass(batch) for _ in range(warmup + n_runs)]
        mean_seconds = float(np.mean(durations[warmup:]))
        return self._record_results(build_timing_results(mean_seconds, len(batch)))

    def measure_memory_usage(self, input_shape: Sequence[int]) -> dict[str, float]:
        """Measure the size of the weights, and on CUDA the peak memory of one forward pass.

        Parameters
        ----------
        input_shape : sequence of int
            The shape of one batch, starting with the batch size.

        Returns
        -------
        results : dict
            ``weights_mb``, and on CUDA ``memory_allocated_mb`` and ``memory_reserved_mb``, in units of 2**20 bytes.
        """
        results = {"weights_mb": measure_weights(self.model)["weights_mb"]}
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            self._run_forward_pass(self._create_input(input_shape))
            results["memory_allocated_mb"] = torch.cuda.max_memory_allocated(self.device) / _BYTES_PER_MB
            results["memory_reserved_mb"] = torch.cuda.max_memory_reserved(self.device) / _BYTES_PER_MB
        return self._record_results(results)

    def run_full_benchmark(self, input_shape: Sequence[int], save_path: PathLike | None = None) -> dict[str, float]:
        """Run `count_parameters`, `measure_inference_time` and `measure_memory_usage`.

        Parameters
        ----------
        input_shape : sequence of int
            The shape of one batch, starting with the batch size.
        save_path : path-like, optional
            A JSON file to write the results to.

        Returns
        -------
        results : dict
            The results of all three.
        """
        self.count_parameters()
        self.measure_inference_time(input_shape)
        self.measure_memory_usage(input_shape)
        if save_path:
            write_file(save_path, to_json(self.results))
        return self.results

    def print_results(self) -> None:
        """Print each entry of `results` with its label."""
        for name, value in self.results.items():
            metric = get_metric_info(name)
            print(f"{metric.label}: {metric.format(value)}")


class _FunctionModule(nn.Module):
    """Presents a function as a module without parameters."""

    def __init__(self, function: Callable[[Tensor], object]) -> None:
        super().__init__()
        self.function = function

    def forward(self, batch: Tensor) -> object:
        return self.function(batch)


def benchmark_classifier(classifier: LoadedClassifier, batch_size: int, device: str | None = None) -> dict[str, float]:
    """Measure a classifier on its own input shape. The parameters and memory of an ONNX model are not measured."""
    network = classifier.network
    shape = (len(classifier.spec.leads), classifier.spec.sample_count)
    if isinstance(network.function, nn.Module):
        shape = shape[::-1] if classifier.config.layout == CHANNELS_LAST else shape
        return ModelBenchmark(network.function, device).run_full_benchmark((batch_size, *shape))
    if device not in (None, "cpu"):
        raise InputError(f"{classifier.name} runs only on the CPU; got device {device!r}.")
    module = _FunctionModule(lambda batch: network.compute_outputs(batch.numpy()))
    return ModelBenchmark(module, "cpu").measure_inference_time((batch_size, *shape))
