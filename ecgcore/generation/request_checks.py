"""Checks that a generator can honour every condition of a request."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.errors import InputError
from ecgcore.core.leads import INDEPENDENT_LEADS, build_lead_matrix, get_default_lead_names
from ecgcore.generation.base import Generator, SamplerConfig
from ecgcore.generation.conditions import MEASUREMENT_RANGES, Vocabulary, parse_conditions, read_request
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS
from ecgcore.generation.diagnosis_terms import format_code
from ecgcore.generation.rhythm_findings import check_duration

# Completion takes the beat times, the wave timing and the noise from the observed samples, and applies no rule.
_OBSERVED_FIELDS = frozenset({"heart_rate", "noise_level", *MEASUREMENT_RANGES})
_OBSERVED_CODES = RHYTHM_STATEMENTS | {"1AVB", "LPR", "WPW", "LNGQT", "STE_ANT", "STE_INF", "STE_LAT"}
# Far above the rounding error of the limb leads that derive from I and II.
_RANK_TOLERANCE = 1e-4


def _find_determined_ecgs(observed: FloatArray) -> BoolArray:
    """Return whether the leads that each ECG has, at least in part, determine all the others."""
    lead_matrix = build_lead_matrix(INDEPENDENT_LEADS, get_default_lead_names(observed.shape[1]))
    has_lead = ~np.isnan(observed).all(2)
    ranks = np.linalg.matrix_rank(has_lead[..., None] * lead_matrix, tol=_RANK_TOLERANCE)
    return np.asarray(ranks == len(INDEPENDENT_LEADS))


def _check_request(
    raw_conditions: Mapping[str, Any], generator: Generator, config: SamplerConfig | None, *, is_completion: bool
) -> None:
    request = read_request(raw_conditions, generator.vocabulary)
    fields = {*request.values, *(qualifier.field for qualifier in request.qualifiers.values())}
    if unsupported_fields := sorted(fields - set(generator.condition_fields)):
        raise InputError(f"The {generator.family} family cannot set {', '.join(unsupported_fields)}.")
    observed_names = [*sorted(fields & _OBSERVED_FIELDS), *map(format_code, sorted(request.codes & _OBSERVED_CODES))]
    if is_completion and observed_names:
        raise InputError(
            f"cond cannot request {', '.join(observed_names)} together with obs: a completed ECG keeps the rhythm, "
            "the intervals, the ST level and the noise of its observed leads."
        )
    conditions = parse_conditions(raw_conditions, generator.vocabulary)
    if config is not None:
        check_duration(conditions, config.seq_length, config.fs)


def check_requests(
    conditions: Sequence[Mapping[str, Any]],
    generator: Generator,
    observed: FloatArray | None = None,
    config: SamplerConfig | None = None,
) -> None:
    """Raise `InputError` if `conditions` contradict each other, or if `generator` would ignore one.

    Parameters
    ----------
    conditions : sequence of mapping, of length n_ecgs
        From `expand_conditions`.
    generator : Generator
        Provides the vocabulary and the supported conditions.
    observed : ndarray of shape (n_ecgs, n_leads, n_samples), optional
        The ECGs to complete, with NaN at the unobserved samples.
    config : SamplerConfig, optional
        Its duration must suffice for each requested rhythm.
    """
    if observed is not None:
        for index in np.flatnonzero(_find_determined_ecgs(observed)).tolist():
            if conditions[index]:
                raise InputError(
                    f"cond ({', '.join(conditions[index])}) has no effect on ECG {index} of obs: it applies only to "
                    "hidden leads, and all 8 independent leads are observed."
                )
    for raw_conditions in {repr(item): item for item in conditions}.values():
        _check_request(raw_conditions, generator, config, is_completion=observed is not None)


def is_valid_request(raw_conditions: Mapping[str, Any], vocabulary: Vocabulary) -> bool:
    """Return whether `parse_conditions` accepts the conditions of one ECG."""
    try:
        parse_conditions(raw_conditions, vocabulary)
    except InputError:
        return False
    return True


def select_compatible_codes(codes: Iterable[str], heart_rate: float | None, vocabulary: Vocabulary) -> list[str]:
    """Return those of a real ECG's `codes` that can be requested together at `heart_rate`.

    Of two conflicting codes, a superclass is kept before a statement, and a rhythm before another statement.
    """
    selected: list[str] = []
    for code in sorted(dict.fromkeys(codes), key=lambda code: _get_precedence(code, vocabulary.classes)):
        if is_valid_request({"labels": [*selected, code], "heart_rate": heart_rate}, vocabulary):
            selected.append(code)
    return selected


def _get_precedence(code: str, classes: Collection[str]) -> tuple[bool, bool]:
    return code not in classes, code not in RHYTHM_STATEMENTS
