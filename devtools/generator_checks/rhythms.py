"""Each rhythm's criterion, the number of generated ECGs whose signal meets it, and their default rates.

The thresholds are the conventional ones where there are any, and otherwise empirical.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from devtools.generator_checks.rhythm_findings import RhythmFindings
from ecgcore import heart_rate, open_corpus, sample
from ecgcore.core.array_types import FloatArray
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.datasets.windows import prepare_windows
from ecgcore.signal.beat_types import BeatType

_INDEPENDENT_INDICES = [STANDARD_LEADS.index(name) for name in INDEPENDENT_LEADS]
_CORPUS_FS = 100
_FIRST_TEST_FOLD = 8
_CORPUS_CODES = (
    "SR",
    "STACH",
    "SBRAD",
    "SARRH",
    "AFIB",
    "AFLT",
    "PAC",
    "PVC",
    "BIGU",
    "TRIGU",
    "SVTAC",
    "PSVT",
    "2AVB",
    "3AVB",
    "PACE",
)
_MIN_BEAT_COUNT = 4
_MAX_REGULAR_RR_VARIATION = 0.04
_MIN_AF_RR_VARIATION = 0.08
_MIN_ARRHYTHMIA_RR_RANGE_S = 0.12
_MAX_NARROW_QRS_MS = 120
_MAX_PREMATURE_RATIO = 0.85
_MIN_PAUSE_RATIO = 1.25
# The distance from a conducted P wave's peak to the R peak.
_CONDUCTION_RANGE_S = (0.07, 0.45)
_MAX_CONSTANT_PR_RANGE_S = 0.04
_MIN_WENCKEBACH_INCREASE_S = 0.04
_MIN_DISSOCIATED_PR_RANGE_S = 0.15
_MAX_RATIO_ERROR = 0.05
_FLUTTER_RANGE_PER_MIN = (220, 350)
_MIN_FLUTTER_AMPLITUDE_MV = 0.04
# Offsets from the R peak.
_ATRIAL_SPIKE_SPAN_S = (-0.3, -0.1)
# At 100 Hz, the detector can mark the ventricular spike as the R peak.
_PACED_BEAT_SPIKE_SPAN_S = (-0.36, 0.03)


class RhythmCriterion(NamedTuple):
    """A rhythm's criterion in words, and as a predicate."""

    description: str
    is_met: Callable[[RhythmFindings], bool]


def _compute_rr_variation(findings: RhythmFindings) -> float:
    return float(findings.rr_s.std() / findings.rr_s.mean())


def _is_regular(findings: RhythmFindings) -> bool:
    return _compute_rr_variation(findings) <= _MAX_REGULAR_RR_VARIATION


def _is_sinus(findings: RhythmFindings, low_bpm: float = 0, high_bpm: float = np.inf) -> bool:
    is_in_range = low_bpm < findings.intervals.heart_rate < high_bpm
    return is_in_range and findings.has_conducted_p_waves and not findings.is_ventricular.any()


def _is_sinus_arrhythmia(findings: RhythmFindings) -> bool:
    return _is_sinus(findings) and np.ptp(findings.rr_s) > _MIN_ARRHYTHMIA_RR_RANGE_S


def _is_fibrillation(findings: RhythmFindings) -> bool:
    return _compute_rr_variation(findings) >= _MIN_AF_RR_VARIATION and not findings.has_conducted_p_waves


def _is_flutter(findings: RhythmFindings) -> bool:
    lead_iii = findings.remove_qrs_complexes(findings.ecg[1] - findings.ecg[0])
    window = np.hanning(len(lead_iii))
    frequencies_hz = np.arange(*_FLUTTER_RANGE_PER_MIN) / 60
    sinusoids = np.exp(-2j * np.pi * np.outer(frequencies_hz, findings.times_s))
    amplitude_mv = 2 * np.abs(sinusoids @ (lead_iii * window)).max() / window.sum()
    is_narrow = findings.intervals.qrs_ms < _MAX_NARROW_QRS_MS
    return _is_regular(findings) and is_narrow and amplitude_mv >= _MIN_FLUTTER_AMPLITUDE_MV


def _is_narrow_without_p_waves(findings: RhythmFindings, low_bpm: float, high_bpm: float) -> bool:
    intervals = findings.intervals
    is_narrow = intervals.qrs_ms < _MAX_NARROW_QRS_MS
    is_in_range = low_bpm <= intervals.heart_rate <= high_bpm
    return _is_regular(findings) and is_narrow and is_in_range and not findings.has_conducted_p_waves


def _is_wide_and_regular(findings: RhythmFindings) -> bool:
    return _is_regular(findings) and findings.is_wide_and_discordant(findings.beat_times_s)


def _has_ventricular_pattern(findings: RhythmFindings, pattern: str) -> bool:
    """Return whether the beats, as a string of N and V, match `pattern`, and each first V is a typical PVC."""
    symbols = "".join(np.where(findings.is_ventricular, "V", "N"))
    if not re.fullmatch(pattern, symbols):
        return False
    runs = list(re.finditer("(?<=N)V+(?=N)", symbols))
    coupling_ratios = [findings.rr_s[run.start() - 1] / findings.rr_s[run.end() - 1] for run in runs]
    is_premature = all(ratio < _MAX_PREMATURE_RATIO for ratio in coupling_ratios)
    return is_premature and findings.is_wide_and_discordant(findings.beat_times_s[findings.is_ventricular])


def _has_atrial_ectopy(findings: RhythmFindings) -> bool:
    return BeatType.PREMATURE_SUPRAVENTRICULAR in findings.beat_types


def _compute_pr_intervals(findings: RhythmFindings) -> FloatArray:
    """Return the distance in seconds from each R peak back to the last P wave before it, or NaN."""
    distances_s = findings.beat_times_s[:, None] - findings.p_times_s
    return np.asarray(
        np.fmin.reduce(np.where(distances_s > _CONDUCTION_RANGE_S[0], distances_s, np.nan), 1, initial=np.nan)
    )


def _compute_pp_interval(findings: RhythmFindings) -> float:
    """Return the PP interval in seconds, or NaN without regular P waves."""
    return float(np.diff(findings.p_times_s).mean()) if len(findings.p_times_s) > 1 else np.nan


def _has_constant_pr(findings: RhythmFindings) -> bool:
    pr_s = _compute_pr_intervals(findings)[1:]
    return bool(np.ptp(pr_s) <= _MAX_CONSTANT_PR_RANGE_S and pr_s.max() <= _CONDUCTION_RANGE_S[1])


def _find_blocked_intervals(findings: RhythmFindings) -> FloatArray:
    """Return the indices of the pauses, or none unless the P waves are regular and each pause contains two."""
    indices = np.flatnonzero(findings.rr_s > _MIN_PAUSE_RATIO * findings.rr_s.min())
    p_counts = np.diff(np.searchsorted(findings.p_times_s, findings.beat_times_s))
    is_blocked = np.isfinite(_compute_pp_interval(findings)) and (p_counts[indices] == 2).all()
    return indices if is_blocked else indices[:0]


def _is_wenckebach(findings: RhythmFindings) -> bool:
    pause_indices = _find_blocked_intervals(findings)
    changes_s = np.diff(_compute_pr_intervals(findings))
    increases_s = np.delete(changes_s, [0, *pause_indices])
    resets_s = changes_s[pause_indices[pause_indices > 0]]
    return bool(len(resets_s) and (increases_s > 0).all() and (resets_s < -_MIN_WENCKEBACH_INCREASE_S).all())


def _is_mobitz_ii(findings: RhythmFindings) -> bool:
    return len(_find_blocked_intervals(findings)) > 0 and _has_constant_pr(findings)


def _is_two_to_one_block(findings: RhythmFindings) -> bool:
    conduction_ratio = findings.rr_s.mean() / _compute_pp_interval(findings)
    return _is_regular(findings) and _has_constant_pr(findings) and abs(conduction_ratio / 2 - 1) <= _MAX_RATIO_ERROR


def _is_complete_block(findings: RhythmFindings) -> bool:
    if not (_is_regular(findings) and _compute_pp_interval(findings) < (1 - _MAX_RATIO_ERROR) * findings.rr_s.mean()):
        return False
    pr_s = _compute_pr_intervals(findings)
    return bool(np.nanmax(pr_s) - np.nanmin(pr_s) >= _MIN_DISSOCIATED_PR_RANGE_S)


def _is_atrial_pacing(findings: RhythmFindings) -> bool:
    is_narrow = findings.intervals.qrs_ms < _MAX_NARROW_QRS_MS
    return _is_regular(findings) and is_narrow and bool((findings.count_spikes(*_ATRIAL_SPIKE_SPAN_S) == 1).all())


def _is_ventricular_pacing(findings: RhythmFindings, spike_count: int) -> bool:
    has_spikes = (findings.count_spikes(*_PACED_BEAT_SPIKE_SPAN_S) == spike_count).all()
    return _is_wide_and_regular(findings) and bool(has_spikes)


_WIDE = "wide (120 ms or more) and discordant"
CRITERIA = {
    "SINUS": RhythmCriterion("P waves at a steady PR interval, and no ventricular beat", _is_sinus),
    "STACH": RhythmCriterion("Sinus rhythm above 100 bpm", lambda item: _is_sinus(item, low_bpm=100)),
    "SBRAD": RhythmCriterion("Sinus rhythm below 60 bpm", lambda item: _is_sinus(item, high_bpm=60)),
    "SARRH": RhythmCriterion("Sinus rhythm whose RR intervals span more than 120 ms", _is_sinus_arrhythmia),
    "AFIB": RhythmCriterion("RR variation of 8% or more, and no conducted P wave", _is_fibrillation),
    "AFLT": RhythmCriterion(
        "Regular and narrow, with waves of 0.08 mV or more in III at 220-350 per minute", _is_flutter
    ),
    "PAC": RhythmCriterion("A premature beat with the dominant QRS complex", _has_atrial_ectopy),
    "PVC": RhythmCriterion(
        f"Single premature beats that are {_WIDE}", lambda item: _has_ventricular_pattern(item, "(?=.*V)N*(VN+)*V?")
    ),
    "BIGU": RhythmCriterion(
        f"Every second beat is premature, {_WIDE}", lambda item: _has_ventricular_pattern(item, "V?(NV)+N?")
    ),
    "TRIGU": RhythmCriterion(
        f"Every third beat is premature, {_WIDE}", lambda item: _has_ventricular_pattern(item, "N{0,2}(VNN)+(VN?)?")
    ),
    "COUPLET": RhythmCriterion(
        f"Pairs of premature beats that are {_WIDE}", lambda item: _has_ventricular_pattern(item, "V?N*(VVN+)+V{0,2}")
    ),
    "SVTAC": RhythmCriterion(
        "Regular and narrow at 120 bpm or more, with no P wave before the QRS complex",
        lambda item: _is_narrow_without_p_waves(item, 120, np.inf),
    ),
    "JUNCT": RhythmCriterion(
        "Regular and narrow at 40-60 bpm, with no P wave before the QRS complex",
        lambda item: _is_narrow_without_p_waves(item, 40, 60),
    ),
    "VT": RhythmCriterion(
        f"Regular, {_WIDE}, above 100 bpm", lambda item: _is_wide_and_regular(item) and 60 / item.rr_s.mean() > 100
    ),
    "MOBITZ1": RhythmCriterion("Regular P waves; the PR interval grows until one is blocked", _is_wenckebach),
    "MOBITZ2": RhythmCriterion("Regular P waves; some are blocked, and the PR interval is constant", _is_mobitz_ii),
    "2AVB": RhythmCriterion("Two regular P waves for each beat, and a constant PR interval", _is_two_to_one_block),
    "3AVB": RhythmCriterion("Regular P waves and slower regular beats, at a varying distance", _is_complete_block),
    "APACE": RhythmCriterion("Regular and narrow, with a spike 100-300 ms before each R peak", _is_atrial_pacing),
    "VPACE": RhythmCriterion(
        f"Regular, {_WIDE}, with one spike before each beat", lambda item: _is_ventricular_pacing(item, spike_count=1)
    ),
    "DPACE": RhythmCriterion(
        f"Regular, {_WIDE}, with two spikes before each beat", lambda item: _is_ventricular_pacing(item, spike_count=2)
    ),
}
"""The criterion of each rhythm at its default rate, by statement code."""


def sample_rhythm(code: str, ecg_count: int, seed: int, fs: float = 500, **cond: Any) -> FloatArray:
    """Return 10 s of the 8 independent leads of generated ECGs with the statement `code`."""
    ecgs = sample(n=ecg_count, cond={"labels": [code], **cond}, fs=fs, seed=seed)
    return np.asarray(ecgs[:, _INDEPENDENT_INDICES])


def meets_criterion(code: str, findings: RhythmFindings) -> bool:
    """Return whether an ECG meets the criterion of `code`."""
    return len(findings.beat_times_s) >= _MIN_BEAT_COUNT and bool(CRITERIA[code].is_met(findings))


def measure_rhythms(ecg_count: int = 100, seed: int = 1803, fs: float = 500) -> dict[str, float | str]:
    """Return, for each rhythm with the corpus's noise, how many ECGs meet its criterion."""
    rows: dict[str, float | str] = {}
    for code in CRITERIA:
        ecgs = sample_rhythm(code, ecg_count, seed, fs)
        match_count = sum(meets_criterion(code, RhythmFindings(ecg, fs)) for ecg in ecgs)
        rows[f"{code} meets its criterion"] = f"{match_count} of {ecg_count}"
    return rows


def measure_default_rates(ecg_count: int = 200, seed: int = 1804) -> dict[str, float | str]:
    """Return the median rate of generated ECGs without a requested one, and of as many from PTB-XL's folds 8-10."""
    windows = prepare_windows(open_corpus("ptbxl"), fs=_CORPUS_FS, leads=STANDARD_LEADS)
    is_test = windows.rows["fold"].to_numpy() >= _FIRST_TEST_FOLD
    rows: dict[str, float | str] = {}
    for code in _CORPUS_CODES:
        indices = np.flatnonzero(is_test & [code in codes for codes in windows.rows["statements"]])[:ecg_count]
        real_bpm = np.nanmedian(heart_rate(windows.signals[indices], _CORPUS_FS))
        generated_bpm = np.nanmedian(heart_rate(sample_rhythm(code, ecg_count, seed, _CORPUS_FS), _CORPUS_FS))
        rows[f"{code} median rate, generated / real (bpm)"] = (
            f"{generated_bpm:.0f} / {real_bpm:.0f} (n = {len(indices)})"
        )
    return rows
