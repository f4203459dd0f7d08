"""A classifier's configuration: its input, its output, and the labels that mean each class."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ecgcore.core.errors import InputError, MissingOptionError, check_choice, check_range, wrap_read_errors
from ecgcore.core.leads import normalize_lead_name
from ecgcore.core.storage import PathLike, to_path
from ecgcore.core.validation import validate_sampling_rate
from ecgcore.datasets.preparation import InputSpec
from ecgcore.models.checkpoints import CheckpointMetadata, Scaling
from ecgcore.stats.targets import TASKS

type ConfigSource = PathLike | Mapping[str, Any]
type ClassLabels = dict[str, tuple[str, ...]]

CHANNELS_FIRST = "channels_first"
CHANNELS_LAST = "channels_last"
LOGITS = "logits"
PROBABILITIES = "probabilities"
SCALINGS = {"none": Scaling.NONE, "center": Scaling.CENTER, "zscore": Scaling.ZSCORE, "minmax": Scaling.MINMAX}
UNITS_PER_MILLIVOLT = {"mV": 1.0, "uV": 1000.0}
CONFIG_CHOICES: dict[str, tuple[str, ...]] = {
    "layout": (CHANNELS_FIRST, CHANNELS_LAST),
    "units": tuple(UNITS_PER_MILLIVOLT),
    "scaling": tuple(SCALINGS),
    "output": (LOGITS, PROBABILITIES),
    "task": TASKS,
}
CONFIG_KEYS = ("sampling_rate", "lead_names", "sample_count", *CONFIG_CHOICES, "classes")
_SPELLINGS = {"centre": "center", "µV": "uV", "μV": "uV"}
_UNIT_INVARIANT_SCALINGS = ("zscore", "minmax")
_MAX_SAMPLE_COUNT = 10**7


@dataclass(frozen=True)
class ModelConfig:
    """A complete configuration. The fields are the keys of the TOML file, whose values they have."""

    sampling_rate: float
    lead_names: tuple[str, ...]
    sample_count: int
    layout: str
    units: str
    scaling: str
    output: str
    task: str
    classes: ClassLabels
    """In output order. A binary task has two; if the first has no labels, it is every record without the second."""

    @property
    def spec(self) -> InputSpec:
        """The windows that the model takes."""
        return InputSpec(self.sampling_rate, self.sample_count / self.sampling_rate, self.lead_names)

    @property
    def needs_millivolts(self) -> bool:
        """Whether the model's output depends on the amplitude unit of a recording."""
        return self.scaling not in _UNIT_INVARIANT_SCALINGS


def _parse_names(key: str, value: object) -> tuple[str, ...]:
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(items, str) or not isinstance(items, Sequence):
        raise InputError(f"{key} must be a list of names; got {value!r}.")
    if any(isinstance(item, bool) or not isinstance(item, str | Integral) or not str(item).strip() for item in items):
        raise InputError(f"{key} must contain only names or integer codes; got {value!r}.")
    return tuple(str(item).strip() for item in items)


def _check_distinct(key: str, names: Sequence[str]) -> None:
    if not names or len({name.casefold() for name in names}) < len(names):
        raise InputError(f"{key} must have at least one name, and none twice; got {list(names)}.")


def _parse_classes(value: object) -> ClassLabels:
    """Parse a table of labels by class, or a list of classes that are their own labels."""
    names = _parse_names("classes", list(value) if isinstance(value, Mapping) else value)
    _check_distinct("classes", names)
    if not isinstance(value, Mapping):
        return {name: (name,) for name in names}
    return {
        name: _parse_names(f"classes.{name}", [labels] if isinstance(labels, str | Integral) else labels)
        for name, labels in zip(names, value.values(), strict=True)
    }


def parse_config_value(key: str, value: Any) -> Any:
    """Return the value of `key` in its normal form; raise `InputError` if the key or the value is invalid."""
    check_choice("A key of the model configuration", key, CONFIG_KEYS)
    if key in CONFIG_CHOICES:
        choice = _SPELLINGS.get(str(value), str(value))
        check_choice(key, choice, CONFIG_CHOICES[key])
        return choice
    if key == "classes":
        return _parse_classes(value)
    if key == "lead_names":
        leads = tuple(map(normalize_lead_name, _parse_names(key, value)))
        _check_distinct(key, leads)
        return leads
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{key} must be a number; got {value!r}.")
    if key == "sampling_rate":
        with wrap_read_errors(key):
            return validate_sampling_rate(float(value))
    check_range(key, float(value), 1, _MAX_SAMPLE_COUNT, whole=True)
    return int(float(value))


def read_model_config(source: ConfigSource | None) -> dict[str, Any]:
    """Read and validate the keys of a TOML file or a mapping, which may be incomplete."""
    if source is None or isinstance(source, Mapping):
        return {key: parse_config_value(key, value) for key, value in (source or {}).items()}
    path = to_path(source, "config")
    with wrap_read_errors(path.name):
        try:
            values = tomllib.loads(path.read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the file is not valid TOML: {error}.") from error
        if misplaced_keys := [key for key in CONFIG_KEYS if key in _parse_classes(values.get("classes", ["any"]))]:
            raise InputError(f"{misplaced_keys[0]} must come before the [classes] table.")
        return read_model_config(values)


def _format_toml_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def format_model_config(values: Mapping[str, Any]) -> str:
    """Return the validated keys `values` as TOML."""
    lines = [f"{key} = {_format_toml_value(values[key])}" for key in CONFIG_KEYS if key in values and key != "classes"]
    if "classes" in values:
        lines += ["", "[classes]"]
        lines += [" = ".join(map(_format_toml_value, item)) for item in values["classes"].items()]
    return "\n".join([*lines, ""])


def get_checkpoint_config(metadata: CheckpointMetadata) -> dict[str, Any]:
    """Return the keys that an ecgcore checkpoint records, which are all."""
    return {
        "sampling_rate": metadata.spec.fs,
        "lead_names": metadata.spec.leads,
        "sample_count": metadata.spec.sample_count,
        "layout": CHANNELS_FIRST,
        "units": "mV",
        "scaling": parse_config_value("scaling", metadata.scaling),
        "output": LOGITS,
        "task": metadata.task,
        "classes": {name: (name,) for name in metadata.classes},
    }


def _merge_classes(recorded: ClassLabels, given: ClassLabels) -> ClassLabels:
    """Replace the labels of the recorded classes that `given` names. The recorded order is that of the outputs."""
    recorded_names = {name.casefold(): name for name in recorded}
    for name in given:
        if name.casefold() not in recorded_names:
            raise InputError(f"[classes] has {name!r}, but the model records the classes {', '.join(recorded)}.")
    return recorded | {recorded_names[name.casefold()]: labels for name, labels in given.items()}


def _normalize_task(task: str, class_count: int) -> str:
    return "binary" if task == "multiclass" and class_count == 2 else task


def resolve_model_config(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> ModelConfig:
    """Complete the keys that a model records with those of a configuration. Both are already validated.

    Raises
    ------
    InputError
        If they contradict each other. It is a `MissingOptionError` if a key is in neither.
    """
    values = {**recorded, **given}
    if values.get("scaling") in _UNIT_INVARIANT_SCALINGS:
        values.setdefault("units", "mV")
    if missing_keys := [key for key in CONFIG_KEYS if key not in values]:
        raise MissingOptionError(
            f"The model does not record {', '.join(missing_keys)}. Add each to config (--model-config).", "config"
        )
    classes = values["classes"]
    if "classes" in recorded:
        classes = _merge_classes(recorded["classes"], given.get("classes", {}))
    task = _normalize_task(values["task"], len(classes))
    for key in CONFIG_KEYS:
        is_same_task = key == "task" and task == _normalize_task(recorded.get(key, task), len(classes))
        if key != "classes" and key in recorded and recorded[key] != values[key] and not is_same_task:
            raise InputError(
                f"The configuration has {key} = {_format_toml_value(values[key])}, but the model records "
                f"{_format_toml_value(recorded[key])}."
            )
    if task == "binary" and len(classes) == 1:
        classes = {f"Not {next(iter(classes))}": (), **classes}
    if (task == "binary" and len(classes) != 2) or (task == "multiclass" and len(classes) < 2):
        raise InputError(f'task = "{task}" does not allow {len(classes)} class(es) in [classes].')
    if task == "binary":
        negative_class, positive_class = classes
        if negative_class == f"Not {positive_class}" and classes[negative_class] == (negative_class,):
            classes = classes | {negative_class: ()}
    values.update(classes=classes, task=task)
    return ModelConfig(**values)
