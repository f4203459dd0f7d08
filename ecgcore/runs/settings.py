"""The configuration of a run: every entry of its metadata that does not identify, time or describe the run itself."""

from collections.abc import Mapping
from typing import Any

# The keys of ecgcore and deepecgkit that identify the task or record provenance and results.
_NON_SETTING_KEYS = frozenset(
    {
        *("model", "corpus", "dataset", "classes", "class_names", "positive_class", "label_digest", "task"),
        *("notes", "decisions", "git", "environment", "dataset_source", "dataset_files", "returncode", "error"),
        *("command", "argv", "run", "run_name", "name", "status", "metrics", "history", "accelerator", "progress_bar"),
    }
)
# The last words of other keys that differ between repetitions of one experiment, such as ``started_at``.
_NON_SETTING_SUFFIXES = frozenset(
    {
        *("version", "at", "time", "timestamp", "date", "created", "elapsed", "id", "host", "hostname"),
        *("dir", "directory", "path", "checkpoint", "device", "devices", "workers"),
    }
)
_RESULT_PREFIXES = ("best_", "final_", "elapsed_")


def _is_setting(key: str, value: object, seed: object) -> bool:
    suffix = key.rpartition("_")[2]
    if suffix == "seed":
        # A split seed that follows the run's seed is part of the repetition. A fixed one is a setting.
        return value != seed
    return key not in _NON_SETTING_KEYS and suffix not in _NON_SETTING_SUFFIXES and not key.startswith(_RESULT_PREFIXES)


def _format_setting(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(_format_setting, value)) or "none"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def extract_settings(metadata: Mapping[str, Any], seed: object) -> dict[str, str]:
    """Return the settings in `metadata` as text, with nested keys joined by a dot.

    An unknown key is a setting, so that runs which differ in it are not averaged as seeds.
    """
    settings: dict[str, str] = {}
    for key, value in metadata.items():
        if value is None or not _is_setting(key, value, seed):
            continue
        if isinstance(value, Mapping):
            settings |= {f"{key}.{name}": text for name, text in extract_settings(value, seed).items()}
        else:
            settings[key] = _format_setting(value)
    return settings
