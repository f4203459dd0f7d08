"""Selection of matched pairs of real and generated ECGs for a blinded reading study."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray, StrArray
from ecgcore.core.errors import InputError, check_range
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.datasets.harmonization import SignalFormat, find_common_format, find_common_scaling, infer_scaling
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.generation.families import DEFAULT_FAMILY
from ecgcore.generation.registry import get_family
from ecgcore.generation.request_checks import select_compatible_codes
from ecgcore.generation.sample_sets import create_in_memory_set
from ecgcore.generation.sampling import sample
from ecgcore.signal.filters import apply_low_pass
from ecgcore.signal.heart_rate import estimate_heart_rate
from ecgcore.study.store import StudyItem

# Bounds the time to read and measure the candidates of each set.
_MAX_CANDIDATE_COUNT = 400
# The duration of a standard printed ECG.
_MAX_DURATION_S = 10
# The largest heart rate difference within a pair (empirical). The two costs exceed it, so they exclude a pair.
_MAX_RATE_DIFFERENCE_BPM = 10
_DIAGNOSIS_MISMATCH_COST = 100
_UNMEASURED_RATE_COST = 1000
_UNKNOWN_DIAGNOSIS = "?"
# The heart rates that are requested of the bundled generator, and its default output.
_MIN_RATE_BPM = 30
_MAX_RATE_BPM = 200
_GENERATOR_NAME = "bundled generator"
_GENERATOR_SAMPLING_RATE = 500
_GENERATOR_SAMPLE_COUNT = 5000
# Both kinds of ECG get one low-pass filter and one quantization, so that neither reveals the kind. The cutoff is a
# fraction of the lower of the Nyquist frequency and the generator's bandwidth, by default that of a diagnostic ECG.
_CUTOFF_FRACTION = 0.9
_DEFAULT_BANDWIDTH_HZ = 150
_QUANTIZATION_STEPS_PER_MV = 200


@dataclass(frozen=True)
class _Candidates:
    signals: FloatArray
    names: list[str]
    heart_rates: FloatArray
    diagnoses: StrArray


def _format_diagnoses(ecgs: RecordingSet, names: list[str]) -> StrArray:
    """Return the sorted, comma-separated classes of each of `names`."""
    indicators, _ = ecgs.get_labels(names)
    diagnoses = [
        _UNKNOWN_DIAGNOSIS if indicators.empty or row.isna().any() else ", ".join(sorted(row.index[row == 1]))
        for _, row in indicators.iterrows()
    ]
    return np.array(diagnoses)


def _sample_candidates(
    ecgs: RecordingSet, signal_format: SignalFormat, max_count: int, rng: np.random.Generator
) -> _Candidates:
    selected_names = rng.permutation(list(ecgs.entries))[:max_count].tolist()
    batches = list(signal_format.iter_batches(replace(ecgs, items=[ecgs.entries[name] for name in selected_names])))
    if not batches:
        raise InputError(f"{ecgs.name} has no usable ECG.")
    signals = np.concatenate([batch for batch, _ in batches])
    names = [name for _, batch_names in batches for name in batch_names]
    heart_rates = np.array([estimate_heart_rate(signal, signal_format.fs)[0] for signal in signals])
    return _Candidates(signals, names, heart_rates, _format_diagnoses(ecgs, names))


def _generate_matching_set(
    real: RecordingSet, candidates: _Candidates, count: int, rng: np.random.Generator
) -> RecordingSet:
    """Sample the bundled generator with each real ECG's heart rate and, for PTB-XL, its statements, age and sex."""
    rates = candidates.heart_rates
    indices = np.flatnonzero((rates >= _MIN_RATE_BPM) & (rates <= _MAX_RATE_BPM))[:count]
    if len(indices) == 0:
        raise InputError(
            f"No ECG of {real.name} has a heart rate from {_MIN_RATE_BPM} to {_MAX_RATE_BPM} bpm to match."
        )
    cond: dict[str, object] = {"heart_rate": rates[indices]}
    if real.table is not None and "statements" in real.table.rows:
        metadata = real.table.rows.set_index("record").loc[np.array(candidates.names)[indices]]
        vocabulary = get_family(DEFAULT_FAMILY).read_vocabulary(None)
        labels = [
            select_compatible_codes([*filter(None, diagnosis.split(", ")), *statements], rate, vocabulary)
            for diagnosis, statements, rate in zip(
                candidates.diagnoses[indices], metadata["statements"], rates[indices], strict=True
            )
        ]
        cond |= {"labels": labels, "age": metadata["age"].to_numpy(), "sex": metadata["sex"].tolist()}
    signals = sample(n=len(indices), cond=cond, seed=int(rng.integers(2**31)))
    return create_in_memory_set(_GENERATOR_NAME, signals, _GENERATOR_SAMPLING_RATE, STANDARD_LEADS, cond=cond)


def _find_study_format(real: RecordingSet, generated: RecordingSet | None) -> SignalFormat:
    if generated is None:  # The set does not exist yet, so a placeholder provides its format.
        zeros = np.zeros((1, len(STANDARD_LEADS), _GENERATOR_SAMPLE_COUNT))
        generated = create_in_memory_set(_GENERATOR_NAME, zeros, _GENERATOR_SAMPLING_RATE, STANDARD_LEADS)
    signal_format, _ = find_common_format([real, generated])
    scaling = find_common_scaling([infer_scaling(real), infer_scaling(generated)])
    return replace(signal_format, seconds=min(signal_format.seconds, _MAX_DURATION_S), scaling=scaling)


def _match_pairs(generated: _Candidates, real: _Candidates, *, match_diagnoses: bool) -> IntArray:
    """Return the generated and the real index of each acceptable pair in the minimum-cost assignment."""
    costs = np.nan_to_num(np.abs(generated.heart_rates[:, None] - real.heart_rates), nan=_UNMEASURED_RATE_COST)
    if match_diagnoses:
        costs[generated.diagnoses[:, None] != real.diagnoses] += _DIAGNOSIS_MISMATCH_COST
    generated_indices, real_indices = scipy.optimize.linear_sum_assignment(costs)
    is_acceptable = costs[generated_indices, real_indices] <= _MAX_RATE_DIFFERENCE_BPM
    return np.column_stack([generated_indices[is_acceptable], real_indices[is_acceptable]])


def _build_item(
    candidates: _Candidates, index: int, signal_format: SignalFormat, cutoff_hz: float, *, is_generated: bool
) -> StudyItem:
    signal = apply_low_pass(candidates.signals[index], signal_format.fs, cutoff_hz)
    centered = signal - np.median(signal, axis=1, keepdims=True)
    quantized = np.round(centered * _QUANTIZATION_STEPS_PER_MV) / _QUANTIZATION_STEPS_PER_MV
    recording = Recording(
        quantized, signal_format.fs, signal_format.leads, signal_format.units, candidates.names[index]
    )
    return StudyItem(recording, is_generated, candidates.diagnoses[index].strip(_UNKNOWN_DIAGNOSIS))


def match_items(
    real: RecordingSet,
    generated: RecordingSet | None,
    size: int,
    *,
    seed: int | None = None,
    progress: Progress = ignore_progress,
) -> tuple[list[StudyItem], list[str]]:
    """Select pairs of a real and a generated ECG that match in heart rate and, if both have labels, in diagnosis.

    Parameters
    ----------
    real : RecordingSet
        The set from which real ECGs are drawn.
    generated : RecordingSet or None
        None samples the bundled generator with the conditions of the real ECGs.
    size : int
        The number of items: even, from 2 to 800.
    seed : int, optional
        Seeds the selection and the generator.
    progress : callable, optional
        Called with the fraction done and a description of the task.

    Returns
    -------
    items : list of StudyItem
        In random order, all with the same format, filter and quantization.
    notes : list of str
        The format and the matching criteria.

    Raises
    ------
    InputError
        If `size` is invalid, or fewer than ``size / 2`` pairs match.
    """
    check_range("size", size, 2, 2 * _MAX_CANDIDATE_COUNT, whole=True)
    if size % 2:
        raise InputError(f"size must be even, because a study is half real and half generated; got {size}.")
    pair_count = size // 2
    rng = np.random.default_rng(seed)
    signal_format = _find_study_format(real, generated)
    progress(0.1, "Selecting real ECGs")
    real_candidates = _sample_candidates(real, signal_format, _MAX_CANDIDATE_COUNT if generated else size, rng)
    progress(0.5, "Matching generated ECGs")
    generated = generated or _generate_matching_set(real, real_candidates, pair_count, rng)
    generated_candidates = _sample_candidates(generated, signal_format, _MAX_CANDIDATE_COUNT, rng)

    has_labels = _UNKNOWN_DIAGNOSIS not in (real_candidates.diagnoses[0], generated_candidates.diagnoses[0])
    criteria = "heart rate and diagnosis" if has_labels else "heart rate"
    pairs = _match_pairs(generated_candidates, real_candidates, match_diagnoses=has_labels)
    if len(pairs) < pair_count:
        raise InputError(
            f"Only {len(pairs)} pairs match in {criteria}, so size can be at most {2 * len(pairs)}; got {size}."
        )

    bandwidth_hz = float(generated.description.get("bandwidth_hz", _DEFAULT_BANDWIDTH_HZ))
    cutoff_hz = _CUTOFF_FRACTION * min(signal_format.fs / 2, bandwidth_hz)
    items = []
    for generated_index, real_index in rng.permutation(pairs)[:pair_count]:
        items.append(_build_item(generated_candidates, generated_index, signal_format, cutoff_hz, is_generated=True))
        items.append(_build_item(real_candidates, real_index, signal_format, cutoff_hz, is_generated=False))
    note = (
        f"{real.name} against {generated.name}: {signal_format.seconds:g} s at {signal_format.fs:g} Hz, filtered to "
        f"{cutoff_hz:g} Hz. Pairs are matched in {criteria}."
    )
    if not has_labels:
        note += " Matching in diagnosis needs labels for both sets."
    return [items[index] for index in rng.permutation(len(items))], [note]
