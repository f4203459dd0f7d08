"""Response curves: a classifier's probabilities on synthetic ECGs, as one of their conditions is swept."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.class_scores import ClassValues
from ecgcore.core.array_types import ArrayLike, FloatArray
from ecgcore.core.cache import open_cached_arrays
from ecgcore.core.errors import InputError, check_choice, check_range
from ecgcore.core.leads import INDEPENDENT_LEADS, select_leads
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike
from ecgcore.core.validation import check_finite, to_floats
from ecgcore.generation.base import Generator
from ecgcore.generation.conditions import NUMERIC_RANGES, expand_conditions, read_request
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS, list_code_limits
from ecgcore.generation.registry import load_model
from ecgcore.generation.sampling_plan import DEFAULT_DURATION_S, DEFAULT_FS, SamplingPlan, create_sampling_plan
from ecgcore.models.loaded_classifier import ClassifierSource, LoadedClassifier, load_classifier
from ecgcore.models.model_config import ConfigSource
from ecgcore.stats.targets import to_probabilities
from ecgcore.validation.response_result import SWEEPS, ResponseCurves

_DEFAULT_THRESHOLD = 0.5
_SEED_COUNT_RANGE = (1, 10_000)
# Fixed, so that no sweep changes the rate as a side effect. The longest PR or QT interval fits its RR interval.
_DEFAULT_HEART_RATE_BPM = 70


def _build_fixed_conditions(condition: str, cond: Mapping[str, Any] | None, generator: Generator) -> dict[str, Any]:
    [fixed_conditions] = expand_conditions(cond, 1, generator.condition_fields)
    request = read_request(fixed_conditions, generator.vocabulary)
    fixed_fields = {*request.values, *(qualifier.field for qualifier in request.qualifiers.values())}
    if condition in fixed_fields:
        raise InputError(f"cond must not set {condition}, which is swept.")
    if request.codes & RHYTHM_STATEMENTS:
        return fixed_conditions
    if "SINUS" in generator.vocabulary.statements:
        fixed_conditions["rhythm"] = "sinus"
    if "heart_rate" not in {condition, *fixed_fields}:
        fixed_conditions["heart_rate"] = _DEFAULT_HEART_RATE_BPM
    return fixed_conditions


def _get_requestable_value(condition: str, value: float, codes: Collection[str]) -> float:
    """Return the value that stands for `value` when the request is validated.

    A QRS sweep keeps the pattern of a diagnosis at durations that its definition excludes.
    """
    if condition != "qrs_ms":
        return value
    check_range(condition, value, *NUMERIC_RANGES[condition])
    for limit in list_code_limits(codes):
        if limit.field == condition:
            value = min(max(value, limit.low), limit.high)
    return value


def _create_plans(
    condition: str, values: FloatArray, fixed_conditions: dict[str, Any], generator: Generator, **options: Any
) -> dict[float, SamplingPlan]:
    """Validate the request at each of `values`. `options` are those of `create_sampling_plan`."""
    codes = read_request(fixed_conditions, generator.vocabulary).codes
    plans = {}
    for value in values.tolist():
        cond = fixed_conditions | {condition: _get_requestable_value(condition, value, codes)}
        plans[value] = create_sampling_plan(generator, cond=cond, **options)
    return plans


def check_sweep(condition: str, cond: Mapping[str, Any] | None) -> None:
    """Raise `InputError` unless the bundled generator can sweep the default values of `condition` with `cond`."""
    check_choice("A condition of sweeps (--sweep)", condition, SWEEPS)
    generator = load_model()
    fixed_conditions = _build_fixed_conditions(condition, cond, generator)
    _create_plans(condition, _validate_values(condition, None), fixed_conditions, generator)


def _validate_values(condition: str, values: ArrayLike | None) -> FloatArray:
    numbers = to_floats(SWEEPS[condition].values if values is None else values, "values")
    check_finite(numbers, "values")
    if numbers.ndim != 1 or len(np.unique(numbers)) < 2:
        raise InputError(f"values must be a sequence of at least 2 distinct numbers; got {numbers.tolist()!r:.80}.")
    return np.unique(numbers).astype(float)


def _resolve_thresholds(classifier: LoadedClassifier, threshold: ClassValues | pd.Series) -> pd.Series:
    """Return the threshold of each class. A binary classifier has only its positive class."""
    classes = list(classifier.classes[1:] if classifier.task == "binary" else classifier.classes)
    given: dict[str, Any] = (
        dict(threshold) if isinstance(threshold, Mapping | pd.Series) else dict.fromkeys(classes, threshold)
    )
    for name, value in given.items():
        check_choice("A class of threshold", name, classifier.classes)
        if not isinstance(threshold, pd.Series):  # A fitted threshold is NaN or infinite if its rule has no solution.
            check_range("threshold", value, 0, 1)
    return pd.Series(given, dtype=float).reindex(classes)


def _predict_logits(
    classifier: LoadedClassifier, generator: Generator, plan: SamplingPlan, setting: dict[str, Any]
) -> FloatArray:
    """Return the logits of the ECGs of `plan`, with the swept `setting` in the conditions of each."""
    logits = []
    for chunk in plan.chunks:
        conditions = [replace(item, **setting) for item in chunk.parse_conditions()]
        signals = generator.generate(conditions, chunk.create_seeds(), chunk.config)
        recordings = [
            Recording(signal, plan.fs, plan.lead_names, name="A synthetic ECG")
            for signal in select_leads(signals, INDEPENDENT_LEADS, plan.lead_names)
        ]
        logits.append(classifier.predict_recordings(recordings))
    return np.concatenate(logits)


def _get_or_compute_probabilities(
    classifier: LoadedClassifier, generator: Generator, plan: SamplingPlan, setting: dict[str, Any]
) -> FloatArray:
    """Return probabilities of shape (n_seeds, n_classes). They are cached if both models were loaded from files."""
    is_cacheable = classifier.content_key and generator.path
    key = ("response logits", classifier.content_key, plan.compute_key(), setting) if is_cacheable else None
    with open_cached_arrays(key) as arrays:
        if "logits" not in arrays:
            arrays["logits"] = _predict_logits(classifier, generator, plan, setting)
    return to_probabilities(arrays["logits"], classifier.task)


def compute_response_curves(
    classifier: ClassifierSource,
    condition: str,
    values: ArrayLike | None = None,
    config: ConfigSource | None = None,
    *,
    cond: Mapping[str, Any] | None = None,
    threshold: ClassValues | pd.Series = _DEFAULT_THRESHOLD,
    n_seeds: int = 16,
    seed: int = 0,
    checkpoint: PathLike | Generator | None = None,
    progress: Progress = ignore_progress,
) -> ResponseCurves:
    """Sweep one condition of synthetic ECGs over fixed seeds, and record a classifier's probability of each class.

    The curves show what the classifier responds to in the generator's ECGs. They do not estimate its accuracy.

    Parameters
    ----------
    classifier : path-like, torch.nn.Module, callable or LoadedClassifier
        See `load_classifier`.
    condition : {"heart_rate", "pr_ms", "qrs_ms", "qtc_ms", "axis_deg", "noise_level", "age"}
        The key of the `cond` of `sample` that is swept.
    values : array-like of shape (n_values,), optional
        Its values. By default, about ten that span its range.
    config : path-like or mapping, optional
        See `load_classifier`.
    cond : mapping, optional
        The conditions that stay fixed, as in `sample`. Without a rhythm, it is sinus rhythm, by default at 70 bpm.
        In a sweep of ``qrs_ms``, a diagnosis gives only its pattern: left bundle branch block is also drawn at 80 ms.
    threshold : float or mapping of str to float, default 0.5
        The decision threshold of every class, or of some.
    n_seeds : int, default 16
        The number of ECGs at each value. Every value uses the same seeds.
    seed : int, default 0
        As in `sample`.
    checkpoint : path-like or Generator, optional
        The generator, as in `load_model`.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.

    Returns
    -------
    curves : ResponseCurves
        ``probabilities`` has the shape (n_values, n_seeds, n_classes). ``table`` has the median and the 10th and 90th
        percentiles over the seeds, ``crossings`` the values at which a median crosses its threshold, and ``plot()``
        draws them.

    Raises
    ------
    InputError
        If the model is invalid, or a value is out of range or contradicts `cond`.

    Examples
    --------
    >>> from ecgcore.core.storage import ASSETS
    >>> model = ASSETS / "encoders" / "ptbxl-diagnoses.safetensors"
    >>> curves = compute_response_curves(model, "heart_rate", [70, 110], n_seeds=4)
    >>> curves.crossings[["class", "direction"]].to_numpy().tolist()
    [['STACH', 'rises']]
    """
    check_choice("condition", condition, SWEEPS)
    check_range("n_seeds", n_seeds, *_SEED_COUNT_RANGE, whole=True)
    check_range("seed", seed, 0, 2**64, whole=True)
    numbers = _validate_values(condition, values)
    generator = load_model(checkpoint)
    fixed_conditions = _build_fixed_conditions(condition, cond, generator)
    loaded = load_classifier(classifier, config)
    thresholds = _resolve_thresholds(loaded, threshold)
    window_s = loaded.config.sample_count / loaded.config.sampling_rate
    seq_length = int(np.ceil(max(window_s, DEFAULT_DURATION_S) * DEFAULT_FS))
    plans = _create_plans(condition, numbers, fixed_conditions, generator, n=n_seeds, seed=seed, seq_length=seq_length)
    probabilities = []
    for index, (value, plan) in enumerate(plans.items()):
        progress(index / len(plans), f"Sweeping the {SWEEPS[condition].title}")
        probabilities.append(_get_or_compute_probabilities(loaded, generator, plan, {condition: value}))
    class_indices = [loaded.classes.index(name) for name in thresholds.index]
    return ResponseCurves(condition, numbers, np.array(probabilities)[..., class_indices], thresholds, fixed_conditions)
