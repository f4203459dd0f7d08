"""Accuracy of the R peaks, the acceptance model and the SNR. Each function returns a dict from label to result."""

from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from wfdb.processing import compare_annotations

import ecgcore
from devtools.rounding import format_ceiling, format_floor
from ecgcore.bundle.references import (
    MITDB_TRAINING_RECORDS,
    list_headers,
    load_recorded_noise,
    read_annotated_beats,
)
from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.storage import get_data_directory
from ecgcore.quality.window_scores import MIN_ACCEPTABLE_SCORE, compute_acceptance_probabilities
from ecgcore.signal.filters import remove_baseline, resample

_MATCH_TOLERANCE_S = 0.15
_MITDB_FS = 360
_CHAPMAN_FS = 500
# The protocol of the MIT-BIH Noise Stress Test Database: five clean minutes, then two with noise and two without.
_CLEAN_LEAD_IN_S = 300
_NOISE_BURST_S = 120
_STRESS_SNRS_DB = (24, 18, 12, 6, 0, -6)
_QRS_HALF_WIDTH = round(0.05 * _MITDB_FS)
_ADDED_NOISE_SNRS_DB = (0, 6, 12, 18, 24)
# A cycle starts this fraction of the RR interval before its R peak, between the T wave and the P wave.
_CYCLE_START_FRACTION = 0.35
_SNR_TOLERANCE_DB = 2

type MatchCounts = tuple[int, int, int]
"""True positives, false positives and false negatives."""


def _count_matches(lead: FloatArray, fs: float, expected_peaks: IntArray) -> MatchCounts:
    peaks = ecgcore.detect_r_peaks(lead, fs)
    if len(peaks) == 0:
        return 0, 0, len(expected_peaks)
    comparison = compare_annotations(expected_peaks, peaks, int(_MATCH_TOLERANCE_S * fs))
    return comparison.tp, comparison.fp, comparison.fn


def _count_record_matches(header_path: Path) -> MatchCounts:
    recording, expected_peaks = read_annotated_beats(header_path)
    return _count_matches(recording.signal[0], recording.fs, expected_peaks)


def _compute_f1(counts: Iterable[MatchCounts]) -> float:
    true_positives, false_positives, false_negatives = np.sum(list(counts), axis=0)
    return float(2 * true_positives / (2 * true_positives + false_positives + false_negatives))


def _iter_noise_stress_matches() -> Iterator[MatchCounts]:
    """Yield the counts of MIT-BIH records 118 and 119 with held-out electrode noise added at each SNR."""
    noise = load_recorded_noise("em", training=False)[0]
    noise_power = np.mean(noise[: 300 * _MITDB_FS].reshape(-1, _MITDB_FS).std(1)) ** 2
    for record_name in ("118", "119"):
        recording, peaks = read_annotated_beats(get_data_directory() / "mitdb" / f"{record_name}.hea")
        lead = recording.signal[0]
        time_s = np.arange(len(lead)) / recording.fs
        is_noisy = (time_s > _CLEAN_LEAD_IN_S) & ((time_s - _CLEAN_LEAD_IN_S) % (2 * _NOISE_BURST_S) < _NOISE_BURST_S)
        noise_bursts = np.where(is_noisy, np.resize(noise - noise.mean(), len(lead)), 0)
        qrs_amplitudes = [np.ptp(lead[peak - _QRS_HALF_WIDTH : peak + _QRS_HALF_WIDTH]) for peak in peaks[1:300]]
        signal_power = np.median(qrs_amplitudes) ** 2 / 8  # The power of a sine with that peak-to-peak amplitude.
        for snr_db in _STRESS_SNRS_DB:
            gain = np.sqrt(signal_power / noise_power / 10 ** (snr_db / 10))
            yield _count_matches(lead + gain * noise_bursts, recording.fs, peaks)


def measure_r_peak_accuracy() -> dict[str, float]:
    """Measure the R-peak detector's F1 score on the first lead of whole records."""
    directory = get_data_directory()
    mitdb_counts = {int(path.stem): _count_record_matches(path) for path in (directory / "mitdb").glob("???.hea")}
    holdout_counts = [counts for record, counts in mitdb_counts.items() if record not in MITDB_TRAINING_RECORDS]
    results = {
        "MIT-BIH, all 48 records, F1": _compute_f1(mitdb_counts.values()),
        "MIT-BIH, the 25 not trained on, F1": _compute_f1(holdout_counts),
        "noise stress record 118e06, F1": _compute_f1([_count_record_matches(directory / "nstdb" / "118e06.hea")]),
        "118 and 119 with unseen electrode noise, 24 to -6 dB, F1": _compute_f1(_iter_noise_stress_matches()),
    }
    for corpus in ("cpsc2021", "ltafdb"):
        header_paths = (directory / corpus).glob("*.hea")
        results[f"{corpus}, not trained on, F1"] = _compute_f1(map(_count_record_matches, header_paths))
    return results


def measure_acceptance_accuracy() -> dict[str, float]:
    """Cross-validate the 12-lead acceptance model on CinC 2011."""
    from sklearn.model_selection import RepeatedStratifiedKFold

    from ecgcore.bundle.acceptance import fit_acceptance_model, load_twelve_lead_examples

    features, is_unreadable, labels = load_twelve_lead_examples()
    is_correct = []
    for train, test in RepeatedStratifiedKFold(n_splits=10, n_repeats=5, random_state=0).split(features, labels):
        coefficients = fit_acceptance_model(features[train], is_unreadable[train], labels[train])
        predictions = (
            compute_acceptance_probabilities(features[test], coefficients) >= MIN_ACCEPTABLE_SCORE
        ) & ~is_unreadable[test]
        is_correct.extend(predictions == labels[test])
    return {f"CinC 2011, {len(labels)} records, accuracy in 10-fold cross-validation": float(np.mean(is_correct))}


def _build_noise_free_lead(lead: FloatArray) -> FloatArray:
    """Repeat one heartbeat of `lead`. The result is exactly periodic, so its only noise is what is added to it."""
    peaks = ecgcore.detect_r_peaks(lead, _CHAPMAN_FS)
    index = len(peaks) // 2
    start, stop = peaks[index : index + 2] - round(_CYCLE_START_FRACTION * (peaks[index + 1] - peaks[index]))
    cycle = lead[start:stop] - np.linspace(lead[start], lead[stop], stop - start, endpoint=False)
    return remove_baseline(np.resize(cycle, len(lead)), _CHAPMAN_FS)


def measure_snr_accuracy() -> dict[str, str]:
    """Measure the SNR error on one repeated beat of each Chapman test record, with noise of known power added."""
    recordings = (ecgcore.read_recordings(header)[0] for header in list_headers("chapman", training=False))
    leads = [_build_noise_free_lead(recording.signal[1]) for recording in recordings]
    rng = np.random.default_rng(0)
    sample_count = 1000 * _CHAPMAN_FS
    noises = {
        "white noise": rng.standard_normal(sample_count),
        "muscle noise": resample(load_recorded_noise("ma", training=False)[0], _MITDB_FS, _CHAPMAN_FS),
        "electrode motion": resample(load_recorded_noise("em", training=False)[0], _MITDB_FS, _CHAPMAN_FS),
        "mains": np.sin(2 * np.pi * 50.05 * np.arange(sample_count) / _CHAPMAN_FS),
    }
    results = {}
    for name, noise in noises.items():
        errors_db = []
        for snr_db, lead in product(_ADDED_NOISE_SNRS_DB, leads):
            start = rng.integers(len(noise) - len(lead))
            excerpt = remove_baseline(noise[start : start + len(lead)], _CHAPMAN_FS)
            noisy_lead = lead + excerpt / excerpt.std() * lead.std() * 10 ** (-snr_db / 20)
            errors_db.append(abs(ecgcore.signal_to_noise_ratio(noisy_lead, _CHAPMAN_FS) - snr_db))
        errors_db = np.nan_to_num(errors_db, nan=np.inf)
        results[f"{name} at 0 to 24 dB, {len(leads)} ECGs"] = (
            f"median error {format_ceiling(np.median(errors_db), '.2f')} dB; "
            f"{format_floor(100 * np.mean(errors_db <= _SNR_TOLERANCE_DB), '.1f')}% within {_SNR_TOLERANCE_DB} dB"
        )
    return results
