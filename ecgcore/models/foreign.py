"""Loading other tools' networks: ONNX files and deepecgkit checkpoints.

Each ``load`` function returns fields of `FeatureExtractor`.
"""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError, MissingOptionError, check_choice, check_range, wrap_library_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.leads import STANDARD_LEADS, normalize_lead_name
from ecgcore.core.validation import validate_sampling_rate
from ecgcore.datasets.preparation import SINGLE_LEAD
from ecgcore.io.stored_fields import get_field
from ecgcore.models.architectures import MAX_CLASS_COUNT, MAX_LEAD_COUNT
from ecgcore.models.checkpoints import Scaling

# The protobuf encoding of the key under which a tensor names its external file.
_ONNX_EXTERNAL_DATA_KEY = b"\x0a\x08location"
_ONNX_INPUT_DTYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16}


def _require_package(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise InputError(f"it needs the {package} package; install ecgcore with the [{extra}] extra.")


@dataclass(frozen=True, eq=False)
class OnnxModel:
    """An ONNX model with one input of three axes.

    Attributes
    ----------
    run_network : callable
        Returns the first output for a batch.
    input_shape : tuple of (int or None)
        None for a dynamic axis.
    output_names : tuple of str
    output_operator : str or None
        The type of the node that computes the first output.
    metadata : dict of str to str
    digest : str
    """

    run_network: Callable[[Tensor], FloatArray]
    input_shape: tuple[int | None, ...]
    output_names: tuple[str, ...]
    output_operator: str | None
    metadata: dict[str, str]
    digest: str


def open_onnx(file: Path) -> OnnxModel:
    """Open an ONNX model whose one input has a batch axis and two others."""
    _require_package("onnxruntime", "onnx")
    import onnx
    import onnxruntime

    with wrap_library_errors("ONNX with its weights in its own directory"):
        model = onnx.load(file, load_external_data=False)
        # onnx refuses weights outside the directory. The runtime then gets bytes, and opens no file.
        onnx.load_external_data_for_model(model, str(file.parent))
        content = model.SerializeToString()
    if _ONNX_EXTERNAL_DATA_KEY in content:
        raise InputError("it refers to weights in other files that cannot be checked.")
    onnxruntime.disable_telemetry_events()
    with wrap_library_errors("ONNX"):
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"], enable_fallback=False)
        shapes = {entry.name: entry.shape for entry in session.get_inputs()}
    if [len(shape) for shape in shapes.values()] != [3]:
        raise InputError(
            f"the model must have one input of shape (batch, leads, samples); got {list(shapes.values())}."
        )
    input_name, shape = shapes.popitem()
    input_shape = tuple(size if isinstance(size, int) else None for size in shape)
    input_dtype = _ONNX_INPUT_DTYPES.get(session.get_inputs()[0].type, np.float32)

    def run_network(batch: Tensor) -> FloatArray:
        padded = np.resize(batch.numpy(), (input_shape[0] or len(batch), *batch.shape[1:])).astype(input_dtype)
        return np.asarray(session.run(None, {input_name: padded})[0][: len(batch)])

    output_names = tuple(output.name for output in model.graph.output)
    output_operator = next(
        (node.op_type for node in model.graph.node if set(output_names[:1]) & set(node.output)), None
    )
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return OnnxModel(run_network, input_shape, output_names, output_operator, metadata, compute_digest(content))


def load_onnx(file: Path) -> dict[str, Any]:
    """Load an ONNX encoder whose one input has the shape (batch, leads, samples)."""
    model = open_onnx(file)
    batch_size, lead_count, sample_count = model.input_shape
    return {
        "network": model.run_network,
        "model_name": f"{file.stem}-{model.digest[:6]}",
        "input_channels": lead_count,
        "sample_count": sample_count,
        "batch_size": batch_size,
    }


def _parse_preprocessing(data_config: dict[str, Any], lead_count: int) -> dict[str, Any]:
    preprocessing = get_field(data_config, "preprocessing", dict | None) or {}
    fs = get_field(preprocessing, "sampling_rate", int | float | None)
    # z-scoring is deepecgkit's default.
    scaling = get_field(preprocessing, "normalization", str | None) or Scaling.ZSCORE
    check_choice("normalization", scaling, (Scaling.ZSCORE, Scaling.MINMAX, Scaling.NONE))
    leads = tuple(map(normalize_lead_name, get_field(preprocessing, "leads", list | None, str) or ()))
    if lead_count == 1 and not (len(leads) == 1 and leads[0] in STANDARD_LEADS):
        leads = SINGLE_LEAD
    return {
        "fs": None if fs is None else validate_sampling_rate(fs),
        "seconds": get_field(preprocessing, "segment_duration_seconds", int | float | None),
        "sample_count": get_field(data_config, "input_length", int | None),
        "scaling": scaling,
        "needs_millivolts": scaling == Scaling.NONE,
        "leads": leads if len(leads) == lead_count else None,
        "corpus": get_field(data_config, "dataset", str | None),
    }


def read_torch_checkpoint(file: Path) -> Any:
    """Read a torch file that holds only tensors and plain values."""
    with wrap_library_errors("as a checkpoint of plain weights; files that hold Python objects are never loaded"):
        return torch.load(file, map_location="cpu", weights_only=True)


def load_deepecgkit(file: Path, model_name: str | None, input_channels: int | None) -> dict[str, Any]:
    """Load a deepecgkit checkpoint or bare state dict, with the preprocessing that it records."""
    return build_deepecgkit_encoder(read_torch_checkpoint(file), model_name, input_channels)


def build_deepecgkit_encoder(checkpoint: Any, model_name: str | None, input_channels: int | None) -> dict[str, Any]:
    """Return the result of `load_deepecgkit` for the content of a file."""
    model_config = get_field(checkpoint, "model_config", dict | None) or {}
    data_config = get_field(checkpoint, "data_config", dict | None) or {}
    name = get_field(model_config, "name", str | None) or model_name
    if name is None:
        raise MissingOptionError("it does not record its architecture. Pass model_name (--model).", "model_name")
    lead_count = get_field(model_config, "input_channels", int | None) or input_channels or 1
    weights = get_field({"model_state_dict": checkpoint} | checkpoint, "model_state_dict", dict, Tensor)
    if not weights:
        raise InputError("it contains no weights.")
    class_count = get_field(model_config, "output_size", int | None) or list(weights.values())[-1].numel()
    check_range("input_channels", lead_count, 1, MAX_LEAD_COUNT)
    check_range("output_size", class_count, 1, MAX_CLASS_COUNT)
    _require_package("deepecgkit", "deepecgkit")
    from deepecgkit.registry import get_model

    with wrap_library_errors(f"as deepecgkit's {name!r} with {lead_count} lead(s)"), torch.random.fork_rng(devices=[]):
        network = get_model(name)(input_channels=lead_count, output_size=class_count)
        network.load_state_dict(weights)
    preprocessing = _parse_preprocessing(data_config, lead_count)
    return {"network": network, "model_name": name, "input_channels": lead_count} | preprocessing
