"""Opening a classifier of any kind, with the configuration keys that it records."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ecgcore.core.errors import InputError, wrap_read_errors
from ecgcore.core.hashing import compute_digest
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.storage import PathLike
from ecgcore.io.stored_fields import get_field
from ecgcore.models.checkpoints import CHECKPOINT_NAME, find_checkpoint
from ecgcore.models.classifier_network import DEFAULT_BATCH_SIZE, compute_checkpoint_key
from ecgcore.models.foreign import build_deepecgkit_encoder, open_onnx, read_torch_checkpoint
from ecgcore.models.model_config import (
    CHANNELS_FIRST,
    CONFIG_KEYS,
    LOGITS,
    PROBABILITIES,
    get_checkpoint_config,
    parse_config_value,
    read_model_config,
)
from ecgcore.models.run_files import Run

_PROBABILITY_OPERATORS = ("Sigmoid", "Softmax")
_LIST_KEYS = ("lead_names", "classes")


@dataclass(frozen=True, eq=False)
class ModelSource:
    """A network before its configuration is complete.

    Attributes
    ----------
    name : str
    function : torch.nn.Module or callable
    recorded_config : mapping
        The validated configuration keys that the model records.
    weights_key : str, optional
        A digest of the network; None for a Python object, whose code can change.
    input_shape : tuple of (int or None)
        The sizes of the two axes after the batch axis, where they are fixed.
    batch_size : int
    run : Run, optional
    notes : tuple of str
    """

    name: str
    function: Callable[[Tensor], Any]
    recorded_config: Mapping[str, Any] = field(default_factory=dict)
    weights_key: str | None = None
    input_shape: tuple[int | None, ...] = (None, None)
    batch_size: int = DEFAULT_BATCH_SIZE
    run: Run | None = None
    notes: tuple[str, ...] = ()


def _parse_metadata_value(key: str, text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text.split(",") if key in _LIST_KEYS else text


def _open_onnx_source(file: Path) -> ModelSource:
    model = open_onnx(file)
    recorded = {}
    notes = []
    for key in CONFIG_KEYS:
        if key in model.metadata:
            try:
                recorded[key] = parse_config_value(key, _parse_metadata_value(key, model.metadata[key]))
            except InputError as error:  # Another tool can use the same key for something else.
                notes.append(f"The ONNX metadata entry {key!r} is not used: {error}")
    if model.output_operator in _PROBABILITY_OPERATORS:
        recorded["output"] = PROBABILITIES
    if len(model.output_names) > 1:
        notes.append(f"The model has {len(model.output_names)} outputs; the first, {model.output_names[0]}, is used.")
    batch_size = model.input_shape[0] or DEFAULT_BATCH_SIZE
    return ModelSource(
        file.stem, model.run_network, recorded, model.digest, model.input_shape[1:], batch_size, notes=tuple(notes)
    )


def _get_deepecgkit_task(train_config: dict[str, Any]) -> str | None:
    if train_config.get("multi_label"):
        return "multilabel"
    if train_config.get("binary_classification"):
        return "binary"
    return "multiclass" if train_config else None


def _open_deepecgkit_source(file: Path) -> ModelSource:
    checkpoint = read_torch_checkpoint(file)
    if not get_field(get_field(checkpoint, "model_config", dict | None) or {}, "name", str | None):
        raise InputError("it does not record its architecture. Export it to ONNX, or pass the module from Python.")
    encoder = build_deepecgkit_encoder(checkpoint, None, None)
    data_config = get_field(checkpoint, "data_config", dict | None) or {}
    preprocessing = get_field(data_config, "preprocessing", dict | None) or {}
    values = {
        "sampling_rate": encoder["fs"],
        "sample_count": encoder["sample_count"],
        "layout": CHANNELS_FIRST,
        "scaling": preprocessing.get("normalization"),
        "output": LOGITS,
        "task": _get_deepecgkit_task(get_field(checkpoint, "train_config", dict | None) or {}),
        "classes": data_config.get("class_names") or None,
    }
    if encoder["fs"] and encoder["seconds"] and not encoder["sample_count"]:
        values["sample_count"] = round(encoder["fs"] * encoder["seconds"])
    if encoder["corpus"] or preprocessing.get("leads"):
        # deepecgkit reads its own corpora in mV, and PTB-XL with every lead unless it records a selection.
        has_all_leads = encoder["corpus"] == "ptbxl" and encoder["input_channels"] == len(STANDARD_LEADS)
        values["lead_names"] = encoder["leads"] or (STANDARD_LEADS if has_all_leads else None)
        values["units"] = "mV" if encoder["corpus"] else None
    recorded = read_model_config({key: value for key, value in values.items() if value is not None})
    notes = [f"The checkpoint was trained on {encoder['corpus']}."] if encoder["corpus"] else []
    input_shape = (encoder["input_channels"], None)
    return ModelSource(
        encoder["model_name"], encoder["network"], recorded, compute_digest(file), input_shape, notes=tuple(notes)
    )


def _open_callable_source(function: Callable[..., Any]) -> ModelSource:
    last_layer = function
    while isinstance(last_layer, nn.Sequential) and len(last_layer):
        last_layer = last_layer[-1]
    recorded = {"output": PROBABILITIES} if isinstance(last_layer, nn.Sigmoid | nn.Softmax) else {}
    return ModelSource(getattr(function, "__name__", type(function).__name__), function, recorded)


def open_model_source(source: PathLike | Callable[..., Any]) -> ModelSource:
    """Open a run, a checkpoint of ecgcore or deepecgkit, an ONNX file, a torch module or a callable."""
    if callable(source):
        return _open_callable_source(source)
    file = find_checkpoint(source)
    suffix = file.suffix.lower()
    if suffix == ".safetensors":
        run = Run.load(file)
        name = file.absolute().parent.name if file.name == CHECKPOINT_NAME else file.stem
        weights_key = compute_checkpoint_key(run.model, run.metadata)
        return ModelSource(name, run.model, get_checkpoint_config(run.metadata), weights_key, run=run)
    with wrap_read_errors(file.name):
        return _open_onnx_source(file) if suffix == ".onnx" else _open_deepecgkit_source(file)
